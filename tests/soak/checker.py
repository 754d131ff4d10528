"""Comparing what was received with what was stored and acknowledged."""

from collections import Counter, defaultdict

SECRET = "SOAK-SECRET"
SECRET_END = "-SECRET"  # which is all that is left in one piece where deltas cut it


def mark(event):
    """Stands for an event at its sequence, in less memory."""
    return hash((event["sequence"], event["event_id"]))


class Seen:
    """One subscriber's events, by run, in stretches that each `stream.reset` divides."""

    def __init__(self, name, run_id, event_type):
        self.name, self.run_id, self.event_type = name, run_id, event_type
        self.stretches = defaultdict(lambda: [[]])
        self.told_gone = set()  # (run, stretch) for which the stream said that events are gone
        self.leaks = 0

    def take(self, kind, data):
        run_id = data["run_id"]
        if kind == "event":
            self.stretches[run_id][-1].append(mark(data))
            self.leaks += SECRET_END in str(data["data"])
        elif kind == "stream.reset":
            self.stretches[run_id].append([])
        elif kind == "stream.problem":
            self.told_gone.add((run_id, len(self.stretches[run_id]) - 1))


def compare(received, expected):
    """What is wrong with `received`, as a list of phrases."""
    if received == expected:
        return []
    counts = Counter(received)
    wrong = {
        "lost": len(set(expected) - counts.keys()),
        "repeated": len(received) - len(counts),
        "never stored": len(counts.keys() - set(expected)),
    }
    return [f"{count} {what}" for what, count in wrong.items() if count] or ["reordered"]


def check_subscriber(seen, logs):
    """`logs[run]` lists each log that the run has had, as (mark, event type), in order."""
    faults = [f"{seen.leaks} leaked"] * bool(seen.leaks) + ["a reset of all runs"] * (
        "*" in seen.stretches
    )
    for run_id in logs if seen.run_id == "*" else [seen.run_id]:
        *replaced, final = (
            [m for m, kind in log if seen.event_type in ("", kind)] for log in logs[run_id]
        )
        *earlier, last = seen.stretches[run_id]
        found = compare(last, final)
        if (run_id, len(earlier)) in seen.told_gone:
            found.append("a problem in a whole log")
        if len(earlier) > len(replaced):
            found.append("a reset with no cause")
        # A stream on a log that was then replaced has some beginning of it.
        found += [
            "a wrong stretch before a reset"
            for s in earlier
            if not any(s == log[: len(s)] for log in replaced)
        ]
        faults += [f"{run_id}: {fault}" for fault in found]
    return [f"{seen.name}: {fault}" for fault in faults]


def check_acknowledgements(acknowledged, logs):
    faults = []
    for run_id, marks in acknowledged.items():
        if lost := len(marks - {m for m, _ in logs[run_id][-1]}):
            faults.append(f"{run_id}: {lost} acknowledged events are not in the log")
    return faults


def check_recording(returned, log, copy):
    """For an agent that died after so many emits had returned. One more may have been under way."""
    numbers = [event["data"]["n"] for event in log if event["event_type"] == "note"]
    faults = compare(numbers, list(range(1, max(returned, len(numbers)) + 1)))
    if returned and [event["event_type"] for event in log[-1:]] != ["run.failed"]:
        faults.append("its death is not told")
    copied = compare(list(map(mark, copy)), list(map(mark, log)))
    return faults + [f"in its copy, {fault}" for fault in copied]


def check_alerts(requests, logs):
    """At least once, and a repeat under the same id."""
    ids = defaultdict(set)
    for request in requests:
        ids[mark(request.body["event"])].add(request.headers["webhook-id"])
    failures = {m for history in logs.values() for m, kind in history[-1] if kind == "tool.failed"}
    ever = {
        m
        for history in logs.values()
        for log in history
        for m, kind in log
        if kind == "tool.failed"
    }
    wrong = {
        "lost": len(failures - ids.keys()),
        "for no failure": len(ids.keys() - ever),
        "repeated under another id": sum(len(used) > 1 for used in ids.values()),
        "leaked": sum(SECRET in str(request.body) for request in requests),
    }
    return [f"alerts: {count} {what}" for what, count in wrong.items() if count]
