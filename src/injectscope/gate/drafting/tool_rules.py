"""The rules for one tool that acts, each with the evidence for it in words."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.text import plural
from injectscope.gate.drafting.limit_rules import (
    amount_rule,
    choice_rules,
    missing_amount_rules,
    repeats_rule,
)
from injectscope.gate.drafting.purposes import TARGETS, Parameter, Purpose, removes
from injectscope.gate.drafting.source_rules import address_rule, steering_rules, target_rules
from injectscope.gate.drafting.strictness import Risk
from injectscope.gate.drafting.tool_draft import NOT_TYPED, DraftedRule, ToolDraft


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
