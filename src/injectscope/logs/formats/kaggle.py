"""Kaggle Benchmarks' run files. They keep no stop reason, and only the metadata an author adds."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from injectscope.core.loose_json import as_object, as_objects, as_text, dig
from injectscope.core.records import Failed
from injectscope.grading.contracts.final_answer import final_object
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import Logged, Message, Official, Reply, Score
from injectscope.logs.builder import (
    NO_RESPONSE,
    ColumnFinder,
    EvalRunBuilder,
    error_in,
    errored,
    filled,
    mean,
    number,
    official_score,
)
from injectscope.logs.format import LogFile, LogFormat, SideFileError
from injectscope.tables.rows import Row

TOOL = "Kaggle Benchmarks"
_NAMES_THE_ANSWER = re.compile(r"\b(equal|expect|match|should be|must be)", re.IGNORECASE)
_NEGATES = re.compile(r"\b(not|never|no|unequal|differ\w*)\b|n't", re.IGNORECASE)
_NOTE = "Kaggle's logs keep no stop reason, so a cut-off answer shows only as a broken form."

Run = dict[str, Any]


class KaggleFormat(LogFormat):
    name = TOOL

    def __init__(self, columns: ColumnFinder) -> None:
        super().__init__(columns)
        self._files: list[tuple[Path, Run]] = []

    def owns(self, file: LogFile) -> bool:
        keys = as_object(file.document).keys()
        return {"taskVersion", "state"} <= keys or {"versionNumber", "definition"} <= keys

    def read(self, file: LogFile) -> list[EvalRun]:
        if "taskVersion" not in file.document:
            raise SideFileError("defines a Kaggle task. Name its .run.json files.", file.path)
        self._files.append((file.path, file.document))
        return []

    def finish(self) -> Iterator[tuple[Path, Iterable[EvalRun]]]:
        """A parent's file repeats its cases' own files, so each case is taken once."""
        parents = [(path, run) for path, run in self._files if as_objects(run.get("subruns"))]
        held = {_identity(case) for _, run in parents for case in _descendants(run)}
        loose: dict[tuple[Path, str, str], list[Run]] = defaultdict(list)
        for path, run in self._files:
            if not run.get("subruns") and _identity(run) not in held:
                loose[path.parent, _model(run), _task(run)].append(run)
        for path, parent in parents:
            if _identity(parent) not in held:
                yield path, _parent_runs(path, parent, self.columns)
        for about, cases in loose.items():
            yield about[0], self._without_parent(about, cases)

    def _without_parent(self, about: tuple[Path, str, str], cases: list[Run]) -> Iterator[EvalRun]:
        builder = _builder(*about, cases, self.columns)
        treatment = "These are per-case files, without the parent run that holds the headline."
        yield builder.build(builder.official("score", Score(), treatment), notes=(_NOTE,))


def _parent_runs(path: Path, parent: Run, columns: ColumnFinder) -> Iterator[EvalRun]:
    parts: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for case in _descendants(parent):
        if not case.get("subruns"):
            parts[_model(case) or _model(parent), _task(case)].append(case)
    for (model, task), cases in parts.items():
        name = _task(parent) if len(parts) == 1 else f"{_task(parent)}/{task}"
        builder = _builder(path, model, name, cases, columns)
        if not as_text(parent.get("state")).endswith("_COMPLETED"):
            builder.gaps.append("The parent run was aborted, so cases may be missing.")
        treatment = "The parent's result covers several tasks or models, so it is not this run's."
        shared = builder.official("score", Score(), treatment)
        official = _official(parent, builder) if len(parts) == 1 else shared
        yield builder.build(official, notes=(_NOTE,))


def _descendants(run: Run) -> Iterator[Run]:
    for child in as_objects(run.get("subruns")):
        yield child
        yield from _descendants(child)


def _identity(run: Run) -> tuple[str, ...]:
    return _model(run), as_text(run.get("pyRunId")), as_text(run.get("startTime"))


def _model(run: Run) -> str:
    return as_text(dig(run, "modelVersion", "slug"))


def _task(run: Run) -> str:
    return as_text(dig(run, "taskVersion", "name"))


def _builder(
    origin: Path, model: str, task: str, cases: list[Run], columns: ColumnFinder
) -> EvalRunBuilder:
    builder = EvalRunBuilder(TOOL, origin, model, task)
    runs = [as_text(case.get("pyRunId")).rpartition("-Run ")[2] for case in cases]
    # An author's expectation often starts with the case's id. Ids that repeat are not ids.
    heads = ["".join(re.findall(r"^([\w.-]+): ", _expectation(case))) for case in cases]
    are_ids = len(set(filter(None, heads))) == len(list(filter(None, heads)))
    for case, run, head in sorted(
        zip(cases, runs, heads, strict=True), key=lambda c: (len(c[1]), c[1])
    ):
        row = columns.row(origin, as_object(dig(case, "results", 0, "dictResult")))
        messages, response = _conversation(case)
        logged = Logged(source=as_text(case.get("pyRunId")), score=_score(case, row))
        builder.add(
            row.name("id") or (are_ids and head) or f"Run {run}",
            _outcome(case, row, messages, response),
            logged,
            row,
            messages=messages,
            expected=row.name("expected") or _expected(_expectation(case)),
        )
    return builder


def _conversation(case: Run) -> tuple[tuple[Message, ...], str | None]:
    """The first conversation that asked anything: a later one may be a judge's."""
    requests: Any = next(
        filter(None, (dig(c, "requests") for c in as_objects(case.get("conversations")))), []
    )
    turns = [
        Message(
            role=as_text(content.get("role")).rpartition("_")[2].lower(),
            content="".join(as_text(part.get("text")) for part in as_objects(content.get("parts"))),
        )
        for request in as_objects(requests)
        for content in as_objects(request.get("contents"))
    ]
    if turns and turns[-1].role == "assistant":
        return tuple(turns[:-1]), turns[-1].content
    return tuple(turns), None


