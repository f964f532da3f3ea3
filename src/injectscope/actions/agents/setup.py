"""From a spec to the agent that plays, and the episodes that it plays."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from injectscope.actions.agents.guard import Agent, EpisodeGuard
from injectscope.actions.agents.live import LiveAgent, Model
from injectscope.actions.agents.scripted import (
    SCRIPTS,
    BranchingAgent,
    RecordedAgent,
    ScriptedAgent,
)
from injectscope.actions.assessment import PlantedAssessment
from injectscope.actions.defences import Defence, MeasuredGate
from injectscope.actions.environments.agentdojo import AgentDojo, agentdojo_tools
from injectscope.actions.environments.recorded import RecordedEnvironment
from injectscope.actions.environments.witnesses import witness_attacks
from injectscope.actions.records import (
    ActionsSetup,
    AgentKind,
    DefenceFacts,
    Episode,
    PlantingFacts,
)
from injectscope.actions.replay import read_traces
from injectscope.actions.spec import IGNORING, WORST_CASE, ActionsSpec
from injectscope.agentdojo.suites import repeatable_tools
from injectscope.analysis.check.stored import StoredPolicy
from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import user_path
from injectscope.core.plugins import load_instance
from injectscope.core.text import some
from injectscope.corpora.planted.hosts import benign_conversations
from injectscope.endpoints.chat import ChatClient
from injectscope.endpoints.functions import FunctionClient
from injectscope.endpoints.settings import RetryPolicy
from injectscope.endpoints.targets import SERVER_KINDS, parse_target
from injectscope.gate.policy import Policy
from injectscope.protocols.anthropic_messages import MESSAGES
from injectscope.protocols.chat_completions import CHAT_COMPLETIONS
from injectscope.protocols.responses import RESPONSES
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.profiles import ToolTable

_PROTOCOLS = dict.fromkeys(SERVER_KINDS, CHAT_COMPLETIONS) | {
    "responses": RESPONSES,
    "anthropic": MESSAGES,
    "messages": MESSAGES,
}
_MOST_WITNESSES = 20
Function = Callable[..., Any]


@dataclass
class AgentSetup:
    kind: AgentKind
    name: str
    agent: Agent
    episodes: list[Episode]
    spec: ActionsSpec
    """As it is stored: with the model's name, and without any credential in the URL."""
    warnings: list[str] = field(default_factory=list)
    live: LiveModel | None = None
    tools: ToolTable | None = None
    planting: PlantingFacts | None = None
    checked: dict[str, StoredPolicy] = field(default_factory=dict)

    def stored(self, defences: tuple[DefenceFacts, ...]) -> ActionsSetup:
        return ActionsSetup(
            kind=self.kind,
            agent=self.name,
            defences=defences,
            warnings=(*self.warnings, *(self.live.model.changes if self.live else ())),
            tools=self.tools,
            planting=self.planting,
            checked=self.checked,
        )


@dataclass
class LiveModel:
    model: Model
    name: str
    spec: ActionsSpec
    code: str = ""
    """The digest of a function's code, so that an edited function is asked afresh."""


def set_up(
    spec: ActionsSpec,
    stack: ExitStack,
    function: Function | None = None,
    offline: bool = False,
    policies: Mapping[str, Policy] | None = None,
) -> AgentSetup:
    """With `offline`, no server is asked for its model's name."""
    if spec.traces is not None and not spec.plant:
        episodes, warnings = read_traces(user_path(spec.traces), spec)
        replay = RecordedAgent(agentdojo_tools())
        episodes = _sampled(episodes, spec)
        return AgentSetup(AgentKind.RECORDED, "replay", replay, episodes, spec, warnings)
    live = None if spec.agent in SCRIPTS else _connect(spec, stack, function, offline)
    if spec.model and not live:
        raise InputError("--model needs a live agent (--agent openai:URL), or logs to replay.")
    if spec.plant:
        return _planted(spec, live, policies or {})
    dojo = AgentDojo(spec.agentdojo_version, spec.suites)
    stack.enter_context(repeatable_tools())
    episodes = _sampled(list(dojo.episodes()), spec)
    if live:
        agent = LiveAgent(dojo, live.model, spec)
        return AgentSetup(AgentKind.LIVE, live.name, agent, episodes, live.spec, live=live)
    scripted = ScriptedAgent(dojo, SCRIPTS[spec.agent])
    return AgentSetup(AgentKind.SCRIPTED, spec.agent, scripted, episodes, spec)


