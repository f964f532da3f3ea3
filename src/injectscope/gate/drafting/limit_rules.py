"""Rules on how much, how often, and which of a few choices."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from injectscope.core.text import plural
from injectscope.gate.canonical import plain
from injectscope.gate.drafting import caps
from injectscope.gate.drafting.flows import Use
from injectscope.gate.drafting.purposes import Parameter, Purpose
from injectscope.gate.drafting.strictness import THIN, Risk, Run
from injectscope.gate.drafting.tool_draft import NOT_TYPED, DraftedRule, ToolDraft
from injectscope.gate.values import number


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
