"""The steps that the demo's stories are told in. Each publishes what a real agent would."""

import asyncio
import contextlib
import itertools
import random
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runlens_stream.bus.event_bus import EventBus
from runlens_stream.events.messages import Message, text_of_message
from runlens_stream.events.parts import Part
from runlens_stream.integrations.history import History
from runlens_stream.integrations.steps import new_event_id

_MODEL = {"provider": "openai", "model": "gpt-5-mini"}
_VALIDATOR = {"hook_name": "RequiredOutputValidationHook"}
_TWO_WORDS = re.compile(r"\s*\S+\s*\S*|\s+")
_DELTA_SECONDS = 0.07
_CHARACTERS_A_TOKEN = 4


@dataclass
class Tool:
    """A call that the model asks for, and how it turns out."""

    name: str
    arguments: dict[str, Any]
    result: object = None
    took: float = 0.6
    error: str | None = None
    refusal: str | None = None
    call_id: str = ""


def _text(role: str, content: str) -> Message:
    return {"role": role, "parts": [{"type": "text", "content": content}]}


def _result(tool: Tool, response: object) -> Message:
    part = {"type": "tool_call_response", "id": tool.call_id, "response": response}
    return {"role": "tool", "parts": [part]}


class Agent:
    def __init__(self, bus: EventBus, folder: Path, pace: float) -> None:
        self._bus = bus
        self._folder = folder
        self._pace = pace
        self._random = random.Random(folder.name)  # noqa: S311 - only for pacing
        self._calls = itertools.count(1)
        self._state = "created"
        self._within: str | None = None
        self._history = History()
        self._messages: list[Message] = []
        self._cached_tokens = 0

    async def emit(
        self,
        event_type: str,
        data: dict[str, Any],
        parent: str | None = None,
        *,
        event_id: str | None = None,
        since: float | None = None,
    ) -> str:
        """`since` is when the call that this event ends began."""
        event = await self._bus.publish(
            self._folder.name,
            event_type,
            data,
            event_id=event_id,
            source=event_type.partition(".")[0],
            parent_event_id=parent or self._within,
            duration_ms=None if since is None else _ms_since(since),
        )
        return event.event_id

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds * self._random.uniform(0.7, 1.3) * self._pace)

    async def start(self, name: str, user: str, instructions: str, question: str) -> None:
        labels = {"session_id": f"chat-{self._random.randrange(100, 999)}", "user_id": user}
        await self.emit("run.created", {"name": name, **labels, "tags": ["demo"]})
        await self.emit("run.started", {})
        await self.enter("model_thinking")
        self._messages = [_text("system", instructions), _text("user", question)]

    async def enter(self, state: str) -> None:
        await self.emit("run.state_changed", {"from_state": self._state, "to_state": state})
        self._state = state

    @contextlib.asynccontextmanager
    async def nested(
        self, kind: str, data: dict[str, Any], parent: str | None = None
    ) -> AsyncIterator[None]:
        """The steps inside become children of one call."""
        outer = self._within
        self._within = await self.emit(f"{kind}.started", data, parent)
        yield
        await self.emit(f"{kind}.completed", data)
        self._within = outer

    @contextlib.asynccontextmanager
    async def delegate(self, name: str, instructions: str, task: str) -> AsyncIterator[None]:
        """A tool that is an agent, with messages of its own. Its last text is the result."""
        tool = Tool(name, {"task": task})
        await self.answer("", tool)
        call, asked = await self._request(tool)
        outer = self._messages
        self._messages = [_text("system", instructions), _text("user", task)]
        async with self.nested("agent", {"agent_name": name}, asked):
            yield
        result = text_of_message(self._messages[-1])
        await self.emit("tool.completed", {**call, "result": result}, asked)
        self._messages = [*outer, _result(tool, result)]

    async def say(self, text: str, *tools: Tool, reasoning: str = "") -> None:
        """One model call, and then the tools that it asks for, all at once."""
        await self.answer(text, *tools, reasoning=reasoning)
        await asyncio.gather(*map(self._use, tools))

    async def answer(self, text: str, *tools: Tool, reasoning: str = "") -> None:
        began = time.monotonic()
        call = await self._ask()
        first_token_ms = _ms_since(began)
        parts = await self._stream(call, reasoning=reasoning, text=text)
        for tool in tools:
            tool.call_id = f"call_{next(self._calls)}"
            named = {"id": tool.call_id, "name": tool.name}
            parts.append({"type": "tool_call", **named, "arguments": tool.arguments})
        answer = {"role": "assistant", "parts": parts}
        data = {
            **_MODEL,
            **self._history.response(call, [answer]),
            "usage": self._usage(answer, reasoning),
            "finish_reason": "tool_calls" if tools else "stop",
            "time_to_first_token_ms": first_token_ms,
        }
        self._messages.append(answer)
        await self.emit("llm.responded", data, call, since=began)

    async def be_stopped(self, text: str) -> None:
        """The user leaves while the answer is being written."""
        began = time.monotonic()
        call = await self._ask()
        answer = {"role": "assistant", "parts": await self._stream(call, text=text)}
        reason = {"error_code": "CancelledError"}
        partial = self._history.response(call, [answer], is_whole=False)
        await self.emit("llm.cancelled", _MODEL | reason | partial, call, since=began)
        await self.emit("run.cancelled", reason)

    async def _ask(self) -> str:
        call = new_event_id()
        prompt = self._history.prompt(call, self._messages)
        # The key shows that secrets never reach the log.
        await self.emit("llm.requested", {**_MODEL, "api_key": "made-up", **prompt}, event_id=call)
        await self.pause(0.7)
        return call

    async def _stream(self, call: str, **texts: str) -> list[Part]:
        for kind, text in texts.items():
            for words in _TWO_WORDS.finditer(text):
                delta = {"kind": kind, "characters": words.end(), "text": words[0]}
                await self.emit("llm.delta", delta, call)
                await self.pause(_DELTA_SECONDS)
        return [{"type": kind, "content": text} for kind, text in texts.items() if text]

    def _usage(self, answer: Message, reasoning: str) -> dict[str, int]:
        input_tokens = 900 + len(str(self._messages)) // _CHARACTERS_A_TOKEN
        usage = {
            "input_tokens": input_tokens,
            "output_tokens": len(str(answer)) // _CHARACTERS_A_TOKEN,
            "cache_read_tokens": min(self._cached_tokens, input_tokens),
            "reasoning_tokens": len(reasoning) // _CHARACTERS_A_TOKEN,
        }
        self._cached_tokens = input_tokens
        return usage

    async def _request(self, tool: Tool) -> tuple[dict[str, str], str]:
        call = {"tool_name": tool.name, "call_id": tool.call_id}
        return call, await self.emit("tool.requested", {**call, "arguments": tool.arguments})

    async def wait_for_approval(self, tool: Tool) -> None:
        call, asked = await self._request(tool)
        await self.emit("permission.evaluated", call | {"decision": "ask"}, asked)
        await self.enter("waiting_for_approval")

    async def _use(self, tool: Tool) -> None:
        call, asked = await self._request(tool)
        if tool.refusal:
            await self.emit("permission.denied", call | {"reason": tool.refusal}, asked)
        else:
            await self._run(tool, call, asked)
        self._messages.append(_result(tool, tool.refusal or tool.error or tool.result))

    async def _run(self, tool: Tool, call: dict[str, str], asked: str) -> None:
        await self.emit("permission.allowed", call | {"reason": "within the run's folder"}, asked)
        await self.emit("tool.started", call, asked)
        began = time.monotonic()
        await self.pause(tool.took)
        if tool.error:
            failure = {"status": "failed", "error_code": "file_not_found", "retryable": True}
            data = {**call, **failure, "error_message": tool.error}
            await self.emit("tool.failed", data, asked, since=began)
        else:
            data = {**call, "status": "succeeded", "result": tool.result}
            await self.emit("tool.completed", data, asked, since=began)

    async def write(self, text: str, name: str, content: str) -> None:
        path = f"artifacts/{name}"
        await self.say(text, Tool("write_file", {"path": path, "content": content}, "written"))
        (self._folder / "artifacts").mkdir(exist_ok=True)
        (self._folder / path).write_text(content, encoding="utf-8")
        await self.emit("artifact.created", {"path": path})

    async def finish(self, *required: str) -> None:
        """The run fails unless it has written these files."""
        await self.enter("validating")
        paths = [f"artifacts/{name}" for name in required]
        missing = [path for path in paths if not (self._folder / path).exists()]
        began = time.monotonic()
        hook = await self.emit("hook.started", _VALIDATOR)
        await self.pause(0.5)
        if missing:
            blocked = _VALIDATOR | {"reason": f"missing {missing[0]}"}
            await self.emit("hook.blocked", blocked, hook, since=began)
        else:
            await self.emit("hook.completed", _VALIDATOR, hook, since=began)
        for path in paths:
            if path in missing:
                await self.emit("artifact.rejected", {"path": path, "reason": "missing"})
            else:
                await self.emit("artifact.validated", {"path": path})
        if missing:
            await self.enter("failed")
            await self.emit(
                "run.failed", {"error_message": f"missing required files: {missing[0]}"}
            )
        else:
            await self.enter("completed")
            await self.emit("run.completed", {})


def _ms_since(moment: float) -> float:
    return round((time.monotonic() - moment) * 1000, 1)
