"""Removing the alerts of deleted runs, whose bodies hold their events."""

from collections.abc import Container

from runlens_stream.alerts.outbox import Alert, removing
from runlens_stream.stores.base import StateStore

_PAGE = 1000


async def erase_alerts(state: StateStore, existing_runs: Container[str]) -> bool:
    """A pending alert stays until it is settled. Returns whether any was removed."""
    has_removed = False
    for space in ("alerts/delivered", "alerts/failed"):
        after = None
        while items := await state.items(space, after=after, limit=_PAGE):
            alerts = [Alert.model_validate_json(record) for _, record in items]
            orphans = [alert for alert in alerts if alert.run_id not in existing_runs]
            await state.commit(change for alert in orphans for change in removing(alert))
            has_removed |= bool(orphans)
            after = items[-1][0]
    return has_removed
