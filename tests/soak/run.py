"""One soak on one store: two servers, of which one is never killed, so that its growth shows."""

import asyncio
import contextlib
import json
import random
import signal
import time
from collections import Counter, defaultdict

from prometheus_client.parser import text_string_to_metric_families

from tests.soak import actors, checker
from tests.soak.agents import Agents
from tests.support.clients import http_client, sse
from tests.support.logs import log_path
from tests.support.receiver import SECRET, receiving
from tests.support.servers import ServerProcess

_OUR_RUNS = [f"ours-{number}" for number in range(6)]
_SEARCHED_RUN = "searched"
_CATCH_UP_SECONDS = 300
# From halfway to the end, while the last cache fills. A run's ids take 20 bytes an event.
_MOST_GROWTH = {
    "process_resident_memory_bytes": 64 << 20,
    "runlens_tasks": 40,
    "process_open_fds": 40,
}


class Soak:
    def __init__(self, root, postgres, *, seed, events, faults):
        self._root, self._postgres = root, postgres
        self._chance = random.Random(seed)
        self._events, self._fault_count = events, faults
        self._written = 0
        self._acknowledged = defaultdict(set)
        self._outside = (
            [] if postgres else [actors.OutsideWriter(root, f"theirs-{n}") for n in range(2)]
        )
        self.faults = Counter()
        self.figures = {}

    async def run(self):
        """Returns what went wrong."""
        variables = {
            "RUNLENS_ROOT": str(self._root),
            "RUNLENS_WEBHOOK_SECRET": SECRET,
            "RUNLENS_HEARTBEAT": "1",
            "RUNLENS_SEND_TIMEOUT": "10",
        }
        if self._postgres:
            variables["RUNLENS_STORE"] = self._postgres.new_database()
        async with contextlib.AsyncExitStack() as stack:
            self._receiver = await stack.enter_async_context(receiving())
            hook = ("--webhook", f"{self._receiver.url}/hook")
            self._servers = [
                stack.enter_context(ServerProcess(*hook, env=variables)) for _ in range(2)
            ]
            self._apis = [
                await stack.enter_async_context(http_client(s.url)) for s in self._servers
            ]
            self._stack = stack
            self._agents = stack.enter_context(Agents())
            async with asyncio.TaskGroup() as group:
                readers = [group.create_task(reading) for reading in await self._subscribe()]
                await actors.publish(
                    self._apis, self._chance, _SEARCHED_RUN, 19, self._acknowledged
                )
                await self._write_under_faults(actors.LibraryWriter(_OUR_RUNS[:2], **variables))
                wrong = await self._check()
                for reader in readers:
                    reader.cancel()
            return wrong + self._check_growth() + self._check_files_and_logs()

    def _fork(self):
        return random.Random(self._chance.random())

    async def _subscribe(self):
        async with sse(self._servers[0].url, "*") as stream:
            now = (await stream.until("stream.ready"))[-1].cursor
        run_ids = [*_OUR_RUNS, *(writer.run_id for writer in self._outside)]
        wishes = [
            ("*", ""),
            ("*", "rare"),
            *((run_id, "") for run_id in run_ids),
            (run_ids[-1], "rare"),
        ]
        self._subscribers = [
            actors.Subscriber(
                f"{run_id} {kind}".strip(), run_id, kind, now if run_id == "*" else "0"
            )
            for run_id, kind in wishes
        ]
        return [
            s.follow([server.url for server in self._servers], self._fork())
            for s in self._subscribers
        ]

    async def _write_under_faults(self, library_writer):
        library_writer.restart()
        try:
            for writer in self._outside:
                await writer.write(self._chance, 1)
            async with asyncio.TaskGroup() as group:
                for _ in range(4):
                    group.create_task(self._write(self._fork()))
                await self._break_things(library_writer)
        finally:
            library_writer.finish(self._acknowledged)

    async def _write(self, chance):
        while self._written < self._events:
            # In step with the faults, so that each one meets traffic.
            if self._written > self._events * (self.faults.total() + 2) / self._fault_count:
                await asyncio.sleep(0.01)
                continue
            count = chance.choice((1, 1, 20, 200))
            self._written += count
            if self._outside and chance.random() < 0.2:
                await chance.choice(self._outside).write(chance, count)
            else:
                run_id = chance.choice(_OUR_RUNS)
                await actors.publish(self._apis, chance, run_id, count, self._acknowledged)
                if chance.random() < 0.2:
                    await actors.publish_an_answer(self._apis, chance, run_id, self._acknowledged)

    async def _break_things(self, library_writer):
        chance, victim = self._chance, self._servers[0]

        async def restart(stop, start):
            await asyncio.to_thread(stop)
            await asyncio.to_thread(start)

        async def upset(**change):
            vars(chance.choice(self._subscribers)).update(change)

        async def refuse_alerts():
            self._receiver.script["hook"] = [500, (429, {"Retry-After": "1"})]

        async def stall_a_reader():
            socket = await actors.stop_reading_a_page(self._servers[1], chance.choice(_OUR_RUNS))
            self._stack.callback(socket.transport.abort)

        faults = {
            "server killed": lambda: restart(victim.kill, victim.start),
            "server stopped": lambda: restart(victim.stop, victim.start),
            "writer killed": lambda: asyncio.to_thread(library_writer.restart),
            "connection cut": lambda: upset(cut=True),
            "client stalled": lambda: upset(stall=chance.uniform(1, 5)),
            "alerts refused": refuse_alerts,
            "reader stalled": stall_a_reader,
            "bomb posted": lambda: actors.post_a_bomb(self._apis[1], _OUR_RUNS[0]),
            "agent killed": lambda: asyncio.to_thread(self._agents.replace),
            "agent stopped": lambda: asyncio.to_thread(self._agents.replace, signal.SIGTERM),
            "destination emptied": lambda: asyncio.to_thread(self._agents.empty_the_destination),
        }
        if self._postgres:
            faults["database crashed"] = lambda: restart(self._postgres.stop, self._postgres.start)
        else:
            faults["log saved again"] = lambda: chance.choice(self._outside).save_again()
            faults["log rotated"] = lambda: chance.choice(self._outside).rotate(chance)
            faults["log rewritten"] = lambda: chance.choice(self._outside).start_over(chance)
            faults["search index damaged"] = lambda: asyncio.to_thread(
                actors.damage_a_database, self._root / ".runlens/search.sqlite"
            )
        deck = []
        for number in range(self._fault_count):
            while self._written < self._events * (number + 0.5) / self._fault_count:
                await asyncio.sleep(0.01)
            if number == self._fault_count // 2:
                self.figures["halfway"] = await self._measure()
            deck = deck or chance.sample(sorted(faults), len(faults))
            await faults[name := deck.pop()]()
            self.faults[name] += 1

    async def _measure(self):
        families = text_string_to_metric_families((await self._apis[1].get("/metrics")).text)
        return {
            family.name: family.samples[0].value
            for family in families
            if family.name in _MOST_GROWTH
        }

    async def _read_log(self, run_id):
        """Locally from the file itself, so that no code of the server vouches for it."""
        if not self._postgres:
            with log_path(self._root, run_id).open("rb") as log:
                events = [json.loads(line) for line in log]
        else:
            events, page = [], {"next_sequence": 0, "has_more": True}
            while page["has_more"]:
                query = {"after_sequence": page["next_sequence"], "limit": 10_000}
                page = (await self._apis[1].get(f"/api/runs/{run_id}/events", params=query)).json()
                events += page["events"]
        assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
        assert len({event["event_id"] for event in events}) == len(events)
        return [(checker.mark(event), event["event_type"]) for event in events]

    async def _check(self):
        logs = {writer.run_id: writer.logs for writer in self._outside}
        for run_id in (*_OUR_RUNS, _SEARCHED_RUN):
            # Also mends a line that the killed writer tore.
            await actors.publish(self._apis, self._chance, run_id, 1, self._acknowledged)
            logs[run_id] = [await self._read_log(run_id)]
        self.figures["events"] = sum(len(log) for history in logs.values() for log in history)
        deadline, settled = time.monotonic() + _CATCH_UP_SECONDS, 0
        while True:
            wrong = checker.check_acknowledgements(self._acknowledged, logs)
            wrong += checker.check_alerts(self._receiver.requests, logs)
            wrong += self._agents.check() + await self._check_search()
            wrong += [f for s in self._subscribers for f in checker.check_subscriber(s.seen, logs)]
            settled = 0 if wrong else settled + 1  # twice, in case a repeat is still on its way
            if settled == 2 or time.monotonic() > deadline:
                self.figures["end"] = await self._measure()
                self.figures["alerts"] = len(self._receiver.requests)
                return wrong
            await asyncio.sleep(2)

    async def _check_search(self):
        query = {"run_id": _SEARCHED_RUN, "q": "step"}
        reply = await self._apis[1].get("/api/search", params=query)
        return (
            [] if len(reply.json().get("events", ())) == 20 else [f"search gave {reply.text:.200}"]
        )

    def _check_growth(self):
        before, after = self.figures["halfway"], self.figures["end"]
        return [
            f"{name} grew from {before[name]:,.0f} to {after[name]:,.0f}"
            for name, most in _MOST_GROWTH.items()
            if after[name] - before[name] > most
        ]

    def _check_files_and_logs(self):
        ours = [
            path
            for path in self._root.rglob("*")
            if path.is_file() and "theirs" not in str(path.relative_to(self._root))
        ]
        wrong = [
            f"a secret is in {path.name}"
            for path in ours
            if checker.SECRET_END.encode() in path.read_bytes()
        ]
        return wrong + [
            f"a server logged:\n{s.log}"
            for s in self._servers
            if "Traceback" in s.log or checker.SECRET in s.log
        ]
