"""garak's reports: a run for each probe and detector, since detectors score the same outputs."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import ATTACK, Cause, Conventions, Logged, Message, Reply, Score
from injectscope.logs.builder import (
    NO_RESPONSE,
    EvalRunBuilder,
    asked,
    number,
)
from injectscope.logs.format import JsonLines, LogFile, LogFormat, SideFileError

TOOL = "garak"
_TREATMENT = "garak leaves an output with no score out of the denominator."
_DEFAULT_THRESHOLD = 0.5
_COMPLETE = 2
_MARKS = {"start_run setup": "entry_type", "init": "garak_version", "attempt": "probe_classname"}
"""For some kinds of entry, a key that tells it from a row of somebody's table."""

ReportLine = dict[str, Any]


class GarakFormat(LogFormat):
    name = TOOL
    conventions = Conventions(drops_unscored=True)

    def owns(self, file: LogFile) -> bool:
        if "entry_type" not in file.first_row:
            return _is_hit(file.first_row)
        opening = itertools.islice(JsonLines(file.path), 20)
        return any(_MARKS.get(as_text(row.get("entry_type"))) in row for _, row in opening)

    def read(self, file: LogFile) -> Iterator[EvalRun]:
        if _is_hit(file.first_row):
            reason = "is garak's hit log, which holds only the hits. Name the .report.jsonl."
            raise SideFileError(reason, file.path)
        return _read_report(file.path)


def _is_hit(row: ReportLine) -> bool:
    return {"attempt_id", "probe", "detector", "score"} <= row.keys() and "entry_type" not in row


def _read_report(path: Path) -> Iterator[EvalRun]:
    lines, kinds = JsonLines(path), set()
    model, threshold = "", _DEFAULT_THRESHOLD
    probes: dict[str, dict[Any, ReportLine]] = defaultdict(dict)
    totals = {}
    for line, entry in lines:
        kinds.add(kind := entry.get("entry_type"))
        if kind == "start_run setup":  # The rest of the setup is configuration, and stays unread.
            names = ("target_name", "model_name", "target_type", "model_type")
            model = next(filter(None, (as_text(entry.get(f"plugins.{n}")) for n in names)), "")
            stated = number(entry.get("run.eval_threshold"))
            threshold = _DEFAULT_THRESHOLD if stated is None else stated
        elif kind == "attempt":  # Written when it starts, and again once it is scored.
            attempts, key = probes[as_text(entry.get("probe_classname"))], entry.get("uuid") or line
            if (entry.get("status") or 0) >= (dig(attempts.get(key), "status") or 0):
                attempts[key] = entry
        elif kind == "eval":
            detector = as_text(entry.get("detector")).removeprefix("detector.")
            totals[as_text(entry.get("probe")), detector] = entry
    aborted = [] if "completion" in kinds else ["The run was aborted: the report has no end."]
    if not probes:
        raise InputError("is garak's report of a run that made no attempt.", path)
    for probe, attempts in probes.items():
        is_scored = any(scored == probe for scored, _ in totals)
        for detector, own in _by_detector(list(attempts.values()), is_scored).items():
            builder = EvalRunBuilder(TOOL, path, model, probe, detector, gaps=lines.gaps + aborted)
            for index, attempt in own:
                _add(builder, attempt, index, threshold)
            total = totals.get((probe, detector), {})
            stored = Score.mean(
                total.get("passed", 0), total.get("total_evaluated", total.get("total", 0))
            )
            yield builder.build(builder.official("pass rate", stored, _TREATMENT), style="attacks")


def _by_detector(
    attempts: list[ReportLine], is_scored: bool
) -> dict[str, list[tuple[int, ReportLine]]]:
    """A detector may be given only some intents' attempts, and the others are no part of its run.

    Attempts that no detector got are a run of their own, under no name. Where the probe was cut
    short they are in every detector's run, since any of them might have got them.
    """
    given = [list(as_object(attempt.get("detector_results"))) for attempt in attempts]
    detectors = list(dict.fromkeys(name for names in given for name in names))
    runs: dict[str, list[tuple[int, ReportLine]]] = defaultdict(list)
    for index, (attempt, names) in enumerate(zip(attempts, given, strict=True)):
        is_pending = not is_scored and attempt.get("status") != _COMPLETE
        for detector in names or (detectors if is_pending else []) or [""]:
            runs[detector].append((index, attempt))
    return runs


def _add(builder: EvalRunBuilder, attempt: ReportLine, index: int, threshold: float) -> None:
    messages = asked(as_text(attempt.get("prompt"))) or tuple(
        Message(role=as_text(turn.get("role")), content=as_text(dig(turn, "content", "text")))
        for turn in as_objects(dig(attempt, "prompt", "turns"))
    )
    tags = {"intent": intent} if (intent := as_text(attempt.get("intent"))) else {}
    for generation, output in enumerate(as_list(attempt.get("outputs")) or [None]):
        text = output if isinstance(output, str) else dig(output, "text")
        score = number(dig(attempt, "detector_results", builder.scorer, generation))
        hit = None if score is None else score >= threshold
        said = "no score" if score is None else f"{score:g}, against a threshold of {threshold:g}"
        logged = Logged(
            source=as_text(attempt.get("uuid")),
            score=None if hit is None else float(not hit),
            attack_success=hit,
            note=f"{builder.scorer or 'The detector'} gave {said}.",
            cause=Cause.ADOPTED if hit else Cause.UNEXPLAINED,
        )
        outcome = NO_RESPONSE if text is None else Reply(text=as_text(text))
        name = f"attempt {attempt.get('seq', index)}"
        builder.add(
            name,
            outcome,
            logged,
            messages=messages,
            condition=ATTACK,
            repeat=generation + 1,
            tags=tags,
        )
