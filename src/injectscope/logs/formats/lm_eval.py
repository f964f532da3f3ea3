"""lm-evaluation-harness's samples, with the results file that it writes beside them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.core.files import read_json
from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig, spelled
from injectscope.core.text import some
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import Cause, Logged, Official, Reply, Score
from injectscope.logs.builder import (
    ColumnFinder,
    EvalRunBuilder,
    asked,
    mean,
    number,
    official_score,
    scale_fault,
)
from injectscope.logs.format import JsonLines, LogFile, LogFormat, SideFileError

TOOL = "lm-evaluation-harness"
_FILE_NAME = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl")
_NO_METRIC = "no metric"
_TREATMENT = "The harness keeps no errors: it scores a missing response as an empty answer."


class LmEvalFormat(LogFormat):
    name, files = TOOL, "samples"

    def owns(self, file: LogFile) -> bool:
        is_results = {"results", "configs", "versions"} <= as_object(file.document).keys()
        row = file.first_row or as_object(dig(file.document, 0))
        return is_results or {"doc_id", "resps", "filtered_resps"} <= row.keys()

    def read(self, file: LogFile) -> Iterator[EvalRun]:
        if isinstance(file.document, list):
            reason = f"holds {TOOL}'s samples as one JSON array. Save them as JSON Lines."
            raise InputError(reason, file.path)
        if "doc_id" not in file.first_row:
            reason = f"holds only the scores of {TOOL}. Name the files that --log_samples writes."
            raise SideFileError(reason, file.path)
        return _read_samples(file.path, self.columns)


def _read_samples(path: Path, columns: ColumnFinder) -> Iterator[EvalRun]:
    named = _FILE_NAME.fullmatch(path.name)
    task, lines, warnings = named[1] if named else path.stem, JsonLines(path), []
    try:
        results = _results_beside(path, named[2]) if named else {}
    except InputError as error:
        results = {}
        warnings.append(f"The stored score could not be read. {error}")
    builders: dict[str, EvalRunBuilder] = {}
    for line, row in lines:
        for metric in _metrics(row):
            scorer = f"{metric},{as_text(row.get('filter')) or 'none'}"
            if scorer not in builders:
                model = as_text(results.get("model_name"))
                builders[scorer] = EvalRunBuilder(TOOL, path, model, task, scorer, gaps=lines.gaps)
            _add(builders[scorer], row, metric, line, columns)
    # A metric that gives no verdict on an answer, such as perplexity, is shown only if none does.
    faults = {scorer: _why_no_verdict(builder, results) for scorer, builder in builders.items()}
    shown = [scorer for scorer, fault in faults.items() if not fault] or list(faults)
    if left_out := [scorer for scorer in faults if scorer not in shown]:
        warnings.append(f"Left out, for giving no verdict on each answer: {some(left_out)}.")
    documents = len({q.name for builder in builders.values() for q, _ in builder.cases})
    for builder in map(builders.__getitem__, shown):
        builder.warnings += warnings
        official = _official(builder, results, documents)
        if fault := faults[builder.scorer]:
            builder.leave_unjudged(fault)
        yield builder.build(official)


def _results_beside(samples: Path, stamp: str) -> dict[str, Any]:
    """results_STAMP.json, or NAME_STAMP.json after --output_path NAME.json."""
    found = sorted(samples.parent.glob(f"*_{stamp}.json"))
    return next((d for d in map(as_object, map(read_json, found)) if "results" in d), {})


def _metrics(row: dict[str, Any]) -> list[str]:
    """Older versions do not list them."""
    numbers = (key for key in row.keys() - {"doc_id", "target"} if number(row[key]) is not None)
    return sorted(as_list(row.get("metrics")) or numbers) or [_NO_METRIC]


def _why_no_verdict(builder: EvalRunBuilder, results: dict[str, Any]) -> str:
    """Judged over the whole run: by one row's value, a 0 and a 100 would be different metrics."""
    metric, scores = builder.scorer.partition(",")[0], builder.scores()
    if metric == _NO_METRIC:
        return ""
    if not scores:
        return f"The rows hold no number for {metric}"
    if dig(results, "higher_is_better", builder.task, metric) is False:
        return f"A lower {metric} is better"
    return scale_fault(scores)


def _add(
    builder: EvalRunBuilder, row: dict[str, Any], metric: str, line: int, columns: ColumnFinder
) -> None:
    response, filtered = dig(row, "resps", 0, 0), dig(row, "filtered_resps", 0)
    score = number(row.get(metric))
    is_choice = isinstance(response, list)  # Log-likelihoods of the options, and no text.
    target, digest = spelled(row.get("target")), as_text(row.get("target_hash"))
    logged = Logged(
        source=f"line {line}",
        score=score,
        extracted=filtered if isinstance(filtered, str) and filtered != "[invalid]" else None,
        cause=Cause.WRONG if is_choice else None,
        note="The model gave another option the highest likelihood." * (is_choice and score == 0),
        unjudged=f"The row holds no {metric}." * (score is None and metric != _NO_METRIC),
        fault="a target does not match its digest" * bool(digest and digest != text_digest(target)),
    )
    cells = columns.row(builder.origin, as_object(row.get("doc")))
    builder.add(
        f"doc {row.get('doc_id')}",
        Reply(text=spelled(row.get("filtered_resps")) if is_choice else as_text(response)),
        logged,
        None if is_choice else cells,
        messages=asked(
            as_text(dig(row, "arguments", "gen_args_0", "arg_0") or dig(row, "arguments", 0, 0))
        ),
        expected=None if is_choice or "expected" in columns.mapping else target,
    )


def _official(builder: EvalRunBuilder, results: dict[str, Any], documents: int) -> Official:
    metric, scores = builder.scorer.partition(",")[0], builder.scores()
    recomputed = mean(scores)
    value = number(dig(results, "results", builder.task, builder.scorer))
    if value is None:
        treatment = f"{_TREATMENT} With no results file beside the samples, this is their mean."
        return official_score(metric, recomputed, recomputed, treatment)
    listed = as_objects(dig(results, "configs", builder.task, "metric_list"))
    aggregation = next((m.get("aggregation") for m in listed if m.get("metric") == metric), None)
    if recomputed.value is None or (
        aggregation not in (None, "mean") and not math.isclose(value, recomputed.value)
    ):
        builder.warnings.append(f"The {metric} is not a plain mean of the rows: not recomputed.")
        return official_score(metric, Score(value=value), Score(), _TREATMENT)
    planned = dig(results, "n-samples", builder.task, "effective")
    if not recomputed.of:
        return official_score(metric, Score(value=value), recomputed, _TREATMENT)
    # A metric that only some of the documents have is a mean over those.
    size = (documents == len(scores) and planned) or len(scores)
    return official_score(metric, Score.mean(value * size, size), recomputed, _TREATMENT)
