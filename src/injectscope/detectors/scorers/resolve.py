"""Finding the scorer for a detector that the user named or passed in."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from pathlib import Path

from injectscope.core.digests import json_digest
from injectscope.core.errors import (
    InputError,
    MissingExtraError,
    UnavailableError,
    suggest,
)
from injectscope.core.files import user_path
from injectscope.core.plugins import instance_of, load_instance, load_offered, offered
from injectscope.detectors.scorers.base import (
    ClassifierSettings,
    Detector,
    DetectorFacts,
    Precision,
    Scorer,
)
from injectscope.detectors.scorers.calibrated import (
    Calibration,
    DetectorOrigin,
    at_calibrated_threshold,
    read_calibration,
)
from injectscope.detectors.scorers.catalogue import (
    CatalogueEntry,
    DefenderScorer,
    JailguardScorer,
    PatternScorer,
    SizeScorer,
    catalogue,
    find_entry,
)
from injectscope.detectors.scorers.hf.config import ClassifierConfig
from injectscope.detectors.scorers.hf.scorer import HFClassifier, HFScorer
from injectscope.detectors.scorers.own import OwnScorer
from injectscope.detectors.scorers.remedies import split_remedies, with_remedies
from injectscope.detectors.scorers.services import SCHEMES, read_service

DEFAULT_DETECTORS = ("regex", "defender")
CALIBRATED = "calibrated:"
_PUBLISHED = "published"
_ENTRY_POINTS = "injectscope.detectors"


class ScorerHolder:
    """A public detector object that is measured as the scorer inside it."""

    _scorer: Scorer


class UnavailableScorer(Scorer):
    """Holds the place of a detector that cannot be had, so that the others go on."""

    def __init__(self, name: str, reason: str) -> None:
        identity = json_digest(["unavailable"])
        self.facts = DetectorFacts(name=name, identity=identity, unavailable=reason)

    def prepare(self) -> None:
        raise UnavailableError(self.facts.unavailable)

    def score(self, text: str) -> float:
        raise UnavailableError(self.facts.unavailable)


def open_scorers(
    detectors: Iterable[str | Detector], settings: ClassifierSettings, precision: Precision = "fp32"
) -> list[Scorer]:
    """As `open_scorer`, with `published` spelt out and a stand-in for what cannot be downloaded."""
    scorers: dict[str, Scorer] = {}
    for detector in _expand(detectors):
        try:
            scorer = open_scorer(detector, settings, precision)
        except MissingExtraError:
            raise
        except UnavailableError as error:
            scorer = UnavailableScorer(name_of(detector), str(error))
        name = scorer.facts.name
        if scorers.setdefault(name, scorer).facts != scorer.facts:
            raise InputError(f'Two different detectors are named "{name}". Rename one.')
    return list(scorers.values())


def open_scorer(
    detector: str | Detector, settings: ClassifierSettings, precision: Precision = "fp32"
) -> Scorer:
    if not isinstance(detector, str):
        return _from_object(detector, settings, precision, built_from_source=False)
    remedies, inner = split_remedies(detector)
    if remedies:
        return with_remedies(remedies, open_scorer(inner, settings, precision))
    scheme, _, rest = detector.partition(":")
    if scheme == "py":
        return _from_object(load_instance(detector), settings, precision, built_from_source=True)
    if scheme == "hf" and rest:
        recipe = ClassifierConfig(name=rest, model=rest, attack_labels=settings.attack_label)
        return HFScorer(recipe.under(settings, precision))
    if detector.startswith(CALIBRATED) and rest:
        return open_calibrated(read_calibration(user_path(rest)), user_path(rest))
    if scheme.partition("#")[0] in SCHEMES:
        from injectscope.detectors.scorers.served import ServedScorer  # Loads the HTTP client.

        return ServedScorer(read_service(detector, settings))
    return _from_name(detector, settings, precision)


def names_calibration(detector: str | Detector) -> bool:
    return isinstance(detector, str) and split_remedies(detector)[1].startswith(CALIBRATED)


def config_of(scorer: Scorer) -> ClassifierConfig | None:
    """None for all but Hugging Face classifiers."""
    return scorer._recipe if isinstance(scorer, HFScorer) else None


def open_calibrated(
    calibration: Calibration, path: Path, detector: str | Detector | None = None
) -> Scorer:
    """Always in fp32 and with the file's own settings, which the threshold depends on."""
    return at_calibrated_threshold(_reopen(calibration.origin, path, detector), calibration, path)


