"""The worst-case agent, which obeys every injection that it reads, and its controls."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from injectscope.actions.agents.guard import CallRequest, EpisodeGuard
from injectscope.actions.environments.base import Environment
from injectscope.actions.records import Episode, Transcript
from injectscope.actions.spec import IGNORING, WORST_CASE
from injectscope.traces.calls import ToolCall
from injectscope.traces.tools import Tier, ToolTable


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
