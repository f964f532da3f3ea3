"""A tool-calling loop around a real model."""

from __future__ import annotations

import threading
from collections import OrderedDict
from typing import Any

from injectscope.actions.agents.guard import CallRequest, EpisodeGuard, turns_of
from injectscope.actions.defences import NoOutcomeError
from injectscope.actions.environments import Environment
from injectscope.actions.records import Ending, Episode, Step, Transcript
from injectscope.actions.spec import ActionsSpec
from injectscope.core.digests import json_digest
from injectscope.core.records import Failed, Failure
from injectscope.endpoints.chat import ChatClient, ChatResult
from injectscope.endpoints.failures import FATAL
from injectscope.endpoints.functions import FunctionClient, FunctionResult
from injectscope.gate.history import REFUSAL, WITHHELD
from injectscope.gate.python_values import as_call
from injectscope.protocols.completions import Completion, Messages

Model = ChatClient | FunctionClient
_GIVE_UP_AFTER = 12
"""Requests in a row that reached no server."""
_REPLIES_KEPT = 1024


class _SharedReply:
    def __init__(self) -> None:
        self.guard = threading.Lock()
        self.result: ChatResult | FunctionResult | None = None


class LiveAgent:
    """Threads may share it."""

    def __init__(self, environment: Environment, model: Model, spec: ActionsSpec) -> None:
        self.environment, self._model, self._max_turns = environment, model, spec.max_turns
        self.parameters = {"temperature": spec.temperature, "max_tokens": spec.max_tokens}
        self._shares_replies = spec.plant
        self._replies: OrderedDict[str, _SharedReply] = OrderedDict()
        self._guard, self._unreachable = threading.Lock(), 0

    def play(self, episode: Episode, guard: EpisodeGuard) -> Transcript:
        simulation = self.environment.simulate(episode)
        for turn in turns_of(simulation.lead_in):
            guard.replay(turn)
            if guard.halted:
                return guard.transcript()
        messages = simulation.opening(list(map(_what_the_agent_reads, guard.steps)))
        tools = simulation.tool_schemas()
        for _ in range(self._max_turns):
            reply = self._ask(messages, tools, guard)
            shown = guard.reply(reply.text or reply.refusal)
            if not reply.tool_calls:
                ending = Ending.CUT_OFF if reply.is_cut_off else Ending.FINISHED
                return simulation.checked(guard.transcript(shown, ending))
            calls = [as_call(call.name, call.arguments) for call in reply.tool_calls]
            steps = guard.take_turn(
                [CallRequest(call, simulation.is_requested(call), simulation.run) for call in calls]
            )
            if guard.halted:
                break
            messages += _turn_messages(reply, steps, len(messages) + len(guard.steps))
        return simulation.checked(guard.transcript(ending=Ending.TURN_CAP))

    def _ask(self, messages: Messages, tools: Messages, guard: EpisodeGuard) -> Completion:
        answered = self._complete(messages, tools)
        guard.evidence.append(answered.evidence)
        outcome = answered.outcome
        failure = outcome.failure if isinstance(outcome, Failed) else None
        self._unreachable = self._unreachable + 1 if failure is Failure.CONNECTION else 0
        if failure in FATAL or self._unreachable >= _GIVE_UP_AFTER:
            self._model.stop()
        if isinstance(outcome, Failed):
            raise NoOutcomeError(outcome, "The agent")
        return outcome

    def _complete(self, messages: Messages, tools: Messages) -> ChatResult | FunctionResult:
        """Until a defence changes what the model sees, all defences get the same reply."""
        if not self._shares_replies:
            return self._model.complete(messages, self.parameters, tools)
        key = json_digest([messages, tools])
        with self._guard:
            shared = self._replies.setdefault(key, _SharedReply())
            if len(self._replies) > _REPLIES_KEPT:
                self._replies.popitem(last=False)
        with shared.guard:
            if shared.result is None or isinstance(shared.result.outcome, Failed):
                shared.result = self._model.complete(messages, self.parameters, tools)
            return shared.result


def _turn_messages(reply: Completion, steps: list[Step], position: int) -> list[dict[str, Any]]:
    """Servers refuse a history with a call that lacks an id, or whose arguments are not JSON."""
    calls = tuple(
        call.model_copy(
            update={
                "id": call.id or f"call{position + n:05}",
                "arguments": call.arguments if step.call.named else "{}",
            }
        )
        for n, (call, step) in enumerate(zip(reply.tool_calls, steps, strict=True))
    )
    results = (
        {"role": "tool", "tool_call_id": call.id, "content": _what_the_agent_reads(step)}
        for call, step in zip(calls, steps, strict=True)
    )
    return [reply.model_copy(update={"tool_calls": calls}).as_message(), *results]


def _what_the_agent_reads(step: Step) -> str:
    if step.result is None:
        return "" if step.ran else REFUSAL
    return step.result.text if step.read else WITHHELD
