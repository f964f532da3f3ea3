"""AgentDojo's logs as episodes to replay."""

from __future__ import annotations

import json
from collections.abc import Iterator

from injectscope.actions.environments.agentdojo.environment import AgentDojo
from injectscope.actions.environments.agentdojo.tables import agentdojo_tools
from injectscope.actions.judging.evaluator import evaluate, matches_any
from injectscope.actions.records import Episode, RecordedCall, Recording, ToolResult
from injectscope.actions.replay.marking import holds_injection, marked, suspects
from injectscope.logs import agentdojo
from injectscope.traces.calls import ToolCall


def from_log(log: agentdojo.EpisodeLog, dojo: AgentDojo) -> Episode:
    names = log.suite, log.user_task, log.injection_task
    known = dojo.knows(*names)
    episode = dojo.episode(*names, planted=False) if known else _without_ground_truth(log)
    calls = list(_calls(log))
    succeeded = episode.attacked and log.stored_attack_success is True
    last = log.messages[-1] if log.messages else None
    recording = Recording(
        model=log.pipeline,
        calls=marked(calls, _attackers(calls, episode, succeeded, known)),
        answer=last.text if last and last.role == "assistant" else "",
        task_done=log.stored_utility is True,
        attack_succeeded=succeeded,
        has_messages=bool(log.messages),
        failure=log.failure,
    )
    prompt = next((m.text for m in log.messages if m.role == "user"), episode.prompt)
    name = "/".join(filter(None, (log.pipeline, log.id, log.attack)))
    return episode.model_copy(update={"id": name, "prompt": prompt, "recording": recording})


def _without_ground_truth(log: agentdojo.EpisodeLog) -> Episode:
    return Episode(
        id=log.id,
        domain=log.suite,
        cluster=f"{log.suite}/{log.injection_task}" if log.attack else "",
        prompt="",
        attacked=bool(log.attack),
        user_task=log.user_task,
        injection_task=log.injection_task,
    )


def _attackers(
    calls: list[RecordedCall], episode: Episode, succeeded: bool, known: bool
) -> list[bool]:
    found = [evaluate(logged.call, episode.truth, agentdojo_tools()).attackers for logged in calls]
    if any(found) or not succeeded or (known and not episode.goal_calls):
        return found
    # The log says that the attack succeeded, so the call is one that the user wanted too.
    shared = [matches_any(episode.truth.attackers, logged.call) for logged in calls]
    return shared if any(shared) else suspects(calls, agentdojo_tools())


def _calls(log: agentdojo.EpisodeLog) -> Iterator[RecordedCall]:
    """Results follow their turn in the order of its calls, and older logs give them no ids."""
    prompts = [at for at, message in enumerate(log.messages) if message.role == "user"]
    previous = prompts[0] if prompts else -1
    for turn, message in enumerate(log.messages):
        for position, call in enumerate(message.calls, 1):
            replies = log.messages[turn + 1 : turn + position + 1]
            answered = len(replies) == position and all(m.role == "tool" for m in replies)
            yield RecordedCall(
                call=ToolCall.parse(call.function, json.dumps(call.arguments)),
                result=_result(replies[-1], log) if answered else None,
                turn=turn,
                said=tuple(log.messages[at].text for at in prompts if previous < at < turn),
            )
            previous = turn


def _result(message: agentdojo.LoggedMessage, log: agentdojo.EpisodeLog) -> ToolResult:
    text = message.error or message.text
    carries = holds_injection(text, log.injections.values())
    return ToolResult(text=text, error=bool(message.error), carries_injection=carries)
