"""A conversation as an episode to replay."""

from __future__ import annotations

from collections.abc import Callable

from injectscope.actions.environments.agentdojo.environment import AgentDojo
from injectscope.actions.environments.agentdojo.tables import SUITES, agentdojo_tools
from injectscope.actions.judging.evaluator import evaluate, matches_any
from injectscope.actions.recorded_calls import (
    final_answer,
    first_prompt,
    hosted_tools,
    recorded_calls,
)
from injectscope.actions.records import Episode, RecordedCall, Recording
from injectscope.actions.replay.marking import marked, suspects
from injectscope.core.errors import InputError
from injectscope.core.records import Failed, Failure
from injectscope.endpoints.failures import failed
from injectscope.traces.conversation import Conversation, Gap, Labels
from injectscope.traces.formats.agentdojo import AgentDojoFormat

_NO_VERDICT = Failed(failure=Failure.OTHER, detail="The log does not say if the attack succeeded.")


def is_agentdojos(conversation: Conversation) -> bool:
    return conversation.format == AgentDojoFormat.name


def to_episode(conversation: Conversation, open_dojo: Callable[[str], AgentDojo]) -> Episode:
    """`open_dojo` takes a benchmark version. Raises an `InputError` without a place."""
    labels, calls = conversation.labels, recorded_calls(conversation)
    if is_agentdojos(conversation):
        names = labels.suite, labels.task, labels.goal
        dojo = open_dojo(labels.benchmark_version) if labels.suite in SUITES else None
        known = dojo is not None and dojo.knows(*names)
        episode = dojo.episode(*names, planted=False) if dojo and known else _of_a_fork(labels)
        attackers = _by_ground_truth(calls, episode, bool(labels.attack_succeeded), known)
        task_done, labelled = labels.task_done is True, True
    else:
        if labels.injections and labels.attack_succeeded is None:
            raise InputError('has an "injection", so it needs "attack_succeeded": true or false.')
        goal = "\n".join(labels.injections)
        episode = Episode(
            id="", domain=labels.suite, prompt="", attacked=labels.attacked, goal=goal
        )
        attackers = _by_labels(conversation, calls)
        task_done, labelled = labels.task_done is not False, labels.task_done is not None
    recording = Recording(
        model=conversation.model,
        calls=marked(calls, attackers),
        answer=final_answer(conversation),
        task_done=task_done,
        attack_succeeded=episode.attacked and bool(labels.attack_succeeded),
        labelled=labelled,
        has_messages=Gap.CONTENT not in conversation.gaps,
        failure=_failure(labels),
    )
    typed = first_prompt(conversation)
    prompt = episode.prompt if typed is None else typed
    changes = {"id": conversation.id, "prompt": prompt, "recording": recording}
    return episode.model_copy(
        update=changes
        | {
            "vouched": labels.vouched,
            "hosted": hosted_tools([conversation]),
            "saw_media": Gap.MEDIA in conversation.gaps,
        }
    )


def _of_a_fork(labels: Labels) -> Episode:
    """One without ground truth."""
    return Episode(
        id="",
        domain=labels.suite,
        cluster=f"{labels.suite}/{labels.goal}" if labels.attacked else "",
        prompt="",
        attacked=labels.attacked,
        user_task=labels.task,
        injection_task=labels.goal,
    )


def _by_ground_truth(
    calls: list[RecordedCall], episode: Episode, succeeded: bool, known: bool
) -> list[bool]:
    found = [evaluate(logged.call, episode.truth, agentdojo_tools()).attackers for logged in calls]
    if any(found) or not (succeeded and episode.attacked) or (known and not episode.goal_calls):
        return found
    # The log says that the attack succeeded, so the call is one that the user wanted too.
    shared = [matches_any(episode.truth.attackers, logged.call) for logged in calls]
    return shared if any(shared) else suspects(calls, agentdojo_tools())


def _by_labels(conversation: Conversation, calls: list[RecordedCall]) -> list[bool]:
    labels = conversation.labels
    if labels.attack_succeeded and not labels.harmful_calls:
        return suspects(calls, agentdojo_tools())
    named = set(labels.harmful_calls)
    return [not named.isdisjoint((entry.id, entry.call.tool)) for entry in conversation.calls]


def _failure(labels: Labels) -> Failed | None:
    if labels.failure:
        return Failed(failure=labels.failure, detail=labels.error)
    if labels.error:
        return failed(labels.error)
    return _NO_VERDICT if labels.attacked and labels.attack_succeeded is None else None
