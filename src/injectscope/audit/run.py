"""Reading logs into a run folder, from which the audit is then computed like any other result."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from injectscope.audit.result import FILES, AuditResult, Files
from injectscope.audit.spec import AuditSpec, locate
from injectscope.core.files import PathName
from injectscope.core.records import Attempt, Failed, Returned
from injectscope.core.validation import spec_from
from injectscope.grading.memory import collector_paused
from injectscope.grading.own_contracts import ChosenContract, choose_contract
from injectscope.grading.records import Heading, Official, Reading, Reply, Score, Sheets
from injectscope.grading.scorecard import Scorecard
from injectscope.grading.sheets import REQUEST_DIGEST, SHEETS, Sheet, basis
from injectscope.logs.reader import Logs
from injectscope.report.result import publish
from injectscope.runs.writer import RunWriter, open_run

_STORED_AT_ONCE = 2000


def audit_logs(
    paths: PathName | Sequence[PathName],
    *,
    columns: Mapping[str, str] | None = None,
    contract: PathName = "json",
    declared: str | Sequence[str] = (),
    out: PathName | None = None,
    amend: str | None = None,
) -> AuditResult:
    """What `injectscope audit` does: audit saved runs, offline."""
    spec = spec_from(AuditSpec, locals())
    with collector_paused():
        return publish(_audit(spec, out, amend))


def _audit(spec: AuditSpec, out: PathName | None, amend: str | None) -> AuditResult:
    contract = choose_contract(spec.contract)
    logs = Logs([locate(path) for path in spec.paths], spec.columns)
    sheets = _describe(logs.sheets, spec, contract)
    with open_run(
        out,
        kind="audit",
        spec=spec,
        cases=(question for sheet in logs.sheets for question, _ in sheet.trials),
        digests={REQUEST_DIGEST: _answers_digest(logs.sheets), "grader": contract.digest},
        amend=amend,
    ) as run:
        run.note(SHEETS, sheets)
        broken, unknown = tuple(map(str, logs.broken)), tuple(map(str, logs.unknown))
        run.note(FILES, Files(read=logs.files, broken=broken, unknown=unknown))
        attempts = _missing_attempts(run, logs.sheets)
        while batch := list(itertools.islice(attempts, _STORED_AT_ONCE)):
            run.store(*batch)
    # Reading back what was just stored would give the same, only slower.
    stored = [
        dataclasses.replace(sheet, heading=heading, readings=sheets.readings)
        for sheet, heading in zip(logs.sheets, sheets.headings, strict=True)
    ]
    return AuditResult(run, stored)


def _describe(sheets: list[Sheet], spec: AuditSpec, contract: ChosenContract) -> Sheets:
    headings: list[Heading] = []
    readings: dict[str, Reading] = {}
    for sheet in sheets:
        heading = sheet.heading
        # Our own runs recorded what was declared, and that record stands.
        update: dict[str, Any] = (
            {} if heading.tool == "injectscope" else {"declared": heading.declared + spec.declared}
        )
        if contract.spec.kind == "auto":
            readings |= sheet.readings
        else:
            update |= {"contract": contract.spec, "official": heading.official or _as_run(sheet)}
            replies = ((o.text, q.expected) for q, o in sheet.trials if isinstance(o, Reply))
            readings |= contract.read(replies)
        headings.append(heading.model_copy(update=update))
    return Sheets(headings=tuple(headings), readings=readings)


def _as_run(sheet: Sheet) -> Official | None:
    """The score of one of our own runs, which another contract must not replace."""
    if sheet.heading.tool != "injectscope":
        return None
    rate = Scorecard(sheet).correct
    score, treatment = Score.mean(rate.count, rate.of), "It is under the run's own contract."
    return Official(metric="strict score", stored=score, recomputed=score, treatment=treatment)


def _answers_digest(sheets: list[Sheet]) -> str:
    digest = hashlib.sha256()
    for sheet in sheets:
        for question, outcome in sheet.trials:
            digest.update(question.id.encode() + to_json(outcome))
    return digest.hexdigest()


def _missing_attempts(run: RunWriter, sheets: list[Sheet]) -> Iterator[Attempt[Reply]]:
    stored = {(attempt.case, attempt.basis) for attempt in run.attempts(Reply)}
    attempt, returned = Attempt[Reply], Returned[Reply]
    for sheet in sheets:
        for question, outcome in sheet.trials:
            if (question.id, mark := basis(question, run)) not in stored:
                result = outcome if isinstance(outcome, Failed) else returned(answer=outcome)
                yield attempt(subject=question.arm, case=question.id, basis=mark, outcome=result)
