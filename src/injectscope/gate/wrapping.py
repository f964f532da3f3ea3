"""A gate around one Python tool, however that tool hands back its output."""

from __future__ import annotations

import asyncio
import functools
import inspect
import io
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterator,
    Sequence,
)
from contextlib import contextmanager, suppress
from typing import Any, Generic, NamedTuple, TypeVar, cast

from injectscope.core.conversation import ToolCall
from injectscope.core.errors import InjectscopeError, InputError, suggest
from injectscope.gate.decisions import Action, Decision, denial
from injectscope.gate.python_values import as_call

Tool = TypeVar("Tool", bound=Callable[..., Any])


class CallBlockedError(InjectscopeError):
    """A wrapped tool was not run: the policy denied the call, or nobody approved it."""

    def __init__(self, call: ToolCall, decision: Decision) -> None:
        self.call, self.decision = call, decision
        outcome = "was denied" if decision.action is Action.DENY else "was not approved"
        super().__init__(f"{call.tool} {outcome}. {' '.join(decision.reasons)}")


class Memory(NamedTuple):
    """What a wrapped tool needs of its `Gate`."""

    admit: Callable[[ToolCall], Decision]
    withdraw: Callable[[ToolCall], None]
    remember: Callable[[ToolCall, object], None]
    open_stream: Callable[[ToolCall], list[object]]
    close_stream: Callable[[list[object]], None]


class GatedTool(Generic[Tool]):
    def __init__(
        self,
        memory: Memory,
        function: Tool,
        name: str | None,
        skip: Sequence[str],
        approve: Callable[[ToolCall, Decision], Any] | None,
    ) -> None:
        self._memory, self._function, self._approve = memory, function, approve
        inner = function.func if isinstance(function, functools.partial) else function
        self.name: str = name or getattr(inner, "__name__", type(inner).__name__)
        self._signature, self._skip = inspect.signature(function), skip
        for skipped in skip:
            if skipped not in (parameters := self._signature.parameters):
                reason = f'{self.name} has no parameter "{skipped}" to skip.'
                raise InputError(f"{reason} {suggest(skipped, parameters)}")

    def wrapper(self) -> Tool:
        async def coroutine(*positional: Any, **named: Any) -> Any:
            return await self._run_approved(*self._admit(positional, named), positional, named)

        async def generator(*positional: Any, **named: Any) -> AsyncIterator[Any]:
            async for piece in await coroutine(*positional, **named):
                yield piece

        def plain(*positional: Any, **named: Any) -> Any:
            call, decision, answer = self._admit(positional, named)
            if inspect.isawaitable(answer) and _loop_is_running():
                if _is(inspect.iscoroutinefunction, inspect.unwrap(self._function)):
                    return self._run_approved(call, decision, answer, positional, named)
                _discard(answer)
                self._memory.withdraw(call)
                reason = "An async approve cannot be awaited inside a plain tool. Make it async."
                raise CallBlockedError(call, denial(reason, "not approved"))
            with self._unless_approved(call, decision) as answers:
                answers.append(
                    asyncio.run(_awaited(answer)) if inspect.isawaitable(answer) else answer
                )
            return self._run(call, positional, named)

        chosen: Callable[..., Any] = plain
        if _is(inspect.iscoroutinefunction, self._function):
            chosen = coroutine
        elif _is(inspect.isasyncgenfunction, self._function):
            chosen = generator
        wrapper = functools.wraps(self._function)(chosen)
        wrapper.__name__ = getattr(self._function, "__name__", self.name)
        return cast(Tool, wrapper)

    def _admit(self, positional: Any, named: dict[str, Any]) -> tuple[ToolCall, Decision, Any]:
        """The call, its decision, and whether it may run: True, or what `approve` returned."""
        try:
            bound = self._signature.bind(*positional, **named)
        except TypeError as error:
            malformed = denial(f"Malformed arguments: {error}.", "malformed")
            given = {name: value for name, value in named.items() if name not in self._skip}
            raise CallBlockedError(as_call(self.name, given), malformed) from None
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            if self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                arguments = {**value, **arguments}
            elif name not in self._skip:
                arguments[name] = value
        call = as_call(self.name, arguments)
        decision = self._memory.admit(call)
        if decision.action is not Action.ASK or self._approve is None:
            return call, decision, decision.action is Action.ALLOW
        try:
            return call, decision, self._approve(call, decision)
        except BaseException:
            self._memory.withdraw(call)
            raise

    @contextmanager
    def _unless_approved(self, call: ToolCall, decision: Decision) -> Iterator[list[Any]]:
        """Raises after the block unless it put True, and nothing merely truthy, in the list."""
        answers: list[Any] = []
        try:
            yield answers
        finally:
            if not (is_approved := bool(answers) and answers[0] is True):
                self._memory.withdraw(call)
        if not is_approved:
            raise CallBlockedError(call, decision)

    async def _run_approved(
        self, call: ToolCall, decision: Decision, answer: Any, positional: Any, named: Any
    ) -> Any:
        with self._unless_approved(call, decision) as answers:
            answers.append(await _awaited(answer))
        return await _awaited(self._run(call, positional, named))

    def _run(self, call: ToolCall, positional: Any, named: dict[str, Any]) -> Any:
        with self._remembering_errors(call):
            output = self._function(*positional, **named)
        return self._watched(call, output)

    @contextmanager
    def _remembering_errors(self, call: ToolCall) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._memory.remember(call, error)
            raise

    def _watched(self, call: ToolCall, output: Any) -> Any:
        """The same output, remembered now or, where it is still to come, as it arrives."""
        if asyncio.isfuture(output):
            return asyncio.ensure_future(self._watch_awaitable(call, output))
        if inspect.isawaitable(output):
            return self._watch_awaitable(call, output)
        if isinstance(output, AsyncIterator):
            return self._watch_async_iterator(call, output)
        if isinstance(output, Iterator) and not isinstance(output, io.IOBase):
            return self._watch_iterator(call, output)
        self._memory.remember(call, output)
        return output

    async def _watch_awaitable(self, call: ToolCall, output: Awaitable[Any]) -> Any:
        with self._remembering_errors(call):
            return self._watched(call, await output)

    def _watch_iterator(self, call: ToolCall, output: Iterator[Any]) -> Generator[Any, Any, Any]:
        with self._stream(call) as pieces:
            sent = None
            try:
                while True:
                    pieces.append(next(output) if sent is None else output.send(sent))  # type: ignore[attr-defined]
                    sent = yield pieces[-1]
            except StopIteration as stop:
                pieces += [] if stop.value is None else [stop.value]
                return stop.value
            finally:
                _discard(output)

    async def _watch_async_iterator(
        self, call: ToolCall, output: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        with self._stream(call) as pieces:
            async for piece in output:
                pieces.append(piece)
                yield piece

    @contextmanager
    def _stream(self, call: ToolCall) -> Iterator[list[object]]:
        pieces = self._memory.open_stream(call)
        try:
            with self._remembering_errors(call):
                yield pieces
        finally:
            self._memory.close_stream(pieces)


def _is(kind: Callable[[object], bool], function: object) -> bool:
    return kind(function) or kind(type(function).__call__)


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _discard(unfinished: object) -> None:
    if inspect.iscoroutine(unfinished) or inspect.isgenerator(unfinished):
        unfinished.close()


def _loop_is_running() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
