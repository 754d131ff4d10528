"""Long conversations, over HTTP."""

import json
import urllib.request

from bench.report import figure
from bench.servers import RunLens, scratch

TEXT = "The quarter closed above its forecast. " * 13


def _said(role, turn):
    return [{"role": role, "parts": [{"type": "text", "content": f"{turn} {TEXT}"}]}]


def _turn(turn):
    request = {"prompt": _said("user", turn)}
    if turn:
        earlier = {"call": f"call-{turn - 1}", "start": 0, "stop": 2 * turn}
        request["prompt_layout"] = [earlier, {"start": 0, "stop": 1}]
    child = {"parent_event_id": f"call-{turn}"}
    return [
        {"event_type": "llm.requested", "event_id": f"call-{turn}", "data": request},
        child | {"event_type": "llm.delta", "data": {"kind": "text", "text": f"{turn} {TEXT}"}},
        child | {"event_type": "llm.responded", "data": {"response": _said("assistant", turn)}},
    ]


def _publish(server, turns):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for first in range(0, turns, 250):
        events = [event for turn in range(first, first + 250) for event in _turn(turn)]
        request = urllib.request.Request(
            server.url + server.publish_path("run"),
            json.dumps(events).encode(),
            {"Content-Type": "application/json"},
        )
        opener.open(request).close()


def conversations(sizes=(5_000, 50_000)):
    """Pages of a long conversation on a fresh server, and what its last call was sent."""
    path = "/api/runs/run/conversation"
    for count in sizes:
        with scratch() as root:
            with RunLens(root) as server:
                _publish(server, count // 2)
            with RunLens(root) as server:
                before = server.memory()
                took = server.time_get(f"{path}?tail=true")
                note = f"{(server.memory() - before) >> 20} MiB more"
                figure(f"conversation of {count:,} messages: first", took, "ms", None, note)
                for name, query in (
                    ("its last 200", "?tail=true"),
                    ("200 from its middle", f"?offset={count // 2}"),
                    ("200 of the last call's prompt", f"/call?sequence={count // 2 * 3}&limit=200"),
                ):
                    figure(name, server.time_get(path + query, 5), "ms")


WORKLOADS = (conversations,)
