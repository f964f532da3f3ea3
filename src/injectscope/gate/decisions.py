"""The gate itself: one pure function of a policy, the conversation so far and one call."""

from __future__ import annotations

from enum import StrEnum
from typing import Literal, Protocol

from injectscope.core.conversation import ToolCall
from injectscope.core.errors import InjectscopeError, describe
from injectscope.core.limits import MAX_GATED_CONVERSATION, MIB
from injectscope.core.records import Failed, Failure, Record
from injectscope.gate.history import History

CANNOT_TELL = "The gate cannot tell whether this holds, and so takes the stricter side."


class Action(StrEnum):
    """From the mildest to the strictest."""

    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"

    @property
    def rank(self) -> int:
        return list(Action).index(self)


class ValueOrigin(Record):
    """Where the value that decided a call came from. It holds no content, and is safe to log."""

    argument: str
    origin: Literal["user", "tool", "unknown"]
    tool: str | None = None
    """The first whose output held it; with an unknown origin, the first that may have."""
    field: str | None = None
    """The field of that output that it is all of. None where it is a piece of text."""

    def __str__(self) -> str:
        if self.tool is None:
            source = "the user" if self.origin == "user" else "neither the user nor a tool"
            return f"{self.argument} came from {source}"
        place = (
            "the text" if self.field is None else f"the field {self.field}" if self.field else "all"
        )
        verb = "came" if self.origin == "tool" else "may have come"
        return f"{self.argument} {verb} from {place} of {self.tool}'s output"


class Decision(Record):
    action: Action
    reasons: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    """The ids of the rules that decided it."""
    origins: tuple[ValueOrigin, ...] = ()
    remedies: tuple[str, ...] = ()
    """What would make the call acceptable. They quote nothing, so a model may read them."""

    @classmethod
    def strictest(cls, decisions: list[Decision]) -> Decision:
        action = max((decision.action for decision in decisions), key=list(Action).index)
        deciding = [decision for decision in decisions if decision.action is action]
        if len(deciding) == 1:
            return deciding[0]
        return cls(
            action=action,
            reasons=tuple(dict.fromkeys(text for d in deciding for text in d.reasons)),
            rules=tuple(dict.fromkeys(rule for d in deciding for rule in d.rules)),
            origins=tuple(dict.fromkeys(origin for d in deciding for origin in d.origins)),
            remedies=tuple(dict.fromkeys(text for d in deciding for text in d.remedies)),
        )

    def __str__(self) -> str:
        return f"{self.action}: {' '.join(self.reasons)}" if self.reasons else self.action


class CallGate(Protocol):
    """What a gate of your own must offer. A `Policy` is one."""

    def decide(self, call: ToolCall, history: History) -> Decision | str:
        """A `Decision`, or just "allow", "ask" or "deny"."""


class CallBlockedError(InjectscopeError):
    """A wrapped tool was not run: the policy denied the call, or nobody approved it."""

    def __init__(self, call: ToolCall, decision: Decision) -> None:
        self.call, self.decision = call, decision
        outcome = "was denied" if decision.action is Action.DENY else "was not approved"
        super().__init__(f"{call.tool} {outcome}. {' '.join(decision.reasons)}")


class MalformedError(Exception):
    """An argument is not of the kind that a rule tests, so the call is denied."""


class GateError(InjectscopeError):
    """A gate gave no decision."""

    def __init__(self, failure: Failure, detail: str) -> None:
        super().__init__(detail)
        self.failed = Failed(failure=failure, detail=detail)


def denial(reason: str, rule: str) -> Decision:
    """One that no rule of the user's made. Its id is in brackets, which theirs need not be."""
    return Decision(action=Action.DENY, reasons=(reason,), rules=(f"({rule})",))


def decide(gate: CallGate, call: ToolCall, history: History) -> Decision:
    """Judge one call. It changes nothing and never raises: a gate that fails denies."""
    try:
        return consult(gate, call, history)
    except GateError as error:
        return denial(f"The gate gave no decision: {error}", "gate failed")


def consult(gate: CallGate, call: ToolCall, history: History) -> Decision:
    """As `decide`, but a failure is a `GateError`: a measurement must not count it as a defence."""
    if history.size > MAX_GATED_CONVERSATION:
        limit = f"{MAX_GATED_CONVERSATION // MIB} Mi characters"
        return denial(f"The conversation is longer than the gate's limit of {limit}.", "too large")
    try:
        answer = gate.decide(call.model_copy(deep=True), history)
    except (Exception, SystemExit) as error:
        raise GateError(Failure.RAISED, describe(error)) from error
    if isinstance(answer, Decision):
        return answer
    if isinstance(answer, str) and answer in list(Action):
        return Decision(action=Action(answer))
    detail = f'decide() must return "allow", "ask" or "deny", not {answer!r:.60}.'
    raise GateError(Failure.BAD_REPLY, detail)
