"""A graph that stops at `interrupt_before` or `interrupt_after` ends like one that is done."""

from functools import wraps
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.pregel._loop import PregelLoop

from runlens_stream.integrations.watching.langchain import SOURCE
from runlens_stream.integrations.watching.tracer import Tracer


def attach(tracer: Tracer) -> None:
    # Its public `on_interrupt` reaches only the handlers that each run is given.
    suppress_interrupt = PregelLoop._suppress_interrupt

    @wraps(suppress_interrupt)  # not wrapt's wrapper, which `ExitStack.push` takes for no method
    def leave(loop: PregelLoop, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        with tracer.guard():
            manager = loop.manager if isinstance(error, GraphInterrupt) else None
            if manager and (graph := tracer.find(SOURCE, manager.run_id)):
                graph.step.approval = "pending"
        return suppress_interrupt(loop, kind, error, traceback)

    PregelLoop._suppress_interrupt = leave  # type: ignore[method-assign, assignment]
