"""Building an ONNX graph one operator at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import pyarrow as pa
from onnx import TensorProto, helper, numpy_helper

# A tensor's name, or a constant: floats become float32, and whole numbers int64.
Operand = str | float | list[int] | np.ndarray | np.generic

_OPSET = 18
_ALIGNMENT = 1 << 16  # of tensors in a file of their own, so that runtimes can map them


class Graph:
    def __init__(self, outside: tuple[pa.NativeFile, str] | None) -> None:
        """`outside` is an open file for the large tensors, and its name."""
        self._outside = outside
        opsets = [helper.make_opsetid("", _OPSET)]
        self.model = onnx.ModelProto(
            ir_version=helper.find_min_ir_version_for(opsets),
            opset_import=opsets,
            producer_name="shardfm",
        )
        self._graph = self.model.graph
        self._graph.name = "shardfm"

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        name = f"{operator}{len(self._graph.node)}"
        inputs = [self.named(operand) for operand in operands]
        self._graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, np.float32 if type(operand) is float else None)
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def cast(self, tensor: str, dtype: type) -> str:
        return self("Cast", tensor, to=_type_of(dtype))

    def total(self, tensor: str, *axes: int) -> str:
        return self("ReduceSum", tensor, list(axes), keepdims=0)

    def input(self, name: str, dtype: type, length: str) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, _type_of(dtype), [length]))
        return name

    def output(self, name: str, tensor: str) -> None:
        self._graph.node.append(helper.make_node("Identity", [tensor], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows"]))

    def large(
        self, name: str, dtype: Any, shape: tuple[int, ...], chunks: Iterable[np.ndarray]
    ) -> str:
        tensor = self._graph.initializer.add(name=name, data_type=_type_of(dtype), dims=shape)
        if self._outside is None:
            tensor.raw_data = b"".join(chunk.tobytes() for chunk in chunks)
            return name
        file, location = self._outside
        file.write(bytes(-file.tell() % _ALIGNMENT))
        offset = file.tell()
        for chunk in chunks:
            file.write(chunk.tobytes())
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": location, "offset": offset, "length": file.tell() - offset}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        return name


def _type_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
