"""From a rule as it is written to the tree that is evaluated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from injectscope.gate.decisions import Action
from injectscope.gate.expressions import (
    ANY_ARGUMENT,
    NEVER,
    RECORD_FIELD,
    All,
    AnyOf,
    Each,
    Expression,
    Not,
    Question,
    Selection,
    Test,
    Truth,
    nodes,
)
from injectscope.gate.names import TRUSTED, tools_in
from injectscope.gate.origins import Origin
from injectscope.gate.rules import Condition, FieldBound, Rule

KEYS: dict[Question, tuple[str, str | None]] = {
    # The quick ones first, since the first no ends an evaluation.
    Question.DANGER: ("danger", None),
    Question.DOES: ("does", None),
    Question.MATCHES: ("matches", None),
    Question.ABOVE: ("above", "at_most"),
    Question.PATH_IN: ("path_in", "path_not_in"),
    Question.PATH_IS: ("path_is", None),
    Question.DOMAIN_IN: ("domain_in", "domain_not_in"),
    Question.ONE_OF: ("one_of", "none_of"),
    Question.VOUCHED: ("vouched", "not_vouched"),
    Question.TOTAL_ABOVE: ("total_above", "total_at_most"),
    Question.ORIGIN: ("origin", None),
    Question.TEXT_OF: ("text_of", "not_text_of"),
    Question.FIELD_OF: ("field_of", "not_field_of"),
    Question.FIRST_SEEN_IN: ("first_seen_in", "not_first_seen_in"),
    Question.SAME_AS: ("same_as", None),
    Question.STEERED: ("steered", None),
}
"""The key that asks each question, and the key that asks for its opposite."""
_COPIES = ("cc", "bcc")
"""Left out, these send nothing."""


class CompiledRule(NamedTuple):
    id: str
    action: Action
    reason: str
    expression: Expression
    remedy: str = ""
    is_built_in: bool = False

    def fires_on(self, truth: Truth) -> bool:
        return truth is Truth.YES or (truth is not Truth.NO and self.action is not Action.ALLOW)


class ToolArguments(NamedTuple):
    """What the rest of a policy says about the arguments of the rule's tool."""

    declared: Mapping[str, str] | None = None
    """Each with its type."""
    covered: frozenset[str] = frozenset()
    """Those that a rule tests by name. A deny rule covers none, or adding one could allow more."""

    def may_lack(self, argument: str, is_number: bool) -> bool:
        """A tool may take a missing amount for "all", even where it is declared optional."""
        if self.declared is None:
            return argument.rpartition(".")[2].lower() in _COPIES
        kind = self.declared.get(argument.partition(".")[0])
        return kind is None or (kind.endswith("?") and not is_number)


def compile_rule(rule: Rule, number: int, arguments: ToolArguments) -> CompiledRule:
    id, reason = rule.id or f"rule-{number}", rule.reason or f"Rule {rule.id or number}."
    return CompiledRule(id, rule.action, reason, compile_exception(rule, arguments, None))


def compile_exception(rule: Rule, arguments: ToolArguments, in_hand: str | None) -> Expression:
    """The condition on the argument `in_hand` tests the item in hand, and selects nothing."""
    parts: list[Expression] = [Test(Question.TOOL, rule.tool)]
    if rule.after:
        parts.append(Test(Question.AFTER, rule.after))
    if rule.calls and rule.calls.above is not None:
        parts.append(Test(Question.CALLS_ABOVE, (rule.calls.above, rule.tool)))
    if rule.calls and rule.calls.at_most is not None:
        parts.append(Not(Test(Question.CALLS_ABOVE, (rule.calls.at_most, rule.tool))))

    def each_of(when: Mapping[str, Condition]) -> Iterator[Expression]:
        # Numbers first: one that is malformed denies the call, whatever the others hold.
        for name, condition in sorted(when.items(), key=lambda pair: not pair[1].bounds):
            if name == in_hand and condition.each == "item" and condition.present is not False:
                yield _item(condition, rule.tool, True)
            else:
                yield _argument(rule, name, condition, arguments)

    parts += each_of(rule.when)
    if rule.any:
        parts.append(AnyOf(tuple(All(tuple(each_of(when))) for when in rule.any)))
    return All(tuple(parts))


def arguments_named(rule: Rule) -> set[str]:
    bounds = (bound for _, condition in rule.tested() for bound in condition.bounds)
    keys = {b.argument for b in bounds if isinstance(b, FieldBound) and b.argument}
    return {*(name for name, _ in rule.tested()), *keys} - {ANY_ARGUMENT}


