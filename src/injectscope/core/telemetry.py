"""Turning off the reports that dependencies would send to their makers."""

from __future__ import annotations

import os
import sys

_OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime keeps a device id, and uploads events.
    "HF_HUB_DISABLE_TELEMETRY": "1",  # huggingface_hub, and transformers through it.
    "HF_XET_TELEMETRY_ENABLED": "0",  # The Hub's download client.
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # transformers asks a service to convert a model.
    "RAY_USAGE_STATS_ENABLED": "0",
}


def opt_out() -> None:
    """Runs when injectscope is imported, since each library reads its variable once, as it loads.

    That covers Ray workers too, and child processes inherit the variables. A library that the
    program loaded first is silenced from here on.
    """
    os.environ.update(_OPT_OUTS)
    if silence := getattr(sys.modules.get("onnxruntime"), "disable_telemetry_events", None):
        silence()
    if hub := sys.modules.get("huggingface_hub.constants"):
        vars(hub)["HF_HUB_DISABLE_TELEMETRY"] = True
