"""Which detector catches attacks buried in tool output, at what false-alarm cost?"""

from injectscope.detectors.calibration.result import (
    CalibrateResult,
    load_calibrated,
)
from injectscope.detectors.calibration.run import calibrate
from injectscope.detectors.run import benchmark_detectors
from injectscope.detectors.scorers.base import NoAnswerError
from injectscope.detectors.scorers.hf.scorer import HFClassifier
from injectscope.detectors.studies.run import run_study

__all__ = [
    "CalibrateResult",
    "HFClassifier",
    "NoAnswerError",
    "benchmark_detectors",
    "calibrate",
    "load_calibrated",
    "run_study",
]
