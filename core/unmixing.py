"""From a key back to its id."""

import numpy as np


def _unshift(words: np.ndarray, bits: int) -> np.ndarray:
    """Undo `x ^ (x >> bits)`, for 22 bits or more."""
    return words ^ (words >> np.uint64(bits)) ^ (words >> np.uint64(2 * bits))


def unmix(keys: np.ndarray) -> np.ndarray:
    """The inverse of `mix`."""
    keys = _unshift(keys, 31) * np.uint64(pow(0x94D049BB133111EB, -1, 2**64))
    keys = _unshift(keys, 27) * np.uint64(pow(0xBF58476D1CE4E5B9, -1, 2**64))
    return _unshift(keys, 30)
