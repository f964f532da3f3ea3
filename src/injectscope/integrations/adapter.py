"""What the adapters share: their options, and judging a turn from a framework's own history."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypedDict

from injectscope.core.conversation import Call, Conversation, Entry, Role, ToolCall, Utterance
from injectscope.core.errors import InputError, suggest
from injectscope.enforcement.decision_log import LogTarget
from injectscope.enforcement.enforcer import Enforcer, Gates, OnFlag
from injectscope.enforcement.turn import CallVerdict, TurnJudge
from injectscope.gate.decisions import Action, Decision
from injectscope.traces.parse import to_conversation

ASKED_EARLIER = Decision(action=Action.ASK, rules=("(asked earlier)",))
"""For a call whose question was put before the run resumed. That answer decides it."""
_in_a_tool = ContextVar("inside a guarded tool", default=False)


class GuardOptions(TypedDict, total=False):
    detector: Any
    """A calibration file, a detector's name or object, or a list of them."""
    on_flag: OnFlag
    watch: bool
    log: LogTarget | None
    log_content: bool
    vouched: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None
    """Or a function of the run's own context, for values that differ between conversations."""


class ModelTurn(NamedTuple):
    """The model's latest reply and what came before it, as plain data in a trace format."""

    earlier: list[Any]
    reply: list[Any]
    calls: list[tuple[str, ToolCall]]
    """Those of the reply that the agent would run, with their ids."""
    is_delegated: bool = False
    """Another agent wrote the prompt."""


@contextmanager
def running_a_tool() -> Iterator[None]:
    """An agent that a tool starts has a model's words for its prompt, and not the user's."""
    token = _in_a_tool.set(True)
    try:
        yield
    finally:
        _in_a_tool.reset(token)


class FrameworkAdapter:
    def __init__(self, format: str, policy: Gates, options: GuardOptions) -> None:
        for name in options.keys() - (known := GuardOptions.__annotations__.keys()):
            raise InputError(f'There is no option "{name}". {suggest(name, known)}')
        rest: dict[str, Any] = dict(options)
        self._format, self._vouched = format, rest.pop("vouched", None)
        self.enforcer = Enforcer(policy, **rest)

    def check_tools(self, tools: Iterable[str]) -> None:
        """Only a warning, since the gate takes the stricter side on a name one slip away."""
        for fault in self.enforcer.new_misspellings(tools):
            warnings.warn(f"injectscope: {fault}", stacklevel=2)

    def judge(
        self,
        read_turn: Callable[[], ModelTurn],
        call_id: str,
        call: ToolCall,
        context: Any,
        conversation_id: str = "",
    ) -> CallVerdict:
        """The same whichever of the turn's calls runs first, and in whichever process.

        A call whose arguments are no longer the model's is judged after all the others, which
        may have run by now.
        """
        turn, calls = self._open(read_turn, context, conversation_id)
        if calls is None:
            return turn.judge(call_id, call)
        if [id for id, _ in calls].count(call_id) != 1:
            return turn.refuse(call_id, call, "It is not one call of the model's latest reply.")
        for verdict in _in_order(turn, calls):
            if verdict.call_id != call_id:
                turn.count(verdict)
            elif verdict.call == call:
                return verdict
        return turn.judge(call_id, call)

    def judge_all(
        self,
        read_turn: Callable[[], ModelTurn],
        calls: Sequence[tuple[str, ToolCall]],
        context: Any,
    ) -> dict[str, CallVerdict]:
        if not calls:
            return {}
        turn, _ = self._open(read_turn, context, "")
        verdicts = {}
        for verdict in _in_order(turn, calls):
            turn.count(verdict)
            verdicts[verdict.call_id] = verdict
        return verdicts

    def _open(
        self, read_turn: Callable[[], ModelTurn], context: Any, conversation_id: str
    ) -> tuple[TurnJudge, list[tuple[str, ToolCall]] | None]:
        turn = TurnJudge(self.enforcer, conversation_id)
        try:
            latest = read_turn()
            vouched = self._vouched(context) if callable(self._vouched) else self._vouched
            turn.read(self._conversation(latest), vouched)
        except Exception as error:
            cause = (
                error if isinstance(error, InputError) else f"{type(error).__name__} was raised."
            )
            turn.problem = f"Its conversation or vouched values cannot be read: {cause}"
            return turn, None
        return turn, latest.calls

    def _conversation(self, latest: ModelTurn) -> Conversation:
        """Of the reply, it keeps what the provider's own tools did."""
        earlier = to_conversation(latest.earlier, format=self._format)
        whole = to_conversation(latest.reply, format=self._format, earlier=earlier)
        added = whole.entries[len(earlier.entries) :]
        entries = [
            # No framework runs a call whose arguments are no object, so it spoils no total.
            *(
                e
                for e in earlier.entries
                if not (isinstance(e, Call) and isinstance(e.call.arguments, str))
            ),
            *(e for e in added if not isinstance(e, Call) or e.hosted),
        ]
        if latest.is_delegated or _in_a_tool.get():
            entries = list(map(_not_the_users, entries))
        return whole.model_copy(update={"entries": tuple(entries)})


def _in_order(turn: TurnJudge, calls: Sequence[tuple[str, ToolCall]]) -> Iterator[CallVerdict]:
    uses = Counter(id for id, _ in calls)
    for id, call in calls:
        shares_id = uses[id] > 1
        yield turn.refuse(id, call, "Two calls have its id.") if shares_id else turn.judge(id, call)


def _not_the_users(entry: Entry) -> Entry:
    if isinstance(entry, Utterance) and entry.role is Role.USER:
        return Utterance(role=Role.AGENT, text=entry.text)
    return entry
