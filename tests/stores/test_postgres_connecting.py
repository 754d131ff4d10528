"""Reaching the database: through PgBouncer, and by the URLs that psql takes."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from runlens_stream import ConfigurationError, EventBus, PostgresEventStore
from runlens_stream.errors import LeaseHeldError, RunLensError
from runlens_stream.stores.postgres import journal
from tests.support.postgres import pgbouncer
from tests.support.programs import find_program
from tests.support.waiting import eventually, soon


def at_port(url, postgres, port):
    return url.replace(f":{postgres.port}/", f":{port}/")


async def show(url, setting):
    store = PostgresEventStore(url)
    try:
        return (await store.database.fetch("SELECT current_setting($1)", setting))[0][0]
    finally:
        await store.close()


async def test_settings_leases_and_notifications_pass_a_default_pgbouncer(
    postgres, database_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(journal, "_SWEEP_SECONDS", 3600)  # so that only LISTEN can tell
    async with pgbouncer(postgres, tmp_path) as port:
        url = at_port(database_url, postgres, port)
        assert await show(url, "idle_in_transaction_session_timeout") == "15s"
        async with EventBus(PostgresEventStore(url)) as a, EventBus(PostgresEventStore(url)) as b:
            heard = []
            b.store.add_listener(heard.append)
            await b.store.watch()
            for count in (1, 2, 3):  # the listener's first poll could explain one
                await a.publish("run", "note")
                await eventually(lambda count=count: len(heard) == count)

            async def take_over():
                async with b.store.state.lease("job") as lost:
                    return not lost.is_set()

            async with a.store.state.lease("job"):
                with pytest.raises(LeaseHeldError):
                    async with b.store.state.lease("job", wait=False):
                        pass
            assert await soon(take_over())


@pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "server_round_robin": 1, "min_pool_size": 3},
        {"pool_mode": "statement"},
    ],
    ids=str,
)
async def test_a_pooler_that_shares_sessions_is_refused(postgres, database_url, tmp_path, settings):
    async with pgbouncer(postgres, tmp_path, **settings) as port:
        for _ in range(3):  # with a cold pool and a warm one
            with pytest.raises(ConfigurationError, match=r"transaction .* direct URL"):
                await show(at_port(database_url, postgres, port), "jit")


@pytest.mark.parametrize(
    ("query", "setting", "value"),
    [
        ("channel_binding=prefer&gssencmode=disable&connect_timeout=10&", "jit", "off"),
        ("keepalives=1&keepalives_idle=31&keepalives_count=4", "tcp_keepalives_idle", "31"),
        ("keepalives_interval=7&tcp_user_timeout=9000", "tcp_user_timeout", "9000"),
        ("sslcompression=0&sslsni=1&replication=off&requiressl=0&sslmode=prefer", "jit", "off"),
        ("client_encoding=LATIN1&target_session_attrs=read-write", "client_encoding", "UTF8"),
        ("application_name=a+b&fallback_application_name=c", "application_name", "a+b"),
        ("options=-c%20work_mem%3D5MB&passfile=", "work_mem", "5MB"),
        ("hostaddr=127.0.0.1", "application_name", "runlens-stream"),
    ],
)
async def test_a_url_that_psql_takes_is_honoured(postgres, database_url, query, setting, value):
    url = f"{database_url}?{query}"
    assert postgres.sql("SELECT 1", url) == "1"
    assert await show(url, setting) == value


async def test_parameters_beat_the_rest_of_the_url_as_in_psql(postgres, database_url):
    name = database_url.rpartition("/")[2]
    postgres.sql(f"ALTER DATABASE {name} SET work_mem = '7MB'")
    query = f"host=127.0.0.1&port={postgres.port}&user=runlens&dbname={name}"
    url = f"postgresql://nobody:a#b?c@localhost:1/none?{query}"
    assert await show(url, "work_mem") == postgres.sql("SHOW work_mem", url) == "7MB"


@pytest.mark.parametrize(
    "query",
    [
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "requirepeer=postgres",
        "sslcertmode=require",
        "sslcrldir=revoked",
        "oauth_client_secret=made-up-password",
        "connect_timeout=soon",
        "channel_binding=require",  # of a server without TLS
        "channel_binding=require&sslmode=disable",
        "sslrootcert=system&sslmode=require",
        "sslmode=perhaps",
    ],
)
async def test_what_cannot_be_given_is_refused_by_name(database_url, query):
    with pytest.raises(RunLensError, match=query.partition("=")[0]) as refusal:
        await show(f"{database_url}?{query}", "jit")
    assert "made-up-password" not in str(refusal.value)


async def test_security_asked_for_in_the_environment_is_not_ignored(database_url, monkeypatch):
    monkeypatch.setenv("PGGSSENCMODE", "require")
    with pytest.raises(ConfigurationError, match="PGGSSENCMODE"):
        await show(database_url, "jit")


@pytest.fixture
def certificate():
    """Self-signed, for localhost, in a folder that PgBouncer's user can read."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=localhost"
        command = [find_program("openssl"), *request.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        for path in (folder, folder / "key"):
            path.chmod(0o755)
        yield folder / "cert"


@pytest.mark.parametrize("query", ["sslmode=require&channel_binding=require", "sslrootcert=system"])
async def test_a_hosted_providers_url_connects_only_to_a_server_with_a_trusted_certificate(
    postgres, database_url, certificate, tmp_path, monkeypatch, query
):
    monkeypatch.setenv("HOME", str(tmp_path))
    tls = {
        "client_tls_sslmode": "require",
        "client_tls_cert_file": certificate,
        "client_tls_key_file": certificate.with_name("key"),
    }
    async with pgbouncer(postgres, tmp_path, **tls) as port:
        by_address = f"{at_port(database_url, postgres, port)}?{query}"
        by_name = by_address.replace("127.0.0.1", "localhost")
        with pytest.raises(ConfigurationError, match="certificate"):
            await show(by_name, "jit")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert await show(by_name, "jit") == "off"
        with pytest.raises(ConfigurationError, match="mismatch"):
            await show(by_address, "jit")
