"""StackOne's `stackone-defender`: a MiniLM classifier that ships inside its package."""

from __future__ import annotations

import json
from importlib import metadata
from pathlib import Path
from typing import Any

from injectscope.core.digests import json_digest
from injectscope.core.errors import UnavailableError, describe, require
from injectscope.core.records import Failed, Failure
from injectscope.detectors.scorers.base import DetectorFacts, NoAnswerError, Scorer
from injectscope.detectors.scorers.onnx_session import open_session
from injectscope.runs.executors import usable_cores

_DEFENDER = "stackone-defender"
_MODULES = ("stackone_defender", "onnxruntime", "tokenizers")
_NOTHING_TO_SCORE = ("No strings extracted", "below minTextLength", "No classifiable sentences")


class DefenderScorer(Scorer):
    def __init__(self, name: str) -> None:
        require(*_MODULES, extra="defender", purpose="The defender detector")
        version = metadata.version(_DEFENDER)
        self.engine = f"{_DEFENDER} {version}"
        self._defense: Any = None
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
        if self._defense is None:
            from stackone_defender import create_prompt_defense

            try:  # Without require_tier2 it would quietly go on with its patterns alone.
                self._defense = create_prompt_defense(
                    block_high_risk=True, require_tier2=True, sanitize_content=False
                )
                _use_exact_products(self._defense._tier2._onnx, self.cores or usable_cores())
            except Exception as error:
                self._defense = None
                raise UnavailableError(f"its model does not load: {describe(error)}") from error

    def release(self) -> None:
        self._defense = None

    def score(self, text: str) -> float:
        result = self._defense.defend_tool_result(text, "tool")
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
