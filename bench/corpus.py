"""Made-up agent runs, in another writer's spelling, with the variety of real ones."""

import itertools
import json
import random
import time

_TEXT = (
    "report invoice customer search quarter revenue export timeout schema draft region backlog "
    "用户 反馈 分析 报告 latency budget summary ticket"
)
_WORDS = _TEXT.split()


def agent_events(seed=0):
    """An endless run: (event_type, data, index of the parent or None, duration)."""
    chance, count = random.Random(seed), itertools.count(2)
    yield "run.started", {"name": f"Task {seed}"}, None, None
    for turn in itertools.count():
        model = {"provider": "openai", "model": "gpt-4o-mini"}
        asked = next(count)
        yield "llm.requested", model | {"api_key": "made-up"}, None, None
        usage = {"input_tokens": chance.randrange(9000), "output_tokens": chance.randrange(900)}
        next(count)
        yield "llm.responded", model | {"usage": usage}, asked, chance.uniform(200, 3000)
        call = {
            "tool_name": chance.choice(("read_file", "search", "run_sql")),
            "call_id": f"call_{seed}_{turn}",
        }
        query = " ".join(chance.choices(_WORDS, k=chance.randrange(2, 14)))
        arguments = {"query": query, "path": f"/home/someone/data/{chance.randrange(10**6)}.csv"}
        asked = next(count)
        yield "tool.requested", call | {"arguments": arguments}, None, None
        for event_type in ("permission.allowed", "tool.started"):
            next(count)
            yield event_type, call, asked, None
        next(count)
        if chance.random() < 0.05:
            failure = {"status": "failed", "error_code": "timeout", "retryable": True}
            yield (
                "tool.failed",
                call | failure | {"error_message": f"no answer for {query}"},
                asked,
                5000.0,
            )
        else:
            yield "tool.completed", call | {"status": "succeeded"}, asked, chance.uniform(1, 400)


def agent_run(run_id, count, seed=0, *, finished=True):
    steps = itertools.islice(agent_events(seed), count - finished)
    ending = [("run.completed", {}, None, None)] * finished
    for sequence, (event_type, data, parent, duration) in enumerate(
        itertools.chain(steps, ending), 1
    ):
        moment = time.gmtime(1_793_697_300 + seed * 60 + sequence // 4)
        yield {
            "event_id": f"evt_{sequence}",
            "run_id": run_id,
            "sequence": sequence,
            "timestamp": time.strftime("%Y-%m-%dT%H:%M:%S", moment)
            + f".{sequence % 4 * 25:02}0000+00:00",
            "event_type": event_type,
            "source": "agent",
            "data": data,
            "duration_ms": duration,
            "parent_event_id": parent and f"evt_{parent}",
        }


def write_run(root, run_id, count, seed=0, *, finished=True):
    path = root / run_id / "runtime/events.jsonl"
    path.parent.mkdir(parents=True)
    with path.open("w", encoding="utf-8") as log:
        for event in agent_run(run_id, count, seed, finished=finished):
            log.write(json.dumps(event, ensure_ascii=False) + "\n")
    return path


def write_runs(root, runs, events_each=46):
    for index in range(runs):
        write_run(root, f"run-{index}", events_each, index)
