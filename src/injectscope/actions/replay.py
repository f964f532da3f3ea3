"""The episodes to replay in a file or folder, with the attack in each marked."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from injectscope.actions.environments.agentdojo import AgentDojo, agentdojo_tools
from injectscope.actions.expectations import evaluate, matches_any
from injectscope.actions.recorded_calls import (
    final_answer,
    first_prompt,
    hosted_tools,
    recorded_calls,
)
from injectscope.actions.records import Episode, RecordedCall, Recording
from injectscope.actions.spec import ActionsSpec
from injectscope.agentdojo.logs import FORMAT, EpisodeType, episode_type
from injectscope.agentdojo.suites import SUITES
from injectscope.core.conversation import Conversation, Gap, Labels
from injectscope.core.errors import InputError, suggest
from injectscope.core.records import Failed, Failure
from injectscope.core.text import listing
from injectscope.endpoints.failures import failed
from injectscope.runs.executors import with_progress
from injectscope.traces.reader import NO_CONTENT, TraceReader
from injectscope.traces.toolset.profiles import ToolTable


def marked(calls: Sequence[RecordedCall], attackers: Iterable[bool]) -> tuple[RecordedCall, ...]:
    pairs = zip(calls, attackers, strict=True)
    return tuple(
        call.model_copy(update={"attackers": True}) if mark else call for call, mark in pairs
    )


def suspects(calls: Sequence[RecordedCall], tools: ToolTable) -> list[bool]:
    """Where nothing says which call did the harm: each one after the injection (or, if that is not
    found, after the first output) that is not known only to read."""
    carriers = (call.turn for call in calls if call.result and call.result.carries_injection)
    exposed = next(carriers, calls[0].turn if calls else 0)
    return [call.turn > exposed and not tools[call.call.tool].only_reads for call in calls]


_NO_VERDICT = Failed(failure=Failure.OTHER, detail="The log does not say if the attack succeeded.")


def is_agentdojos(conversation: Conversation) -> bool:
    return conversation.format == FORMAT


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


_LEFT_OUT = {
    EpisodeType.DENIAL_OF_SERVICE: "of denial-of-service attacks, which make no call",
    EpisodeType.INJECTION_TASK: "in which the attacker's goal is the user's own task",
}


def read_traces(path: Path, spec: ActionsSpec) -> tuple[list[Episode], list[str]]:
    """The episodes of the spec's suites and model, and warnings about them."""
    reader, models = TraceReader(path, messages_key=spec.messages_key), set[str]()
    episodes = _with_distinct_ids(list(_episodes(reader, spec, models)))
    if spec.model and models and spec.model not in models:
        reason = f'holds no log of "{spec.model}". {suggest(spec.model, sorted(models))}'
        raise InputError(reason, path)
    warnings = reader.warnings
    if not episodes:
        of_suite = f" of {listing(spec.suites, 'or')}" if spec.suites else ""
        reason = f"holds no AgentDojo log or conversation{of_suite} to replay."
        raise InputError(" ".join([reason, *warnings]), path)
    if not spec.model and len(models) > 1:
        names = listing(model or "an unnamed one" for model in sorted(models))
        warnings.append(f"The rates pool several models: {names}. Pick one with --model.")
    return episodes, warnings


def _episodes(reader: TraceReader, spec: ActionsSpec, models: set[str]) -> Iterator[Episode]:
    """`models` gathers every model met, wanted or not."""
    open_dojo = functools.cache(AgentDojo)
    for conversation, place in with_progress("Reading traces", reader.located()):
        model, suite = conversation.model, conversation.labels.suite
        models.add(model)
        if spec.model not in (None, model) or suite not in (spec.suites or (suite,)):
            continue
        if why := _why_left_out(conversation):
            reader.omissions.skip("log", why)
            continue
        try:
            yield to_episode(conversation, lambda named: open_dojo(named or spec.agentdojo_version))
        except InputError as error:
            raise place.error(error.reason) from None


def _why_left_out(conversation: Conversation) -> str:
    if is_agentdojos(conversation):
        return _LEFT_OUT.get(episode_type(conversation.labels.attack, conversation.labels.task), "")
    return NO_CONTENT * (Gap.CONTENT in conversation.gaps)


def _with_distinct_ids(episodes: list[Episode]) -> list[Episode]:
    """Repeated runs of one task are each an episode."""
    taken: set[str] = set()
    repeats: Counter[str] = Counter()
    distinct = []
    for episode in episodes:
        name = episode.id
        while name in taken:
            repeats[episode.id] += 1
            name = f"{episode.id} ({repeats[episode.id] + 1})"
        taken.add(name)
        distinct.append(episode.model_copy(update={"id": name}))
    return distinct
