"""Streams beside Nchan: each figure is the median of alternating pairs of fresh servers."""

import time

from bench.load import Load
from bench.report import Median, delays, figure, number
from bench.servers import Nchan, RunLens, fsync_ms

TRANSPORTS = ("SSE", "WebSocket")
PAIRS = 5


def one_run(_):
    return "run", "bench.step"


def beside_nchan(measure, *arguments):
    """Our figures, Nchan's, and the ratios within each pair."""
    ours, theirs = [], []
    for _ in range(PAIRS):
        for results, server_class in ((ours, RunLens), (theirs, Nchan)):
            with server_class() as server, Load(server) as load:
                results.append(measure(load, *arguments))
    ratios = [
        [a / b for a, b in zip(*pair, strict=True)] for pair in zip(ours, theirs, strict=True)
    ]
    return (
        [Median(column) for column in zip(*rows, strict=True)] for rows in (ours, theirs, ratios)
    )


def fan_out(load, transport, subscribers, seconds, rate):
    load.crowd(transport, "run", subscribers)
    load.settle()
    cpu, began = load.server.cpu_seconds(), time.monotonic()
    load.publish(one_run, seconds=seconds, rate=rate)
    took = load.finish() - began
    cpu_us = (load.server.cpu_seconds() - cpu) / load.received * 1e6
    return load.received / took, *delays(load.delays), cpu_us


def burst():
    """1,000 subscribers to a run, 400-byte events, one POST at a time."""
    for transport in TRANSPORTS:
        ours, theirs, ratios = beside_nchan(fan_out, transport, 1000, 3, None)
        note = (
            f"pairs {ratios[0].spread}; {number(ours[0])} ({ours[0].spread}) against "
            f"{number(theirs[0])} ({theirs[0].spread}) deliveries/s; "
            f"{number(ours[3])} against {number(theirs[3])} µs of CPU each; "
            f"fsync {fsync_ms():.2f} ms"
        )
        figure(f"burst, {transport}", ratios[0], "× Nchan", (">=", 7), note)
        figure(
            f"burst, {transport}: p99 delay",
            ours[2],
            "ms",
            ("<", 40),
            f"Nchan {number(theirs[2])} ms",
        )


def low_rate():
    """1,000 subscribers, 20 events a second."""
    for transport in TRANSPORTS:
        ours, theirs, ratios = beside_nchan(fan_out, transport, 1000, 6, 20)
        for column, name, most in ((1, "median", 1.25), (2, "p99", 1.5)):
            both = f"{number(ours[column])} against {number(theirs[column])} ms"
            note = f"pairs {ratios[column].spread}; {both}; fsync {fsync_ms():.2f} ms"
            figure(
                f"20 events/s, {transport}: {name} delay",
                ratios[column],
                "× Nchan",
                ("<=", most),
                note,
            )


def steady():
    """1,000 subscribers offered 500 events a second."""
    for transport in TRANSPORTS:
        ours, theirs, _ = beside_nchan(fan_out, transport, 1000, 4, 500)
        name = f"500 events/s offered, {transport}"
        figure(
            f"{name}: taken",
            ours[0] / 1000,
            "events/s",
            (">=", 490),
            f"Nchan {number(theirs[0] / 1000)}",
        )
        figure(f"{name}: p99 delay", ours[2], "ms", ("<", 40))


def crowd():
    """The burst with ten times the subscribers."""
    for transport in TRANSPORTS:
        with RunLens() as server, Load(server) as load:
            rate, _, p99, _ = fan_out(load, transport, 10_000, 3, None)
        figure(f"burst to 10,000, {transport}", rate, "deliveries/s", note=f"p99 {number(p99)} ms")


def _replay(load, transport, count):
    batch = 1 if isinstance(load.server, Nchan) else 500
    load.publish(one_run, count=count // batch, batch=batch)
    began = time.monotonic()
    load.subscribe(transport, "run", wait=False)
    return (count / (load.finish() - began),)


def replay():
    """One subscriber replays 50,000 events."""
    for transport in TRANSPORTS:
        ours, theirs, ratios = beside_nchan(_replay, transport, 50_000)
        note = f"{number(ours[0])} against {number(theirs[0])} events/s"
        figure(f"replay of 50,000, {transport}", ratios[0], "× Nchan", (">=", 10), note)
    with RunLens() as server, Load(server) as load:
        figure("replay of 500,000, SSE", _replay(load, "SSE", 500_000)[0], "events/s")


def _post(load):
    return (load.publish(one_run, seconds=2) / 2,)


def single_posts():
    """One connection, one event a POST, no subscriber."""
    ours, theirs, _ = beside_nchan(_post)
    figure(
        "POSTs one at a time", ours[0], "a second", note=f"Nchan {number(theirs[0])}, with no disk"
    )


def idle():
    """10,000 idle subscribers, who then all get one event."""
    for transport, most in zip(TRANSPORTS, (45, 30), strict=True):
        kib = []
        for server_class in (RunLens, Nchan):
            with server_class() as server, Load(server) as load:
                before = server.memory()
                load.crowd(transport, "run", 10_000)
                load.publish(one_run, count=1)
                load.finish()
                kib.append((server.memory() - before) / 10_000 / 1024)
                if server_class is RunLens:
                    name = f"SIGTERM with 10,000 streams open, {transport}"
                    figure(name, server.seconds_to_stop(), "s", ("<", 3))
        figure(
            f"memory a connection, {transport}",
            kib[0],
            "KiB",
            ("<=", most),
            f"Nchan {number(kib[1])} KiB",
        )


WORKLOADS = (burst, low_rate, steady, crowd, replay, single_posts, idle)
