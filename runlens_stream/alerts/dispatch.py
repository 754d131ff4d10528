"""Delivering one rule set's alerts at least once. Each destination has its own queue and task."""

import asyncio
import heapq
import time
from collections.abc import Mapping

from runlens_stream._support.retries import Backoff
from runlens_stream._support.tasks import wait_until
from runlens_stream.alerts.destinations import DeliveryFailure, Destination
from runlens_stream.alerts.outbox import Outbox, StoredAlert, at, saving
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.stores.base import StateStore

_GONE = "alerts/gone"
_RESEND_HINT = "resend an alert to use this destination again"
_GONE_REASON = f"the destination answered 410 Gone; {_RESEND_HINT}"
_ALERT_BACKOFF = Backoff(first=1, longest=3600)
_QUEUE_BACKOFF = Backoff(first=0.25, longest=30)
_INBOX_POLL_SECONDS = 0.25


class _Queue:
    """One destination's pending alerts, by when each is due."""

    def __init__(self) -> None:
        self.alerts: dict[str, StoredAlert] = {}
        self.paused_until = 0.0
        self.failures = 0
        self.is_gone = False
        self._due: list[tuple[float, str, str]] = []
        self._news = asyncio.Event()

    def add(self, alert: StoredAlert) -> None:
        self.alerts[alert.id] = alert
        heapq.heappush(self._due, (_due(alert), alert.key, alert.id))
        self._news.set()

    async def take(self) -> StoredAlert:
        while True:
            wait = None
            if self._due:
                due, _, alert_id = self._due[0]
                is_current = alert_id in self.alerts and _due(self.alerts[alert_id]) == due
                wait = max(due, self.paused_until) - time.time()
                if not is_current or wait <= 0:
                    heapq.heappop(self._due)
                    if is_current:
                        return self.alerts.pop(alert_id)
                    continue
            self._news.clear()
            await wait_until(self._news, wait)


def _due(alert: StoredAlert) -> float:
    return (alert.next_attempt_at or alert.created_at).timestamp()


class Dispatcher:
    def __init__(
        self,
        state: StateStore,
        errors: ObserverErrors,
        rule_set_id: str,
        destinations: Mapping[str, Destination],
    ) -> None:
        self._errors = errors
        self._state = state
        self._outbox = Outbox(state)
        self._rule_set_id = rule_set_id
        self._destinations = destinations
        self._queues = {destination.key: _Queue() for destination in destinations.values()}

    async def run(self, handed_over: asyncio.Event) -> None:
        """For the holder of the rule set's lease. The event hints that the inbox has more."""
        for key, _ in await self._state.items(_GONE):
            if key in self._queues:
                self._queues[key].is_gone = True
        for alert in await self._outbox.pending():
            if alert.sender == self._rule_set_id:
                await self._add(alert)
        await self._take_inbox()  # before any is sent, since it may hold the same alerts
        async with asyncio.TaskGroup() as group:
            for queue in self._queues.values():
                group.create_task(self._serve(queue))
            while True:
                await wait_until(handed_over, _INBOX_POLL_SECONDS)
                handed_over.clear()
                await self._take_inbox()

    async def _take_inbox(self) -> None:
        for alert in await self._outbox.take_inbox(self._rule_set_id):
            await self._add(alert)

    async def _add(self, alert: StoredAlert) -> None:
        key = self._destinations[alert.rule].key
        queue = self._queues[key]
        if alert.is_resent:
            alert.is_resent = False
            await self._state.commit([(_GONE, key, None)])
            queue.is_gone = False
            queue.paused_until = 0
        queue.add(alert)

    async def _serve(self, queue: _Queue) -> None:
        while True:
            alert = await queue.take()
            if queue.is_gone:
                await self._give_up([alert], _GONE_REASON)
                continue
            destination = self._destinations[alert.rule]
            failure = await destination.send(alert.id, await self._outbox.body(alert))
            alert.attempts += 1
            if failure:
                await self._retry_later(queue, destination, alert, failure)
            else:
                queue.failures = 0
                alert.status, alert.next_attempt_at, alert.last_error = "delivered", None, None
                await self._state.commit(saving(alert))
            await asyncio.sleep(destination.pause)

    async def _retry_later(
        self, queue: _Queue, destination: Destination, alert: StoredAlert, failure: DeliveryFailure
    ) -> None:
        self._errors.record(
            f"alert {alert.rule}",
            f"{destination.label}: {failure.reason}",
            alert.run_id,
            alert.event_id,
        )
        if failure.is_gone:
            queue.is_gone = True
            await self._state.commit([(_GONE, destination.key, "")])
            await self._give_up([alert], f"{failure.reason}; {_RESEND_HINT}")
            return
        if failure.is_final:
            await self._give_up([alert], failure.reason)
            return
        now = time.time()
        deadline = alert.gives_up_at.timestamp()
        retry_after = min(failure.retry_after, max(0, deadline - now))
        expired = [alert] if now >= deadline else []
        if failure.is_down:
            # One attempt speaks for the whole queue, so 10,000 waiting alerts cost no more.
            queue.failures += 1
            queue.paused_until = now + _QUEUE_BACKOFF.delay(queue.failures, retry_after)
            moment = at(now)
            overdue = [other.id for other in queue.alerts.values() if other.gives_up_at <= moment]
            expired += map(queue.alerts.pop, overdue)
        if now < deadline:
            wait = _ALERT_BACKOFF.delay(alert.attempts, retry_after)
            alert.next_attempt_at = at(min(now + wait, deadline))
            alert.last_error = failure.reason
            await self._state.commit(saving(alert))
            if alert.id not in queue.alerts:  # or it was resent meanwhile
                queue.add(alert)
        await self._give_up(expired, failure.reason)

    async def _give_up(self, alerts: list[StoredAlert], reason: str) -> None:
        for alert in alerts:
            alert.give_up(reason)
        for first in range(0, len(alerts), 500):
            await self._state.commit(
                change for alert in alerts[first : first + 500] for change in saving(alert)
            )
        if alerts:
            last = alerts[-1]
            self._errors.record(
                f"alert {last.rule}", f"not delivered: {reason}", last.run_id, last.event_id
            )
