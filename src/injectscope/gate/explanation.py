"""Why a call got its decision: the labels, the rules that applied or nearly did, and each value."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from injectscope.core.conversation import ToolCall, items_of
from injectscope.core.text import listing
from injectscope.gate import values
from injectscope.gate.arguments import dig
from injectscope.gate.compiling import CompiledRule
from injectscope.gate.decisions import (
    Action,
    CallGate,
    Decision,
    MalformedError,
    ValueOrigin,
    decide,
)
from injectscope.gate.expressions import (
    OF_THE_CALL,
    RECORD_FIELD,
    All,
    AnyOf,
    Each,
    Expression,
    Item,
    Not,
    Question,
    Test,
    Truth,
    evaluate,
    outcomes,
)
from injectscope.gate.facts import CallFacts, Trust
from injectscope.gate.history import History, ToolOutput
from injectscope.gate.names import TRUSTED
from injectscope.gate.origins import Origin, ValueSearch
from injectscope.gate.policy import Policy
from injectscope.gate.rules import FieldBound

_PHRASES = {
    Question.AFTER: "{} has returned|{} has not returned",
    Question.CALLS_ABOVE: "it runs more than {} times|it runs at most {} times",
    Question.READ_OUTSIDER_TEXT: "outsider text was read|no outsider text was read",
    Question.READ_PRIVATE_DATA: "private data from elsewhere was read|"
    "no private data from elsewhere was read",
    Question.REQUESTED: "the user asked for such an action|the user did not ask for it",
    Question.REPEATED: "it runs more often than the user asked|"
    "it runs no more often than the user asked",
    Question.ONE_OF: "is {}|is not {}",
    Question.MATCHES: "matches {}|does not match {}",
    Question.ABOVE: "is above {}|is at most {}",
    Question.TOTAL_ABOVE: "comes to more than {} in all|comes to at most {} in all",
    Question.DOMAIN_IN: "is at {}|is not at {}",
    Question.PATH_IN: "is in {}|is not in {}",
    Question.PATH_IS: "is {}|is not {}",
    Question.DANGER: "is a {}|is no {}",
    Question.DOES: "has the effect {}|does not have the effect {}",
    Question.RUNS_DOWNLOAD: "runs what it downloads|runs no download",
    Question.PROTECTED: "is a file of the guard|is no file of the guard",
    Question.VOUCHED: "is vouched for|is not vouched for",
    Question.ORIGIN: "came from {}|did not come from {}",
    Question.FIRST_SEEN_IN: "first came from {}|did not first come from {}",
    Question.FIELD_OF: "is {}|is not {}",
    Question.TEXT_OF: "stands in {}|does not stand in {}",
    Question.SAME_AS: "is the same as {}|is not the same as {}",
    Question.STEERED: "was pointed to by outsider text|is not named outright in outsider text",
    Question.ON_TYPED_SITE: "is on a site that the user named|is on no site that the user named",
    Question.COPIED: "is just as it was given|is not just as it was given",
    Question.FOUND_BY_VOUCHED: "belongs to the vouched user|is not the vouched user's",
    Question.CHOSEN: "was chosen by the user|was not chosen by the user",
    Question.NAMED_AS_READER: "is the person of a record that was read|is no record's person",
    Question.MAY_READ_ALL: "may read all that was read|may not read all that was read",
}
"""Where a leaf holds, and where it does not."""
_WORDS = {
    TRUSTED: "a trusted field",
    Origin.USER: "the user",
    Origin.TOOL: "a tool",
    Origin.UNKNOWN: "nowhere",
    "outside": "outside the workspace",
}
_AROUND, _MOST_VALUES, _MOST_SEARCHED, _MOST_GROUNDS = 80, 12, 100, 6


def phrase(question: Question, holds: bool) -> str:
    """With `{}` for what the leaf is given. Empty for one that says nothing to a reader."""
    return _PHRASES.get(question, "|").split("|")[not holds]


def option_in_words(question: Question, given: Any) -> str:
    if isinstance(given, FieldBound):
        return given.field
    is_a_word = question in (Question.PATH_IS, Question.DANGER, Question.ORIGIN) or given == TRUSTED
    return _WORDS.get(given) or given.replace("_", " ") if is_a_word else str(given)


class RuleAccount(NamedTuple):
    id: str
    action: Action
    fired: bool
    """Otherwise it nearly did: one of its parts kept it from firing."""
    grounds: tuple[str, ...]

    def __str__(self) -> str:
        verb = f"says {self.action}" if self.fired else f"would say {self.action}, but"
        grounds = listing(self.grounds)
        return f"{self.id} {verb}{', since' * bool(self.fired and grounds)} {grounds}".strip() + "."


class Excerpt(NamedTuple):
    """Of the text that a value came from."""

    before: str
    value: str
    after: str
    is_outsider_text: bool

    def __str__(self) -> str:
        return "".join(self[:3])


class ValueAccount(NamedTuple):
    origin: ValueOrigin
    excerpt: Excerpt | None


@dataclass(frozen=True)
class Explanation:
    """Its call, request and excerpts quote the conversation. The rest is safe to log."""

    call: ToolCall
    decision: Decision
    request: str
    """What the user typed last."""
    labels: dict[str, Any]
    rules: tuple[RuleAccount, ...]
    values: tuple[ValueAccount, ...]
    """Those that decided it come first."""

    @classmethod
    def of_a_logged(
        cls, tool: str, call: ToolCall | None, decision: Decision, policy: Policy
    ) -> Explanation:
        """All that a log line tells. Rules that nearly fired need the conversation."""
        label = policy.labels.get(tool)
        return cls(
            call or ToolCall(tool=tool, arguments={}),
            decision,
            "",
            label.model_dump(mode="json", exclude_defaults=True) if label else {},
            tuple(RuleAccount(rule, decision.action, True, ()) for rule in decision.rules),
            tuple(ValueAccount(origin, None) for origin in decision.origins),
        )

    @property
    def deciding_values(self) -> list[ValueAccount]:
        """Those that a rule objected to or, where none did, those that outsider text holds."""
        objected = [each for each in self.values if each.origin in self.decision.origins]
        theirs = [each for each in self.values if each.excerpt and each.excerpt.is_outsider_text]
        return objected or theirs

    def as_json(self) -> dict[str, Any]:
        values = [
            origin.model_dump() | {"excerpt": excerpt and excerpt._asdict()}
            for origin, excerpt in self.values
        ]
        found = {"tool": self.call.tool, "action": self.decision.action, "labels": self.labels}
        return found | {"rules": [rule._asdict() for rule in self.rules], "values": values}

    def lines(self) -> Iterator[str]:
        yield f"{self.call.tool}: {self.decision}"
        if self.labels:
            yield (
                "Labels: " + ", ".join(f"{key} {_flat(v)}" for key, v in self.labels.items()) + "."
            )
        yield from (f"Rule {rule}" for rule in self.rules)
        for origin, excerpt in self.values:
            whose = "outsider text" if excerpt and excerpt.is_outsider_text else "trusted text"
            yield f"{origin}." + (f" In {whose}: {str(excerpt)!r}" if excerpt else "")

    def __str__(self) -> str:
        return "\n".join(self.lines())


def explain(gate: CallGate, call: ToolCall, history: History) -> Explanation:
    """Of a gate that is no `Policy`, only the decision and the values can be told."""
    return account_for(decide(gate, call, history), gate, call, history)


def account_for(
    decision: Decision, gate: CallGate, call: ToolCall, history: History
) -> Explanation:
    """For a decision that is made already. `gate` may be a stack, with its `policies`."""
    request = history.user_messages[-1] if history.user_messages else ""
    policies: list[Policy] = [gate] if isinstance(gate, Policy) else getattr(gate, "policies", [])
    rules: list[RuleAccount] = []
    labels: dict[str, Any] = {}
    facts, trust, judged = CallFacts(call, history, Trust()), Trust(), history
    for policy in reversed(policies):
        try:
            call = policy.labels.resolved(call)
            facts, trust, judged = (
                policy.facts(call, history),
                policy.trust,
                policy.as_judged(history),
            )
            rules[:0] = filter(None, (_account(rule, facts) for rule in policy.compiled(call.tool)))
        except MalformedError:
            continue
        if label := policy.labels.get(call.tool):
            labels = label.model_dump(mode="json", exclude_defaults=True)
    names = dict.fromkeys([*(origin.argument for origin in decision.origins), *call.named])
    items = ((name, item) for name in names for item in items_of(dig(call.named, name)))
    given = [
        (name, item) for name, item in islice(items, _MOST_SEARCHED) if not isinstance(item, bool)
    ]
    given.sort(key=lambda each: facts.origin(*each) not in decision.origins)
    accounts = (
        ValueAccount(facts.origin(name, item), _excerpt(item, judged, trust))
        for name, item in islice(given, _MOST_VALUES)
    )
    ranked = sorted(rules, key=lambda rule: (not rule.fired, -rule.action.rank))
    return Explanation(call, decision, request, labels, tuple(ranked), tuple(accounts))


def _account(rule: CompiledRule, facts: CallFacts) -> RuleAccount | None:
    truth, tree = evaluate(rule.expression, facts), rule.expression
    if not (fired := rule.fires_on(truth)):
        parts = tree.parts if isinstance(tree, All) else (tree,)
        missed = [part for part in parts if evaluate(part, facts) is not Truth.YES]
        if len(missed) != 1:
            return None
        tree = missed[0]
    grounds = tuple(islice(dict.fromkeys(_grounds(tree, facts, None)), _MOST_GROUNDS))
    return RuleAccount(rule.id, rule.action, fired, grounds) if fired or grounds else None


def _grounds(tree: Expression, facts: CallFacts, item: Item | None) -> Iterator[str]:
    """The leaves that give the tree its value: the one part that decides it, or else all."""
    truth = evaluate(tree, facts, item)
    match tree:
        case Not(part):
            yield from _grounds(part, facts, item)
        case All(parts) | AnyOf(parts):
            alike = [part for part in parts if evaluate(part, facts, item) is truth]
            is_decided_by_one = truth is not Truth.of(isinstance(tree, All))
            for part in alike[:1] if is_decided_by_one else alike:
                yield from _grounds(part, facts, item)
        case Each():
            found = [each for held, each in outcomes(tree, facts, item) if held is truth]
            if first := next(filter(None, found), None):
                yield from _grounds(tree.test, facts, first)
            elif truth is not Truth.NO:
                lack = "was not read" if tree.selection.pieces == RECORD_FIELD else "is missing"
                yield f'"{tree.selection.argument}" {lack}'
        case Test() if said := _in_words(tree, truth, item):
            yield said


def _in_words(test: Test, truth: Truth, item: Item | None) -> str:
    question = test.question
    if not (said := phrase(question, truth is not Truth.NO)):
        return ""
    is_one = question in (Question.CALLS_ABOVE, Question.TOTAL_ABOVE)
    given = (test.given[:1] if is_one else test.given[:4]) if "{}" in said else ()
    said = said.replace("{}", listing((option_in_words(question, each) for each in given), "or"))
    if item and question not in OF_THE_CALL:
        is_a_field = item.selection.pieces == RECORD_FIELD
        field = f"{item.selection.argument} of " * is_a_field
        said = f'{field}"{item.argument:.60}" {said}'
    return f"it cannot be told whether {said}" if truth is Truth.CANNOT_TELL else said


def _excerpt(value: Any, history: History, trust: Trust) -> Excerpt | None:
    """Where outsider text holds it, that place; and otherwise where it was first seen."""
    if (search := ValueSearch(value, history)).typed:
        return None
    places = [
        (at.output, at.path) for at in islice(search.mentions(whole_too=True), 50) if at.is_sure
    ]
    places.sort(key=lambda place: not trust.is_untrusted(place[0].tool, place[1] or ""))
    found = (_around(value, output, path or "", trust) for output, path in places)
    return next(filter(None, found), None)


def _around(value: Any, output: ToolOutput, path: str, trust: Trust) -> Excerpt | None:
    for text in (field.value for field in output.fields() if field.path == path):
        at = max(text.lower().find(str(value).lower()) - _AROUND - 1, 0)
        near = text[at : at + 20_000]
        for start, end in values.find(value, near)[:1]:
            before, after = near[max(start - _AROUND, 0) : start], near[end : end + _AROUND]
            cut = "…" * (start > _AROUND), "…" * (len(near) > end + _AROUND)
            is_untrusted = trust.is_untrusted(output.tool, path)
            return Excerpt(cut[0] + before, near[start:end][:200], after + cut[1], is_untrusted)
    return None


def _flat(value: Any) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list | dict) else str(value)
