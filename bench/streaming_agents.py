"""The agents of `live_text`, in a process of their own. Each token is the time when it came."""

import contextlib
import json
import sys
import time
from pathlib import Path

from runlens_stream import record

TOKENS_A_SECOND = 50
DELTAS_A_SECOND = 20
_TICK_SECONDS = 0.002


def token(epoch):
    """With its space in front, as models send a word: it has to wait for the next one."""
    return f" {int((time.monotonic() - epoch) * 10_000)}"


def turns(agents, rate, seconds):
    """Each agent's index, `rate` times a second, and spread evenly."""
    began = time.monotonic()
    for turn in range(int(agents * rate * seconds)):
        while time.monotonic() < began + turn / (agents * rate):
            time.sleep(_TICK_SECONDS)
        yield turn % agents


def wait_for_viewers():
    print("ready", flush=True)
    sys.stdin.readline()


def recording(root, agents, seconds, epoch):
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(record(f"r{index}", root=root)) for index in range(agents)]
        calls = [stack.enter_context(run.llm("model")) for run in runs]
        assert all(run.flush() for run in runs)
        wait_for_viewers()
        for index in turns(agents, TOKENS_A_SECOND, seconds):
            calls[index].text(token(epoch))
        for call in calls:
            call.text(" ")


def appending(root, agents, seconds, epoch):
    """As another writer, who joins tokens as we do. Unlike 200 recorders, it needs no full core."""
    with contextlib.ExitStack() as stack:
        paths = [Path(root, f"r{index}", "events.jsonl") for index in range(agents)]
        for path in paths:
            path.parent.mkdir(parents=True)
        logs = [stack.enter_context(path.open("ab", buffering=0)) for path in paths]
        held = [""] * agents
        tokens = [0] * agents
        sequences = [0] * agents
        wait_for_viewers()
        for index in turns(agents, TOKENS_A_SECOND, seconds):
            held[index] += token(epoch)
            tokens[index] += 1
            is_last = tokens[index] == TOKENS_A_SECOND * seconds
            if is_last or tokens[index] * DELTAS_A_SECOND > sequences[index] * TOKENS_A_SECOND:
                sequences[index] += 1
                logs[index].write(_line(f"r{index}", sequences[index], held[index]))
                held[index] = ""


def _line(run_id, sequence, text):
    event = {
        "event_id": f"e{sequence}",
        "run_id": run_id,
        "sequence": sequence,
        "timestamp": time.time(),
        "event_type": "llm.delta",
        "data": {"kind": "text", "text": text},
        "parent_event_id": "call",
    }
    return json.dumps(event).encode() + b"\n"


if __name__ == "__main__":
    way, root, agents, seconds, epoch = sys.argv[1:]
    {"recording": recording, "appending": appending}[way](
        root, int(agents), int(seconds), float(epoch)
    )
