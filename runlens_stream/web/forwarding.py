"""The route by which a forwarder tells whether this store still has what it was sent."""

from pydantic import BaseModel, Field
from starlette.requests import Request

from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import JSON, Count, Endpoint, NoQuery, read_json, validate


class CheckpointRequest(BaseModel):
    sender: str = Field(pattern=r"^[0-9a-f]{32}$")
    confirmed: Count = Field(description="The checkpoint that the sender last saw.")
    advance: bool = Field(description="Raise it, unless it is below `confirmed`.")


class Checkpoint(BaseModel):
    checkpoint: int = Field(description="Below `confirmed` if the store is new or was restored.")


async def exchange_checkpoint(context: Context, request: Request, _: NoQuery) -> Checkpoint:
    """A number that the store keeps for each forwarder, and loses together with its events."""
    # Here, because a forwarder's HTTP client is slow to import.
    from runlens_stream.integrations.forwarding import checkpoints

    asked = validate(CheckpointRequest, await read_json(context, request))
    number = await checkpoints.exchange_checkpoint(context.store.state, **dict(asked))
    return Checkpoint(checkpoint=number)


ENDPOINTS = (
    Endpoint(
        "POST",
        "/api/forwarding/checkpoint",
        exchange_checkpoint,
        Checkpoint,
        body={JSON: CheckpointRequest},
    ),
)
