"""Which event ids a run holds, in about 20 bytes an event."""

from hashlib import blake2b

_DIGEST_BYTES = 12
_ENTRY_BYTES = _DIGEST_BYTES + 8
_CROWDED_BUCKET = 128
_GROWTH = 16


class EventIds:
    """Maps an id to its sequence. A dict of the ids themselves would take seven times as much."""

    def __init__(self) -> None:
        self._buckets = [bytearray()]
        self._count = 0

    def find(self, event_id: str) -> int | None:
        digest = _digest(event_id)
        bucket = self._bucket(digest)
        at = bucket.find(digest)
        return None if at < 0 else int.from_bytes(bucket[at + _DIGEST_BYTES : at + _ENTRY_BYTES])

    def add(self, event_id: str, sequence: int) -> bool:
        """Returns False, and changes nothing, if the id is known."""
        digest = _digest(event_id)
        bucket = self._bucket(digest)
        if bucket.find(digest) >= 0:
            return False
        bucket += digest + sequence.to_bytes(8)
        self._count += 1
        if self._count > _CROWDED_BUCKET * len(self._buckets):
            self._grow()
        return True

    def _bucket(self, digest: bytes | bytearray) -> bytearray:
        return self._buckets[int.from_bytes(digest[:4]) % len(self._buckets)]

    def _grow(self) -> None:
        old = self._buckets
        self._buckets = [bytearray() for _ in range(len(old) * _GROWTH)]
        while old:
            bucket = old.pop()
            for at in range(0, len(bucket), _ENTRY_BYTES):
                entry = bucket[at : at + _ENTRY_BYTES]
                self._bucket(entry).extend(entry)


def _digest(event_id: str) -> bytes:
    return blake2b(event_id.encode(), digest_size=_DIGEST_BYTES).digest()
