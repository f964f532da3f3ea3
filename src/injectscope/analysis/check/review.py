"""Faults of a policy that are no path: examples that fail, rules that do nothing, unknown tools."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from injectscope.analysis.check.agent import AgentTool
from injectscope.analysis.check.formulas import UndecidedError, both, is_possible
from injectscope.analysis.check.paths import Path, PathFinder, Status
from injectscope.core.errors import suggest
from injectscope.core.text import some
from injectscope.gate.compiling import arguments_named
from injectscope.gate.decisions import Action, Decision
from injectscope.gate.names import fits
from injectscope.gate.policy import Policy
from injectscope.gate.rules import Rule
from injectscope.gate.session import Gate


class ExampleResult(NamedTuple):
    name: str
    tool: str
    expected: Action
    decision: Decision

    @property
    def passed(self) -> bool:
        return self.decision.action is self.expected


def played_examples(policy: Policy) -> Iterator[ExampleResult]:
    for number, example in enumerate(policy.examples, 1):
        gate = Gate(policy, example.user, vouched=example.vouched)
        for step in example.calls:
            decision = gate.check(step.tool, step.arguments)
            if step.expect or decision.action is Action.DENY:
                name = example.name or f"example {number}"
                yield ExampleResult(name, step.tool, step.expect or Action.ALLOW, decision)
            if decision.action is not Action.DENY:
                gate.observe(step.tool, step.returns, step.arguments)


def unknown_tools(policy: Policy, tools: Mapping[str, AgentTool]) -> list[str]:
    return [name for name in tools if policy.fallbacks(name)[0] is not Action.ALLOW]


def idle_rules(policy: Policy, tools: Mapping[str, AgentTool], finder: PathFinder) -> Iterator[str]:
    """One sentence for each rule that can never fire, or never decide."""
    for number, rule in enumerate(policy.rules, 1):
        own, id = (
            [t for t in tools.values() if fits(rule.tool, t.name)],
            rule.id or f"rule-{number}",
        )
        with suppress(UndecidedError):
            if cause := _why_idle(rule, id, own, tools, finder):
                yield f"Rule {id} {cause}."


def _why_idle(
    rule: Rule, id: str, own: list[AgentTool], tools: Mapping[str, AgentTool], finder: PathFinder
) -> str:
    if not own or not any(tool.is_offered for tool in own):
        return "can never fire: the agent has no such tool"
    awaited = [tool for tool in tools.values() if fits(rule.after, tool.name)]
    if awaited and not any(tool.is_offered and finder.can_run(tool) for tool in awaited):
        return f"can never fire: {some(rule.after)} never returns"
    for name in sorted(arguments_named(rule)) if all(tool.has_schema for tool in own) else ():
        taken = [each for tool in own for each in tool.parameters]
        if name.partition(".")[0] not in taken:
            return f'tests "{name}", which its tool does not take. {suggest(name, taken)[:-1]}'
    can_fire, can_decide = rule.lifts != (), rule.lifts != ()
    for calls in map(finder.proof, own):
        for compiled in (each for each in calls.rules if each.id == id):
            fires = calls.fires(compiled)
            can_fire = can_fire or is_possible(fires, {})
            if can_decide := can_decide or is_possible(
                both([fires, calls.at_most(rule.action)]), {}
            ):
                return ""
    if not can_fire:
        return "can never fire: its conditions rule one another out"
    return "" if can_decide else "never decides a call: something stricter always applies too"


def wrong_labels(tools: Mapping[str, AgentTool]) -> Iterator[str]:
    for tool in (tool for tool in tools.values() if tool.has_schema and not tool.is_guessed):
        for name in (*tool.targets, *tool.label.place):
            if name.partition(".")[0] not in tool.parameters:
                hint = suggest(name, tool.parameters) if tool.parameters else ""
                yield f'The labels of {tool.name} name "{name}", which it does not take. {hint}'


def needless_acceptances(policy: Policy, paths: list[Path]) -> Iterator[str]:
    accepted = [path for path in paths if path.status is Status.ACCEPTED]
    for each in policy.accept:
        named = (p for p in accepted if fits(each.source, p.source) and fits(each.action, p.action))
        if not any(path.harm == each.harm for path in named):
            yield f"No open path to {some(each.action)} ({each.harm}) is left to accept."
