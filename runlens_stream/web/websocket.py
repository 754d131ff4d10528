"""The WebSocket observer: any number of subscriptions on one socket."""

import asyncio
import contextlib
from functools import lru_cache, partial
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from runlens_stream.bus.streams.batch import Batch
from runlens_stream.bus.streams.subscription import Subscription
from runlens_stream.errors import InvalidRequestError, RunLensError, TooManySubscribersError
from runlens_stream.events.codec import parse_json
from runlens_stream.events.entries import Record
from runlens_stream.events.limits import KIB
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import parse_query, validate
from runlens_stream.web.streaming import (
    Encoder,
    StreamQuery,
    close_on_expiry,
    direct_writer,
    give_up,
    open_subscription,
)

MAX_CLIENT_MESSAGE_BYTES = 64 * KIB
_MAX_EVENTS_BYTES = 700 * KIB  # a message stays under 768 KiB, but for a larger event sent alone


class Command(BaseModel):
    type: Literal["subscribe", "unsubscribe"]
    id: str = Field("default", min_length=1, max_length=256)


class Subscribe(StreamQuery):
    run_id: str


def encode_batch(batch: Batch, subscription_id: str) -> list[bytes]:
    opening = b'{"type":"events","id":%s,"cursor":"' % to_json(subscription_id)
    messages: list[bytes] = []
    events: list[bytes] = []
    size, events_cursor = 0, batch.cursor

    def flush() -> None:
        nonlocal size
        messages.append(
            b'%s%s","events":[%s]}' % (opening, events_cursor.encode(), b",".join(events))
        )
        events.clear()
        size = 0

    for cursor, item in batch.items:
        if events and (
            not isinstance(item, Record) or size + len(item.encoded) > _MAX_EVENTS_BYTES
        ):
            flush()
        if isinstance(item, Record):
            events.append(item.encoded)
            size, events_cursor = size + len(item.encoded) + 1, cursor
        else:
            messages.append(
                to_json({"type": item.type, "id": subscription_id, "cursor": cursor} | item.data)
            )
    if events or not messages:
        events_cursor = batch.cursor
        flush()
    return messages


@lru_cache(maxsize=256)
def _encoder(subscription_id: str) -> Encoder:
    """Cached, because subscriptions with one id can share their messages."""
    return partial(encode_batch, subscription_id=subscription_id)


class Socket:
    """One connection. Its own task keeps receiving, or the server would miss the pongs."""

    __slots__ = ("_context", "_senders", "_websocket")

    def __init__(self, context: Context, websocket: WebSocket) -> None:
        self._context = context
        self._websocket = websocket
        self._senders: dict[str, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        websocket = self._websocket
        try:
            await websocket.accept()
            if b"run_id=" in websocket.scope["query_string"]:
                await self._obey(None)
            while (message := await websocket.receive())["type"] == "websocket.receive":
                await self._obey(message.get("text") or message.get("bytes") or "")
        except (WebSocketDisconnect, OSError) as error:
            if isinstance(error, TimeoutError):
                give_up(self._context, websocket.scope, "websocket", None, error)
        finally:
            for subscription_id in list(self._senders):
                await self._unsubscribe(subscription_id)

    async def _obey(self, message: str | bytes | None) -> None:
        """Carry out a message or, given None, the query string."""
        subscription_id = "default" if message is None else None
        try:
            if message is None:
                await self._subscribe(
                    "default", parse_query(Subscribe, self._websocket.query_params)
                )
                return
            fields = _parse_message(message)
            if isinstance(given := fields.get("id"), str) and given.isprintable():
                subscription_id = given[:256]
            command = validate(Command, fields)
            subscription_id = command.id
            if command.type == "subscribe":
                await self._subscribe(command.id, validate(Subscribe, fields))
            else:
                await self._unsubscribe(command.id)
        except RunLensError as error:
            await self._send_error(subscription_id, error)

    async def _subscribe(self, subscription_id: str, wanted: Subscribe) -> None:
        limit = self._context.settings.max_socket_subscriptions
        if subscription_id in self._senders:
            raise InvalidRequestError("this id is in use; unsubscribe it first", field="id")
        if len(self._senders) >= limit:
            raise TooManySubscribersError(
                f"a socket may have {limit} subscriptions (max_socket_subscriptions)",
                limit="max_socket_subscriptions",
            )
        subscription = await open_subscription(
            self._context, self._websocket.scope, wanted.run_id, wanted
        )
        self._context.admit_subscriber()
        self._senders[subscription_id] = asyncio.create_task(
            self._relay(subscription_id, subscription)
        )

    async def _unsubscribe(self, subscription_id: str) -> None:
        if sender := self._forget(subscription_id):
            sender.cancel()
            await asyncio.wait([sender])

    def _forget(self, subscription_id: str) -> asyncio.Task[None] | None:
        sender = self._senders.pop(subscription_id, None)
        self._context.subscribers -= sender is not None
        return sender

    async def _relay(self, subscription_id: str, subscription: Subscription) -> None:
        scope, encode = self._websocket.scope, _encoder(subscription_id)
        batches = subscription.batches(direct_writer(scope, encode))
        expiry = close_on_expiry(scope, subscription.close)
        try:
            ended = False
            async for batch in batches:
                ended = batch.ends_stream
                await self._send(batch.encoded(encode))
                del batch  # an idle subscriber must not keep its last batch alive
            if not ended:  # the bus closed or the ticket expired
                await self._close(1001)
        except Exception as error:  # noqa: BLE001 - a failing observer disturbs nothing
            if isinstance(error, TimeoutError) or not isinstance(
                error, WebSocketDisconnect | OSError
            ):
                give_up(self._context, scope, "websocket", subscription.request.run_id, error)
                await self._close(1011)
        finally:
            if self._senders.get(subscription_id) is asyncio.current_task():
                self._forget(subscription_id)
            if expiry:
                expiry.cancel()
            await batches.aclose()

    async def _send(self, messages: list[bytes]) -> None:
        for message in messages:
            if self._websocket.application_state is not WebSocketState.CONNECTED:
                raise WebSocketDisconnect(1006)
            async with asyncio.timeout(self._context.settings.send_timeout):
                await self._websocket.send_text(message.decode())

    async def _send_error(self, subscription_id: str | None, error: RunLensError) -> None:
        await self._send([to_json({"type": "error", "id": subscription_id} | error.describe())])

    async def _close(self, code: int) -> None:
        with contextlib.suppress(WebSocketDisconnect, OSError, RuntimeError):  # already closed
            async with asyncio.timeout(1):
                await self._websocket.close(code)


def _parse_message(message: str | bytes) -> dict[str, Any]:
    if len(message) > MAX_CLIENT_MESSAGE_BYTES:
        raise InvalidRequestError(f"a message may be at most {MAX_CLIENT_MESSAGE_BYTES} bytes")
    try:
        fields = parse_json(
            message.encode(errors="replace") if isinstance(message, str) else message
        )
    except RunLensError as error:
        raise InvalidRequestError(f"the message is {error.message}") from None
    if not isinstance(fields, dict):
        raise InvalidRequestError("a message must be a JSON object")
    return fields


class WebSocketEndpoint:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Socket(self._context, WebSocket(scope, receive, send)).serve()
