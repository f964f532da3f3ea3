"""ModernBERT: rotary positions, mostly local attention, and a norm before each block."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from injectscope.detectors.scorers.hf.graphs.builder import INPUT, Builder

_LOCAL = "sliding_attention"


def _resolved(config: Mapping[str, Any]) -> Any:
    """With its defaults, and the same names whichever version of transformers saved it."""
    from transformers import ModernBertConfig

    return ModernBertConfig.from_dict(dict(config))


def supports_modernbert(config: Mapping[str, Any]) -> bool:
    known = _resolved(config)
    return (
        known.hidden_activation == "gelu"
        and known.classifier_activation in ("gelu", "silu")
        and all(known.rope_parameters[kind]["rope_type"] == "default" for kind in known.layer_types)
    )


def modernbert_classifier(g: Builder, config: Mapping[str, Any]) -> str:
    return _ModernBert(g, _resolved(config)).logits()


class _ModernBert:
    def __init__(self, g: Builder, config: Any) -> None:
        self._g, self._config = g, config
        self._rotations = {kind: self._rotation(kind) for kind in sorted(set(config.layer_types))}
        places = g.op("Range", 0, g.op("Squeeze", g.length()), 1)
        distance = g.op("Abs", g.op("Sub", places, g.op("Unsqueeze", places, [1])))
        too_far = g.op("Greater", distance, config.sliding_window)
        penalty = g.op("Where", too_far, np.array(-1e30, np.float32), np.array(0, np.float32))
        self._local = g.op("Unsqueeze", penalty, [0, 1])

    def logits(self) -> str:
        g, config = self._g, self._config
        by_mean = config.classifier_pooling == "mean"
        x = g.op("Gather", g.weight("model.embeddings.tok_embeddings.weight"), INPUT)
        x = self._norm(x, "model.embeddings.norm")
        for number, kind in enumerate(config.layer_types):
            layer = f"model.layers.{number}"
            first_only = not by_mean and number == config.num_hidden_layers - 1
            normed = self._norm(x, f"{layer}.attn_norm") if number else x
            attended = self._attend(normed, f"{layer}.attn", kind, first_only)
            x = g.op("Sum", g.first_row(x) if first_only else x, attended)
            x = g.op("Sum", x, self._gated(self._norm(x, f"{layer}.mlp_norm"), f"{layer}.mlp"))
        x = self._norm(x, "model.final_norm")
        pooled = g.op("ReduceMean", x, axes=[1]) if by_mean else x
        (x,) = self._linear(pooled, "head.dense", config.classifier_bias)
        is_gelu = config.classifier_activation == "gelu"
        x = g.op("Gelu", x) if is_gelu else g.op("Mul", x, g.op("Sigmoid", x))
        return g.linear(self._norm(x, "head.norm"), "classifier")

    def _attend(self, x: str, layer: str, kind: str, first_only: bool) -> str:
        g, config = self._g, self._config
        heads = config.num_attention_heads
        query, key, value = self._linear(x, f"{layer}.Wqkv", config.attention_bias, parts=3)
        query, key = (
            g.op("RotaryEmbedding", each, [0], *self._rotations[kind], num_heads=heads)
            for each in (g.first_row(query) if first_only else query, key)
        )
        local = g.op("Slice", self._local, [0], [1], [2]) if first_only else self._local
        penalty = ("", "", local) if kind == _LOCAL else ()
        mixed = g.op("MultiHeadAttention", query, key, value, *penalty, num_heads=heads)
        return self._linear(mixed, f"{layer}.Wo", config.attention_bias)[0]

    def _gated(self, x: str, layer: str) -> str:
        g, has_bias = self._g, self._config.mlp_bias
        signal, gate = self._linear(x, f"{layer}.Wi", has_bias, parts=2)
        return self._linear(g.op("Mul", g.op("Gelu", signal), gate), f"{layer}.Wo", has_bias)[0]

    def _linear(self, x: str, layer: str, has_bias: bool, parts: int = 1) -> list[str]:
        """A layer that holds several projections is parted here, and not on every run."""
        g = self._g
        products = [g.op("MatMul", x, w.T) for w in np.split(g.weight(f"{layer}.weight"), parts)]
        if not has_bias:
            return products
        biases = np.split(g.weight(f"{layer}.bias"), parts)
        return [g.op("Add", *pair) for pair in zip(products, biases, strict=True)]

    def _norm(self, x: str, norm: str) -> str:
        g, config = self._g, self._config
        weights = g.affine(norm) if config.norm_bias else [g.weight(f"{norm}.weight")]
        return g.op("LayerNormalization", x, *weights, epsilon=float(config.norm_eps))

    def _rotation(self, kind: str) -> tuple[str, str]:
        """The cosine and sine of every position's angles, rounded in fp32 as the original does."""
        config = self._config
        size = config.hidden_size // config.num_attention_heads
        powers = config.rope_parameters[kind]["rope_theta"] ** (np.arange(0, size, 2) / size)
        positions = np.arange(config.max_position_embeddings, dtype=np.float32)
        angles = np.outer(positions, 1 / powers.astype(np.float32))
        return self._g.constant(np.cos(angles)), self._g.constant(np.sin(angles))
