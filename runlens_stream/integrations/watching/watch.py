"""`watch()`: attaching to whichever agent frameworks and SDKs are installed."""

import importlib
import logging
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import distributions
from typing import TYPE_CHECKING, NamedTuple

from wrapt import register_post_import_hook

from runlens_stream.bus.observer_errors import ObserverError
from runlens_stream.errors import MissingExtraError
from runlens_stream.integrations.recording.recorder import recorder_for
from runlens_stream.integrations.recording.roots import Root, set_watched_root
from runlens_stream.integrations.watching.sdks import Sdks
from runlens_stream.integrations.watching.threads import follow_thread_pools
from runlens_stream.integrations.watching.tracer import Tracer

if TYPE_CHECKING:
    from runlens_stream.integrations.watching.openai_agents import RunLensTraceProcessor
    from runlens_stream.integrations.watching.otel import OpenTelemetry

logger = logging.getLogger("runlens_stream")


class _Library(NamedTuple):
    """One that is followed from when the program imports `module`, which can take seconds."""

    name: str
    distribution: str  # and not a module's name, which the user's own package may have
    module: str
    adapter: str | None  # our module with its `attach`; None for an SDK
    scopes: tuple[str, ...] = ()  # endings of the instrumentation scopes that would repeat it


_LIBRARIES = (
    _Library("pydantic-ai", "pydantic-ai-slim", "pydantic_ai", "pydantic_ai", ("pydantic_ai",)),
    _Library(
        "LangChain", "langchain-core", "langchain_core", "langchain", ("langchain", "langsmith")
    ),
    _Library("CrewAI", "crewai", "crewai", "crewai", ("crewai",)),
    _Library(
        "LlamaIndex",
        "llama-index-core",
        "llama_index.core",
        "llama_index",
        ("llama_index", "llamaindex"),
    ),
    _Library("smolagents", "smolagents", "smolagents", "smolagents", ("smolagents",)),
    _Library(
        "openai", "openai", "openai", None, (".openai", ".openai.v1", ".openai_v2", "_openai")
    ),
    _Library(
        "anthropic", "anthropic", "anthropic", None, ("anthropic", "com.anthropic.sdk.python")
    ),
)
# These only add to what another library reports.
_SUPPLEMENTS = (
    _Library("LangGraph", "langgraph", "langgraph.pregel", "langgraph"),
    _Library("Strands", "strands-agents", "strands.agent.agent", "strands"),
    _Library("Google ADK", "google-adk", "google.adk.telemetry.tracing", "google_adk"),
    _Library("MCP", "mcp", "mcp.client.session", "mcp"),
)
_OTHER_SDKS = ("google-genai", "google-generativeai", "mistralai", "cohere", "groq", "ollama")


def watch(
    root: Root | None = None,
    url: str | None = None,
    capture_content: bool = False,
    *,
    workspace: Root | None = None,
) -> "Watch":
    """Record the runs of the supported frameworks and SDKs under `root`, from now on.

    The default `root` is that of an earlier `watch()`, or else `RUNLENS_ROOT` or `./runs`. With
    `url`, runs are also forwarded to that server. Prompts, arguments and results are left out
    unless `capture_content`. Paths inside `workspace`, by default the working directory when a run
    begins, are stored as relative ones. Calling it again changes where new runs go; nothing is
    recorded twice. Nothing raises into the agent: see `observer_errors`.
    """
    watching = _the_watch()
    watching.start(root, url, capture_content, workspace)
    return watching


