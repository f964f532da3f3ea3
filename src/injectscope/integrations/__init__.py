"""A policy and detectors inside an agent framework, one module for each.

Importing one loads no numerical or model library unless a detector is given.
"""

from injectscope.enforcement.screening import HaltedError

__all__ = ["HaltedError"]
