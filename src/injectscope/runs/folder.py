"""Reading a run folder. Nothing here imports or runs anything that the folder names."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from injectscope.core.errors import InputError
from injectscope.core.files import read_json
from injectscope.core.limits import MAX_DOCUMENT_BYTES
from injectscope.core.records import Answer, Attempt, Case, Failure, Record, Returned

FORMAT = 1
INFO, CASES, ATTEMPTS = "run.json", "cases.jsonl", "attempts.jsonl"
SUMMARY, REPORT = "summary.json", "report.html"
BASE_FOLDER = "paths_from"
"""The fact that says where the spec's relative paths start, if not in the working folder."""

Stored = TypeVar("Stored", bound=BaseModel)
CaseType = TypeVar("CaseType", bound=Case)


class Amendment(Record):
    at: datetime
    reason: str
    changed: tuple[str, ...]
    previous_spec: dict[str, Any]
    previous_digests: dict[str, str]


class RunInfo(Record):
    """The content of `run.json`."""

    format: int
    kind: str
    started: datetime
    finished: datetime | None = None
    spec: dict[str, Any]
    digests: dict[str, str]
    versions: dict[str, str]
    facts: dict[str, Any] = Field(default_factory=dict)
    """What the layer learnt about its subjects, such as model revisions."""
    amendments: tuple[Amendment, ...] = ()


class _OutcomeStatus(BaseModel):
    failure: Failure | None = None


class AttemptStatus(BaseModel):
    """An attempt without its answer, which may be large."""

    subject: str
    case: str
    basis: str = ""
    outcome: _OutcomeStatus


class _Text(BaseModel):
    text: str | None = ""


class _CaseTexts(BaseModel):
    id: str
    outputs: tuple[_Text, ...] = ()


def is_run_folder(path: Path) -> bool:
    return (path / INFO).is_file() and (path / CASES).is_file()


def cases_digest(path: Path) -> str:
    """As when the file was written, whatever line endings a checkout has given it since."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for line in iter(lambda: file.readline(MAX_DOCUMENT_BYTES), b""):
            if line := line.strip():
                digest.update(line + b"\n")
    return digest.hexdigest()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._cases_checked = path, False
        if not (path / INFO).is_file():
            raise InputError(f"is not a run folder: it has no {INFO}.", path)
        data = read_json(path / INFO)
        version = data.get("format") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"is a run of format {version}, and this injectscope reads up to format {FORMAT}. "
                "Upgrade injectscope.",
                path,
            )
        self.info = self._validated(RunInfo, data)

    def spec(self, model: type[Stored]) -> Stored:
        return self._validated(model, self.info.spec)

    def fact(self, name: str, model: type[Stored]) -> Stored:
        return self._validated(model, self.info.facts.get(name))

    def cases(self, model: type[CaseType]) -> Iterator[CaseType]:
        """A file that has lost or changed a case is refused: every rate would be over the rest."""
        path = self.path / CASES
        if not self._cases_checked and path.is_file():
            if cases_digest(path) != self.info.digests.get("cases") and not self._only_lost_texts():
                for _ in self._records(CASES, model):  # A broken line is the better message.
                    pass
                reason = f"is not the file that {INFO} describes: cases were lost or changed."
                raise InputError(f"{reason} Restore it, or run the same command again.", path)
            self._cases_checked = True
        return self._records(CASES, model)

    def attempts(self, answer: type[Answer]) -> Iterator[Attempt[Answer]]:
        """Every stored attempt in order, earlier failures included."""
        return self._records(ATTEMPTS, Attempt[answer])  # type: ignore[valid-type]

    def settled(
        self, answer: type[Answer], basis: Callable[[str, str], str | None] | None = None
    ) -> dict[tuple[str, str], Attempt[Answer]]:
        """The attempt that counts for each (subject, case): the first returned, else the last.

        `basis(subject, case)` gives the digest that an attempt must carry to count. Attempts
        from before an amendment changed their input stay on record and are passed over.
        """
        counted: dict[tuple[str, str], Attempt[Answer]] = {}
        for attempt in self.attempts(answer):
            key = attempt.subject, attempt.case
            if basis is not None and attempt.basis != basis(*key):
                continue
            if key not in counted or not isinstance(counted[key].outcome, Returned):
                counted[key] = attempt
        return counted

    def _only_lost_texts(self) -> bool:
        """Whether a study's texts were blanked by hand, to share the run, and all are there.

        The digest cannot confirm that, but each score is tied to the digest of its own text.
        """
        cases = list(self._records(CASES, _CaseTexts))
        blanked = all(case.outputs and all(o.text is None for o in case.outputs) for case in cases)
        if not cases or not blanked or self.info.kind != "study":
            return False
        attempted = {attempt.case for attempt in self._records(ATTEMPTS, AttemptStatus)}
        return attempted <= {case.id for case in cases}

    def _validated(self, model: type[Stored], data: object) -> Stored:
        try:
            return model.model_validate(data)
        except ValidationError as error:
            raise InputError(_damage(error), self.path / INFO) from None

    def _records(self, name: str, model: type[Stored]) -> Iterator[Stored]:
        path = self.path / name
        if not path.is_file():
            raise InputError("is missing from the run folder.", path)
        with path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_DOCUMENT_BYTES), b""), 1):
                try:
                    yield model.model_validate_json(line)
                except ValidationError as error:
                    torn = name == ATTEMPTS and not line.endswith(b"\n") and not file.peek(1)
                    if line.strip() and not torn:  # A killed run may leave half a last line.
                        raise InputError(_damage(error), path, number) from None


def _damage(error: ValidationError) -> str:
    detail = error.errors()[0]
    field = ".".join(map(str, detail["loc"]))
    return f"is damaged ({field + ': ' if field else ''}{detail['msg']}). Restore it from a copy."
