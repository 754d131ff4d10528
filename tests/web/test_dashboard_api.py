"""The waterfall, the plot, and the headers of the page's files."""

import pytest

from tests.support.events import failed_run, send, step
from tests.support.logs import FAILURE, append, lines, notes


async def waterfall(api, **parameters):
    page = (await api.get("/api/runs/run/waterfall", params=parameters)).json()
    return page | {"starts": [row["start_sequence"] for row in page["rows"]]}


async def test_calls_come_under_their_parents_and_can_be_collapsed(api):
    await send(api, [step("agent.started", name, agent_name=name) for name in "ab"])
    await send(api, [step("llm.requested", f"in-{name}", name) for name in "ab"])
    await send(api, [step("note", None, "in-a")])
    page = await waterfall(api)
    assert page["starts"] == [1, 3, 5, 2, 4]
    assert [row["children"] for row in page["rows"]] == [1, 1, 0, 1, 0]
    assert (await waterfall(api, collapsed="0"))["starts"] == [1, 2, 4]
    assert (await waterfall(api, collapsed="1,2"))["starts"] == [1, 3, 2]
    assert (await waterfall(api, collapsed="0", text="note"))["starts"] == [5]


async def test_a_long_chain_of_parents_keeps_its_order(api):
    await send(api, [step("note", f"e{n}", f"e{n - 1}") for n in range(100)])
    assert (await waterfall(api))["starts"] == list(range(1, 101))
    assert (await waterfall(api, collapsed="0"))["starts"] == [1]


@pytest.mark.parametrize(
    ("parameters", "starts"),
    [
        ({"failures": True}, [4, 8]),
        ({"event_type": "permission.*"}, [4]),
        ({"text": "FILE=sales"}, [4]),
        ({"text": "disk", "event_type": "llm.*"}, []),
    ],
)
async def test_filters(api, parameters, starts):
    await send(api, failed_run())
    assert (await waterfall(api, **parameters))["starts"] == starts


@pytest.mark.parametrize(
    ("parameters", "offset", "found"),
    [
        ({}, 40, None),
        ({"offset": 0}, 0, None),
        ({"offset": 999}, 40, None),
        ({"at_sequence": 20}, 14, 19),
        ({"at_sequence": 999, "offset": 3}, 3, None),
    ],
)
async def test_the_window(api, parameters, offset, found):
    await send(api, notes(50))
    page = await waterfall(api, limit=10, **parameters)
    assert (page["total"], page["offset"], page["found"]) == (50, offset, found)
    assert page["starts"] == list(range(offset + 1, offset + 11))


async def test_the_plot_groups_calls_and_loses_no_token_failure_or_peak(api):
    answer = step("llm.responded", usage={"input_tokens": 3, "output_tokens": 1})
    await send(api, [answer | {"duration_ms": 900 if n == 77 else 5} for n in range(1, 200)])
    await send(api, [step("tool.failed", **FAILURE), step("llm.requested")])
    plot = (await api.get("/api/runs/run/plot")).json()
    points = plot["points"]
    assert (plot["calls_per_point"], len(points)) == (4, 50)
    assert (points[-1]["tokens"], points[-1]["failures"]) == (796, 1)
    assert [point["sequence"] for point in points if point["duration_ms"] == 900] == [77]


@pytest.mark.parametrize("fold", ["waterfall", "plot"])
async def test_a_damaged_or_unknown_run_is_refused(root, api, fold):
    append(root, lines(1, 1) + lines(3, 3))
    assert (await api.get(f"/api/runs/run/{fold}")).status_code == 409
    assert (await api.get(f"/api/runs/other/{fold}")).status_code == 404


async def test_the_page_may_load_only_its_own_files(api):
    policy = (await api.get("/")).headers["content-security-policy"]
    sources = {word for directive in policy.split(";") for word in directive.split()[1:]}
    assert sources == {"'none'", "'self'", "'script'"}
    assert policy.startswith("default-src 'none'")
