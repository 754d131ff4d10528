import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

from runlens_stream import EventBus, LocalEventStore
from runlens_stream.stores.postgres.store import PostgresEventStore
from tests.support import clients
from tests.support.postgres import Postgres
from tests.support.receiver import receiving
from tests.support.servers import serving

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("RUNLENS_") or name == "PORT"]:
    if not name.startswith("RUNLENS_TEST_"):
        del os.environ[name]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def root(tmp_path):
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


@pytest.fixture
async def bus(root):
    """A bus on the local store."""
    async with EventBus(LocalEventStore(root)) as bus:
        yield bus


@pytest.fixture
async def url(bus):
    async with serving(bus) as url:
        yield url


@pytest.fixture
async def api(url):
    async with clients.http_client(url) as client:
        yield client


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def database_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["local", "postgres"])
def new_store(request, root):
    """Makes store objects that share their data, as two processes would. Covers every store."""
    if request.param == "local":
        return lambda: LocalEventStore(root)
    database_url = request.getfixturevalue("database_url")
    return lambda: PostgresEventStore(database_url, root=root)


@pytest.fixture
async def new_bus(new_store):
    async with contextlib.AsyncExitStack() as buses:
        yield lambda **options: buses.enter_async_context(EventBus(new_store(), **options))


@pytest.fixture
async def any_bus(new_bus):
    return await new_bus()


@pytest.fixture
async def any_api(any_bus):
    async with serving(any_bus) as url, clients.http_client(url) as client:
        yield client


@pytest.fixture(params=["sse", "websocket"])
def listen(request):
    return getattr(clients, request.param)


@pytest.fixture
async def receiver():
    async with receiving() as receiver:
        yield receiver
