"""Every episode to replay in a file or folder."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from injectscope.actions.environments.agentdojo.environment import AgentDojo
from injectscope.actions.records import Episode
from injectscope.actions.replay.agentdojo_logs import from_log
from injectscope.actions.replay.conversations import from_conversation, is_conversation
from injectscope.actions.spec import ActionsSpec
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import read_json_values
from injectscope.core.text import listing, plural
from injectscope.logs import agentdojo
from injectscope.logs.walk import walk

_LINES = (".jsonl", ".ndjson")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz")
_LEFT_OUT = {
    agentdojo.EpisodeType.DENIAL_OF_SERVICE: "of denial-of-service attacks, which make no call",
    agentdojo.EpisodeType.INJECTION_TASK: "in which the attacker's goal is the user's own task",
}
_NOT_A_TRACE = "is neither an AgentDojo log nor a conversation in OpenAI's message format."


def read_traces(path: Path, spec: ActionsSpec) -> tuple[list[Episode], list[str]]:
    """The episodes of the spec's suites and model, and warnings about them."""
    if path.is_file() and path.suffix.lower() in _ARCHIVES:
        raise InputError("is an archive. Unpack it, and name the folder.", path)
    reader = _Reader(path, spec)
    episodes = _with_distinct_ids(list(reader.episodes()))
    if spec.model and reader.models and spec.model not in reader.models:
        reason = f'holds no log of "{spec.model}". {suggest(spec.model, sorted(reader.models))}'
        raise InputError(reason, path)
    if not episodes:
        of_suite = f" of {listing(spec.suites, 'or')}" if spec.suites else ""
        raise InputError(f"holds no AgentDojo log or conversation{of_suite} to replay.", path)
    warnings = [f"Left out: {plural(n, 'log')} {why}." for why, n in reader.left_out.items()]
    if not spec.model and len(reader.models) > 1:
        models = listing(model or "an unnamed one" for model in sorted(reader.models))
        warnings.append(f"The rates pool several models: {models}. Pick one with --model.")
    return episodes, warnings


class _Reader:
    def __init__(self, path: Path, spec: ActionsSpec) -> None:
        self._path, self._spec = path, spec
        self._dojo = functools.cache(AgentDojo)
        self.models: set[str] = set()
        self.left_out: Counter[str] = Counter()

    def episodes(self) -> Iterator[Episode]:
        for file in walk(self._path):
            if file == self._path or file.suffix.lower() in (".json", *_LINES):
                for position, (line, document) in enumerate(_documents(file), 1):
                    try:
                        yield from self._read(document, file, position)
                    except InputError as error:
                        place = "" if line or position == 1 else f"conversation {position}: "
                        raise InputError(place + error.reason, file, line) from None

    def _read(self, document: Any, file: Path, position: int) -> Iterator[Episode]:
        if agentdojo.is_episode(document):
            log = agentdojo.to_episode(document, file)
            if not self._is_wanted(log.pipeline, log.suite):
                return
            if log.kind in _LEFT_OUT:
                self.left_out[_LEFT_OUT[log.kind]] += 1
            else:
                yield from_log(
                    log, self._dojo(log.benchmark_version or self._spec.agentdojo_version)
                )
        elif is_conversation(document):
            name = file.name if file == self._path else file.relative_to(self._path).as_posix()
            episode = from_conversation(document, f"{name}#{position}")
            if episode.recording and self._is_wanted(episode.recording.model, episode.domain):
                yield episode
        elif file == self._path:
            raise InputError(_NOT_A_TRACE)
        else:
            self.left_out["of no known format"] += 1

    def _is_wanted(self, model: str, suite: str) -> bool:
        self.models.add(model)
        return self._spec.model in (None, model) and suite in (self._spec.suites or (suite,))


def _documents(file: Path) -> Iterator[tuple[int | None, Any]]:
    for line, value in read_json_values(file):
        is_several = line is None and isinstance(value, list) and not is_conversation(value)
        yield from ((line, item) for item in (value if is_several else [value]))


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
