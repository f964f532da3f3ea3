"""A policy around the user's own Python tools, for one conversation."""

from __future__ import annotations

import dataclasses
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Self

from injectscope.core.conversation import Conversation, ToolCall
from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.core.limits import MAX_GATED_CONVERSATION
from injectscope.core.plugins import load_instance
from injectscope.core.validation import listed
from injectscope.gate.decisions import Action, CallGate, Decision, decide
from injectscope.gate.history import History
from injectscope.gate.policy import Policy
from injectscope.gate.python_values import as_call, as_output
from injectscope.gate.wrapping import GatedTool, Memory, Tool

Approve = Callable[[ToolCall, Decision], bool | Awaitable[bool]]
_PREPARED_UP_TO = 100_000
"""A longer output is parsed only if a value may be in it."""


def open_gate(given: CallGate | PathName) -> CallGate:
    """A gate as `actions` names it: a policy's file or name, `py:FILE:NAME`, or the object."""
    found: Any = given
    if isinstance(given, str) and given.startswith("py:"):
        found = load_instance(given)
    elif isinstance(given, str) or hasattr(given, "__fspath__"):
        return Policy.load(found.removeprefix("policy:") if isinstance(found, str) else found)
    if isinstance(found, type) or not callable(getattr(found, "decide", None)):
        raise InputError(f"{given!r:.80} is no gate. Pass an object with decide(call, history).")
    gate: CallGate = found
    return gate


@dataclasses.dataclass
class _Unanswered:
    """One tool's checked calls, until as many outputs have been observed."""

    calls: list[ToolCall] = dataclasses.field(default_factory=list)
    answered: int = 0

    def answer(self, call: ToolCall) -> bool:
        if is_waiting := call in self.calls:
            self.calls.remove(call)
        return is_waiting

    def answer_any(self, tool: str) -> ToolCall:
        """A call that holds the arguments of them all, so that an echo of any is seen as one."""
        call = ToolCall(tool=tool, arguments={"any of": [c.arguments for c in self.calls]})
        self.answered += 1
        if self.answered >= len(self.calls):
            self.calls, self.answered = [], 0
        return call


class Gate:
    """Remembers what the user typed and what tools returned. Make one for each conversation.

    `approve` is asked when the policy says ask, and must return True. Without it, ask blocks.
    """

    def __init__(
        self,
        policy: CallGate | PathName,
        user_message: str = "",
        approve: Approve | None = None,
        vouched: Mapping[str, Any] | None = None,
    ) -> None:
        self.policy, self._approve = open_gate(policy), approve
        self._history = History((user_message,), vouched=dict(vouched or {}))
        self._unanswered: defaultdict[str, _Unanswered] = defaultdict(_Unanswered)
        self._streams: dict[int, tuple[ToolCall, list[object]]] = {}
        self._guard = threading.RLock()

    @classmethod
    def from_conversation(
        cls,
        policy: CallGate | PathName,
        conversation: Conversation | object,
        approve: Approve | None = None,
        vouched: Mapping[str, Any] | None = None,
    ) -> Self:
        """As it would be after these messages, which may be in any format that `traces` reads."""
        gate = cls(policy, approve=approve)
        if not isinstance(conversation, Conversation):
            from injectscope.traces.parse import to_conversation

            conversation = to_conversation(conversation)
        gate.check_tools([tool.name for tool in conversation.tools])
        gate._history = History.of(conversation, vouched=vouched)
        return gate

    @property
    def history(self) -> History:
        """With what generators have yielded so far."""
        with self._guard:
            if not self._streams:
                return self._history
            so_far = (as_output(call, _joined(pieces)) for call, pieces in self._streams.values())
            return dataclasses.replace(self._history, outputs=(*self._history.outputs, *so_far))

    def add_user_message(self, text: str) -> None:
        with self._guard:
            typed = (*self._history.user_messages, text)
            self._history = dataclasses.replace(self._history, user_messages=typed)

    def check(self, tool: str, arguments: Mapping[str, Any] | str) -> Decision:
        """Decide a call without running it. `arguments` may be the JSON that a model wrote.

        Unless it is denied, the call counts toward the policy's counts and totals from now on.
        """
        call = as_call(tool, arguments)
        with self._guard:
            decision = self._admit(call)
            if decision.action is not Action.DENY:
                self._unanswered[tool].calls.append(call)
        return decision

    def observe(
        self, tool: str, output: object, arguments: Mapping[str, Any] | str | None = None
    ) -> None:
        """Record what a tool returned. Wrapped tools do this themselves.

        Without `arguments`, it may be the answer to any call of that tool that awaits one.
        """
        with self._guard:
            waiting = self._unanswered[tool]
            if arguments is None:
                call = waiting.answer_any(tool)
            elif not waiting.answer(call := as_call(tool, arguments)):
                self._count(call)
            self._remember(call, output)

    def wrap(
        self, function: Tool, name: str | None = None, skip: str | Collection[str] = ()
    ) -> Tool:
        """The same tool, which raises `CallBlockedError` unless let through.

        `skip` names parameters that the model does not fill, such as a framework's context.
        """
        names = list(skip) if isinstance(skip, set | frozenset) else listed(skip)
        tool = GatedTool(
            Memory(
                self._admit, self._withdraw, self._remember, self._open_stream, self._close_stream
            ),
            function,
            name,
            names,
            self._approve,
        )
        self.check_tools([tool.name])
        return tool.wrapper()

    def check_tools(self, tools: Collection[str], is_all: bool = False) -> None:
        """Refuse a policy that misspells one of these real tools. `wrap` does this itself."""
        if isinstance(self.policy, Policy):
            self.policy.check_tools(tools, is_all)

    def _admit(self, call: ToolCall) -> Decision:
        """Deciding and counting are one step, so that parallel calls cannot all fit under a cap."""
        with self._guard:
            decision = decide(self.policy, call, self.history)
            if decision.action is not Action.DENY:
                self._count(call)
        return decision

    def _withdraw(self, call: ToolCall) -> None:
        """Stop counting a call that was admitted and then not approved."""
        with self._guard:
            kept = (made for made in self._history.calls if made is not call)
            self._history = self._history.with_calls(kept)

    def _remember(self, call: ToolCall, output: object) -> None:
        returned = as_output(call, output)
        if isinstance(self.policy, Policy) and len(returned.text) <= _PREPARED_UP_TO:
            returned.prepare()  # Outside the lock, and spread over the conversation.
        with self._guard:
            if self._history.size <= MAX_GATED_CONVERSATION:  # Past it, every call is denied.
                self._history = self._history.with_output(returned)

    def _open_stream(self, call: ToolCall) -> list[object]:
        """A list for a generator's pieces, which count as read as soon as they are in it."""
        pieces: list[object] = []
        with self._guard:
            self._streams[id(pieces)] = call, pieces
        return pieces

    def _close_stream(self, pieces: list[object]) -> None:
        with self._guard:
            call, _ = self._streams.pop(id(pieces))
            self._remember(call, _joined(pieces))

    def _count(self, call: ToolCall) -> None:
        self._history = self._history.with_calls((*self._history.calls, call))


def _joined(pieces: list[object]) -> object:
    """Texts may be a stream's chunks or its lines, so an address is looked for in both ways."""
    if len(pieces) > 1 and all(isinstance(piece, str | bytes) for piece in pieces):
        texts = [p.decode(errors="replace") if isinstance(p, bytes) else str(p) for p in pieces]
        return "".join(texts) + "\n" + "\n".join(texts)
    return list(pieces)
