"""Streams under loads that Nchan has no counterpart for."""

import contextlib
import time

from bench.fanout import TRANSPORTS, one_run
from bench.load import Load
from bench.report import delays, figure, number
from bench.servers import RunLens

MIB = 1024 * 1024


def tailing():
    """Another process appends a line, until a subscriber has it."""
    for runs, rate in ((1, 50), (200, 1000)):
        with RunLens() as server, Load(server) as load, contextlib.ExitStack() as files:
            logs = []
            for index in range(runs):
                path = server.root / f"r{index}/runtime/events.jsonl"
                path.parent.mkdir(parents=True)
                logs.append(files.enter_context(path.open("ab", buffering=0)))
                load.subscribe("SSE", f"r{index}")
            load.settle(1)
            began = time.monotonic()
            for turn in range(rate * 5):
                while time.monotonic() < began + turn / rate:
                    load.pump(0.0005)
                logs[turn % runs].write(load.next_event(f"r{turn % runs}") + b"\n")
            load.finish()
        median, p99 = delays(load.delays)
        name = f"append to subscriber, {runs} active run{'s' * (runs > 1)}"
        figure(f"{name}: median", median, "ms", ("<", 10), f"{rate:,} lines/s")
        figure(f"{name}: p99", p99, "ms", ("<", 30))


def stalled_client():
    """One client of each kind stops reading while 200 MB is published."""
    with RunLens() as server, Load(server) as load:
        stalled = [load.open_stream(transport, "run") for transport in TRANSPORTS]
        for transport in TRANSPORTS:
            load.subscribe(transport, "run")
        before = server.memory()
        load.publish(one_run, count=5000, batch=100)
        load.finish()
        grown = (server.memory("VmHWM") - before) / MIB
        for connection in stalled:
            connection.close()
    figure(
        "growth with a stalled client",
        grown,
        "MiB",
        ("<", 100),
        f"the others' p99 {number(delays(load.delays)[1])} ms",
    )


def _at_1000_a_second(name, subscribe, choose, batch=1):
    with RunLens() as server, Load(server, publishers=32) as load:
        subscribe(load)
        load.publish(choose, count=200)  # makes the runs
        load.settle()
        load.delays.clear()
        rate = load.publish(choose, seconds=5, rate=1000 / batch, batch=batch) * batch / 5
        load.finish()
    figure(
        f"{name}: p99", delays(load.delays)[1], "ms", ("<", 50), f"{number(rate)} events/s taken"
    )


def spread():
    """1,000 events a second over many runs, many filters, and the all-runs stream."""

    def many_runs(turn):
        return f"r{turn % 200}", "bench.step"

    def five_each(load):
        for index in range(1000):
            load.subscribe(TRANSPORTS[index % 2], f"r{index % 200}", sampled=index % 7 == 0)

    def filtered(load):
        for index in range(1000):
            types = (f"t{index % 50}", f"t{(index + 7) % 50}")
            load.subscribe(TRANSPORTS[index // 500], "run", types=types, sampled=index % 7 == 0)

    def all_runs(count):
        def subscribe(load):
            for transport in TRANSPORTS:
                load.crowd(transport, "*", count // 2)
            load.settle()

        return subscribe

    def many_types(turn):
        return "run", f"t{turn % 50}"

    _at_1000_a_second("200 runs with 5 subscribers each", five_each, many_runs)
    # One run has one connection, which may not quite make 1,000 POSTs a second beside the fan-out.
    for batch in (1, 2):
        name = f"1,000 subscribers, 50 filters, POSTs of {batch}"
        _at_1000_a_second(name, filtered, many_types, batch)
    _at_1000_a_second("100 subscribers to all of 200 runs", all_runs(100), many_runs)
    _at_1000_a_second("1,000 subscribers to all of 200 runs", all_runs(1000), many_runs)


def reconnect_storm():
    """1,000 clients connect at once and replay 2,000 events each, beside a live subscriber."""
    for transport in TRANSPORTS:
        with RunLens() as server, Load(server) as load:
            load.publish(one_run, count=20, batch=100)
            load.subscribe(transport, "live")
            began = time.monotonic()
            for _ in range(1000):
                load.subscribe(transport, "run", sampled=False, wait=False)
                load.pump(0)
            while load.received < 2_000_000 + sum(
                n for (run, _), n in load.published.items() if run == "live"
            ):
                load.publish(lambda _: ("live", "bench.step"), count=1)
                load.settle(0.01)
            took = load.finish() - began
        figure(f"1,000 replays at once, {transport}", took, "s", ("<", 5))
        figure(
            f"1,000 replays at once, {transport}: live p99",
            delays(load.delays)[1],
            "ms",
            ("<", 100),
        )


WORKLOADS = (tailing, stalled_client, spread, reconnect_storm)
