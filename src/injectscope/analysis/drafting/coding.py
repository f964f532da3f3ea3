"""A coding agent's draft: the shipped policy, with labels for a team's usual commands."""

from __future__ import annotations

import functools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from injectscope.analysis.drafting import text
from injectscope.analysis.drafting.drafter import Draft, Drafter, PartialDraft
from injectscope.analysis.drafting.evidence import run_of
from injectscope.analysis.drafting.exceptions import Earned
from injectscope.analysis.drafting.strictness import Risk, Run, Strictness, Threshold
from injectscope.core.conversation import Conversation
from injectscope.gate.policy import Policy
from injectscope.traces.toolset.corrections import Toolset

BASE = "coding-agent"
_PLAIN_WORD, _PLAIN_FLAG = (
    re.compile(r"[a-z][a-z_:-]{0,30}"),
    re.compile(r"--?[a-zA-Z][a-z-]{0,30}"),
)
_MAY_DO_HARM = re.compile(
    r"push|deploy|publish|release|ship|send|mail|post|upload|sync|share|apply|migrate|prod|login"
    r"|delete|destroy|remove|drop|reset|purge|prune|wipe|clean|force|token|secret|key|env|shell|repl"
)
_NOTE = (
    "# Usual commands pass with just these flags. Remove `fetch` from each that prints no\n"
    "# outsider text, and the whole line of any that can send or destroy.\n"
)


@functools.cache
def _base() -> Policy:
    return Policy.load(BASE)


def drafter_for(conversations: Sequence[Conversation], toolset: Toolset) -> Drafter:
    return (CodingDrafter if shipped_labels(conversations) else Drafter)(conversations, toolset)


def shipped_labels(conversations: Sequence[Conversation]) -> Policy | None:
    """Of a coding agent's own tools. It runs commands, and most of its calls are to those."""
    labels = {tool: label for tool, label in _base().labels.by_name.items() if tool != "*"}
    tools = [entry.call.tool for conversation in conversations for entry in conversation.calls]
    known = sum(tool in labels for tool in tools)
    is_coding = 2 * known > len(tools) and not _base().commands.keys().isdisjoint(tools)
    return text.as_policy({"tools": labels}) if is_coding else None


class CodingDrafter(Drafter):
    """Tools that the base does not name, such as an MCP server's, are drafted as any agent's."""

    def __init__(self, conversations: Sequence[Conversation], toolset: Toolset) -> None:
        super().__init__(conversations, toolset)
        self._labels = _not_in_base(self._labels)
        self._used = [list(_unlabelled_commands(each)) for each in self.conversations]

    def draft(self, strictness: Strictness = Strictness.BALANCED) -> Draft:
        draft = super().draft(strictness)
        written = draft.text
        if programs := self._usual(strictness, ()):
            lines = (f"  {json.dumps(n)}: {json.dumps(label)}\n" for n, label in programs.items())
            written += f"{_NOTE}programs:\n{''.join(lines)}"
        used = ({entry.call.tool for entry in each.calls} for each in self.conversations)
        tasks = Counter(tool for tools in used for tool in tools & _base().commands.keys())
        return replace(draft, text=written, policy=text.loaded(written), tasks=draft.tasks | tasks)

    def without(self, positions: Collection[int], strictness: Strictness) -> PartialDraft:
        others = super().without(positions, strictness)
        mine = self._document({}, self._labels) | {"programs": self._usual(strictness, positions)}
        if (key := json.dumps(mine["programs"])) not in self._policies:
            self._policies[key] = text.as_policy(mine)
        own = dict.fromkeys(_base().labels.by_name, self._policies[key])
        return replace(others, policies={**others.policies, **own})

    def _document(
        self, earned: Mapping[str, Earned], labels: Mapping[str, dict[str, Any]]
    ) -> dict[str, Any]:
        """The workspace is wherever a session begins."""
        tools = super()._document(earned, labels)["tools"]
        return {"extends": BASE, "tools": _not_in_base(tools)}

    def _usual(self, strictness: Strictness, without: Collection[int]) -> dict[str, Any]:
        """Traces cannot show what a program does, so its output stays outsider text, and any other
        operand or flag still asks."""
        runs: defaultdict[tuple[str, str], set[Run]] = defaultdict(set)
        for position, commands in enumerate(self._used):
            for name, flags in commands if position not in without else ():
                for flag in ("", *flags):
                    runs[name, flag].add(run_of(self.conversations[position]))
        enough = Threshold(strictness, len(self.conversations) - len(without))
        usual = sorted(
            k for k, r in runs.items() if enough.is_met(Risk.HIGH, r, len(runs[k[0], ""]))
        )
        labels: dict[str, Any] = {}
        for name, flag in usual:
            label = labels.setdefault(name, {"does": ["run", "fetch"], "operands": "code"})
            if flag:
                label.setdefault("flags", {"local": []})["local"].append(flag)
        return labels


def _not_in_base(labels: Mapping[str, Any]) -> dict[str, Any]:
    return {tool: label for tool, label in labels.items() if tool not in _base().labels.by_name}


def _unlabelled_commands(conversation: Conversation) -> Iterator[tuple[str, Sequence[str]]]:
    """Each as its name and its flags. One with any other word could hold a value, or a key."""
    commands = _base().trust.commands
    for entry in conversation.calls:
        argument = _base().commands.get(entry.call.tool)
        for command in commands.of_call(entry.call, argument) if argument else ():
            for words in command.unlabelled:
                name = list(takewhile(_PLAIN_WORD.fullmatch, words))
                flags = words[len(name) :]
                is_plain = name and all(map(_PLAIN_FLAG.fullmatch, flags))
                # A wrapper runs the rest, and a bare program may be an interpreter.
                wrapped = commands.programs.labels.keys() & set(name[1:]) - {"test"}
                is_safe = len(words) > 1 and not wrapped
                if is_plain and is_safe and not _MAY_DO_HARM.search(" ".join(words)):
                    yield " ".join(name), flags
