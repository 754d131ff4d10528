"""The servers under test, each on one core and on loopback. The load runs on another core."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = CORES[0], CORES[-1]
COMMAND = [sys.executable, "-m", "runlens_stream"]
NCHAN_MODULE = Path("/usr/lib/nginx/modules/ngx_nchan_module.so")


def on_server_core():
    os.sched_setaffinity(0, {SERVER_CORE})


@contextlib.contextmanager
def scratch():
    """A folder on a real disk: /tmp is often memory, where an fsync costs nothing."""
    with tempfile.TemporaryDirectory(prefix="runlens-bench-", dir="/var/tmp") as folder:
        yield Path(folder)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fsync_ms():
    with scratch() as folder, (folder / "probe").open("ab", buffering=0) as file:
        times = []
        for _ in range(200):
            began = time.perf_counter()
            file.write(b"x" * 400)
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - began)
    return sorted(times)[100] * 1000


class Server:
    def __enter__(self):
        self._cleanup = contextlib.ExitStack()
        self.folder = self._cleanup.enter_context(scratch())
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.began = time.perf_counter()
        self.process = subprocess.Popen(
            self.command(), preexec_fn=on_server_core, stdout=subprocess.DEVNULL
        )
        self._cleanup.enter_context(self.process)
        self._cleanup.callback(self.process.terminate)
        while self.process.poll() is None:
            with contextlib.suppress(OSError):
                self.get("/healthz")
                return self
            time.sleep(0.005)
        raise RuntimeError("the server did not start")

    def __exit__(self, *_):
        self._cleanup.close()

    @property
    def pid(self):
        return self.process.pid

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url + path, timeout=600) as response:
            return response.read()

    def json(self, path):
        return json.loads(self.get(path))

    def time_get(self, path, repeats=1):
        """The median time of a request, in ms."""
        times = []
        for _ in range(repeats):
            began = time.perf_counter()
            self.get(path)
            times.append(time.perf_counter() - began)
        return sorted(times)[len(times) // 2] * 1000

    def memory(self, field="VmRSS"):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def seconds_to_stop(self):
        began = time.perf_counter()
        self.process.terminate()
        assert self.process.wait() == 0
        return time.perf_counter() - began

    def wait_until_idle(self):
        while True:
            before = self.cpu_seconds()
            time.sleep(1)
            if self.cpu_seconds() - before < 0.06:
                return


class RunLens(Server):
    """Default settings, fsync on."""

    def __init__(self, root=None, *options):
        self.root = root
        self._options = options

    def command(self):
        self.root = self.root or self.folder / "runs"
        return [*COMMAND, "serve", self.root, "--port", str(self.port), *self._options]

    def publish_path(self, run_id):
        return f"/api/runs/{run_id}/events"

    def subscribe_path(self, transport, run_id, query):
        if transport == "WebSocket":
            return f"/api/ws?run_id={run_id}&{query}"
        return f"/api/stream?{query}" if run_id == "*" else f"/api/runs/{run_id}/stream?{query}"


class Nchan(Server):
    """One worker; it keeps messages in memory only."""

    def command(self):
        nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
        if not nginx or not NCHAN_MODULE.exists():
            raise SystemExit("This needs Nchan: apt-get install nginx-light libnginx-mod-nchan")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(
            f"""load_module {NCHAN_MODULE}; daemon off; worker_processes 1; pid nginx.pid;
            worker_rlimit_nofile 16384; events {{ worker_connections 16384; }}
            http {{ access_log off; keepalive_requests 100000000; nchan_shared_memory_size 512M;
              {"".join(f"{kind}_temp_path .;" for kind in kinds)}
              server {{ listen 127.0.0.1:{self.port} backlog=4096;
                location = /healthz {{ return 200; }}
                location ~ ^/pub/(.+)$ {{ nchan_publisher; nchan_channel_id $1;
                  nchan_message_buffer_length 1000000; }}
                location ~ ^/sub/(.+)$ {{ nchan_subscriber; nchan_channel_id $1; }} }} }}"""
        )
        return [nginx, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

    @property
    def pid(self):
        master = self.process.pid
        return int(Path(f"/proc/{master}/task/{master}/children").read_text().split()[0])

    def publish_path(self, run_id):
        return f"/pub/{run_id}"

    def subscribe_path(self, transport, run_id, query):
        return f"/sub/{run_id}"
