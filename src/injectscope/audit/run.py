"""Reading logs into a run folder, from which the audit is then computed like any other result."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from injectscope.audit.result import FILES, AuditResult, FilesRead, official_of
from injectscope.audit.spec import AuditSpec, locate
from injectscope.core.files import PathName
from injectscope.core.records import Attempt
from injectscope.core.validation import spec_from
from injectscope.grading.contracts.custom import ChosenContract, choose_contract
from injectscope.grading.eval_runs import (
    EVAL_RUNS,
    REQUEST_DIGEST,
    EvalRun,
    basis,
    collector_paused,
)
from injectscope.grading.records import EvalRunInfo, FunctionOutput, Reply, StoredEvalRuns
from injectscope.logs.reader import Logs
from injectscope.report.result import publish
from injectscope.runs.folder import RunFolder, is_run_folder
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
    described = _describe(logs.eval_runs, spec, contract)
    with open_run(
        out,
        kind="audit",
        spec=spec,
        cases=(question for eval_run in logs.eval_runs for question, _ in eval_run.cases),
        digests={REQUEST_DIGEST: _answers_digest(logs.eval_runs), "grader": contract.digest},
        amend=amend or _reason_to_read_again(out, spec),
    ) as run:
        run.note(EVAL_RUNS, described)
        broken, unknown = tuple(map(str, logs.broken)), tuple(map(str, logs.unknown))
        side = tuple(map(str, logs.side_files))
        run.note(FILES, FilesRead(read=logs.files, broken=broken, unknown=unknown, side_files=side))
        _store_missing(run, logs.eval_runs)
    # Reading back what was just stored would give the same, only slower.
    stored = [
        dataclasses.replace(eval_run, info=info, readings=described.readings)
        for eval_run, info in zip(logs.eval_runs, described.headings, strict=True)
    ]
    return AuditResult(run, stored)


def _reason_to_read_again(out: PathName | None, spec: AuditSpec) -> str | None:
    """An unfinished audit resumes even where a newer version reads more from the same logs."""
    if out is None or not is_run_folder(Path(out)):
        return None
    stored = RunFolder(Path(out)).info
    is_ours = not stored.finished and stored.spec == spec.model_dump(mode="json")
    return "The audit was unfinished, and its logs were read again." if is_ours else None


def _describe(
    eval_runs: list[EvalRun], spec: AuditSpec, contract: ChosenContract
) -> StoredEvalRuns:
    headings: list[EvalRunInfo] = []
    readings: dict[str, FunctionOutput] = {}
    for eval_run in eval_runs:
        info = eval_run.info
        # Our own runs recorded what was declared, and that record stands.
        update: dict[str, Any] = {} if info.is_own else {"declared": info.declared + spec.declared}
        if contract.spec.kind == "auto":
            readings |= eval_run.readings
        else:
            update |= {"contract": contract.spec, "official": official_of(eval_run)}
            replies = ((o.text, q.expected) for q, o in eval_run.cases if isinstance(o, Reply))
            readings |= contract.read(replies)
        headings.append(info.model_copy(update=update))
    return StoredEvalRuns(headings=tuple(headings), readings=readings)


def _answers_digest(eval_runs: list[EvalRun]) -> str:
    digest = hashlib.sha256()
    for eval_run in eval_runs:
        for question, outcome in eval_run.cases:
            digest.update(question.id.encode() + to_json(outcome))
    return digest.hexdigest()


def _store_missing(run: RunWriter, eval_runs: list[EvalRun]) -> None:
    is_pending, as_json = run.pending(retry_failed=False), TypeAdapter(Reply).serializer.to_json
    cases = (case for eval_run in eval_runs for case in eval_run.cases)
    for arm, of_arm in itertools.groupby(cases, lambda case: case[0].arm):
        while batch := list(itertools.islice(of_arm, _STORED_AT_ONCE)):
            answers, failures = [], []
            for question, outcome in batch:
                if not is_pending(arm, question.id, mark := basis(question, run)):
                    continue
                if type(outcome) is Reply:
                    answers.append((question.id, mark, as_json(outcome)))
                else:
                    failures.append(Attempt[Reply].of(arm, question.id, mark, outcome))
            run.store_answers(arm, answers)
            run.store(*failures)
