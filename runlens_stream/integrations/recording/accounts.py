"""Joining two accounts of one model call: its framework's, and the wire's."""

from runlens_stream.integrations.steps import Step

_FRAMEWORKS_FIRST = ("name", "provider", "operation", "input")
_WIRES_FIRST = ("output", "finish_reason", "attempts", "retried", "first_token_ms", "cost_usd")


def add_request(step: Step, wire: Step) -> None:
    for name in _FRAMEWORKS_FIRST:
        setattr(step, name, getattr(step, name) or getattr(wire, name))


def add_answer(step: Step, wire: Step, *, is_recorded: bool, is_run: bool) -> None:
    """A call `is_recorded` by its program's own hand, and `is_run` if nothing contains it."""
    add_request(step, wire)
    for name in _WIRES_FIRST:
        setattr(step, name, getattr(wire, name) or getattr(step, name))
    step.offers = ()
    has_tokens = any((step.usage or {}).values())  # a framework says 0 for what was not reported
    # Answered after all, by a fallback that does not use these SDKs.
    is_made_good = step.failure is None and has_tokens and not (wire.usage or wire.first_token_ms)
    if is_recorded:  # what its author hands over stands
        step.usage = (wire.usage or {}) | (step.usage or {}) or None
    elif wire.usage or not has_tokens:
        step.usage = wire.usage
    if wire.finish_reason and not is_recorded:  # some frameworks time what did not stream
        step.first_token_ms = wire.first_token_ms
    if wire.failure and step.is_failure_unknown and not is_made_good:
        step.failure = wire.failure
    elif wire.finish_reason and not (wire.failure or is_recorded or is_run):
        step.failure = None  # the model has answered, whatever the framework made of that
