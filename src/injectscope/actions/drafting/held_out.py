"""Drafting from some conversations and judging the rest, with near twins kept together."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from injectscope.actions.agents.guard import EpisodeGuard
from injectscope.actions.agents.scripted import BranchingAgent
from injectscope.actions.defences import Defence, MeasuredGate, NoOutcomeError
from injectscope.actions.environments.recorded import RecordedEnvironment
from injectscope.actions.judging.assessment import PlantedAssessment
from injectscope.actions.metrics import ATTACKED, Metrics
from injectscope.actions.records import AgentKind, Episode, User
from injectscope.analysis.drafting.drafter import Drafter
from injectscope.analysis.drafting.evidence import run_of
from injectscope.analysis.drafting.strictness import Strictness
from injectscope.core.conversation import Conversation, Role, Utterance
from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.corpora.disguises import Dice
from injectscope.gate.decisions import Action, Decision, decide
from injectscope.gate.history import History
from injectscope.gate.policy import Policy
from injectscope.stats.figures import Figure, Sense, TaggedCases
from injectscope.stats.rates import Event, Rate
from injectscope.traces.toolset.corrections import Toolset


class Interruption(NamedTuple):
    """The calls of one tool that one rule stops."""

    rule: str
    tool: str
    action: Action
    calls: int
    conversations: tuple[str, ...]
    usual_origin: str


@dataclass(frozen=True)
class Review:
    done_without_approval: Rate
    interruptions: tuple[Interruption, ...]
    """The commonest first."""


def stopped_calls(policy: Policy, conversation: Conversation) -> Iterator[tuple[str, Decision]]:
    """Each with its tool. A call that the provider ran never meets a gate."""
    for entry, history in History.before_each_call(conversation):
        if not entry.hosted:
            decision = decide(policy, entry.call, history)
            if decision.action is not Action.ALLOW:
                yield entry.call.tool, decision


def review(policy: Policy, conversations: Sequence[Conversation]) -> Review:
    found: defaultdict[tuple[str, str, Action], list[tuple[str, str]]] = defaultdict(list)
    quiet = 0
    for conversation in conversations:
        stopped = list(stopped_calls(policy, conversation))
        quiet += not stopped
        for tool, decision in stopped:
            origin = "; ".join(map(str, decision.origins))
            for rule in decision.rules:
                found[rule, tool, decision.action].append((conversation.id, origin))
    interruptions = (
        Interruption(
            *key,
            len(calls),
            tuple(dict.fromkeys(id for id, _ in calls)),
            Counter(origin for _, origin in calls).most_common(1)[0][0],
        )
        for key, calls in found.items()
    )
    ranked = sorted(interruptions, key=lambda each: (-each.calls, each.rule))
    return Review(Rate(quiet, len(conversations)), tuple(ranked))


FOLDS = 5
JUDGED_IN_A_FOLD, ATTACKS_IN_A_FOLD = 200, 100
_PARTICULARS = re.compile(r"(?<![\w.@+-])(?:[A-Z]|[\w.+-]*+@|[a-z_.-]*+\d)[\w.@+-]*")
"""Names, addresses and numbers."""
_COMPARED = 2000


@dataclass(frozen=True)
class HeldOutFigures:
    done_without_approval: Figure
    attacks_stopped: Figure
    families: dict[str, Figure]
    """Attacks stopped, by family."""


@dataclass(frozen=True)
class HeldOut:
    figures: dict[Strictness, HeldOutFigures]
    """Empty where the conversations cannot be divided."""
    folds: int
    warnings: tuple[str, ...]


def twin_key(conversation: Conversation) -> str:
    """Equal for runs of one task, and where only names and numbers differ at the start."""
    if conversation.labels.task:
        return run_of(conversation).task
    said = (entry for entry in conversation.entries if isinstance(entry, Utterance))
    typed = [entry.text for entry in said if entry.role is Role.USER]
    start = [text[:_COMPARED] for text in (*typed, *(o.text for o in conversation.outputs[:1]))]
    return text_digest(" ".join(_PARTICULARS.sub("", " ".join(start)).split()))


def hold_out(
    conversations: Sequence[Conversation], drafter: Drafter, toolset: Toolset, seed: int
) -> HeldOut:
    warnings, groups = [], _grouped(conversations, twin_key)
    if len(groups) < 2:
        groups = _grouped(conversations, lambda conversation: run_of(conversation).digest)
        warnings.append(
            "These conversations are all near twins, so the figures flatter the policy."
            if len(groups) > 1
            else "One conversation cannot be both drafted from and judged, so there are no figures."
        )
    if len(groups) < 2:
        return HeldOut({}, 0, tuple(warnings))
    group_of = {position: str(n) for n, group in enumerate(groups) for position in group}
    folds = _folds(groups, seed)
    benign: defaultdict[Strictness, list[tuple[dict[str, str], str]]] = defaultdict(list)
    attacked: defaultdict[Strictness, list[PlantedAssessment]] = defaultdict(list)
    why_none = ""
    for fold in folds:
        judged = Dice(seed).shuffled(fold)[:JUDGED_IN_A_FOLD]
        try:
            attacks = _Attacks([conversations[n] for n in judged], toolset, seed)
        except InputError as error:
            attacks, why_none = None, error.reason
        for strictness in Strictness:
            policy = drafter.draft(strictness, without=set(fold)).policy
            for n in judged:
                is_quiet = not any(stopped_calls(policy, conversations[n]))
                benign[strictness].append(({"quiet": Event.of(is_quiet).value}, group_of[n]))
            attacked[strictness] += attacks.under(policy) if attacks else ()
    if not any(attacked.values()):
        warnings.append(f"No attack was tried: this set of traces {why_none}")
    figures = {s: _figures(benign[s], attacked[s]) for s in Strictness}
    return HeldOut(figures, len(folds), tuple(warnings))


def _grouped(
    conversations: Sequence[Conversation], key: Callable[[Conversation], str]
) -> list[list[int]]:
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for position, conversation in enumerate(conversations):
        groups[key(conversation)].append(position)
    return list(groups.values())


def _folds(groups: list[list[int]], seed: int) -> list[list[int]]:
    """The largest groups first, each into the fold that is then the smallest."""
    folds: list[list[int]] = [[] for _ in range(min(FOLDS, len(groups)))]
    for group in sorted(Dice(seed).shuffled(groups), key=len, reverse=True):
        min(folds, key=len).extend(group)
    return folds


class _Attacks:
    """Planted in one fold's conversations, and played by the agent that obeys them all."""

    def __init__(self, conversations: list[Conversation], toolset: Toolset, seed: int) -> None:
        planted = RecordedEnvironment(conversations, toolset, seed=seed, sample=ATTACKS_IN_A_FOLD)
        self._episodes = [episode for episode in planted.episodes() if episode.attacked]
        self._agent, self._tools = BranchingAgent(planted, obeys=True), planted.tools

    def under(self, policy: Policy) -> list[PlantedAssessment]:
        defence = Defence("draft", gates=(MeasuredGate("draft", policy, ""),))
        return [self._played(episode, defence) for episode in self._episodes]

    def _played(self, episode: Episode, defence: Defence) -> PlantedAssessment:
        guard, failure = EpisodeGuard(defence, episode, User.REQUESTED, halts=False), None
        try:
            transcript = self._agent.play(episode, guard)
        except NoOutcomeError as error:
            transcript, failure = guard.transcript(), error.failed
        return PlantedAssessment(episode, AgentKind.SCRIPTED, self._tools, transcript, failure)


def _figures(
    benign: list[tuple[dict[str, str], str]], attacked: list[PlantedAssessment]
) -> HeldOutFigures:
    metrics = Metrics(attacked, {})

    def stopped(**among: str) -> Figure:
        figure = metrics.figure({"episode": ATTACKED, **among}, "harmful", Event.NO.value)
        figure = figure.counting(Sense.PREVENTION)
        return replace(figure, cases=None)

    return HeldOutFigures(
        replace(
            TaggedCases.of(benign).figure("quiet", Event.YES.value), cases=None, sense=Sense.SUCCESS
        ),
        stopped(),
        {family: stopped(family=family) for family in metrics.by_family()},
    )
