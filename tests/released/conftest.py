"""Each test gets its own copy of a release's data, which today's code has never opened."""

import pytest

from runlens_stream import LocalEventStore, PostgresEventStore
from tests.released import snapshots
from tests.released.opening import DATA, opening, release_root


@pytest.fixture(params=sorted(path.name for path in DATA.iterdir() if path.is_dir()))
def release(request):
    return DATA / request.param


@pytest.fixture(params=["in-place", "from-backup", "postgres"])
def upgrade(request):
    """The index trusts what it saved about a file only in place, where the inode is the same."""
    return request.param


@pytest.fixture
def local_root(release, upgrade):
    with release_root() as root:
        snapshots.restore_folder(release / "local", root)
        if upgrade == "in-place":
            snapshots.update_inodes(root)
        yield root


@pytest.fixture
async def opened(request, release, upgrade, receiver, root):
    if upgrade == "postgres":
        snapshot = release / "postgres"
        url = request.getfixturevalue("database_url")
        snapshots.restore_database(snapshot, request.getfixturevalue("postgres"), url)
        store = PostgresEventStore(url, root=root)
    else:
        snapshot = release / "local"
        store = LocalEventStore(request.getfixturevalue("local_root"))
    async with opening(store, snapshot, receiver) as opened:
        yield opened
