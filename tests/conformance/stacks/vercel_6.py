"""The Vercel AI SDK 6 on Responses, over OTLP."""

from tests.conformance.stacks import _vercel

TITLE = "Vercel AI SDK 6"
PACKAGES = ("ai",)
ABSENT = _vercel.ABSENT
UNKNOWABLE = _vercel.UNKNOWABLE_BEFORE_7 | _vercel.claims(
    "Its spans do not show the wait, so the two halves are two runs.",
    "approval",
    "runs waiting model_calls finish_reason attempts first_token conversation "
    "tokens cache_read_tokens cache_write_tokens reasoning_tokens",
)

_agent = _vercel.Agent(6)
connect = _agent.connect
arun = _agent.arun
astream = _agent.astream
