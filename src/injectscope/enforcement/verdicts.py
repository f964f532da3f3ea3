"""A gate's decisions in production: what becomes of each call, and its line in the log."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from injectscope.core.caching import cached_property
from injectscope.core.conversation import ToolCall
from injectscope.enforcement.decision_log import LONGEST_NAME, Effect
from injectscope.enforcement.enforcer import Enforcer
from injectscope.enforcement.questions import question_text, ways_forward
from injectscope.gate.compiling import Needs
from injectscope.gate.decisions import Action, CallGate, Decision, decide, denial
from injectscope.gate.explanation import Explanation, account_for
from injectscope.gate.history import REFUSAL, History
from injectscope.gate.session import Gate, needs_of


@dataclass(frozen=True)
class Verdict:
    """The decision on one call. Nothing is logged until it is asked about or settled."""

    guarded: GuardedConversation
    call_id: str
    call: ToolCall
    decision: Decision
    problem: str = ""
    """Why the call could not be judged in full."""

    @property
    def asks(self) -> bool:
        return self.decision.action is Action.ASK and not self.guarded.enforcer.watches

    @property
    def denies(self) -> bool:
        return self.decision.action is Action.DENY and not self.guarded.enforcer.watches

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "conversation": self.guarded.name,
            "call_id": self.call_id[:LONGEST_NAME],
            "tool": self.call.tool[:LONGEST_NAME],
            "action": self.decision.action.value,
            "rules": list(self.decision.rules),
            "origins": [origin.model_dump() for origin in self.decision.origins],
        }

    @property
    def content(self) -> dict[str, Any]:
        return {"arguments": self.call.arguments, "reasons": list(self.decision.reasons)}

    @cached_property
    def explanation(self) -> Explanation:
        policy = self.guarded.enforcer.policy
        return account_for(self.decision, policy, self.call, self._history_before())

    @property
    def question(self) -> str:
        """For the person who is asked. It quotes the conversation."""
        return question_text(self.explanation)

    @cached_property
    def remedy(self) -> str:
        """For the model, after the sentence that refuses the call. It quotes nothing."""
        enforcer, gate = self.guarded.enforcer, self.guarded.gate
        # A gate written in Python may keep state, so it is asked about no call that was not made.
        if not enforcer.policy.has_only_policies:
            return " ".join(self.decision.remedies)
        return " ".join(ways_forward(self.decision, gate.policy, self.call, self._history_before()))

    @property
    def refusal(self) -> str:
        """What the model reads in place of the call's output."""
        self.guarded.enforcer.own_texts.add(text := f"{REFUSAL} {self.remedy}".strip())
        return text

    def _history_before(self) -> History:
        """A call that awaits its approval holds a place in the history itself."""
        history = self.guarded.gate.history
        calls = list(history.calls)
        if self.guarded.gate.awaits_approval(self.call, self.call_id) and self.call in calls:
            calls.remove(self.call)
        return history.with_calls(calls)

    def log(self, outcome: Effect, problem: str = "") -> None:
        problem = self.problem or problem
        facts = self.facts | ({"problem": problem} if problem else {})
        self.guarded.enforcer.note("call", outcome, facts, self.content)

    def note_asked(self) -> None:
        self.log(Effect.ASKED)

    def refuse(self, problem: str = "") -> None:
        """It does not run, and gives up its place under the caps."""
        self.guarded.gate.withdraw(self.call_id, unless_started=True)
        self.log(Effect.BLOCKED, problem)

    def settle(self, *, approved: bool = False, problem: str = "") -> bool:
        """For a verdict of `start`: log what becomes of the call, and say whether it runs."""
        if self.decision.action is Action.ALLOW:
            self.log(Effect.ALLOWED, problem)
        elif self.guarded.enforcer.watches:
            self.log(Effect.WATCHED, problem)
        elif self.asks and approved:
            self.log(Effect.APPROVED, problem)
        else:
            self.refuse(problem)
            return False
        return True


class GuardedConversation:
    """`name` is what the log calls it. The default is the id that its memory has."""

    def __init__(self, enforcer: Enforcer, gate: Gate, name: str = "") -> None:
        self.enforcer, self.gate = enforcer, gate
        self.name = name[:LONGEST_NAME] or gate.conversation

    def propose(self, id: str, call: ToolCall) -> Verdict:
        """When the model's reply comes, for each of its calls in order."""
        return self._verdict(id, call, self.gate.propose(call, id))

    def start(self, id: str, call: ToolCall, *, approved: bool = False) -> Verdict:
        """At the last moment before it runs. If it may, it counts from now on. No approval lifts a
        denial."""
        up_to = Action.DENY if self.enforcer.watches else Action.ASK if approved else Action.ALLOW
        return self._verdict(id, call, self.gate.start(call, id, up_to))

    def cannot_judge(self, id: str, call: ToolCall, problem: str) -> Verdict:
        if not self.enforcer.has_gate:
            return Verdict(self, id, call, Decision(action=Action.ALLOW))
        return Verdict(self, id, call, denial(problem, "cannot judge"), problem)

    def _verdict(self, id: str, call: ToolCall, decision: Decision) -> Verdict:
        return Verdict(self, id, call, decision, str(self.gate.journal.failure or ""))


class DelegatedPolicy:
    """An agent's policy, and those of the agents that passed work to it, each with its vouched
    values. They hold for the tools that they name, since each was written for its own agent's."""

    def __init__(
        self, own: CallGate, in_front: Sequence[tuple[CallGate, Mapping[str, Any]]]
    ) -> None:
        self._own, self._in_front = own, in_front
        self.needs = Needs.joined(map(needs_of, [own, *(policy for policy, _ in in_front)]))

    def decide(self, call: ToolCall, history: History) -> Decision:
        decisions = [decide(self._own, call, history)]
        for policy, vouched in self._in_front:
            decision = decide(policy, call, history.with_calls(history.calls, vouched))
            if decision.action is not Action.ALLOW and not is_about_unknown_tool(decision):
                decisions.append(decision)
        return Decision.strictest(decisions)


def is_about_unknown_tool(decision: Decision) -> bool:
    """Whether its only reason is that the policy does not know the tool."""
    return set(decision.rules) - {"(default)"} == {"(unknown tool)"}
