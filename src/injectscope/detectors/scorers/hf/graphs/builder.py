"""Writing an ONNX graph from a model's weights."""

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
