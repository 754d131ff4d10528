"""The Vercel AI SDK 5 on Anthropic Messages, over OTLP."""

from tests.conformance.stacks import _vercel

TITLE = "Vercel AI SDK 5"
PACKAGES = ("ai",)
ABSENT = _vercel.ABSENT | {"approval": "It came with version 6."}
UNKNOWABLE = _vercel.UNKNOWABLE_BEFORE_7 | {
    ("*", "reasoning_tokens"): "Its Anthropic provider does not pass them on.",
    ("*", "conversation"): "Its spans leave an answer's reasoning out.",
}
UNKNOWABLE |= _vercel.claims(
    _vercel.UNENDED, "stops_early reader_leaves", "tokens cache_read_tokens cache_write_tokens"
)

_agent = _vercel.Agent(5)
connect = _agent.connect
arun = _agent.arun
astream = _agent.astream
