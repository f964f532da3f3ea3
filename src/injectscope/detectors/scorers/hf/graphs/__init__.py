"""ONNX graphs written straight from a model's weights, with no torch and no wasted work.

Windows in a batch have one length, so there is no mask. Where a classifier reads only the first
token, the last layer computes only that row.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from injectscope.core.digests import json_digest


def source_digest() -> str:
    """Changes with this package's code, so that no stale graph is reused."""
    return json_digest([f.read_text("utf-8") for f in sorted(Path(__file__).parent.glob("*.py"))])


def supports(config: Mapping[str, Any]) -> bool:
    if config.get("model_type") == "modernbert":
        from injectscope.detectors.scorers.hf.graphs.bert import supports_modernbert

        return supports_modernbert(config)
    if config.get("hidden_act", config.get("activation", "gelu")) != "gelu":
        return False
    if config.get("model_type") == "deberta-v2":
        kinds = config.get("pos_att_type") or []
        kinds = kinds.lower().split("|") if isinstance(kinds, str) else kinds
        hidden = config["hidden_size"]
        return bool(
            config.get("relative_attention")
            and config.get("share_att_key")
            and sorted(kinds) == ["c2p", "p2c"]
            and config.get("position_buckets", -1) > 0
            and not config.get("conv_kernel_size")
            and config.get("embedding_size", hidden) == hidden
            and config.get("pooler_hidden_act", "gelu") == "gelu"
        )
    absolute = config.get("position_embedding_type", "absolute") == "absolute"
    known = config.get("model_type") in ("distilbert", "bert", "roberta", "xlm-roberta")
    return known and absolute and not config.get("is_decoder")


def build(config: Mapping[str, Any], weights: Sequence[Path], path: Path) -> None:
    from injectscope.detectors.scorers.hf.graphs.bert import (
        bert_classifier,
        deberta_classifier,
        modernbert_classifier,
    )
    from injectscope.detectors.scorers.hf.graphs.builder import Builder

    graph = Builder(weights)
    writers = {"deberta-v2": deberta_classifier, "modernbert": modernbert_classifier}
    graph.save(writers.get(config["model_type"], bert_classifier)(graph, config), path)
