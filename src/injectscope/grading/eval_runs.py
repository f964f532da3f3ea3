"""An evaluation run, the unit that is graded: one model's cases, each with what came of it."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from injectscope.core.digests import json_digest
from injectscope.core.records import NOT_RUN, Failed
from injectscope.grading.records import EvalRunInfo, FunctionOutput, Question, Reply, StoredEvalRuns
from injectscope.runs.folder import RunFolder

EVAL_RUNS = "sheets"
REQUEST_DIGEST = "request"
"""The digest in `run.json` of everything, besides a case's messages, that shaped its answer."""


@dataclass
class EvalRun:
    info: EvalRunInfo
    origin: Path
    cases: list[tuple[Question, Reply | Failed]]
    readings: dict[str, FunctionOutput] = field(default_factory=dict)


def basis(question: Question, run: RunFolder) -> str:
    """What an attempt must carry to count as an answer to this case."""
    digest = run.info.digests.get(REQUEST_DIGEST, "")
    if run.info.kind == "audit":  # The answers themselves are in the digest.
        return digest[:16]
    return json_digest([digest, [[m.role, m.content] for m in question.messages]])[:16]


def read_eval_runs(run: RunFolder) -> list[EvalRun]:
    """The runs of a stored `models` or `audit` run. A case without an attempt was not run."""
    stored = run.fact(EVAL_RUNS, StoredEvalRuns)
    arms: dict[str, list[Question]] = defaultdict(list)
    bases = {}
    for question in run.cases(Question):
        arms[question.arm].append(question)
        bases[question.id] = basis(question, run)
    settled = run.settled(Reply, lambda _, case: bases.get(case))
    given = {key: attempt.given for key, attempt in settled.items()}

    def cases(info: EvalRunInfo) -> list[tuple[Question, Reply | Failed]]:
        return [(q, given.get((info.subject, q.id), NOT_RUN)) for q in arms[info.arm]]

    return [EvalRun(info, run.path, cases(info), stored.readings) for info in stored.headings]


@contextmanager
def collector_paused() -> Iterator[None]:
    """The records hold no cycles, so reference counting alone frees whatever is let go."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():  # Files them as old, which saves two more walks.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
