"""Bytes and numbers inside kernels, for every parser of ours."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from shardfm.core.jit import inlined
from shardfm.core.simd import spread

TAB, NEWLINE, RETURN, SPACE, QUOTE, HASH, PLUS, MINUS, POINT, ZERO, COLON = b'\t\n\r "#+-.0:'
SPAN = 64  # bytes in one `places_of`
_LOWER_E = ord("e")
_POWERS = 10.0 ** np.arange(309)
_TEN = np.uint64(10)
_TENTH_OF_MAX = np.uint64((2**64 - 1) // 10)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(data, [values[1]])


@intrinsic
def find(_: Any, text: Any, start: Any, stop: Any, byte: Any) -> Any:
    """The position of `byte` in text[start:stop], or `stop`. Needs start <= stop <= len(text)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, start, stop, byte = values
        pointer, size = cgutils.voidptr_t, start.type
        kind = ir.FunctionType(pointer, [pointer, byte.type, size])
        memchr = cgutils.get_or_insert_function(builder.module, kind, "memchr")
        first = _address(context, builder, signature, values)
        found = builder.call(memchr, [first, byte, builder.sub(stop, start)])
        distance = builder.sub(builder.ptrtoint(found, size), builder.ptrtoint(first, size))
        return builder.select(cgutils.is_null(builder, found), stop, builder.add(start, distance))

    return types.intp(text, types.intp, types.intp, types.int32), generate


@intrinsic
def load_word(_: Any, text: Any, start: Any) -> Any:
    """Eight bytes, the first in the lowest bits. They must lie within `text`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = _address(context, builder, signature, values)
        return builder.load(builder.bitcast(first, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(text, types.intp), generate


@intrinsic
def places_of(_: Any, text: Any, start: Any, byte: Any) -> Any:
    """A bit for each of 64 bytes, set where it is `byte`. They must lie within `text`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), SPAN)
        first = builder.bitcast(_address(context, builder, signature, values), vector.as_pointer())
        wanted = spread(builder, values[2], SPAN)
        equal = builder.icmp_unsigned("==", builder.load(first, align=1), wanted)
        return builder.bitcast(equal, ir.IntType(SPAN))

    return types.uint64(text, types.intp, types.uint8), generate


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.intp(types.uint64), generate


@inlined
def byte_at(text: np.ndarray, position: int) -> int:
    return text[np.uint64(position)]  # Unsigned, so numba does not test for a negative index.


@inlined
def word_at(text: np.ndarray, start: int) -> np.uint64:
    """`load_word`, with zeros past the end of `text`."""
    if start + 8 <= len(text):
        return load_word(text, start)
    word = np.uint64(0)
    for position in range(len(text) - 1, start - 1, -1):
        word = word << np.uint64(8) | np.uint64(byte_at(text, position))
    return word


@inlined
def leading_digits(word: np.uint64) -> int:
    """How many of a word's bytes, from the first, are decimal digits."""
    digits = word ^ np.uint64(0x3030303030303030)
    others = (digits + np.uint64(0x7676767676767676) | digits) & np.uint64(0x8080808080808080)
    return trailing_zeros(others) >> 3


@inlined
def _value_of(word: np.uint64, digits: int) -> np.uint64:
    """The number in a word's first 1 to 8 bytes: pairs, then fours, then all eight."""
    word = (word & np.uint64(0x0F0F0F0F0F0F0F0F)) << np.uint64(64 - 8 * digits)
    word = (word * _TEN + (word >> np.uint64(8))) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100) + (word >> np.uint64(16))) & np.uint64(0x0000FFFF0000FFFF)
    return (word * np.uint64(10000) + (word >> np.uint64(32))) & np.uint64(0xFFFFFFFF)


@inlined
def short_whole(text: np.ndarray, start: int) -> tuple[np.uint64, int]:
    """The number in the digits that `load_word` sees at `start`, if any, and their count."""
    word = load_word(text, start)
    digits = leading_digits(word)
    return _value_of(word, max(digits, 1)), digits


@inlined
def read_whole(text: np.ndarray, start: int, stop: int) -> tuple[np.uint64, int]:
    """The uint64 at `start` and where it ends; `start` again if there is none or it overflows."""
    word = word_at(text, start)
    digits = min(leading_digits(word), stop - start)
    if digits <= 0:
        return np.uint64(0), start
    number, end = _value_of(word, digits), start + digits
    if digits == 8:
        while end < stop and ZERO <= byte_at(text, end) <= ZERO + 9:
            digit = np.uint64(byte_at(text, end) - ZERO)
            if number > _TENTH_OF_MAX or number * _TEN + digit < digit:
                return np.uint64(0), start
            number, end = number * _TEN + digit, end + 1
    return number, end


@inlined
def _read_sign(text: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    if start < stop and byte_at(text, start) == MINUS:
        return -1, start + 1
    return 1, start + (start < stop and byte_at(text, start) == PLUS)


@inlined
def read_real(text: np.ndarray, start: int, stop: int, point: int) -> tuple[float, int]:
    """The decimal number at `start` and where it ends; `start` again if there is none."""
    sign, end = _read_sign(text, start, stop)
    mantissa, exponent, digits, fractional = 0, 0, 0, False
    while end < stop:
        byte = byte_at(text, end)
        if ZERO <= byte <= ZERO + 9:
            digits += 1
            if mantissa < 10**17:
                mantissa = mantissa * 10 + (byte - ZERO)
                exponent -= fractional
            else:
                exponent += not fractional
        elif byte == point and not fractional:
            fractional = True
        else:
            break
        end += 1
    if digits == 0:
        return 0.0, start
    if end < stop and byte_at(text, end) | 32 == _LOWER_E:
        direction, first = _read_sign(text, end + 1, stop)
        size, end = read_whole(text, first, stop)
        if end == first:
            return 0.0, start
        exponent += direction * np.int64(min(size, np.uint64(10**9)))
    scale = _POWERS[min(abs(exponent), len(_POWERS) - 1)]
    return sign * (mantissa * scale if exponent >= 0 else mantissa / scale), end
