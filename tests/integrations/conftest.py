import pytest

import runlens_stream
from runlens_stream.integrations.recording.recorder import recorder_for


@pytest.fixture
def watching(root):
    """Switches `watch()` on for one test, which must leave no observer error."""
    watch = runlens_stream.watch(root)
    yield watch
    watch.stop()
    assert watch.observer_errors == []


@pytest.fixture
def recorder(root):
    recorder = recorder_for(root, None)
    yield recorder
    recorder.close()
