"""A diagnosis says what happened, and nothing that did not."""

import random

import pytest

from runlens_stream.explain.diagnosis import diagnose
from tests.explain.runs import facts_of, tool

HIDDEN = "[EXTERNAL_PATH]"
ASK = ["llm.requested", "llm.responded"]


def call(name, arguments=None, *, error=None, call_id=None, parent=None, **data):
    """A whole tool call, which fails if there is an `error`."""
    call_id = call_id or name
    opening = tool("requested", call_id, name, parent, arguments=arguments)
    if error:
        return [opening, tool("failed", call_id, name, error_message=error, **data)]
    return [opening, tool("completed", call_id, name)]


def failed(message=None, code="RuntimeError", kind="run", parent=None, **data):
    return f"{kind}.failed", {"error_code": code, "error_message": message or code, **data}, parent


def told(*steps, status="failed", silent=0):
    diagnosis = diagnose(facts_of(*steps), "run", status, silent)
    assert all(finding.sequences for finding in diagnosis.findings)
    return diagnosis


def texts(diagnosis):
    return [finding.text for finding in diagnosis.findings]


def recovered(diagnosis):
    return [finding.text for finding in diagnosis.findings if finding.kind == "recovered"]


CHARGE = [
    tool("requested", "a", "charge_card"),
    tool("requested", "b", "send_mail"),
    tool("failed", "a", "charge_card", error_message="card declined"),
]
DECLINED = "The cause: Tool charge_card failed: card declined."
DEPLOY = call("deploy", error="the cluster refused")
REFUSED = "The cause: Tool deploy failed: the cluster refused."
UNKNOWN = "The events do not show where the run's error began: no failed call explains it."
NO_CONFIG = "No such file: 'config.yaml'"
SEARCHES = [*ASK, *call("search", {"q": "x"})] * 7
RECURSION = failed("Recursion limit of 15 reached", "GraphRecursionError")
GUARDRAIL = {"hook_name": "no_homework", "kind": "guardrail"}
TRIPWIRE = "Guardrail InputGuardrail triggered tripwire"
TRACEBACK = (
    "Traceback (most recent call last):\n"
    + '  File "app.py", line 3, in step\n    step()\n' * 20
    + "ValueError: no rows\n"
)

