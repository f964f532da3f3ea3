"""The calls of one model reply, judged in order, as a replay judges them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from injectscope.core.conversation import Conversation, ToolCall
from injectscope.enforcement.decision_log import LONGEST_NAME, Effect
from injectscope.enforcement.enforcer import Enforcer
from injectscope.gate.decisions import Action, Decision, denial
from injectscope.gate.history import History


@dataclass(frozen=True)
class CallVerdict:
    """The gate's decision on one call. Nothing is logged until it is asked about or settled."""

    turn: TurnJudge
    call_id: str
    call: ToolCall
    decision: Decision
    problem: str = ""
    """Why the call could not be judged."""

    @property
    def asks(self) -> bool:
        return self.decision.action is Action.ASK and not self.turn.enforcer.watches

    @property
    def denies(self) -> bool:
        return self.decision.action is Action.DENY and not self.turn.enforcer.watches

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "conversation": self.turn.conversation_id,
            "call_id": self.call_id[:LONGEST_NAME],
            "tool": self.call.tool[:LONGEST_NAME],
            "action": self.decision.action.value,
            "rules": list(self.decision.rules),
            "origins": [origin.model_dump() for origin in self.decision.origins],
        }

    @property
    def content(self) -> dict[str, Any]:
        return {"arguments": self.call.arguments, "reasons": list(self.decision.reasons)}

    @property
    def question(self) -> str:
        """For the person who is asked."""
        origins = (f"{origin}." for origin in self.decision.origins)
        return " ".join([*self.decision.reasons, *origins]) or "The policy asks about this call."

    def note_asked(self) -> None:
        self._log(Effect.ASKED)

    def settle(self, *, approved: bool = False, problem: str = "") -> bool:
        """Log what becomes of the call, and say whether it runs. No approval lifts a denial."""
        if self.decision.action is Action.ALLOW:
            outcome = Effect.ALLOWED
        elif self.turn.enforcer.watches:
            outcome = Effect.WATCHED
        else:
            outcome = Effect.APPROVED if self.asks and approved else Effect.BLOCKED
        self._log(outcome, problem)
        return outcome is not Effect.BLOCKED

    def _log(self, outcome: Effect, problem: str = "") -> None:
        problem = self.problem or problem
        facts = self.facts | ({"problem": problem} if problem else {})
        self.turn.enforcer.log.add("call", outcome, facts, self.content)


class TurnJudge:
    """Until it has read a conversation, it denies every call."""

    def __init__(self, enforcer: Enforcer, conversation_id: str = "") -> None:
        self.enforcer, self.conversation_id = enforcer, conversation_id
        self.problem = "Its conversation is unknown."
        self._history: History | None = None
        self._made: list[ToolCall] = []
        self._awaited: list[ToolCall] = []

    def read(self, conversation: Conversation, vouched: Mapping[str, Any] | None) -> None:
        """All that the model had before it when it made this turn's calls, and none of them."""
        self._history = History.of(conversation, vouched=vouched)

    def is_quick(self, call_size: int) -> bool:
        """Whether a decision costs too little to be worth a thread. Sizes are in characters."""
        size = self._history.size if self._history else 0
        return self.enforcer.has_only_policies and size < 250_000 and call_size < 2_000

    def judge(self, call_id: str, call: ToolCall) -> CallVerdict:
        if self._history is None:
            return self.refuse(call_id, call, self.problem)
        # A call that awaits its approval may or may not run, so the stricter reading holds.
        readings = [self._made, *([self._made + self._awaited] if self._awaited else [])]
        histories = (self._history.with_calls((*self._history.calls, *r)) for r in readings)
        decisions = [self.enforcer.decide(call, history) for history in histories]
        return CallVerdict(self, call_id, call, Decision.strictest(decisions))

    def refuse(self, call_id: str, call: ToolCall, problem: str) -> CallVerdict:
        if not self.enforcer.has_gate:
            return CallVerdict(self, call_id, call, Decision(action=Action.ALLOW))
        return CallVerdict(self, call_id, call, denial(problem, "cannot judge"), problem)

    def count(self, verdict: CallVerdict, *, approved: bool = False) -> None:
        """Toward the counts and totals of the turn's later calls."""
        if verdict.decision.action is Action.ALLOW or approved:
            self._made.append(verdict.call)
        elif verdict.decision.action is Action.ASK:
            self._awaited.append(verdict.call)
