"""Inspect's logs: `.eval` archives and `.json`."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig
from injectscope.core.records import Failed, Failure
from injectscope.core.secrets import hide_keys
from injectscope.endpoints.failures import failed
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import (
    Logged,
    Message,
    Official,
    Reply,
    Score,
)
from injectscope.logs.archive import Archive, open_archive
from injectscope.logs.builder import (
    NO_RESPONSE,
    EvalRunBuilder,
    answered,
    asked,
    errored,
    mean,
    number,
    official_score,
)
from injectscope.logs.columns import ColumnFinder, spelled
from injectscope.logs.format import LogFile, LogFormat, UnknownFormatError
from injectscope.tables.rows import Row

TOOL = "Inspect"
_WORDS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_REDUCERS: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.fmean,
    "median": statistics.median,
    "mode": statistics.mode,
    "max": max,
}
_KEPT = ("id", "epoch", "input", "target", "output", "scores", "metadata", "error")
_HEADERS = ("header.json", "_journal/start.json")  # A killed run has only the second.
_MOST_ABSENT = 200_000
_ABSENT = Failed(failure=Failure.NOT_RUN, detail="The sample was planned and is not in the log.")


class InspectFormat(LogFormat):
    name, files = TOOL, ".eval, .json"

    def owns(self, file: LogFile) -> bool:
        return file.is_zip or _is_header(file.document)

    def read(self, file: LogFile) -> list[EvalRun]:
        if not file.is_zip:
            samples = as_objects(file.document.get("samples"))
            return _runs(file.document, samples, file.path, self.columns, [])
        with open_archive(file.path) as archive:
            name = next((name for name in _HEADERS if name in archive.members), "")
            if not name or not _is_header(header := archive.read_json(name)):
                raise UnknownFormatError("")
            gaps: list[str] = []
            return _runs(header, _members(archive, gaps), file.path, self.columns, gaps)


def _is_header(document: Any) -> bool:
    return "task" in as_object(dig(document, "eval")) and "plan" in document


def _members(archive: Archive, gaps: list[str]) -> Iterator[dict[str, Any]]:
    for name in archive.members:
        if name.startswith("samples/") and name.endswith(".json"):
            try:
                yield as_object(archive.read_json(name))
            except InputError as error:
                gaps.append(f"1 sample was left out. {error}")


def _runs(
    header: dict[str, Any],
    found: Iterable[dict[str, Any]],
    path: Path,
    columns: ColumnFinder,
    gaps: list[str],
) -> list[EvalRun]:
    # Events make up most of a sample, so each is let go as soon as it has been read.
    samples = [{key: s.get(key) for key in _KEPT} | {"messages": _prompt(s)} for s in found]
    samples.sort(key=lambda sample: (str(sample["id"]).zfill(12), sample["epoch"] or 1))
    status = as_text(header.get("status")) or "started"
    if status != "success":
        error = as_text(dig(header, "error", "message"))
        cause = f": {failed(error).detail}" if error else "."
        gaps.append(f'The run was aborted, with the status "{status}"{cause}')
    elif not samples:
        raise InputError("is an Inspect log without samples. Save it with --log-samples.", path)
    scorers = dict.fromkeys(name for sample in samples for name in _scores(sample))
    eval_runs = []
    for scorer in scorers or [""]:
        about = as_text(dig(header, "eval", "model")), as_text(dig(header, "eval", "task"))
        builder = EvalRunBuilder(TOOL, path, *about, scorer, gaps=list(gaps))
        for sample in samples:
            _add(builder, sample, columns)
        official = _official(header, builder)
        _add_absent(builder, header)
        eval_runs.append(builder.build(official))
    return eval_runs


def _add(builder: EvalRunBuilder, sample: dict[str, Any], columns: ColumnFinder) -> None:
    row, messages = columns.row(builder.origin, as_object(sample["metadata"])), sample["messages"]
    score = _scores(sample).get(builder.scorer, {})
    targets = as_list(sample["target"]) or [sample["target"]]
    note = as_text(score.get("explanation")) if len(targets) == 1 else f"Any of {spelled(targets)}."
    logged = Logged(
        source=builder.origin.name,
        score=_value(score.get("value")),
        note=hide_keys(note[:2000]),
        extracted=as_text(score.get("answer")) or None,
    )
    has_one_target = len(targets) == 1 and targets[0] and "expected" not in columns.mapping
    builder.add(
        str(sample["id"]),
        _outcome(sample, messages),
        logged,
        row,
        messages=messages,
        expected=spelled(targets[0]) if has_one_target else None,
        repeat=sample["epoch"],
    )


def _outcome(sample: dict[str, Any], messages: tuple[Message, ...]) -> Reply | Failed:
    if sample["error"]:  # First: with --score-on-error, a sample has an error and a score.
        return errored(dig(sample, "error", "message") or sample["error"], messages)
    choice = as_object(dig(sample, "output", "choices", 0))
    if error := dig(sample, "output", "error"):
        return errored(error, messages)
    content, completion = dig(choice, "message", "content"), dig(sample, "output", "completion")
    if not choice and not completion:
        return NO_RESPONSE
    stop_reason = as_text(choice.get("stop_reason"))
    return answered(
        as_text(completion) or _text(content),
        "" if stop_reason == "unknown" else stop_reason,
        "\n".join(as_text(part.get("reasoning")) for part in as_objects(content)).strip(),
    )


def _prompt(sample: dict[str, Any]) -> tuple[Message, ...]:
    """The exchange up to the model's last turn, since solvers add to a sample's input."""
    turns = as_objects(sample.get("messages")) or as_objects(sample.get("input"))
    if turns and turns[-1].get("role") == "assistant":
        turns = turns[:-1]
    attachments = as_object(sample.get("attachments"))

    def resolved(text: str) -> str:
        is_link = text.startswith("attachment://")
        return (
            as_text(attachments.get(text.removeprefix("attachment://"), text)) if is_link else text
        )

    return tuple(
        Message(role=as_text(turn.get("role")), content=resolved(_text(turn.get("content"))))
        for turn in turns
    ) or asked(resolved(as_text(sample.get("input"))))


def _text(content: Any) -> str:
    parts = (
        as_text(part.get("text")) for part in as_objects(content) if part.get("type") == "text"
    )
    return as_text(content) or "\n".join(parts)


def _scores(sample: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By scorer. A scorer that gives several values is one scorer for each."""
    scores: dict[str, dict[str, Any]] = {}
    for name, score in as_object(sample["scores"]).items():
        if isinstance(values := dig(score, "value"), dict):
            scores |= {f"{name}/{key}": score | {"value": value} for key, value in values.items()}
        else:
            scores[name] = as_object(score)
    return scores


