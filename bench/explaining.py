"""Metrics, diagnosis and search, over HTTP."""

import json
import time

from bench.corpus import write_run
from bench.report import figure, number
from bench.servers import RunLens, scratch
from bench.storage import post_in_batches, time_command

SEARCHES = (
    *("q=tool", "q=call_3_777", "q=revenue+timeout+export", "q=%22search+export%22", "q=lat*"),
    *("q=%E5%8F%8D%E9%A6%88", "q=absent", "q=timeout&event_type=tool.failed", "event_type=run.*"),
    *("q=invoice&run_id=run-3", "q=report&since=2026-11-03T10:00:00Z&until=2026-11-03T10:05:00Z"),
)


def _fold(server, name, count):
    target = count == 100_000
    first = server.time_get("/api/runs/run/metrics") + server.time_get("/api/runs/run/diagnosis")
    figure(f"metrics and diagnosis, {name}: first", first / 1000, "s", ("<", 2) if target else None)
    again = max(server.time_get(f"/api/runs/run/{part}", 5) for part in ("metrics", "diagnosis"))
    note = f"peak {server.memory('VmHWM') >> 20} MiB"
    figure(f"metrics and diagnosis, {name}: again", again, "ms", ("<", 50), note)


def folds():
    """A large run of ours on a fresh server, and another writer's that was never seen before."""
    for count in (100_000, 1_000_000):
        with scratch() as root:
            with RunLens(root) as server:
                post_in_batches(server, count)
            with RunLens(root) as server:
                _fold(server, f"{count:,} of our events", count)
    with RunLens() as server:
        path = write_run(server.root / ".staging", "run", 100_000, finished=False)
        path.parents[1].rename(server.root / "run")
        _fold(server, "100,000 of another writer's", 100_000)
        with (server.root / "run/runtime/events.jsonl").open("a") as log:
            for sequence in range(100_001, 100_101):
                event = {"event_id": f"n{sequence}", "run_id": "run", "sequence": sequence}
                log.write(json.dumps(event | {"timestamp": 0, "event_type": "note"}) + "\n")
        figure(
            "diagnosis after 100 more", server.time_get("/api/runs/run/diagnosis"), "ms", ("<", 50)
        )
        took = server.time_get("/api/runs/run/trace?view=tree&after_sequence=90000&limit=200", 5)
        figure("200 spans from its end", took, "ms")
        figure("`explain --url` of it", time_command("explain", "run", "--url", server.url), "ms")


def time_searches(server, name, target=("<", 200)):
    began = time.perf_counter()
    while server.json("/api/search?q=tool&limit=1")["indexing"]:
        pass
    indexed = time.perf_counter() - began
    times = {query: server.time_get(f"/api/search?{query}", 3) for query in SEARCHES}
    worst = max(times, key=times.get)
    median = sorted(times.values())[len(times) // 2]
    note = f"`{worst}`; median {number(median)} ms; indexing took {indexed:.0f} s"
    figure(f"{name}, the slowest of {len(SEARCHES)}", times[worst], "ms", target, note)


def searching():
    """1,000,000 events in 100 runs."""
    with scratch() as root:
        for index in range(100):
            write_run(root, f"run-{index}", 10_000, index)
        with RunLens(root) as server:
            time_searches(server, "search of 1,000,000 events")
        logs = sum(path.stat().st_size for path in root.glob("*/runtime/*"))
        index = sum(path.stat().st_size for path in root.glob(".runlens/*"))
        figure("the indexes beside their logs", index / logs, "× the size")
        figure("`search` of them", time_command("search", "invoice", "--root", root), "ms")


WORKLOADS = (folds, searching)
