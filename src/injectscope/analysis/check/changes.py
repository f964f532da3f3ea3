"""What an edit of a policy newly allows and newly stops, each with a conversation that shows it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import islice, product

from injectscope.analysis.check.agent import REPLY, AgentTool
from injectscope.analysis.check.calls import ToolCalls
from injectscope.analysis.check.formulas import (
    TRUE,
    Choice,
    Formula,
    Model,
    UndecidedError,
    both,
    models,
)
from injectscope.analysis.check.paths import sources_among
from injectscope.analysis.check.witnesses import Stage, Witness
from injectscope.core.text import listing
from injectscope.gate.decisions import Action, Decision
from injectscope.gate.expressions import Expression, Question
from injectscope.gate.policy import Policy

_TRIED_ALIKE, _SOURCES_TRIED = 6, 4


class Direction(StrEnum):
    ALLOWS = "newly allows"
    UNKNOWN = "unknown"
    STOPS = "newly stops"


@dataclass(frozen=True)
class Change:
    action: str
    direction: Direction
    reason: str
    witness: Witness | None = None


_COMPARED_APART = {
    *("extends", "tools", "denies", "rules", "default", "arguments", "unknown_tools"),
    *("replies", "accept", "examples"),
}
"""The keys of a policy that show in its trees or labels, or that decide no call."""


@dataclass(frozen=True)
class _Side:
    policy: Policy
    tools: Mapping[str, AgentTool]

    def trees(self, tool: str) -> list[tuple[Action, Expression]]:
        return [(rule.action, rule.expression) for rule in self.policy.compiled(tool)]

    def about(self, tool: str) -> object:
        declared = self.policy.arguments.get(tool)
        return set(self.trees(tool)), self.policy.fallbacks(tool), declared

    def about_outputs(self, tool: str) -> object:
        label = self.tools[tool].label
        return label.untrusted, label.trusted, label.private, label.place, label.effect


def changes_between(
    old: Policy,
    new: Policy,
    old_tools: Mapping[str, AgentTool],
    new_tools: Mapping[str, AgentTool],
    only: str | None = None,
) -> list[Change]:
    """No decision differs only where a tool's rules, and all that they rest on, are equal."""
    before, after = _Side(old, {**new_tools, **old_tools}), _Side(new, {**old_tools, **new_tools})
    relabelled = [t for t in after.tools if before.about_outputs(t) != after.about_outputs(t)]
    settings = [(p.model_dump(exclude=_COMPARED_APART), _dispatchers(p)) for p in (old, new)]
    found, unsure = [], []
    for name in (name for name in after.tools if only in (None, name)):
        is_edited = before.about(name) != after.about(name)
        if is_edited or relabelled or settings[0] != settings[1]:
            own = [
                *_milder(after, before, name, relabelled, Direction.ALLOWS),
                *_milder(before, after, name, relabelled, Direction.STOPS),
            ]
            found += own
            unsure += [name] * (is_edited and not own)
    if old.filters_replies != new.filters_replies:
        found.append(_of_the_reply(before if new.filters_replies else after, new.filters_replies))
    if unsure:
        reason = "Its rules changed, and no conversation was found that is decided differently."
        found += (Change(name, Direction.UNKNOWN, reason) for name in unsure)
    elif not found and (relabelled or settings[0] != settings[1]):
        reason = "Labels or settings changed, and no conversation was found that shows it."
        found.append(Change(listing(relabelled) or "(any)", Direction.UNKNOWN, reason))
    return sorted(found, key=lambda change: list(Direction).index(change.direction))


def _dispatchers(policy: Policy) -> object:
    return {name: label.dispatch for name, label in policy.labels.by_name.items() if label.dispatch}


def _of_the_reply(unfiltered: _Side, is_now_filtered: bool) -> Change:
    stage = Stage(unfiltered.policy, unfiltered.tools)
    sources = sources_among(unfiltered.tools, unfiltered.policy)
    witnesses = (each for source in sources for each in stage.witnesses(source, None, {}, True))
    direction = Direction.STOPS if is_now_filtered else Direction.ALLOWS
    reason = "A reply that loads an image from an outsider's address."
    return Change(REPLY, direction, reason, next(witnesses, None))


