"""From a scorer to the record of its origin, and back."""

from __future__ import annotations

import copy
from pathlib import Path

from injectscope.core.errors import InputError
from injectscope.detectors.calibration.file import Calibration, Origin
from injectscope.detectors.call import Detector
from injectscope.detectors.catalogue import find_entry
from injectscope.detectors.fixed_texts import difference
from injectscope.detectors.hf.scorer import HFScorer
from injectscope.detectors.resolve import CALIBRATED, open_scorer, recipe_of
from injectscope.detectors.scorer import Kind, Scorer
from injectscope.detectors.settings import ClassifierSettings
from injectscope.runs.progress import notice


def origin_of(detector: str | Detector, scorer: Scorer, settings: ClassifierSettings) -> Origin:
    facts, recipe = scorer.facts, recipe_of(scorer)
    return Origin(
        name=facts.name,
        detector=detector if isinstance(detector, str) else None,
        attack_label=settings.attack_label,
        window=settings.window,
        classifier=recipe and recipe.model_copy(update={"revision": facts.revision}),
        model=facts.model,
        revision=facts.revision,
        method=facts.method,
        identity=facts.identity,
    )


def calibrated_scorer(
    calibration: Calibration, path: Path, detector: str | Detector | None = None
) -> Scorer:
    """The detector at the file's threshold. One that has changed since is refused."""
    origin = calibration.origin
    scorer = copy.copy(_reopen(origin, path, detector))
    facts, entry = scorer.facts, find_entry(origin.detector or "")
    if origin.identity not in (None, facts.identity) or facts.kind is Kind.YES_NO:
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
            "kind": Kind.SCORE,
            "threshold": calibration.threshold,
            "threshold_passes": True,
            "trained_on": entry.trained_on if entry else facts.trained_on,
            "warnings": (*facts.warnings, *filter(None, [unchecked])),
        }
    )
    return scorer


def _why_unchecked(origin: Origin, scorer: Scorer) -> str:
    if origin.identity is None:
        return "has a threshold from saved scores; nothing shows that this version gave them."
    kept = any(score is not None for score in origin.fixed_scores or ())
    if not kept and scorer.is_local and not scorer.is_instant:
        return (
            "was calibrated without steady scores on the fixed texts, so nothing shows that it "
            "scores here as it did then." + " Calibrate again." * (origin.fixed_scores is None)
        )
    return ""


def _reopen(origin: Origin, path: Path, detector: str | Detector | None) -> Scorer:
    if detector is None and origin.classifier:
        return HFScorer(origin.classifier)
    named = origin.detector if detector is None else detector
    if named is None:
        raise InputError(
            f"does not say how to load {origin.name}. Pass it, as in load_calibrated(FILE, "
            "detector=...), or name it when you calibrate.",
            path,
        )
    if isinstance(named, str) and named.startswith(CALIBRATED):
        raise InputError("must name a detector, and not another calibration.", path)
    settings = ClassifierSettings(
        attack_label=origin.attack_label, window=origin.window, device="cpu"
    )
    return open_scorer(named, settings)
