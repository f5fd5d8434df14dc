"""Inputs of any length that need no disk: each row is a function of its number."""

from dataclasses import dataclass

import numpy as np

from shardfm.core.features.faults import Faults
from shardfm.core.jit import inlined, kernel
from shardfm.core.keys import mix, salt_of
from shardfm.core.rows import Rows
from shardfm.worker.input.source import Decoded

# A field has up to 2^bits ids: bucketed counts, then categories from flags to user ids.
_COUNTS = [6, 7, 7, 6, 8, 7, 7, 6, 7, 4, 5, 6, 6]
_CATEGORIES = [2, 2, 3, 4, 4, 5, 5, 7, 8, 9, 9, 11, 11, 12, 12, 13, 14, 14, 17, 17, 18]
ID_BITS = np.array([*_COUNTS, *_CATEGORIES, 21, 22, 23, 23, 23], np.uint64)
FIELDS = len(ID_BITS)
TEST_START = 1 << 38  # Test rows are numbered from here, far past any training row.

_ONE = np.uint64(1)
_SERIAL_MASK = np.uint64((1 << FIELDS) - 1)
_BYTE_DEVIATION = 73.9  # of a uniform byte
_BIAS, _LINEAR, _FACTOR = -1.4, 0.15 / _BYTE_DEVIATION, 0.14 / _BYTE_DEVIATION


@dataclass(frozen=True)
class ClickLog:
    """Long-tailed ids, and clicks from a planted FM of rank 4. No two rows have the same ids."""

    rows: int
    start: int = 0
    seed: int = 0

    def __len__(self) -> int:
        return self.rows

    def where(self, row: int) -> str:
        return f"generated row {self.start + row}"

    def read(self, first: int, count: int) -> Decoded:
        keys, labels = np.empty((count, FIELDS), np.uint64), np.empty(count, np.float32)
        self._fill(self.start + first, keys, labels)
        offsets = np.arange(0, keys.size + 1, FIELDS, dtype=np.uint32)
        return Decoded(Rows(offsets, keys.ravel(), labels), Faults(count))

    def _fill(self, first: int, keys: np.ndarray, labels: np.ndarray) -> None:
        _clicks(first, salt_of(self.seed), ID_BITS, keys, labels)


class FreshKeys(ClickLog):
    """No key occurs twice, which is the fastest way to fill a table."""

    def _fill(self, first: int, keys: np.ndarray, labels: np.ndarray) -> None:
        keys.flat = mix(np.arange(first * FIELDS, first * FIELDS + keys.size, dtype=np.uint64))
        labels[:] = keys[:, 0] % 4 == 0


@inlined
def _serial(number: np.uint64) -> np.uint64:
    """A one-to-one scramble of 39 bits. Each field's id ends in one of them, so rows differ."""
    for odd in (np.uint64(0x5851F42D4D), np.uint64(0x2545F4914F), np.uint64(0x6C8E9CF571)):
        number = number * odd & _SERIAL_MASK
        number ^= number >> np.uint64(19)
    return number


@inlined
def _rank(draw: np.uint64, bits: np.uint64) -> np.uint64:
    """Below 2^bits. Its length is drawn first, short ones more often: a power law."""
    share = draw >> np.uint64(48)
    length = bits * share * (np.uint64(3) * share + np.uint64(1 << 16)) >> np.uint64(34)
    return (_ONE << length) | (draw & ((_ONE << length) - _ONE))


@inlined
def _planted(key: np.uint64, byte: int) -> int:
    """A key's true weights are its own bytes."""
    return np.int64(key << np.uint64(56 - 8 * byte)) >> 56


@kernel
def _clicks(
    first: int, salt: np.uint64, id_bits: np.ndarray, keys: np.ndarray, labels: np.ndarray
) -> None:
    for row in range(len(labels)):
        number = np.uint64(first + row)
        serial, state = _serial(number), mix(number + salt)
        linear = squares = a = b = c = d = 0
        for position in range(len(id_bits)):
            field = np.uint64(position)
            rank = _rank(mix(state + field + _ONE), id_bits[position] - _ONE)
            key = mix(field << np.uint64(32) | rank << _ONE | serial >> field & _ONE)
            keys[row, position] = key
            p, q, r, s = _planted(key, 1), _planted(key, 2), _planted(key, 3), _planted(key, 4)
            linear += _planted(key, 0)
            squares += p * p + q * q + r * r + s * s
            a, b, c, d = a + p, b + q, c + r, d + s
        pairs = (a * a + b * b + c * c + d * d - squares) / 2
        score = _BIAS + _LINEAR * linear + _FACTOR**2 * pairs
        labels[row] = (state >> np.uint64(11)) * 2.0**-53 * (1 + np.exp(-score)) < 1
