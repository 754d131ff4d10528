"""Several real servers on one database, and what happens when either goes away."""

import asyncio
import contextlib
import itertools
import random
import signal
import time

import httpx2
import pytest
from websockets import ConnectionClosed

from runlens_stream import ConfigurationError, EventBus, PostgresEventStore
from runlens_stream.stores.postgres import journal
from tests.support import clients
from tests.support.clients import http_client, sse, story
from tests.support.logs import FAILURE, notes
from tests.support.servers import ServerProcess, run_command, serving
from tests.support.waiting import eventually, numbers, soon, take

EVENTS = "/api/runs/run/events"


@pytest.fixture
def nodes(database_url, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(*arguments, **env):
            command = (tmp_path / "no-disk", "--store", database_url, *arguments)
            return [stack.enter_context(ServerProcess(*command, env=env)) for _ in range(2)]

        yield start


async def publish_until_acknowledged(servers, event_id):
    for turn in itertools.count(hash(event_id)):
        with contextlib.suppress(httpx2.TransportError):
            reply = await servers[turn % 2].post(
                EVENTS, json={"event_type": "note", "event_id": event_id}
            )
            if reply.status_code == 201:
                return reply.json()["events"][0]["sequence"]
            assert reply.status_code == 503, reply.text
        await asyncio.sleep(0.05)


async def hop(servers, run_id, cursor, count, chance):
    """Takes a few events from one node, then resumes on any."""
    kept = []
    while len(kept) < count:
        listen, pending = chance.choice((clients.sse, clients.websocket)), []
        with contextlib.suppress(
            OSError, httpx2.TransportError, ConnectionClosed, StopAsyncIteration, clients.Refused
        ):
            async with listen(chance.choice(servers).url, run_id, cursor=cursor) as stream:
                goal = min(count, len(kept) + chance.randrange(1, 60))
                while len(kept) < goal:
                    frame = await stream.next()
                    assert frame.kind in ("event", "heartbeat", "stream.ready", "error"), frame
                    if frame.kind == "error":
                        break
                    pending += (
                        [(frame.data["sequence"], frame.data["event_id"])]
                        if frame.kind == "event"
                        else []
                    )
                    if frame.cursor:
                        kept, pending, cursor = kept + pending, [], frame.cursor
        await asyncio.sleep(0.02)
    return kept


async def test_every_acknowledged_event_reaches_everyone_once_through_each_kind_of_failure(
    nodes, postgres
):
    servers, acknowledged, count = nodes(), {}, 600
    async with sse(servers[0].url, "*") as stream:
        now = (await stream.until("stream.ready"))[-1].cursor

    async def publish(apis, publisher):
        for number in range(count // 4):
            event_id = f"{publisher}-{number}"
            acknowledged[await publish_until_acknowledged(apis, event_id)] = event_id
            await asyncio.sleep(0.01)

    def drop_listeners():
        postgres.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE query ~ '^(LISTEN|SELECT 1)'"
        )

    async def break_things():
        for goal, *steps in (
            (50, drop_listeners),
            (200, servers[0].kill, servers[0].start),
            (400, postgres.stop, postgres.start),
        ):
            await eventually(lambda goal=goal: len(acknowledged) >= goal)
            for step in steps:
                await asyncio.to_thread(step)

    async with http_client(servers[0].url) as first, http_client(servers[1].url) as second:
        *received, _, _ = await asyncio.gather(
            *(
                hop(servers, run, cursor, count, random.Random(seed))
                for seed in (1, 2)
                for run, cursor in (("run", "0"), ("*", now))
            ),
            asyncio.gather(*(publish([first, second], publisher) for publisher in range(4))),
            break_things(),
        )
    assert sorted(acknowledged) == numbers(1, count)
    assert received == [sorted(acknowledged.items())] * 4
    assert "Traceback" not in servers[0].log + servers[1].log


async def test_while_the_database_is_away_publishing_gets_503_and_streams_stay_open(
    nodes, postgres, listen
):
    first, second = nodes(RUNLENS_HEARTBEAT="0.2")
    async with (
        http_client(first.url) as api,
        listen(second.url) as stream,
        listen(second.url, "*") as everything,
    ):
        await everything.until("stream.ready")
        postgres.stop()
        try:
            for reply in (await api.post(EVENTS, json=notes(1)), await api.get("/healthz")):
                assert (reply.status_code, reply.headers["retry-after"]) == (503, "2")
                assert (
                    "database cannot be reached" in reply.text
                    and "made-up-password" not in reply.text
                )
            for _ in range(3):
                await stream.until("heartbeat")
        finally:
            postgres.start()
        assert (await api.post(EVENTS, json=notes(1))).status_code == 201
        assert await stream.sequences(1) == await everything.sequences(1) == [1]
        assert (await api.get("/healthz")).status_code == 200


async def test_a_database_that_does_not_answer_is_given_up_on_for_all_who_wait(
    database_url, postgres
):
    async with (
        EventBus(PostgresEventStore(database_url)) as bus,
        serving(bus) as url,
        http_client(url) as api,
    ):
        async with bus.store.database.transaction(60) as blocker:
            await blocker.execute("LOCK TABLE runlens_runs")
            began = time.monotonic()
            replies = await asyncio.gather(*(api.post(EVENTS, json=notes(1)) for _ in range(20)))
            assert {reply.status_code for reply in replies} == {503}
            assert time.monotonic() - began < 20, "they did not each wait in turn"
        await eventually(lambda: _is_stored(api))


async def _is_stored(api):
    return (await api.post(EVENTS, json=notes(1))).status_code == 201


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_alerts_are_taken_over_when_their_node_dies(nodes, receiver, number):
    leader, standby = nodes("--webhook", f"{receiver.url}/hook")
    async with http_client(standby.url) as api:
        await api.post(EVENTS, json={"event_type": "tool.failed", "data": FAILURE})

        async def delivered():
            return (await api.get("/api/alerts?status=delivered")).json()["alerts"]

        await eventually(delivered)
        leader.process.send_signal(number)
        try:
            await api.post(EVENTS, json={"event_type": "tool.failed", "data": FAILURE})
            assert [body["event"]["sequence"] for body in await receiver.bodies(2)] == [1, 2]
        finally:
            leader.kill()


async def test_a_ticket_from_one_node_works_on_another_and_documents_say_where_they_are(nodes):
    first, second = nodes(RUNLENS_TOKEN="t")
    async with http_client(first.url, headers={"Authorization": "Bearer t"}) as api:
        await api.post(EVENTS, json=notes(1))
        ticket = (await api.post("/api/tickets", json={"run_id": "run"})).json()["ticket"]
        assert "not on this server" in (await api.get("/api/runs/run/documents")).text
    async with sse(second.url, ticket=ticket) as stream:
        assert await stream.sequences(1) == [1]


async def test_the_sweep_covers_for_lost_notifications(database_url, monkeypatch):
    monkeypatch.setattr(journal, "_CHANNEL", "nobody_sends_here")
    async with (
        EventBus(PostgresEventStore(database_url)) as writer,
        EventBus(PostgresEventStore(database_url)) as reader,
    ):
        events = asyncio.ensure_future(take(reader.subscribe("run"), 1))
        await eventually(lambda: reader.streams.stats.live)
        await writer.publish("run", "note")
        assert (await events)[0].sequence == 1


async def test_streams_reset_when_the_database_goes_back_to_a_backup(
    database_url, postgres, listen
):
    async with EventBus(PostgresEventStore(database_url)) as bus, serving(bus) as url:
        await bus.publish("run", "note")
        tables = [f"runlens_{name}" for name in ("runs", "events", "journal", "journal_head")]
        postgres.sql(";".join(f"CREATE TABLE saved_{t} AS TABLE {t}" for t in tables), database_url)
        await bus.publish("run", "note")
        async with listen(url) as stream:
            await stream.until("stream.ready")
            restore = (
                f"DELETE FROM {t}; INSERT INTO {t} OVERRIDING SYSTEM VALUE TABLE saved_{t}"
                for t in tables
            )
            postgres.sql(";".join(restore), database_url)
            assert story(await stream.until("stream.ready")) == ["reset", 1, "ready"]


async def test_many_nodes_can_migrate_at_once_but_not_from_a_later_format(database_url, postgres):
    stores = [PostgresEventStore(database_url) for _ in range(7)]
    await soon(asyncio.gather(*(store.check_health() for store in stores[1:])))
    postgres.sql("INSERT INTO runlens_migrations VALUES (999)", database_url)
    with pytest.raises(ConfigurationError, match="this release knows"):
        await stores[0].check_health()
    await asyncio.gather(*(store.close() for store in stores))


def test_commands_work_on_the_database_and_a_wrong_url_is_explained_without_its_password(
    database_url, postgres
):
    assert run_command("runs", "--store", database_url).stderr == "No runs yet.\n"
    for url, cause in (
        (postgres.url("absent"), 'database "absent" does not exist'),
        (database_url.replace(str(postgres.port), "port"), "not a valid postgresql:// URL"),
        (database_url.replace("postgresql", "mysql"), "must be a postgresql:// URL"),
    ):
        result = run_command("serve", "--port", 0, "--store", url)
        assert (result.returncode, cause in result.stderr, "made-up-password" in result.stderr) == (
            1,
            True,
            False,
        )
