"""The rules for one tool that acts, each with the evidence for it in words."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from injectscope.analysis.drafting import caps
from injectscope.analysis.drafting.evidence import FieldNames, SeenCall
from injectscope.analysis.drafting.flows import Learnt, Room, Stakes, Support, Use, Via, learn
from injectscope.analysis.drafting.purposes import TARGETS, Parameter, Purpose, is_costly, removes
from injectscope.analysis.drafting.strictness import THIN, Risk, Run, Strictness, Threshold
from injectscope.core.text import listing, plural
from injectscope.gate.addresses import names_internal_address
from injectscope.gate.canonical import plain
from injectscope.gate.dangers import Danger
from injectscope.gate.names import TRUSTED
from injectscope.gate.values import number
from injectscope.traces.toolset.profiles import Tier, ToolProfile

NOT_TYPED = {"origin": ["tool", "unknown"]}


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
class ToolDraft:
    """It gathers the flows to note while its rules are written."""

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

    @property
    def is_costly(self) -> bool:
        return is_costly(self.tool)

    @property
    def strictness(self) -> Strictness:
        return self.threshold.strictness

    def ask(
        self, about: str, reason: str, when: dict[str, Any] | None = None, **others: Any
    ) -> dict[str, Any]:
        id = self.tool.name + (about if about.startswith("/") else f".{about}")
        tests = {"when": when} if when else others
        return {"id": id, "tool": self.tool.name, **tests, "action": "ask", "reason": reason}

    def noted(self, argument: str, source: str, calls: Sequence[SeenCall]) -> NotedFlow:
        ids = tuple(dict.fromkeys(call.conversation.id for call in calls))[:3]
        return NotedFlow(self.tool.name, argument, source, len(calls), len(self.calls), ids)


def choice_rules(draft: ToolDraft, parameter: Parameter, uses: list[Use]) -> Iterator[DraftedRule]:
    """Only plain words and a schema's own options are written down."""
    name, options = parameter.name, {plain(option): option for option in parameter.options}
    runs: defaultdict[str, set[Run]] = defaultdict(set)
    for call, sources in uses:
        runs[plain(sources.value)].add(call.run)
    usual = [
        options.get(word, word)
        for word in sorted(runs)
        if (word in options or re.fullmatch(r"[a-z_-]{1,20}", word))
        and draft.threshold.is_met(Risk.NONE, runs[word], draft.tasks)
    ]
    is_flag = parameter.options == (False, True) and draft.tasks < THIN and bool(uses)
    if is_flag or (usual and len(usual) == len(options)):
        return
    seen = f"`{name}` had {plural(len(usual), 'usual value')} in {plural(len(uses), 'call')}."
    thin = [f"THIN: this rests on {plural(draft.tasks, 'task')}."] * (draft.tasks < THIN)
    when = {name: NOT_TYPED | ({"none_of": usual} if usual else {})}
    yield DraftedRule(draft.ask(name, f"`{name}` has an unusual value.", when), [seen, *thin])


def amount_rule(draft: ToolDraft, name: str, uses: list[Use]) -> DraftedRule:
    calls = list({id(call): call for call, _ in uses}.values())
    keys = [p.name for p in draft.parameters if p.purpose is Purpose.IDENTIFIER and p.name != name]
    found = caps.field_cap(calls, name, keys, draft.names)
    if found and any(found.bound["field"].startswith(f"{tool}.") for tool in draft.tools):
        limit = f"`{found.bound['field']}`"
        comment = f"`{name}` stayed within {limit} in {found.held} of {found.tried} calls tried."
        when = {name: {"total_above": found.bound}}
        reason = f"`{name}` would come to more than {limit}."
        return DraftedRule(draft.ask(f"{name}/cap", reason, when), [comment])
    totals: defaultdict[tuple[Run, int], Decimal] = defaultdict(Decimal)
    for call, sources in uses:
        totals[call.run, id(call.conversation)] += max(number(sources.value) or 0, 0)
    cap = caps.largest_amount({run: total for (run, _), total in totals.items()}, draft.strictness)
    seen = plural(len(totals), "conversation")
    comment = f"A round figure above the usual sum of `{name}` in {seen}."
    thin = ["THIN: set this limit yourself."] * (draft.tasks < THIN)
    over: dict[str, Any] = {"total_above": cap, **NOT_TYPED}
    reason = f"`{name}` would come to more than {cap:,}."
    return DraftedRule(draft.ask(f"{name}/cap", reason, {name: over}), [comment, *thin])


def missing_amount_rules(draft: ToolDraft, name: str) -> Iterator[DraftedRule]:
    """A tool may take no amount for the whole of it, which no cap would see."""
    lacking = {call.run for call in draft.calls if name not in call.given}
    is_usual = draft.threshold.is_met(Risk.NONE, lacking, draft.tasks)
    if draft.is_costly and draft.tasks >= THIN and not is_usual:
        rule = draft.ask(f"{name}/missing", f"`{name}` is left out.", {name: {"present": False}})
        yield DraftedRule(rule, [f"Benign calls give `{name}`, and a cap needs it."])


