"""An ONNX graph under construction, whose matrices are stored in float32 or in int8."""

import contextlib
import os
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bertsmith import files

# ONNX Runtime's fused operations. They are named outright, since its search for patterns misses many.
_FUSED = {"DynamicQuantizeMatMul", "FastGelu", "Gelu", "MultiHeadAttention", "RotaryEmbedding"}
_GELUS = {"gelu": "FastGelu", "gelu_erf": "Gelu"}
_OPSETS, _IR_VERSION = {"": 17, "com.microsoft": 1}, 8
MOST_BYTES_INSIDE = 2_000_000_000  # A protobuf ends at 2 GiB.
_FEWEST_BYTES_OUTSIDE = 1024  # Shape inference reads small constants, and only inside the file.
# Without VNNI, x86 adds pairs of products in 16 bits. With 7-bit weights that cannot overflow.
_MATRIX_LEVELS, _TABLE_LEVELS = 63, 127


class Graph:
    """A tensor is known by its name. Anything else that is given as an input becomes a constant.

    With `in_float`, the tables and all the encoder's other matrices are quantised.
    """

    def __init__(self, weights: Mapping[str, np.ndarray], in_float: Container[str] | None = None) -> None:
        self.weights, self._in_float = weights, in_float
        self.products: dict[str, tuple[str, np.ndarray]] = {}  # The input and kernel of each of those.
        self._nodes: list[Any] = []
        self._constants: dict[str, np.ndarray] = {}
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def input(self, name: str) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"]))
        return name

    def output(self, name: str, tensor: str, shape: Sequence[str | int] | None = None) -> None:
        self._nodes.append(helper.make_node("Identity", [tensor], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def __call__(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operation, *inputs, **attributes)[0]

    def several(self, count: int, operation: str, *inputs: Any, **attributes: Any) -> list[str]:
        names = [f"{operation}_{len(self._nodes)}_{index}" for index in range(count)]
        domain = "com.microsoft" if operation in _FUSED else None
        tensors = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(operation, tensors, names, names[0], domain=domain, **attributes))
        return names

    def cast(self, tensor: str, dtype: type = np.float32) -> str:
        return self("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def activate(self, inputs: str, name: str) -> str:
        if name == "silu":
            return self("Mul", inputs, self("Sigmoid", inputs))
        return inputs if name == "linear" else self(_GELUS.get(name, name.title()), inputs)

    def look_up(self, table: np.ndarray, ids: str) -> str:
        if self._in_float is None:
            return self("Gather", table, ids)
        levels, scales = quantized(table, _TABLE_LEVELS, axis=1)
        return self("Mul", self.cast(self("Gather", levels, ids)), self("Gather", scales, ids))

    def affine(self, inputs: str, kernel: np.ndarray, bias: np.ndarray | None, name: str = "") -> str:
        """Only a matrix with a `name` may be quantised."""
        if name:
            self.products[name] = inputs, kernel
        if name and self._in_float is not None and name not in self._in_float:
            levels, scales = quantized(kernel, _MATRIX_LEVELS, axis=0)
            return self("DynamicQuantizeMatMul", inputs, levels, scales[0], "", "" if bias is None else bias)
        product = self("MatMul", inputs, kernel)
        return product if bias is None else self("Add", product, bias)

    def save(self, path: str) -> None:
        """A large model's weights go to `path`_data, where transformers.js looks for them."""
        files.remove(data_path := f"{path}_data")
        is_large = sum(value.nbytes for value in self._constants.values()) > MOST_BYTES_INSIDE
        tensors, offset = [], 0
        with files.atomic_write(data_path) if is_large else contextlib.nullcontext() as data:
            for name, value in self._constants.items():
                if not data or value.nbytes < _FEWEST_BYTES_OUTSIDE:
                    tensors.append(numpy_helper.from_array(value, name))
                    continue
                place = {"location": os.path.basename(data_path), "offset": offset, "length": value.nbytes}
                tensor = TensorProto(name=name, dims=value.shape, data_location=TensorProto.EXTERNAL)
                tensor.data_type = helper.np_dtype_to_tensor_dtype(value.dtype)
                for key, entry in place.items():
                    tensor.external_data.add(key=key, value=str(entry))
                tensors.append(tensor)
                offset += data.write(value.tobytes())
        graph = helper.make_graph(self._nodes, "encoder", self._inputs, self._outputs, tensors)
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="bertsmith"
        )
        with files.atomic_write(path) as file:
            file.write(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant_{len(self._constants)}"
        self._constants[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return name


def quantized(matrix: np.ndarray, levels: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers within ±`levels`, and a scale for each line along `axis`."""
    scales = np.maximum(np.abs(matrix).max(axis, keepdims=True), np.float32(1e-12)) / np.float32(levels)
    return np.rint(matrix / scales).astype(np.int8), scales


def int8_error(inputs: np.ndarray, kernel: np.ndarray) -> float:
    """The squared error of a quantised product, as a share of its variance. inputs [tokens, width]"""
    step = (max(inputs.max(), 0) - min(inputs.min(), 0)) / 255 or 1
    levels, scales = quantized(kernel, _MATRIX_LEVELS, axis=0)
    exact, rough = inputs @ kernel, (np.rint(inputs / step) * step) @ (levels * scales)
    return float(np.mean(np.square(rough - exact).mean(0) / (exact.var(0) + 1e-12)))
