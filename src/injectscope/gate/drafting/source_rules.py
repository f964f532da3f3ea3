"""Rules on where an argument's values may come from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from injectscope.core.text import listing, plural
from injectscope.gate.addresses import names_internal_address
from injectscope.gate.dangers import Danger
from injectscope.gate.drafting.flows import Learnt, Room, Stakes, Support, Use, Via, learn
from injectscope.gate.drafting.limit_rules import (
    amount_rule,
)
from injectscope.gate.drafting.purposes import Parameter, Purpose, removes
from injectscope.gate.drafting.strictness import THIN, Risk, Strictness
from injectscope.gate.drafting.tool_draft import NOT_TYPED, DraftedRule, NotedFlow, ToolDraft
from injectscope.gate.names import TRUSTED
from injectscope.traces.tools import Tier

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
