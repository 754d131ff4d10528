"""Servers of one store whose rules differ, at once or one after another."""

import contextlib

from runlens_stream.alerts import roster
from runlens_stream.jobs.consumer import consumer_names, has_handled
from tests.alerts.support import event_ids, fail, listed
from tests.support.waiting import eventually

HOOK = {"name": "hook", "on": "tool.failed"}


def moved(receiver, path, **keys):
    return HOOK | {"webhook": f"{receiver.url}/{path}"} | keys


async def has_roster(api, *, running, away=0):
    """Waits until the leader counts so many rule sets."""

    async def check():
        text = await api.bus.store.state.get("alerts/roster-1", "roster") or "{}"
        rule_sets = roster.Roster.model_validate_json(text).rule_sets.values()
        are_away = sorted(rule_set.away_since is not None for rule_set in rule_sets)
        return are_away == [False] * running + [True] * away

    await eventually(check)


async def test_each_destination_gets_each_alert_once_also_for_the_time_its_server_was_down(
    server, receiver
):
    other = moved(receiver, "other")
    async with server() as api, server():
        async with server(other), server(other):
            await fail(api.bus, "A")
            await listed(api, "delivered", 2)
        await has_roster(api, running=1, away=1)
        await fail(api.bus, "B")
        await listed(api, "delivered", 3)
        assert len((await api.get("/api/alerts")).json()["alerts"]) == 3
        async with server(other):
            await fail(api.bus, "C")
            await listed(api, "delivered", 6)
    assert event_ids(await receiver.bodies(3)) == ["A", "B", "C"]
    assert sorted(event_ids(await receiver.bodies(3, "other"))) == ["A", "B", "C"]
    assert {request.body["rule"] for request in receiver.requests} == {"hook"}


async def test_rules_of_one_name_keep_their_own_triggers(server, receiver):
    async with server() as api, server(moved(receiver, "other", on="run.failed")):
        await fail(api.bus, "A")
        await api.bus.publish("run", "run.failed", event_id="B")
        await listed(api, "delivered", 2)
    assert event_ids(await receiver.bodies(1)) == ["A"]
    assert event_ids(await receiver.bodies(1, "other")) == ["B"]


async def test_a_rolling_change_of_rules_loses_and_repeats_nothing(server, receiver):
    changed = (HOOK | {"where": {"retryable": False}}, {"name": "new", "on": "tool.failed"})
    async with contextlib.AsyncExitStack() as later:
        async with server() as old:
            await fail(old.bus, "A")
            await listed(old, "delivered")
            new = await later.enter_async_context(server(*changed))
            await fail(new.bus, "B")
            await listed(old, "delivered", 3)
        await fail(new.bus, "C")
        await listed(new, "delivered", 5)
    assert event_ids(await receiver.bodies(3)) == ["A", "B", "C"]
    assert event_ids(await receiver.bodies(2, "new")) == ["B", "C"]


async def test_a_restart_with_another_url_takes_the_pending_and_the_missed_along(
    server, new_bus, receiver
):
    receiver.script["hook"] = [500] * 100
    async with server() as api:
        await fail(api.bus, "pending")
        (alert,) = await listed(api, "pending")
    await fail(await new_bus(), "while down")
    async with server(moved(receiver, "new")) as api:
        await listed(api, "delivered", 2)
        await has_roster(api, running=1)
    sent = {r.body["event"]["event_id"]: r.headers["webhook-id"] for r in receiver.at("new")}
    assert (sent.keys(), sent["pending"]) == ({"pending", "while down"}, alert["id"])


async def test_a_rolling_change_of_url_strands_nothing_and_the_old_rules_are_forgotten(
    server, receiver, monkeypatch
):
    receiver.script["hook"] = [500] * 100
    held = {"name": "held", "on": "tool.failed", "unless_recovered_within": "1h"}
    changed = (moved(receiver, "new"), held | {"webhook": f"{receiver.url}/new-held"})
    async with contextlib.AsyncExitStack() as later:
        async with server(HOOK, held) as old:
            await fail(old.bus, "before")
            await listed(old, "pending")
            new = await later.enter_async_context(server(*changed))
            await fail(new.bus, "during")
            await listed(old, "delivered")
        await has_roster(new, running=1, away=1)
        await new.bus.publish("run", "run.failed")
        await listed(new, "delivered", 4)
        store = new.bus.store
        assert await consumer_names(store.state) == ["alerts"]  # all that retention waits for
        assert await has_handled(store.state, "alerts", "run", (await store.run("run")).head)

        monkeypatch.setattr(roster, "AWAY_SECONDS", 0)
        (failed,) = await listed(new, "failed")

        async def has_none_parked():
            return not await store.state.items("alerts/parked-1")

        await eventually(has_none_parked)
    assert failed["event_id"] == "during"  # the old URL's copy
    assert failed["last_error"] == "its destination is no longer configured"
    for path in ("new", "new-held"):
        assert sorted(event_ids(await receiver.bodies(2, path))) == ["before", "during"]


async def test_a_server_with_other_rules_does_not_replace_one_that_is_away(server, receiver):
    away = {"name": "away", "on": "tool.failed"}
    async with server() as api:
        async with server(away):
            await has_roster(api, running=2)
        await fail(api.bus, "A")
        async with server({"name": "third", "on": "run.failed"}):
            await has_roster(api, running=2, away=1)
            async with server(away):
                assert event_ids(await receiver.bodies(1, "away")) == ["A"]


async def test_a_pending_alert_waits_for_its_server_if_the_other_was_there_to_fire_too(
    server, receiver
):
    receiver.script["hook"] = [500] * 100
    other = moved(receiver, "other", where={"tool_name": "another"})
    async with contextlib.AsyncExitStack() as later:
        async with server() as first:
            api = await later.enter_async_context(server(other))
            await fail(first.bus, "A")
            await listed(api, "pending")
        await has_roster(api, running=1, away=1)
        receiver.script.clear()
        async with server():
            await listed(api, "delivered")
    assert receiver.at("other") == []


async def test_a_removed_rule_stops_at_once_and_its_pending_alert_fails(server, receiver):
    receiver.script["old"] = [500] * 100
    async with server(HOOK, {"name": "old", "on": "tool.failed"}) as api:
        await fail(api.bus, "A")
        await listed(api, "delivered")
    async with server() as api:
        (alert,) = await listed(api, "failed")
        await has_roster(api, running=1)
    assert (alert["rule"], alert["last_error"]) == ("old", "its rule is no longer configured")


async def test_any_server_can_have_an_alert_resent_to_its_own_destination(server, receiver):
    receiver.script["other"] = [410]
    async with server() as api, server(moved(receiver, "other")):
        await fail(api.bus, "A")
        (alert,) = await listed(api, "failed")
        reply = await api.post(f"/api/alerts/{alert['id']}/retry")
        await listed(api, "delivered", 2)
    assert reply.json().keys() == alert.keys()
    assert (len(receiver.at()), len(receiver.at("other"))) == (1, 2)
