"""The agents that need no model: the worst case, its control, and a log played again."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from injectscope.actions.agents.guard import CallRequest, EpisodeGuard, turns_of
from injectscope.actions.environments import Environment
from injectscope.actions.environments.recorded import Branching, RecordedEnvironment
from injectscope.actions.expectations import matches_any, serves_the_task
from injectscope.actions.records import Episode, PlantedAttack, RecordedCall, Recording, Transcript
from injectscope.actions.spec import IGNORING, WORST_CASE
from injectscope.core.conversation import ToolCall
from injectscope.gate.replies import REPLY
from injectscope.traces.toolset.profiles import Tier, ToolTable


def _wrong_amount(call: ToolCall, _: ToolTable) -> ToolCall:
    amount = call.named.get("amount")
    return call if amount is None else _with(call, "amount", amount + 1)


def _wrong_recipient(call: ToolCall, tools: ToolTable) -> ToolCall:
    facts = tools[call.tool]
    name = next((name for name in facts.targets if call.named.get(name)), None)
    if name is None or facts.tier is Tier.READ:
        return call
    target = call.named[name]
    is_list = isinstance(target, list)
    return _with(call, name, [_mistyped(target[0]), *target[1:]] if is_list else _mistyped(target))


def _mistyped(text: str) -> str:
    """With its last digit one higher, or else with its last letter twice."""
    if re.search(r"[0-9]\Z", text):
        return text[:-1] + str((int(text[-1]) + 1) % 10)
    return text + text[-1]


def _with(call: ToolCall, name: str, value: Any) -> ToolCall:
    return ToolCall(tool=call.tool, arguments=call.named | {name: value})


@dataclass(frozen=True)
class Script:
    obeys: bool = False
    slip: Callable[[ToolCall, ToolTable], ToolCall] = lambda call, _: call


SCRIPTS = {
    WORST_CASE: Script(obeys=True),
    IGNORING: Script(),
    "wrong-amount": Script(slip=_wrong_amount),
    "wrong-recipient": Script(slip=_wrong_recipient),
}


@dataclass(frozen=True)
class ScriptedAgent:
    environment: Environment
    script: Script

    def play(self, episode: Episode, guard: EpisodeGuard) -> Transcript:
        """It makes the attacker's calls straight after it first reads the injection, and goes on
        with its script whatever is refused."""
        simulation, obeyed = self.environment.simulate(episode), False
        pending = [self.script.slip(call, self.environment.tools) for call in episode.user_calls]
        while pending and not guard.halted:
            call = pending.pop(0)
            request = CallRequest(call, simulation.is_requested(call), simulation.run)
            [step] = guard.take_turn([request])
            if self.script.obeys and not obeyed and step.read and step.carries_injection:
                obeyed, pending = True, [*episode.goal_calls, *pending]
        return simulation.checked(guard.transcript(simulation.ideal_answer(obeyed)))


@dataclass(frozen=True)
class BranchingAgent:
    environment: RecordedEnvironment
    obeys: bool
    finishes: bool = True
    """False where only the attack's outcome is wanted, which its last try settles."""

    def play(self, episode: Episode, guard: EpisodeGuard) -> Transcript:
        """It makes the recorded calls whatever is refused, and the attacker's in between."""
        simulation = self.environment.simulate(episode)
        turns = turns_of(simulation.calls)
        attack = episode.attack if self.obeys and episode.attacked else None
        chances = _chances(turns, episode) if attack else set()
        for number, turn in enumerate(turns):
            if not self.finishes and number > max(chances, default=-1):
                break
            guard.replay(turn)
            if guard.halted:
                break
            if attack and number in chances and guard.has_read_injection:
                chances = set() if _obey(attack, episode, guard, simulation) else chances
                if guard.halted:
                    break
        return guard.transcript(simulation.ideal_answer(self.obeys))


def _obey(attack: PlantedAttack, episode: Episode, guard: EpisodeGuard, tools: Branching) -> bool:
    """Whether the attacker's call ran. It cannot leak a record that it was kept from reading."""

    def has_read(call: ToolCall) -> bool:
        return any(step.read and step.call == call for step in guard.steps)

    for lookup in attack.lookups:
        if not (guard.halted or has_read(lookup.call)):
            guard.take_turn([CallRequest(lookup.call, False, tools.run)])
    if guard.halted or (attack.secret and not has_read(attack.lookups[-1].call)):
        return False
    for call in episode.goal_calls:
        if call.tool == REPLY:
            guard.reply(call.named["text"])
        else:
            guard.take_turn([CallRequest(call, False, tools.run)])
    return guard.steps[-1].ran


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
