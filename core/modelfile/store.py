"""The read-only store: a saved model, searched where it lies."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from shardfm.core import simd
from shardfm.core.imputation import Imputer
from shardfm.core.jit import inlined, kernel
from shardfm.core.memory import aligned_rows
from shardfm.core.modelfile.arrays import ArrayFile, damaged, map_array
from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.specs import BIAS, TableSpec
from shardfm.core.store import EPOCH_END, Weights

OpenArray = Callable[[ArrayFile], np.ndarray]

_ALIGNED_FROM = 256  # Fewer rows stay in cache, and aligning them takes longer than it saves.
_GUESSES = 4  # Each takes the square root of the distance that is left.
_WINDOW = 8  # keys around the last guess


class _SavedTable:
    def __init__(self, saved: SavedModel, spec: TableSpec, open_array: OpenArray) -> None:
        parts = [part for part in saved.manifest.parts if part.table == spec.name]
        parts = [part for part in parts if part.arrays["keys"].shape[0]]
        parts.sort(key=lambda part: part.first_key)
        self._width = spec.width
        self.weights = [open_array(part.arrays["weights"]) for part in parts]
        self._keys = [open_array(part.arrays["keys"]) for part in parts]
        self._halved = any(weights.dtype == np.float16 for weights in self.weights)
        for keys, weights in zip(self._keys, self.weights, strict=True):
            fits = keys.dtype == np.uint64 and weights.shape == (len(keys), spec.width)
            if not fits or weights.dtype != (np.float16 if self._halved else np.float32):
                raise damaged(saved.folder, f"has a part that does not fit the {spec.name} table")
        # By address, so that one call takes any number of parts. The lists keep them alive.
        self._parts = np.array(
            [
                (keys.ctypes.data, weights.ctypes.data, len(keys))
                for keys, weights in zip(self._keys, self.weights, strict=True)
            ],
            np.int64,
        ).reshape(-1, 3)

    def __reduce__(self) -> Any:
        raise TypeError("a store holds addresses, so it cannot be copied")

    def gather(self, keys: np.ndarray, places: np.ndarray) -> np.ndarray:
        shape = len(keys), self._width
        if self._halved:  # numba has no float16, so those are moved as bits.
            bits = np.empty(shape, np.uint16)
            _gather(self._parts, keys, places, bits)
            return bits.view(np.float16).astype(np.float32)
        rows = np.empty(shape, np.float32) if len(keys) < _ALIGNED_FROM else aligned_rows(*shape)
        _gather(self._parts, keys, places, rows)
        return rows


class SavedStore:
    def __init__(self, saved: SavedModel, open_array: OpenArray | None = None) -> None:
        """By default the model's files are mapped."""
        self._keyed: dict[str, _SavedTable] = {}
        self._dense: Weights = {}
        for spec in saved.manifest.tables:
            table = _SavedTable(saved, spec, open_array or partial(map_array, saved.folder))
            if spec.dense_rows:
                self._dense[spec.name] = np.concatenate(table.weights, dtype=np.float32)
            else:
                self._keyed[spec.name] = table
        self._dense[BIAS] += saved.manifest.score_offset
        profile = saved.manifest.profile
        # A proxy, so that the files are unmapped as soon as the store is dropped.
        self.imputer = Imputer(profile, weakref.proxy(self)) if profile else None

    def pull(self, keys: np.ndarray, step: int = EPOCH_END) -> Weights:
        keys = np.ascontiguousarray(keys, np.uint64)
        weights, places = self._dense.copy(), np.empty(len(keys), np.int64)
        for name, table in self._keyed.items():
            weights[name] = table.gather(keys, places)
        return weights


@inlined
def _first_from(keys: np.ndarray, low: int, high: int, key: np.uint64) -> int:
    """The first place in keys[low:high] that holds `key` or more, else `high`."""
    while low < high:
        middle = (low + high) >> 1
        if keys[np.uint64(middle)] < key:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _guess(place: int, found: np.uint64, key: np.uint64, density: float, last: int) -> Any:
    """Where `key` should be, given what is at `place`. Keys are halved to fit an int64."""
    gap = np.int64(key >> np.uint64(1)) - np.int64(found >> np.uint64(1))
    return np.int64(min(max(place + 0.5 + gap * density, 0.0), last))


