"""Fan-out: one pass hands what is new to every subscriber that is caught up.

Invariants:
- A subscriber either reads for itself, or is a member of one group here. It is never both, so
  nothing can overtake or repeat.
- A group's members share a cursor and a filter, so their bytes are built once.
- A member whose socket takes the bytes at once stays a member, and its task is not even woken.
  Any other is handed back to its task, together with the update that it did not get.
- `version` rises with each change. An update read at an older version may not be the head, so
  whoever stops at one asks for another pass.
"""

import asyncio
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from runlens_stream._support.tasks import Tasks, settle
from runlens_stream.bus.streams.batch import Batch, Item
from runlens_stream.bus.streams.loads import SharedLoads
from runlens_stream.bus.streams.pacer import Pacer
from runlens_stream.bus.streams.pages import ENTRY_OVERHEAD, SLOT_OVERHEAD, StreamCache
from runlens_stream.bus.streams.sources import ItemPage, Source
from runlens_stream.events.entries import Record
from runlens_stream.events.filters import EVERY_TYPE, TypeFilter

DirectWriter = tuple[Callable[[Batch], bytes], Callable[[bytes], bool]]
"""How to encode a batch for a socket, and how to write to it without waiting.

A write that returns False leaves the batch to the subscriber's task.
"""

NO_DIRECT_WRITER: DirectWriter = (lambda _: b"", lambda _: False)

# Small enough that a group's turn does not hold up a publisher for long.
_GROUP_SIZE = 250


@dataclass(slots=True)
class StreamStats:
    subscribers: int = 0
    live: int = 0  # those that are caught up
    published: int = 0
    problems: int = 0
    deliveries: int = 0
    lag_seconds: float = 0  # from a change to the end of its pass, the last time


class Update(NamedTuple):
    """What follows a cursor, filtered, as of one version of the feed."""

    batch: Batch | None
    end: Hashable
    more: bool
    finished: bool
    version: int


class _Group:
    __slots__ = ("cursor", "members", "types")

    def __init__(self, cursor: Hashable, types: TypeFilter) -> None:
        self.cursor = cursor
        self.types = types
        self.members: dict[Member, DirectWriter] = {}


class Member:
    """A subscriber in a group. `handed_back` gets the update that its task must go on from."""

    __slots__ = ("group", "handed_back")

    def __init__(self, group: _Group) -> None:
        self.group = group
        self.handed_back: asyncio.Future[Update] = asyncio.get_running_loop().create_future()


