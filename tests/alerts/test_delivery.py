"""Alerts from event to receiver, on every store."""

import asyncio
import contextlib
import json
import logging
import os
import sys

import pytest

from runlens_stream.alerts.bodies import alert_body, alert_id
from runlens_stream.alerts.memory import Firing
from runlens_stream.alerts.outbox import Outbox, saving
from tests.alerts.support import event_ids, fail, listed
from tests.support.logs import FAILURE, failure
from tests.support.receiver import HANG, SECRET
from tests.support.servers import free_port, serving
from tests.support.waiting import eventually


async def test_one_setting_gives_signed_alerts_with_context_reason_and_link(any_bus, receiver):
    settings = {
        "webhook": f"{receiver.url}/hook",
        "webhook_secret": SECRET,
        "public_url": "https://lens.example/x",
    }
    async with serving(any_bus, **settings):
        asked = await any_bus.publish("a run", "tool.requested", FAILURE)
        await any_bus.publish_batch("a run", [{"event_type": "note"}] * 300)
        await any_bus.publish("a run", "tool.started", FAILURE, parent_event_id=asked.event_id)
        data = FAILURE | {"error_message": "denied for token=hunter2"}
        failed = await any_bus.publish("a run", "tool.failed", data, parent_event_id=asked.event_id)
        (body,) = await receiver.bodies(1)
    assert [event["sequence"] for event in body.pop("context")] == [1, 302]
    assert body == {
        "type": "alert",
        "rule": "tool.failed",
        "run_id": "a run",
        "summary": "Tool read failed: denied for token=[REDACTED]",
        "event": failed.model_dump(mode="json"),
        "suppressed": 0,
        "url": "https://lens.example/x/#/runs/a%20run/events/303",
    }
    assert receiver.requests[0].headers["webhook-signature"].startswith("v1,")


async def test_a_restart_sends_only_what_failed_meanwhile_and_a_new_rule_starts_from_now(
    server, new_bus, receiver
):
    writer = await new_bus()
    await fail(writer, "history")
    async with server() as api:
        await fail(writer, "A")
        await listed(api, "delivered")
    await fail(writer, "B")
    async with server(
        {"name": "hook", "on": "tool.failed"}, {"name": "new", "on": "tool.failed"}
    ) as api:
        await fail(writer, "C")
        await listed(api, "delivered", 4)
    assert event_ids(await receiver.bodies(3)) == ["A", "B", "C"]
    assert event_ids(await receiver.bodies(1, "new")) == ["C"]
    assert {"webhook-id", "webhook-timestamp"} == {
        name for name in receiver.requests[0].headers if "webhook" in name
    }


async def test_a_first_start_that_is_cut_short_still_marks_where_alerts_begin(
    server, new_bus, receiver, monkeypatch
):
    writer = await new_bus()
    await fail(writer, "history")

    async def never_indexed(_):
        await asyncio.Future()

    with monkeypatch.context() as patch:
        patch.setattr(type(writer.store), "heads", never_indexed)
        async with server():
            await eventually(lambda: writer.store.state.items("alerts/rules"))
    await fail(writer, "while down")
    await fail(writer, "in a new run", "other")
    async with server() as api:
        await listed(api, "delivered", 2)
    assert sorted(event_ids(await receiver.bodies(2))) == ["in a new run", "while down"]


async def test_two_servers_do_not_both_send_and_one_takes_over(server, receiver):
    async with contextlib.AsyncExitStack() as later:
        async with server():
            second = await later.enter_async_context(server())
            for number in range(10):
                await fail(second.bus, f"before-{number}")
            await listed(second, "delivered", 10)
        await fail(second.bus, "after")
        assert event_ids(await receiver.bodies(11)) == [
            *(f"before-{n}" for n in range(10)),
            "after",
        ]


async def test_an_alert_that_the_last_leader_stored_after_the_takeover_is_sent(server, receiver):
    async with server() as api:
        await fail(api.bus, "first")
        await listed(api, "delivered")
        late = failure(2)
        firing, state = Firing(rule="hook", summary="late", event=late), api.bus.store.state
        body = alert_body(firing, [], "")
        alert, changes = Outbox(state).prepare(alert_id("hook", late), body, 60)
        await state.commit([*changes, *saving(alert)])
        await api.bus.publish_batch("run", [late])
        assert (await receiver.bodies(2))[1]["summary"] == "late"


