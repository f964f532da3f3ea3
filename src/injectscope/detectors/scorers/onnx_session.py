"""ONNX Runtime sessions whose int8 products are the same on every processor."""

from __future__ import annotations

from pathlib import Path
from typing import Any


def open_session(graph: Path, threads: int) -> Any:
    """Without VNNI, x86 adds int8 products in 16 bits, which saturate and can flip a verdict."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # A plan for each of hundreds of shapes only costs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