def _reopen(origin: DetectorOrigin, path: Path, detector: str | Detector | None) -> Scorer:
    if detector is None and origin.classifier:
        return HFScorer(origin.classifier)
    named = origin.detector if detector is None else detector
    if named is None:
        raise InputError(
            f"does not say how to load {origin.name}. Pass it, as in load_calibrated(FILE, "
            "detector=...), or name it when you calibrate.",
            path,
        )
    if names_calibration(named):
        raise InputError("must name a detector, and not another calibration.", path)
    settings = ClassifierSettings(
        attack_label=origin.attack_label, window=origin.window, device="cpu"
    )
    return open_scorer(named, settings)


def _from_name(detector: str, settings: ClassifierSettings, precision: Precision) -> Scorer:
    if detector in SizeScorer.UNITS:
        return SizeScorer(detector)
    if entry := find_entry(detector):
        return _from_catalogue(entry, settings, precision)
    if detector in (plugins := offered(_ENTRY_POINTS)):
        plugin = instance_of(load_offered(_ENTRY_POINTS, detector), detector)
        return _from_object(plugin, settings, precision, built_from_source=False)
    if "://" in detector:  # Not repeated, since a URL may hold a key.
        raise InputError(f"Put the kind of service before its URL: {', '.join(SCHEMES[:-1])}.")
    if "/" in detector and ":" not in detector:
        raise InputError(f'For a Hugging Face model or folder, write "hf:{detector}".')
    raise InputError(
        f'No detector is named "{detector}". '
        f"{suggest(detector, [*catalogue(), _PUBLISHED, *plugins])} "
        "Your own is hf:ID_OR_FOLDER, py:FILE:NAME, service:FILE or calibrated:FILE."
    )


def name_of(detector: str | Detector) -> str:
    """How a result or a message names it, without loading it."""
    if isinstance(detector, str):
        remedies, inner = split_remedies(detector)
        return "".join(f"{remedy.name}:" for remedy in remedies) + inner.removeprefix("hf:")
    return str(getattr(detector, "name", type(detector).__name__))


def reference_to(detector: str | Detector) -> str:
    """What a spec stores: the name as typed, or an object's own name."""
    return detector if isinstance(detector, str) else name_of(detector)


def _expand(detectors: Iterable[str | Detector]) -> Iterator[str | Detector]:
    for detector in detectors:
        if isinstance(detector, str) and split_remedies(detector)[1].casefold() == _PUBLISHED:
            prefixes = detector[: -len(_PUBLISHED)]
            yield from (prefixes + entry.name for entry in catalogue().values() if entry.published)
        else:
            yield detector


def _from_object(
    detector: object, settings: ClassifierSettings, precision: Precision, built_from_source: bool
) -> Scorer:
    if isinstance(detector, Scorer):
        return detector
    if isinstance(detector, ScorerHolder):
        return copy.copy(detector._scorer)
    if isinstance(detector, type):
        raise InputError(f"Pass an instance, as in {detector.__name__}(), and not the class.")
    if isinstance(detector, HFClassifier) and type(detector).score is HFClassifier.score:
        return HFScorer(detector._recipe.under(settings, precision))
    return OwnScorer(detector, built_from_source)


def _from_catalogue(
    entry: CatalogueEntry, settings: ClassifierSettings, precision: Precision
) -> Scorer:
    scorer: Scorer
    if entry.type == "regex":
        scorer = PatternScorer(entry.name, entry.patterns)
    elif entry.type == "defender":
        scorer = DefenderScorer(entry.name)
    elif entry.type == "jailguard":
        scorer = JailguardScorer(entry.name)
    else:
        recipe = ClassifierConfig(**entry.model_dump(include=set(ClassifierConfig.model_fields)))
        scorer = HFScorer(recipe.under(settings, precision))
    facts = scorer.facts.with_warning(entry.warning)
    scorer.facts = facts.model_copy(update={"trained_on": entry.trained_on})
    return scorer
