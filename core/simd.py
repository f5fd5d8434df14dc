"""Sixteen float32 lanes as one value inside numba kernels.

Embeddings are too short for LLVM's loop vectoriser, whose set-up costs more than the row.
Lanes take `+ - * /` with each other and with float32, and the functions below. LLVM maps
them to whatever vector unit the CPU has. Each sum has a fixed order, so results repeat.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from shardfm.core.jit import inlined

LANES = 16
_STREAM_BYTES = 2048

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR, _INDICES = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT32, LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _LanesType()


def _call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    signature = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def spread(builder: Any, value: Any, count: int = LANES) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    vector = ir.VectorType(value.type, count)(ir.Undefined)
    first = builder.insert_element(vector, value, _INT32(0))
    return builder.shuffle_vector(first, vector, ir.VectorType(_INT32, count)(None))


def _address(context: Any, builder: Any, signature: Any, values: Any, dimensions: int) -> Any:
    """The address of array[i, ...], unchecked, from the first arguments of an intrinsic."""
    array_type, *index_types = signature.args[: 1 + dimensions]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, numba_type, types.intp)
        for value, numba_type in zip(values[1:], index_types, strict=False)
    ]
    index += [_INT64(0)] * (array_type.ndim - dimensions)
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _lanes_at(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any]:
    """The address of array[row, column], and a mask of the first `count` lanes."""
    address = _address(context, builder, signature, values, 2)
    count = builder.trunc(context.cast(builder, values[3], signature.args[3], types.intp), _INT32)
    mask = builder.icmp_signed("<", _INDICES(list(range(LANES))), spread(builder, count))
    return builder.bitcast(address, _VECTOR.as_pointer()), mask


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any, count: Any) -> Any:
    """array[row, column : column + min(count, LANES)], padded with zeros."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask = _lanes_at(context, builder, signature, values)
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return _call(builder, name, _VECTOR, address, _INT32(4), mask, _VECTOR(None))

    return _lanes(array, row, column, count), generate


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, count: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, mask = _lanes_at(context, builder, signature, values)
        name = f"llvm.masked.store.v{LANES}f32.p0"
        _call(builder, name, ir.VoidType(), values[4], address, _INT32(4), mask)

    return types.void(array, row, column, count, value), generate


@intrinsic(prefer_literal=True)
def transposed(_: Any, vectors: Any, size: Any, count: Any) -> Any:
    """The first `count` of `vectors` have as many cells of `size` lanes. Cell j of the result's
    vector i is cell i of their vector j. Both numbers must be constants."""
    cell, cells = size.literal_value, count.literal_value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, *others = cgutils.unpack_tuple(builder, values[0])[:cells]
        results = []
        for i in range(cells):
            picks = [(lane + i * cell) % LANES for lane in range(LANES)]
            result = builder.shuffle_vector(first, first, _INDICES(picks))
            for j, other in enumerate(others, 1):
                moved = LANES + (i - j) * cell
                picks = [lane + moved * (lane // cell == j) for lane in range(LANES)]
                result = builder.shuffle_vector(result, other, _INDICES(picks))
            results.append(result)
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(_lanes, cells)(vectors, size, count), generate


@intrinsic
def zeros(_: Any) -> Any:
    return _lanes(), lambda *_: _VECTOR(None)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, by halving."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        for step in (8, 4, 2, 1):
            partners = _INDICES([lane ^ step for lane in range(LANES)])
            vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, partners))
        return builder.extract_element(vector, _INT32(0))

    return types.float32(value), generate


def _prefetcher(to_write: int) -> Any:
    @intrinsic
    def fetch(_: Any, array: Any, row: Any, offset: Any) -> Any:
        """Start to fetch the cache line `offset` bytes into array[row]. Any address is safe."""

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            start = _address(context, builder, signature, values, 1)
            byte = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [values[2]])
            hints = _INT32(to_write), _INT32(3), _INT32(1)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), byte, *hints)

        return types.void(array, row, types.intp), generate

    return fetch


prefetch = _prefetcher(to_write=0)
claim = _prefetcher(to_write=1)  # It also takes the line from other cores that have read it.


@inlined
def rows_ahead(width: int) -> int:
    """How far ahead to prefetch rows of this width: enough to hide a miss and stay in cache."""
    return min(max(4, 1024 // width), 48)


@inlined
def stream(array: Any, row: int, column: int) -> None:
    """Prefetch for a loop that goes through `array` in order. CPUs do not for masked accesses."""
    prefetch(array, row, 4 * column + _STREAM_BYTES)


def _elementwise(function: Any, arity: int, emit: Callable[..., Any], *, scalars: bool) -> None:
    """Let `function` take any mix of lanes and float32; with `scalars`, float32 alone too."""

    def result(*arguments: Any) -> Any:
        if not all(argument in (_lanes, types.float32) for argument in arguments):
            return None
        return _lanes if _lanes in arguments else types.float32 if scalars else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if signature.return_type == _lanes:
            values = [spread(builder, value) for value in values]
        return emit(builder, *values)

    # numba reads the number of arguments from the typer's signature.
    typers = [lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c)]
    type_callable(function)(lambda _: typers[arity - 1])
    for mix in range(0 if scalars else 1, 2**arity):
        arguments = [_LanesType if mix >> i & 1 else types.float32 for i in range(arity)]
        lower_builtin(function, *arguments)(generate)


for _name in ("add", "sub", "mul", "truediv"):
    _emit = getattr(ir.IRBuilder, "f" + _name.removeprefix("true"))
    _elementwise(getattr(operator, _name), 2, _emit, scalars=False)
    _elementwise(getattr(operator, "i" + _name), 2, _emit, scalars=False)


def _builtin(arity: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn a function that emits instructions into a name that kernels can call."""

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        _elementwise(emit, arity, emit, scalars=True)
        return emit

    return register


def _llvm_math(builder: Any, name: str, *values: Any) -> Any:
    suffix = f"v{LANES}f32" if values[0].type == _VECTOR else "f32"
    return _call(builder, f"llvm.{name}.{suffix}", values[0].type, *values)


@_builtin(1)
def sqrt(builder: Any, value: Any) -> Any:
    return _llvm_math(builder, "sqrt", value)


@_builtin(2)
def copysign(builder: Any, size: Any, sign: Any) -> Any:
    return _llvm_math(builder, "copysign", size, sign)


@_builtin(2)
def shrink(builder: Any, value: Any, amount: Any) -> Any:
    """`value` moved towards zero by `amount`, and no further. NaN stays NaN."""
    size, zero = builder.fsub(_llvm_math(builder, "fabs", value), amount), value.type(None)
    moved = _llvm_math(builder, "copysign", size, value)
    return builder.select(builder.fcmp_ordered("<=", size, zero), zero, moved)


@_builtin(1)
def rectified(builder: Any, value: Any) -> Any:
    """max(value, 0). NaN stays NaN."""
    zero = value.type(None)
    return builder.select(builder.fcmp_ordered("<", value, zero), zero, value)


@_builtin(3)
def fused(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend, in one rounding where the CPU can."""
    return _llvm_math(builder, "fmuladd", left, right, addend)


@_builtin(3)
def if_zero(builder: Any, test: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("==", test, test.type(None)), then, otherwise)
