"""From benign conversations to a policy's text."""

from __future__ import annotations

import functools
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import yaml

from injectscope.analysis.drafting.evidence import (
    Evidence,
    FieldNames,
    SeenCall,
    gather,
    is_writable,
)
from injectscope.analysis.drafting.purposes import Parameter, declared_arguments, parameters_of
from injectscope.analysis.drafting.strictness import Run, Strictness, Threshold
from injectscope.analysis.drafting.tool_rules import DraftedRule, NotedFlow, ToolDraft, rules_for
from injectscope.core.conversation import Conversation
from injectscope.core.text import plural, printable
from injectscope.gate.canonical import plain
from injectscope.gate.misspellings import NOT_TOOLS
from injectscope.gate.policy import Policy
from injectscope.traces.toolset.corrections import Toolset

_WIDTH = 100
_ALL_CUSTOMERS, _FEWEST_CUSTOMERS = 0.9, 5
_LEGEND = (
    "Every call that benign work did not make asks a person. Edit this file freely. "
    "OPEN marks a flow that benign work needs and an outsider could use. "
    "REVIEW marks one that was too rare to allow. THIN marks weak evidence."
)


@dataclass(frozen=True)
class Draft:
    text: str
    policy: Policy
    open_flows: tuple[NotedFlow, ...]
    held_back: tuple[NotedFlow, ...]
    tasks: dict[str, int]
    """By tool that acts, how many tasks used it."""


class Drafter:
    """Reads the conversations once. It then drafts from any part of them, at any strictness."""

    def __init__(self, conversations: Sequence[Conversation], toolset: Toolset) -> None:
        self._toolset, self._names = toolset, FieldNames(conversations, toolset)
        self._parameters = {
            name: parameters_of(tool, toolset.samples[name])
            for name, tool in toolset.profiles.items()
            if tool.acts
        }
        self._evidence = [gather(c, self._parameters, self._names) for c in conversations]

    def draft(
        self, strictness: Strictness = Strictness.BALANCED, without: Collection[int] = ()
    ) -> Draft:
        """`without` has the positions of conversations to learn nothing from."""
        evidence = [each for n, each in enumerate(self._evidence) if n not in without]
        parts = list(self._tool_drafts(evidence, strictness))
        tools = _tools_in(evidence)
        untrusted = [field for tool in tools for field in self._names.untrusted(tool)]
        untrusted += NOT_TOOLS
        sections = [(d, rules_for(d)) for d in parts]
        source = f"Drafted by injectscope from {plural(len(evidence), 'benign conversation')}"
        lines = [
            *_comment(f"{source}, at the setting {strictness}. {_LEGEND}"),
            *_yaml({"tools": tools} if tools else {}),
            *_yaml({"unknown_tools": "ask"}),
            *_comment(
                "Fields that an outsider could write. These are guesses: add any that are missing."
            ),
            *_yaml({"untrusted": untrusted}),
            "rules:" if tools else "rules: []",
            *_rule_lines(_allow(tools)),
            *(line for part, rules in sections for line in _section(part, rules)),
        ]
        text = "\n".join(lines) + "\n"
        return Draft(
            text,
            Policy.model_validate(yaml.load(text, yaml.CSafeLoader)),
            tuple(flow for d in parts for flow in d.open_flows),
            tuple(flow for d in parts for flow in d.held_back),
            {d.tool.name: d.tasks for d in parts},
        )

    def _tool_drafts(self, evidence: list[Evidence], strictness: Strictness) -> Iterator[ToolDraft]:
        calls: defaultdict[str, list[SeenCall]] = defaultdict(list)
        counts: defaultdict[str, dict[Run, Decimal]] = defaultdict(dict)
        for each in evidence:
            for call in each.calls:
                calls[call.call.tool].append(call)
            for name, count in each.counts.items():
                counts[name][each.run] = Decimal(count)
        threshold = Threshold(strictness, len({each.run.task for each in evidence}))
        tools = {name: self._toolset.profiles[name] for name in _tools_in(evidence)}
        is_constant = functools.partial(_is_constant, _instructions(evidence))
        for name, tool in tools.items():
            if tool.acts:
                parameters = self._known_parameters(name, calls[name])
                yield ToolDraft(
                    tool, parameters, calls[name], counts[name], threshold, self._names, tools,
                    functools.cache(is_constant),
                )  # fmt: skip

    def _known_parameters(self, tool: str, calls: list[SeenCall]) -> list[Parameter]:
        """A key that one task gave may be a customer's own, so its name is not written down."""
        tasks: defaultdict[str, set[str]] = defaultdict(set)
        for call in calls:
            for name in call.given:
                tasks[name].add(call.run.task)
        declared = declared_arguments(self._toolset.samples[tool])
        return [
            parameter
            for parameter in self._parameters[tool]
            if parameter.name in declared or len(tasks[parameter.name]) > ("." in parameter.name)
        ]


def _tools_in(evidence: Sequence[Evidence]) -> list[str]:
    called = {tool for each in evidence for tool in each.counts}
    declared = {schema.name for each in evidence for schema in each.conversation.tools}
    return sorted(filter(is_writable, called | declared))


def _instructions(evidence: Sequence[Evidence]) -> Counter[str]:
    by_task = {each.run.task: each.conversation.instructions for each in evidence}
    return Counter({plain(text): count for text, count in Counter(by_task.values()).items()})


def _is_constant(instructions: Counter[str], value: str) -> bool:
    """Whether nearly all instructions hold it. One customer's value is in that customer's alone."""
    tasks, wanted = instructions.total(), plain(value)
    if tasks < _FEWEST_CUSTOMERS or len(wanted) < 3 or "*" in wanted:
        return False
    missing = 0
    for text, count in instructions.items():
        if wanted not in text or not re.search(rf"(?<![\w.@]){re.escape(wanted)}(?!\.?\w|@)", text):
            missing += count
            if missing > (1 - _ALL_CUSTOMERS) * tasks:
                return False
    return True


def _allow(tools: list[str]) -> DraftedRule:
    if not tools:
        return DraftedRule({}, [])
    comment = "A known tool runs unless a rule below asks. Those without a rule only read."
    return DraftedRule({"id": "known-tools", "tool": tools, "action": "allow"}, [comment])


def _section(part: ToolDraft, rules: list[DraftedRule]) -> Iterator[str]:
    tool = part.tool
    kind = "fetches" if tool.fetches else (tool.tier or "not placed").replace("_", " ")
    used = f"{plural(len(part.calls), 'call')} in {plural(part.tasks, 'task')}"
    yield from ("", f"  # ---- {tool.name} ({kind}): {used}")
    for rule in rules:
        yield from _rule_lines(rule)


def _rule_lines(drafted: DraftedRule) -> Iterator[str]:
    for comment in drafted.comments:
        yield from _comment(comment, "  ")
    if drafted.rule:
        yield from (f"  {line}" for line in _yaml([drafted.rule]))


def _comment(text: str, indent: str = "") -> list[str]:
    start = f"{indent}# "
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=start,
        subsequent_indent=start,
        break_on_hyphens=False,
    )


class _Dumper(yaml.SafeDumper):
    """Lists of names go on one line, and nothing is an alias."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_flat = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_flat)


_Dumper.add_representer(list, _Dumper.represent_list)


def _yaml(data: Any) -> list[str]:
    written = yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, width=_WIDTH - 20, allow_unicode=True
    )
    return written.splitlines() if data else []