class Watch:
    """Frameworks keep their hooks for the life of the process, so there is only one of these."""

    def __init__(self) -> None:
        self._tracer = Tracer(recorder_for(None, None), capture_content=False)
        self._sdks = Sdks(self._tracer)
        self._otel: OpenTelemetry | None = None
        self._openai_agents: RunLensTraceProcessor | None = None
        self._obstacle_of: dict[str, str | None] = {}  # for all that is installed, by name
        self._covered_scopes: tuple[str, ...] = ()
        self._has_started = self._has_reported = False
        self._starting = threading.Lock()

    @property
    def attached(self) -> list[str]:
        """What is followed."""
        return [name for name, obstacle in self._obstacle_of.items() if not obstacle]

    @property
    def obstacles(self) -> list[str]:
        """What is installed and cannot be followed, each with the reason."""
        return [f"{name} ({cause})" for name, cause in self._obstacle_of.items() if cause]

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
        set_watched_root(None)
        self._tracer.loops.give_up_all()
        self._tracer.recorder.close()

    def start(
        self, root: Root | None, url: str | None, capture_content: bool, workspace: Root | None
    ) -> None:
        with self._starting, self._tracer.guard():
            recorder = recorder_for(root, url)
            set_watched_root(recorder.root)
            self._tracer.point_at(recorder, capture_content, workspace)
            self._has_reported = False
            if _version("opentelemetry-api"):
                self._attach("OpenTelemetry", self._attach_otel)
            if _version("openai-agents"):
                self._attach("OpenAI Agents", self._attach_openai_agents)
            if not self._has_started:
                self._has_started = True
                self._await_libraries()
            self._report(root or recorder.root)

    def _await_libraries(self) -> None:
        follow_thread_pools()
        for library in (*_LIBRARIES, *_SUPPLEMENTS):
            if _version(library.distribution):
                if library in _LIBRARIES:
                    self._obstacle_of[library.name] = None
                register_post_import_hook(partial(self._on_import, library), library.module)
        if others := list(filter(_version, _OTHER_SDKS)):
            cause = "only a framework's are followed; wrap others in record()"
            self._obstacle_of[f"bare calls of {', '.join(others)}"] = cause

    def _on_import(self, library: _Library, module: object) -> None:
        try:
            if library.adapter is None:
                self._sdks.follow(library.module)
            else:
                importlib.import_module(f"{__package__}.{library.adapter}").attach(self._tracer)
        except Exception as error:  # noqa: BLE001 - never into the agent's import
            cause = f"version {_version(library.distribution)} cannot be followed: {error}"
            if library.adapter == "pydantic_ai" and self._follow_by_spans():
                return
            self._obstacle_of[library.name] = cause
            if self._has_reported:
                _say(f"nothing can arrive from {library.name} ({cause})", is_well=False)
        else:
            self._covered_scopes += library.scopes

    def _follow_by_spans(self) -> bool:
        """A pydantic-ai from before capabilities can still report through OpenTelemetry."""
        with self._tracer.guard():
            if self._otel and not self._otel.obstacle():
                self._otel.instrument_pydantic_ai()
                return True
        return False

    def _attach(self, name: str, attach: Callable[[], str | None]) -> None:
        try:
            self._obstacle_of[name] = attach()
        except Exception as error:  # noqa: BLE001 - the other frameworks may still work
            self._tracer.recorder.report(error)
            self._obstacle_of[name] = f"attaching failed with {type(error).__name__}"

    def _attach_otel(self) -> str | None:
        if not _version("opentelemetry-sdk"):
            return MissingExtraError("it", "otel").message
        from runlens_stream.integrations.watching.otel import OpenTelemetry

        self._otel = self._otel or OpenTelemetry(self._tracer, self._is_covered)
        return self._otel.obstacle()

    def _attach_openai_agents(self) -> str | None:
        from runlens_stream.integrations.watching.openai_agents import RunLensTraceProcessor

        self._openai_agents = self._openai_agents or RunLensTraceProcessor(self._tracer)
        self._openai_agents.register()
        return self._openai_agents.obstacle()

    def _is_covered(self, scope: str) -> bool:
        """Whether spans of this instrumentation repeat what is already reported."""
        scope = scope.replace("-", "_")
        if "openai_agents" in scope:
            return self._openai_agents is not None and self._openai_agents.obstacle() is None
        return scope.endswith(self._covered_scopes)

    def _report(self, root: Root) -> None:
        parts = [f"watching {', '.join(self.attached)}; runs go to {root}"] if self.attached else []
        if self.obstacles:
            parts.append(f"nothing can arrive from {', '.join(self.obstacles)}")
        names = ", ".join(library.name for library in _LIBRARIES)
        line = "; ".join(parts) or (
            "nothing can arrive: no supported framework or SDK is installed "
            f"({names}, OpenAI Agents, OpenTelemetry); use record() instead"
        )
        _say(line, is_well=bool(self.attached and not self.obstacles))
        self._has_reported = True


_the_watch = cache(Watch)


def _say(line: str, *, is_well: bool) -> None:
    if logger.hasHandlers():
        logger.log(logging.INFO if is_well else logging.WARNING, "%s", line)
    else:  # unconfigured logging would hide it
        print(f"runlens-stream: {line}", file=sys.stderr)


def _version(distribution: str) -> str | None:
    return next((found.version for found in distributions(name=distribution)), None)
