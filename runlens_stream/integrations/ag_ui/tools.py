"""Tool calls and their results as AG-UI events."""

from typing import NamedTuple

from ag_ui import core
from pydantic_core import to_json

from runlens_stream.events.parts import Part
from runlens_stream.explain.calls import Call
from runlens_stream.explain.transcript import ToolUse
from runlens_stream.integrations.ag_ui.writer import Writer


class _Announced(NamedTuple):
    id: str
    agent: Call | None


class ToolCalls:
    """A call is known by its use in the conversation or, with no content, by its events alone."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._announced: dict[ToolUse | Call, _Announced] = {}
        self._ids: set[str] = set()
        self._answered: set[str] = set()

    def id_of(self, tool: ToolUse | Call | None) -> str | None:
        announced = self._announced.get(tool) if tool else None
        return announced.id if announced else None

    def announce(
        self, tool: ToolUse | Call, part: Part, message_id: str, agent: Call | None
    ) -> None:
        """Once for each call, with all of its arguments."""
        if tool in self._announced:
            return
        call_id = part["id"]
        while call_id in self._ids or not call_id:  # some models give every call the same id
            call_id = f"{call_id}:{len(self._ids)}"
        self._ids.add(call_id)
        self._announced[tool] = _Announced(call_id, agent)
        write = self._writer.write
        subagent = self._writer.subagent(agent)
        write(
            core.ToolCallStartEvent(
                tool_call_id=call_id,
                tool_call_name=part["name"],
                parent_message_id=message_id,
                subagent_run_id=subagent,
            )
        )
        arguments = to_json(part["arguments"]).decode()
        write(
            core.ToolCallArgsEvent(tool_call_id=call_id, delta=arguments, subagent_run_id=subagent)
        )
        write(core.ToolCallEndEvent(tool_call_id=call_id, subagent_run_id=subagent))

    def rename(self, call: Call, use: ToolUse) -> None:
        """The run's content began while the call was under way."""
        if call in self._announced:
            self._announced.setdefault(use, self._announced.pop(call))

    def answer(self, use: ToolUse, result: object) -> None:
        self._write_result(use, _as_text(result), use.status)

    def close(self, tool: ToolUse | Call, call: Call) -> None:
        """A call with no result gets one, or a front end would take it for its own to run."""
        text = "" if call.status == "succeeded" else call.error or call.status
        # The result may yet show in a prompt, or the call be resumed. The client replaces this.
        self._write_result(tool, text, call.status, is_final=call.went_wrong)

    def _write_result(
        self, tool: ToolUse | Call, text: str, status: str, *, is_final: bool = True
    ) -> None:
        """AG-UI has no field for a failure, so `status` is metadata."""
        announced = self._announced.get(tool)
        if announced is None or announced.id in self._answered:
            return
        if is_final:
            self._answered.add(announced.id)
        self._writer.write(
            core.ToolCallResultEvent(
                message_id=f"{announced.id}:result",
                tool_call_id=announced.id,
                content=text,
                role="tool",
                metadata={"status": status},
                subagent_run_id=self._writer.subagent(announced.agent),
            )
        )


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value).decode()
