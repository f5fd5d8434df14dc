"""Which column of a table a key came from, as far as the key itself can tell.

A model does not record it. But the key of a whole number, or of up to eight bytes of text, can be
undone (`core/features/cell_text.py`): with the right column's salt that gives a plausible cell, and
with any other, noise. Longer text and crosses leave no such trace.
"""

import math
import string

import numpy as np

from shardfm.core.features import cell_text, cells
from shardfm.core.features.spec import NUMERIC_ROLES, Schema
from shardfm.core.jit import kernel
from shardfm.core.keys import KEY_SPACE
from shardfm.core.unmixing import unmix

UNPLACED = -1

_BYTES = 8
_LOWER, _UPPER, _DIGITS = string.ascii_lowercase, string.ascii_uppercase, string.digits
_WORD = _LOWER + _UPPER + _DIGITS + " _-."
# What plausible cells look like: the characters of their first bytes, and those of the rest.
_PATTERNS = (
    (_DIGITS + "abcdef",),
    (_DIGITS + "ABCDEF",),
    (_LOWER + _UPPER, _WORD, _DIGITS),
    (_LOWER + _UPPER, _LOWER + " _"),
    (_LOWER + _DIGITS + "_-.",),
    (_WORD,),
    (string.printable,),
    (bytes(range(256)).decode("latin-1"),),
)
# A form of cell counts only if noise is expected to give fewer keys of that form than this.
_STRAYS = 0.005


class KeyColumns:
    def __init__(self, schema: Schema, keys: int) -> None:
        """The more `keys` there are, the less plausible a cell may be."""
        self._most = KEY_SPACE * _STRAYS / max(keys, 1)
        self._salts = np.array([cells.salt_for(c.name) for c in schema.columns], np.uint64)
        self._textual = np.array([column.role not in NUMERIC_ROLES for column in schema.columns])
        self._allowed = np.zeros((_BYTES, 256), np.uint8)  # a bit for each pattern
        self._sizes = np.empty((_BYTES, len(_PATTERNS)))  # the cells of each length and pattern
        for number, pattern in enumerate(_PATTERNS):
            alphabets = [*pattern, *[pattern[-1]] * _BYTES][:_BYTES]
            for place, alphabet in enumerate(alphabets):
                self._allowed[place, list(map(ord, alphabet))] |= 1 << number
                self._sizes[place, number] = math.prod(map(len, alphabets[: place + 1]))

    def __call__(self, keys: np.ndarray) -> np.ndarray:
        columns = np.full(len(keys), UNPLACED, np.int32)
        patterns = self._allowed, self._sizes
        _read(unmix(keys), self._salts, self._textual, *patterns, self._most, columns)
        return columns


@kernel
def _read(
    words: np.ndarray,
    salts: np.ndarray,
    textual: np.ndarray,
    allowed: np.ndarray,
    sizes: np.ndarray,
    most: float,
    columns: np.ndarray,
) -> None:
    """Of several readings, the one that belongs to the smallest set of cells wins."""
    for at in range(len(words)):
        best = most
        for column in range(len(salts)):
            plain = words[at] ^ salts[column]
            size = np.float64(min(plain, plain ^ cell_text.NEGATIVE_SALT))
            if plain == cell_text.MISSING_SALT:
                size = np.float64(0)
            for last in range(_BYTES if textual[column] else 0):
                text = plain ^ cell_text.TEXT_SALT * np.uint64(last + 1)
                if text >> np.uint64(8 * last) > np.uint64(255):
                    continue
                fits = np.uint8(255)
                for place in range(last + 1):
                    fits &= allowed[place, text >> np.uint64(8 * place) & np.uint64(255)]
                for pattern in range(sizes.shape[1] if fits else 0):
                    if fits >> pattern & 1:
                        size = min(size, sizes[last, pattern])
            if size < best:
                best, columns[at] = size, column
