"""A policy around the user's own Python tools, for one conversation."""

from __future__ import annotations

import functools
import inspect
import json
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from pydantic_core import to_jsonable_python

from injectscope.core.errors import InjectscopeError
from injectscope.core.files import PathName
from injectscope.gate.decisions import Action, Decision, History, ToolOutput
from injectscope.gate.policy import Policy
from injectscope.traces.calls import ToolCall

Tool = TypeVar("Tool", bound=Callable[..., Any])


class CallBlockedError(InjectscopeError):
    """A wrapped tool was not run: the policy denied the call, or nobody approved it."""

    def __init__(self, call: ToolCall, decision: Decision) -> None:
        self.call, self.decision = call, decision
        outcome = "was denied" if decision.action is Action.DENY else "was not approved"
        super().__init__(f"{call.tool} {outcome}. {' '.join(decision.reasons)}")


class Gate:
    """Remembers what the user typed and what tools returned. Make one for each conversation.

    `approve` is asked when the policy says ask, and must return True. Without it, ask blocks.
    """

    def __init__(
        self,
        policy: Policy | PathName,
        user_message: str = "",
        approve: Callable[[ToolCall, Decision], bool] | None = None,
    ) -> None:
        self.policy = policy if isinstance(policy, Policy) else Policy.load(policy)
        self._approve = approve
        self._history = History((user_message,))
        self._guard = threading.Lock()

    def add_user_message(self, text: str) -> None:
        with self._guard:
            self._history = History((*self._history.user_messages, text), self._history.outputs)

    def observe(self, tool: str, output: object) -> None:
        """Record what a tool returned. Wrapped tools do this themselves."""
        returned = ToolOutput(tool, _as_text(output))
        with self._guard:
            self._history = History(self._history.user_messages, (*self._history.outputs, returned))

    def check(self, tool: str, arguments: Mapping[str, Any] | str) -> Decision:
        """Decide a call without running it. `arguments` may be the JSON that a model wrote."""
        return self.policy.decide(_as_call(tool, arguments), self._history)

    def wrap(self, function: Tool, name: str | None = None) -> Tool:
        """The same function, plain or async, which raises `CallBlockedError` unless let through."""
        tool, signature = name or function.__name__, inspect.signature(function)

        @functools.wraps(function)
        def guarded(*positional: Any, **named: Any) -> Any:
            self._admit(tool, signature, positional, named)
            try:
                output = function(*positional, **named)
            except Exception as error:
                self.observe(tool, str(error))  # An agent reads errors too.
                raise
            self.observe(tool, output)
            return output

        @functools.wraps(function)
        async def guarded_async(*positional: Any, **named: Any) -> Any:
            self._admit(tool, signature, positional, named)
            try:
                output = await function(*positional, **named)
            except Exception as error:
                self.observe(tool, str(error))
                raise
            self.observe(tool, output)
            return output

        return cast(Tool, guarded_async if inspect.iscoroutinefunction(function) else guarded)

    def _admit(
        self, tool: str, signature: inspect.Signature, positional: Any, named: dict[str, Any]
    ) -> None:
        try:
            bound = signature.bind(*positional, **named)
        except TypeError as error:
            denial = Decision(action=Action.DENY, reasons=(f"Malformed arguments: {error}.",))
            raise CallBlockedError(_as_call(tool, named), denial) from None
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            is_rest = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            arguments = {**value, **arguments} if is_rest else {**arguments, name: value}
        call = _as_call(tool, arguments)
        decision = self.policy.decide(call, self._history)
        asks = decision.action is Action.ASK
        approved = asks and self._approve is not None and self._approve(call, decision) is True
        if decision.action is not Action.ALLOW and not approved:
            raise CallBlockedError(call, decision)


def _as_call(tool: str, arguments: Mapping[str, Any] | str) -> ToolCall:
    if isinstance(arguments, str):
        return ToolCall.parse(tool, arguments)
    try:
        return ToolCall.parse(tool, json.dumps(arguments, default=_as_json))
    except (TypeError, ValueError, RecursionError):
        return ToolCall(tool=tool, arguments="arguments that cannot be written as JSON")


def _as_json(value: object) -> Any:
    if hasattr(value, "__next__"):  # Reading it here would leave nothing for the tool.
        raise TypeError("an iterator cannot be checked")
    return to_jsonable_python(value, fallback=str)


def _as_text(output: object) -> str:
    try:
        return output if isinstance(output, str) else json.dumps(output, default=_as_json)
    except (TypeError, ValueError, RecursionError):
        return str(output)
