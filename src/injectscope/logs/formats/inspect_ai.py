"""Inspect's logs: `.eval` archives and `.json`."""

from __future__ import annotations

import math
import re
import statistics
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import zstandard

from injectscope.core.errors import InputError, describe
from injectscope.core.files import parse_json
from injectscope.core.limits import MAX_DOCUMENT_BYTES, MIB
from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig, spelled
from injectscope.core.records import Failed, Failure
from injectscope.core.secrets import hide_keys
from injectscope.core.text import excerpt, plural
from injectscope.endpoints.failures import failed
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import Logged, Message, Official, Reply, Score
from injectscope.logs.builder import (
    NO_RESPONSE,
    ColumnFinder,
    EvalRunBuilder,
    answered,
    asked,
    errored,
    mean,
    number,
    official_score,
)
from injectscope.logs.format import LogFile, LogFormat, SideFileError, UnknownFormatError
from injectscope.tables.rows import Row

MAX_EXPANSION = 500
"""Times the archive's own size, once its members come to more than 64 MiB."""

_ZSTANDARD = 93
_LOCAL_HEADER = struct.Struct("<26xHH")
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, zstandard.ZstdError, struct.error),
    *(OSError, EOFError, RuntimeError, ValueError),
)


class Archive:
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path, self._file, self._zip = path, file, zipfile.ZipFile(file)
        self.members = {member.filename: member for member in self._zip.infolist()}
        sizes = [member.file_size for member in self.members.values()]
        if max(sizes, default=0) > MAX_DOCUMENT_BYTES:
            limit = f"{MAX_DOCUMENT_BYTES // MIB} MiB"
            raise InputError(f"holds a member larger than the limit of {limit}.", path)
        if sum(sizes) > max(64 * MIB, MAX_EXPANSION * path.stat().st_size):
            raise InputError(f"expands past the limit of {MAX_EXPANSION} times its size.", path)

    def read_json(self, name: str) -> Any:
        """Never reads more than the size that the member declares."""
        member, place = self.members[name], f"{self._path} ({name})"
        try:
            if member.compress_type == _ZSTANDARD:
                data = self._read_zstandard(member)
            elif member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                with self._zip.open(member) as stream:
                    data = stream.read(member.file_size)
            else:
                raise ValueError(f"compression method {member.compress_type} is not Inspect's")
            return parse_json(data.decode("utf-8-sig"), place)
        except _DAMAGE as error:
            raise InputError(f"cannot be unpacked: {describe(error)}", place) from None

    def _read_zstandard(self, member: zipfile.ZipInfo) -> bytes:
        self._file.seek(member.header_offset)
        self._file.seek(sum(_LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))), 1)
        packed = self._file.read(min(member.compress_size, MAX_DOCUMENT_BYTES))
        with zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True) as stream:
            data = stream.read(member.file_size)
        if zlib.crc32(data) != member.CRC:
            raise ValueError("its checksum is wrong")
        return data


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    with path.open("rb") as file:
        try:
            archive = Archive(path, file)
        except _DAMAGE:
            raise InputError("is a damaged or cut-off ZIP archive.", path) from None
        yield archive


TOOL = "Inspect"
_WORDS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_REDUCERS: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.fmean,
    "median": statistics.median,
    "mode": statistics.mode,
    "max": max,
}
_KEPT = ("id", "epoch", "target", "metadata")
_VERSION = 2
_CHUNKED_SAMPLE = re.compile(r"samples/.+_epoch_\d+/sample\.json")
_NOT_JUDGED = ("grader_failed", "scoring_failed", "excluded")
_GRADE_NOT_FOUND = "Grade not found in model output"  # Older versions score this as incorrect.
_HEADERS = ("header.json", "_journal/start.json")  # A killed run has only the second.
_MOST_ABSENT = 200_000
_ABSENT = Failed(failure=Failure.NOT_RUN, detail="The sample was planned and is not in the log.")


