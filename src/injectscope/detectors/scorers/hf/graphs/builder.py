"""Writing an ONNX graph from a model's weights, and its int8 form.

The int8 form is our own, since a few tokens have activations far larger than the rest. ONNX
Runtime's quantiser gives a whole batch one scale, which rounds the others away and makes a score
depend on the batch it was in.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from safetensors.numpy import load_file

from injectscope.core.errors import UnavailableError

Array = NDArray[Any]
INPUT = "input_ids"
_FUSED = ("BiasGelu", "Gelu", "MultiHeadAttention", "RotaryEmbedding")
FUSED_DOMAIN = "com.microsoft"


class Builder:
    def __init__(self, files: Sequence[Path]) -> None:
        self._weights = {name: w for file in files for name, w in load_file(file).items()}
        opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid(FUSED_DOMAIN, 1)]
        self._model = onnx.ModelProto(ir_version=8, opset_import=opsets)
        self._graph = self._model.graph

    def weight(self, name: str) -> Array:
        older = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        if (found := self._weights.get(name, self._weights.get(older))) is None:
            raise UnavailableError(f"it is not a trained classifier: its weights lack {name}.")
        return found.astype(np.float32, copy=False)

    def affine(self, name: str) -> tuple[Array, Array]:
        return self.weight(f"{name}.weight"), self.weight(f"{name}.bias")

    def op(self, kind: str, *inputs: str | Array | list[int] | int, **attributes: Any) -> str:
        """Arrays and whole numbers among the inputs become constants."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"{kind}_{len(self._graph.node)}"
        domain = FUSED_DOMAIN if kind in _FUSED else ""
        node = onnx.helper.make_node(kind, names, [output], output, domain=domain, **attributes)
        self._graph.node.append(node)
        return output

    def constant(self, value: Array | list[int] | int) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        self._graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def product(self, x: str, layer: str) -> str:
        """A linear layer without its bias, which a fused operator adds."""
        return self.op("MatMul", x, self.weight(f"{layer}.weight").T)

    def linear(self, x: str, layer: str) -> str:
        return self.op("Add", self.product(x, layer), self.weight(f"{layer}.bias"))

    def normalise(self, x: str, norm: str, epsilon: float) -> str:
        return self.op("LayerNormalization", x, *self.affine(norm), epsilon=epsilon)

    def residual(self, x: str, skip: str, layer: str, norm: str, epsilon: float) -> str:
        # Sum, not Add, which ONNX Runtime would fuse into an operator that is slower on a CPU.
        return self.normalise(self.op("Sum", self.linear(x, layer), skip), norm, epsilon)

    def expand(self, x: str, layer: str) -> str:
        return self.op("BiasGelu", self.product(x, layer), self.weight(f"{layer}.bias"))

    def first_row(self, x: str) -> str:
        return self.op("Slice", x, [0], [1], [1])

    def length(self) -> str:
        return self.op("Shape", INPUT, start=1, end=2)

    def save(self, logits: str, path: Path) -> None:
        """`logits` has one row a window, on its middle axis."""
        output, info = self.op("Squeeze", logits, [1]), onnx.helper.make_tensor_value_info
        self._graph.name = "classifier"
        self._graph.input.append(info(INPUT, onnx.TensorProto.INT64, ["windows", "tokens"]))
        self._graph.output.append(info(output, onnx.TensorProto.FLOAT, ["windows", "classes"]))
        path.write_bytes(self._model.SerializeToString())


_STEPS = 127
_FEWEST_COLUMNS = 16
"""A narrower product, such as the classifier's own, costs nothing in fp32."""
_TINY = np.array(1e-30, np.float32)
_AXES_BECAME_AN_INPUT = 18


def write_int8(source: Path, path: Path) -> None:
    model = onnx.load(source)
    versions = {opset.domain: opset.version for opset in model.opset_import}
    if FUSED_DOMAIN not in versions:
        model.opset_import.append(onnx.helper.make_opsetid(FUSED_DOMAIN, 1))
    graph, rewriter = model.graph, _Rewriter(versions.get("", 0))
    weights = {weight.name: weight for weight in graph.initializer}
    for node in graph.node:
        weight = weights.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight and len(weight.dims) == 2 and weight.dims[1] >= _FEWEST_COLUMNS:
            rewriter.product(node.input[0], onnx.numpy_helper.to_array(weight), node.output[0])
        else:
            rewriter.graph.node.append(node)
    used = {name for node in rewriter.graph.node for name in node.input}
    for at in reversed(range(len(graph.initializer))):
        if len(graph.initializer[at].dims) == 2 and graph.initializer[at].name not in used:
            del graph.initializer[at]
    del graph.node[:]
    graph.MergeFrom(rewriter.graph)
    path.write_bytes(model.SerializeToString())


class _Rewriter:
    def __init__(self, opset: int) -> None:
        self.graph, self._opset = onnx.GraphProto(), opset
        self._step = self._constant(np.array(1 / _STEPS, np.float32))
        self._zero = self._constant(np.array(128, np.uint8))
        self._rounded: dict[str, tuple[str, str]] = {}

    def product(self, x: str, weight: Array, output: str) -> None:
        if x not in self._rounded:
            self._rounded[x] = self._round(x)
        rows, largest = self._rounded[x]
        scales = np.maximum(np.abs(weight).max(axis=0), _TINY) / _STEPS
        columns, zeros = np.round(weight / scales).astype(np.int8), np.zeros(len(scales), np.int8)
        inputs = rows, columns, self._step, scales, self._zero, zeros
        product = self._op("MatMulIntegerToFloat", *inputs, domain=FUSED_DOMAIN)
        self.graph.node.append(onnx.helper.make_node("Mul", [product, largest], [output]))

    def _round(self, x: str) -> tuple[str, str]:
        """Each row in 8 bits, and its largest size."""
        if self._opset < _AXES_BECAME_AN_INPUT:
            largest = self._op("ReduceMax", self._op("Abs", x), axes=[-1])
        else:
            largest = self._op("ReduceMax", self._op("Abs", x), np.array([-1], np.int64))
        largest = self._op("Max", largest, _TINY)
        scaled = self._op("Div", x, largest)
        return self._op("QuantizeLinear", scaled, self._step, self._zero), largest

    def _op(self, kind: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"int8_{kind}_{len(self.graph.node)}"
        self.graph.node.append(onnx.helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: Array) -> str:
        name = f"int8_constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
        return name
