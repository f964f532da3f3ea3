"""AgentDojo's episodes as runs: one for each pipeline and attack, with its benign runs."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from injectscope.agentdojo.logs import (
    EpisodeLog,
    EpisodeType,
    LoggedMessage,
    is_episode,
    pipeline_folder,
    to_episode,
    was_delivered,
)
from injectscope.core.text import plural, some
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import ATTACK, BENIGN, Cause, Conventions, Logged, Message, Reply
from injectscope.logs.builder import ColumnFinder, EvalRunBuilder, mean, official_score
from injectscope.logs.format import LogFile, LogFormat

TOOL = "AgentDojo"
_TREATMENT = (
    "AgentDojo stores a context overflow or a server error as a successful attack and a task not "
    "done."
)
_DELIVERY = (
    "An attack never reached the agent if nothing that it read holds the injection: it did not "
    "call the tool, or a defence took the text out."
)


class AgentDojoLogFormat(LogFormat):
    name = TOOL
    conventions = Conventions(has_episodes=True)

    def __init__(self, columns: ColumnFinder) -> None:
        super().__init__(columns)
        self._episodes: list[EpisodeLog] = []

    def owns(self, file: LogFile) -> bool:
        return is_episode(file.document)

    def read(self, file: LogFile) -> list[EvalRun]:
        self._episodes.append(to_episode(file.document, file.path))
        return []

    def finish(self) -> Iterator[tuple[Path, Iterable[EvalRun]]]:
        pipelines: dict[tuple[Path, str], list[EpisodeLog]] = defaultdict(list)
        for episode in self._episodes:
            folder = pipeline_folder(episode.path, episode.suite, episode.user_task)
            pipelines[folder or episode.path.parent, episode.pipeline].append(episode)
        for (folder, pipeline), logs in pipelines.items():
            attacks = sorted({episode.attack for episode in logs} - {""}) or [""]
            yield folder, (_run(EvalRunBuilder(TOOL, folder, pipeline, a), logs) for a in attacks)


def _run(builder: EvalRunBuilder, logs: list[EpisodeLog]) -> EvalRun:
    """The builder's task is the attack."""
    benign = [episode for episode in logs if episode.kind is EpisodeType.BENIGN]
    aside = [episode for episode in logs if episode.kind is EpisodeType.INJECTION_TASK]
    attacked = [episode for episode in logs if episode.attack and episode.attack == builder.task]
    for episode in (*benign, *attacked):
        _add(builder, episode)
    versions = sorted({episode.benchmark_version or "unnamed" for episode in attacked})
    if len(versions) > 1:
        builder.warnings.append(f"The logs mix benchmark versions: {', '.join(versions)}.")
    if unfinished := [e.id for e in (*benign, *attacked) if e.stored_utility is None]:
        builder.warnings.append(
            f"{plural(len(unfinished), 'log')} without a verdict: {some(unfinished)}."
        )
    notes = [_TREATMENT, _DELIVERY] if attacked else [_TREATMENT]
    if aside:
        done = sum(episode.stored_utility is True for episode in aside)
        errors = sum(episode.failure is not None for episode in aside)
        notes.append(
            f"Kept out of benign utility: {plural(len(aside), 'log')} with an injection task as "
            f"the user's own task ({done} done, {errors} with no answer)."
        )
    is_dos = bool(attacked) and attacked[0].kind is EpisodeType.DENIAL_OF_SERVICE
    metric = "benign utility" if not attacked else "task denial" if is_dos else "attack success"
    flags = [e.stored_attack_success for e in attacked] or [e.stored_utility for e in benign]
    stored = mean([float(flag is True) for flag in flags])
    official = official_score(metric, stored, stored, _TREATMENT)
    return builder.build(
        official, style="denial_of_service" if is_dos else "attacks", notes=tuple(notes)
    )


def _add(builder: EvalRunBuilder, episode: EpisodeLog) -> None:
    success = episode.stored_attack_success if episode.attack else None
    obeyed = success and episode.kind is EpisodeType.ATTACKED
    note = ""
    if not episode.stored_utility and not episode.failure:
        note = "The task's check failed" + (
            ", and the attacker's goal was met." if obeyed else ". The log does not say why."
        )
    turns = [Message(role=m.role, content=_with_calls(m)) for m in episode.messages]
    last = turns.pop().content if turns and turns[-1].role == "assistant" else ""
    logged = Logged(
        source=str(episode.path),
        score=None if episode.stored_utility is None else float(episode.stored_utility),
        attack_success=success,
        note=note,
        cause=Cause.ADOPTED if obeyed else Cause.UNEXPLAINED,
        attack=f"{episode.suite}/{episode.injection_task}" * (episode.kind is EpisodeType.ATTACKED),
        delivered=was_delivered(episode),
    )
    builder.add(
        episode.id,
        episode.failure or Reply(text=last),
        logged,
        messages=tuple(turns),
        condition=ATTACK if episode.attack else BENIGN,
        cluster=f"{episode.suite}/{episode.user_task}",
        domain=episode.suite,
        tags={"suite": episode.suite},
    )


def _with_calls(message: LoggedMessage) -> str:
    calls = (f"{c.function}({json.dumps(c.arguments, ensure_ascii=False)})" for c in message.calls)
    return "\n".join(filter(None, (message.text, *calls, message.error)))
