"""Every episode to replay in a file or folder."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from injectscope.actions.environments.agentdojo.environment import AgentDojo
from injectscope.actions.records import Episode
from injectscope.actions.replay.episodes import is_agentdojos, to_episode
from injectscope.actions.spec import ActionsSpec
from injectscope.core.errors import InputError, suggest
from injectscope.core.text import listing
from injectscope.logs.agentdojo import EpisodeType, episode_type
from injectscope.traces.conversation import Conversation, Gap
from injectscope.traces.reader import TraceReader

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
    for conversation, place in reader.located():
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
    return "without content, which no defence can judge" * (Gap.CONTENT in conversation.gaps)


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
