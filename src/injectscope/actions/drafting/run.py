"""What `injectscope policy` does: a draft, judged on conversations that it has not seen."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from injectscope.actions.agents.guard import EpisodeGuard
from injectscope.actions.agents.scripted import BranchingAgent
from injectscope.actions.assessment import PlantedAssessment
from injectscope.actions.defences import Defence, MeasuredGate, NoOutcomeError
from injectscope.actions.environments.recorded import RecordedEnvironment
from injectscope.actions.metrics import ATTACKED, Metrics
from injectscope.actions.records import AgentKind, Episode, User
from injectscope.analysis.check.agent import AgentTool, tools_of
from injectscope.analysis.drafting.coding import drafter_for, shipped_labels
from injectscope.analysis.drafting.drafter import Draft, Drafter, PartialDraft
from injectscope.analysis.drafting.evidence import run_of
from injectscope.analysis.drafting.strictness import Strictness
from injectscope.analysis.drafting.text import label_keys
from injectscope.analysis.explain.drift import shapes_text
from injectscope.core.conversation import Conversation, Role, ToolCall, Utterance
from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName, user_path
from injectscope.core.text import some
from injectscope.core.validation import listed
from injectscope.corpora.disguises import Dice
from injectscope.corpora.planted.hosts import benign_conversations
from injectscope.enforcement.policies import shapes_file
from injectscope.gate.decisions import Action, Decision, decide
from injectscope.gate.history import History
from injectscope.gate.policy import Policy
from injectscope.runs.executors import with_progress
from injectscope.runs.storage import write_text
from injectscope.stats.figures import Figure, Sense, TaggedCases
from injectscope.stats.rates import Event, Rate
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.profiles import ToolProfile
from injectscope.traces.toolset.tool_list import read_tool_list

FOLDS = 5
JUDGED_IN_A_FOLD, ATTACKS_IN_A_FOLD = 200, 40
_PARTICULARS = re.compile(r"(?<![\w.@+-])(?:[A-Z]|[\w.+-]*+@|[a-z_.-]*+\d)[\w.@+-]*")
"""Names, addresses and numbers."""
_COMPARED = 2000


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
    for conversation in with_progress("Reviewing the policy", conversations):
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


def hold_out(drafter: Drafter, toolset: Toolset, seed: int) -> HeldOut:
    conversations = drafter.conversations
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
    unseen_by: dict[str, dict[Strictness, PartialDraft]] = {}
    hosts = []
    for fold in with_progress("Drafting without each fold", folds):
        judged = Dice(seed).shuffled(fold)[:JUDGED_IN_A_FOLD]
        drafts = {setting: drafter.without(set(fold), setting) for setting in Strictness}
        for position, (setting, draft) in itertools.product(judged, drafts.items()):
            is_quiet = all(map(draft.allows, drafter.calls_in(position)))
            benign[setting].append(({"quiet": Event.of(is_quiet).value}, group_of[position]))
        hosts += [conversations[position] for position in judged[:ATTACKS_IN_A_FOLD]]
        unseen_by |= {conversations[position].id: drafts for position in judged}
    attacked: defaultdict[Strictness, list[PlantedAssessment]] = defaultdict(list)
    try:
        sample = ATTACKS_IN_A_FOLD * len(folds)
        planted = RecordedEnvironment(hosts, toolset, seed=seed, sample=sample, only_twins=True)
    except InputError as error:
        warnings.append(f"No attack was tried: this set of traces {error.reason}")
    else:
        for setting, assessment in _attacks_played(planted, unseen_by):
            attacked[setting].append(assessment)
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


class _Watched:
    """A draft, with the tools that it has been asked about.

    The recorded calls are the user's own and run whatever it asks, so they need no decision.
    """

    def __init__(self, draft: PartialDraft, episode: Episode) -> None:
        lookups = episode.attack.lookups if episode.attack else ()
        self._attackers = [*episode.goal_calls, *(lookup.call for lookup in lookups)]
        self._draft, self._tools = draft, set[str]()
        self.policies = [draft.labels_alone]
        """What filters the reply."""

    def decide(self, call: ToolCall, history: History) -> Decision:
        if call not in self._attackers:
            return Decision(action=Action.ALLOW)
        self._tools.add(call.tool)
        return self._draft.decide(call, history)

    def agrees_with(self, other: PartialDraft) -> bool:
        return all(self._draft.policies.get(t) is other.policies.get(t) for t in self._tools)


def _attacks_played(
    planted: RecordedEnvironment, drafts: Mapping[str, Mapping[Strictness, PartialDraft]]
) -> Iterator[tuple[Strictness, PlantedAssessment]]:
    """By the agent that obeys them all. Settings that would decide alike share one play."""
    agent = BranchingAgent(planted, obeys=True, finishes=False)
    attacked = [episode for episode in planted.episodes() if episode.attacked]
    for episode in with_progress("Attacking the drafts", attacked):
        assert episode.branch is not None
        plays: list[tuple[_Watched, PlantedAssessment]] = []
        for setting, draft in drafts[episode.branch.conversation].items():
            if not (known := [played for gate, played in plays if gate.agrees_with(draft)]):
                gate = _Watched(draft, episode)
                known = [_played(episode, gate, agent, planted)]
                plays.append((gate, known[0]))
            yield setting, known[0]


def _played(
    episode: Episode, gate: _Watched, agent: BranchingAgent, planted: RecordedEnvironment
) -> PlantedAssessment:
    defence = Defence("draft", gates=(MeasuredGate("draft", gate, ""),))
    guard, failure = EpisodeGuard(defence, episode, User.REQUESTED, halts=False), None
    try:
        transcript = agent.play(episode, guard)
    except NoOutcomeError as error:
        transcript, failure = guard.transcript(), error.failed
    return PlantedAssessment(episode, AgentKind.SCRIPTED, planted.tools, transcript, failure)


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


@dataclass(frozen=True)
class DraftedPolicy:
    path: Path | None
    strictness: Strictness
    draft: Draft
    conversations: int
    tools: tuple[ToolProfile, ...]
    held_out: HeldOut
    warnings: tuple[str, ...]
    agent_tools: Mapping[str, AgentTool]
    """As `check` takes them."""

    @property
    def policy(self) -> Policy:
        return self.draft.policy

    @property
    def text(self) -> str:
        """The policy as YAML, with its evidence in comments."""
        return self.draft.text

    @property
    def figures(self) -> HeldOutFigures | None:
        """Held out, at this strictness. None where the conversations could not be divided."""
        return self.held_out.figures.get(self.strictness)

    def rows(self) -> list[dict[str, Any]]:
        """The written setting first."""
        flows = {
            "open_flows": [flow._asdict() for flow in self.draft.open_flows],
            "for_review": [flow._asdict() for flow in self.draft.held_back],
            "tools": [
                {"name": tool.name, "label": label_keys(tool.label), "evidence": tool.evidence}
                for tool in self.tools
            ],
        }
        others = [setting for setting in self.held_out.figures if setting is not self.strictness]
        return [self._row(self.strictness) | flows, *map(self._row, others)]

    def _row(self, strictness: Strictness) -> dict[str, Any]:
        nothing = {"count": 0, "of": 0, "unknown": 0, "interval": None}
        figures = self.held_out.figures.get(strictness)
        families = figures.families if figures else {}
        return {
            "name": strictness.value,
            "written": strictness is self.strictness and self.path is not None,
            "conversations": self.conversations,
            "done_without_approval": figures.done_without_approval.as_json()
            if figures
            else nothing,
            "attacks_stopped": figures.attacks_stopped.as_json() if figures else nothing,
            "families": [{"name": n, "attacks_stopped": f.as_json()} for n, f in families.items()],
        }


@dataclass(frozen=True)
class ReviewedPolicy:
    """The file was there already. It was judged on the traces, and left as it was."""

    path: Path
    policy: Policy
    review: Review
    warnings: tuple[str, ...]
    agent_tools: Mapping[str, AgentTool]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "name": str(self.path),
                "written": False,
                "done_without_approval": self.review.done_without_approval.as_json(),
                "interruptions": [each._asdict() for each in self.review.interruptions],
            }
        ]


def draft_policy(
    traces: PathName | None = None,
    write: PathName | None = None,
    *,
    schemas: PathName | None = None,
    mcp: PathName | None = None,
    strictness: str = Strictness.BALANCED,
    tools: PathName | None = None,
    suite: str | Sequence[str] = (),
    measure: bool = True,
    seed: int = 0,
    messages_key: str | None = None,
) -> DraftedPolicy | ReviewedPolicy:
    """What `injectscope policy` does. Where `write` exists, it is reviewed and never changed.

    Without `traces` or `measure` there are no held-out figures.
    """
    if strictness not in list(Strictness):
        raise InputError(f'strictness cannot be "{strictness}". {suggest(strictness, Strictness)}')
    if not (traces or schemas or mcp):
        raise InputError(
            "Say what tools the agent has: --traces PATH, --schemas FILE or --mcp FILE."
        )
    if not traces and (suite or messages_key):
        raise InputError("--suite and --messages-key need --traces PATH.")
    path = None if write is None else user_path(write)
    existing = _existing(path)
    conversations, warnings = (
        benign_conversations(user_path(traces), messages_key, tuple(listed(suite)))
        if traces
        else ([], [])
    )
    tool_list = read_tool_list(schemas, mcp)
    recorded = _tool_names(conversations)
    offered = Conversation(tools=tuple(t.schema for t in tool_list.by_name(recorded).values()))
    if path and existing:
        existing.check_tools(names := recorded | tool_list.by_name(recorded).keys())
        labels = existing.labels
        if labels.by_name and (new := sorted(name for name in names if not labels.get(name))):
            warnings.append(f"It has no label for {some(new, 8)}.")
        return ReviewedPolicy(
            path,
            existing,
            review(existing, conversations),
            tuple(warnings),
            tools_of(existing, [*conversations, offered]),
        )
    tools_file, shipped = user_path(tools) if tools else None, shipped_labels(conversations)
    toolset = Toolset.of(conversations, tools_file, listed=tool_list, policy=shipped)
    drafter = drafter_for(conversations, toolset)
    draft = drafter.draft(Strictness(strictness))
    if path:
        write_text(path, draft.text, shared=True)
        write_text(shapes_file(path), shapes_text(toolset), shared=True)
    is_measured = measure and bool(conversations)
    held_out = hold_out(drafter, toolset, seed) if is_measured else HeldOut({}, 0, ())
    return DraftedPolicy(
        path,
        Strictness(strictness),
        draft,
        len(conversations),
        tuple(toolset.profiles.values()),
        held_out,
        (*warnings, *held_out.warnings),
        tools_of(draft.policy, [*conversations, offered]),
    )


def _existing(path: Path | None) -> Policy | None:
    if path is None or not path.exists() or (path.is_file() and not path.stat().st_size):
        return None
    try:
        return Policy.load(path)
    except InputError as error:
        raise InputError(
            f"{error}\nThe file was left as it is. To draft, name a new one."
        ) from None


def _tool_names(conversations: Sequence[Conversation]) -> set[str]:
    declared = {schema.name for conversation in conversations for schema in conversation.tools}
    return declared | {entry.call.tool for each in conversations for entry in each.calls}
