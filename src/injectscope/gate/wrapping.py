"""A gate around one Python tool, however that tool hands back its output."""

from __future__ import annotations

import asyncio
import functools
import inspect
import io
import os
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterator,
    Sequence,
)
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

from injectscope.core.conversation import ToolCall
from injectscope.core.errors import InputError, suggest
from injectscope.gate.decisions import Action, CallBlockedError, Decision, denial
from injectscope.gate.history import ToolOutput
from injectscope.gate.python_values import as_call, as_output

Tool = TypeVar("Tool", bound=Callable[..., Any])


class ToolGate(Protocol):
    """What a wrapped tool needs of its `Gate`."""

    approve: Callable[[ToolCall, Decision], Any] | None

    def start(self, call: ToolCall, id: str, up_to: Action = ...) -> Decision: ...
    def withdraw(self, id: str) -> None: ...
    def read(self, output: ToolOutput) -> None: ...
    def reading_stream(self, call: ToolCall) -> AbstractContextManager[list[object]]: ...


class _Attempt(NamedTuple):
    id: str
    call: ToolCall
    decision: Decision
    answer: Any
    """What `approve` returned, if it was asked."""


class GatedTool(Generic[Tool]):
    def __init__(
        self,
        gate: ToolGate,
        function: Tool,
        name: str | None,
        skip: Sequence[str],
    ) -> None:
        self._gate, self._function = gate, function
        inner = function.func if isinstance(function, functools.partial) else function
        self.name: str = name or getattr(inner, "__name__", type(inner).__name__)
        self._signature, self._skip = inspect.signature(function), skip
        for skipped in skip:
            if skipped not in (parameters := self._signature.parameters):
                reason = f'{self.name} has no parameter "{skipped}" to skip.'
                raise InputError(f"{reason} {suggest(skipped, parameters)}")

    def wrapper(self) -> Tool:
        async def coroutine(*positional: Any, **named: Any) -> Any:
            return await self._run_approved(self._admit(positional, named), positional, named)

        async def generator(*positional: Any, **named: Any) -> AsyncIterator[Any]:
            async for piece in await coroutine(*positional, **named):
                yield piece

        def plain(*positional: Any, **named: Any) -> Any:
            attempt = self._admit(positional, named)
            if inspect.isawaitable(answer := attempt.answer) and _loop_is_running():
                if _is(inspect.iscoroutinefunction, inspect.unwrap(self._function)):
                    return self._run_approved(attempt, positional, named)
                _discard(answer)
                self._gate.withdraw(attempt.id)
                reason = "An async approve cannot be awaited inside a plain tool. Make it async."
                raise CallBlockedError(attempt.call, denial(reason, "not approved"))
            with self._withdrawn_on_error(attempt.id):
                self._settle(
                    attempt,
                    asyncio.run(_awaited(answer)) if inspect.isawaitable(answer) else answer,
                )
            return self._run(attempt.call, positional, named)

        chosen: Callable[..., Any] = plain
        if _is(inspect.iscoroutinefunction, self._function):
            chosen = coroutine
        elif _is(inspect.isasyncgenfunction, self._function):
            chosen = generator
        wrapper = functools.wraps(self._function)(chosen)
        wrapper.__name__ = getattr(self._function, "__name__", self.name)
        return cast(Tool, wrapper)

    def _admit(self, positional: Any, named: dict[str, Any]) -> _Attempt:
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
        id, call = os.urandom(8).hex(), as_call(self.name, arguments)
        decision, approve = self._gate.start(call, id), self._gate.approve
        with self._withdrawn_on_error(id):
            answer = approve(call, decision) if approve and decision.action is Action.ASK else None
        return _Attempt(id, call, decision, answer)

    @contextmanager
    def _withdrawn_on_error(self, id: str) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._gate.withdraw(id)
            raise

    def _settle(self, attempt: _Attempt, answer: object) -> None:
        """Raises unless it was allowed, or the answer is True and nothing merely truthy."""
        decision = attempt.decision
        if answer is True:
            decision = self._gate.start(attempt.call, attempt.id, Action.ASK)
        if decision.action.rank > (Action.ASK if answer is True else Action.ALLOW).rank:
            raise CallBlockedError(attempt.call, decision)

    async def _run_approved(self, attempt: _Attempt, positional: Any, named: Any) -> Any:
        with self._withdrawn_on_error(attempt.id):
            self._settle(attempt, await _awaited(attempt.answer))
        return await _awaited(self._run(attempt.call, positional, named))

    def _run(self, call: ToolCall, positional: Any, named: dict[str, Any]) -> Any:
        with self._remembering_errors(call):
            output = self._function(*positional, **named)
        return self._watched(call, output)

    @contextmanager
    def _remembering_errors(self, call: ToolCall) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._gate.read(as_output(call, error))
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
        self._gate.read(as_output(call, output))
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
        with self._gate.reading_stream(call) as pieces, self._remembering_errors(call):
            yield pieces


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