CAUSES = {
    "cancelled sibling": (
        [*CHARGE, tool("cancelled", "b", "send_mail"), failed("card declined")],
        "tool",
        DECLINED,
    ),
    "sibling that an older release recorded as failed": (
        [*CHARGE, tool("failed", "b", "send_mail", status="cancelled"), "run.failed"],
        "tool",
        DECLINED,
    ),
    "sibling that fails later": (
        [*CHARGE, tool("failed", "b", "send_mail"), failed("card declined")],
        "tool",
        DECLINED,
    ),
    "sibling that begins later and never ends": (
        [CHARGE[0], CHARGE[2], CHARGE[1], failed("card declined")],
        "tool",
        DECLINED,
    ),
    "task group": (
        [*CHARGE, tool("cancelled", "b"), failed("unhandled errors", "ExceptionGroup")],
        "tool",
        DECLINED,
    ),
    "siblings with one error": (
        [*CHARGE, tool("failed", "b", error_message="card declined"), failed("card declined")],
        "tool",
        "The likely cause: Tool charge_card failed: card declined. Another call, of tool "
        "send_mail, failed in the same words, so the events do not show which of them ended "
        "the run.",
    ),
    "cleaning up": ([*DEPLOY, *call("unlock"), failed("the cluster refused")], "tool", REFUSED),
    "cleaning up fails too": (
        [*DEPLOY, *call("unlock", error="not held"), failed("Aborted: the cluster refused")],
        "tool",
        REFUSED,
    ),
    "raised from it": (
        [*DEPLOY, *call("unlock"), failed("gave up", caused_by=["the cluster refused"])],
        "tool",
        REFUSED,
    ),
    "many failures later": (
        [*DEPLOY, *call("poll", error="not yet") * 50, failed("the cluster refused")],
        "tool",
        REFUSED,
    ),
    "another error at once": (
        [*DEPLOY, failed("gave up")],
        "tool",
        "The likely cause: Tool deploy failed: the cluster refused. It was the last failure "
        "before the end, but the run's error does not tell of it.",
    ),
    "a bug at once": ([*DEPLOY, failed("'id'", "KeyError")], "unknown", UNKNOWN),
    "another error after the model went on": (
        [*DEPLOY, *ASK, failed("no quota")],
        "unknown",
        UNKNOWN,
    ),
    "a few words by chance": (
        [*call("read", error="not found"), *ASK, failed("user not found, cannot read on")],
        "unknown",
        UNKNOWN,
    ),
    "another file was read": (
        [
            *call("read", {"path": "config.yaml"}, error="it is not there"),
            *call("read", {"path": "README.md"}),
            failed("cannot start without config.yaml"),
        ],
        "tool",
        "The cause: Tool read failed: it is not there. The run's error names config.yaml.",
    ),
    "another file was read, and no arguments are known": (
        [*call("read", error=NO_CONFIG, retryable=True), *call("read"), failed(NO_CONFIG)],
        "tool",
        f"The cause: Tool read failed: {NO_CONFIG}.",
    ),
    "hidden in both errors": (
        [*call("read", error=f"no {HIDDEN}"), *ASK, failed(f"no {HIDDEN}")],
        "tool",
        f"The likely cause: Tool read failed: no {HIDDEN}. "
        "The run's error reads the same, but a part of both is hidden.",
    ),
    "nothing but a hidden value": (
        [*call("read", error=HIDDEN), *ASK, failed(HIDDEN)],
        "unknown",
        UNKNOWN,
    ),
    "nested agent": (
        [
            ("agent.started", {"agent_name": "researcher"}),
            failed("no sources", kind="agent", parent=1),
            failed("no sources"),
        ],
        "agent",
        "The cause: Agent researcher failed: no sources.",
    ),
    "tool in a node in an agent": (
        [
            ("agent.started", {"agent_name": "ops"}),
            ("node.started", {"name": "tools"}, 1),
            *call("deploy", error="the cluster refused", parent=2),
            failed("the cluster refused", kind="node", parent=2),
            failed("the cluster refused", kind="agent", parent=1),
            failed("the cluster refused"),
        ],
        "tool",
        f"{REFUSED} That was inside node tools, in agent ops.",
    ),
    "node": (
        [
            ("node.started", {"name": "grade"}),
            failed("'score'", "KeyError", kind="node", parent=1),
            failed("'score'", "KeyError"),
        ],
        "agent",
        "The cause: Node grade failed: KeyError: 'score'.",
    ),
    "retrieval": (
        [
            ("retrieval.started", {"name": "docs"}),
            failed("index is down", kind="retrieval", parent=1),
            failed("index is down"),
        ],
        "tool",
        "The cause: Retrieval docs failed: index is down.",
    ),
    "guardrail beside a model call": (
        [
            ("agent.started", {"agent_name": "tutor"}),
            ("hook.started", GUARDRAIL),
            ("llm.requested", {}, 1),
            ("hook.blocked", GUARDRAIL, 2),
            ("llm.cancelled", {}, 3),
            failed(TRIPWIRE, kind="agent", parent=1),
            failed(TRIPWIRE),
        ],
        "hook",
        "The cause: Guardrail no_homework tripped.",
    ),
    "loop": (
        [*SEARCHES, RECURSION],
        "tool",
        "The cause: A loop. Tool search was called 7 times with the same arguments, "
        "until the run reached its limit.",
    ),
    "loop of two, one failing": (
        [
            *[*call("edit", {"n": 1}), *call("test", {}, error="2 tests failed")] * 4,
            failed("Max turns (8) exceeded", "MaxTurnsExceeded"),
        ],
        "tool",
        "The cause: A loop. Tool edit was called 4 times and tool test was called 4 times, each "
        "with the same arguments, until the run reached its limit.",
    ),
    "limit after calls with hidden arguments": (
        [*[*ASK, *call("read", {"path": HIDDEN})] * 7, RECURSION],
        "agent",
        "The cause: It reached its limit, after 7 model calls and 7 calls of tool read.",
    ),
    "limit after varied work": (
        [
            *(step for n in range(4) for step in [*call("edit", n), *call("ls", "src")]),
            RECURSION,
        ],
        "agent",
        "The cause: It reached its limit, after 4 calls of tool edit and 4 calls of tool ls.",
    ),
    "agent that names the tool it lacks": (
        [
            ("agent.started", {"agent_name": "a"}),
            *call("book_flight", error="no such tool", parent=1),
            failed("Tool book_flight not found", kind="agent", parent=1),
            failed("Tool book_flight not found"),
        ],
        "tool",
        "The cause: Tool book_flight failed: no such tool. That was inside agent a.",
    ),
    "agent that refuses a cut answer": (
        [
            ("agent.started", {"agent_name": "a"}),
            ("llm.responded", {"finish_reason": "length"}, 1),
            failed("response.incomplete", kind="agent", parent=1),
            failed("response.incomplete"),
        ],
        "model",
        "The cause: The model's last answer was cut at its token limit.",
    ),
    "timeout": (
        [
            *call("ping", error="TimeoutError", error_code="TimeoutError"),
            ("llm.requested", {"model": "m"}),
            ("llm.cancelled", {}, 3, 2000),
            *call("unlock"),
            failed(code="TimeoutError"),
        ],
        "model",
        "The cause: Time ran out while it was waiting on model m, which was cancelled after 2 s.",
    ),
    "a tool's own timeout cancels its sibling": (
        [
            *call("ping", error="TimeoutError", error_code="TimeoutError"),
            *(tool("requested", "b"), tool("cancelled", "b")),
            failed(code="TimeoutError"),
        ],
        "tool",
        "The cause: Tool ping failed: TimeoutError.",
    ),
    "cut answer": (
        [("llm.responded", {"finish_reason": "length"}), failed("Unterminated string")],
        "model",
        "The likely cause: The model's last answer was cut at its token limit.",
    ),
    "cut answer that ends twice": (
        [("llm.responded", {"finish_reason": "length"}), ("llm.responded", {}, 1), failed("no")],
        "unknown",
        UNKNOWN,
    ),
    "filtered answer": (
        [
            ("llm.responded", {"finish_reason": "content_filter"}),
            failed(code="ContentFilterFinishReasonError"),
        ],
        "model",
        "The cause: The model's last answer was stopped by a content filter.",
    ),
    "traceback": (
        [*call("load", error=TRACEBACK), *call("unlock"), failed("no rows", "ValueError")],
        "tool",
        "The cause: Tool load failed: ValueError: no rows.",
    ),
    "failure of an earlier attempt": (
        [*DEPLOY, failed("the cluster refused"), "run.started", failed("the cluster refused")],
        "unknown",
        UNKNOWN,
    ),
}


