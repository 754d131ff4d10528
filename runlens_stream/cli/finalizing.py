"""Writing a run's derived files on demand, in place or into another folder."""

from pathlib import Path

from runlens_stream.errors import NotFoundError, RunReadOnlyError, storage_errors
from runlens_stream.events.entries import START, Record
from runlens_stream.explain.derived import DerivedFiles
from runlens_stream.explain.documents import our_manifest
from runlens_stream.queries.runs import find_run, read_run
from runlens_stream.settings.model import Settings
from runlens_stream.settings.opening import open_store
from runlens_stream.stores.local.layout import is_ours
from runlens_stream.stores.local.store import LocalEventStore


async def finalize_run(settings: Settings, run_id: str, out: Path | None) -> tuple[Path, list[str]]:
    """Returns the folder, and the files in it that were left alone as not ours."""
    store = open_store(settings)
    try:
        run = await find_run(store, run_id, whole=True)
        folder = store.run_dir(run_id)
        if run.legacy_trace:
            raise NotFoundError("an old run has no events to derive files from")
        if out is None or out.resolve().is_relative_to(folder):
            if out is None and isinstance(store, LocalEventStore) and is_ours(folder):
                return folder, await store.finalize(run_id)
            raise RunReadOnlyError(
                "only our own local runs are finalized in place; name another folder with --out"
            )
        with (
            storage_errors("cannot write the files"),
            DerivedFiles(out, sync=settings.fsync) as files,
        ):
            async for entries in read_run(store, run, START):
                files.add(entry for entry in entries if isinstance(entry, Record))
            return out, files.commit(our_manifest(folder, run_id, run.summary), 0)
    finally:
        await store.close()
