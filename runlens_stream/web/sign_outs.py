"""The sign-ins that were ended early. The store keeps them, so that every server knows."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from runlens_stream.errors import StorageError, StoreUnavailableError
from runlens_stream.stores.base import StateStore
from runlens_stream.web.errors import UnauthorizedError

SIGN_IN_SECONDS = 30 * 86_400

_SPACE = "access/signed-out"  # a sign-in's id, to the time by which its cookies have all expired
_CLOCK_SKEW_SECONDS = 86_400
_POLL_SECONDS = 1

Listener = Callable[[], object]


class SignOuts:
    def __init__(self, state: StateStore) -> None:
        self._state = state
        self._listeners: dict[str, set[Listener]] = {}

    async def add(self, sign_in: str) -> None:
        """End the sign-in for good, and forget those whose cookies have expired."""
        now = int(time.time())
        stored = await self._state.items(_SPACE)
        expired = [(_SPACE, other, None) for other, until in stored if int(until) < now]
        kept_until = now + SIGN_IN_SECONDS + _CLOCK_SKEW_SECONDS
        await self._state.commit([*expired, (_SPACE, sign_in, str(kept_until))])
        self._notify(sign_in)

    async def check(self, sign_in: str) -> None:
        """Raises UnauthorizedError if the sign-in was ended."""
        if await self._state.get(_SPACE, sign_in):
            raise UnauthorizedError("this sign-in was signed out")

    def add_listener(self, sign_in: str, listener: Listener) -> None:
        """Call `listener` once when the sign-in is ended. On another server, that needs `poll`."""
        self._listeners.setdefault(sign_in, set()).add(listener)

    def remove_listener(self, sign_in: str, listener: Listener) -> None:
        listeners = self._listeners.get(sign_in, set())
        listeners.discard(listener)
        if not listeners:
            self._listeners.pop(sign_in, None)

    async def poll(self) -> None:
        """Look for other servers' sign-outs, for as long as there are listeners."""
        while self._listeners:
            with contextlib.suppress(StorageError, StoreUnavailableError):  # streams outlast these
                for sign_in in list(self._listeners):
                    if await self._state.get(_SPACE, sign_in):
                        self._notify(sign_in)
            await asyncio.sleep(_POLL_SECONDS)

    def _notify(self, sign_in: str) -> None:
        for listener in self._listeners.pop(sign_in, ()):
            listener()
