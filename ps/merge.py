"""Adding up the pushes of one step, key by key, in the order given."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardfm.core import simd
from shardfm.core.jit import kernel
from shardfm.core.memory import aligned_rows
from shardfm.core.specs import EMBEDDING, LINEAR
from shardfm.core.store import Push
from shardfm.ps.index import KeyIndex, settle
from shardfm.ps.optimizers import Gradients

_MAX_COUNT = 2**32 - 1
_DUE = -2


class Sums(NamedTuple):
    """For rows of one table."""

    where: np.ndarray
    gradients: Gradients
    exposures: np.ndarray


class Merged:
    """A step's distinct keys, each at a place of its own."""

    def __init__(
        self, index: KeyIndex, pushes: Sequence[Push], step: int, count_keys: bool, admission: int
    ) -> None:
        self._pushes = [push for push in pushes if len(push.keys)]
        self._places = [index.guesses(push.keys) for push in self._pushes]
        room, distinct = sum(map(len, self._places)), 0
        numbers, vectors = np.empty((2, room), np.int32)
        touched = np.empty(room + 1, np.uint32)
        gradients, exposures = np.empty((2, room), np.float32)
        for push, places in zip(self._pushes, self._places, strict=True):
            index.reserve(len(push.keys))
            index.entries.used, distinct = _place(
                *index.parts,
                len(index),
                (step, int(count_keys), admission),
                (push.keys, push.counts, push.exposures, push.gradients[LINEAR]),
                places,
                (numbers, vectors, touched, exposures, gradients),
                distinct,
            )
        self.vectors = vectors[:distinct]  # negative for none
        self.touched = touched[:distinct]  # the step that had last touched each
        sums = Gradients(gradients[:distinct, None])
        self.linear = Sums(numbers[:distinct], sums, exposures[:distinct])

    def due(self) -> np.ndarray:
        """The entries that have now been seen often enough to get an embedding."""
        return self.linear.where.compress(self.vectors == _DUE)

    def embeddings(self) -> Sums:
        """For the keys that had one before this step. The others' read as zero, and stay so."""
        addends = [
            (
                push.gradients[EMBEDDING],
                places if push.embedded is None else places.take(push.embedded),
            )
            for push, places in zip(self._pushes, self._places, strict=True)
        ]
        last, last_places = addends.pop()
        if len(addends) > 1:
            addends = [self._added(addends)]
        first, first_places = addends[0] if addends else (last[:0], last_places[:0])
        room = len(self.vectors) + 1
        chosen, exposures = np.empty((3, room), np.int32), np.empty(room, np.float32)
        count = _pair_up(
            first_places, last_places, self.vectors, self.linear.exposures, chosen, exposures
        )
        return Sums(chosen[2, :count], Gradients(first, last, chosen[:2]), exposures[:count])

    def _added(self, addends: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        """Several pushes' gradients and their places, as if they had come in one."""
        room, count = int(np.count_nonzero(self.vectors >= 0)), 0
        sums, owners = aligned_rows(room, addends[0][0].shape[1]), np.empty(room + 1, np.int32)
        row_of = np.full(len(self.vectors), -1, np.int32)
        for gradients, places in addends:
            numbering = self.vectors, row_of, owners, np.empty(len(places), np.int32)
            count = _add_rows(gradients, places, *numbering, count, sums)
        return sums[:count], owners[:count]


@kernel
def _place(
    slots: np.ndarray,
    stretch: np.uint64,
    shift: np.uint64,
    entries: np.ndarray,
    used: int,
    rules: tuple[int, int, int],
    push: tuple[np.ndarray, ...],
    places: np.ndarray,
    merged: tuple[np.ndarray, ...],
    distinct: int,
) -> tuple[int, int]:
    """Find, add and count a push's keys, place them among the step's, and sum what is one wide.

    `places` comes with the index's guesses. It is one loop because fetching an entry costs more
    than all that is done to it.
    """
    step, count_keys, admission = rules
    keys, counts, weighted_counts, gradients = push
    numbers, vectors, touched, exposures, sums = merged
    exposures[distinct : distinct + len(keys)] = 0
    sums[distinct : distinct + len(keys)] = 0
    for position in range(len(keys)):
        number = settle(slots, stretch, shift, entries, keys, places, position, used)
        used += number == used
        entry, count = entries[np.uint64(number)], counts[position]
        first = entry["step"] != step
        place = np.uint32(entry["place"] + (distinct - entry["place"]) * first)
        touched[np.uint32(distinct)] = entry["step"]  # It stands only if this is the key's first.
        distinct += first
        entry["step"], entry["place"] = step, place
        entry["count"] = min(np.int64(entry["count"]) + count * count_keys, _MAX_COUNT)
        exposures[place] += weighted_counts[position] if len(weighted_counts) else np.float32(count)
        sums[place] += gradients[position, 0]
        due = (entry["vector"] < 0) & (entry["count"] >= admission)
        places[position], numbers[place] = place, number
        vectors[place] = _DUE if due else entry["vector"]
    return used, distinct


@kernel
def _add_rows(
    gradients: np.ndarray,
    places: np.ndarray,
    vectors: np.ndarray,
    row_of: np.ndarray,
    owners: np.ndarray,
    sources: np.ndarray,
    count: int,
    sums: np.ndarray,
) -> int:
    """Add the gradients of the places that have vectors to their rows of `sums`.

    `count` rows are in use, and the new count is returned. `places` is overwritten.
    """
    known, wanted, width = count, 0, gradients.shape[1]
    for source in range(len(places)):  # With no branch, as neither test can be predicted.
        place = np.uint32(places[source])
        has_vector = vectors[place] >= 0
        new = has_vector & (row_of[place] < 0)
        row_of[place] += (count + 1) * new
        owners[np.uint32(count)] = place
        sources[np.uint32(wanted)], places[np.uint32(wanted)] = source, row_of[place]
        count, wanted = count + new, wanted + has_vector
    ahead = simd.rows_ahead(width)
    for number in range(wanted):
        source, row, coming = sources[number], places[number], min(number + ahead, wanted - 1)
        for column in range(0, width, simd.LANES):
            simd.prefetch(sums, places[coming], 4 * column)
            simd.prefetch(gradients, sources[coming], 4 * column)
            left = width - column
            lanes = simd.load(sums, row, column, left * (row < known))
            lanes += simd.load(gradients, source, column, left)
            simd.store(sums, row, column, left, lanes)
    return count


@kernel
def _pair_up(
    first_places: np.ndarray,
    last_places: np.ndarray,
    vectors: np.ndarray,
    exposures: np.ndarray,
    chosen: np.ndarray,
    chosen_exposures: np.ndarray,
) -> int:
    """List the places that have a vector and a gradient: their rows in both addends, their
    vectors and their exposures. Returns how many there are."""
    firsts, lasts, rows = chosen[0], chosen[1], chosen[2]
    for place in range(len(vectors)):
        firsts[place] = lasts[place] = -1
    for row in range(len(first_places)):
        firsts[np.uint32(first_places[row])] = row
    for row in range(len(last_places)):
        lasts[np.uint32(last_places[row])] = row
    count = np.uint64(0)
    for place in range(len(vectors)):  # With no branch, as the test cannot be predicted.
        first, last, vector = firsts[place], lasts[place], vectors[place]
        firsts[count], lasts[count], rows[count] = first, last, vector
        chosen_exposures[count] = exposures[place]
        count += np.uint64((vector >= 0) & (max(first, last) >= 0))
    return int(count)
