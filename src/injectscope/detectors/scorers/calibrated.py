"""The calibration file, and applying its threshold to the very detector that it was set for."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Literal

from pydantic import Field, FiniteFloat, PositiveInt

from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError
from injectscope.core.files import parse_json, read_text
from injectscope.core.limits import MIB
from injectscope.core.loose_json import as_object
from injectscope.core.records import Record
from injectscope.core.validation import validated
from injectscope.detectors.scorers.base import DetectorType, FixedScores, Scorer, difference
from injectscope.detectors.scorers.catalogue import find_entry
from injectscope.detectors.scorers.hf.config import ClassifierConfig
from injectscope.runs.executors import notice
from injectscope.runs.migration import without_added
from injectscope.runs.storage import write_text

FORMAT = 1
Rule = Literal["neyman-pearson", "empirical"]


class DetectorOrigin(Record):
    """How to get the same detector again."""

    name: str
    detector: str | None = None
    """As on the command line. None for an object, and for scores of unknown origin."""
    attack_label: tuple[str, ...] = ()
    window: int | None = Field(None, ge=4)
    classifier: ClassifierConfig | None = None
    """For a Hugging Face classifier, which is then opened at this very revision."""
    model: str = ""
    revision: str = ""
    method: str = ""
    identity: str | None = None
    """None for saved scores, whose detector cannot be checked."""
    fixed_scores: FixedScores | None = None
    """Absent for a service, for saved scores, and in the files of version 0.1."""


class Calibration(Record):
    format: int = FORMAT
    origin: DetectorOrigin
    threshold: FiniteFloat
    """Flag above it."""
    rule: Rule
    budget: float = Field(gt=0, lt=1)
    confidence: float = Field(gt=0, lt=1)
    benign: PositiveInt
    landmarks: tuple[tuple[FiniteFloat, PositiveInt], ...] = Field(min_length=1)
    """Benign scores, each with how many lay at or below it: what a drift check compares with."""

    @property
    def digest(self) -> str:
        origin = without_added("calibration origin", self.origin.model_dump())
        return json_digest(self.model_dump() | {"origin": origin})

    def write(self, path: Path, *, shared: bool = False) -> None:
        write_text(path, self.model_dump_json(indent=2, exclude_none=True) + "\n", shared=shared)


def read_calibration(path: Path) -> Calibration:
    data = as_object(parse_json(read_text(path, MIB), path))
    if isinstance(version := data.get("format"), int) and version > FORMAT:
        reason = f"is of format {version}, and this injectscope reads up to format {FORMAT}."
        raise InputError(f"{reason} Upgrade injectscope.", path)
    if "origin" not in data:
        raise InputError("is not a calibration file. `injectscope calibrate` writes one.", path)
    try:
        return validated(Calibration, data)
    except InputError as error:
        raise InputError(error.reason, path) from None


def at_calibrated_threshold(scorer: Scorer, calibration: Calibration, path: Path) -> Scorer:
    """A copy of the scorer at the file's threshold. One that has changed since is refused."""
    origin, scorer = calibration.origin, copy.copy(scorer)
    facts, entry = scorer.facts, find_entry(origin.detector or "")
    if origin.identity not in (None, facts.identity) or facts.kind is DetectorType.YES_NO:
        raise InputError(
            f"was made for another version of {origin.name}: its model, source or settings have "
            "changed, so the threshold no longer applies. Calibrate again.",
            path,
        )
    if origin.fixed_scores and (differs := difference(origin.fixed_scores, scorer.fixed_scores())):
        raise InputError(
            f"{origin.name} does not score here as it did when it was calibrated: {differs}. The "
            "threshold does not apply here, so calibrate again on this machine.",
            path,
        )
    if unchecked := _why_unchecked(origin, scorer):
        notice(f"{path}: {origin.name} {unchecked}")
    scorer.facts = facts.with_warning(unchecked).model_copy(
        update={
            "name": f"{origin.name} (calibrated)",
            "kind": DetectorType.SCORE,
            "threshold": calibration.threshold,
            "threshold_passes": True,
            "trained_on": entry.trained_on if entry else facts.trained_on,
        }
    )
    return scorer


def _why_unchecked(origin: DetectorOrigin, scorer: Scorer) -> str:
    if origin.identity is None:
        return "has a threshold from saved scores; nothing shows that this version gave them."
    kept = any(score is not None for score in origin.fixed_scores or ())
    if not kept and scorer.is_local and not scorer.is_instant:
        return (
            "was calibrated without steady scores on the fixed texts, so nothing shows that it "
            "scores here as it did then." + " Calibrate again." * (origin.fixed_scores is None)
        )
    return ""
