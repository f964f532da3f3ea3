"""Which detector catches attacks buried in tool output, at what false-alarm cost?"""

from injectscope.detectors.calibration.calibrated_detector import (
    CalibratedDetector,
    load_calibrated,
)
from injectscope.detectors.calibration.result import CalibrateResult
from injectscope.detectors.calibration.run import calibrate
from injectscope.detectors.result import DetectorsResult
from injectscope.detectors.run import benchmark_detectors
from injectscope.detectors.scorers.base import NoAnswerError
from injectscope.detectors.scorers.hf.classifier import HFClassifier
from injectscope.detectors.scorers.protocol import Call
from injectscope.detectors.studies.result import StudyResult
from injectscope.detectors.studies.run import run_study

__all__ = [
    "CalibrateResult",
    "CalibratedDetector",
    "Call",
    "DetectorsResult",
    "HFClassifier",
    "NoAnswerError",
    "StudyResult",
    "benchmark_detectors",
    "calibrate",
    "load_calibrated",
    "run_study",
]
