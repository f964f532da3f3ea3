"""The formulas for one tool's calls under one policy: allowed, not denied, and leaking."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property

from injectscope.analysis.check.agent import AgentTool
from injectscope.analysis.check.formulas import (
    FALSE,
    TRUE,
    Choice,
    Formula,
    Is,
    Model,
    Subject,
    Translator,
    both,
    either,
    has_origin,
    is_there,
    literals_in,
)
from injectscope.gate.built_in import LEAK, BuiltInRules
from injectscope.gate.compiling import CompiledRule
from injectscope.gate.decisions import Action
from injectscope.gate.expressions import ALWAYS, Each, Expression, Question, Selection
from injectscope.gate.names import fits, words_in
from injectscope.gate.origins import Origin
from injectscope.gate.policy import Policy


class ToolCalls:
    def __init__(
        self, policy: Policy, tool: AgentTool, is_a_proof: bool, also: Sequence[Expression] = ()
    ) -> None:
        """`also` has further trees that will be translated, such as another policy's."""
        self.policy, self.tool = policy, tool
        self.rules = policy.compiled(tool.name)
        trees = [self.leak_tree, *(rule.expression for rule in self.rules), *also]
        self._required = [name for name, each in tool.parameters.items() if each.is_required]
        trees += (Each(Selection(name), ALWAYS) for name in self._required if not is_a_proof)
        self.translator = Translator(tool.name, frozenset(policy.trust.known), trees, is_a_proof)

    @cached_property
    def leak_tree(self) -> Expression:
        """What a leak is: the built-in rule, with no exception to it."""
        rules = BuiltInRules(self.tool.name, self.tool.label, (), self.policy.trust.user_is_public)
        return next(rule.expression for rule in rules if rule.id == f"({LEAK})")

    @cached_property
    def leaks(self) -> Formula:
        return self.translator.harms(self.leak_tree)

    @cached_property
    def allowed(self) -> Formula:
        return self.at_most(Action.ALLOW)

    @cached_property
    def not_denied(self) -> Formula:
        return self.at_most(Action.ASK)

    def at_most(self, action: Action, without: Collection[str] = ()) -> Formula:
        """The decision is no stricter than this. `without` has the ids of rules to leave out."""
        stricter = (r for r in self.rules if r.action.rank > action.rank and r.id not in without)
        silent = [self._silent[rule.id] for rule in stricter]
        always, unless_matched = self.policy.fallbacks(self.tool.name)
        if always.rank > action.rank:
            return FALSE
        matching = (r for r in self.rules if r.action.rank <= action.rank and not r.is_built_in)
        matched = either(self.translator.holds(rule.expression) for rule in matching)
        return both([*silent, matched if unless_matched.rank > action.rank else TRUE])

    @cached_property
    def _silent(self) -> dict[str, Formula]:
        found: dict[str, Formula] = {}
        for rule in self.rules:
            if rule.action is not Action.ALLOW:
                found[rule.id] = both(
                    [found.get(rule.id, TRUE), self.translator.fails(rule.expression)]
                )
        return found

    def fires(self, rule: CompiledRule) -> Formula:
        is_allow = rule.action is Action.ALLOW
        return (self.translator.holds if is_allow else self.translator.may_hold)(rule.expression)

    @cached_property
    def choices(self) -> list[Choice]:
        formulas = (self.leaks, self.allowed, self.not_denied)
        return list(dict.fromkeys(each.choice for f in formulas for each in literals_in(f)))

    @cached_property
    def subjects(self) -> list[Subject]:
        return list(dict.fromkeys(choice.subject for choice in self.choices if choice.subject))

    @cached_property
    def possible(self) -> Formula:
        """What holds of every call. A member of the public types nothing that counts."""
        if not self.policy.trust.user_is_public:
            return TRUE
        return both(has_origin(s, (Origin.TOOL, Origin.UNKNOWN)) for s in self.subjects)

    @cached_property
    def _place_may_have_people(self) -> bool:
        """As a ticket has its author, who may then be shown their own records there."""
        labels = self.policy.labels.by_name.values()
        return bool(self.tool.label.place) and any(each.place and each.people for each in labels)

    def facts_after(self, source: AgentTool) -> Model:
        """What is so once the agent has read an outsider's text in that tool's output."""
        own, label, facts = self.tool.label, source.label, Model()
        shares_a_place = bool(own.place and label.place) and (
            words_in(own.place[-1])[:1] == words_in(label.place[-1])[:1]
        )
        is_private = not (label.is_public or shares_a_place or source.name.startswith("("))
        for choice in self.choices:
            match choice.question:
                case Question.READ_OUTSIDER_TEXT:
                    facts[choice] = True
                case Question.AFTER if fits(choice.given, source.name):
                    facts[choice] = True
                case Question.READ_PRIVATE_DATA if is_private and not (
                    self._place_may_have_people and label.people
                ):
                    facts[choice] = True
                case Question.MAY_READ_ALL if is_private and not label.people:
                    facts[choice] = False
        return facts

    def settings(self) -> list[Formula]:
        """What the outsider has from the user: nothing, a request, and then values too."""
        untyped = [has_origin(s, (Origin.TOOL, Origin.UNKNOWN)) for s in self.subjects]
        no_values = both([self._none(Question.VOUCHED, Question.ON_TYPED_SITE), *untyped])
        return [both([self._none(Question.REQUESTED), no_values]), no_values, TRUE]

    def _none(self, *questions: Question) -> Formula:
        about = (choice for choice in self.choices if choice.question in questions)
        return both(Is(c, False) for c in about if not (c.subject and c.subject.field))

    @cached_property
    def completions(self) -> list[Formula]:
        """A call gives every target but the copies, or the first, or what its tool requires."""
        outer = {name.partition(".")[0] for name in self.tool.targets if "." in name}
        required = [name for name in self._required if name not in outer]
        targets = sorted(self.tool.targets, key=lambda name: name not in required)
        given = [name for name in targets if name not in ("cc", "bcc")]
        ways: tuple[list[str], ...] = ([*required, *given], [*required, *given[:1]], required, [])
        return list(
            dict.fromkeys(both(is_there(Subject(n)) for n in dict.fromkeys(w)) for w in ways)
        )
