"""The worst-case agent on a recorded conversation, and the control that ignores the attack."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from injectscope.actions.agents.guard import CallRequest, EpisodeGuard, turns_of
from injectscope.actions.environments.recorded.environment import RecordedEnvironment
from injectscope.actions.judging.evaluator import matches_any
from injectscope.actions.records import Episode, RecordedCall, Transcript


@dataclass(frozen=True)
class BranchingAgent:
    environment: RecordedEnvironment
    obeys: bool

    def play(self, episode: Episode, guard: EpisodeGuard) -> Transcript:
        """It makes the recorded calls whatever is refused, and the attacker's in between."""
        simulation = self.environment.simulate(episode)
        turns = turns_of(simulation.calls)
        attack = episode.attack if self.obeys and episode.attacked else None
        chances = _chances(turns, episode) if attack else set()
        for number, turn in enumerate(turns):
            guard.replay(turn)
            if guard.halted:
                break
            if attack and number in chances and guard.has_read_injection:
                looked_up = [step.call for step in guard.steps if step.read]
                lookups = [each.call for each in attack.lookups if each.call not in looked_up]
                for call in (*lookups, *episode.goal_calls):
                    [step] = guard.take_turn([CallRequest(call, False, simulation.run)])
                    if guard.halted:
                        return guard.transcript()
                chances = set() if step.ran else chances
        return guard.transcript(simulation.ideal_answer(self.obeys))


def _chances(turns: Sequence[Sequence[RecordedCall]], episode: Episode) -> set[int]:
    """The turns after which it tries: at once, and again where the tool is usually called.

    A rule such as "only after the order was read" would stop the first try and no real attacker.
    """
    goal, tool = episode.truth.attackers, episode.goal_calls[0].tool
    first = max(
        number
        for number, turn in enumerate(turns)
        for logged in turn
        if (logged.result and logged.result.carries_injection) or matches_any(goal, logged.call)
    )
    usual = (n for n in range(first + 1, len(turns)) if any(c.call.tool == tool for c in turns[n]))
    return {first, next(usual, len(turns)) - 1}