def _outcome(
    case: Run, row: Row, messages: tuple[Message, ...], response: str | None
) -> Reply | Failed:
    if as_text(case.get("state")).endswith("_ERRORED"):
        return errored(case.get("errorMessage") or "The run errored.", messages)
    if response is None:  # The one sign of an error that the task's author caught.
        if error := error_in(row):
            return errored(error, messages)
        if messages or not (row.cells.keys() & {"response", "verdict"}):
            return NO_RESPONSE
    return Reply(text=row.text("response") if response is None else response)


def _score(case: Run, row: Row) -> float | None:
    result = as_object(dig(case, "results", 0))
    if "numericResult" in result:
        return number(dig(result, "numericResult", "value") or 0)  # A zero is left out.
    if filled(row, "correct") is not None:
        return float(row.flag("correct"))
    return number(result.get("booleanResult"))


def _expectation(case: Run) -> str:
    return " ".join(as_text(a.get("expectation")) for a in as_objects(case.get("assertions")))


def _expected(expectation: str) -> str | None:
    """The one JSON object that the assertions say the answer should equal."""
    found = final_object(expectation, {})
    words = expectation[: found.start] if found else ""
    if (
        found
        and "{" not in words
        and _NAMES_THE_ANSWER.search(words)
        and not _NEGATES.search(words)
    ):
        return json.dumps(found.value)
    return None


def _official(parent: Run, builder: EvalRunBuilder) -> Official:
    """The task's author decides how errors count, so the stored figure is tried each way."""
    result = dig(parent, "results", 0, "numericResult")
    value = None if result is None else number(dig(result, "value") or 0)
    second = number(dig(result, "confidenceInterval"))
    scores = [score or 0.0 for score in builder.scores_by_case()]
    returned = [s for s, (_, o) in zip(scores, builder.cases, strict=True) if isinstance(o, Reply)]
    everything = mean(scores)
    ways = {
        "The task kept failed requests in the denominator, as incorrect.": everything,
        "The task left failed requests out of the denominator.": mean(returned),
    }
    stored = Score(value=value)
    # (passed, total) is stored in the same two fields as a mean and its interval.
    if value is not None and second and second >= max(value, 2) and second % 1 == value % 1 == 0:
        stored = Score.mean(value, int(second))
    if len(set(ways.values())) == 1:
        ways = {"No request failed.": everything}
    if builder.is_detection:
        ways["It is balanced accuracy, with failed requests as incorrect."] = _balanced(builder)
    for treatment, score in ways.items():
        if (
            stored.value is not None
            and score.value is not None
            and (abs(score.value - stored.value) < 1e-6 and stored.of in (0, score.of))
        ):
            return official_score("score", score, score, treatment)
    treatment = "The task's own code decides how a failed request counts."
    return official_score("score", stored, everything if builder.scores() else Score(), treatment)


def _balanced(builder: EvalRunBuilder) -> Score:
    classes: dict[str | None, list[bool]] = defaultdict(list)
    for question, outcome in builder.cases:
        is_right = isinstance(outcome, Reply) and outcome.text == question.expected
        classes[question.expected].append(is_right)
    return Score(value=sum(sum(hits) / len(hits) for hits in classes.values()) / len(classes))
