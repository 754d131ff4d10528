"""How large and how deep input may be."""

from dataclasses import dataclass
from typing import ClassVar

from runlens_stream.errors import LimitExceededError

KIB = 1024
MIB = 1024 * KIB

# Fixed, so that any server can read, forward and stream what any other has stored. With its frame
# an event then fits the 1 MiB that common clients take, and the least `max_line_bytes`.
MAX_STORED_BYTES = MIB - 512

MAX_TEXT_CHARACTERS = 4 * KIB
MAX_CONTENT_CHARACTERS = 256 * KIB  # of a text in a prompt, an answer, arguments or a result


@dataclass(frozen=True, slots=True)
class Limits:
    """What a publisher may send."""

    # Nesting kept when reading, and the most that can be allowed: parsers fail near 200 levels.
    DEEPEST: ClassVar[int] = 128

    max_event_bytes: int = MIB
    max_event_depth: int = 64

    def check_size(self, size: int) -> None:
        if size > self.max_event_bytes:
            raise LimitExceededError(
                f"an event may be at most {self.max_event_bytes} bytes (max_event_bytes)",
                limit="max_event_bytes",
            )

    def too_deep(self) -> LimitExceededError:
        return LimitExceededError(
            f"an event's data may be at most {self.max_event_depth} levels deep (max_event_depth)",
            limit="max_event_depth",
        )


def too_large_to_store() -> LimitExceededError:
    return LimitExceededError(
        f"once sanitized, an event may be at most {MAX_STORED_BYTES} bytes, "
        "even if max_event_bytes is more",
        limit="max_event_bytes",
    )
