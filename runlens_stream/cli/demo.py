"""The demo's stories: a process of its own writes them as made-up runs, at a watchable pace."""

import asyncio
import itertools
import json
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from runlens_stream.bus.event_bus import EventBus
from runlens_stream.cli.demo_agent import Agent, Tool
from runlens_stream.stores.local.store import LocalEventStore

Story = Callable[[Agent], Awaitable[None]]

_SECONDS_BETWEEN_STORIES = 6
_SALES_QUERY = "SELECT region, sum(total) AS sales\nFROM sales\nGROUP BY region"


async def read_after_a_wrong_path(agent: Agent, name: str, contents: str) -> None:
    wrong = f"/home/someone/exports/{name}"
    await agent.say(
        "I'll start with the export.",
        Tool("read_csv", {"path": wrong}, error=f"no such file: {wrong}"),
    )
    recovery = {"strategy": "argument_correction", "reason": "file_not_found"}
    async with agent.nested("recovery", recovery):
        await agent.say(
            "",
            Tool("read_csv", {"path": f"input/{name}"}, contents),
            reasoning="That folder does not exist. The instructions say that inputs are in input/.",
        )


async def sales_summary(agent: Agent) -> None:
    await agent.start(
        "Summarize sales",
        "maya",
        "You are a careful analyst. Inputs are in input/. Show the query behind each figure.",
        "How did each region do last quarter? Give me a query that I can run again.",
    )
    await read_after_a_wrong_path(agent, "sales.csv", "18,204 rows: date, region, product, total")
    totals = {"North": 482_100, "South": 301_750, "West": 298_400}
    await agent.say("", Tool("run_sql", {"query": _SALES_QUERY}, totals, took=2))
    await agent.write("", "summary.md", "North grew by 12%; the other regions were flat.")
    await agent.say(
        "North had the best quarter: $482,100, up 12%. South and West were flat, at about $300,000"
        f" each.\n\nThis query gives the same figures:\n```sql\n{_SALES_QUERY};\n```\n"
        "Most of North's growth came in the last five weeks, after the annual plan went on sale"
        " there. If that holds, offering the plan in the other two regions is the obvious next"
        " step. The summary is saved as summary.md.",
        reasoning="North is the only region that moved. Lead with that, then give the query.",
    )
    await agent.finish("summary.md")


async def release_notes(agent: Agent) -> None:
    await agent.start(
        "Draft the release notes",
        "jon",
        "You write release notes for users, not for developers. Delegate research.",
        "Draft the notes for 2.4.",
    )
    task = "List what changed since v2.3.0."
    async with agent.delegate("researcher", "You find facts in the repository.", task):
        commits = "a41c9e2 Resume exports after a break\n7d02f1b Index titles for search"
        issues = [{"number": 412, "title": "Export starts over on a bad network"}]
        await agent.say(
            "I'll read the history and the closed issues.",
            Tool("git_log", {"since": "v2.3.0"}, commits, took=1.2),
            Tool("list_issues", {"milestone": "2.4", "state": "closed"}, issues, took=2.2),
        )
        await agent.say("Two changes matter to users: exports resume (#412), and search is faster.")
    notes = "# 2.4\n\n- Exports resume after a break.\n- Search is faster.\n"
    await agent.write("That is enough for a draft.", "release_notes.md", notes)
    await agent.say(
        "The draft is in release_notes.md. It has two entries:\n\n1. Exports resume after a break,"
        " where they used to start over.\n2. Search is faster, since titles are indexed.\n\n"
        "I left out the changes that only developers would notice."
    )
    await agent.finish("release_notes.md")


async def feedback_report(agent: Agent) -> None:
    await agent.start(
        "Analyze feedback",
        "priya",
        "You turn feedback into themes, a backlog and a report. Inputs are in input/.",
        "What are customers asking for most?",
    )
    await read_after_a_wrong_path(agent, "feedback.csv", "640 rows: date, plan, comment")
    await agent.say(
        "Public reviews would round this out.",
        Tool("http_get", {"url": "https://example.com/reviews"}, refusal="no network access"),
    )
    themes = json.dumps({"themes": ["slow export", "sign-in"]})
    await agent.write("I'll go on with the export alone.", "feedback_analysis.json", themes)
    backlog = json.dumps([{"title": "Resume exports", "votes": 31}])
    await agent.write("", "product_backlog.json", backlog)
    await agent.say("Slow exports come first, with 31 mentions, and then trouble signing in.")
    await agent.finish("feedback_analysis.json", "product_backlog.json", "insight_report.md")


async def refund(agent: Agent) -> None:
    await agent.start(
        "Handle a refund",
        "sam",
        "You help with orders. A refund of over $100 needs a person's approval.",
        "Order 7731 arrived broken. Can I get my money back?",
    )
    order = {"item": "Desk lamp", "paid": 149.0, "status": "delivered"}
    await agent.say("I'm sorry about that. Let me look.", Tool("find_order", {"id": 7731}, order))
    payment = Tool("refund", {"order": 7731, "amount": 149.0})
    await agent.answer("You paid $149, so I'm asking a colleague to approve the refund.", payment)
    await agent.wait_for_approval(payment)


async def onboarding_plan(agent: Agent) -> None:
    await agent.start(
        "Plan an onboarding",
        "lee",
        "You help managers plan.",
        "Plan the first month for a new support engineer.",
    )
    await agent.be_stopped(
        "Week 1: set up accounts, read the twenty most common tickets, and sit in on calls.\n"
        "Week 2: answer simple tickets, with a colleague reading each reply before it goes out.\n"
        "Week 3: take a share of the queue alone, and write down whatever the"
    )


_STORIES: tuple[Story, ...] = (
    sales_summary,
    release_notes,
    feedback_report,
    refund,
    onboarding_plan,
)


async def write_runs(root: Path, rounds: int, pace: float) -> None:
    """In each round one run recovers, one succeeds, one fails, one waits and one is cancelled."""
    store = LocalEventStore(root)

    async def tell(story: Story, turn: int) -> None:
        await asyncio.sleep((2 + turn * _SECONDS_BETWEEN_STORIES) * pace)
        folders = (
            store.run_dir(f"{story.__name__.replace('_', '-')}-{n}") for n in itertools.count(1)
        )
        await story(Agent(bus, next(folder for folder in folders if not folder.exists()), pace))

    async with EventBus(store) as bus:
        for _ in range(rounds):
            await asyncio.gather(*(tell(story, turn) for turn, story in enumerate(_STORIES)))


if __name__ == "__main__":
    asyncio.run(write_runs(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