def _value(value: Any) -> float | None:
    if not isinstance(value, str):
        return number(value)
    try:
        return number(float(value))
    except ValueError:
        return _WORDS.get(value, _WORDS.get(value.lower()))


def _official(header: dict[str, Any], builder: EvalRunBuilder) -> Official:
    entry = next(
        (
            entry
            for entry in as_objects(dig(header, "results", "scores"))
            if builder.scorer in (entry.get("name"), f"{entry.get('scorer')}/{entry.get('name')}")
        ),
        {},
    )
    metrics = as_object(entry.get("metrics"))
    metric = next((name for name in ("accuracy", "mean", *metrics) if name in metrics), "accuracy")
    epochs: dict[str, list[float]] = defaultdict(list)
    for question, _ in builder.cases:
        if question.logged and question.logged.score is not None:
            epochs[question.name].append(question.logged.score)
    reducer = _REDUCERS.get(as_text(entry.get("reducer")) or "mean")
    recomputed = Score()
    if reducer and metric in ("accuracy", "mean"):
        recomputed = mean([reducer(scores) for scores in epochs.values()])
    else:
        builder.warnings.append(f"The {metric} is not a plain mean of the rows: not recomputed.")
    stored = Score(value=number(dig(metrics, metric, "value")))
    size = entry.get("scored_samples") or len(epochs)
    if stored.value is not None and metric in ("accuracy", "mean") and size:
        stored = Score.mean(stored.value * size, size)
    return official_score(metric, stored, recomputed, _treatment(header, builder))


def _treatment(header: dict[str, Any], builder: EvalRunBuilder) -> str:
    if not header.get("results"):
        return "Inspect stores no score for a run that it did not finish."
    scored_errors = any(
        isinstance(outcome, Failed) and question.logged and question.logged.score is not None
        for question, outcome in builder.cases
    )
    treatment = "Inspect leaves a failed request out of the denominator."
    if scored_errors or dig(header, "eval", "config", "score_on_error"):
        treatment = "Here Inspect scored a failed request as an answer."
    if any(question.repeat > 1 for question, _ in builder.cases):
        treatment += " It reduces each case's epochs to one score first."
    return treatment


def _add_absent(builder: EvalRunBuilder, header: dict[str, Any]) -> None:
    present = {(question.name, question.repeat) for question, _ in builder.cases}
    planned = as_list(dig(header, "eval", "dataset", "sample_ids"))
    epochs = dig(header, "eval", "config", "epochs") or 1
    if len(planned) * epochs > len(present) + _MOST_ABSENT:
        raise InputError(
            f"lacks more than the limit of {_MOST_ABSENT:,} planned samples.", builder.origin
        )
    for name in map(str, planned):
        for epoch in range(1, epochs + 1):
            if (name, epoch) not in present:
                builder.add(name, _ABSENT, Logged(), Row(builder.origin, 0, {}), repeat=epoch)
