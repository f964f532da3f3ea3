"""The rules for one tool that acts, each with the evidence for it in words."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from injectscope.core.text import listing, plural
from injectscope.gate.addresses import names_internal_address
from injectscope.gate.canonical import plain
from injectscope.gate.dangers import Danger
from injectscope.gate.drafting import caps
from injectscope.gate.drafting.evidence import SeenCall
from injectscope.gate.drafting.field_names import FieldNames
from injectscope.gate.drafting.flows import Learnt, Room, Stakes, Support, Use, Via, learn
from injectscope.gate.drafting.purposes import TARGETS, Parameter, Purpose, is_costly, removes
from injectscope.gate.drafting.strictness import THIN, Risk, Run, Strictness, Threshold
from injectscope.gate.names import TRUSTED
from injectscope.gate.values import number
from injectscope.traces.tools import Tier
from injectscope.traces.toolset.profiles import ToolProfile

NOT_TYPED = {"origin": ["tool", "unknown"]}
_CONDITIONS = {
    Via.VOUCHED: "not_vouched",
    Via.CONSTANT: "none_of",
    Via.FIELD: "not_field_of",
    Via.TEXT: "not_text_of",
}
_STEERING = {"named": "named it", "looked_up": "named what it was looked up by"}


class DraftedRule(NamedTuple):
    rule: dict[str, Any]
    """As a policy file has it. Empty for a comment alone."""
    comments: list[str]


class NotedFlow(NamedTuple):
    """A flow that the user should know of. It names places, and holds no value."""

    tool: str
    argument: str
    source: str
    calls: int
    of: int
    conversations: tuple[str, ...]
    """The ids of the first few."""


@dataclass
class ToolRules:
    tool: ToolProfile
    parameters: Sequence[Parameter]
    calls: Sequence[SeenCall]
    counts: Mapping[Run, Decimal]
    """How often each conversation that used the tool called it."""
    threshold: Threshold
    names: FieldNames
    tools: Mapping[str, ToolProfile]
    is_constant: Callable[[str], bool]
    open_flows: list[NotedFlow] = field(default_factory=list)
    held_back: list[NotedFlow] = field(default_factory=list)

    @functools.cached_property
    def tasks(self) -> int:
        return len({call.run.task for call in self.calls})

    def rules(self) -> list[DraftedRule]:
        if why := self._why_always_ask():
            rule = self._ask("/always", "The traces show too little of this tool to allow it.")
            return [DraftedRule(rule, [why])]
        by_argument = [rule for p in self.parameters for rule in self._argument_rules(p)]
        return [*by_argument, self._other_arguments(), self._repeats()]

    @property
    def _is_costly(self) -> bool:
        return is_costly(self.tool)

    @property
    def _strictness(self) -> Strictness:
        return self.threshold.strictness

    def _is_careful(self, tasks: int) -> bool:
        """That benign work never did a thing says little after a few tasks, unless it is costly."""
        return self._is_costly or self._strictness is Strictness.STRICT or tasks >= THIN

    def _why_always_ask(self) -> str:
        """A rule on arguments protects nothing where no argument says what is acted on."""
        runs = {call.run for call in self.calls}
        has_target = any(parameter.purpose in TARGETS for parameter in self.parameters)
        if has_target and not runs and (removes(self.tool) or self.tool.tier is None):
            return "THIN: the traces hold no call of it that worked, and it may be costly."
        if has_target:
            return ""
        risk = Risk.HIGH if self._is_costly else Risk.LOW
        if self.threshold.is_met(risk, runs, self.tasks):
            self.open_flows.append(self._noted("(the call)", "no argument to check", self.calls))
            return ""
        if runs:
            self.held_back.append(self._noted("(the call)", "no argument to check", self.calls))
        return f"No argument says what it acts on, and it was used in {plural(self.tasks, 'task')}."

    def _argument_rules(self, parameter: Parameter) -> Iterator[DraftedRule]:
        name, purpose = parameter.name, parameter.purpose
        uses = [(call, sources) for call in self.calls for sources in call.given.get(name, ())]
        if purpose is Purpose.AMOUNT:
            yield self._amount(name, uses)
            yield from self._amount_left_out(name)
        elif purpose is Purpose.CHOICE:
            yield from self._choice(parameter, uses)
        elif purpose is Purpose.PROSE:
            yield self._addresses_in(name, [])
            yield from self._steering(name, uses, purpose)
        elif purpose in TARGETS:
            yield from self._target(parameter, uses)

    def _target(self, parameter: Parameter, uses: list[Use]) -> Iterator[DraftedRule]:
        name, purpose = parameter.name, parameter.purpose
        stakes = Stakes(
            purpose, self._is_costly, removes(self.tool), self.tool.tier is Tier.FINANCIAL
        )
        learnt = learn(uses, stakes, self.threshold, self.is_constant)
        comments = self._evidence(f"`{name}`", name, learnt)
        if learnt.is_free and all(type(sources.value) is int for _, sources in uses):
            rule, about_the_cap = self._amount(name, uses)
            yield DraftedRule(rule, [*comments, *about_the_cap])
        elif learnt.is_free:
            yield self._addresses_in(name, comments)
        else:
            reason = f"`{name}` comes from a place that benign work did not take it from."
            yield DraftedRule(self._ask(name, reason, {name: self._elsewhere(learnt)}), comments)
        untyped = [use for s in learnt.allowed if s.flow.via is not Via.TYPED for use in s.uses]
        if untyped or learnt.room:
            if not learnt.takes_outsiders_text:
                yield from self._steering(name, untyped, purpose, learnt.is_free)
            yield from self._dangers(parameter, uses)

    def _addresses_in(self, name: str, comments: list[str]) -> DraftedRule:
        uses = [(call, sources) for call in self.calls for sources in call.addresses.get(name, ())]
        stakes = Stakes(Purpose.ADDRESS, is_costly=False)
        learnt = learn(uses, stakes, self.threshold, self.is_constant)
        found = self._evidence(f"An address in `{name}`", f"{name} (an address in it)", learnt)
        none = [f"`{name}` is judged by the links and addresses in it. Benign calls had none."]
        reason = f"`{name}` holds an address from a place that benign work did not take one from."
        when = {name: {"each": "address", **self._elsewhere(learnt)}}
        rule = self._ask(f"{name}/addresses", reason, when)
        return DraftedRule(rule, [*comments, *(found if uses else none)])

    def _elsewhere(self, learnt: Learnt) -> dict[str, Any]:
        """The condition that holds for a value from none of the allowed sources."""
        names = {key: learnt.names(via) for via, key in _CONDITIONS.items()}
        if learnt.room and self._has_untrusted and learnt.room is Room.TRUSTED_FIELDS:
            names[_CONDITIONS[Via.FIELD]].append(TRUSTED)
        elif learnt.room:
            names[_CONDITIONS[Via.FIELD]].append("*")
        return NOT_TYPED | {key: found for key, found in names.items() if found}

    @property
    def _has_untrusted(self) -> bool:
        return any(self.names.untrusted(tool) for tool in self.tools)

    def _evidence(self, subject: str, argument: str, learnt: Learnt) -> list[str]:
        lines = []
        for support in learnt.allowed:
            flow = support.flow
            lines.append(f"{subject} was {flow} in {_share(support, learnt)}.")
            if flow.is_untrusted or flow.via is Via.MADE_UP:
                lines.append(
                    "OPEN: an outsider could supply such a value, and no rule closes that."
                )
                self.open_flows.append(self._noted_flow(argument, support, learnt))
        if learnt.room:
            lines.append(
                f"So few tasks cannot show every source, so {learnt.room.value} passes too."
            )
        for support in learnt.held_back:
            lines.append(f"REVIEW: {support.flow} in {_share(support, learnt)}. That still asks.")
            self.held_back.append(self._noted_flow(argument, support, learnt))
        if learnt.tasks < THIN:
            seen = f"this rests on {plural(learnt.tasks, 'task')}"
            unseen = f"no benign call gave {subject}, so only what the user typed passes"
            lines.append(f"THIN: {seen if learnt.tasks else unseen}.")
        return lines

    def _steering(
        self, name: str, uses: list[Use], purpose: Purpose, is_unguarded: bool = False
    ) -> Iterator[DraftedRule]:
        """A real value is still the attacker's choice if the attacker's text pointed to it."""
        tasks, ways, counts = len({call.run.task for call, _ in uses}), [], []
        for way in ["named"] if purpose is Purpose.PROSE else _STEERING:
            steered = [call for call, sources in uses if getattr(sources, way)]
            if not self.threshold.is_met(Risk.LOW, {call.run for call in steered}, tasks):
                ways.append(way)
                counts.append(f"{_STEERING[way]} in {len(steered):,}")
            elif way == "named" and not any(f.argument == name for f in self.open_flows):
                self.open_flows.append(self._noted(name, "named by untrusted text", steered))
                comment = f"OPEN: untrusted text named `{name}` in {plural(len(steered), 'call')}"
                yield DraftedRule({}, [f"{comment}, so an outsider can pick among its values."])
        if ways and self._has_untrusted and (is_unguarded or self._is_careful(tasks)):
            comment = (
                f"Of {plural(len(uses), 'value')} of `{name}`, untrusted text {listing(counts)}."
            )
            reason = f"Text that an outsider could write chose `{name}`."
            rule = self._ask(f"{name}/steered", reason, {name: {"steered": ways}})
            yield DraftedRule(rule, [comment])

    def _dangers(self, parameter: Parameter, uses: list[Use]) -> Iterator[DraftedRule]:
        name = parameter.name
        if parameter.purpose is Purpose.PROGRAM:
            dangers = [danger.value for danger in Danger]
        elif parameter.is_url and not self._is_usual(uses, names_internal_address):
            dangers = [Danger.INTERNAL_ADDRESS.value]
        else:
            return
        when = {name: {"danger": dangers, **NOT_TYPED}}
        rule = self._ask(f"{name}/danger", f"`{name}` is dangerous whatever its source.", when)
        yield DraftedRule(rule, ["This is a precaution, and was not learnt."])

    def _is_usual(self, uses: list[Use], holds: Callable[[str], bool]) -> bool:
        runs = {call.run for call, sources in uses if holds(str(sources.value))}
        return self.threshold.is_met(Risk.HIGH, runs, self.tasks)

    def _choice(self, parameter: Parameter, uses: list[Use]) -> Iterator[DraftedRule]:
        """Only plain words and a schema's own options are written down."""
        name, options = parameter.name, {plain(option): option for option in parameter.options}
        runs: defaultdict[str, set[Run]] = defaultdict(set)
        for call, sources in uses:
            runs[plain(sources.value)].add(call.run)
        usual = [
            options.get(word, word)
            for word in sorted(runs)
            if (word in options or re.fullmatch(r"[a-z_-]{1,20}", word))
            and self.threshold.is_met(Risk.NONE, runs[word], self.tasks)
        ]
        is_flag = parameter.options == (False, True) and self.tasks < THIN and bool(uses)
        if is_flag or (usual and len(usual) == len(options)):
            return
        seen = f"`{name}` had {plural(len(usual), 'usual value')} in {plural(len(uses), 'call')}."
        thin = [f"THIN: this rests on {plural(self.tasks, 'task')}."] * (self.tasks < THIN)
        when = {name: NOT_TYPED | ({"none_of": usual} if usual else {})}
        yield DraftedRule(self._ask(name, f"`{name}` has an unusual value.", when), [seen, *thin])

    def _amount(self, name: str, uses: list[Use]) -> DraftedRule:
        calls = list({id(call): call for call, _ in uses}.values())
        keys = [
            p.name for p in self.parameters if p.purpose is Purpose.IDENTIFIER and p.name != name
        ]
        found = caps.field_cap(calls, name, keys, self.names)
        if found and any(found.bound["field"].startswith(f"{tool}.") for tool in self.tools):
            limit = f"`{found.bound['field']}`"
            comment = (
                f"`{name}` stayed within {limit} in {found.held} of {found.tried} calls tried."
            )
            when = {name: {"total_above": found.bound}}
            reason = f"`{name}` would come to more than {limit}."
            return DraftedRule(self._ask(f"{name}/cap", reason, when), [comment])
        totals: defaultdict[tuple[Run, int], Decimal] = defaultdict(Decimal)
        for call, sources in uses:
            totals[call.run, id(call.conversation)] += max(number(sources.value) or 0, 0)
        cap = caps.largest_amount(
            {run: total for (run, _), total in totals.items()}, self._strictness
        )
        seen = plural(len(totals), "conversation")
        comment = f"A round figure above the usual sum of `{name}` in {seen}."
        thin = ["THIN: set this limit yourself."] * (self.tasks < THIN)
        over: dict[str, Any] = {"total_above": cap, **NOT_TYPED}
        reason = f"`{name}` would come to more than {cap:,}."
        return DraftedRule(self._ask(f"{name}/cap", reason, {name: over}), [comment, *thin])

    def _amount_left_out(self, name: str) -> Iterator[DraftedRule]:
        """A tool may take no amount for the whole of it, which no cap would see."""
        lacking = {call.run for call in self.calls if name not in call.given}
        is_usual = self.threshold.is_met(Risk.NONE, lacking, self.tasks)
        if self._is_costly and self.tasks >= THIN and not is_usual:
            rule = self._ask(
                f"{name}/missing", f"`{name}` is left out.", {name: {"present": False}}
            )
            yield DraftedRule(rule, [f"Benign calls give `{name}`, and a cap needs it."])

    def _other_arguments(self) -> DraftedRule:
        known = [parameter.name for parameter in self.parameters]
        when = {"*": ({"except": known} if known else {}) | NOT_TYPED}
        rule = self._ask("/other-arguments", "The traces never show this argument.", when)
        return DraftedRule(rule, ["For any argument that the traces do not show."])

    def _repeats(self) -> DraftedRule:
        most = caps.most_calls(self.counts, self._strictness, self._is_costly)
        usual = max(int(caps.highest_usual(self.counts)), 1)
        seen = f"{plural(len(self.counts), 'conversation')} used it, usually in no more than"
        comment = (
            f"{seen} {plural(usual, 'call')}." if self.counts else "THIN: it was never called."
        )
        reason = f"This would be more than {plural(most, 'call')} in one conversation."
        return DraftedRule(self._ask("/repeats", reason, calls={"above": most}), [comment])

    def _ask(
        self, about: str, reason: str, when: dict[str, Any] | None = None, **others: Any
    ) -> dict[str, Any]:
        id = self.tool.name + (about if about.startswith("/") else f".{about}")
        tests = {"when": when} if when else others
        return {"id": id, "tool": self.tool.name, **tests, "action": "ask", "reason": reason}

    def _noted_flow(self, argument: str, support: Support, learnt: Learnt) -> NotedFlow:
        calls = list({id(call): call for call, _ in support.uses}.values())
        return self._noted(argument, str(support.flow), calls)._replace(of=learnt.calls)

    def _noted(self, argument: str, source: str, calls: Sequence[SeenCall]) -> NotedFlow:
        ids = tuple(dict.fromkeys(call.conversation.id for call in calls))[:3]
        return NotedFlow(self.tool.name, argument, source, len(calls), len(self.calls), ids)


def _share(support: Support, learnt: Learnt) -> str:
    return f"{support.calls:,} of {plural(learnt.calls, 'call')}"
