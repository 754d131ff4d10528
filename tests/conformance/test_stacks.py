"""Every scenario on every stack that needs no environment of its own."""

import functools

import pytest

from tests.conformance.environments import TEST_STACKS
from tests.conformance.runner import run_stack, serving_mcp
from tests.conformance.scenarios import SCENARIOS


@pytest.fixture(scope="module")
def result_of(request):
    """Plays a stack once, with all the scenarios that were selected for it."""
    selected = [
        item.callspec.params for item in request.session.items if item.module is request.module
    ]

    @functools.cache
    def play(stack):
        scenarios = [one["scenario"] for one in selected if one["stack"] == stack]
        return run_stack(stack, mcp_url, scenarios)

    with serving_mcp() as mcp_url:
        yield play


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("stack", TEST_STACKS)
def test_the_run_tells_what_happened(result_of, stack, scenario):
    cell = result_of(stack).cells[scenario]
    for mode, story in cell.faulty_stories.items():
        print(f"--- {mode}\n{story}")
    assert not cell.faults, "\n".join(cell.faults)
    assert cell.played or cell.absent
