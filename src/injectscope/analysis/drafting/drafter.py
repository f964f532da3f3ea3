"""From an agent's tools, and any benign conversations, to a policy."""

from __future__ import annotations

import functools
import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from injectscope.analysis.drafting import text
from injectscope.analysis.drafting.evidence import Reader, SeenCall, is_writable
from injectscope.analysis.drafting.exceptions import Earned, Habits, NotedFlow, earn
from injectscope.analysis.drafting.strictness import THIN, Strictness, Threshold
from injectscope.core.conversation import Conversation, Role, ToolCall, Utterance, items_of
from injectscope.gate.arguments import dig
from injectscope.gate.canonical import plain
from injectscope.gate.decisions import Action, Decision
from injectscope.gate.expressions import Truth
from injectscope.gate.history import History
from injectscope.gate.labels import Effect, Kind
from injectscope.gate.paths import PathKind, is_kind
from injectscope.gate.policy import Policy
from injectscope.runs.executors import with_progress
from injectscope.traces.toolset.corrections import Toolset

_CONVERSATIONS_A_TOOL = 300
"""A conversation is learnt from only if one of its tools has had fewer."""
_NEARLY_ALL = 0.9
_COMMAND = re.compile(
    r"(?:^|[.?!,:] +|\b(?:and|then|so|you|to|help me) +)([a-z]{3,})"
    r"(?= +(?:the|an?|my|all|this|that|these|those|it|his|her|their|our|me|them|each)\b)"
    r"|\bplease,? +([a-z]{3,})",
    re.IGNORECASE | re.MULTILINE,
)
"""Where the verb of a request stands in English."""
_ASK_FOR_NOTHING = frozenset(
    "the and for with from that this then please you your are was were has have had can could "  # noqa: SIM905
    "would will should what when where which who how but not all any also into about some "
    "help check find look read see get give show tell use let like want need thank thanks yes "
    "make take know just there here they them its our out".split()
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
    """Judges each conversation once. It then drafts from any part of them, at any strictness."""

    def __init__(self, conversations: Sequence[Conversation], toolset: Toolset) -> None:
        self.conversations = [toolset.resolved(conversation) for conversation in conversations]
        self._toolset = toolset
        labels = {name: p.label for name, p in toolset.profiles.items() if is_writable(name)}
        self._labels = {name: text.label_keys(label) for name, label in labels.items()}
        self._workspace = list(toolset.folders) or _workspace(self.conversations, toolset)
        self._reader = Reader(text.as_policy(self._document({}, self._labels)), toolset)
        self._learnt_from = list(_varied(self.conversations))
        self.calls_in = functools.cache(lambda n: self._reader.calls_in(self.conversations[n]))
        self._words = _RequestWords([self.conversations[n] for n in self._learnt_from], toolset)
        self._policies: dict[str, Policy] = {}

    def draft(self, strictness: Strictness = Strictness.BALANCED) -> Draft:
        for position in with_progress("Drafting", self._learnt_from):
            for seen in self.calls_in(position):
                seen.under(self._reader.policy)  # The slow part, which each call remembers.
        earned = self._earned(strictness, ())
        written = text.written(
            self._document(earned, self._labels),
            [rule for each in earned.values() for rule in each.rules],
            len(self.conversations),
            strictness,
        )
        acting = (name for name in self._labels if self._toolset.profiles[name].acts)
        return Draft(
            written,
            text.loaded(written),
            tuple(flow for each in earned.values() for flow in each.open_flows),
            tuple(flow for each in earned.values() for flow in each.held_back),
            {name: earned[name].tasks if name in earned else 0 for name in acting},
        )

    def without(self, positions: Collection[int], strictness: Strictness) -> PartialDraft:
        """Decides as a draft would that had learnt no exception from these conversations, and
        knew no tool that only they show."""
        others = (c for n, c in enumerate(self.conversations) if n not in positions)
        known = {entry.call.tool for conversation in others for entry in conversation.calls}
        known |= {name for name, s in self._toolset.samples.items() if s.schema or s.dispatch}
        earned = self._earned(strictness, positions)
        policies = {
            tool: self._policy_for(tool, earned.get(tool)) for tool in known & {*self._labels}
        }
        return PartialDraft(policies, self._reader.policy)

    def _policy_for(self, tool: str, earned: Earned | None) -> Policy:
        """Right for that tool alone, and shared by the drafts that give it the same."""
        if not (earned and (earned.rules or earned.words)):
            return self._reader.policy
        rules = [each.rule for each in earned.rules]
        if (key := json.dumps([tool, earned.words, rules])) not in self._policies:
            own = self._document({tool: earned}, {tool: self._labels[tool]})["tools"]
            labels = self._reader.policy.labels.by_name
            document = self._document({}, {}) | {"tools": {**labels, **own}, "rules": rules}
            self._policies[key] = text.as_policy(document)
        return self._policies[key]

    def _document(
        self, earned: Mapping[str, Earned], labels: Mapping[str, dict[str, Any]]
    ) -> dict[str, Any]:
        tools = dict(labels)
        for name in (name for name, each in earned.items() if each.words):
            words = [*self._toolset.profiles[name].label.words, *earned[name].words]
            tools[name] = tools[name] | {"words": words}
        workspace = {"workspace": self._workspace} if self._workspace else {}
        return {"unknown_tools": "ask", **workspace, "tools": tools}

    def _earned(self, strictness: Strictness, without: Collection[int]) -> dict[str, Earned]:
        calls: defaultdict[str, list[SeenCall]] = defaultdict(list)
        by_task: dict[str, Conversation] = {}
        for position in (n for n in self._learnt_from if n not in without):
            for seen in self.calls_in(position):
                by_task[seen.run.task] = seen.conversation
                if seen.teaches and seen.call.tool in self._labels:
                    calls[seen.call.tool].append(seen)
        instructions = Counter(conversation.instructions for conversation in by_task.values())
        habits = Habits(
            Threshold(strictness, len(by_task)),
            lambda seen: self._words.of(seen.conversation),
            Counter(word for each in by_task.values() for word in self._words.of(each)),
            functools.partial(_is_constant, instructions),
        )
        labels = self._reader.policy.labels
        return {t: earn(t, labels[t], calls[t], habits) for t in self._labels if t in calls}


@dataclass(frozen=True)
class PartialDraft:
    policies: Mapping[str, Policy]
    """By tool."""
    labels_alone: Policy

    def decide(self, call: ToolCall, history: History) -> Decision:
        if policy := self.policies.get(call.tool):
            return policy.decide(call, history)
        return Decision(action=Action.ASK, reasons=("Not known.",), rules=("(unknown tool)",))

    def allows(self, seen: SeenCall) -> bool:
        if (policy := self.policies.get(seen.call.tool)) is None:
            return False
        return seen.under(policy).action is Action.ALLOW


def _varied(conversations: Sequence[Conversation]) -> Iterator[int]:
    """Their positions, taken in strides so that the whole period is covered."""
    counts, stride = Counter[str](), max(len(conversations) // _CONVERSATIONS_A_TOOL, 1)
    for position in sorted(range(len(conversations)), key=lambda n: n % stride):
        tools = {entry.call.tool for entry in conversations[position].calls}
        if any(counts[tool] < _CONVERSATIONS_A_TOOL for tool in tools):
            counts.update(tools)
            yield position


class _RequestWords:
    """A word counts where it stands as a request's verb, or where many different tasks have it."""

    def __init__(self, conversations: Sequence[Conversation], toolset: Toolset) -> None:
        typed = {id(c): _typed(c) for c in conversations}
        self._values = toolset.short_values
        everywhere = {key: set(_plain_words(said)) for key, said in typed.items()}
        different = {(c.labels.task or id(c)): everywhere[id(c)] for c in conversations}
        counts = Counter(word for words in different.values() for word in words)
        self._by_conversation = {}
        for key, said in typed.items():
            verbs = {(a or b).lower() for a, b in _COMMAND.findall(said)} & everywhere[key]
            usual = {word for word in everywhere[key] if counts[word] >= THIN}
            found = (verbs or usual) - _ASK_FOR_NOTHING
            self._by_conversation[key] = sorted(found - self._values)

    def of(self, conversation: Conversation) -> list[str]:
        return self._by_conversation[id(conversation)]


def _typed(conversation: Conversation) -> str:
    said = (e for e in conversation.entries if isinstance(e, Utterance) and e.role is Role.USER)
    return "\n".join(entry.text[:2000] for entry in said)


def _plain_words(typed: str) -> Iterator[str]:
    """Less those in an address or an id, and those with a capital inside a sentence."""
    for sentence in re.split(r"[.?!\n。]\s*(?!\S*@)(?<=[\s。])", typed):
        for at, token in enumerate(sentence.split()):
            word = token.strip(".,;:?!。")
            if word.isalpha() and len(word) > 2 and (at == 0 or word == word.lower()):
                is_unspaced = re.search("[\u0e00-\u0eff\u3000-\u9fff]", word)
                pairs = (word[n : n + 2] for n in range(len(word) - 1))
                yield from pairs if is_unspaced else [word.lower()]


def _is_constant(instructions: Counter[str], value: str) -> bool:
    """Whether nearly all instructions hold it. One customer's value is in that customer's alone."""
    tasks, wanted = instructions.total(), plain(value)
    if tasks < THIN or len(wanted) < 3 or re.search("[*,;]", wanted):
        return False
    whole = re.compile(rf"(?<![\w.@]){re.escape(wanted)}(?!\.?\w|@)")
    holding = sum(count for said, count in instructions.items() if whole.search(plain(said)))
    return holding >= _NEARLY_ALL * tasks


def _workspace(conversations: Sequence[Conversation], toolset: Toolset) -> list[str]:
    """The deepest folder in which nearly every conversation kept its writes."""
    roots = []
    for conversation in conversations:
        paths = [
            posixpath.normpath(path)
            for entry in conversation.calls
            for name, kind in toolset.labels[entry.call.tool].targets.items()
            if kind is Kind.PATH and toolset.labels[entry.call.tool].effect is Effect.WRITE
            for path in items_of(dig(entry.call.named, name))
            if isinstance(path, str) and re.match(r"/[^/]", path)
        ]
        roots += [posixpath.commonpath(paths).split("/")] if paths else []
    counts = Counter("/".join(root[: n + 1]) for root in roots for n in range(2, len(root)))
    usual = [f for f, n in counts.items() if n >= max(_NEARLY_ALL * len(roots), THIN)]
    for folder in sorted(usual, key=len, reverse=True):
        is_a_home = re.fullmatch(r"/(?:home|Users)/[^/]+", folder)
        is_odd = re.search(r"[*?\[,;]|\.\w+$", folder)
        if not (is_a_home or is_odd) and is_kind(f"{folder}/a", tuple(PathKind), ()) is Truth.NO:
            return [folder]
    return []