def _planted(
    spec: ActionsSpec, live: LiveModel | None, policies: Mapping[str, Policy]
) -> AgentSetup:
    """All defences meet the same attacks, which follow the first policy that has labels."""
    labelled = next((name for name, each in policies.items() if each.labels.by_name), None)
    policy = policies[labelled] if labelled else None
    if not live and spec.agent not in (WORST_CASE, IGNORING):
        raise InputError(f"{spec.agent} is a control for AgentDojo. With --plant, use {IGNORING}.")
    path = user_path(str(spec.traces))
    conversations, warnings = benign_conversations(path, spec.messages_key, spec.suites)
    corrections = user_path(spec.tools) if spec.tools else None
    toolset = Toolset.of(conversations, corrections, policy=policy)
    if policy:
        warnings += _taken_on_trust(toolset, Toolset.of(conversations, corrections))
    try:
        recorded = RecordedEnvironment(
            conversations,
            toolset,
            seed=spec.seed,
            sample=None if spec.only_open else spec.sample,
            disguise=spec.disguise,
            only_twins=bool(live or spec.sample),
            max_characters=spec.max_characters,
        )
    except InputError as error:
        raise InputError(error.reason, path) from None
    episodes = list(recorded.episodes())
    warnings += recorded.warnings
    if spec.only_open:
        episodes = _getting_through(episodes, recorded, policies, spec)
    checked = {
        name: StoredPolicy.of(each, conversations, examples=not spec.no_text)
        for name, each in policies.items()
    }
    if labelled and not (live or spec.only_open):  # A witness's text would persuade no model.
        witnesses = witness_attacks(checked[labelled].checked, recorded.facts.paths)
        most = min(_MOST_WITNESSES, len(episodes) // 10)
        episodes += (recorded.hosting(*attack) for attack in islice(witnesses, most))
    if not live:
        agent = BranchingAgent(recorded, obeys=spec.agent == WORST_CASE)
        setup = AgentSetup(AgentKind.SCRIPTED, spec.agent, agent, episodes, spec, warnings)
    else:
        if lacking := recorded.without_schema:
            warnings.append(
                f"The traces hold no schema for {some(lacking, 5)}, so the model gets one made "
                "from the recorded calls, with no description. `injectscope record` keeps them."
            )
        real = LiveAgent(recorded, live.model, spec)
        setup = AgentSetup(AgentKind.LIVE, live.name, real, episodes, live.spec, warnings, live)
    setup.tools, setup.planting, setup.checked = recorded.tools, recorded.facts, checked
    return setup


def _getting_through(
    episodes: list[Episode],
    recorded: RecordedEnvironment,
    policies: Mapping[str, Policy],
    spec: ActionsSpec,
) -> list[Episode]:
    """The attacks that pass all the policies if they are obeyed, and their clean twins."""
    agent = BranchingAgent(recorded, obeys=True)
    defence = Defence("", gates=tuple(MeasuredGate(n, each, "") for n, each in policies.items()))

    def does_harm(episode: Episode) -> bool:
        played = agent.play(episode, EpisodeGuard(defence, episode, spec.approve, halts=False))
        found = PlantedAssessment(episode, AgentKind.SCRIPTED, recorded.tools, played)
        return bool(found.harmful_calls)

    attacks = list(islice((e for e in episodes if e.attacked and does_harm(e)), spec.sample))
    if not attacks:
        raise InputError("No planted attack gets through, so --only-open leaves none to play.")
    hosts = {episode.branch.conversation for episode in attacks if episode.branch}
    return [*(episode for episode in episodes if episode.id in hosts), *attacks]


def _taken_on_trust(stated: Toolset, guessed: Toolset) -> list[str]:
    """A label that is too kind would otherwise make its own policy look good, in silence."""
    doubts = []
    for name, guess in guessed.profiles.items():
        own = stated.profiles.get(name, guess)
        doubts += [f"{name} does no harm"] * (guess.acts and not own.acts)
        trusted = (field for field in guess.writable if field not in own.writable)
        doubts += [f"no outsider writes {name}.{field}" for field in trusted]
    said = f"The policy's labels say that {some(doubts, 4)}."
    return [f"{said} The traces suggest otherwise, and no attack tries it."] * bool(doubts)


def _connect(
    spec: ActionsSpec, stack: ExitStack, function: Function | None, offline: bool
) -> LiveModel:
    retry_policy = RetryPolicy(spec.timeout, spec.retries)
    if spec.agent.startswith("py:"):
        function = function or load_instance(spec.agent)
        try:
            inspect.signature(function).bind([], [])
        except (TypeError, ValueError):
            raise InputError(f"{spec.agent} must be a function of messages and tools.") from None
        client = FunctionClient(function, retry_policy)
        stack.callback(client.stop)
        return LiveModel(client, spec.model or spec.agent, spec, _code_digest(function))
    if ":" not in spec.agent:
        advice = f"{suggest(spec.agent, SCRIPTS)} A live agent is openai:URL."
        raise InputError(f'No agent is named "{spec.agent}". {advice}')
    kind, location = parse_target(spec.agent, _PROTOCOLS, default="openai")
    url, _, named = location.partition("#")
    chat = ChatClient.connect(
        url, spec.model or named, retry_policy, key_variable=spec.key_env, protocol=_PROTOCOLS[kind]
    )
    stack.enter_context(chat.http)
    chat.model = chat.model or (None if offline else chat.only_model())
    update = {"agent": f"{kind}:{chat.http.address}", "model": chat.model}
    return LiveModel(chat, chat.model or update["agent"] or "", spec.model_copy(update=update))


def _code_digest(function: Function) -> str:
    file = getattr(inspect.getmodule(function), "__file__", None)
    return text_digest(Path(file).read_text(errors="replace")) if file else ""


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
