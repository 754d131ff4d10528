"""The one count of a run's calls, failures and tokens, for its list entry, metrics and diagnosis.

Invariants:
- A call counts once, at whichever of its events comes first. A writer need not record requests.
- An answer from a framework's cache is no model call.
- Every field is plain JSON of bounded size and none is changed in place, so a store can keep
  these with a run, and a shallow copy is a snapshot.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runlens_stream.explain.failures import FAILED_CALL_TYPES
from runlens_stream.explain.usage import MODEL_ENDINGS, Usage, is_cache_hit, read_usage

_TOOL_ENDINGS = frozenset({"tool.completed", "tool.failed", "tool.cancelled"})
_KEPT_CALL_IDS = 32
_CALL_ID_CHARACTERS = 64


@dataclass
class Totals:
    llm_calls: int = 0
    tool_calls: int = 0
    failures: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    open_llm_calls: int = 0
    open_tool_ids: list[str] = field(default_factory=list)
    open_tools_without_id: int = 0  # or whose id was not kept

    def count(self, event_type: str, data: Mapping[str, Any]) -> None:
        if event_type == "llm.requested":
            self.llm_calls += 1
            self.open_llm_calls += 1
        elif event_type in MODEL_ENDINGS:
            self._end_model_call(data)
        elif event_type == "tool.requested":
            self._open_tool(_call_id(data))
        elif event_type == "tool.started":
            call_id = _call_id(data)
            if not self._is_open(call_id):
                self._open_tool(call_id)
        elif event_type in _TOOL_ENDINGS:
            self._end_tool(_call_id(data))
        if event_type in FAILED_CALL_TYPES:
            self.failures += 1

    def _end_model_call(self, data: Mapping[str, Any]) -> None:
        if self.open_llm_calls:
            self.open_llm_calls -= 1
        else:
            self.llm_calls += 1
        if is_cache_hit(data):
            self.llm_calls -= 1
        before = Usage(self.input_tokens, self.output_tokens, self.total_tokens)
        usage = before.plus(read_usage(data))
        self.input_tokens = usage.input_tokens
        self.output_tokens = usage.output_tokens
        self.total_tokens = usage.total_tokens

    def _open_tool(self, call_id: str | None) -> None:
        self.tool_calls += 1
        if call_id is None or len(self.open_tool_ids) == _KEPT_CALL_IDS:
            self.open_tools_without_id += 1
        else:
            self.open_tool_ids = [*self.open_tool_ids, call_id]

    def _is_open(self, call_id: str | None) -> bool:
        if self.open_tools_without_id or call_id in self.open_tool_ids:
            return True
        return call_id is None and bool(self.open_tool_ids)

    def _end_tool(self, call_id: str | None) -> None:
        ids = self.open_tool_ids
        if call_id is not None and call_id in ids:
            place = ids.index(call_id)
            self.open_tool_ids = [*ids[:place], *ids[place + 1 :]]
        elif self.open_tools_without_id:
            self.open_tools_without_id -= 1
        elif call_id is None and ids:
            # It is one of them, but the event does not say which.
            self.open_tools_without_id = len(ids) - 1
            self.open_tool_ids = []
        else:
            self.tool_calls += 1


def _call_id(data: Mapping[str, Any]) -> str | None:
    call_id = data.get("call_id")
    if type(call_id) not in (str, int):
        return None
    return str(call_id)[-_CALL_ID_CHARACTERS:] or None
