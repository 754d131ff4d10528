"""The intake's decisions with a clock of our own, and no server."""

import json

from runlens_stream.events.sanitize import Sanitizer
from runlens_stream.integrations.otlp.decoding import read_json
from runlens_stream.integrations.otlp.nodes import read_node, sanitize
from runlens_stream.integrations.otlp.state import (
    Trace,
    dump_header,
    dump_nodes,
    load_header,
    load_nodes,
)
from runlens_stream.integrations.otlp.traces import Assembly, Recent
from runlens_stream.integrations.steps import ContentPolicy
from tests.integrations.support import TRACE


class Arrivals:
    """One trace. A span may name its `scope`."""

    def __init__(self, *, capture=False, stored=None):
        self.now = 1000.0
        self.runs = {}
        self._trace = Trace(stored and load_header(TRACE, json.dumps(stored)))
        self._segments = []
        self._recent = Recent()
        self._content = ContentPolicy(capture, b"key")

    def send(self, *spans):
        scoped = [{"scope": {"name": span.get("scope")}, "spans": [span]} for span in spans]
        body = json.dumps({"resourceSpans": [{"scopeSpans": scoped}]}).encode()
        nodes = [read_node(received, self._content) for received in read_json(body)]
        for node in nodes:
            sanitize(node, Sanitizer(None))
        assembly = Assembly(TRACE, self._trace, self._recent, self.now)
        assembly.advance(load_nodes(dump_nodes(nodes)))
        self._segments.append(dump_nodes(assembly.settled))
        for run_id, events in assembly.events.items():
            run = self.runs.setdefault(run_id, [])
            for event in json.loads(json.dumps(events)):
                event |= {"timestamp": "2027-01-01T00:00:00Z", "sequence": len(run) + 1}
                run.append({"duration_ms": None} | event)
        return self

    def wait(self, seconds):
        end = self.now + seconds
        while 0 < self._trace.header.due <= end:
            self.now = max(self.now, self._trace.header.due)
            self.send()
        self.now = end
        return self

    def restart(self):
        self._trace = Trace(load_header(TRACE, dump_header(self._trace.header)), self._segments)
        self._recent = Recent()

    @property
    def events(self):
        (events,) = self.runs.values()
        return events

    def data(self, event_type):
        return [event["data"] for event in self.events if event["event_type"] == event_type]


def scoped(scope, *spans):
    return [span | {"scope": scope} for span in spans]


def named(name, span):
    return span | {"name": name}


def with_events(span, *events):
    """Each is a name and its texts."""
    listed = [
        {
            "name": name,
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in texts.items()],
        }
        for name, texts in events
    ]
    return span | {"events": listed}


def raising(span, kind, message=""):
    exception = ("exception", {"exception.type": kind, "exception.message": message})
    return with_events(span, exception) | {"status": {"code": 2, "message": message}}
