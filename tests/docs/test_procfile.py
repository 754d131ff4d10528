"""The Procfile's deployment: where its runs go, and what requirements.txt gives it."""

import contextlib
import importlib.metadata
import shlex
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.clients import http_client
from tests.support.servers import ServerProcess, run_command

PROJECT = Path(__file__).parents[2]


def procfile_options():
    """Those after its address, which the tests choose."""
    words = shlex.split((PROJECT / "Procfile").read_text())
    assert words[:5] == ["web:", "python", "-m", "runlens_stream", "serve"]
    return words[words.index("$PORT") + 1 :]


@pytest.mark.parametrize("chosen", [None, "root", "store", "no Procfile"])
async def test_database_url_is_used_only_by_the_procfile_and_if_nothing_else_is_chosen(
    postgres, database_url, tmp_path, chosen
):
    env = {"DATABASE_URL": database_url.replace("postgresql:", "postgres:")}
    if chosen == "root":
        env["RUNLENS_ROOT"] = "runs"
    elif chosen == "store":
        env["RUNLENS_STORE"] = postgres.new_database()
    options = [] if chosen == "no Procfile" else procfile_options()
    with contextlib.chdir(tmp_path), ServerProcess(*options, env=env) as server:
        async with http_client(server.url) as api:
            reply = await api.post("/api/runs/run/events", json={"event_type": "note"})
    assert reply.status_code == 201
    has_tables = postgres.sql("SELECT to_regclass('runlens_events')", database_url) != ""
    assert has_tables == (chosen is None)
    assert (tmp_path / "runs/run").exists() == (chosen in ("root", "no Procfile"))


def test_a_database_of_another_kind_is_explained_without_its_password(tmp_path):
    env = {"DATABASE_URL": "mysql://user:made-up-password@127.0.0.1/db"}
    result = run_command("serve", "--port", 0, *procfile_options(), cwd=tmp_path, env=env)
    assert "DATABASE_URL is not a postgresql:// URL" in result.stderr
    assert (result.returncode, "made-up-password" in result.stderr) == (1, False)


def test_requirements_txt_is_whole_and_covers_postgresql_and_otlp():
    lines = (PROJECT / "requirements.txt").read_text().splitlines()
    listed = {canonicalize_name(Requirement(line).name) for line in lines if line[0] != "#"}
    needed = {"asyncpg", "opentelemetry-api", "opentelemetry-proto"}
    for name in listed:
        for requirement in map(Requirement, importlib.metadata.requires(name) or ()):
            if requirement.marker is None:
                needed.add(canonicalize_name(requirement.name))
    assert needed - listed == set()
