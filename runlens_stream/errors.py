"""Every error the package raises on purpose. Messages name the cause and never echo a value."""

import contextlib
from collections.abc import Iterator
from typing import ClassVar


class RunLensError(Exception):
    """The base class. `code` and `details` are what an HTTP or WebSocket client is told."""

    code: ClassVar[str] = "error"

    def __init__(self, message: str, **details: object) -> None:
        super().__init__(message)
        self.message = message
        self.details = details

    def describe(self) -> dict[str, object]:
        return {"code": self.code, "message": self.message, **self.details}


class InvalidRequestError(RunLensError, ValueError):
    """A run id, filter, cursor or other argument is malformed."""

    code = "invalid_request"


class InvalidEventError(RunLensError, ValueError):
    """An event breaks the contract. Details: `field`, and `index` within a batch."""

    code = "invalid_event"


class LimitExceededError(RunLensError, ValueError):
    """Input is past a limit. Details: `limit`, the name of its setting."""

    code = "limit_exceeded"


class TooManySubscribersError(LimitExceededError):
    """The server or socket has no room for another subscription."""

    code = "too_many_subscribers"


class EventConflictError(RunLensError):
    """The `event_id` is already stored with other content."""

    code = "event_conflict"


class EventsMissingError(RunLensError):
    """The run has fewer events than the publisher said that it must."""

    code = "events_missing"


class RunNotFoundError(RunLensError, LookupError):
    """The store has no such run."""

    code = "run_not_found"

    def __init__(self, message: str = "no run has this id") -> None:
        super().__init__(message)


class NotFoundError(RunLensError, LookupError):
    """There is no such document, alert or other part."""

    code = "not_found"


class RunReadOnlyError(RunLensError):
    """The run's folder belongs to another writer."""

    code = "run_read_only"


class RunCorruptError(RunLensError):
    """The log is damaged. Details: `line`, `reason` and `last_good_sequence`."""

    code = "run_corrupt"


class StaleCursorError(RunLensError):
    """The cursor belongs to a log that was replaced or removed, or lies past its end."""

    code = "stale_cursor"

    def __init__(self) -> None:
        super().__init__("the cursor belongs to a replaced or removed log, or lies past its end")


class StorageError(RunLensError):
    """The disk refused a read or write. Nothing was acknowledged and the log stays valid."""

    code = "storage_error"


class RunUnreadableError(StorageError):
    """One run's files cannot be read until someone mends them. Other runs are not affected."""


@contextlib.contextmanager
def storage_errors(what: str) -> Iterator[None]:
    """Raise StorageError in place of an OSError, whose text would give away a path."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"{what}: {error.strerror}") from error


class StoreUnavailableError(RunLensError):
    """The store is closed or out of reach. Trying again later is safe."""

    code = "store_unavailable"


class EmptiedError(StoreUnavailableError):
    """An index was damaged, and has been emptied so that it can be filled again."""


class LeaseHeldError(Exception):
    """Another holds the lease that was asked for without waiting. It reaches no user."""


class MissingExtraError(RunLensError):
    """A feature needs packages that are not installed."""

    code = "missing_extra"

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the {extra} extra: pip install '.[{extra}]' in the project"
        )


class ConfigurationError(RunLensError):
    """A setting is wrong or unsafe."""

    code = "bad_configuration"
