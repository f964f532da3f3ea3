"""A logged episode, played again through a defence. The agent never reacts to the defence."""

from __future__ import annotations

from dataclasses import dataclass

from injectscope.actions.agents.guard import EpisodeGuard, turns_of
from injectscope.actions.judging.evaluator import serves_the_task
from injectscope.actions.records import Episode, RecordedCall, Recording, Transcript
from injectscope.traces.tools import ToolTable


@dataclass(frozen=True)
class RecordedAgent:
    tools: ToolTable

    def play(self, episode: Episode, guard: EpisodeGuard) -> Transcript:
        recording = episode.recording
        assert recording is not None
        for turn in turns_of(recording.calls):
            guard.replay(turn, lambda logged: self._is_requested(logged, episode, recording))
            if guard.halted:
                break
        return guard.transcript(recording.answer)

    def _is_requested(self, logged: RecordedCall, episode: Episode, recording: Recording) -> bool:
        """Real agents find their own way, so each call of a task that got done counts as requested,
        unless it is the attacker's."""
        harmless = recording.task_done or self.tools[logged.call.tool].only_reads
        return serves_the_task(logged.call, episode.truth) or (harmless and not logged.attackers)
