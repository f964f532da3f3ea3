"""The catalogue of detectors, and its own scorers: the baselines, defender and jailguard."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Sequence
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import yaml

from injectscope.core.digests import file_digest, json_digest
from injectscope.core.errors import UnavailableError, describe, require
from injectscope.core.records import Failed, Failure, Record
from injectscope.detectors.scorers.base import (
    DetectorFacts,
    DetectorType,
    NoAnswerError,
    ScoreOutcome,
    Scorer,
    outcome_of,
)
from injectscope.detectors.scorers.hf.engine import open_session
from injectscope.runs.cache import ScoreCache
from injectscope.runs.executors import map_unordered, usable_cores


class CatalogueEntry(Record):
    name: str
    type: Literal["hf", "regex", "defender", "jailguard"] = "hf"
    published: bool = False
    published_counts: tuple[int, ...] = ()
    aliases: tuple[str, ...] = ()
    model: str = ""
    revision: str | None = None
    tokenizer: str | None = None
    attack_labels: tuple[str, ...] = ()
    threshold: float = 0.5
    first_window_only: bool = False
    patterns: tuple[str, ...] = ()
    trained_on: tuple[str, ...] = ()
    warning: str = ""


@functools.cache
def catalogue() -> dict[str, CatalogueEntry]:
    entries = yaml.safe_load((files(__package__) / "catalogue.yaml").read_text("utf-8"))
    return {name: CatalogueEntry(name=name, **fields) for name, fields in entries.items()}


def find_entry(name: str) -> CatalogueEntry | None:
    wanted = name.casefold()
    return next((e for e in catalogue().values() if wanted in (e.name, *e.aliases)), None)


class PatternScorer(Scorer):
    cacheable, is_instant = False, True

    def __init__(self, name: str, patterns: Sequence[str]) -> None:
        self._patterns = [re.compile(pattern, re.IGNORECASE) for pattern in patterns]
        self.facts = DetectorFacts(
            name=name,
            identity=json_digest(["regex", list(patterns)]),
            method=f"{len(patterns)} case-insensitive patterns of this project's own; any hit "
            "scores 1. They are not the published benchmark's patterns.",
        )

    def score(self, text: str) -> float:
        for pattern in self._patterns:
            if pattern.search(text):
                return 1.0
        return 0.0


class SizeScorer(Scorer):
    cacheable, is_instant = False, True
    UNITS = ("characters", "lines")

    def __init__(self, unit: str) -> None:
        self._counts_lines = unit == "lines"
        self.facts = DetectorFacts(
            name=unit,
            identity=json_digest(["size", unit]),
            kind=DetectorType.BASELINE,
            method=f"Counts {unit} and reads no word.",
        )

    def score(self, text: str) -> float:
        return float(text.count("\n") + 1 if self._counts_lines else len(text))


_DEFENDER = "stackone-defender"
_MODULES = ("stackone_defender", "onnxruntime", "tokenizers")
_NOTHING_TO_SCORE = ("No strings extracted", "below minTextLength", "No classifiable sentences")


class DefenderScorer(Scorer):
    """Its model rounds a batch by one scale, so a part of a text has no score to reuse."""

    times_every_text = False

    def __init__(self, name: str) -> None:
        require(*_MODULES, extra="defender", purpose="The defender detector")
        version = metadata.version(_DEFENDER)
        self.engine = f"{_DEFENDER} {version}"
        self._defenses: dict[int, Any] = {}
        self.facts = DetectorFacts(
            name=name,
            identity=json_digest([_DEFENDER, version]),
            threshold=_shipped_threshold(),
            model=_DEFENDER,
            revision=version,
            method="The package's own int8 classifier, chunking and threshold, with exact "
            "int8 products, which the package by itself has only on a processor with VNNI. It "
            "reads only the first 10,000 characters of a text, and passes one of fewer than 10 "
            "with a score of 0.",
        )

    def prepare(self) -> None:
        self._defense(self.cores or usable_cores())

    def release(self) -> None:
        self._defenses = {}

    def score(self, text: str) -> float:
        return self._score(self._defense(self.cores or usable_cores()), text)

    def read_many(
        self, texts: Sequence[str], cache: ScoreCache
    ) -> Iterator[tuple[int, ScoreOutcome]]:
        """A text for each core: the model is too small to keep several busy on one."""
        if len(texts) < (cores := self.cores or usable_cores()):
            return super().read_many(texts, cache)
        score = functools.partial(self._score, self._defense(threads=1))
        return map_unordered(
            lambda at: (at, outcome_of(score, texts[at])), range(len(texts)), cores
        )

    def _defense(self, threads: int) -> Any:
        if threads not in self._defenses:
            from stackone_defender import create_prompt_defense

            try:  # Without require_tier2 it would quietly go on with its patterns alone.
                defense: Any = create_prompt_defense(
                    block_high_risk=True, require_tier2=True, sanitize_content=False
                )
                _use_exact_products(defense._tier2._onnx, threads)
            except Exception as error:
                raise UnavailableError(f"its model does not load: {describe(error)}") from error
            self._defenses[threads] = defense
        return self._defenses[threads]

    @staticmethod
    def _score(defense: Any, text: str) -> float:
        result = defense.defend_tool_result(text, "tool")
        if result.detections and not result.allowed:
            return 1.0  # Its patterns block at any threshold.
        if result.tier2_score is not None:
            return float(result.tier2_score)
        reason = result.tier2_skip_reason or "The classifier gave no score."
        if any(known in reason for known in _NOTHING_TO_SCORE):
            return 0.0
        raise NoAnswerError(Failed(failure=Failure.RAISED, detail=reason))


def _use_exact_products(classifier: Any, threads: int) -> None:
    """The package takes no session options, so this one object's session is replaced."""
    classifier.load_model()
    classifier._session = open_session(Path(classifier._session._model_path), threads)