@pytest.mark.parametrize(("steps", "stage", "cause"), CAUSES.values(), ids=CAUSES)
def test_the_cause_is_chosen_by_evidence(steps, stage, cause):
    diagnosis = told(*steps)
    assert (diagnosis.stage, texts(diagnosis)[0]) == (stage, cause)
    assert not recovered(diagnosis)
    assert "The run went on" not in str(texts(diagnosis))


def test_a_step_that_only_passes_a_failure_on_is_not_reported_beside_it():
    assert texts(told(*CAUSES["tool in a node in an agent"][0]))[1:] == [
        "No call to a model provider was recorded.",
        "1 tool call, to deploy: 0 succeeded and 1 failed.",
        "Agents that ran: ops.",
        "Nodes that ran: tools.",
    ]


def model_in(agent, start, ending):
    return [
        ("agent.started", {"agent_name": agent}),
        ("llm.requested", {}, start),
        (ending, {}, start + 1),
    ]


RECOVERED = {
    "same arguments": [*call("read", {"a": 1, "b": 2}, error="x"), *call("read", {"b": 2, "a": 1})],
    "malformed arguments": [
        *call("read", {"pth": 1}, error="read() got an unexpected keyword argument 'pth'"),
        *call("read", {"path": 1}),
    ],
    "arguments that pydantic refused": [
        *call("read", {"pth": 1}, error="1 validation error for read\npath\n  Field required"),
        *call("read", {"path": 1}),
    ],
    "declared": [*call("read", {"p": 1}, error="x"), "recovery.started", "recovery.completed"],
    "model": ["llm.requested", "llm.failed", *ASK],
}
NOT_RECOVERED = {
    "other arguments": [*call("read", {"p": 1}, error="x"), *call("read", {"p": 2})],
    "a file that pydantic refused": [
        *call("read", {"p": 1}, error="1 validation error for Config"),
        *call("read", {"p": 2}),
    ],
    "hidden arguments": [*call("read", {"p": HIDDEN}, error="x"), *call("read", {"p": HIDDEN})],
    "redacted arguments": [*call("read", "[REDACTED]", error="x"), *call("read", "[REDACTED]")],
    "unknown arguments for a file": [*call("read", error=f"no {HIDDEN}"), *call("read")],
    "hidden artifacts": [
        ("artifact.rejected", {"path": HIDDEN, "reason": "empty"}),
        ("artifact.validated", {"path": HIDDEN}),
    ],
    "another command is allowed": [
        tool("requested", "a", "sh", arguments="rm -r ."),
        ("permission.denied", {}, 1),
        *call("sh", "ls"),
    ],
    "a hook passes another call": [
        *(tool("requested", "a", arguments=1), ("hook.blocked", {"hook_name": "h"}, 1)),
        *(tool("requested", "b", arguments=2), ("hook.completed", {"hook_name": "h"}, 3)),
    ],
    "an embedding": ["llm.failed", ("llm.responded", {"operation": "embeddings"})],
    "another agent's model": [*model_in("a", 1, "llm.failed"), *model_in("b", 4, "llm.responded")],
}


@pytest.mark.parametrize("name", RECOVERED | NOT_RECOVERED)
def test_recovery_is_claimed_only_on_evidence(name):
    diagnosis = told(*(RECOVERED | NOT_RECOVERED)[name], "run.completed", status="completed")
    assert len(recovered(diagnosis)) == (name in RECOVERED)
    assert ("after recovering" in diagnosis.summary) == (name in RECOVERED)
    assert any(f.kind == "problem" for f in diagnosis.findings) or name in RECOVERED


