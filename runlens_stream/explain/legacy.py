"""Reading an old run's agent_trace.jsonl, whose lines are not events. This blocks."""

from pathlib import Path

from pydantic_core import to_json

from runlens_stream.errors import InvalidEventError
from runlens_stream.events.codec import parse_json
from runlens_stream.events.entries import Position, Problem
from runlens_stream.events.sanitize import sanitize_event_data
from runlens_stream.explain.documents import open_inside


def read_legacy_trace(
    folder: Path, name: str, after: int, limit: int, most_bytes: int, max_line_bytes: int
) -> tuple[list[bytes], bool]:
    """Up to `limit` sanitized lines after the first `after`, and whether more follow.

    The line that takes their sum past `most_bytes` is the last. Raises RunCorruptError for a bad
    line anywhere in the file.
    """
    lines: list[bytes] = []
    count = 0
    size = 0
    with open_inside(folder, name) as file:
        for number, line in enumerate(iter(lambda: file.readline(max_line_bytes + 1), b""), 1):
            if not line.strip(b" \t\r\n\xef\xbb\xbf"):
                continue
            try:
                if len(line) > max_line_bytes:
                    raise InvalidEventError(
                        f"the line is over {max_line_bytes} bytes (max_line_bytes)"
                    )
                fields = parse_json(line)
                if not isinstance(fields, dict):
                    raise InvalidEventError("the line is not a JSON object")
            except InvalidEventError as error:
                if not line.endswith(b"\n") and len(line) <= max_line_bytes:
                    break  # still being written
                raise Problem(Position(count, number), error.message).error() from None
            count += 1
            if after < count <= after + limit and size <= most_bytes:
                lines.append(to_json(sanitize_event_data(fields, folder)))
                size += len(lines[-1])
    return lines, count > after + len(lines)
