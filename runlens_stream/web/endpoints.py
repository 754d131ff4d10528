"""Declaring a route once, for both the router and the OpenAPI description."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from runlens_stream.errors import InvalidRequestError
from runlens_stream.events.codec import describe_validation_error
from runlens_stream.events.filters import TypeFilter
from runlens_stream.events.model import MAX_SEQUENCE
from runlens_stream.web.bodies import JSON
from runlens_stream.web.context import Context
from runlens_stream.web.sending import PIECE_BYTES, PacedResponse

Model = TypeVar("Model", bound=BaseModel)

Count = Annotated[int, Field(ge=0, le=MAX_SEQUENCE)]
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class NoQuery(BaseModel):
    pass


class TypesQuery(BaseModel):
    event_type: list[str] | str = Field(
        [], description="Exact types and prefixes such as `tool.*`, repeated or comma-separated."
    )

    @property
    def types(self) -> TypeFilter:
        return TypeFilter.parse(self.event_type)


@dataclass(frozen=True)
class Endpoint:
    """`handler(context, request, query)` returns a response or a model. Its docstring is public."""

    method: str
    path: str
    handler: Callable[[Context, Request, Any], Awaitable[Response | BaseModel]]
    returns: object = None  # a type, a media type, or None for no body
    query: type[BaseModel] = NoQuery
    body: Mapping[str, object] = field(default_factory=dict)  # media type to type
    status: int = 200


def make_route(context: Context, path: str, endpoints: Sequence[Endpoint]) -> Route:
    by_method = {endpoint.method: (endpoint, endpoint.query()) for endpoint in endpoints}

    async def respond(request: Request) -> Response:
        endpoint, query = by_method["GET" if request.method == "HEAD" else request.method]
        if request.scope["query_string"]:
            query = parse_query(endpoint.query, request.query_params)
        answer = await endpoint.handler(context, request, query)
        if not isinstance(answer, Response):
            answer = json_response(answer, endpoint.status)
        if len(getattr(answer, "body", b"")) > PIECE_BYTES:  # a stream has no body
            return PacedResponse(answer, context.settings.send_timeout)
        return answer

    return Route(path, respond, methods=list(by_method))


def parse_query(model: type[Model], parameters: QueryParams) -> Model:
    values: dict[str, object] = {name: value for name, value in parameters.items() if value}
    if "event_type" in values:
        values["event_type"] = parameters.getlist("event_type")
    return validate(model, values)


def validate(model: type[Model], values: object) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        name, message = describe_validation_error(error)
        raise InvalidRequestError(message.strip(), field=name) from None


def json_response(content: object, status: int = 200) -> Response:
    return Response(to_json(content), status, _PRIVATE, JSON)


def events_response(encoded: Sequence[bytes], **fields: object) -> Response:
    """An object with `fields` and `events`, which are spliced in as they were stored."""
    events = b",".join(encoded)
    return Response(b'%s,"events":[%s]}' % (to_json(fields)[:-1], events), 200, _PRIVATE, JSON)
