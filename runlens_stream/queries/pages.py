"""How large a page of any answer may be."""

from collections.abc import Iterable
from typing import TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from runlens_stream.events.limits import MIB

Item = TypeVar("Item", bound=BaseModel)

# A page ends with the item that takes it past this, so it always has one and paging moves on.
REPLY_BYTES = 4 * MIB


def fill_page(items: Iterable[Item]) -> list[Item]:
    """The first of the items, as many as a page holds."""
    page = []
    size = 0
    for item in items:
        page.append(item)
        size += len(to_json(item))
        if size > REPLY_BYTES:
            break
    return page
