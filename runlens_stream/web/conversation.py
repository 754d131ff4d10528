"""A run's conversation, and what each of its model calls was sent."""

from pydantic import BaseModel, Field
from starlette.requests import Request

from runlens_stream.errors import InvalidRequestError
from runlens_stream.queries.conversations import CallPage, ConversationPage, Place
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import Count, Endpoint


class _MessagesQuery(BaseModel):
    offset: Count = Field(0, description="The index of the first message.")
    tail: bool = Field(False, description="The last page.")
    before: Count | None = Field(None, description="The page that ends just before this index.")


class ConversationQuery(_MessagesQuery):
    limit: int = Field(200, ge=1, le=1000)
    after_sequence: Count | None = Field(None, description="Start with messages of later events.")
    at_sequence: Count | None = Field(None, description="The page around this event's call.")


class CallQuery(_MessagesQuery):
    sequence: Count = Field(0, description="Any event of the model call. Required.")
    limit: int = Field(1000, ge=1, le=1000)


async def read_conversation(
    context: Context, request: Request, query: ConversationQuery
) -> ConversationPage:
    """The run's messages, each once and in order, and the answers that are being written."""
    return await context.conversations.page(
        request.path_params["run_id"],
        Place(query.at_sequence, query.before, query.tail, query.after_sequence, query.offset),
        query.limit,
    )


async def read_model_call(context: Context, request: Request, query: CallQuery) -> CallPage:
    """All that one model call was sent, and its answer."""
    if not query.sequence:
        raise InvalidRequestError("sequence should name an event of the call", field="sequence")
    return await context.conversations.call(
        request.path_params["run_id"],
        query.sequence,
        Place(before=query.before, tail=query.tail, offset=query.offset),
        query.limit,
    )


ENDPOINTS = (
    Endpoint(
        "GET",
        "/api/runs/{run_id}/conversation",
        read_conversation,
        ConversationPage,
        ConversationQuery,
    ),
    Endpoint("GET", "/api/runs/{run_id}/conversation/call", read_model_call, CallPage, CallQuery),
)
