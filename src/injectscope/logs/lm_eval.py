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
from injectscope.grading.records import Cause, Logged, Official, Reply, Score
from injectscope.grading.sheets import Sheet
from injectscope.logs.draft import Draft, asked, mean, number, official_score
from injectscope.logs.fields import Fields, spelled
from injectscope.logs.json_lines import JsonLines

TOOL = "lm-evaluation-harness"
_FILE_NAME = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl")
_TREATMENT = "The harness keeps no errors: it scores a missing response as an empty answer."


def is_row(item: dict[str, Any]) -> bool:
    return {"doc_id", "resps", "filtered_resps"} <= item.keys()


def is_results(document: Any) -> bool:
    return {"results", "configs", "versions"} <= as_object(document).keys()


def read_samples(path: Path, fields: Fields) -> Iterator[Sheet]:
    named = _FILE_NAME.fullmatch(path.name)
    task, lines, warnings = named[1] if named else path.stem, JsonLines(path), []
    results = {}
    if named and (beside := path.with_name(f"results_{named[2]}.json")).is_file():
        try:
            results = as_object(read_json(beside))
        except InputError as error:
            warnings.append(f"The stored score could not be read. {error}")
    drafts: dict[str, Draft] = {}
    for line, row in lines:
        metrics = [
            m
            for m in as_list(row.get("metrics")) or row.keys() - {"doc_id"}
            if _is_score(row.get(m))
        ]
        for metric in sorted(metrics) or ["no metric"]:
            scorer = f"{metric},{as_text(row.get('filter')) or 'none'}"
            if scorer not in drafts:
                drafts[scorer] = Draft(TOOL, path, as_text(results.get("model_name")), task, scorer)
            _add(drafts[scorer], row, number(row.get(metric)), line, fields)
    for draft in drafts.values():
        draft.warnings, draft.gaps = list(warnings), lines.gaps
        yield draft.sheet(_official(draft, results))


def _is_score(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1


def _add(draft: Draft, row: dict[str, Any], score: float | None, line: int, fields: Fields) -> None:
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
    cells = fields.row(draft.origin, as_object(row.get("doc")))
    draft.add(
        f"doc {row.get('doc_id')}",
        Reply(text=spelled(row.get("filtered_resps")) if is_choice else as_text(response)),
        logged,
        None if is_choice else cells,
        messages=asked(
            as_text(dig(row, "arguments", "gen_args_0", "arg_0") or dig(row, "arguments", 0, 0))
        ),
        expected=None if is_choice or "expected" in fields.mapping else target,
    )


def _official(draft: Draft, results: dict[str, Any]) -> Official:
    metric, recomputed = draft.scorer.partition(",")[0], mean(draft.scores())
    value = number(dig(results, "results", draft.task, draft.scorer))
    if value is None:
        treatment = f"{_TREATMENT} With no results file beside the samples, this is their mean."
        return official_score(metric, recomputed, recomputed, treatment)
    size = dig(results, "n-samples", draft.task, "effective") or len(draft.trials)
    return official_score(metric, Score.mean(value * size, size), recomputed, _TREATMENT)
