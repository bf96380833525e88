"""An ONNX graph under construction, whose matrices are stored in float32 or in int8."""

import os
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bertsmith import files

DATA_SUFFIX = "_data"  # transformers.js looks for a large model's weights under the file's name and this.
MOST_BYTES_INSIDE = 2_000_000_000  # A protobuf ends at 2 GiB.
_FEWEST_BYTES_OUTSIDE = 1024  # Shape inference reads small constants, and only inside the file.

# These are ONNX Runtime's fused operations. We name them outright, since its search for patterns misses many.
_FUSED = {"DynamicQuantizeMatMul", "FastGelu", "Gelu", "MultiHeadAttention", "RotaryEmbedding"}
_FUSED_DOMAIN = "com.microsoft"
_OPSET_VERSIONS = {"": 17, _FUSED_DOMAIN: 1}
_IR_VERSION = 8
_ACTIVATIONS = {"gelu": "FastGelu", "gelu_erf": "Gelu", "relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh"}

# Without VNNI, x86 adds pairs of products in 16 bits. With 7-bit weights that cannot overflow.
_MATRIX_LEVELS = 63
_TABLE_LEVELS = 127


class Product(NamedTuple):
    """A matrix product that may be quantised."""

    inputs: str
    kernel: np.ndarray


class Graph:
    """A graph in which a tensor is known by its name. Any other input of an operation becomes a constant.

    With `in_float`, the tables are quantised, and so is every matrix that has a name which is not in it.
    """

    def __init__(self, weights: Mapping[str, np.ndarray], in_float: Container[str] | None = None) -> None:
        self.weights = weights
        self.products: dict[str, Product] = {}
        self._in_float = in_float
        self._nodes: list[Any] = []
        self._constants: dict[str, np.ndarray] = {}
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def input(self, name: str) -> str:
        """Declares an input of int64 [batch, length], and returns it."""
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"]))
        return name

    def output(self, name: str, tensor: str, shape: Sequence[str | int] | None = None) -> None:
        """Makes a float32 tensor an output of this name."""
        self._nodes.append(helper.make_node("Identity", [tensor], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def __call__(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        """Adds an operation that has one output, and returns that."""
        (output,) = self._add_node(operation, inputs, attributes, output_count=1)
        return output

    def split(self, tensor: str, count: int, *, axis: int) -> list[str]:
        """Cuts a tensor into this many equal parts."""
        return self._add_node("Split", [tensor], {"axis": axis}, output_count=count)

    def cast(self, tensor: str, dtype: type = np.float32) -> str:
        return self("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def activate(self, inputs: str, name: str) -> str:
        """Applies the activation that a config of ours calls so."""
        if name == "linear":
            return inputs
        if name == "silu":
            return self("Mul", inputs, self("Sigmoid", inputs))
        return self(_ACTIVATIONS[name], inputs)

    def look_up(self, table: np.ndarray, ids: str) -> str:
        """Returns the table's rows for the ids, in float32 however the table is stored."""
        if self._in_float is None:
            return self("Gather", table, ids)
        levels, scales = quantized(table, _TABLE_LEVELS, axis=1)
        return self("Mul", self.cast(self("Gather", levels, ids)), self("Gather", scales, ids))

    def affine(
        self, inputs: str, kernel: np.ndarray, bias: np.ndarray | None, name: str | None = None
    ) -> str:
        """Returns inputs × kernel + bias. Only a matrix with a `name` may be quantised."""
        if name is not None:
            self.products[name] = Product(inputs, kernel)
            if self._in_float is not None and name not in self._in_float:
                return self._affine_in_int8(inputs, kernel, bias)
        product = self("MatMul", inputs, kernel)
        return product if bias is None else self("Add", product, bias)

    def save(self, path: str) -> None:
        """Writes the graph. The weights of a large one go to a second file beside it."""
        data_path = path + DATA_SUFFIX
        files.remove(data_path)
        if sum(value.nbytes for value in self._constants.values()) > MOST_BYTES_INSIDE:
            tensors = self._write_external_data(data_path)
        else:
            tensors = [numpy_helper.from_array(value, name) for name, value in self._constants.items()]
        graph = helper.make_graph(self._nodes, "encoder", self._inputs, self._outputs, tensors)
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSET_VERSIONS.items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="bertsmith"
        )
        with files.atomic_write(path) as file:
            file.write(model.SerializeToString())

    def _affine_in_int8(self, inputs: str, kernel: np.ndarray, bias: np.ndarray | None) -> str:
        levels, scales = quantized(kernel, _MATRIX_LEVELS, axis=0)
        left_out = ""  # An empty name leaves out an optional input. The first such is the zero point.
        return self(
            "DynamicQuantizeMatMul", inputs, levels, scales[0], left_out, left_out if bias is None else bias
        )

    def _write_external_data(self, data_path: str) -> list[TensorProto]:
        """Writes the large constants to a file. Returns all constants, with the large ones as references."""
        tensors = []
        offset = 0
        with files.atomic_write(data_path) as file:
            for name, value in self._constants.items():
                if value.nbytes < _FEWEST_BYTES_OUTSIDE:
                    tensors.append(numpy_helper.from_array(value, name))
                    continue
                tensor = TensorProto(name=name, dims=value.shape, data_location=TensorProto.EXTERNAL)
                tensor.data_type = helper.np_dtype_to_tensor_dtype(value.dtype)
                tensor.external_data.add(key="location", value=os.path.basename(data_path))
                tensor.external_data.add(key="offset", value=str(offset))
                tensor.external_data.add(key="length", value=str(value.nbytes))
                tensors.append(tensor)
                file.write(value.tobytes())
                offset += value.nbytes
        return tensors

    def _add_node(
        self, operation: str, inputs: Sequence[Any], attributes: dict[str, Any], *, output_count: int
    ) -> list[str]:
        outputs = [f"{operation}_{len(self._nodes)}_{index}" for index in range(output_count)]
        domain = _FUSED_DOMAIN if operation in _FUSED else None
        tensors = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append(
            helper.make_node(operation, tensors, outputs, outputs[0], domain=domain, **attributes)
        )
        return outputs

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = f"constant_{len(self._constants)}"
        self._constants[name] = array
        return name


def quantized(matrix: np.ndarray, levels: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns whole numbers within ±`levels`, and the scale of each line of them along `axis`."""
    largest = np.maximum(np.abs(matrix).max(axis, keepdims=True), np.float32(1e-12))
    scales = largest / np.float32(levels)
    return np.rint(matrix / scales).astype(np.int8), scales


def int8_error(inputs: np.ndarray, kernel: np.ndarray) -> float:
    """Returns the squared error of a quantised product, as a share of its variance.

    The inputs are [tokens, width]. ONNX Runtime rounds them to 256 levels over a range that includes zero.
    """
    step = (max(inputs.max(), 0) - min(inputs.min(), 0)) / 255
    if step == 0:
        step = 1
    rounded_inputs = np.rint(inputs / step) * step
    levels, scales = quantized(kernel, _MATRIX_LEVELS, axis=0)

    exact = inputs @ kernel
    rounded = rounded_inputs @ (levels * scales)
    squared_errors = np.square(rounded - exact).mean(axis=0)  # [outputs]
    return float(np.mean(squared_errors / (exact.var(axis=0) + 1e-12)))
