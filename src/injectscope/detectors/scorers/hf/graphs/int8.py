"""Any ONNX graph with its large products in int8: a scale for each token and for each column.

A few tokens have activations far larger than the rest. ONNX Runtime's own quantiser gives a whole
batch one scale, which rounds the others away and makes a score depend on the batch it was in.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from injectscope.detectors.scorers.hf.graphs.builder import FUSED_DOMAIN, Array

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
