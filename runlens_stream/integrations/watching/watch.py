"""`watch()`: attaching to whichever agent frameworks are installed."""

import logging
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.metadata import distributions
from typing import TYPE_CHECKING

from runlens_stream.bus.observer_errors import ObserverError
from runlens_stream.errors import MissingExtraError
from runlens_stream.integrations.recording.recorder import recorder_for
from runlens_stream.integrations.recording.roots import Root
from runlens_stream.integrations.watching.tracer import Tracer

if TYPE_CHECKING:
    from runlens_stream.integrations.watching.openai_agents import RunLensTraceProcessor
    from runlens_stream.integrations.watching.otel import OpenTelemetry

logger = logging.getLogger("runlens_stream")


def watch(
    root: Root = "runs",
    url: str | None = None,
    capture_content: bool = False,
    *,
    workspace: Root | None = None,
) -> "Watch":
    """Record the runs of the supported frameworks under `root`, from now on.

    With `url`, they are also forwarded to that server. Prompts, arguments and results are left
    out unless `capture_content`. Paths inside `workspace`, by default the working directory when
    a run begins, are stored as relative ones. Calling it again changes where new runs go; nothing
    is recorded twice. Nothing raises into the agent: see `observer_errors`.
    """
    watching = _the_watch()
    watching.start(root, url, capture_content, workspace)
    return watching


class Watch:
    """Frameworks keep their hooks for the life of the process, so there is only one of these."""

    def __init__(self) -> None:
        self.attached: list[str] = []
        self.obstacles: list[str] = []
        self._tracer = Tracer(recorder_for("runs", None), capture_content=False)
        self._otel: OpenTelemetry | None = None
        self._openai_agents: RunLensTraceProcessor | None = None
        self._has_langchain = False
        self._starting = threading.Lock()

    @property
    def observer_errors(self) -> list[ObserverError]:
        """The latest failures to record or forward."""
        return list(self._tracer.recorder.errors)

    def flush(self) -> bool:
        """Wait until the events so far are on disk. False if any was lost or cannot be written."""
        return self._tracer.recorder.flush()

    def stop(self) -> None:
        """Record no further runs, and finish writing and forwarding."""
        self._tracer.is_active = False
        self._tracer.recorder.close()

    def start(
        self, root: Root, url: str | None, capture_content: bool, workspace: Root | None
    ) -> None:
        with self._starting, self._tracer.guard():
            self._tracer.point_at(recorder_for(root, url), capture_content, workspace)
            self.attached, self.obstacles = [], []
            # Distributions, not modules: `agents` may well be the user's own package.
            self._attach("OpenTelemetry", "opentelemetry-api", self._attach_otel)
            self._attach("pydantic-ai", "pydantic-ai-slim", self._attach_pydantic_ai)
            self._attach("LangChain", "langchain-core", self._attach_langchain)
            self._attach("OpenAI Agents", "openai-agents", self._attach_openai_agents)
            self._report(root)

    def _attach(self, name: str, distribution: str, attach: Callable[[], str | None]) -> None:
        if not _is_installed(distribution):
            return
        try:
            obstacle = attach()
        except Exception as error:  # noqa: BLE001 - the other frameworks may still work
            self._tracer.recorder.report(error)
            obstacle = f"attaching failed with {type(error).__name__}"
        if obstacle:
            self.obstacles.append(f"{name} ({obstacle})")
        else:
            self.attached.append(name)

    def _attach_otel(self) -> str | None:
        if not _is_installed("opentelemetry-sdk"):
            return MissingExtraError("it", "otel").message
        from runlens_stream.integrations.watching.otel import OpenTelemetry

        self._otel = self._otel or OpenTelemetry(self._tracer, self._is_covered)
        return self._otel.obstacle()

    def _attach_pydantic_ai(self) -> str | None:
        if self._otel is None or self._otel.obstacle():
            return "it reports through OpenTelemetry"
        self._otel.instrument_pydantic_ai()
        return None

    def _attach_langchain(self) -> None:
        from runlens_stream.integrations.watching import langchain

        if not self._has_langchain:
            langchain.attach(self._tracer)
        self._has_langchain = True

    def _attach_openai_agents(self) -> str | None:
        from runlens_stream.integrations.watching.openai_agents import RunLensTraceProcessor

        self._openai_agents = self._openai_agents or RunLensTraceProcessor(self._tracer)
        self._openai_agents.register()
        return self._openai_agents.obstacle()

    def _is_covered(self, scope: str) -> bool:
        """Whether spans of this instrumentation repeat what a callback already reports."""
        if "langchain" in scope or scope == "langsmith":
            return self._has_langchain
        processor = self._openai_agents if "openai_agents" in scope else None
        return processor is not None and processor.obstacle() is None

    def _report(self, root: Root) -> None:
        parts = [f"watching {', '.join(self.attached)}; runs go to {root}"] if self.attached else []
        if self.obstacles:
            parts.append(f"nothing can arrive from {', '.join(self.obstacles)}")
        line = "; ".join(parts) or (
            "nothing can arrive: no supported framework is installed "
            "(pydantic-ai, LangChain, OpenAI Agents, OpenTelemetry); use record() instead"
        )
        if logger.hasHandlers():
            is_well = self.attached and not self.obstacles
            logger.log(logging.INFO if is_well else logging.WARNING, "%s", line)
        else:  # unconfigured logging would hide it
            print(f"runlens-stream: {line}", file=sys.stderr)


_the_watch = cache(Watch)


def _is_installed(distribution: str) -> bool:
    return any(True for _ in distributions(name=distribution))
