"""The table of scenarios. Each says what the provider does, and what is then true of the run."""

from dataclasses import dataclass, field

from tests.conformance.provider import ToolCall, Turn

MODES = ("run", "arun", "stream", "astream")
STREAMED = ("stream", "astream")
ASYNC = ("arun", "astream")

INSTRUCTIONS = "You are a travel agent. Be brief."
QUESTION = "Do I need an umbrella in Oslo?"
ANSWER = Turn("Yes — take one.\nIt will rain 雨 all day.", reasoning="The forecast settles it.")
OPINION = Turn("Locals carry one.")
WEATHER = ToolCall("get_weather", {"city": "Oslo"})
CHARGE = ToolCall("charge_card", {"amount": 40})
SURVEY = ToolCall("survey", {"topic": "umbrellas"})


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    turns: tuple[Turn, ...]
    modes: tuple[str, ...] = MODES

    # What is true of the run.
    tools: dict[str, str] = field(default_factory=dict)  # how each call to that tool ends
    tool_error: str | None = None  # a pattern that the failed tool's error has
    # Where frameworks differ there are two, and the run failed if its caller got an exception.
    statuses: tuple[str, ...] = ("completed",)
    cause: tuple[str | None, str] | None = None  # of a failed run: its stage, and a pattern
    diagnosis_says: str | None = None  # a pattern

    # What the program does.
    tool_errors_end_run: bool = False
    needs_approval: bool = False
    max_turns: int = 10
    max_retries: int = 2
    timeout: float = 60
    uses_mcp: bool = False
    session_id: str | None = None
    stops_early: bool = False
    caller: str = "waits"  # or: leaves, cancels, starlette, record
    users: int = 1
    is_instrumented: bool = False

    # Played again with `capture_content`; and without `watch()`, which must change nothing.
    has_content: bool = False
    has_baseline: bool = False


def asks(*calls, text=""):
    return Turn(text, tool_calls=calls)


_ONE_TOOL = {"turns": (asks(WEATHER), ANSWER), "tools": {"get_weather": "completed"}}
_POOL = {"turns": (asks(SURVEY), OPINION, OPINION, ANSWER), "tools": {"survey": "completed"}}
_STALL = {
    "turns": (Turn(ANSWER.text, stall=True),),
    "modes": STREAMED,
    "statuses": ("cancelled",),
}
_EITHER = ("completed", "failed")

_TABLE = (
    Scenario("answer", "A plain answer", (ANSWER,), has_content=True),
    Scenario(
        "parallel_tools",
        "Parallel tools",
        (asks(WEATHER, ToolCall("get_weather", {"city": "Bergen"}), text="I will look."), ANSWER),
        tools={"get_weather": "completed"},
        has_content=True,
        has_baseline=True,
    ),
    Scenario(
        "failing_tool",
        "A tool fails, and the model is told",
        (asks(CHARGE), ANSWER),
        tools={"charge_card": "failed"},
        tool_error="the card was declined",
        has_content=True,
    ),
    Scenario(
        "fatal_tool",
        "A tool's error ends the run",
        (asks(CHARGE), ANSWER),
        tool_errors_end_run=True,
        tools={"charge_card": "failed"},
        tool_error="the card was declined",
        statuses=("failed",),
        cause=("tool", "charge_card"),
        has_baseline=True,
    ),
    Scenario(
        "cancelled_sibling",
        "A tool's error cancels its sibling",
        (asks(CHARGE, ToolCall("hold_seat", {"seat": "7A"})), ANSWER),
        modes=ASYNC,
        tool_errors_end_run=True,
        tools={"charge_card": "failed", "hold_seat": "cancelled"},
        tool_error="the card was declined",
        statuses=("failed",),
        cause=("tool", "charge_card"),
    ),
    Scenario(
        "unknown_tool",
        "A tool that does not exist",
        (asks(ToolCall("book_flight", {"to": "Oslo"})), ANSWER),
        tools={"book_flight": "failed"},
        statuses=_EITHER,
        cause=("tool", "book_flight"),
    ),
    Scenario(
        "bad_arguments",
        "Bad arguments",
        (asks(ToolCall("get_weather", {"town": 7})), ANSWER),
        tools={"get_weather": "failed"},
        statuses=_EITHER,
        cause=("tool", "get_weather"),
    ),
    Scenario(
        "mcp",
        "An MCP tool, and its error flag",
        (
            asks(ToolCall("find_booking", {"code": "B7"})),
            asks(ToolCall("cancel_booking", {"code": "B7"})),
            ANSWER,
        ),
        uses_mcp=True,
        tools={"find_booking": "completed", "cancel_booking": "failed"},
        tool_error="too late to cancel",
    ),
    Scenario("rate_limit", "429, then success", (Turn(status=429), Turn(status=429), ANSWER)),
    Scenario(
        "server_error",
        "500 for good",
        (asks(WEATHER), Turn(status=500)),
        tools={"get_weather": "completed"},
        statuses=("failed",),
        cause=("model", "500"),
        has_baseline=True,
    ),
    Scenario(
        "cut_stream",
        "A cut stream",
        (Turn(ANSWER.text, cut=True),),
        modes=STREAMED,
        statuses=("failed",),
        cause=("model", ""),
        has_content=True,
        has_baseline=True,
    ),
    Scenario(
        "token_limit",
        "An answer cut at its token limit",
        (Turn("Yes, because the", at_token_limit=True),),
        statuses=_EITHER,
        cause=(None, ""),
        diagnosis_says="token limit",
    ),
    Scenario(
        "loop",
        "A loop, to the limit on turns",
        (asks(WEATHER),),
        max_turns=7,
        tools={"get_weather": "completed"},
        statuses=_EITHER,
        cause=(None, "get_weather"),
    ),
    Scenario(
        "timeout",
        "A timeout",
        (Turn(hang=True),),
        timeout=0.1,
        max_retries=0,
        statuses=("failed",),
        cause=("model", "(?i)time"),
    ),
    Scenario(
        "cancelled",
        "The caller cancels its task",
        (Turn(hang=True),),
        modes=ASYNC,
        caller="cancels",
        statuses=("cancelled",),
    ),
    Scenario("stops_early", "A reader stops early", stops_early=True, **_STALL),
    Scenario("reader_leaves", "The reader's generator is closed", caller="leaves", **_STALL),
    Scenario(
        "approval",
        "A pause for approval, and its resume",
        needs_approval=True,
        has_content=True,
        **_ONE_TOOL,
    ),
    Scenario("thread_pool", "Model calls in a thread pool", **_POOL),
    Scenario(
        "shared_pool", "Two users share a pool, in `record()`", caller="record", users=2, **_POOL
    ),
    Scenario(
        "starlette",
        "Starlette iterates a sync generator",
        modes=("stream",),
        caller="starlette",
        **_ONE_TOOL,
    ),
    Scenario("session", "The framework's session id", (ANSWER,), session_id="conv-42"),
    Scenario(
        "instrumentor",
        "The user's own instrumentor",
        is_instrumented=True,
        has_content=True,
        **_ONE_TOOL,
    ),
)

SCENARIOS = {scenario.name: scenario for scenario in _TABLE}
