"""Opening a release's data with today's code, and comparing the answers."""

import contextlib
import fcntl
import json
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from runlens_stream import EventBus
from tests.released import story
from tests.support.clients import http_client
from tests.support.servers import serving

DATA = Path(__file__).parent / "data"


class Opened(NamedTuple):
    url: str
    api: Any
    answers: dict  # the release's

    async def get(self, path, **query):
        response = await self.api.get(path, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    async def events(self, run_id):
        return (await self.get(f"/api/runs/{run_id}/events"))["events"]

    async def publish(self, run_id, event):
        """Returns its sequence."""
        response = await self.api.post(f"/api/runs/{run_id}/events", json=event)
        assert response.status_code == 201, response.text
        return response.json()["events"][0]["sequence"]


def read_answers(snapshot):
    return json.loads((snapshot / "answers.json").read_text("utf-8"))


@contextlib.asynccontextmanager
async def opening(store, snapshot, receiver):
    async with (
        EventBus(store) as bus,
        serving(bus, **story.settings(receiver.url)) as url,
        http_client(url) as api,
    ):
        yield Opened(url, api, read_answers(snapshot))


@contextlib.contextmanager
def release_root():
    """Reserves the path at which the release had its root. Test sessions take turns."""
    lock = os.open(f"{story.ROOT.parent}.lock", os.O_RDONLY | os.O_CREAT)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(story.ROOT.parent, ignore_errors=True)  # a killed session's
        try:
            yield story.ROOT
        finally:
            shutil.rmtree(story.ROOT.parent, ignore_errors=True)
    finally:
        os.close(lock)


def without_new_fields(now, released):
    """Answers may gain fields. An event's `data` may not: it is what was stored."""
    if isinstance(now, dict) and isinstance(released, dict):
        kept = {key: without_new_fields(now[key], released[key]) for key in released if key in now}
        if "data" in kept:
            kept["data"] = now["data"]
        return kept
    if isinstance(now, list) and isinstance(released, list) and len(now) == len(released):
        return list(map(without_new_fields, now, released))
    return now


def assert_same(now, released):
    assert without_new_fields(now, released) == released
