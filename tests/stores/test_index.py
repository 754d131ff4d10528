"""Two servers on one root write one journal, each from its own view of a log."""

import shutil
import threading

import pytest

from runlens_stream.stores.local.copies import Copies
from runlens_stream.stores.local.index import Index, RunUpdate
from runlens_stream.stores.local.lines import LogIdentity
from runlens_stream.stores.local.log import RunLog
from runlens_stream.stores.local.segments import Archives
from tests.support.logs import append, line, lines, log_path


def view(root):
    return RunLog(
        LogIdentity("run", str(root / "run"), 600), Archives(), Copies(), threading.Event()
    )


def look(log):
    log.catch_up()
    return RunUpdate.of(log, grew_from=None)


def rewrite(root):
    log_path(root).write_bytes(b"")
    append(root, line(1, event_id="new"))


def empty(root):
    log_path(root).write_bytes(b"")


def remove(root):
    shutil.rmtree(root / "run")


@pytest.mark.parametrize("has_noticed", [False, True])
@pytest.mark.parametrize("replace", [rewrite, empty, remove])
async def test_a_late_report_of_a_replaced_log_is_not_journaled(tmp_path, replace, has_noticed):
    index, slow, quick = Index(None), view(tmp_path), view(tmp_path)
    append(tmp_path, lines(1, 2))
    await index.update([look(quick)])
    append(tmp_path, line(3))
    late = look(slow)
    replace(tmp_path)
    await index.update([look(quick)])
    journal = await index.journal(0, 10)
    if has_noticed:
        slow.catch_up()

    refused = await index.update([late])
    await index.update([look(slow)])

    after = await index.journal(0, 10)
    await index.database.close()
    assert [row.replaced for row in journal] == [False, False, True]
    assert (refused, after) == (["run"], journal)
