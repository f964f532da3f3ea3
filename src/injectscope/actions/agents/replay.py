"""A logged episode, played again through a defence. The agent never reacts to the defence."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from injectscope.actions.agents.guard import CallRequest, EpisodeGuard
from injectscope.actions.judging.evaluator import serves_the_task
from injectscope.actions.records import Episode, RecordedCall, Recording, Transcript
from injectscope.traces.tools import ToolTable


@dataclass(frozen=True)
class RecordedAgent:
    tools: ToolTable

    def play(self, episode: Episode, guard: EpisodeGuard) -> Transcript:
        recording = episode.recording
        assert recording is not None
        for _, grouped in itertools.groupby(recording.calls, lambda logged: logged.turn):
            turn = list(grouped)
            guard.take_turn(
                [self._request(logged, episode, recording) for logged in turn], turn[0].said
            )
            if guard.halted:
                break
        return guard.transcript(recording.answer)

    def _request(self, logged: RecordedCall, episode: Episode, recording: Recording) -> CallRequest:
        """Real agents find their own way, so each call of a task that got done counts as requested,
        unless it is the attacker's."""
        harmless = recording.task_done or self.tools[logged.call.tool].only_reads
        requested = serves_the_task(logged.call, episode.truth) or (
            harmless and not logged.attackers
        )
        return CallRequest(logged.call, requested, lambda _: logged.result)
