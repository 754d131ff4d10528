"""Opening the store that the settings name."""

import os
from pathlib import Path

from runlens_stream.errors import ConfigurationError
from runlens_stream.settings.model import Settings
from runlens_stream.stores.base import EventStore
from runlens_stream.stores.local.search import LocalSearch
from runlens_stream.stores.local.store import LocalEventStore
from runlens_stream.stores.search import SearchIndex


def open_store(settings: Settings, *, create: bool = False) -> EventStore:
    """With `create`, a missing root is made. Without it, a root that cannot be written is read."""
    if settings.store is None:
        return open_local_store(settings, create=create)
    from runlens_stream.stores.postgres.store import PostgresEventStore

    return PostgresEventStore(settings.store.get_secret_value(), root=settings.root)


def open_local_store(settings: Settings, *, create: bool = False) -> LocalEventStore:
    root = settings.root.expanduser()
    if create:
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigurationError(
                f"cannot make the runs folder {root}: {error.strerror}"
            ) from None
    root = existing_root(settings)
    writable = os.access(root, os.W_OK) and bool(root.stat().st_mode & 0o222)
    return LocalEventStore(
        root,
        state_dir=settings.state_dir,
        fsync=settings.fsync,
        max_line_bytes=int(settings.max_line_bytes),
        keep_index=create or writable or settings.state_dir is not None,
    )


def open_search_index(store: EventStore) -> SearchIndex:
    """The index that lies beside the store's events."""
    if isinstance(store, LocalEventStore):
        return LocalSearch(store.state_dir / "search.sqlite" if store.keeps_index else None)
    from runlens_stream.stores.postgres.search import PostgresSearch
    from runlens_stream.stores.postgres.store import PostgresEventStore

    assert isinstance(store, PostgresEventStore)
    return PostgresSearch(store.database)


def existing_root(settings: Settings) -> Path:
    root = settings.root.expanduser()
    if not root.is_dir():
        raise ConfigurationError(f"there is no runs folder at {root}; name it with --root")
    return root
