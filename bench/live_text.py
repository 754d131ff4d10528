"""An answer on its way from a streaming agent to those who watch it, and what content costs."""

import contextlib
import re
import resource
import select
import subprocess
import sys
import time

from bench.load import PATIENCE, Load
from bench.report import delays, figure, number
from bench.servers import RunLens, scratch
from bench.streaming_agents import TOKENS_A_SECOND, turns
from runlens_stream import record
from runlens_stream.integrations.recording.recorder import recorder_for

MIB = 1024 * 1024
ANSWER = (
    "The report lists three causes. The key one is that the session's token expired while the job "
    "ran, so the upload failed.\n\n```python\ndef upload(client, rows):\n    client.refresh()\n"
    "    return client.post(rows)\n```\n\nI would retry once, and then tell the user what happened."
)

_TEXT = re.compile(rb'"text":"([ \d]*)"')


class Viewers:
    """One SSE subscriber for each run."""

    def __init__(self, load, agents, epoch):
        self.delays = []
        self.deltas = 0
        self._epoch = epoch
        self._epoll = select.epoll()
        self._streams = {}
        self._unparsed = {}
        for index in range(agents):
            stream = load.open_stream("SSE", f"r{index}")
            self._streams[stream.fileno()] = stream
            self._unparsed[stream.fileno()] = b""
            self._epoll.register(stream, select.EPOLLIN)

    def read(self):
        time.sleep(0.001)  # the agents share this core
        for descriptor, _ in self._epoll.poll(0.05):
            data = self._unparsed[descriptor] + self._streams[descriptor].recv(1 << 20)
            frames, _, self._unparsed[descriptor] = data.rpartition(b"\n")
            now = time.monotonic() - self._epoch
            for text in _TEXT.findall(frames):
                self.deltas += 1
                self.delays += [now - int(token) / 10_000 for token in text.split()]

    def close(self):
        for stream in (*self._streams.values(), self._epoll):
            stream.close()


def _watch(way, agents, seconds):
    """Every token's delay, the server's memory at each third of the way, and a note on CPU."""
    tokens = agents * TOKENS_A_SECOND * seconds
    epoch = time.monotonic()
    memory = []
    with RunLens() as server, Load(server) as load:
        arguments = map(str, (way, server.root, agents, seconds, epoch))
        command = [sys.executable, "-m", "bench.streaming_agents", *arguments]
        agents_began = _cpu_of_children()
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"ready\n"
            with contextlib.closing(Viewers(load, agents, epoch)) as viewers:
                server.wait_until_idle()
                server_began = server.cpu_seconds()
                process.stdin.close()
                deadline = time.monotonic() + seconds + PATIENCE
                while len(viewers.delays) < tokens:
                    assert time.monotonic() < deadline, "some tokens are missing"
                    viewers.read()
                    if len(viewers.delays) * 3 >= tokens * (len(memory) + 1):
                        memory.append(server.memory() / MIB)
                server_cpu = server.cpu_seconds() - server_began
        agents_cpu = _cpu_of_children() - agents_began
    assert len(viewers.delays) == tokens, "some tokens came twice"
    note = (
        f"{number(viewers.deltas / seconds)} deltas/s; the server used {server_cpu / seconds:.0%} "
        f"of its core, the agents {agents_cpu / seconds:.0%} of theirs"
    )
    return viewers.delays, memory, note


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def chunk_delay(seconds=10):
    """From a chunk reaching an agent in another process, until an SSE subscriber has it."""
    median, p99 = delays(_watch("recording", 1, seconds)[0])
    note = f"50 tokens/s; p99 {number(p99)} ms"
    figure("chunk to subscriber: median", median, "ms", ("<", 60), note)


def many_answers(agents=200, seconds=90):
    """200 agents at 50 tokens a second, with a viewer each."""
    for way, who in (("recording", "recording agents"), ("appending", "other writers")):
        seconds_taken, memory, note = _watch(way, agents, seconds)
        median, p99 = delays(seconds_taken)
        name = f"{agents} streaming {who}"
        figure(f"{name}: p99", p99, "ms", ("<", 250), f"median {number(median)} ms; {note}")
        growth = memory[-1] - memory[-2]
        thirds = f"{', '.join(map(number, memory))} MiB after each third"
        figure(f"{name}: growth in the last third", growth, "MiB", ("<", 1), thirds)


def chunk_cost(seconds=5):
    """The CPU time that recording takes for each chunk of an answer."""
    tokens = re.findall(r"\s*\S{1,5}", f"{ANSWER}\n\n")
    for agents, rate in ((1, 20_000), (20, TOKENS_A_SECOND)):
        with scratch() as root, contextlib.ExitStack() as stack:
            stack.callback(recorder_for(root, None).close)
            runs = [stack.enter_context(record(root=root)) for _ in range(agents)]
            calls = [stack.enter_context(run.llm("model")) for run in runs]
            in_calls = 0
            others_began = time.process_time() - time.thread_time()
            for turn, index in enumerate(turns(agents, rate, seconds)):
                chunk = tokens[turn // agents % len(tokens)]
                began = time.perf_counter()
                calls[index].text(chunk)
                in_calls += time.perf_counter() - began
            assert all(run.flush() for run in runs)
            in_others = time.process_time() - time.thread_time() - others_began
        chunks = agents * rate * seconds
        note = f"and {number(in_others / chunks * 1e6)} µs in the threads that sanitize and write"
        figure(f"a chunk, at {rate:,} a second", in_calls / chunks * 1e6, "µs", ("<", 20), note)


def long_conversation(count=200):
    """The log of 200 turns of 2 KB, each of which sends all the turns before it again."""
    with scratch() as root:
        messages = []
        with record("run", root=root) as run:
            for turn in range(count):
                question, answer = (f"{turn} {role} {ANSWER * 4}"[:1024] for role in "QA")
                messages.append({"role": "user", "content": question})
                with run.llm("model", prompt=messages) as call:
                    call.text(answer)
                messages.append({"role": "assistant", "content": answer})
        recorder_for(root, None).close()
        size = (root / "run/runtime/events.jsonl").stat().st_size
    figure(f"the log of {count} turns of 2 KB", size / 1e6, "MB", ("<", 2))


WORKLOADS = (chunk_delay, many_answers, chunk_cost, long_conversation)