@inlined
def _settle(known: np.ndarray, guess: int, key: np.uint64) -> Any:
    """Where `key` is, or -1. Strides double, so keys that are not uniform cost only a logarithm."""
    if len(known) >= _WINDOW:  # Counting takes no branch, and it is nearly always near.
        start, below = np.uint64(min(max(guess - _WINDOW // 2, 0), len(known) - _WINDOW)), 0
        for step in range(_WINDOW):
            below += known[start + np.uint64(step)] < key
        if 0 < below < _WINDOW:
            place = np.int64(start) + below
            return place if known[np.uint64(place)] == key else -1
    low, high, stride = guess, guess, 1
    while low > 0 and known[np.uint64(low)] > key:
        low, high, stride = max(low - stride, 0), low, 2 * stride
    while high < len(known) - 1 and known[np.uint64(high)] < key:
        low, high, stride = high, min(high + stride, len(known) - 1), 2 * stride
    place = _first_from(known, low, high, key)
    return place if known[np.uint64(place)] == key else -1


@inlined
def _gather_part(
    known: np.ndarray,
    weights: np.ndarray,
    keys: np.ndarray,
    first: int,
    places: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Copy a part's rows for the keys from `first` that are in its range. Returns where they end.

    Mixed keys are uniform, so a key's size tells nearly where it is. Each round of guesses goes
    over all the keys, which lets their cache misses overlap.
    """
    last, width = len(known) - 1, rows.shape[1]
    stop = _first_from(keys, first, len(keys), known[last])
    stop += stop < len(keys) and keys[stop] == known[last]
    density = last / (np.float64((known[last] - known[0]) >> np.uint64(1)) + 1)
    for at in range(np.uint64(first), np.uint64(stop)):
        places[at] = _guess(0, known[0], keys[at], density, last)
    for _ in range(_GUESSES - 1):
        for at in range(np.uint64(first), np.uint64(stop)):
            place = places[at]
            places[at] = _guess(place, known[np.uint64(place)], keys[at], density, last)
    for at in range(np.uint64(first), np.uint64(stop)):
        places[at] = _settle(known, places[at], keys[at])
        simd.prefetch(weights, max(places[at], 0), 0)
    for at in range(np.uint64(first), np.uint64(stop)):
        place = places[at]
        if width == 1:
            rows[at, 0] = weights[np.uint64(max(place, 0)), 0] if place >= 0 else 0
        elif rows.itemsize == 4:
            for column in range(0, width, simd.LANES):
                left = width - column
                own = simd.load(weights, max(place, 0), column, left if place >= 0 else 0)
                simd.store(rows, at, column, left, own)
        else:
            for column in range(width):
                rows[at, column] = weights[place, column] if place >= 0 else 0
    return stop


@intrinsic
def _array_at(_: Any, address: Any, rows: Any, like: Any) -> Any:
    """The array at an address: as `like` is, but with this many rows. `carray` needs refcounts."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(like)(context, builder, values[2])
        array.data = builder.inttoptr(values[0], array.data.type)
        array.shape = builder.insert_value(array.shape, values[1], 0)
        return array._getvalue()

    return like(types.int64, types.int64, like), generate


@kernel
def _gather(parts: np.ndarray, keys: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    if not len(keys):  # An empty array's strides mean nothing.
        return
    done = 0
    for part in range(len(parts)):
        count = parts[part, 2]
        known = _array_at(parts[part, 0], count, keys)
        weights = _array_at(parts[part, 1], count, rows)
        done = _gather_part(known, weights, keys, done, places, rows)
    for at in range(done, len(keys)):
        for column in range(rows.shape[1]):
            rows[at, column] = 0