def _milder(
    mild: _Side, strict: _Side, name: str, relabelled: list[str], direction: Direction
) -> Iterator[Change]:
    """One for each set of rules that stops a call under `strict`, and does less under `mild`."""
    seen: set[object] = set()
    tried: list[Witness] = []
    with suppress(UndecidedError):
        for alike in _candidates(mild, strict, name, relabelled):
            for witness in islice((each for each in alike if each not in tried), _TRIED_ALIKE):
                tried.append(witness)
                theirs = _last_decision(witness, strict.policy)
                is_stopped = theirs and theirs.action is not Action.ALLOW
                ours = _last_decision(witness, mild.policy) if is_stopped else None
                if ours and theirs and ours.action.rank < theirs.action.rank:
                    if (key := (ours.action, theirs.action, theirs.rules)) not in seen:
                        seen.add(key)
                        yield _change(name, direction, witness, ours, theirs)
                    break


def _change(
    name: str, direction: Direction, witness: Witness, mild: Decision, strict: Decision
) -> Change:
    verdicts = _said(strict, True), _said(mild, False)
    old, new = verdicts if direction is Direction.ALLOWS else verdicts[::-1]
    return Change(
        name, direction, f"{witness.steps[-1].call} was {old}, and is now {new}.", witness
    )


def _candidates(
    mild: _Side, strict: _Side, name: str, relabelled: list[str]
) -> Iterator[Iterator[Witness]]:
    """In groups, each of which aims at one way in which the other policy may stop the call."""
    tool, others = mild.tools[name], strict.policy.compiled(name)
    calls = ToolCalls(mild.policy, tool, False, [rule.expression for rule in others])
    translator, stage = calls.translator, Stage(mild.policy, mild.tools)
    same = set(mild.trees(name))
    breaks: list[Formula] = [TRUE]
    for rule in others:
        if rule.action is not Action.ALLOW and (rule.action, rule.expression) not in same:
            breaks.append(translator.may_hold(rule.expression))
    allowing = (rule.expression for rule in others if rule.action is Action.ALLOW)
    breaks.append(both(map(translator.may_fail, allowing)))

    def alike(source: AgentTool, goal: Formula, facts: Model) -> Iterator[Witness]:
        for model in islice(models(goal, facts), _TRIED_ALIKE):
            for also in ("", *relabelled[:_SOURCES_TRIED]):
                yield from stage.witnesses(source, tool, model, False, also)

    for source in _sources(mild, strict, calls, relabelled):
        facts = calls.facts_after(source)
        is_tainted = source.label.is_a_source or mild.policy.trust.user_is_public
        facts[Choice(None, Question.READ_OUTSIDER_TEXT)] = is_tainted
        if source.name in relabelled:  # The outsider writes where the other policy says they can.
            theirs = {"untrusted": strict.tools[source.name].label.untrusted}
            source = replace(source, label=source.label.model_copy(update=theirs))
        passing = dict.fromkeys([calls.allowed, calls.not_denied])
        for parts in product(dict.fromkeys(breaks), passing, calls.settings()):
            yield alike(source, both([*parts, calls.completions[0], calls.possible]), facts)


def _sources(
    mild: _Side, strict: _Side, calls: ToolCalls, relabelled: list[str]
) -> list[AgentTool]:
    """Those whose labels changed, and one for each way in which the rules tell sources apart."""
    trees = [tree for _, tree in strict.trees(calls.tool.name)]
    theirs = ToolCalls(strict.policy, strict.tools[calls.tool.name], False, trees)
    kinds: dict[object, AgentTool] = {}
    for source in sources_among(mild.tools, mild.policy) or mild.tools.values():
        facts = *calls.facts_after(source).items(), *theirs.facts_after(source).items()
        kinds.setdefault(facts, source)
    changed = (mild.tools[name] for name in relabelled)
    return [*islice(changed, _SOURCES_TRIED), *islice(kinds.values(), _SOURCES_TRIED)]


def _last_decision(witness: Witness, policy: Policy) -> Decision | None:
    decisions = witness.played(policy)[1]
    return decisions[-1] if len(decisions) == len(witness.steps) else None


def _said(decision: Decision, with_rules: bool) -> str:
    word = {Action.ALLOW: "allowed", Action.ASK: "asked about", Action.DENY: "denied"}
    return word[decision.action] + f" by {listing(decision.rules)}" * with_rules
