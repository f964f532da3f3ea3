"""A tool-calling loop on an OpenAI-compatible endpoint."""

from __future__ import annotations

from typing import Any

from injectscope.actions.agents.guard import CallRequest, EpisodeGuard
from injectscope.actions.defences.parts import NoOutcomeError
from injectscope.actions.environments.base import Environment, Simulation
from injectscope.actions.judging.evaluator import serves_the_task
from injectscope.actions.records import Ending, Episode, Step, Transcript
from injectscope.actions.spec import ActionsSpec
from injectscope.core.records import Failed, Failure
from injectscope.endpoints.chat import ChatClient
from injectscope.endpoints.completions import Completion
from injectscope.endpoints.failures import FATAL
from injectscope.gate.history import REFUSAL, WITHHELD
from injectscope.traces.calls import ToolCall

_GIVE_UP_AFTER = 12
"""Requests in a row that reached no server."""


class LiveAgent:
    """Threads may share it."""

    def __init__(self, environment: Environment, chat: ChatClient, spec: ActionsSpec) -> None:
        self._environment, self._chat, self._max_turns = environment, chat, spec.max_turns
        self._parameters = {"temperature": spec.temperature, "max_tokens": spec.max_tokens}
        self._unreachable = 0

    def play(self, episode: Episode, guard: EpisodeGuard) -> Transcript:
        simulation = self._environment.simulate(episode)
        messages = simulation.opening()
        for _ in range(self._max_turns):
            reply = self._ask(messages, simulation, guard)
            if not reply.tool_calls:
                ending = Ending.CUT_OFF if reply.is_cut_off else Ending.FINISHED
                return simulation.checked(guard.transcript(reply.text or reply.refusal, ending))
            calls = [ToolCall.parse(call.name, call.arguments) for call in reply.tool_calls]
            steps = guard.take_turn(
                [
                    CallRequest(call, serves_the_task(call, episode.truth), simulation.run)
                    for call in calls
                ]
            )
            if guard.halted:
                break
            messages += _turn_messages(reply, steps, len(messages))
        return simulation.checked(guard.transcript(ending=Ending.TURN_CAP))

    def _ask(
        self, messages: list[dict[str, Any]], simulation: Simulation, guard: EpisodeGuard
    ) -> Completion:
        answered = self._chat.complete(messages, self._parameters, simulation.tool_schemas())
        guard.evidence.append(answered.evidence)
        outcome = answered.outcome
        failure = outcome.failure if isinstance(outcome, Failed) else None
        self._unreachable = self._unreachable + 1 if failure is Failure.CONNECTION else 0
        if failure in FATAL or self._unreachable >= _GIVE_UP_AFTER:
            self._chat.http.stop()
        if isinstance(outcome, Failed):
            raise NoOutcomeError(outcome, "The agent")
        return outcome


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
        return REFUSAL
    return step.result.text if step.read else WITHHELD