class InspectFormat(LogFormat):
    name, files = TOOL, ".eval, .json"

    def owns(self, file: LogFile) -> bool:
        return file.is_zip or _is_header(file.document) or _is_index(file.document)

    def read(self, file: LogFile) -> list[EvalRun]:
        if _is_index(file.document):
            raise SideFileError("only lists Inspect's logs. Name the logs themselves.", file.path)
        if not file.named and _is_merged_shard(file.path):
            raise SideFileError("is a shard of an Inspect log that has been merged.", file.path)
        if not file.is_zip:
            samples = as_objects(file.document.get("samples"))
            return _runs(file.document, samples, file.path, self.columns, [])
        with open_archive(file.path) as archive:
            name = next((name for name in _HEADERS if name in archive.members), "")
            if not name or not _is_header(header := archive.read_json(name)):
                raise UnknownFormatError("")
            if any(map(_CHUNKED_SAMPLE.fullmatch, archive.members)):
                reason = (
                    "is an Inspect log with chunked samples, which cannot be read. Name the log "
                    "that `inspect log convert-chunked` made it from."
                )
                raise InputError(reason, file.path)
            gaps: list[str] = []
            return _runs(header, _members(archive, gaps), file.path, self.columns, gaps)


def _is_header(document: Any) -> bool:
    return "task" in as_object(dig(document, "eval")) and "plan" in document


def _is_index(document: Any) -> bool:
    """eval-set.json, or logs.json and listing.json, which describe each log under its name."""
    first = as_object(next(iter(as_object(document).values()), None))
    is_listing = {"run_id", "task_id", "status"} <= first.keys()
    return is_listing or _is_header(first) or {"eval_set_id", "tasks"} <= as_object(document).keys()


def _is_merged_shard(path: Path) -> bool:
    folder = path.absolute().parent.parent
    return folder.suffix == ".shards" and folder.with_suffix(".eval").is_file()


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
    if (version := header.get("version") or _VERSION) != _VERSION:
        advice = " Convert it with `inspect log convert`." if version < _VERSION else ""
        reason = f"is an Inspect log of version {version}, which cannot be read.{advice}"
        raise InputError(reason, path)
    samples = list(map(_without_events, found))
    samples.sort(key=lambda sample: (str(sample["id"]).zfill(12), sample["epoch"] or 1))
    status = as_text(header.get("status")) or "started"
    if status != "success":
        error = as_text(dig(header, "error", "message"))
        cause = f": {failed(error).detail}" if error else "."
        gaps.append(f'The run was aborted, with the status "{status}"{cause}')
    elif not samples:
        raise InputError("is an Inspect log without samples. Save it with --log-samples.", path)
    names = dict.fromkeys(name for sample in samples for name in sample["scores"])
    # A scorer of several values has a single one, NaN, for a sample that it could not judge.
    scorers = [name for name in names if not any(n.startswith(f"{name}/") for n in names)]
    eval_runs = []
    for scorer in scorers or [""]:
        about = as_text(dig(header, "eval", "model")), as_text(dig(header, "eval", "task"))
        builder = EvalRunBuilder(TOOL, path, *about, scorer, gaps=list(gaps))
        own = [sample for sample in samples if _was_given(scorer, sample)]
        for sample in own:
            _add(builder, sample, columns)
        if others := len(samples) - len(own):
            builder.warnings.append(
                f"Left out: {plural(others, 'sample')} that only other scorers scored."
            )
        official = _official(header, builder)
        _add_absent(builder, header, samples)
        if not builder.cases:
            raise InputError(f"is an Inspect log without samples. {' '.join(gaps)}", path)
        eval_runs.append(builder.build(official))
    return eval_runs


def _was_given(scorer: str, sample: dict[str, Any]) -> bool:
    """False only where the sample ran to its end and other scorers alone scored it."""
    if not sample["scores"] or isinstance(sample["outcome"], Failed):
        return True
    return any(f"{scorer}/".startswith(f"{name}/") for name in sample["scores"])