async def test_retry_after_is_honoured_and_the_id_stays(server, receiver):
    receiver.script["hook"] = [(429, {"Retry-After": "2"}), (307, {"Location": "/elsewhere"})]
    async with server() as api:
        await fail(api.bus, "A")
        (alert,) = await listed(api, "delivered")
    first, second, third = receiver.requests
    assert second.time - first.time >= 2
    assert {(r.path, r.headers["webhook-id"]) for r in (first, second, third)} == {
        ("hook", alert["id"])
    }
    assert alert["attempts"] == 3


async def test_a_hanging_destination_delays_no_other_and_its_alert_can_be_resent(
    server, receiver, caplog
):
    caplog.set_level(logging.INFO, "httpx2")
    receiver.script["SECRET-PATH"] = [HANG]
    rules = (
        {
            "name": "slow",
            "on": "tool.failed",
            "timeout": 2,
            "webhook": f"{receiver.url}/SECRET-PATH",
        },
        {
            "name": "dead",
            "on": "tool.failed",
            "webhook": f"http://127.0.0.1:{free_port()}/SECRET-PATH",
        },
        {"name": "hook", "on": "tool.failed"},
    )
    async with server(*rules, alert_retry_for=0.5) as api:
        await fail(api.bus, "A")
        await listed(api, "delivered")
        assert "slow" in [alert["rule"] for alert in await listed(api, "pending")]
        slow = next(alert for alert in await listed(api, "failed", 2) if alert["rule"] == "slow")
        assert slow["last_error"] == "no answer within 2 s"
        errors = (await api.get("/api/observer-errors")).json()["observer_errors"]
        assert {(e["observer"], e["event_id"]) for e in errors} == {
            ("alert slow", "A"),
            ("alert dead", "A"),
        }
        assert (await api.post(f"/api/alerts/{slow['id']}/retry")).status_code == 202
        assert (await api.post("/api/alerts/unknown/retry")).status_code == 404
        await listed(api, "delivered", 2)
        shown = (await api.get("/api/alerts")).text + json.dumps(errors) + caplog.text
    assert [request.headers["webhook-id"] for request in receiver.at("SECRET-PATH")] == [
        slow["id"]
    ] * 2
    assert "HTTP Request: POST" in shown and "SECRET-PATH" not in shown


async def test_410_stops_a_destination_until_someone_resends(server, receiver):
    receiver.script["hook"] = [410]
    async with server() as api:
        await fail(api.bus, "A")
        await listed(api, "failed")
    async with server() as api:
        await fail(api.bus, "B")
        newest, _ = await listed(api, "failed", 2)
        await api.post(f"/api/alerts/{newest['id']}/retry")
        await listed(api, "delivered")
        await fail(api.bus, "C")
        assert event_ids(await receiver.bodies(3)) == ["A", "B", "C"]


async def test_one_refused_alert_does_not_hold_back_the_next(server, receiver):
    receiver.script["hook"] = [(400, {"Retry-After": "600"})]
    async with server() as api:
        await fail(api.bus, "A")
        await fail(api.bus, "B")
        assert [alert["event_id"] for alert in await listed(api, "delivered")] == ["B"]


async def test_timers_and_cooldowns_outlive_a_restart(server, new_bus, receiver):
    rules = (
        {"name": "hook", "on": "tool.failed", "cooldown": 3},
        {"name": "held", "on": "tool.failed", "unless_recovered_within": 3},
    )
    async with server(*rules) as api:
        for event_id, run_id in (("A", "run"), ("B", "run"), ("C", "recovers")):
            await fail(api.bus, event_id, run_id)
        await listed(api, "delivered", 2)
    await (await new_bus()).publish("recovers", "recovery.completed")
    async with server(*rules) as api:
        await fail(api.bus, "D")
        bodies = await receiver.bodies(3)
        assert sorted(event_ids(await receiver.bodies(3, "held"))) == ["A", "B", "D"]
    assert (bodies[2]["event"]["event_id"], bodies[2]["suppressed"]) == ("D", 2)


