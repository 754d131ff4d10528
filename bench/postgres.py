"""The PostgreSQL store, with fsync on. The database shares the load's core."""

import contextlib

from bench.explaining import time_searches
from bench.fanout import fan_out, one_run
from bench.load import Load
from bench.report import delays, figure, number
from bench.servers import RunLens
from bench.storage import post_in_batches
from tests.support.postgres import Postgres


@contextlib.contextmanager
def nodes(count):
    with Postgres(fsync=True) as postgres, contextlib.ExitStack() as stack:
        url = postgres.new_database()
        servers = [stack.enter_context(RunLens(None, "--store", url)) for _ in range(count)]
        yield (lambda statement: float(postgres.sql(statement, url))), *servers


def across_nodes():
    """Published on one node, until a subscriber on another has it."""
    for run_id, name in (("run", "a run's"), ("*", "the all-runs")):
        with nodes(2) as (_, first, second), Load(second, publish_to=first) as load:
            load.subscribe("SSE", run_id)
            load.settle()
            load.publish(one_run, seconds=5, rate=50)
            load.finish()
        median, p99 = delays(load.delays)
        figure(
            f"across two nodes, {name} stream: median",
            median,
            "ms",
            ("<", 10),
            f"p99 {number(p99)} ms",
        )


def database_throughput():
    """Batches of 100 and single events on one node, then the burst, then room and search."""
    with nodes(1) as (ask, server):
        figure(
            "PostgreSQL: batches of 100, 100,000 events",
            post_in_batches(server, 100_000, "run-3"),
            "events/s",
            (">=", 20_000),
        )
        figure(
            "PostgreSQL: batches of 100, 900,000 more",
            post_in_batches(server, 900_000, "large"),
            "events/s",
            (">=", 20_000),
        )
        time_searches(server, "PostgreSQL: search of 1,000,000 events")
        for table, what in (("runlens_events", "an event"), ("runlens_search", "its search entry")):
            figure(
                f"PostgreSQL: {what}",
                ask(f"SELECT pg_total_relation_size('{table}')") / 1e6,
                "bytes",
            )
    with nodes(1) as (_, server), Load(server) as load:
        figure("PostgreSQL: POSTs one at a time", load.publish(one_run, seconds=3) / 3, "a second")
    with nodes(1) as (_, server), Load(server) as load:
        figure(
            "PostgreSQL: burst to 1,000, SSE",
            fan_out(load, "SSE", 1000, 3, None)[0],
            "deliveries/s",
        )


def database_load():
    """Transactions while 500 events reach 10 subscribers on another node, and 1,000."""
    counts = []
    for subscribers in (10, 1000):
        with nodes(2) as (ask, first, second), Load(second, publish_to=first) as load:

            def transactions(ask=ask):
                load.settle(11)  # an idle backend reports its counts within ten seconds
                return ask(
                    "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()"
                )

            for run_id in ("run", "*"):
                load.crowd("SSE", run_id, subscribers // 2)
            before = transactions()
            load.publish(one_run, count=500, rate=40)
            load.finish()
            counts.append(transactions() - before)
    note = f"{counts[1]:,.0f} against {counts[0]:,.0f} transactions"
    figure(
        "database load with 100 times the subscribers",
        counts[1] / counts[0],
        "× as much",
        ("<=", 1.1),
        note,
    )


WORKLOADS = (across_nodes, database_throughput, database_load)
