"""Which event ids a run holds, in about 20 bytes an event."""

import struct
from zlib import crc32

_DIGEST_BYTES = 12
_ENTRY_BYTES = _DIGEST_BYTES + 8
_ENTRY = struct.Struct(">Q12s")
_64_BITS = 2**64 - 1
_CROWDED_BYTES = 128 * _ENTRY_BYTES
_GROWTH = 16


class EventIds:
    """Maps an id to its sequence. A dict of the ids themselves would take seven times as much."""

    def __init__(self) -> None:
        self._buckets = [bytearray()]

    def find(self, event_id: str) -> int | None:
        digest, bucket = self._locate(event_id)
        at = bucket.find(digest)
        return None if at < 0 else int.from_bytes(bucket[at + _DIGEST_BYTES : at + _ENTRY_BYTES])

    def add(self, event_id: str, sequence: int) -> bool:
        """Returns False, and changes nothing, if the id is known."""
        digest, bucket = self._locate(event_id)
        if bucket.find(digest) >= 0:
            return False
        bucket += digest + sequence.to_bytes(8)
        if len(bucket) > _CROWDED_BYTES:
            self._grow()
        return True

    def _locate(self, event_id: str) -> tuple[bytes, bytearray]:
        # 96 bits from two cheap sources. `hash` is keyed anew in each process, as is this table.
        keyed = hash(event_id) & _64_BITS
        digest = (keyed << 32 | crc32(event_id.encode())).to_bytes(_DIGEST_BYTES)
        return digest, self._buckets[keyed % len(self._buckets)]

    def _grow(self) -> None:
        old, count = self._buckets, len(self._buckets) * _GROWTH
        self._buckets = [bytearray() for _ in range(count)]
        while old:
            for keyed, rest in _ENTRY.iter_unpack(old.pop()):
                self._buckets[keyed % count] += _ENTRY.pack(keyed, rest)