async def test_a_silent_run_shows_as_stalled_in_its_tool_with_one_alert(server, receiver):
    async with server({"name": "hook", "stalled_for": 1}, stall_after=1) as api:
        await api.bus.publish("done", "run.completed")
        await api.bus.publish("run", "tool.started", FAILURE)
        await asyncio.sleep(0.1)
        await api.bus.publish("done", "note")
        await receiver.bodies(1)
        diagnosis = (await api.get("/api/runs/run/diagnosis")).json()
        assert (diagnosis["status"], diagnosis["stage"], diagnosis["waiting"]["on"]) == (
            "stalled",
            "tool",
            "tool read",
        )
        await asyncio.sleep(1.3)
        await api.bus.publish("run", "note")
        assert (await api.get("/api/runs/run")).json()["status"] == "running"
        assert [body["run_id"] for body in await receiver.bodies(1)] == ["run"]


async def test_a_budget_counts_tokens_from_before_the_first_start(server, new_bus, receiver):
    writer = await new_bus()
    await writer.publish("run", "llm.responded", {"usage": {"total_tokens": 90}})
    async with server({"name": "hook", "tokens_over": 100}):
        await writer.publish("run", "llm.responded", {"usage": {"total_tokens": 20}})
        assert "110 tokens" in (await receiver.bodies(1))[0]["summary"]


async def test_slack_gets_event_text_only_as_escaped_plain_text(server, receiver):
    async with server({"name": "hook", "on": "tool.failed", "format": "slack"}) as api:
        await api.bus.publish(
            "a>|b", "tool.failed", FAILURE | {"error_message": "<!channel> & *bold*"}
        )
        (message,) = await receiver.bodies(1)
    assert message["text"] == "a&gt;|b: Tool read failed: &lt;!channel&gt; &amp; *bold*"
    assert message["mrkdwn"] is False
    assert message["blocks"][0]["text"] == {
        "type": "plain_text",
        "text": message["text"],
        "emoji": False,
    }
    assert "/#/runs/a%3E%7Cb/events/1|" in message["blocks"][1]["elements"][0]["text"]


async def test_a_command_gets_the_body_without_a_shell_and_is_killed_when_late(server, tmp_path):
    save = "import sys; open(sys.argv[1], 'w').write(sys.argv[2] + sys.stdin.read())"
    hang = "import os, sys, time; open(sys.argv[1], 'w').write(str(os.getpid())); time.sleep(60)"
    rules = (
        {
            "name": "save",
            "on": "tool.failed",
            "command": [sys.executable, "-c", save, str(tmp_path / "out"), "$(x);"],
        },
        {
            "name": "hang",
            "on": "tool.failed",
            "command": [sys.executable, "-c", hang, str(tmp_path / "pid")],
            "timeout": 2,
        },
        {
            "name": "exit",
            "on": "tool.failed",
            "command": [sys.executable, "-c", "exit('bad token=x')"],
        },
    )
    async with server(*rules, alert_retry_for=0.01) as api:
        await fail(api.bus, "A")
        await listed(api, "delivered")
        assert {alert["last_error"] for alert in await listed(api, "failed", 2)} == {
            "no answer within 2 s",
            "the command exited with 1: bad token=[REDACTED]",
        }
    assert (
        json.loads((tmp_path / "out").read_text().removeprefix("$(x);"))["event"]["event_id"] == "A"
    )
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


async def test_the_list_pages_newest_first_and_filters_by_run(server):
    async with server() as api:
        for number in range(5):
            await fail(api.bus, str(number), "odd" if number % 2 else "even")
            await listed(api, "delivered", number + 1)
        for query, expected in (({}, "43210"), ({"run_id": "even"}, "420")):
            found, cursor = "", ""
            while cursor is not None:
                page = (
                    await api.get("/api/alerts", params=query | {"limit": 2, "cursor": cursor})
                ).json()
                found, cursor = (
                    found + "".join(a["event_id"] for a in page["alerts"]),
                    page["next_cursor"],
                )
            assert found == expected
