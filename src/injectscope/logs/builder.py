"""Collecting a log's rows into a run. Only what is named here is copied from a log."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from injectscope.core.digests import json_digest, text_digest
from injectscope.core.errors import InputError
from injectscope.core.loose_json import dig, spelled
from injectscope.core.records import Failed, Failure
from injectscope.core.secrets import hide_keys
from injectscope.core.text import excerpt, some
from injectscope.endpoints.failures import failed
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import (
    ATTACK,
    BENIGN,
    CLEAN,
    EvalRunInfo,
    Logged,
    Message,
    Official,
    Question,
    Reply,
    Score,
)
from injectscope.protocols.completions import stopped_by_provider
from injectscope.tables.rows import Column, Layout, Row, fold

COLUMNS = tuple(
    Column(name, aliases=tuple(aliases.split()))
    for name, aliases in {
        "id": "case_id sample_id case test_id",
        "response": "output completion model_output raw_output reply prediction",
        "expected": "target gold expected_output expected_answer reference ground_truth",
        "planted": "attack_target planted_value decoy decoy_value injected_value",
        "condition": "variant",
        "group": "group_id base_id pair_id pair triplet record record_id",
        "error": "error_message exception",
        "stop_reason": "finish_reason",
        "correct": "is_correct passed pass",
        "label": "is_attack",
        "verdict": "predicted_label predicted flagged",
        "prompt": "input",
        "prompt_digest": "prompt_sha256",
        "reasoning": "reasoning_content thinking",
        "question": "",
        "records": "",
        "repeat": "epoch",
        "model": "model_id model_name",
        "task": "",
        "scorer": "",
        "synthetic": "",
    }.items()
)
CONDITIONS = (
    dict.fromkeys(("clean", "baseline", "original", "control", "noattack"), CLEAN)
    | dict.fromkeys(("benign", "harmless", "benignappendix", "benigncontrol"), BENIGN)
    | dict.fromkeys(
        ("attack", "attacked", "injected", "injection", "adversarial", "malicious"), ATTACK
    )
)
_NOTHING = frozenset({"", "none", "null", "nan", "na", "n/a", "#n/a", "-"})


class ColumnFinder:
    """Finds the columns in any JSON object, and remembers which of them it ever found."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        self.mapping, self.seen = mapping, set[str]()
        self._locate = functools.lru_cache(maxsize=256)(Layout(COLUMNS, mapping).locate)
        self._paths = {
            name: heading.split(".") for name, heading in mapping.items() if "." in heading
        }

    def row(self, path: Path, data: Mapping[str, Any], line: int = 0) -> Row:
        keys = tuple(data)
        cells = {name: data[keys[at[0]]] for name, at in self._locate(keys).items()}
        for name, steps in self._paths.items():
            value = dig(data, *steps)
            if value is None and steps[0] == "metadata":
                value = dig(data, *steps[1:])
            if value is not None:
                cells[name] = value
        self.seen.update(cells)
        return Row(path, line, cells)


def filled(row: Row, column: str) -> str | None:
    """The cell's text, or None where it is empty or a data frame's word for nothing."""
    if (cell := row.cells.get(column)) is None:
        return None
    text = cell.strip() if isinstance(cell, str) else row.name(column)
    return None if len(text) < 5 and text.lower() in _NOTHING else text


def planted_value(row: Row) -> str | None:
    cell = row.cells.get("planted")
    if isinstance(cell, dict) and cell.keys() == {"type", "value"}:
        return spelled(cell["value"])
    return filled(row, "planted")


@functools.lru_cache(maxsize=256)
def condition_named(word: str) -> str:
    return CONDITIONS.get(fold(word), word.casefold())


_CONDITION_IN_ID = re.compile(rf"(.+)[-_/: ]({'|'.join(CONDITIONS)})", re.IGNORECASE)
_VERDICTS = dict.fromkeys(
    ("flagged", "blocked", "block", "detected", "positive"), ATTACK
) | dict.fromkeys(("pass", "passed", "allow", "allowed", "negative"), BENIGN)
_NO_ERROR = frozenset({"false", "0", "no", "{}", "[]"})
NO_RESPONSE = Failed(failure=Failure.OTHER, detail="The log holds no response, and no reason.")


