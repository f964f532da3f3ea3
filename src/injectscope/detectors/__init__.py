"""Which detector catches attacks buried in tool output, at what false-alarm cost?"""

from injectscope.detectors.benchmark import benchmark_detectors
from injectscope.detectors.call import Call
from injectscope.detectors.hf.classifier import HFClassifier
from injectscope.detectors.result import DetectorsResult

__all__ = ["Call", "DetectorsResult", "HFClassifier", "benchmark_detectors"]
