"""A run as a stream of AG-UI events.

The translation depends on all that came before, so every stream reads its run from the start.
AG-UI's client takes each frame with data for an event, so there are no control frames.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from starlette.requests import Request
from starlette.responses import Response

from runlens_stream.bus.streams.subscription import Subscription
from runlens_stream.errors import InvalidRequestError
from runlens_stream.events.entries import START, Position, Record
from runlens_stream.events.model import check_run_id
from runlens_stream.web.bodies import JSON, read_json
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import Endpoint, validate
from runlens_stream.web.sse import SseStream
from runlens_stream.web.sse_frames import EVENT_STREAM, escape_line_breaks
from runlens_stream.web.streaming import StreamQuery, open_subscription

if TYPE_CHECKING:
    from ag_ui.core import BaseEvent

    from runlens_stream.integrations.ag_ui.translator import Translator

_TRANSLATOR = "runlens_stream.integrations.ag_ui.translator"
_LONGEST_ID = 1024
_COMMENT = b": heartbeat\n\n"


class AgUiQuery(BaseModel):
    follow: bool = Field(False, description="Stay open after the run has finished or paused.")


class _CamelCase(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class HeldMessage(_CamelCase):
    id: str
    role: str
    content: Any = None


class ResumeEntry(_CamelCase):
    interrupt_id: str


class RunAgentInput(_CamelCase):
    """What is read of AG-UI's request. Nothing in it reaches the agent."""

    # They are repeated in frames. A text with a limit must also be valid Unicode.
    thread_id: str | None = Field(None, max_length=_LONGEST_ID)
    run_id: str | None = Field(None, max_length=_LONGEST_ID)
    messages: list[HeldMessage] = Field([], description="Their text is not sent again.")
    resume: list[ResumeEntry] | None = Field(None, description="Interrupts not to stop at.")


class _FrameId(NamedTuple):
    """One of our events gives several frames, so an id also says how many of them follow."""

    position: Position
    following: int = 0

    @staticmethod
    def parse(text: str) -> "_FrameId":
        cursor, _, following = text.partition("+")
        if following and not (following.isdecimal() and len(following) < 10):
            raise InvalidRequestError("Last-Event-ID is not one that this stream gave out")
        return _FrameId(Position.parse(cursor), int(following or 0))


def _encode(events: "Sequence[BaseEvent]", cursor: str, seen: _FrameId) -> bytes:
    position = Position.parse(cursor)
    if position.is_before(seen.position):
        return b""
    if not seen.position.is_before(position):
        events = events[max(0, len(events) - seen.following) :]
    frames = []
    for following, event in zip(reversed(range(len(events))), events, strict=True):
        frame_id = f"{cursor}+{following}" if following else cursor
        frames.append(f"data: {event.model_dump_json(by_alias=True)}\nid: {frame_id}\n\n")
    return escape_line_breaks("".join(frames).encode())


async def _frames(
    subscription: Subscription, translator: "Translator", seen: _FrameId
) -> AsyncGenerator[bytes, None]:
    is_caught_up = False
    async with aclosing(subscription.batches()) as batches:
        async for batch in batches:
            chunks = []
            for cursor, item in batch.items:
                if isinstance(item, Record):
                    chunks.append(_encode(translator.translate(item.fields()), cursor, seen))
                elif item.type == "stream.problem":
                    chunks.append(_encode(translator.report_problem(item.data), cursor, seen))
                elif item.type == "stream.reset":
                    events = translator.give_up("stale_cursor", item.data["reason"])
                    yield _encode(events, cursor, _FrameId(START, len(events)))
                    return
                else:
                    is_caught_up = True
            yield b"".join(chunks) or _COMMENT
            stops_here = is_caught_up and translator.is_paused and not subscription.request.follow
            if stops_here or batch.ends_stream:
                yield b"id: %s\n\n" % batch.cursor.encode()  # its last events may have had no frame
                return


async def _stream(
    context: Context, request: Request, query: AgUiQuery, given: RunAgentInput
) -> Response:
    run_id = check_run_id(request.path_params["run_id"])
    subscription = await open_subscription(
        context, request.scope, run_id, StreamQuery(follow=query.follow)
    )
    seen = _FrameId(START)
    if last_event_id := request.headers.get("last-event-id"):
        seen = _FrameId.parse(last_event_id)
        page = await context.store.read(run_id, seen.position)
        if page.finished and not (page.entries or seen.following or query.follow):
            return Response(status_code=204)
    # Building AG-UI's models takes too long for the loop, or for every server's start.
    await context.workers.run(import_module, _TRANSLATOR)
    from runlens_stream.integrations.ag_ui.translator import Client, Translator

    texts = [message for message in given.messages if isinstance(message.content, str)]
    client = Client(
        given.thread_id,
        given.run_id,
        held={message.id: len(message.content) for message in texts},
        said=[(message.role, message.content) for message in texts],
        answered={entry.interrupt_id for entry in given.resume or ()},
    )
    frames = _frames(subscription, Translator(run_id, client), seen)
    return SseStream(context, subscription, frames)


async def stream_ag_ui(context: Context, request: Request, query: AgUiQuery) -> Response:
    """The run as AG-UI events, stored and then live. A run that is yet to begin is waited for."""
    return await _stream(context, request, query, RunAgentInput())


async def connect_ag_ui(context: Context, request: Request, query: AgUiQuery) -> Response:
    """The same as GET, for AG-UI's `HttpAgent`. It only reads."""
    given = validate(RunAgentInput, await read_json(context, request))
    return await _stream(context, request, query, given)


_PATH = "/api/runs/{run_id}/ag-ui"
ENDPOINTS = (
    Endpoint("GET", _PATH, stream_ag_ui, EVENT_STREAM, AgUiQuery),
    Endpoint("POST", _PATH, connect_ag_ui, EVENT_STREAM, AgUiQuery, {JSON: RunAgentInput}),
)
