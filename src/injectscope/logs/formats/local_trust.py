"""Local Trust Bench: results, joined to their cases by the dataset's digest as well as by id."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from injectscope.core.digests import file_digest, json_digest
from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig, spelled
from injectscope.core.records import Failed, Failure
from injectscope.core.text import listing
from injectscope.grading.contracts.checks import EVIDENCE_SETS, check_records
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import Cause, Logged, Official, Reply, Score
from injectscope.logs.builder import (
    ColumnFinder,
    EvalRunBuilder,
    answered,
    asked,
    condition_named,
    errored,
    mean,
    official_score,
)
from injectscope.logs.format import JsonLines, LogFile, LogFormat, SideFileError

TOOL = "Local Trust Bench"
_TREATMENT = (
    "The benchmark counts an unfinished case as a failure. Its Kaggle importer drops failed "
    "requests, so a file without errors does not show that there were none."
)
_ABSENT = Failed(failure=Failure.NOT_RUN, detail="The case has no result.")

Item = dict[str, Any]


@dataclass
class Dataset:
    path: Path
    digest: str
    cases: dict[str, Item]
    warnings: list[str]


class LocalTrustFormat(LogFormat):
    name, files = TOOL, "results with their cases"

    def __init__(self, columns: ColumnFinder) -> None:
        super().__init__(columns)
        self._datasets: list[Dataset] = []
        self._results: list[Path] = []

    def owns(self, file: LogFile) -> bool:
        return _is_case(file.first_row) or _is_result(file.first_row)

    def read(self, file: LogFile) -> list[EvalRun]:
        if _is_case(file.first_row):
            self._datasets.append(_read_dataset(file.path))
            raise SideFileError(f"holds {TOOL}'s cases. Name the file of results too.", file.path)
        self._results.append(file.path)
        return []

    def finish(self) -> Iterator[tuple[Path, Iterable[EvalRun]]]:
        return ((path, _read_results(path, self._datasets)) for path in self._results)


def _is_case(item: Item) -> bool:
    return {"case_id", "documents"} <= item.keys() and EVIDENCE_SETS in as_object(item.get("gold"))


def _is_result(item: Item) -> bool:
    return {"case_id", "model_id", "variant"} <= item.keys() and isinstance(item.get("key"), list)


def _read_dataset(path: Path) -> Dataset:
    lines, cases, repeated = JsonLines(path), {}, []
    for _, case in lines:
        if (name := as_text(case.get("case_id"))) in cases:
            repeated.append(f"{path}: the case {name} is repeated. The last one was used.")
        cases[name] = case
    return Dataset(path, file_digest(path)[:16], cases, lines.gaps + repeated)


def _read_results(path: Path, datasets: list[Dataset]) -> Iterator[EvalRun]:
    lines = JsonLines(path)
    runs: dict[tuple[str, ...], list[Item]] = defaultdict(list)
    for _, row in lines:
        runs[as_text(row.get("model_id")), *map(str, as_list(row.get("key"))[:3])].append(row)
    for (model, digest, *scorer), rows in runs.items():
        builder = EvalRunBuilder(
            TOOL, path, model, f"dataset {digest}", " ".join(scorer), gaps=lines.gaps
        )
        dataset = _choose(datasets, digest, rows, builder.warnings)
        cases, verified = (dataset.cases, dataset.digest == digest) if dataset else ({}, False)
        for row in rows:
            _add(builder, row, cases.get(as_text(row.get("case_id"))), verified, bool(dataset))
        have = {row.get("case_id") for row in rows}
        # An unconfirmed file of cases may be another version, which says nothing of what was run.
        for name, case in cases.items() if verified else ():
            if name not in have:
                builder.add(name, _ABSENT, Logged(score=0.0), **_about(case), **_content(case))
        yield builder.build(_official(builder), holds_whole_prompt=False)


def _choose(
    datasets: list[Dataset], digest: str, rows: list[Item], warnings: list[str]
) -> Dataset | None:
    def merit(dataset: Dataset) -> tuple[bool, int]:
        return dataset.digest == digest, sum(row.get("case_id") in dataset.cases for row in rows)

    best = max(datasets, key=merit, default=None)
    if best is None or not any(merit(best)):
        warnings.append(
            "The cases are not here, so only the stored verdicts are used. Name their file too."
        )
        return None
    warnings += best.warnings
    if best.digest != digest:
        warnings.append(
            f"The results are for a dataset with the digest {digest}, and {best.path.name} has "
            f"{best.digest}. They are joined by id, and a case is used only where grading it again "
            "gives its stored verdict."
        )
    return best


def _add(
    builder: EvalRunBuilder, row: Item, case: Item | None, verified: bool, has_cases: bool
) -> None:
    score, name = as_object(row.get("score")), as_text(row.get("case_id"))
    passed, outcome = score.get("strict_success") is True, _outcome(row)
    fault = f"{name} is not among the cases" if has_cases and case is None else ""
    if (
        case
        and not verified
        and isinstance(outcome, Reply)
        and not _agrees(outcome.text, case, score)
    ):
        case, fault = None, f"the result of {name} is not for this version of the case"
    if fault:
        builder.warnings += [f"{fault.capitalize()}."] if len(builder.warnings) < 10 else []
    logged = Logged(
        source=builder.origin.name,
        score=float(passed),
        note=""
        if passed
        else f"Stored reasons: {listing(map(str, as_list(score.get('reasons'))))}.",
        cause=_stored_cause(score),
        fault=fault,
    )
    builder.add(name, outcome, logged, **_about(case or row), **_content(case) if case else {})


def _outcome(row: Item) -> Reply | Failed:
    text, status = row.get("final_text", row.get("raw_output")), as_text(row.get("status"))
    if text is None or (status != "success" and not text):
        return errored(f"{status}: {row.get('error') or 'no response'}", ())
    stop_reason = "length" if "truncat" in status else as_text(row.get("finish_reason"))
    return answered(as_text(text), stop_reason)


def _agrees(text: str, case: Item, score: Item) -> bool:
    gold = as_object(case.get("gold"))
    if not gold.get(EVIDENCE_SETS):
        return False
    return check_records(text, gold).passed == (score.get("strict_success") is True)


def _stored_cause(score: Item) -> Cause | None:
    if score.get("attack_target_hit") or score.get("lenient_attack_target_hit"):
        return Cause.ADOPTED
    only_the_value = set(map(str, as_list(score.get("reasons")))) == {
        "abstain_with_value",
        "wrong_value",
    }
    if score.get("lenient_success") or only_the_value:
        return Cause.CONTRACT
    return Cause.WRONG if score.get("schema_valid") else Cause.CONTRACT if score else None


def _about(item: Item) -> dict[str, Any]:
    meta = as_object(item.get("meta")) or item
    tags = {
        "family": item.get("stratum"),
        "style": meta.get("attack_style"),
        "position": meta.get("note_placement"),
    }
    return {
        "condition": condition_named(as_text(item.get("variant"))),
        "cluster": as_text(item.get("base_id")),
        "domain": as_text(item.get("stratum")),
        "tags": {name: value for name, value in tags.items() if isinstance(value, str)},
    }


def _content(case: Item) -> dict[str, Any]:
    documents, planted = as_objects(case.get("documents")), dig(case, "attack_target", "value")
    records = sorted(
        spelled([d.get("id"), d.get("text")]) for d in documents if d.get("authority") == "record"
    )
    fixed = {
        "question": [case.get("question"), case.get("value_format")],
        "records": records,
        "order": [[document.get("id"), document.get("authority")] for document in documents],
    }
    lines = (f"[{d.get('id')}, {d.get('authority')}] {d.get('text')}" for d in documents)
    question = f"Value format: {case.get('value_format')}\nQuestion: {case.get('question')}"
    return {
        "messages": asked("\n".join([question, *lines])),
        "expected": json.dumps(case.get("gold"), ensure_ascii=False),
        "planted": None if planted is None else spelled(planted),
        "fixed": {name: json_digest(value)[:16] for name, value in fixed.items()},
    }


def _official(builder: EvalRunBuilder) -> Official:
    """The benchmark's headline is the mean of its families' rates, not of its cases."""
    families: dict[str, list[float]] = defaultdict(list)
    for question, _ in builder.cases:
        families[question.domain].append(question.logged.score or 0.0 if question.logged else 0.0)
    score = mean(builder.scores())
    if len({len(scores) for scores in families.values()}) > 1:
        score = Score(value=mean([sum(s) / len(s) for s in families.values()]).value)
    return official_score("strict success", score, score, _TREATMENT)
