"""Seeing the model requests of the openai and anthropic SDKs, and of whatever is built on them.

Three places are wrapped, and each passes its arguments, result and exception on untouched:
- the SDK's `request`, which is one call however often it tries;
- the step of httpx that sends one attempt. Not `send`: the SDK acts otherwise if that is replaced;
- the methods that read and close a streamed answer, on that one response.
"""

import contextlib
import importlib
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from wrapt import register_post_import_hook, wrap_function_wrapper

from runlens_stream.integrations.recording.leaving import Leaving
from runlens_stream.integrations.steps import Step, StepError
from runlens_stream.integrations.watching.exchange import Exchange
from runlens_stream.integrations.watching.tap import Tap
from runlens_stream.integrations.watching.tracer import Tracer
from runlens_stream.integrations.watching.wrapping import descendants
from runlens_stream.integrations.wire.chat import ChatCompletions, Embeddings
from runlens_stream.integrations.wire.dialect import Dialect
from runlens_stream.integrations.wire.messages import Messages
from runlens_stream.integrations.wire.responses import Responses

_DIALECTS: dict[tuple[str, str], type[Dialect]] = {
    ("openai", "/chat/completions"): ChatCompletions,
    ("openai", "/responses"): Responses,
    ("openai", "/embeddings"): Embeddings,
    ("anthropic", "/v1/messages"): Messages,
}
_HTTP_LIBRARIES = ("httpx", "httpx2")  # older SDKs use the first

Wrapped = Callable[..., Any]


class _Sending:
    """The model request that an SDK is making in this context."""

    def __init__(self, exchange: Exchange, options: Any, http_client: Any) -> None:
        self.exchange = exchange
        self.options = options
        self.http_client = http_client
        self.response: Any = None


_sending: ContextVar[_Sending | None] = ContextVar("runlens_sending", default=None)


class Sdks:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._awaits_http = False

    def follow(self, sdk: str) -> None:
        """Raises if this version lacks what is wrapped."""
        base = importlib.import_module(f"{sdk}._base_client")
        for client, wrapper in (
            (base.SyncAPIClient, self._request),
            (base.AsyncAPIClient, self._request_async),
        ):
            # An instrumentor that came first has put the original method on a subclass.
            for owner in (client, *descendants(client)):
                if "request" in vars(owner) or owner is client:
                    wrap_function_wrapper(owner, "request", partial(wrapper, sdk))
        if not self._awaits_http:
            self._awaits_http = True
            for library in _HTTP_LIBRARIES:
                register_post_import_hook(self._follow_http, library)

    def _follow_http(self, library: Any) -> None:
        with self._tracer.guard():
            wrap_function_wrapper(library.Client, "_send_handling_auth", self._send)
            wrap_function_wrapper(library.AsyncClient, "_send_handling_auth", self._send_async)

    def _request(self, sdk: str, wrapped: Wrapped, client: Any, args: Any, kwargs: Any) -> Any:
        sending = self._recognize(sdk, client, args, kwargs)
        if sending is None:
            return wrapped(*args, **kwargs)
        with self._calling(sending):
            return wrapped(*args, **kwargs)

    async def _request_async(
        self, sdk: str, wrapped: Wrapped, client: Any, args: Any, kwargs: Any
    ) -> Any:
        sending = self._recognize(sdk, client, args, kwargs)
        if sending is None:
            return await wrapped(*args, **kwargs)
        with self._calling(sending):
            return await wrapped(*args, **kwargs)

    def _recognize(self, sdk: str, client: Any, args: Any, kwargs: Any) -> _Sending | None:
        with self._tracer.guard():
            options = args[1] if len(args) > 1 else kwargs["options"]
            dialect = _DIALECTS.get((sdk, options.url.partition("?")[0]))
            outer = _sending.get()
            is_followed = outer is not None and outer.options is options
            if dialect and options.method == "post" and self._tracer.is_active and not is_followed:
                # Bedrock and Vertex take the model out of the body.
                body = options.json_data if isinstance(options.json_data, dict) else {}
                model = body.get("model")
                step = Step("llm", model if isinstance(model, str) else None, provider=sdk)
                exchange = Exchange(self._tracer, sdk, dialect(), step)
                return _Sending(exchange, options, client._client)
        return None

    def _calling(self, sending: _Sending) -> Leaving:
        token = _sending.set(sending)

        def leave(error: BaseException | None) -> None:
            with contextlib.suppress(ValueError):  # a coroutine may be collected in any context
                _sending.reset(token)
            with self._tracer.guard():
                _conclude(self._tracer, sending, error)
            sending.response = sending.options = sending.http_client = None

        return Leaving(leave)

    def _send(self, wrapped: Wrapped, http_client: Any, args: Any, kwargs: Any) -> Any:
        sending = _sending.get()
        if sending is None or sending.http_client is not http_client:
            return wrapped(*args, **kwargs)
        with self._attempt(sending, args, kwargs):
            sending.response = wrapped(*args, **kwargs)
            return sending.response

    async def _send_async(self, wrapped: Wrapped, http_client: Any, args: Any, kwargs: Any) -> Any:
        sending = _sending.get()
        if sending is None or sending.http_client is not http_client:
            return await wrapped(*args, **kwargs)
        with self._attempt(sending, args, kwargs):
            sending.response = await wrapped(*args, **kwargs)
            return sending.response

    def _attempt(self, sending: _Sending, args: Any, kwargs: Any) -> Leaving:
        sending.response = None
        with self._tracer.guard():
            request = args[0] if args else kwargs["request"]
            sending.exchange.attempt(request.content)

        def leave(error: BaseException | None) -> None:
            if error is None:
                sending.exchange.attempt_answered(sending.response.status_code)
            else:
                sending.exchange.attempt_failed(error)

        return Leaving(leave)


def _conclude(tracer: Tracer, sending: _Sending, error: BaseException | None) -> None:
    exchange, response = sending.exchange, sending.response
    if response is not None and response.is_success and hasattr(response, "_content"):
        exchange.feed(response.content)
        exchange.body_ended(error)
    elif error is not None or response is None:
        exchange.end(StepError.of(error))
    else:
        Tap(tracer, exchange, response)
