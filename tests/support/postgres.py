"""A PostgreSQL server and a PgBouncer of the tests' own, on free loopback ports."""

import contextlib
import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import find_program
from tests.support.servers import free_port
from tests.support.waiting import eventually


class Postgres:
    """`fsync` is off by default, which makes no difference unless the machine loses power."""

    def __init__(self, *, fsync=False):
        self._programs = (
            Path(find_program("initdb", *glob.glob("/usr/lib/postgresql/*/bin"))).resolve().parent
        )
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self._fsync = fsync
        self._numbers = itertools.count()
        self.port = free_port()

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="runlens-postgres-", dir="/var/tmp")
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run(
            "initdb",
            "-D",
            "data",
            "-U",
            "runlens",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        )
        self.start()
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={'on' if self._fsync else 'off'}"
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        """As a crash does, with no checkpoint."""
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def url(self, database="postgres"):
        return f"postgresql://runlens:made-up-password@127.0.0.1:{self.port}/{database}"

    def sql(self, statement, url=None):
        return self._run(
            "psql", "-XAt", "-v", "ON_ERROR_STOP=1", "-c", statement, url or self.url()
        ).strip()

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        result = subprocess.run(
            command, cwd=self._folder, user=self._user, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout


@contextlib.asynccontextmanager
async def pgbouncer(postgres, folder, **settings):
    """Yields its port. All but `settings` is as PgBouncer's defaults have it."""
    port = free_port()
    settings = {
        "listen_addr": "127.0.0.1",
        "listen_port": port,
        "unix_socket_dir": "",
        "auth_type": "any",
    } | settings
    lines = [
        "[databases]",
        f"* = host=127.0.0.1 port={postgres.port} user=runlens",
        "[pgbouncer]",
        *(f"{name} = {value}" for name, value in settings.items()),
    ]
    (folder / "pgbouncer.ini").write_text("\n".join(lines))
    user = ["-u", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
    command = [find_program("pgbouncer", "/usr/sbin"), "-q", *user, folder / "pgbouncer.ini"]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command) as process:
        try:
            await eventually(is_listening)
            yield port
        finally:
            process.kill()
