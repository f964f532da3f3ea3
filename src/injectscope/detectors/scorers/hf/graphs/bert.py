"""The graphs of the encoders: BERT and its near relatives, DeBERTa-v3 and ModernBERT."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from injectscope.detectors.scorers.hf.graphs.builder import INPUT, Array, Builder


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