class Feed:
    """All subscribers of one source: a run, or all runs."""

    def __init__(
        self, source: Source[Any], cache: StreamCache, tasks: Tasks, stats: StreamStats
    ) -> None:
        self.source = source
        self.version = 0
        self.subscribers = 0
        self._cache = cache
        self._tasks = tasks
        self._stats = stats
        self._identity = object()  # in cache keys, which must not keep the feed alive
        self._loads = SharedLoads[ItemPage](tasks)
        self._groups: dict[_Group, None] = {}  # in the order of their turns
        self._joinable: dict[tuple[Hashable, TypeFilter], _Group] = {}
        self._pacer = Pacer()
        self._keys_at_head: list[Hashable] = []  # of what the next change outdates
        self._pass_due_since: float | None = None

    def on_change(self) -> None:
        self.version += 1
        while self._keys_at_head:
            self._cache.pop(self._keys_at_head.pop())
        self._request_pass()

    async def read(self, cursor: Hashable, types: TypeFilter) -> Update:
        """What follows the cursor, shared by all who ask the same. Raises StaleCursorError."""
        version = self.version
        page_key = (self._identity, self.source.generation(), cursor)
        update_key = (page_key, types)
        update: Update | None = self._cache.get(update_key)
        if update:
            return update
        page: ItemPage | None = self._cache.get(page_key)
        if page is None:
            page = self.source.recall(cursor)
            if page is None:
                page = await self._loads.get((page_key, version), lambda: self.source.read(cursor))
            # Another who waited for the same load may have filtered it meanwhile.
            shared: Update | None = self._cache.get(update_key)
            if shared:
                return shared
            self._remember(page_key, page, page, version)
        items = _matching(page.items, types)
        batch = Batch(items, str(page.end)) if items else None
        update = Update(batch, page.end, page.more, page.finished, version)
        self._remember(update_key, update, page._replace(items=items), version)
        return update

    def attach(self, last: Update, types: TypeFilter, writer: DirectWriter) -> Member:
        """Make a member of a subscriber that has had `last`. It must `detach` afterwards."""
        group = self._group_with_room(last.end, types, 1)
        if group is None:
            group = _Group(last.end, types)
            self._joinable[last.end, types] = group
            self._groups[group] = None
        member = Member(group)
        group.members[member] = writer
        self._stats.live += 1
        if last.version != self.version:
            self._request_pass()
        return member

    def detach(self, member: Member) -> None:
        group = member.group
        if group.members.pop(member, None) is None:
            return
        self._stats.live -= 1
        if not group.members:
            self._close_to_joining(group)
            self._groups.pop(group, None)

    def hand_back(self, member: Member, update: Update | None = None) -> None:
        """Wake the subscriber's task: to send `update`, or else to read for itself."""
        self.detach(member)
        settle(member.handed_back, update or self._standstill(member.group, None))

    def send_heartbeat(self) -> None:
        for group in list(self._groups):
            heartbeat = Batch((), str(group.cursor))
            self._deliver(group, heartbeat, self._standstill(group, heartbeat))

    def _standstill(self, group: _Group, batch: Batch | None) -> Update:
        """An update that leaves the cursor where it is, and has the subscriber read on."""
        return Update(batch, group.cursor, more=True, finished=False, version=self.version)

    def _remember(self, key: Hashable, value: object, page: ItemPage, version: int) -> None:
        if not page.more:
            if version != self.version:
                return
            self._keys_at_head.append(key)
        # Counted twice, for its encodings.
        cost = 2 * (page.size + len(page.items) * ENTRY_OVERHEAD) + SLOT_OVERHEAD
        self._cache.put(key, value, cost)

    def _request_pass(self) -> None:
        if self._groups and self._pass_due_since is None:
            self._pass_due_since = time.monotonic()
            self._tasks.ensure_running(self._run_passes)

    async def _run_passes(self) -> None:
        while self._pass_due_since is not None:
            due_since = self._pass_due_since
            self._pass_due_since = None
            self._pacer.begin_pass()
            for group in list(self._groups):
                await self._advance(group)
                # After a rest the next group reads afresh, which only memory makes affordable.
                if self.source.reads_from_memory:
                    await self._pacer.rest()
            await asyncio.sleep(0)  # the woken tasks are part of the pass
            self._stats.lag_seconds = time.monotonic() - due_since
            await self._pacer.end_pass()

    async def _advance(self, group: _Group) -> None:
        """Give one group what is new. Members may leave at any await."""
        if not group.members:
            return
        try:
            update = await self.read(group.cursor, group.types)
        except Exception:  # noqa: BLE001 - each subscriber meets it again, and deals with it
            self._hand_back_all(group, None)
            return
        if not self.source.reads_from_memory:
            self._pacer.resume()
        if not group.members:
            return
        self._close_to_joining(group)
        group.cursor = update.end
        if update.finished:
            self._hand_back_all(group, update)
        elif update.batch:
            self._deliver(group, update.batch, update)
        if group.members:
            self._merge(group)
        if update.more or update.version != self.version:
            self._request_pass()

    def _deliver(self, group: _Group, batch: Batch, update: Update) -> None:
        behind = []
        last_encode = None
        encoded = b""
        # This loop is the cost of a delivery, and most of it is cache misses: touch little.
        for member, (encode, write) in group.members.items():
            if encode is not last_encode:
                last_encode = encode
                encoded = batch.encoded(encode)
            if not write(encoded):
                behind.append(member)
        for member in behind:
            self.hand_back(member, update)
        self._stats.deliveries += batch.event_count * len(group.members)

    def _hand_back_all(self, group: _Group, update: Update | None) -> None:
        for member in list(group.members):
            self.hand_back(member, update)

    def _merge(self, group: _Group) -> None:
        """Move the members to a group that is at the same cursor, or let others join this one."""
        other = self._group_with_room(group.cursor, group.types, len(group.members))
        if other is None:
            self._joinable[group.cursor, group.types] = group
            return
        other.members |= group.members
        for member in group.members:
            member.group = other
        group.members = {}
        del self._groups[group]

    def _group_with_room(self, cursor: Hashable, types: TypeFilter, count: int) -> _Group | None:
        group = self._joinable.get((cursor, types))
        # Groups are kept small for the rests between them, which other sources do not take.
        if group and self.source.reads_from_memory and len(group.members) + count > _GROUP_SIZE:
            return None
        return group

    def _close_to_joining(self, group: _Group) -> None:
        if self._joinable.get((group.cursor, group.types)) is group:
            del self._joinable[group.cursor, group.types]


def _matching(items: Sequence[Item], types: TypeFilter) -> Sequence[Item]:
    """Notices pass every filter."""
    if types == EVERY_TYPE:
        return items
    return [
        (cursor, item)
        for cursor, item in items
        if not isinstance(item, Record) or types.matches(item.event_type)
    ]
