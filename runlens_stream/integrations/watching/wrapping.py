"""Following a framework by wrapping its methods, where its own hooks tell too little.

A wrapped method gets the same arguments and gives the same result or exception. Its call is
current only while its own code runs: if it returns a generator, that is during each step of the
generator, and the call lasts until the generator ends, is closed or is dropped.
"""

import inspect
import weakref
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, ClassVar

import wrapt

from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.recording.context import current_call, inside
from runlens_stream.integrations.steps import Step, StepError
from runlens_stream.integrations.watching.tracer import Tracer


class Invocation:
    """One call of a wrapped method. A subclass says what step it is, and reads its outcome."""

    source: ClassVar[str]
    call: LiveCall

    def __init__(
        self, tracer: Tracer, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.tracer = tracer
        self.instance = instance
        self.args = args
        self.kwargs = kwargs

    def describe(self) -> Step | None:
        """None if this call is not to be followed."""
        raise NotImplementedError

    def started(self) -> None:
        self.call.open()

    def yielded(self, item: Any) -> None:
        """The generator that the method returned has given an item."""

    def returned(self, result: Any) -> None:
        """The method has ended well. For a generator, `result` is None."""
        self.call.step.output = self.tracer.content.keep(result)

    def raised(self, error: BaseException) -> None:
        self.call.step.failure = StepError.of(error)

    def end(self) -> None:
        self.tracer.end(self.source, self._key)

    def argument(self, position: int, name: str) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)

    def begin(self) -> bool:
        """Whether the call is followed."""
        with self.tracer.guard():
            step = self.describe()
            if step is None:
                return False
            self._key = step.id
            self.call = self.tracer.start(self.source, step.id, None, step, encloses=False)
            self.call.outer = current_call()
            self.started()
            return True
        return False

    def take(self, result: Any) -> Any:
        """End the call with its result, or, if that is a generator, go on following it."""
        followed: object
        if inspect.isgenerator(result):
            followed = self._iterate(result)
        elif inspect.isasyncgen(result):
            followed = self._iterate_async(result)
        else:
            self._finish(self.returned, result)
            return result
        # A generator that never starts runs none of its code, not even when it is closed.
        self._unread = weakref.finalize(followed, self._finish, self.raised, GeneratorExit())
        return followed

    def __enter__(self) -> None:
        """For a stretch of the method's own code. An exception from it ends the call."""
        self._inside = inside(self.call)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._inside.__exit__(kind, error, traceback)
        if error is not None:
            self._finish(self.raised, error)

    def _finish(self, read: Callable[[Any], None], outcome: Any) -> None:
        with self.tracer.guard():
            read(outcome)
        with self.tracer.guard():
            self.end()

    def _iterate(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        self._unread.detach()
        resume: Callable[[Any], Any] = generator.send
        value: Any = None
        while True:
            with self:
                try:
                    item = resume(value)
                except StopIteration as stop:
                    self._finish(self.returned, None)
                    return stop.value
            with self.tracer.guard():
                self.yielded(item)
            try:
                value = yield item
                resume = generator.send
            except GeneratorExit:
                try:
                    with inside(self.call):
                        generator.close()
                finally:
                    self._finish(self.raised, GeneratorExit())
                raise
            except BaseException as error:  # noqa: BLE001 - thrown on into the generator
                value = error
                resume = generator.throw

    async def _iterate_async(self, generator: Any) -> AsyncGenerator[Any, Any]:
        self._unread.detach()
        resume: Callable[[Any], Any] = generator.asend
        value: Any = None
        while True:
            with self:
                try:
                    item = await resume(value)
                except StopAsyncIteration:
                    self._finish(self.returned, None)
                    return
            with self.tracer.guard():
                self.yielded(item)
            try:
                value = yield item
                resume = generator.asend
            except GeneratorExit:
                try:
                    # A loop that shuts down closes all of its generators at once.
                    if not generator.ag_running:
                        await generator.aclose()
                finally:
                    self._finish(self.raised, GeneratorExit())
                raise
            except BaseException as error:  # noqa: BLE001 - thrown on into the generator
                value = error
                resume = generator.athrow


def follow(tracer: Tracer, kind: type[Invocation], owner: type, *methods: str) -> None:
    """Raises AttributeError if the installed version lacks one of the methods."""

    def call_plain(method: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        invocation = kind(tracer, instance, args, kwargs)
        if not invocation.begin():
            return method(*args, **kwargs)
        with invocation:
            result = method(*args, **kwargs)
        return invocation.take(result)

    async def call_async(method: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        invocation = kind(tracer, instance, args, kwargs)
        if not invocation.begin():
            return await method(*args, **kwargs)
        with invocation:
            result = await method(*args, **kwargs)
        return invocation.take(result)

    for name in methods:
        is_async = inspect.iscoroutinefunction(getattr(owner, name))
        wrapt.wrap_function_wrapper(owner, name, call_async if is_async else call_plain)


def follow_subclasses(tracer: Tracer, kind: type[Invocation], base: Any, *methods: str) -> None:
    """Follow the methods wherever a subclass defines them, now or later."""

    def visit(subclass: type) -> None:
        follow(tracer, kind, subclass, *(name for name in methods if vars(subclass).get(name)))

    own_hook = vars(base).get("__init_subclass__")

    def on_subclass(subclass: Any, /, **options: Any) -> None:
        if own_hook:
            own_hook.__func__(subclass, **options)
        else:
            super(base, subclass).__init_subclass__(**options)
        with tracer.guard():
            visit(subclass)

    for subclass in descendants(base):
        visit(subclass)
    base.__init_subclass__ = classmethod(on_subclass)


def descendants(base: type) -> set[type]:
    children: list[type] = base.__subclasses__()
    return set(children).union(*map(descendants, children))


def is_directly_in(source: str, step: Step) -> bool:
    """Whether a method runs for a call that is followed already, as one that calls its `super`."""
    around = current_call()
    if around is None or around.source != source or around.step.kind != step.kind:
        return False
    if step.kind == "llm":  # a model that wraps another goes by its own name
        return around.step.operation == step.operation
    return around.step.name == step.name


def write_chunk(tracer: Tracer, model: LiveCall, kind: str, chunk: str | None) -> None:
    """A chunk as the framework hands it on. The wire, which has seen it before, goes first."""
    if chunk:
        model.write(model.source, kind, chunk, capture=tracer.content.capture)
    elif model.wire is None:
        model.write(model.source, "progress", "", capture=tracer.content.capture)
