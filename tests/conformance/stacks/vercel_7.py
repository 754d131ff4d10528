"""The Vercel AI SDK 7 on Responses, over OTLP."""

from tests.conformance.stacks import _vercel

TITLE = "Vercel AI SDK 7"
PACKAGES = ("ai",)
ABSENT = _vercel.ABSENT
UNKNOWABLE = _vercel.UNKNOWABLE | {
    ("*", "attempts"): "Its spans do not count the tries of a call that succeeds.",
    ("cut_stream", "conversation"): "The span of a cut stream has none of its text.",
    ("failing_tool", "conversation"): "Its provider wraps an error after the span has the prompt.",
}
UNKNOWABLE |= _vercel.claims(
    "The spans of a stream that timed out are those of one that was aborted.",
    "timeout",
    "status cause model_calls",
)

_agent = _vercel.Agent(7)
connect = _agent.connect
arun = _agent.arun
astream = _agent.astream
