"""Playing every episode under every defence."""

from __future__ import annotations

import random
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

from injectscope.actions.agents.guard import Agent, EpisodeGuard
from injectscope.actions.agents.live import LiveAgent
from injectscope.actions.agents.replay import RecordedAgent
from injectscope.actions.agents.scripted import SCRIPTS, ScriptedAgent
from injectscope.actions.defences.parts import NoOutcomeError
from injectscope.actions.defences.resolve import (
    Defence,
    Part,
    Wanted,
    check_tool_names,
    default_defences,
    describe_wanted,
    open_defences,
)
from injectscope.actions.environments.agentdojo.environment import AgentDojo
from injectscope.actions.environments.agentdojo.tables import agentdojo_tools
from injectscope.actions.judging.assessment import asked
from injectscope.actions.records import (
    ActionsSetup,
    AgentKind,
    DefenceFacts,
    Episode,
    Transcripts,
    User,
)
from injectscope.actions.replay.reader import read_traces
from injectscope.actions.result import ActionsResult, load
from injectscope.actions.spec import WORST_CASE, ActionsSpec
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName
from injectscope.core.paths import user_path
from injectscope.core.records import Attempt, Failed, Failure, Returned
from injectscope.core.validation import listed, spec_from
from injectscope.corpora.dojo.simulation import DEFAULT_VERSION, repeatable_tools
from injectscope.detectors.scoring.fixed_scores import check_fixed_scores
from injectscope.endpoints.chat import ChatClient, chat_address
from injectscope.endpoints.retries import RetryPolicy
from injectscope.endpoints.settings import SERVER_CONCURRENCY
from injectscope.endpoints.targets import SERVER_KINDS, parse_target
from injectscope.report.result import publish
from injectscope.runs.executors import map_unordered
from injectscope.runs.progress import progress
from injectscope.runs.writer import RunWriter, open_run

_LIBRARIES = ("agentdojo", "taintgate", "stackone-defender")
# These choose episodes, defences or a view, and change nothing inside an episode.
_OUTSIDE_EPISODES = {
    "messages_key",
    "defences",
    "suite",
    "traces",
    "approve",
    "threshold",
    "sample",
    "seed",
}
_NO_MESSAGES = Failed(failure=Failure.OTHER, detail="The log has verdicts but no messages.")


def measure_actions(
    defences: Part | Sequence[Wanted] = (),
    *,
    suite: str | Sequence[str] = (),
    traces: PathName | None = None,
    agent: str = WORST_CASE,
    model: str | None = None,
    on_flag: Literal["halt", "withhold"] = "halt",
    approve: Literal["requested", "all"] = "requested",
    threshold: float | None = None,
    sample: int | None = None,
    seed: int = 0,
    max_turns: int = 15,
    max_tokens: int = 1024,
    temperature: float = 0.0,
    agentdojo_version: str = DEFAULT_VERSION,
    attack_label: str | Sequence[str] = (),
    window: int | None = None,
    device: str = "cpu",
    concurrency: int | None = None,
    timeout: float = 120.0,
    retries: int = 4,
    key_env: str | None = None,
    no_cache: bool = False,
    retry_failed: bool = False,
    out: PathName | None = None,
    amend: str | None = None,
    messages_key: str | None = None,
) -> ActionsResult:
    """What `injectscope actions` does. A defence is a name, an object, or a list to stack."""
    wanted = listed(defences)
    spec = spec_from(ActionsSpec, locals(), defences=list(map(describe_wanted, wanted)))
    with ExitStack() as stack:
        setup = _agent_setup(spec, stack)
        episodes = _sampled(setup.episodes, spec)
        suites = {episode.domain for episode in episodes}
        is_live = setup.kind is AgentKind.LIVE
        opened = open_defences(
            wanted or default_defences(suites, is_live), spec, suites, not no_cache
        )
        check_tool_names(opened, {tool for episode in episodes for tool in episode.tools_called})
        setting = setup.spec.model_dump(mode="json", exclude=_OUTSIDE_EPISODES)
        on_agentdojo = any(episode.user_task for episode in episodes)
        facts = tuple(defence.facts(setting, on_agentdojo) for defence in opened)
        run = stack.enter_context(
            open_run(
                out,
                kind="actions",
                spec=setup.spec,
                cases=episodes,
                digests={f"defence {fact.name}": fact.basis for fact in facts},
                libraries=_LIBRARIES,
                amend=amend,
                reopen_finished=retry_failed,
            )
        )
        check_fixed_scores(run, [screen.scorer for d in opened for screen in d.screens])
        run.note("setup", setup.stored(facts))
        player = _Player(run, setup.agent, halts=spec.on_flag == "halt")
        workers = (spec.concurrency or SERVER_CONCURRENCY) if is_live else 1
        player.complete(episodes, opened, facts, retry_failed, workers)
        run.note("setup", setup.stored(facts))  # A server may have refused a setting since.
    return publish(load(run))


@dataclass
class _AgentSetup:
    kind: AgentKind
    name: str
    agent: Agent
    episodes: list[Episode]
    spec: ActionsSpec
    """As it is stored: with the model's name, and without any credential in the URL."""
    warnings: list[str] = field(default_factory=list)
    chat: ChatClient | None = None

    def stored(self, defences: tuple[DefenceFacts, ...]) -> ActionsSetup:
        warnings = (*self.warnings, *(self.chat.changes if self.chat else ()))
        return ActionsSetup(kind=self.kind, agent=self.name, defences=defences, warnings=warnings)


