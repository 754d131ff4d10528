"""Publishing, reading, starting up, and the command line."""

import asyncio
import json
import select
import statistics
import subprocess
import time

from bench.corpus import agent_run, write_run, write_runs
from bench.load import Publisher
from bench.report import figure, number
from bench.servers import COMMAND, RunLens, scratch
from runlens_stream import EventBus, LocalEventStore, sanitize_event_data

MIB = 1024 * 1024


async def _publish_from_tasks(root, events):
    async def publish(bus, share):
        for event in share:
            await bus.publish(
                "run", event["event_type"], event["data"], duration_ms=event["duration_ms"]
            )

    async with EventBus(LocalEventStore(root)) as bus:
        began = time.perf_counter()
        await asyncio.gather(*(publish(bus, events[task::100]) for task in range(100)))
        return len(events) / (time.perf_counter() - began)


def post_in_batches(server, count, run_id="run", connections=4):
    """Events a second, for agent-like events in POSTs of 100."""
    events = list(agent_run(run_id, count, finished=False))
    bodies = [json.dumps(events[at : at + 100]).encode() for at in range(0, count, 100)]
    publishers = [Publisher(server) for _ in range(connections)]
    began = time.perf_counter()
    while bodies or not all(publisher.poll() for publisher in publishers):
        for publisher in publishers:
            if publisher.poll() and bodies:
                publisher.post(run_id, bodies.pop(0))
        # Spinning would take half the core from a database that shares it.
        select.select([publisher.socket for publisher in publishers], [], [], 0.01)
    took = time.perf_counter() - began
    for publisher in publishers:
        publisher.socket.close()
    return count / took


def publishing():
    """Durable events a second, from Python and over HTTP."""
    for count in (50_000, 500_000):
        with scratch() as root:
            rate = asyncio.run(
                _publish_from_tasks(root, list(agent_run("run", count, finished=False)))
            )
        figure(f"`bus.publish` from 100 tasks, {count:,} events", rate, "events/s", (">=", 30_000))
        with RunLens() as server:
            rate = post_in_batches(server, count)
        figure(f"POST in batches of 100, {count:,} events", rate, "events/s", (">=", 30_000))


def large_run():
    """Another writer's log: its first read, then a page from its end after a restart."""
    for count in (100_000, 1_000_000):
        with scratch() as root:
            with RunLens(root) as server:
                write_run(root / ".staging", "run", count)
                began = time.perf_counter()
                (root / ".staging/run").rename(root / "run")
                assert server.json("/api/runs/run")["last_sequence"] == count
                rate, memory = count / (time.perf_counter() - began), server.memory("VmHWM") / MIB
            figure(
                f"first read of {count:,} events",
                rate,
                "events/s",
                (">=", 40_000),
                f"peak {memory:.0f} MiB",
            )
            with RunLens(root) as server:
                path = f"/api/runs/run/events?after_sequence={count - 100}"
                first = server.time_get(path)
                took = server.time_get(path, repeats=9)
            note = f"the first after a restart: {number(first)} ms"
            figure(f"the last 100 of {count:,} events", took, "ms", ("<", 20), note)


def time_command(*arguments):
    times = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run([*COMMAND, *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def many_runs():
    """10,000 finished runs: start-up, idling, the run list, and the command line."""
    with scratch() as root:
        write_runs(root, 10_000)
        for when in ("the first time", "again"):
            with RunLens(root) as server:
                figure(
                    f"serving 10,000 runs, {when}",
                    time.perf_counter() - server.began,
                    "s",
                    ("<", 1),
                )
                while server.json("/api/runs")["unindexed"]:
                    time.sleep(0.2)
                if when == "the first time":
                    figure(
                        "listing all 10,000, the first time",
                        time.perf_counter() - server.began,
                        "s",
                    )
                    server.wait_until_idle()
                    continue
                server.wait_until_idle()
                before = server.cpu_seconds()
                time.sleep(10)
                figure(
                    "idle CPU with 10,000 runs", (server.cpu_seconds() - before) * 10, "%", ("<", 2)
                )
                figure(
                    "a page of the run list",
                    server.time_get("/api/runs", repeats=9),
                    "ms",
                    ("<", 50),
                )
        figure("`runs` with 10,000 runs", time_command("runs", "--root", root), "ms", ("<", 500))
    figure("`--help`", time_command("--help"), "ms", ("<", 200))


HOSTILE = (
    *(
        "a",
        " ",
        "/",
        "\\",
        '"',
        "/a ",
        '"/a',
        "a/",
        "~",
        "报/",
        "a://",
        "://a:",
        "a://b:c@",
        ".env.",
    ),
    *(
        "token=",
        "token: ",
        'token="',
        'token=\\"',
        "token=[",
        "token",
        "--a",
        "--token ",
        "tokens: 1",
    ),
    *(
        "Bearer ",
        "Basic -",
        "-----BEGIN A-----",
        "eyJaaaa-",
        "eyJaaaa.",
        "sk-",
        "/a B",
        "GET /",
        "a.",
    ),
    *("curl ", "mysql -p", "curl -u '", "echo a | ", "az x ", "htpasswd -b ", "://a", ":a@tcp"),
    *("password ", "password: a b ", "token: a, ", "key ", "token:\n ", "secret: |\n", "pwd=a("),
    *("<password>", "'token', ", "token|", "a|token\n", "(token) values (", "token=['", "密码："),
    *("\x1b[0m", "/srv/w", "/srv/w/../", "'/a ", "identified by ", "?key=", "token: str "),
)


def hostile_text():
    """Sanitizing text made to be slow. Ten times the text may take about ten times as long."""

    def seconds(piece, size):
        text = "x:@ key / " + piece * (size // len(piece))
        began = time.perf_counter()
        sanitize_event_data({"text": text}, "/srv/runs/a", "/srv/w")
        return time.perf_counter() - began

    large = {piece: seconds(piece, MIB) for piece in HOSTILE}
    worst = max(large, key=large.get)
    growth = large[worst] / seconds(worst, MIB // 10)
    note = f"1 MiB takes {number(large[worst] * 1000)} ms, for the worst of {len(HOSTILE)} patterns"
    figure("sanitizing ten times the hostile text", growth, "× the time", ("<", 15), note)


WORKLOADS = (publishing, large_run, many_runs, hostile_text)
