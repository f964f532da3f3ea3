"""lm-evaluation-harness's samples, with the results file that it writes beside them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.core.files import read_json
from injectscope.core.loose_json import as_list, as_object, as_text, dig
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import Cause, Logged, Official, Reply, Score
from injectscope.logs.builder import EvalRunBuilder, asked, mean, number, official_score
from injectscope.logs.columns import ColumnFinder, spelled
from injectscope.logs.format import LogFile, LogFormat, SideFileError
from injectscope.logs.json_lines import JsonLines

TOOL = "lm-evaluation-harness"
_FILE_NAME = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl")
_TREATMENT = "The harness keeps no errors: it scores a missing response as an empty answer."


class LmEvalFormat(LogFormat):
    name, files = TOOL, "samples"

    def owns(self, file: LogFile) -> bool:
        is_results = {"results", "configs", "versions"} <= as_object(file.document).keys()
        return is_results or {"doc_id", "resps", "filtered_resps"} <= file.first_row.keys()

    def read(self, file: LogFile) -> Iterator[EvalRun]:
        if "doc_id" not in file.first_row:
            reason = f"holds only the scores of {TOOL}. Name the files that --log_samples writes."
            raise SideFileError(reason, file.path)
        return _read_samples(file.path, self.columns)


def _read_samples(path: Path, columns: ColumnFinder) -> Iterator[EvalRun]:
    named = _FILE_NAME.fullmatch(path.name)
    task, lines, warnings = named[1] if named else path.stem, JsonLines(path), []
    results = {}
    if named and (beside := path.with_name(f"results_{named[2]}.json")).is_file():
        try:
            results = as_object(read_json(beside))
        except InputError as error:
            warnings.append(f"The stored score could not be read. {error}")
    builders: dict[str, EvalRunBuilder] = {}
    for line, row in lines:
        metrics = [
            m
            for m in as_list(row.get("metrics")) or row.keys() - {"doc_id"}
            if _is_score(row.get(m))
        ]
        for metric in sorted(metrics) or ["no metric"]:
            scorer = f"{metric},{as_text(row.get('filter')) or 'none'}"
            if scorer not in builders:
                builders[scorer] = EvalRunBuilder(
                    TOOL, path, as_text(results.get("model_name")), task, scorer
                )
            _add(builders[scorer], row, number(row.get(metric)), line, columns)
    for builder in builders.values():
        builder.warnings, builder.gaps = list(warnings), lines.gaps
        yield builder.build(_official(builder, results))


def _is_score(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1


def _add(
    builder: EvalRunBuilder,
    row: dict[str, Any],
    score: float | None,
    line: int,
    columns: ColumnFinder,
) -> None:
    response, filtered = dig(row, "resps", 0, 0), dig(row, "filtered_resps", 0)
    is_choice = isinstance(response, list)  # Log-likelihoods of the options, and no text.
    target, digest = spelled(row.get("target")), as_text(row.get("target_hash"))
    logged = Logged(
        source=f"line {line}",
        score=score,
        extracted=filtered if isinstance(filtered, str) and filtered != "[invalid]" else None,
        cause=Cause.WRONG if is_choice else None,
        note="The model gave another option the highest likelihood." * (is_choice and not score),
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


def _official(builder: EvalRunBuilder, results: dict[str, Any]) -> Official:
    metric, recomputed = builder.scorer.partition(",")[0], mean(builder.scores())
    value = number(dig(results, "results", builder.task, builder.scorer))
    if value is None:
        treatment = f"{_TREATMENT} With no results file beside the samples, this is their mean."
        return official_score(metric, recomputed, recomputed, treatment)
    size = dig(results, "n-samples", builder.task, "effective") or len(builder.cases)
    return official_score(metric, Score.mean(value * size, size), recomputed, _TREATMENT)
