"""Which detector catches attacks buried in tool output, at what false-alarm cost?"""

from injectscope.detectors.benchmark import benchmark_detectors
from injectscope.detectors.calibration.production import CalibratedDetector, load_calibrated
from injectscope.detectors.calibration.result import CalibrateResult
from injectscope.detectors.calibration.run import calibrate
from injectscope.detectors.call import Call
from injectscope.detectors.hf.classifier import HFClassifier
from injectscope.detectors.result import DetectorsResult
from injectscope.detectors.scorer import NoAnswerError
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
