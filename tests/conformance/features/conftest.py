import pytest

import runlens_stream
from tests.conformance.provider import Provider

_ENDINGS = ("responded", "completed", "failed", "cancelled", "blocked", "denied")


class Recorded:
    def __init__(self, root):
        self.root = root
        self.watch = runlens_stream.watch(root, capture_content=True)

    def runs(self):
        self.watch.flush()
        logs = self.root.glob("*/runtime/events.jsonl")
        return [runlens_stream.read_run(log.parts[-3], self.root) for log in logs]

    def run(self):
        (run,) = self.runs()
        return run

    def outline(self):
        """The only run's calls, indented by nesting, each with its name and how it ended."""
        lines = {}
        depths = {None: -1}
        for event in self.run().events:
            family, _, action = event.event_type.partition(".")
            parent = event.parent_event_id
            is_start = action == "started" and family not in ("run", "tool")
            if is_start or action in ("requested", "handoff"):
                keys = ("agent_name", "tool_name", "hook_name", "model", "name")
                name = next(event.data[key] for key in keys if key in event.data)
                depths[event.event_id] = depths[parent] + 1
                kind = "handoff" if action == "handoff" else family
                lines[event.event_id] = f"{'  ' * depths[event.event_id]}{kind} {name}"
            elif action in _ENDINGS and parent in lines:
                lines[parent] += f": {action}"
        return list(lines.values())

    def data(self, event_type):
        return [event.data for event in self.run().events if event.event_type == event_type]


@pytest.fixture
def recorded(tmp_path):
    recorded = Recorded(tmp_path / "runs")
    yield recorded
    assert recorded.watch.observer_errors == []


@pytest.fixture(scope="session")
def provider():
    with Provider() as provider:
        yield provider