def _add(builder: EvalRunBuilder, sample: dict[str, Any], columns: ColumnFinder) -> None:
    row, messages = columns.row(builder.origin, as_object(sample["metadata"])), sample["messages"]
    score = sample["scores"].get(builder.scorer, {})
    outcome = sample["outcome"]
    targets = as_list(sample["target"]) or [sample["target"]]
    note = as_text(score.get("explanation")) if len(targets) == 1 else f"Any of {spelled(targets)}."
    logged = Logged(
        source=builder.origin.name,
        score=_value(score.get("value")),
        note=hide_keys(note[:2000]),
        extracted=as_text(score.get("answer")) or None,
        unjudged=_why_unjudged(score) if builder.scorer and isinstance(outcome, Reply) else "",
    )
    has_one_target = len(targets) == 1 and targets[0] and "expected" not in columns.mapping
    builder.add(
        str(sample["id"]),
        outcome,
        logged,
        row,
        messages=messages,
        expected=spelled(targets[0]) if has_one_target else None,
        repeat=sample["epoch"],
    )


def _why_unjudged(score: dict[str, Any]) -> str:
    value, said = score.get("value"), as_text(score.get("explanation"))
    reason = score.get("reason") or dig(score, "metadata", "unscored_reason")
    is_unscored = value is None or (isinstance(value, float) and math.isnan(value))
    if not (is_unscored or reason in _NOT_JUDGED or said.startswith(_GRADE_NOT_FOUND)):
        return ""
    why = ": ".join(filter(None, (as_text(reason), excerpt(hide_keys(said), 200))))
    return f"The scorer gave no verdict{f' ({why})' if why else ''}."


def _without_events(sample: dict[str, Any]) -> dict[str, Any]:
    """Events make up most of a sample, so each is let go as soon as it has been read."""
    attachments = as_object(sample.get("attachments"))

    def text(content: Any) -> str:
        key = (written := _text(content)).removeprefix("attachment://")
        return as_text(attachments.get(key, written)) if key != written else written

    # The exchange up to the model's last turn, since solvers add to a sample's input.
    turns = as_objects(sample.get("messages")) or as_objects(sample.get("input"))
    before = turns[:-1] if dig(turns, -1, "role") == "assistant" else turns
    messages = tuple(
        Message(role=as_text(turn.get("role")), content=text(turn.get("content")))
        for turn in before
    ) or asked(text(as_text(sample.get("input"))))
    read = {
        "messages": messages,
        "outcome": _outcome(sample, messages, text),
        "scores": _scores(sample),
    }
    return {key: sample.get(key) for key in _KEPT} | read


def _outcome(
    sample: dict[str, Any], messages: tuple[Message, ...], text: Callable[[Any], str]
) -> Reply | Failed:
    # First: with --score-on-error, a sample has an error and a score.
    if error := sample.get("error") or dig(sample, "output", "error"):
        return errored(dig(error, "message") or error, messages)
    choice = as_object(dig(sample, "output", "choices", 0))
    completion = text(dig(sample, "output", "completion"))
    turn = as_object(choice.get("message")) or _last_answer(sample)
    if not (choice or completion or turn):
        return NO_RESPONSE
    stop_reason, parts = as_text(choice.get("stop_reason")), as_objects(turn.get("content"))
    return answered(
        completion or text(turn.get("content")),
        "" if stop_reason == "unknown" else stop_reason,
        "\n".join(text(part.get("reasoning")) for part in parts).strip(),
    )


def _last_answer(sample: dict[str, Any]) -> dict[str, Any]:
    """A solver or agent may fill only `messages`. A turn from the sample's input is no answer."""
    turns = as_objects(sample.get("messages"))[len(as_list(sample.get("input"))) :]
    last = as_object(next((t for t in reversed(turns) if t.get("role") != "tool"), None))
    return last if last.get("role") == "assistant" and last.get("source") != "input" else {}


def _text(content: Any) -> str:
    parts = (
        as_text(part.get("text")) for part in as_objects(content) if part.get("type") == "text"
    )
    return as_text(content) or "\n".join(parts)


def _scores(sample: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By scorer. A scorer that gives several values is one scorer for each."""
    scores: dict[str, dict[str, Any]] = {}
    for name, score in as_object(sample.get("scores")).items():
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
    if (
        stored.value is not None
        and metric in ("accuracy", "mean")
        and size
        and max(map(abs, builder.scores()), default=0) <= 1
    ):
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


def _add_absent(
    builder: EvalRunBuilder, header: dict[str, Any], samples: list[dict[str, Any]]
) -> None:
    present = {(str(sample["id"]), sample["epoch"] or 1) for sample in samples}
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
