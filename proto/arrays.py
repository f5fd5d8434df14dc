"""Arrays to and from the raw bytes that messages carry."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

_ALIGNMENT = 8


@functools.cache
def _little_type(dtype: np.dtype) -> np.dtype:
    return dtype.newbyteorder("<")


def _little(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, _little_type(array.dtype))


def to_bytes(array: np.ndarray) -> bytes:
    return _little(array).tobytes()


def from_bytes(content: bytes | memoryview, dtype: str, *shape: int) -> np.ndarray:
    """A read-only view of `content`. With a shape, the size must match it exactly."""
    array = np.frombuffer(content, dtype)
    if shape and array.size != math.prod(shape):
        raise ValueError(f"expected {math.prod(shape)} numbers, got {array.size}")
    return array.reshape(shape) if len(shape) > 1 else array


class Frame(NamedTuple):
    """A message, and the arrays after it. Inside it, protobuf would copy each five times."""

    message: Any
    arrays: dict[str, memoryview]

    @property
    def target(self) -> Any:
        return self.message.target


def write_frame(message: Any, arrays: Mapping[str, np.ndarray]) -> bytes:
    """`ps.proto` has the layout."""
    message.names[:], message.sizes[:] = arrays, [array.nbytes for array in arrays.values()]
    head = message.SerializeToString()
    parts: list[Any] = [len(head).to_bytes(_ALIGNMENT, "little"), head]
    size = len(head)
    for array in arrays.values():
        parts += bytes(-size % _ALIGNMENT), _little(array)
        size = array.nbytes
    return b"".join(parts)


def read_frame(kind: Any, content: bytes) -> Frame:
    view, arrays = memoryview(content), {}
    end = _ALIGNMENT + int.from_bytes(view[:_ALIGNMENT], "little")
    try:
        message = kind.FromString(content[_ALIGNMENT:end])
    except DecodeError as error:
        raise ValueError(error) from None
    for name, size in zip(message.names, message.sizes, strict=True):
        start = end + -end % _ALIGNMENT
        arrays[name], end = view[start : start + size], start + size
    if end != len(content):
        raise ValueError("the sizes of a frame's parts do not add up")
    return Frame(message, arrays)