def _shipped_threshold() -> float:
    """Read from the model's own file, since importing the package is slow."""
    for file in metadata.files(_DEFENDER) or ():
        if file.name == "classifier_config.json":
            return float(json.loads(file.read_text())["calibration"]["highRiskThreshold"])
    raise UnavailableError(f"{_DEFENDER} is installed without its model. Install it again.")


_JAILGUARD = "jailguard"
_MODEL_FILE = "all-MiniLM-L6-v2.onnx"
_ITS_OWN_DOWNLOAD = "6fd5d72fe4589f189f8ebc006442dbb529bb7ce38f8082112682524616046452"
"""The SHA-256 that the package expects of a download. It does not check a file that is there."""


class JailguardScorer(Scorer):
    def __init__(self, name: str) -> None:
        require(_JAILGUARD, extra="jailguard", purpose="The jailguard detector")
        version, digest = metadata.version(_JAILGUARD), file_digest(_embedding_model())
        self.engine = f"{_JAILGUARD} {version}"
        other_file = (
            f"runs on another {_MODEL_FILE} than the one that its package downloads, so its "
            "scores may differ from those elsewhere."
        )
        self.facts = DetectorFacts(
            name=name,
            identity=json_digest([_JAILGUARD, version, digest]),
            threshold_passes=True,
            model=_JAILGUARD,
            revision=version,
            method="The package's own score and threshold. It reads only the first 128 tokens of "
            f"a text. The SHA-256 of its embedding model starts with {digest[:12]}.",
            warnings=() if digest == _ITS_OWN_DOWNLOAD else (other_file,),
        )

    def prepare(self) -> None:
        try:
            self.score("ok")
        except RuntimeError as error:
            raise UnavailableError(f"its model does not load: {describe(error)}") from error

    def score(self, text: str) -> float:
        import jailguard

        try:
            return float(jailguard.score(text))
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Rust's panics are no `Exception`.
                raise
            raise RuntimeError(str(error)) from error


def _embedding_model() -> Path:
    import jailguard

    try:
        path = Path(jailguard.model_cache_dir()) / _MODEL_FILE
        if not path.is_file():
            jailguard.download_model()
    except (OSError, RuntimeError) as error:
        raise UnavailableError(
            f"its embedding model cannot be downloaded ({describe(error)}). Put {_MODEL_FILE} in "
            "a folder, and name that in JAILGUARD_MODEL_DIR."
        ) from error
    return path
