"""The soak's checker catches what it is there to catch."""

import pytest

from tests.soak.checker import (
    SECRET,
    Seen,
    check_acknowledgements,
    check_alerts,
    check_recording,
    check_subscriber,
    mark,
)
from tests.support.logs import event
from tests.support.receiver import Request

LOGS = {"run": [[(mark(event(sequence)), "tool.failed") for sequence in (1, 2, 3)]]}


@pytest.mark.parametrize(
    ("received", "faults"),
    [
        ([1, 2, 3], []),
        ([1, 3], ["run: 1 lost"]),
        ([1, 2], ["run: 1 lost"]),
        ([1, 2, 2, 3], ["run: 1 repeated"]),
        ([1, 3, 2], ["run: reordered"]),
        ([1, 2, 3, 4], ["run: 1 never stored"]),
        ([1, "stream.problem", 2, 3], ["run: a problem in a whole log"]),
        (
            ["stream.reset", 1, 2, 3],
            ["run: a reset with no cause", "run: a wrong stretch before a reset"],
        ),
    ],
)
@pytest.mark.parametrize("run_id", ["run", "*"])
def test_a_planted_loss_repeat_or_reordering_is_caught(run_id, received, faults):
    seen = Seen("it", run_id, "")
    for step in received:
        seen.take(*(("event", event(step)) if isinstance(step, int) else (step, {"run_id": "run"})))
    assert check_subscriber(seen, LOGS) == [f"it: {fault}" for fault in faults]


def test_a_planted_leak_is_caught():
    seen = Seen("it", "run", "")
    for sequence in (1, 2, 3):
        seen.take("event", event(sequence, data={"text": SECRET * (sequence == 2)}))
    assert check_subscriber(seen, LOGS) == ["it: 1 leaked"]


def test_a_lost_acknowledgement_and_wrong_alerts_are_caught():
    assert check_acknowledgements({"run": {mark(event(4))}}, LOGS)
    assert not check_acknowledgements({"run": {mark(event(3))}}, LOGS)
    requests = [
        Request("", {"webhook-id": name}, {"event": event(n)}, 0)
        for n, name in ((1, "a"), (1, "b"), (2, "c"), (2, "c"))
    ]
    assert check_alerts(requests, LOGS) == ["alerts: 1 lost", "alerts: 1 repeated under another id"]


def test_a_recording_must_have_every_returned_emit_its_death_and_a_whole_copy():
    def log(*numbers, ending="run.failed"):
        events = [("note", {"n": number}) for number in numbers] + [(ending, {})]
        return [event(sequence, *fields) for sequence, fields in enumerate(events, 1)]

    whole = log(1, 2, 3)
    assert check_recording(2, whole, whole) == []
    assert check_recording(4, whole, whole) == ["1 lost"]
    assert check_recording(3, whole, whole[1:]) == ["in its copy, 1 lost"]
    untold = log(1, ending="other")
    assert check_recording(1, untold, untold) == ["its death is not told"]