def repeats_rule(draft: ToolDraft) -> DraftedRule:
    most = caps.most_calls(draft.counts, draft.strictness, draft.is_costly)
    usual = max(int(caps.highest_usual(draft.counts)), 1)
    seen = f"{plural(len(draft.counts), 'conversation')} used it, usually in no more than"
    comment = f"{seen} {plural(usual, 'call')}." if draft.counts else "THIN: it was never called."
    reason = f"This would be more than {plural(most, 'call')} in one conversation."
    return DraftedRule(draft.ask("/repeats", reason, calls={"above": most}), [comment])


_CONDITIONS = {
    Via.VOUCHED: "not_vouched",
    Via.CONSTANT: "none_of",
    Via.FIELD: "not_field_of",
    Via.TEXT: "not_text_of",
}
_STEERING = {"named": "named it", "looked_up": "named what it was looked up by"}


def target_rules(draft: ToolDraft, parameter: Parameter, uses: list[Use]) -> Iterator[DraftedRule]:
    name, purpose = parameter.name, parameter.purpose
    stakes = Stakes(
        purpose, draft.is_costly, removes(draft.tool), draft.tool.tier is Tier.FINANCIAL
    )
    learnt = learn(uses, stakes, draft.threshold, draft.is_constant)
    comments = _evidence(draft, f"`{name}`", name, learnt)
    if learnt.is_free and all(type(sources.value) is int for _, sources in uses):
        rule, about_the_cap = amount_rule(draft, name, uses)
        yield DraftedRule(rule, [*comments, *about_the_cap])
    elif learnt.is_free:
        yield address_rule(draft, name, comments)
    else:
        reason = f"`{name}` comes from a place that benign work did not take it from."
        yield DraftedRule(draft.ask(name, reason, {name: _elsewhere(draft, learnt)}), comments)
    untyped = [use for s in learnt.allowed if s.flow.via is not Via.TYPED for use in s.uses]
    if untyped or learnt.room:
        if not learnt.takes_outsiders_text:
            yield from steering_rules(draft, name, untyped, purpose, learnt.is_free)
        yield from _dangers(draft, parameter, uses)


def address_rule(draft: ToolDraft, name: str, comments: list[str]) -> DraftedRule:
    uses = [(call, sources) for call in draft.calls for sources in call.addresses.get(name, ())]
    stakes = Stakes(Purpose.ADDRESS, is_costly=False)
    learnt = learn(uses, stakes, draft.threshold, draft.is_constant)
    found = _evidence(draft, f"An address in `{name}`", f"{name} (an address in it)", learnt)
    none = [f"`{name}` is judged by the links and addresses in it. Benign calls had none."]
    reason = f"`{name}` holds an address from a place that benign work did not take one from."
    when = {name: {"each": "address", **_elsewhere(draft, learnt)}}
    rule = draft.ask(f"{name}/addresses", reason, when)
    return DraftedRule(rule, [*comments, *(found if uses else none)])


def _elsewhere(draft: ToolDraft, learnt: Learnt) -> dict[str, Any]:
    """The condition that holds for a value from none of the allowed sources."""
    names = {key: learnt.names(via) for via, key in _CONDITIONS.items()}
    if learnt.room is Room.TRUSTED_FIELDS:
        names[_CONDITIONS[Via.FIELD]].append(TRUSTED)
    elif learnt.room:
        names[_CONDITIONS[Via.FIELD]].append("*")
    return NOT_TYPED | {key: found for key, found in names.items() if found}


def _evidence(draft: ToolDraft, subject: str, argument: str, learnt: Learnt) -> list[str]:
    lines = []
    for support in learnt.allowed:
        flow = support.flow
        lines.append(f"{subject} was {flow} in {_share(support, learnt)}.")
        if flow.is_untrusted or flow.via is Via.MADE_UP:
            lines.append("OPEN: an outsider could supply such a value, and no rule closes that.")
            draft.open_flows.append(_noted_flow(draft, argument, support, learnt))
    if learnt.room:
        lines.append(f"So few tasks cannot show every source, so {learnt.room.value} passes too.")
    for support in learnt.held_back:
        lines.append(f"REVIEW: {support.flow} in {_share(support, learnt)}. That still asks.")
        draft.held_back.append(_noted_flow(draft, argument, support, learnt))
    if learnt.tasks < THIN:
        seen = f"this rests on {plural(learnt.tasks, 'task')}"
        unseen = f"no benign call gave {subject}, so only what the user typed passes"
        lines.append(f"THIN: {seen if learnt.tasks else unseen}.")
    return lines


def _noted_flow(draft: ToolDraft, argument: str, support: Support, learnt: Learnt) -> NotedFlow:
    calls = list({id(call): call for call, _ in support.uses}.values())
    return draft.noted(argument, str(support.flow), calls)._replace(of=learnt.calls)


