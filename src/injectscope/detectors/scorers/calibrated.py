"""Applying a calibration's threshold, to the very detector that it was set for."""

from __future__ import annotations

import copy
from pathlib import Path

from injectscope.core.errors import InputError
from injectscope.detectors.scorers.base import DetectorType, Scorer
from injectscope.detectors.scorers.calibration_file import Calibration, DetectorOrigin
from injectscope.detectors.scorers.catalogue import find_entry
from injectscope.detectors.scorers.fixed_texts import difference
from injectscope.runs.progress import notice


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
    scorer.facts = facts.model_copy(
        update={
            "name": f"{origin.name} (calibrated)",
            "kind": DetectorType.SCORE,
            "threshold": calibration.threshold,
            "threshold_passes": True,
            "trained_on": entry.trained_on if entry else facts.trained_on,
            "warnings": (*facts.warnings, *filter(None, [unchecked])),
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
