"""DeBERTa-v3, with its relative positions projected once, when the graph is written."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from injectscope.detectors.scorers.hf.graphs.bert import LayerNames, encoder
from injectscope.detectors.scorers.hf.graphs.builder import INPUT, Array, Builder

_NAMES = LayerNames(*(f"attention.self.{name}_proj" for name in ("query", "key", "value")))


def deberta_classifier(g: Builder, config: Mapping[str, Any]) -> str:
    epsilon = float(config.get("layer_norm_eps", 1e-7))
    x = g.op("Gather", g.weight("deberta.embeddings.word_embeddings.weight"), INPUT)
    if config.get("position_biased_input", True):
        positions = g.weight("deberta.embeddings.position_embeddings.weight")
        x = g.op("Add", x, g.op("Slice", positions, [0], g.length(), [0]))
    if config.get("type_vocab_size", 0) > 0:
        x = g.op("Add", x, g.weight("deberta.embeddings.token_type_embeddings.weight")[0])
    x = g.normalise(x, "deberta.embeddings.LayerNorm", epsilon)
    layers = [
        _NAMES.under(f"deberta.encoder.layer.{n}") for n in range(config["num_hidden_layers"])
    ]
    pooled = encoder(g, x, layers, _Disentangled(g, config, epsilon), epsilon)
    return g.linear(g.expand(pooled, "pooler.dense"), "classifier")


class _Disentangled:
    """Attention whose score for tokens i and j is q_i k_j + q_i K[b] + k_j Q[b].

    b is the bucket of i - j. A window of n tokens meets only the buckets of distances under n, so
    only those columns of K and Q are multiplied.
    """

    def __init__(self, g: Builder, config: Mapping[str, Any], epsilon: float) -> None:
        self._g, self._heads = g, config["num_attention_heads"]
        self._relative = g.weight("deberta.encoder.rel_embeddings.weight").astype(np.float64)
        if "layer_norm" in config.get("norm_rel_ebd", "none").lower():
            scale, shift = g.affine("deberta.encoder.LayerNorm")
            centred = self._relative - self._relative.mean(-1, keepdims=True)
            self._relative = (
                centred / np.sqrt(centred.var(-1, keepdims=True) + epsilon) * scale + shift
            )
        length = g.length()
        square = g.op("Slice", _buckets(config), [0, 0], g.op("Concat", length, length, axis=0))
        lowest = g.op("ReduceMin", square, keepdims=0)
        highest = g.op("Add", g.op("ReduceMax", square, keepdims=0), np.array(1, np.int32))
        self._span = [g.op("Cast", g.op("Unsqueeze", end, [0]), to=7) for end in (lowest, highest)]
        shape = g.op("Concat", g.op("Shape", INPUT, end=1), [1, 1], axis=0)
        used = g.op("Sub", square, lowest)
        self._by_query = g.op("Expand", used, shape)
        self._by_key = g.op("Expand", g.op("Transpose", used), shape)

    def __call__(self, x: str, names: LayerNames, last: bool) -> str:
        g = self._g
        (query_weight, query_bias), key = g.affine(names.query), g.affine(names.key)
        size = len(query_bias) // self._heads
        scaled = query_weight / math.sqrt(3 * size), query_bias / math.sqrt(3 * size)
        asking = g.first_row(x) if last else x
        queries = g.op("Add", g.op("MatMul", asking, scaled[0].T), scaled[1])
        projected = queries, g.linear(x, names.key), g.linear(x, names.value)
        tables = [(self._relative @ w.T + bias).T.astype(np.float32) for w, bias in (key, scaled)]
        by_query = g.first_row(self._by_query) if last else self._by_query
        by_key = g.op("Slice", self._by_key, [0], [1], [2]) if last else self._by_key
        mixed = []
        # One head's scores fit the processor's cache, and those of all heads at once do not.
        for start in range(0, len(query_bias), size):
            query, keys, values = (
                g.op("Slice", p, [start], [start + size], [2]) for p in projected
            )
            of_keys, of_queries = (table[start : start + size] for table in tables)
            scores = g.op(
                "Sum",
                g.op("MatMul", query, g.op("Transpose", keys, perm=[0, 2, 1])),
                self._against(query, of_keys, by_query),
                g.op("Transpose", self._against(keys, of_queries, by_key), perm=[0, 2, 1]),
            )
            mixed.append(g.op("MatMul", g.op("Softmax", scores, axis=-1), values))
        return g.op("Concat", *mixed, axis=2)

    def _against(self, content: str, table: Array, buckets: str) -> str:
        g = self._g
        every_bucket = g.op("MatMul", content, g.op("Slice", table, *self._span, [1]))
        return g.op("GatherElements", every_bucket, buckets, axis=2)


def _buckets(config: Mapping[str, Any]) -> Array:
    """The bucket of each pair of positions: exact nearby, and logarithmic further off."""
    span, positions = config["position_buckets"], config.get("max_position_embeddings", 512)
    reach = config.get("max_relative_positions", -1)
    reach, near = reach if reach > 0 else positions, span // 2
    distance = np.subtract.outer(np.arange(positions), np.arange(positions))
    size = np.maximum(np.abs(distance), near).astype(np.float32)  # The original rounds in fp32.
    far = np.ceil(np.log(size / near) / np.log(np.float32((reach - 1) / near)) * (near - 1)) + near
    bucket = np.where(np.abs(distance) <= near, distance, far * np.sign(distance))
    return np.asarray(np.clip(bucket + span, 0, 2 * span - 1), np.int32)
