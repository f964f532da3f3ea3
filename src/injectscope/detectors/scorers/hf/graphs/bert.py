"""BERT, DistilBERT and RoBERTa, which differ here only in their names, embeddings and head."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from injectscope.detectors.scorers.hf.graphs.builder import INPUT, Builder


class LayerNames(NamedTuple):
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    mix: str = "attention.output.dense"
    mix_norm: str = "attention.output.LayerNorm"
    expand: str = "intermediate.dense"
    shrink: str = "output.dense"
    shrink_norm: str = "output.LayerNorm"

    def under(self, prefix: str) -> LayerNames:
        return LayerNames(*(f"{prefix}.{name}" for name in self))


_DISTILBERT = LayerNames(
    query="attention.q_lin",
    key="attention.k_lin",
    value="attention.v_lin",
    mix="attention.out_lin",
    mix_norm="sa_layer_norm",
    expand="ffn.lin1",
    shrink="ffn.lin2",
    shrink_norm="output_layer_norm",
)
Attention = Callable[[str, LayerNames, bool], str]
"""From the hidden states, a layer's names and whether it is the last, to the attended values."""


def encoder(g: Builder, x: str, layers: list[LayerNames], attend: Attention, epsilon: float) -> str:
    """The first token's final state."""
    for names in layers:
        last = names is layers[-1]
        skip = g.first_row(x) if last else x
        x = g.residual(attend(x, names, last), skip, names.mix, names.mix_norm, epsilon)
        x = g.residual(g.expand(x, names.expand), x, names.shrink, names.shrink_norm, epsilon)
    return x


def bert_classifier(g: Builder, config: Mapping[str, Any]) -> str:
    kind = config["model_type"].removeprefix("xlm-")
    epsilon = float(config.get("layer_norm_eps", 1e-12))
    if kind == "distilbert":
        heads, count = config["n_heads"], config["n_layers"]
        layers = [_DISTILBERT.under(f"{kind}.transformer.layer.{n}") for n in range(count)]
    else:
        heads, count = config["num_attention_heads"], config["num_hidden_layers"]
        layers = [LayerNames().under(f"{kind}.encoder.layer.{n}") for n in range(count)]

    def attend(x: str, names: LayerNames, last: bool) -> str:
        if last:
            return _attend_from_first_token(g, x, names, heads)
        # A key's bias adds the same to every score of a row, which softmax cancels.
        query, key = g.linear(x, names.query), g.product(x, names.key)
        return g.op("MultiHeadAttention", query, key, g.linear(x, names.value), num_heads=heads)

    x = g.normalise(_embed(g, kind, config), f"{kind}.embeddings.LayerNorm", epsilon)
    hidden, activation, output = {
        "distilbert": ("pre_classifier", "Relu", "classifier"),
        "bert": ("bert.pooler.dense", "Tanh", "classifier"),
        "roberta": ("classifier.dense", "Tanh", "classifier.out_proj"),
    }[kind]
    pooled = encoder(g, x, layers, attend, epsilon)
    return g.linear(g.op(activation, g.linear(pooled, hidden)), output)


def _embed(g: Builder, kind: str, config: Mapping[str, Any]) -> str:
    def table(name: str) -> Any:
        return g.weight(f"{kind}.embeddings.{name}_embeddings.weight")

    positions = table("position") + (0 if kind == "distilbert" else table("token_type")[0])
    if kind == "roberta":  # It numbers the tokens that are not padding, which a text can spell.
        padding = config.get("pad_token_id", 1)
        real = g.op("Cast", g.op("Not", g.op("Equal", INPUT, padding)), to=7)
        numbers = g.op("Add", g.op("Mul", g.op("CumSum", real, 1), real), padding)
        placed = g.op("Gather", positions, numbers)
    else:
        placed = g.op("Slice", positions, [0], g.length(), [0])
    return g.op("Add", g.op("Gather", table("word"), INPUT), placed)


def _attend_from_first_token(g: Builder, x: str, names: LayerNames, heads: int) -> str:
    """With one query, no token needs its key or value: both projections move to the query's side.

    The scores are x (Wk' q), and the result is Wv (p x), for each head.
    """
    key, (value, value_bias) = g.weight(f"{names.key}.weight"), g.affine(names.value)
    size, hidden = key.shape[0] // heads, key.shape[1]
    query = g.op("Reshape", g.linear(g.first_row(x), names.query), [0, heads, 1, size])
    pulled = g.op("MatMul", query, key.reshape(heads, size, hidden) / math.sqrt(size))
    scores = g.op("MatMul", g.op("Squeeze", pulled, [2]), g.op("Transpose", x, perm=[0, 2, 1]))
    mixed = g.op("Unsqueeze", g.op("MatMul", g.op("Softmax", scores, axis=-1), x), [2])
    values = g.op("MatMul", mixed, value.reshape(heads, size, hidden).transpose(0, 2, 1))
    return g.op("Add", g.op("Reshape", values, [0, 1, -1]), value_bias)