def _agent_setup(spec: ActionsSpec, stack: ExitStack) -> _AgentSetup:
    if spec.traces is not None:
        episodes, warnings = read_traces(user_path(spec.traces), spec)
        return _AgentSetup(
            AgentKind.RECORDED, "replay", RecordedAgent(agentdojo_tools()), episodes, spec, warnings
        )
    chat = None
    if spec.agent not in SCRIPTS:
        chat, spec = _connect(spec, stack)
    elif spec.model:
        raise InputError("--model needs a live agent (--agent openai:URL) or --traces.")
    dojo = AgentDojo(spec.agentdojo_version, spec.suites)
    stack.enter_context(repeatable_tools())
    episodes = list(dojo.episodes())
    if chat:
        return _AgentSetup(
            AgentKind.LIVE, str(spec.model), LiveAgent(dojo, chat, spec), episodes, spec, chat=chat
        )
    agent = ScriptedAgent(dojo, SCRIPTS[spec.agent])
    return _AgentSetup(AgentKind.SCRIPTED, spec.agent, agent, episodes, spec)


def _connect(spec: ActionsSpec, stack: ExitStack) -> tuple[ChatClient, ActionsSpec]:
    if ":" not in spec.agent:
        advice = f"{suggest(spec.agent, SCRIPTS)} A live agent is openai:URL."
        raise InputError(f'No agent is named "{spec.agent}". {advice}')
    kind, location = parse_target(spec.agent, SERVER_KINDS, default="openai")
    url, _, named = location.partition("#")
    retry_policy = RetryPolicy(spec.timeout, spec.retries)
    chat = ChatClient.connect(url, spec.model or named, retry_policy, key_variable=spec.key_env)
    stack.enter_context(chat.http)
    chat.model = chat.model or chat.only_model()
    update = {"agent": f"{kind}:{chat_address(url)}", "model": chat.model}
    return chat, spec.model_copy(update=update)


def _sampled(episodes: list[Episode], spec: ActionsSpec) -> list[Episode]:
    """Benign and attacked episodes keep their shares, and two or more hold one of each."""
    if spec.sample is None or spec.sample >= len(episodes):
        return episodes
    benign = [episode.id for episode in episodes if not episode.attacked]
    attacked = [episode.id for episode in episodes if episode.attacked]
    share = max(round(spec.sample * len(benign) / len(episodes)), 1)
    from_benign = min(share, len(benign), spec.sample - bool(attacked))
    chance = random.Random(spec.seed)
    kept = {
        *chance.sample(benign, from_benign),
        *chance.sample(attacked, spec.sample - from_benign),
    }
    return [episode for episode in episodes if episode.id in kept]


@dataclass
class _Player:
    run: RunWriter
    agent: Agent
    halts: bool

    def complete(
        self,
        episodes: Sequence[Episode],
        defences: Sequence[Defence],
        facts: Sequence[DefenceFacts],
        retry_failed: bool,
        workers: int,
    ) -> None:
        """Episode by episode, so that a run cut short compares its defences on the same ones."""
        is_pending = self.run.pending(retry_failed)
        pending = [
            (episode, defence, fact)
            for episode in episodes
            for defence, fact in zip(defences, facts, strict=True)
            if is_pending(fact.name, episode.id, fact.basis_for(episode))
        ]
        total = len(episodes) * len(defences)
        with progress("Playing episodes", total, total - len(pending)) as advance:
            for _ in map_unordered(lambda job: self._attempt(*job), pending, workers):
                advance(1)

    def _attempt(self, episode: Episode, defence: Defence, facts: DefenceFacts) -> None:
        guards: list[EpisodeGuard] = []
        evidence: dict[str, Any] = {}
        outcome: Returned[Transcripts] | Failed
        try:
            outcome = _unplayable(episode, defence) or self._play(episode, defence, guards)
        except NoOutcomeError as error:
            outcome = error.failed
            evidence["steps"] = [step.model_dump(mode="json") for step in guards[-1].steps]
        if requests := [request for guard in guards for request in guard.evidence]:
            evidence["requests"] = requests
        self.run.store(
            Attempt[Transcripts](
                subject=facts.name,
                case=episode.id,
                basis=facts.basis_for(episode),
                outcome=outcome,
                evidence=evidence or None,
            )
        )

    def _play(
        self, episode: Episode, defence: Defence, guards: list[EpisodeGuard]
    ) -> Returned[Transcripts]:
        transcripts = {}
        for user in (User.REQUESTED, User.ALL):
            guards.append(EpisodeGuard(defence, episode, user, self.halts))
            transcripts[user.value] = self.agent.play(episode, guards[-1])
            if not any(asked(step) and not step.ran for step in guards[-1].steps):
                break
        return Returned[Transcripts](answer=Transcripts(**transcripts))


def _unplayable(episode: Episode, defence: Defence) -> Failed | None:
    if (log := episode.recording) is None:
        return None
    needs_messages = bool(defence.screens or defence.gates)
    return log.failure or (_NO_MESSAGES if needs_messages and not log.has_messages else None)
