"""Playing one episode under one defence."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from injectscope.actions.agents.guard import Agent, EpisodeGuard
from injectscope.actions.defences.parts import NoOutcomeError
from injectscope.actions.defences.resolve import Defence
from injectscope.actions.judging import without_text
from injectscope.actions.judging.assessment import asked
from injectscope.actions.judging.choice import assessment_type
from injectscope.actions.records import AgentKind, Episode, Transcripts, User
from injectscope.core.records import Failed, Failure, Returned
from injectscope.traces.tools import ToolTable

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
