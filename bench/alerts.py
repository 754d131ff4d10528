"""Alerts: how soon one arrives, and what rules and a backlog cost."""

import contextlib
import json
import queue
import statistics
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bench.corpus import agent_run
from bench.fanout import PAIRS, fan_out
from bench.load import Load, Publisher
from bench.report import Median, delays, figure, number
from bench.servers import RunLens, free_port, scratch
from bench.storage import post_in_batches

FAILURE = {
    "tool_name": "read",
    "call_id": "c",
    "status": "failed",
    "error_code": "x",
    "retryable": False,
}


@contextlib.contextmanager
def receiver():
    arrivals = queue.SimpleQueue()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            arrivals.put(time.perf_counter())
            self.send_response_only(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", arrivals
        server.shutdown()


def alert_delay():
    """Another process appends a `tool.failed` to a long run, until the receiver has it."""
    with receiver() as (url, arrivals), RunLens(None, "--webhook", url) as server:
        path = server.root / "run/runtime/events.jsonl"
        path.parent.mkdir(parents=True)
        times = []
        with path.open("ab", buffering=0) as log:
            for event in agent_run("run", 24_000, finished=False):
                if event["event_type"] == "tool.failed":
                    time.sleep(0.05)
                event["timestamp"] = time.time()  # one from before the rule's start never alerts
                began = time.perf_counter()
                log.write(json.dumps(event).encode() + b"\n")
                if event["event_type"] == "tool.failed":
                    times.append(arrivals.get(timeout=30) - began)
    median, p99 = delays(times)
    figure(
        "`tool.failed` appended to alert received: median",
        median,
        "ms",
        ("<", 25),
        f"p99 {number(p99)} ms",
    )


def hundred_rules(folder, *, reading):
    """None has cause to fire. Those `reading` must parse each model answer and tool request."""
    parsers = (
        *(f"tokens_over = {10 ** (12 + n)}" for n in range(3)),
        *(f"repeats = {n + 5}" for n in range(3)),
    )
    triggers = (
        *(parsers if reading else (f'on = "custom.{n}"' for n in range(len(parsers)))),
        *(f'on = "tool.*"\nwhere = {{ tool_name = "tool_{n}" }}' for n in range(40)),
        *(
            f'on = "tool.failed"\nwhere = {{ error_code = "code_{n}" }}\ncooldown = "5m"'
            for n in range(30)
        ),
        *(f'on = "hook.blocked"\ncount = {n + 2}\nwithin = "1m"' for n in range(20)),
        *(f'stalled_for = "{n + 1}h"' for n in range(3)),
        'on = "llm.failed"\nunless_recovered_within = "30s"',
    )
    tables = (
        f'[[alerts]]\nname = "r{n}"\n{keys}\ncommand = ["true"]\n'
        for n, keys in enumerate(triggers)
    )
    (folder / "runlens.toml").write_text("".join(tables))
    return "--config", folder / "runlens.toml"


def rule_cost():
    """Publishing in batches of 100, with 100 rules and with none."""
    for name, reading in (("of every kind", True), ("with no budget or loop", False)):
        costs = []
        with scratch() as folder:
            for _ in range(2 * PAIRS - 1):
                rates = []
                for options in ((), hundred_rules(folder, reading=reading)):
                    with RunLens(None, *options) as server:
                        rates.append(post_in_batches(server, 60_000))
                costs.append(100 * (1 - rates[1] / rates[0]))
        cost = Median(costs)
        figure(f"100 rules {name}", cost, "% of throughput", ("<", 10), f"pairs {cost.spread}")


def backlog():
    """The burst to 1,000 SSE subscribers, with 10,000 deliveries pending and with none."""
    ratios = []
    for _ in range(PAIRS):
        rates = []
        for pending in (0, 10_000):
            with RunLens(None, "--webhook", f"http://127.0.0.1:{free_port()}/") as server:
                publisher = Publisher(server)
                publisher.post(
                    "failing",
                    json.dumps([{"event_type": "tool.failed", "data": FAILURE}] * pending).encode(),
                )
                while pending and not any(
                    a["sequence"] == pending for a in server.json("/api/alerts?limit=1")["alerts"]
                ):
                    time.sleep(0.2)
                publisher.socket.close()
                server.wait_until_idle()
                with Load(server) as load:
                    rates.append(fan_out(load, "SSE", 1000, 3, None)[0])
        ratios.append(rates[1] / rates[0])
    figure(
        "burst with 10,000 deliveries pending",
        statistics.median(ratios),
        "× that with none",
        (">=", 0.95),
    )


WORKLOADS = (alert_delay, rule_cost, backlog)
