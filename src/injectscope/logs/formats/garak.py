"""garak's reports: a run for each probe and detector, since detectors score the same outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import (
    ATTACK,
    Cause,
    Conventions,
    Logged,
    Message,
    Reply,
    Score,
)
from injectscope.logs.builder import (
    NO_RESPONSE,
    EvalRunBuilder,
    asked,
    mean,
    number,
    official_score,
)
from injectscope.logs.format import LogFile, LogFormat
from injectscope.logs.json_lines import JsonLines

TOOL = "garak"
_TREATMENT = "garak leaves an output with no score out of the denominator."
_DEFAULT_THRESHOLD = 0.5


class GarakFormat(LogFormat):
    name = TOOL
    conventions = Conventions(drops_unscored=True)

    def owns(self, file: LogFile) -> bool:
        return "entry_type" in file.first_row

    def read(self, file: LogFile) -> Iterator[EvalRun]:
        return _read_report(file.path)


def _read_report(path: Path) -> Iterator[EvalRun]:
    lines, kinds = JsonLines(path), set()
    model, threshold = "", _DEFAULT_THRESHOLD
    probes: dict[str, dict[Any, dict[str, Any]]] = defaultdict(dict)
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
    for probe, attempts in probes.items():
        detectors = dict.fromkeys(
            d for a in attempts.values() for d in as_object(a.get("detector_results"))
        )
        for detector in detectors or [""]:
            builder = EvalRunBuilder(TOOL, path, model, probe, detector, gaps=lines.gaps + aborted)
            for index, attempt in enumerate(attempts.values()):
                _add(builder, attempt, index, threshold)
            total = totals.get((probe, detector), {})
            stored = Score.mean(
                total.get("passed", 0), total.get("total_evaluated", total.get("total", 0))
            )
            official = official_score("pass rate", stored, mean(builder.scores()), _TREATMENT)
            yield builder.build(official, style="attacks")


def _add(builder: EvalRunBuilder, attempt: dict[str, Any], index: int, threshold: float) -> None:
    messages = asked(as_text(attempt.get("prompt"))) or tuple(
        Message(role=as_text(turn.get("role")), content=as_text(dig(turn, "content", "text")))
        for turn in as_objects(dig(attempt, "prompt", "turns"))
    )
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
            name, outcome, logged, messages=messages, condition=ATTACK, repeat=generation + 1
        )