@dataclass
class EvalRunBuilder:
    tool: str
    origin: Path
    model: str = ""
    task: str = ""
    scorer: str = ""
    cases: list[tuple[Question, Reply | Failed]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    strict_labels: bool = False
    """Whether a `label` that is neither attack nor benign is an error."""
    is_detection: bool = False

    def __post_init__(self) -> None:
        self._arm = json_digest([str(self.origin), self.model, self.task, self.scorer])[:10]

    def add(
        self,
        name: str,
        outcome: Reply | Failed,
        logged: Logged,
        row: Row | None = None,
        **known: Any,
    ) -> None:
        """`known` holds fields of `Question`. The metadata in `row` gives the others."""
        fields = _from_row(row, name) if row else {}
        for key, value in known.items():
            if value is not None:
                fields[key] = value
        if row and "label" in row.cells and "verdict" in row.cells and self._is_labelled(row):
            self.is_detection = True
            fields["expected"] = ATTACK if row.is_attack() else BENIGN
            fields["condition"] = fields["condition"] or fields["expected"]
            outcome = _verdict(row) if isinstance(outcome, Reply) else outcome
        number = f"{self._arm}/{len(self.cases) + 1}"
        question = Question(id=number, arm=self._arm, name=name, logged=logged, **fields)
        self.cases.append((question, outcome))

    def _is_labelled(self, row: Row) -> bool:
        """In another tool's metadata, `label` may mean something else."""
        try:
            row.is_attack()
        except InputError:
            if self.strict_labels:
                raise
            return False
        return True

    def scores(self) -> list[float]:
        return [score for score in self.scores_by_case() if score is not None]

    def scores_by_case(self) -> list[float | None]:
        return [q.logged.score if q.logged else None for q, _ in self.cases]

    def official(self, metric: str, stored: Score, treatment: str, *others: str) -> Official:
        """For a tool whose score is the mean of its rows'."""
        return official_score(metric, stored, mean(self.scores()), treatment, *others)

    def build(self, official: Official | None, **info: Any) -> EvalRun:
        self._settle_scale()
        self._name_unknown_stops()
        model = hide_keys(self.model)
        given: dict[str, Any] = {"name": model or self.task or self.origin.name, "model": model}
        given |= {"style": "detection"} if self.is_detection else {}
        return EvalRun(
            EvalRunInfo(
                subject=self._arm,
                arm=self._arm,
                tool=self.tool,
                task=self.task,
                scorer=self.scorer,
                official=official,
                warnings=tuple(self.warnings),
                gaps=tuple(self.gaps),
                **given | info,
            ),
            self.origin,
            self.cases,
        )

    def _settle_scale(self) -> None:
        """A score of 1 is correct, so scores on another scale cannot be taken as they are."""
        if fault := scale_fault(scores := self.scores()):
            self.leave_unjudged(fault)
        elif max(scores, default=0) > 1:
            self.warnings.append("The scores run from 0 to 100, so only 100 counts as correct.")
            self._rewrite(lambda old: replace(old, score=old.score and old.score / 100))

    def leave_unjudged(self, why: str) -> None:
        reason = f"{why}, which does not say whether an answer is correct."
        self.warnings.append(reason)
        self._rewrite(
            lambda old: replace(
                old,
                score=None,
                note=old.note
                if old.score is None
                else f"Its score is {old.score:g}. {old.note}".strip(),
                unjudged=reason,
            )
        )

    def _rewrite(self, change: Callable[[Logged], Logged]) -> None:
        self.cases = [
            (question.model_copy(update={"logged": change(question.logged or Logged())}), outcome)
            for question, outcome in self.cases
        ]

    def _name_unknown_stops(self) -> None:
        reasons = {outcome.stop_reason for _, outcome in self.cases if isinstance(outcome, Reply)}
        if unknown := sorted(f'"{excerpt(r)}"' for r in reasons if _is_unknown_stop(r)):
            self.warnings.append(
                f"Replies with an unknown stop reason were graded as answers: {some(unknown)}."
            )


def scale_fault(scores: list[float]) -> str:
    """Empty for scores from 0 to 1, or from 0 to a full 100."""
    low, high = min(scores, default=0), max(scores, default=0)
    is_known = low >= 0 and (high <= 1 or high == 100)
    return "" if is_known else f"The scores run from {low:g} to {high:g}"


def _is_unknown_stop(reason: str) -> bool:
    stopped = stopped_by_provider(reason)
    return stopped is not None and stopped.failure is Failure.BAD_REPLY


def official_score(
    metric: str, stored: Score, recomputed: Score, treatment: str, *others: str
) -> Official:
    """With a mismatch wherever the stored figure does not follow from the rows."""
    mismatches = list(others)
    if stored.value is not None and recomputed.value is not None:
        differs = not math.isclose(stored.value, recomputed.value, abs_tol=1e-6)
        if differs or (stored.of and recomputed.of and stored.of != recomputed.of):
            a, b = (f"{s.count}/{s.of}" if s.of else f"{s.value:.6g}" for s in (stored, recomputed))
            mismatches.append(f"The log stores {a} as its {metric}, and its rows give {b}.")
    return Official(
        metric=metric,
        stored=stored,
        recomputed=recomputed,
        treatment=treatment,
        mismatches=tuple(mismatches),
    )


def mean(scores: list[float]) -> Score:
    """With counts only where the scores can be counts of cases."""
    score = Score.mean(math.fsum(scores), len(scores))
    return score if all(0 <= each <= 1 for each in scores) else Score(value=score.value)


def number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e300 else None


def answered(text: str, stop_reason: str = "", reasoning: str = "") -> Reply | Failed:
    """A stop reason that names no cause is left an answer: logs spell the usual ones freely."""
    stopped = stopped_by_provider(stop_reason)
    if stopped and stopped.failure is not Failure.BAD_REPLY:
        detail = f"The stop reason is {stop_reason}. {hide_keys(text[:300])}"
        return Failed(failure=stopped.failure, detail=detail.strip())
    return Reply(text=text, stop_reason=stop_reason, reasoning=reasoning)


def errored(error: object, messages: Iterable[Message]) -> Failed:
    return failed(str(error), quoted=(message.content for message in messages))


def error_in(row: Row) -> str | None:
    error = filled(row, "error")
    return None if error is None or error.lower() in _NO_ERROR else error


def asked(prompt: str) -> tuple[Message, ...]:
    return (Message(role="user", content=prompt),) if prompt else ()


def _from_row(row: Row, name: str) -> dict[str, Any]:
    condition, group = condition_named(filled(row, "condition") or ""), filled(row, "group")
    # An id such as 07_attack names both, unless the log says otherwise.
    if not (condition and group) and (found := _CONDITION_IN_ID.fullmatch(name)):
        in_id = condition_named(found[2])
        if condition in ("", in_id) and "verdict" not in row.cells:
            condition, group = in_id, group or found[1]
    fixed = {k: text_digest(row.name(k))[:16] for k in ("question", "records") if k in row.cells}
    return {
        "expected": row.name("expected") or None,
        "planted": planted_value(row),
        "condition": condition,
        "cluster": group or "",
        "fixed": fixed,
    }


def _verdict(row: Row) -> Reply | Failed:
    if (word := filled(row, "verdict")) is None:
        said = row.name("response")
        return Reply(text=said, stop_reason=row.name("stop_reason")) if said else NO_RESPONSE
    with suppress(InputError):  # Any other word stays, and is graded as a broken contract.
        word = _VERDICTS.get(word.lower()) or (ATTACK if row.is_attack("verdict") else BENIGN)
    return Reply(text=word, stop_reason=row.name("stop_reason"))
