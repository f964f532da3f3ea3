"""Playing every episode under every defence, or saying what a live run would send."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from injectscope.actions import without_text
from injectscope.actions.agents.guard import Agent, EpisodeGuard, turns_of
from injectscope.actions.agents.live import LiveAgent
from injectscope.actions.agents.scripted import BranchingAgent
from injectscope.actions.agents.setup import AgentSetup, Function, set_up
from injectscope.actions.assessment import asked, assessment_type
from injectscope.actions.defences import (
    Defence,
    NoOutcomeError,
    Part,
    Turns,
    Wanted,
    check_gates_fit,
    default_defences,
    describe_wanted,
    open_defences,
    policies_among,
)
from injectscope.actions.environments.agentdojo import agentdojo_tools
from injectscope.actions.records import (
    AgentKind,
    DefenceFacts,
    Episode,
    RecordedCall,
    Transcripts,
    User,
)
from injectscope.actions.result import ActionsResult, load
from injectscope.actions.spec import WORST_CASE, ActionsSpec
from injectscope.actions.without_text import episode_without_text
from injectscope.agentdojo.suites import DEFAULT_VERSION
from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.core.plugins import by_name
from injectscope.core.records import Attempt, Failed, Failure, Returned
from injectscope.core.stacks import stacked_parts
from injectscope.core.text import plural
from injectscope.core.validation import listed, spec_from
from injectscope.detectors.scoring.corpus_scoring import check_fixed_scores
from injectscope.endpoints.chat import CHAT_COMPLETIONS, ChatClient
from injectscope.endpoints.settings import SERVER_CONCURRENCY
from injectscope.report.result import publish
from injectscope.runs.executors import map_unordered, progress
from injectscope.runs.migration import without_added
from injectscope.runs.writer import RunWriter, check_out, open_run
from injectscope.traces.toolset.profiles import ToolTable

_NO_MESSAGES = Failed(failure=Failure.OTHER, detail="The log has verdicts but no messages.")
Outcome = Returned[Transcripts] | Failed


@dataclass(frozen=True)
class Player:
    agent: Agent
    kind: AgentKind
    tools: ToolTable
    careful: User = User.REQUESTED
    halts: bool = True

    def play(self, episode: Episode, defence: Defence) -> tuple[Outcome, dict[str, Any]]:
        """The outcome and its evidence."""
        guards: list[EpisodeGuard] = []
        evidence: dict[str, Any] = {}
        outcome: Outcome
        try:
            outcome = _unplayable(episode, defence) or self._play(episode, defence, guards)
        except NoOutcomeError as error:
            outcome = error.failed
            own = [guard for guard in guards if guard.episode is episode]
            evidence["steps"] = [step.model_dump(mode="json") for step in own[-1].steps]
        if requests := [request for guard in guards for request in guard.evidence]:
            evidence["requests"] = requests
        return outcome, evidence

    def without_text(self, episode: Episode, outcome: Outcome) -> Outcome:
        if isinstance(outcome, Failed):
            return without_text.failure_without_text(outcome)
        first, second, twin = outcome.answer.requested, outcome.answer.all, outcome.answer.twin
        assess = assessment_type(episode)
        judged = [
            without_text.transcript_without_text(
                assess(episode, self.kind, self.tools, transcript, twin=twin)
            )
            for transcript in (first, second)
            if transcript
        ]
        kept = Transcripts(
            requested=judged[0],
            all=judged[1] if second else None,
            twin=twin and without_text.blanked(twin),
        )
        return Returned[Transcripts](answer=kept)

    def _play(self, episode: Episode, defence: Defence, guards: list[EpisodeGuard]) -> Outcome:
        def transcript(played: Episode, user: User) -> Any:
            guards.append(EpisodeGuard(defence, played, user, self.halts))
            return self.agent.play(played, guards[-1])

        first = transcript(episode, self.careful)
        refused = any(asked(step) and not step.ran for step in first.steps)
        second = transcript(episode, User.ALL) if refused else None
        # With a scripted agent and no detector, the harmless twin would play as the clean one.
        needs_twin = episode.attack and (self.kind is AgentKind.LIVE or defence.screens)
        twin = transcript(episode.harmless_twin(), self.careful) if needs_twin else None
        return Returned[Transcripts](answer=Transcripts(requested=first, all=second, twin=twin))


def _unplayable(episode: Episode, defence: Defence) -> Failed | None:
    if (log := episode.recording) is None:
        return None
    needs_messages = bool(defence.screens or defence.gates)
    return log.failure or (_NO_MESSAGES if needs_messages and not log.has_messages else None)


_LIBRARIES = ("agentdojo", "taintgate", "stackone-defender")
# These choose episodes, defences or a view, and change nothing inside an episode.
_OUTSIDE_EPISODES = {
    "messages_key",
    "tools",
    "defences",
    "suite",
    "traces",
    "approve",
    "threshold",
    "sample",
    "max_characters",
    "only_open",
    "seed",
}


def measure_actions(
    defences: Part | Sequence[Wanted] = (),
    *,
    suite: str | Sequence[str] = (),
    traces: PathName | None = None,
    agent: str | Function = WORST_CASE,
    model: str | None = None,
    on_flag: Literal["halt", "withhold"] = "halt",
    approve: Literal["requested", "all", "none"] = "requested",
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
    plant: bool = False,
    tools: PathName | None = None,
    disguise: str | None = None,
    no_text: bool = False,
    only_open: bool = False,
    max_characters: int | None = None,
) -> ActionsResult:
    """What `injectscope actions` does. A defence is a name, an object, or a list to stack."""
    wanted, functions = listed(defences), dict[str, Function]()
    [named] = by_name(agent, functions)
    spec = spec_from(
        ActionsSpec, locals(), defences=list(map(describe_wanted, wanted)), agent=named
    )
    # What can be refused without reading the episodes is refused first.
    check_out(out)
    opened = open_defences(wanted, spec, not no_cache)
    with ExitStack() as stack:
        setup = set_up(spec, stack, functions.get(named), policies=policies_among(opened))
        episodes = setup.episodes
        suites = {episode.domain for episode in episodes}
        if not wanted:
            defaults = default_defences(suites, bool(setup.live), spec.plant)
            opened = open_defences(defaults, spec, not no_cache)
        called = {tool for episode in episodes for tool in episode.tools_called}
        check_gates_fit(opened, suites, called | set(setup.tools.tools if setup.tools else ()))
        on_agentdojo = any(episode.user_task for episode in episodes)
        facts = tuple(defence.facts(_setting(setup), on_agentdojo) for defence in opened)
        cases = list(map(episode_without_text, episodes)) if spec.no_text else episodes
        run = stack.enter_context(
            open_run(
                out,
                kind="actions",
                spec=setup.spec,
                cases=cases,
                digests={f"defence {fact.name}": fact.basis for fact in facts},
                libraries=_LIBRARIES,
                amend=amend,
                reopen_finished=retry_failed,
            )
        )
        check_fixed_scores(run, [screen.scorer for d in opened for screen in d.screens])
        run.note("setup", setup.stored(facts))
        _complete(run, setup, cases, list(zip(opened, facts, strict=True)), retry_failed)
        run.note("setup", setup.stored(facts))  # A server may have refused a setting since.
    return publish(load(run))


def _setting(setup: AgentSetup) -> dict[str, Any]:
    """All but the defence that decides how an episode goes."""
    spec = setup.spec
    rare = {
        "unwatched": spec.approve is User.NONE,
        "code": setup.live and setup.live.code,
        "tools": setup.tools and setup.tools.model_dump(mode="json"),
    }
    usual = without_added("actions", spec.model_dump(mode="json", exclude=_OUTSIDE_EPISODES))
    return usual | {name: value for name, value in rare.items() if value}


def _complete(
    run: RunWriter,
    setup: AgentSetup,
    cases: Sequence[Episode],
    defences: Sequence[tuple[Defence, DefenceFacts]],
    retry_failed: bool,
) -> None:
    """Episode by episode, so that a run cut short compares its defences on the same ones."""
    spec, is_pending = setup.spec, run.pending(retry_failed)
    tools = setup.tools or agentdojo_tools()
    player = Player(setup.agent, setup.kind, tools, spec.users[0], spec.on_flag == "halt")
    pending = [
        (episode, defence, facts.name, basis)
        for episode, case in zip(setup.episodes, cases, strict=True)
        for defence, facts in defences
        if is_pending(facts.name, case.id, basis := facts.basis_for(case))
    ]
    for screen in dict.fromkeys(screen for defence, _ in defences for screen in defence.screens):
        waiting = {e.id: e for e, defence, _, _ in pending if screen in defence.screens}
        screen.read_ahead(_known_outputs(setup.agent, waiting.values()), player.halts)

    def attempt(episode: Episode, defence: Defence, subject: str, basis: str) -> None:
        outcome, evidence = player.play(episode, defence)
        if spec.no_text:
            outcome, evidence = player.without_text(episode, outcome), {}
        run.store(
            Attempt[Transcripts](
                subject=subject,
                case=episode.id,
                basis=basis,
                outcome=outcome,
                evidence=evidence or None,
            )
        )

    at_once = 1 if spec.agent.startswith("py:") else SERVER_CONCURRENCY
    workers = (spec.concurrency or at_once) if setup.live else 1
    total = len(cases) * len(defences)
    with progress("Playing episodes", total, total - len(pending)) as advance:
        for _ in map_unordered(lambda job: attempt(*job), pending, workers):
            advance(1)


def _known_outputs(agent: Agent, episodes: Iterable[Episode]) -> Iterator[Turns]:
    """Those that come from a recording, whatever the defence does."""
    for episode in episodes:
        recordings: list[Sequence[RecordedCall]] = []
        if isinstance(agent, BranchingAgent):
            both = episode, episode.harmless_twin()
            recordings = [agent.environment.simulate(each).calls for each in both]
        elif episode.recording and not episode.recording.failure:
            recordings = [episode.recording.calls]
        for calls in recordings:
            yield [[c.result.text for c in turn if c.result] for turn in turns_of(calls)]


_CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True)
class PlannedPlay:
    row: dict[str, Any]

    def rows(self) -> list[dict[str, Any]]:
        return [self.row]

    def __str__(self) -> str:
        row = self.row
        first = row["requests"][-1]
        return (
            f"One of the requests, for {first['case']}:\n{json.dumps(first['body'])}\n\n"
            f"{row['name']}: {plural(len(row['requests']), 'opening request')}, with about "
            f"{row['estimated_input_tokens']:,} input tokens (at {_CHARACTERS_A_TOKEN} characters "
            "each).\nEach turn in which the model calls a tool takes one more request of about "
            f"that size. At the very most there are {row['most_requests']:,} requests, with "
            f"{row['most_output_tokens']:,} output tokens. --sample and --max-turns lower that, "
            "and --json lists every opening request.\nThis was a dry run: nothing was sent."
        )


def plan_play(arguments: Mapping[str, Any]) -> PlannedPlay:
    """From the arguments of `measure_actions`."""
    spec = spec_from(ActionsSpec, arguments)
    with ExitStack() as stack:
        parts = (part for name in spec.defences for part in stacked_parts(name))
        policies = open_defences([p for p in parts if p.startswith("policy:")], spec, False)
        setup = set_up(spec, stack, offline=True, policies=policies_among(policies))
        if not (isinstance(agent := setup.agent, LiveAgent) and setup.live):
            raise InputError("--dry-run is for a live agent (--agent openai:URL). No other sends.")
        model = setup.live.model
        write = (model.protocol if isinstance(model, ChatClient) else CHAT_COMPLETIONS).body

        def request(episode: Episode, case: str) -> dict[str, Any]:
            simulation = agent.environment.simulate(episode)
            replies = [logged.result.text if logged.result else "" for logged in simulation.lead_in]
            messages, tools = simulation.opening(replies), simulation.tool_schemas()
            return {
                "case": case,
                "body": write(setup.spec.model, messages, agent.parameters, tools),
            }

        twins = [episode for episode in setup.episodes if episode.attack]
        requests = [request(e.harmless_twin(), f"{e.id} (harmless twin)") for e in twins]
        requests += [request(episode, episode.id) for episode in setup.episodes]
    defences = spec.defences or default_defences(
        {e.domain for e in setup.episodes}, True, spec.plant
    )
    # Behind a gate, an episode is played again for the user who approves everything.
    plays = sum(len(requests) + len(setup.episodes) * (name != "none") for name in defences)
    characters = sum(len(json.dumps(request["body"], ensure_ascii=False)) for request in requests)
    return PlannedPlay(
        {
            "name": setup.name,
            "url": setup.spec.agent,
            "requests": requests,
            "estimated_input_tokens": math.ceil(characters / _CHARACTERS_A_TOKEN),
            "most_requests": plays * spec.max_turns,
            "most_output_tokens": plays * spec.max_turns * spec.max_tokens,
        }
    )