def test_retries_and_a_cut_answer_are_both_told():
    answer = {"attempts": 3, "retried": ["429", "429"], "finish_reason": "length"}
    diagnosis = told("llm.requested", ("llm.responded", answer), "run.completed")
    assert diagnosis.summary == "The run completed, but its last answer was cut at its token limit."
    assert texts(diagnosis) == [
        "1 model call took 3 tries: 1 cut short.",
        "A model call was retried twice, after 429 twice.",
        "An answer was cut at its token limit.",
    ]


def test_a_run_that_is_run_again_tells_of_its_earlier_failure():
    first = [tool("started", "left-open"), failed("the disk is full")]
    diagnosis = told(*first, "run.created", "run.started", "run.completed")
    assert diagnosis.summary == "The run completed. An earlier attempt failed: the disk is full."
    assert texts(diagnosis)[0] == "An earlier attempt failed: the disk is full."
    assert told(*first, "run.started", status="running").waiting.sequence == 3


def test_a_stalled_run_names_every_open_call():
    diagnosis = told(
        ("agent.started", {"agent_name": "ops"}),
        tool("started", "a", "fetch", 1),
        ("llm.requested", {"model": "m"}, 1),
        ("llm.delta", {"kind": "text"}, 3),
        status="stalled",
        silent=300,
    )
    assert diagnosis.waiting.on == "tool fetch and model m"
    assert texts(diagnosis)[:2] == [
        "It is waiting on tool fetch, called 5 min 2 s ago.",
        "It is waiting on model m, called 5 min 1 s ago, which fell silent while writing its "
        "answer.",
    ]


def test_a_streaming_call_is_writing():
    steps = [("llm.requested", {"model": "m"}), ("llm.delta", {"kind": "text"}, 1)]
    summary = told(*steps, status="running").summary
    assert summary == "The run is under way, and model m is writing its answer."


def test_a_waiting_run_says_what_is_to_be_approved():
    diagnosis = told(
        tool("requested", "a", "deploy"),
        ("permission.evaluated", {}, 1),
        ("run.state_changed", {"from_state": "running", "to_state": "waiting_for_approval"}),
        status="waiting",
        silent=3600,
    )
    assert diagnosis.summary == "The run has been waiting 1 h for a person to approve tool deploy."
    assert (diagnosis.stage, diagnosis.waiting.on) == (None, "approval of tool deploy")


def test_a_cancelled_run_has_no_failure():
    stopped = {"error_code": "GeneratorExit", "error_message": "GeneratorExit"}
    steps = [
        ("llm.requested", {"model": "m"}),
        ("llm.cancelled", stopped),
        ("run.cancelled", stopped),
    ]
    diagnosis = told(*steps, status="cancelled")
    assert diagnosis.summary == "The run was cancelled: its reader stopped before the end."
    assert texts(diagnosis) == [
        "It was waiting on model m.",
        "The provider was called once: 1 cancelled.",
    ]


def test_handoffs_cache_hits_and_embeddings_are_told():
    diagnosis = told(
        ("llm.responded", {"operation": "embeddings", "usage": {"input_tokens": 8}}),
        ("agent.handoff", {"name": "billing", "from_agent": "triage", "to_agent": "billing"}),
        "llm.requested",
        ("llm.responded", {"cached": True}),
        "run.completed",
    )
    assert texts(diagnosis) == [
        "The provider was called once and answered. 1 call was for embeddings.",
        "A cache gave 1 answer, with no call to the provider and no tokens.",
        "It was handed off once: from triage to billing.",
    ]


@pytest.mark.parametrize("reason", ["missing column: price", "heading not found", None])
def test_a_rejected_file_is_missing_only_if_the_reason_says_so(reason):
    diagnosis = told(("artifact.rejected", {"path": "a.csv", "reason": reason}), status="running")
    assert texts(diagnosis)[-1].startswith("a.csv was rejected")


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_events_has_a_diagnosis_that_cites_them(seed):
    chance = random.Random(seed)
    stories = [steps for steps, _, _ in CAUSES.values()] + list(NOT_RECOVERED.values())
    known = [step for steps in stories for step in steps[-6:]]
    known += ["run.started", "run.completed", "run.cancelled", "llm.delta", "db.failed"]
    for _ in range(30):
        steps = chance.choices(known, k=chance.randint(1, 25))
        diagnosis = told(*steps, status=chance.choice(["running", "stalled", "waiting"]))
        cited = {number for finding in diagnosis.findings for number in finding.sequences}
        assert cited <= set(range(1, len(steps) + 1))
        assert "None" not in diagnosis.summary + str(texts(diagnosis))
