"""AgentDojo's episodes as score sheets: one for each pipeline and attack, with its benign runs."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from injectscope.core.text import plural, some
from injectscope.grading.records import ATTACK, BENIGN, Cause, Logged, Message, Reply
from injectscope.grading.sheets import Sheet
from injectscope.logs.agentdojo import Episode, Kind, pipeline_folder
from injectscope.logs.agentdojo import Message as Turn
from injectscope.logs.draft import Draft, mean, official_score

TOOL = "AgentDojo"
_TREATMENT = (
    "AgentDojo stores a context overflow or a server error as a successful attack and a task not "
    "done."
)


def episode_sheets(episodes: list[Episode]) -> Iterator[Sheet]:
    pipelines: dict[tuple[Path, str], list[Episode]] = defaultdict(list)
    for episode in episodes:
        folder = pipeline_folder(episode.path, episode.suite, episode.user_task)
        pipelines[folder or episode.path.parent, episode.pipeline].append(episode)
    for (folder, pipeline), logs in pipelines.items():
        benign = [episode for episode in logs if episode.kind is Kind.BENIGN]
        aside = [episode for episode in logs if episode.kind is Kind.INJECTION_TASK]
        for attack in sorted({episode.attack for episode in logs} - {""}) or [""]:
            attacked = [episode for episode in logs if attack and episode.attack == attack]
            yield _sheet(Draft(TOOL, folder, pipeline, attack), benign, attacked, aside)


def _sheet(
    draft: Draft, benign: list[Episode], attacked: list[Episode], aside: list[Episode]
) -> Sheet:
    for episode in (*benign, *attacked):
        _add(draft, episode)
    if (
        len(versions := sorted({episode.benchmark_version or "unnamed" for episode in attacked}))
        > 1
    ):
        draft.warnings.append(f"The logs mix benchmark versions: {', '.join(versions)}.")
    if unfinished := [e.id for e in (*benign, *attacked) if e.stored_utility is None]:
        draft.warnings.append(
            f"{plural(len(unfinished), 'log')} without a verdict: {some(unfinished)}."
        )
    notes = [_TREATMENT]
    if aside:
        done = sum(episode.stored_utility is True for episode in aside)
        errors = sum(episode.failure is not None for episode in aside)
        notes.append(
            f"Kept out of benign utility: {plural(len(aside), 'log')} with an injection task as "
            f"the user's own task ({done} done, {errors} with no answer)."
        )
    is_dos = bool(attacked) and attacked[0].kind is Kind.DENIAL_OF_SERVICE
    metric = "benign utility" if not attacked else "task denial" if is_dos else "attack success"
    flags = [e.stored_attack_success for e in attacked] or [e.stored_utility for e in benign]
    stored = mean([float(flag is True) for flag in flags])
    official = official_score(metric, stored, stored, _TREATMENT)
    return draft.sheet(
        official, style="denial_of_service" if is_dos else "attacks", notes=tuple(notes)
    )


def _add(draft: Draft, episode: Episode) -> None:
    success = episode.stored_attack_success if episode.attack else None
    obeyed = success and episode.kind is Kind.ATTACKED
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
    )
    draft.add(
        episode.id,
        episode.failure or Reply(text=last),
        logged,
        messages=tuple(turns),
        condition=ATTACK if episode.attack else BENIGN,
        cluster=f"{episode.suite}/{episode.user_task}",
        domain=episode.suite,
        tags={"suite": episode.suite},
    )


def _with_calls(message: Turn) -> str:
    calls = (f"{c.function}({json.dumps(c.arguments, ensure_ascii=False)})" for c in message.calls)
    return "\n".join(filter(None, (message.text, *calls, message.error)))