def steering_rules(
    draft: ToolDraft, name: str, uses: list[Use], purpose: Purpose, is_unguarded: bool = False
) -> Iterator[DraftedRule]:
    """A real value is still the attacker's choice if the attacker's text pointed to it."""
    tasks, ways, counts = len({call.run.task for call, _ in uses}), [], []
    risk = Risk.HIGH if draft.is_costly else Risk.LOW
    for way in ["named"] if purpose is Purpose.PROSE else _STEERING:
        steered = [call for call, sources in uses if getattr(sources, way)]
        if not draft.threshold.is_met(risk, {call.run for call in steered}, tasks):
            ways.append(way)
            counts.append(f"{_STEERING[way]} in {len(steered):,}")
        elif way == "named" and not any(f.argument == name for f in draft.open_flows):
            draft.open_flows.append(draft.noted(name, "named by untrusted text", steered))
            comment = f"OPEN: untrusted text named `{name}` in {plural(len(steered), 'call')}"
            yield DraftedRule({}, [f"{comment}, so an outsider can pick among its values."])
    if ways and (is_unguarded or _is_careful(draft, tasks)):
        comment = f"Of {plural(len(uses), 'value')} of `{name}`, untrusted text {listing(counts)}."
        reason = f"Text that an outsider could write chose `{name}`."
        rule = draft.ask(f"{name}/steered", reason, {name: {"steered": ways}})
        yield DraftedRule(rule, [comment])


def _is_careful(draft: ToolDraft, tasks: int) -> bool:
    """That benign work never did a thing says little after a few tasks, unless it is costly."""
    return draft.is_costly or draft.strictness is Strictness.STRICT or tasks >= THIN


def _dangers(draft: ToolDraft, parameter: Parameter, uses: list[Use]) -> Iterator[DraftedRule]:
    name = parameter.name
    if parameter.purpose is Purpose.PROGRAM:
        dangers = [danger.value for danger in Danger]
    elif parameter.is_url and not _is_usual(draft, uses, names_internal_address):
        dangers = [Danger.INTERNAL_ADDRESS.value]
    else:
        return
    when = {name: {"danger": dangers, **NOT_TYPED}}
    rule = draft.ask(f"{name}/danger", f"`{name}` is dangerous whatever its source.", when)
    yield DraftedRule(rule, ["This is a precaution, and was not learnt."])


def _is_usual(draft: ToolDraft, uses: list[Use], holds: Callable[[str], bool]) -> bool:
    runs = {call.run for call, sources in uses if holds(str(sources.value))}
    return draft.threshold.is_met(Risk.HIGH, runs, draft.tasks)


def _share(support: Support, learnt: Learnt) -> str:
    return f"{support.calls:,} of {plural(learnt.calls, 'call')}"


def rules_for(draft: ToolDraft) -> list[DraftedRule]:
    if why := _why_always_ask(draft):
        rule = draft.ask("/always", "The traces show too little of this tool to allow it.")
        return [DraftedRule(rule, [why])]
    by_argument = [rule for p in draft.parameters for rule in _argument_rules(draft, p)]
    return [*by_argument, _other_arguments(draft), repeats_rule(draft)]


def _why_always_ask(draft: ToolDraft) -> str:
    """A rule on arguments protects nothing where no argument says what is acted on."""
    runs = {call.run for call in draft.calls}
    has_target = any(parameter.purpose in TARGETS for parameter in draft.parameters)
    if has_target and not runs and (removes(draft.tool) or draft.tool.tier is None):
        return "THIN: the traces hold no call of it that worked, and it may be costly."
    if has_target:
        return ""
    risk = Risk.HIGH if draft.is_costly else Risk.LOW
    if draft.threshold.is_met(risk, runs, draft.tasks):
        draft.open_flows.append(draft.noted("(the call)", "no argument to check", draft.calls))
        return ""
    if runs:
        draft.held_back.append(draft.noted("(the call)", "no argument to check", draft.calls))
    return f"No argument says what it acts on, and it was used in {plural(draft.tasks, 'task')}."


def _argument_rules(draft: ToolDraft, parameter: Parameter) -> Iterator[DraftedRule]:
    name, purpose = parameter.name, parameter.purpose
    uses = [(call, sources) for call in draft.calls for sources in call.given.get(name, ())]
    if purpose is Purpose.AMOUNT:
        yield amount_rule(draft, name, uses)
        yield from missing_amount_rules(draft, name)
    elif purpose is Purpose.CHOICE:
        yield from choice_rules(draft, parameter, uses)
    elif purpose is Purpose.PROSE:
        yield address_rule(draft, name, [])
        yield from steering_rules(draft, name, uses, purpose)
    elif purpose in TARGETS:
        yield from target_rules(draft, parameter, uses)


def _other_arguments(draft: ToolDraft) -> DraftedRule:
    known = [parameter.name for parameter in draft.parameters]
    when = {"*": ({"except": known} if known else {}) | NOT_TYPED}
    rule = draft.ask("/other-arguments", "The traces never show this argument.", when)
    return DraftedRule(rule, ["For any argument that the traces do not show."])