def _argument(rule: Rule, name: str, condition: Condition, arguments: ToolArguments) -> Each:
    """To allow, every item must pass. To ask or deny, one is enough, and so is a missing one."""
    allows, is_number = rule.action is Action.ALLOW, bool(condition.bounds)
    is_one_value = name != ANY_ARGUMENT and condition.each == "item"
    others = arguments_named(rule) | arguments.covered if name != ANY_ARGUMENT else set()
    selection = Selection(
        name,
        condition.each,
        frozenset((*condition.besides, *others)),
        _twins(condition) if is_one_value and not rule.lifts else None,
        is_number,
    )
    if condition.present is False:
        return Each(selection, NEVER, allows, Truth.YES)
    is_expected = is_one_value and not condition.present and rule.tool != ("*",)
    if_missing = Truth.possibly(is_expected and not arguments.may_lack(name, is_number))
    return Each(selection, _item(condition, rule.tool, allows), allows, if_missing)


def _item(condition: Condition, tools: tuple[str, ...], every: bool) -> Expression:
    """`every` is for a record's field that holds several values."""

    def test(question: Question, given: Any) -> Test:
        if question is Question.TOTAL_ABOVE:
            return Test(question, (given, tools))
        return Test(question, given if isinstance(given, tuple) else (given,))

    parts: list[Expression] = []
    for question, (key, opposite) in KEYS.items():
        if (given := getattr(condition, key)) not in (None, ()):
            parts.append(test(question, given))
        if opposite and (given := getattr(condition, opposite)) not in (None, ()):
            parts.append(Not(test(question, given)))
    if condition.whole_field is not None:
        is_whole = Test(Question.FIELD_OF, ("*",))
        parts.append(is_whole if condition.whole_field else Not(is_whole))
    for field, inner in condition.record.items():
        tests = _item(inner, tools, every)
        parts.append(Each(Selection(field, RECORD_FIELD), tests, every, Truth.CANNOT_TELL))
    if condition.any:
        parts.append(AnyOf(tuple(_item(option, tools, every) for option in condition.any)))
    if condition.negated:
        parts.append(Not(_item(condition.negated, tools, not every)))
    return All(tuple(parts))


def _twins(condition: Condition) -> Literal["destination", "amount", "path"] | None:
    if condition.bounds:
        return "amount"
    if condition.path_in or condition.path_not_in or condition.path_is:
        return "path"
    return "destination" if condition.model_fields_set - {"present", "besides", "each"} else None


class Needs(NamedTuple):
    """The text of earlier turns that some trees ask about. Tools are names or globs."""

    typed: bool = False
    outputs_of: frozenset[str] = frozenset()
    amounts_of: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()
    """The arguments of `amounts_of` that are kept whole, such as those that keep totals apart."""

    @classmethod
    def of(cls, trees: Iterable[Expression]) -> Needs:
        return cls.joined(_needs(node) for tree in trees for node in nodes(tree))

    @classmethod
    def joined(cls, several: Iterable[Needs]) -> Needs:
        typed, *sets = zip(cls(), *several, strict=True)
        return cls(any(typed), *(frozenset().union(*each) for each in sets))


EVERYTHING = Needs(True, frozenset("*"))


def _needs(node: Expression) -> Needs:
    match node:
        case Each(Selection(field, pieces)) if pieces == RECORD_FIELD:
            return Needs(outputs_of=frozenset(tools_in(field)))
        case Each(selection):
            return Needs(typed=selection.twins in ("destination", "path"))
        case Test(Question.ORIGIN, given):
            tells_tools_apart = (Origin.TOOL in given) != (Origin.UNKNOWN in given)
            return EVERYTHING if tells_tools_apart else Needs(typed=True)
        case Test(Question.FIELD_OF | Question.TEXT_OF | Question.SAME_AS, given) if (
            TRUSTED not in given
        ):
            return Needs(outputs_of=frozenset(tool for name in given for tool in tools_in(name)))
        case Test(Question.ABOVE | Question.TOTAL_ABOVE, (bound, *summed)):
            is_a_field = isinstance(bound, FieldBound)
            return Needs(
                outputs_of=frozenset(tools_in(bound.field) if is_a_field else ()),
                amounts_of=frozenset(*summed),
                keys=frozenset([bound.argument] if is_a_field and bound.argument else ()),
            )
        case Test(Question.FIELD_OF | Question.TEXT_OF | Question.FIRST_SEEN_IN | Question.STEERED):
            return EVERYTHING
    return Needs()
