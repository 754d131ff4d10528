import pytest

from tests.conformance.provider import Provider
from tests.integrations.support import runs_in


@pytest.fixture(scope="module")
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def runs(root, watching):
    def read():
        assert watching.flush()
        return runs_in(root)

    return read
