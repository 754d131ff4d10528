"""Metrics, calls, diagnosis and documents of stored runs, folded once and then kept up."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field

from runlens_stream._support.threads import Workers
from runlens_stream.errors import NotFoundError
from runlens_stream.explain.calls import Span
from runlens_stream.explain.derived import Stamp
from runlens_stream.explain.diagnosis import Diagnosis, diagnose
from runlens_stream.explain.documents import MANIFEST, Manifest, Scope, our_manifest, their_manifest
from runlens_stream.explain.facts import Facts
from runlens_stream.explain.metrics import Metrics
from runlens_stream.explain.plot import Plot, plot_calls
from runlens_stream.explain.waterfall import Selection, Waterfall, Window, waterfall
from runlens_stream.queries.folds import Folds
from runlens_stream.queries.pages import fill_page
from runlens_stream.queries.runs import run_status
from runlens_stream.stores.base import EventStore, RunInfo
from runlens_stream.stores.local.layout import is_ours
from runlens_stream.stores.reading import find_run

Answer = TypeVar("Answer")


class SpanPage(BaseModel):
    run_id: str
    source: str = "events_projection"
    spans: list[Span]
    next_sequence: int = Field(description="Pass it as `after_sequence`.")
    has_more: bool
    total: int = Field(description="Spans in the whole run.")
    last_sequence: int = Field(description="The last event that these spans cover.")


class Analyst:
    """Every method raises RunNotFoundError, or RunCorruptError for a damaged run."""

    def __init__(self, store: EventStore, workers: Workers, stall_after: float) -> None:
        self._store = store
        self._workers = workers
        self._stall_after = stall_after
        self._folds = Folds(store, Facts)

    async def metrics(self, run_id: str) -> Metrics:
        def answer(run: RunInfo, facts: Facts) -> Metrics:
            if run.legacy_trace:
                raise NotFoundError("an old run has no events to count; its trace can be read")
            return facts.metrics.result()

        return await self._ask(run_id, answer)

    async def diagnosis(self, run_id: str) -> Diagnosis:
        def answer(run: RunInfo, facts: Facts) -> Diagnosis:
            status = run_status(run, self._stall_after)
            diagnosis = diagnose(facts, run_id, status, time.time() - run.activity)
            if run.legacy_trace:
                diagnosis.summary = "This is an old run: it has a trace, but no events to diagnose."
            return diagnosis

        return await self._ask(run_id, answer)

    async def spans(
        self,
        run_id: str,
        limit: int,
        after_sequence: int = 0,
        offset: int | None = None,
        at_sequence: int | None = None,
    ) -> SpanPage:
        """From the span that holds `at_sequence`, or number `offset`, or after `after_sequence`."""

        def answer(run: RunInfo, facts: Facts) -> SpanPage:
            tree = facts.tree
            first = tree.index_after(after_sequence) if offset is None else offset
            first = first if at_sequence is None else tree.index_of(at_sequence)
            spans = fill_page(call.span() for call in tree.calls[first : first + limit])
            has_more = first + len(spans) < len(tree.calls)
            return SpanPage(
                run_id=run_id,
                spans=spans,
                next_sequence=spans[-1].start_sequence if has_more else run.head.sequence,
                has_more=has_more,
                total=len(tree.calls),
                last_sequence=run.head.sequence,
            )

        return await self._ask(run_id, answer)

    async def waterfall(self, run_id: str, selection: Selection, window: Window) -> Waterfall:
        """The window is narrowed until its rows fit a page, so it keeps its place."""

        def answer(_: RunInfo, facts: Facts) -> Waterfall:
            limit = window.limit
            while True:
                page = waterfall(facts.tree, selection, window._replace(limit=limit))
                limit = len(fill_page(page.rows))
                if limit == len(page.rows):
                    return page

        return await self._ask(run_id, answer, scans=selection != Selection())

    async def plot(self, run_id: str) -> Plot:
        return await self._ask(run_id, lambda _, facts: plot_calls(facts.tree), scans=True)

    async def manifest(self, run_id: str, scope: Scope) -> tuple[Path, Manifest]:
        run = await find_run(self._store, run_id, whole=True)
        folder, manifest = await self._workers.run(
            _manifest, self._store.run_dir(run_id), run, scope
        )
        manifest.status = run_status(run, self._stall_after)
        return folder, manifest

    async def _ask(
        self, run_id: str, answer: Callable[[RunInfo, Facts], Answer], *, scans: bool = False
    ) -> Answer:
        """An answer that `scans` every call is made in a thread, so that streams do not wait."""
        async with self._folds.current(run_id) as (run, facts):
            if scans:
                return await self._workers.run(answer, run, facts)
            return answer(run, facts)


def _manifest(folder: Path, run: RunInfo, scope: Scope) -> tuple[Path, Manifest]:
    if folder.is_symlink() or not folder.is_dir():
        raise NotFoundError("the run's files are not on this server; documents stay with the agent")
    if is_ours(folder) and Stamp.read(folder).is_ours_or_absent(folder, MANIFEST):
        return folder, our_manifest(folder, run.run_id, run.summary)
    return folder, their_manifest(folder, run.run_id, run.summary, scope)
