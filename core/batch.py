"""A batch: its distinct keys, and rows that refer to them by position."""

from dataclasses import dataclass, replace

import numpy as np

from shardfm.core.jit import inlined, kernel
from shardfm.core.rows import Rows, pack, pick
from shardfm.core.simd import prefetch

_ONE = np.uint64(1)
_SMALL_ENTRIES = 1 << 16
_WAITING = 1024  # entries whose home slot is taken, between two rounds of probing


@dataclass
class Batch:
    """Like `Rows`, but entry j has the key keys[index[j]]."""

    keys: np.ndarray  # uint64, distinct and ascending
    counts: np.ndarray  # uint32: the entries that have each key
    offsets: np.ndarray
    index: np.ndarray  # uint32
    labels: np.ndarray
    values: np.ndarray
    fields: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def piece(self, first: int, stop: int) -> Batch:
        """A view of some rows. It keeps all keys and entries, so offsets may not start at 0."""
        rows = slice(first, stop)
        return replace(
            self,
            offsets=self.offsets[first : stop + 1],
            labels=self.labels[rows],
            weights=self.weights[rows],
            groups=self.groups[rows],
        )

    def longest_row(self) -> int:
        return int(np.diff(self.offsets).max(initial=0))

    def rows(self) -> Rows:
        shared = {name: array for name, array in vars(self).items() if name in Rows.__annotations__}
        return Rows(**shared | {"keys": self.keys[self.index]})

    def exposures(self) -> np.ndarray:
        """`counts`, with each entry counted at its row's weight."""
        per_entry = np.repeat(self.weights, np.diff(self.offsets))
        return np.bincount(self.index, per_entry, len(self.keys)).astype(np.float32)


def make_batch(rows: Rows, chosen: np.ndarray | None = None) -> Batch:
    """The batch of the rows with the given numbers. By default all, whose arrays it shares."""
    if chosen is None:
        keys, counts, index = _distinct(rows.keys, rows.offsets[:-1], rows.offsets)
        shared = rows.labels, rows.values, rows.fields, rows.weights, rows.groups
        return Batch(keys, counts, rows.offsets, index, *shared)
    starts, offsets = rows.spans(chosen)
    keys, counts, index = _distinct(rows.keys, starts, offsets)
    return Batch(
        keys,
        counts,
        offsets,
        index,
        rows.labels.take(chosen),
        pack(rows.values, starts, offsets),
        pack(rows.fields, starts, offsets),
        pick(rows.weights, chosen),
        pick(rows.groups, chosen),
    )


def _distinct(
    all_keys: np.ndarray, starts: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A batch's keys, counts and index, for the rows that `Rows.spans` gave."""
    entries = offsets.item(-1)
    index = np.empty(entries, np.uint32)
    waiting = np.empty((2, min(entries, _WAITING)), np.uint64)
    # Click logs repeat keys, and a small table stays in cache, so try a small one first.
    likely = max(entries // (2 if entries < _SMALL_ENTRIES else 5), min(entries, 1 << 12))
    for expected in (likely, entries):
        bits = expected.bit_length() + 1
        table = np.zeros((3 << bits - 1) + waiting.shape[1] + 2, np.uint64)
        end, has_zero = _find_slots(all_keys, starts, offsets, bits, table, waiting, index)
        if end >= 0:
            break
    slots = np.empty(min(entries, end) + 1, np.uint32)
    distinct = _sort_slots(table[:end], has_zero, slots)
    keys, counts = table[:distinct].copy(), np.zeros(distinct, np.uint32)
    _renumber(slots, table.view(np.uint32), index, counts)
    return keys, counts, index


@inlined
def _home(key: np.uint64, bits: int) -> np.uint64:
    """Slot 0 is for the key 0, which elsewhere marks a free slot."""
    return (key >> np.uint64(64 - bits)) + np.uint64(key != 0)


@inlined
def _probe(waiting: np.ndarray, count: np.uint64, table: np.ndarray, index: np.ndarray) -> tuple:
    """Move waiting entries on from their homes. Gives the keys added, and the last slot used."""
    added, end = 0, np.uint64(0)
    for number in range(count):
        key, entry = waiting[0, number], waiting[1, number]
        slot = np.uint64(index[entry]) + _ONE
        while min(table[slot], table[slot] ^ key) != 0:
            slot += _ONE
        added += table[slot] == 0
        table[slot], index[entry], end = key, slot, max(end, slot)
    return added, end


@kernel
def _find_slots(
    keys: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    bits: int,
    table: np.ndarray,
    waiting: np.ndarray,
    index: np.ndarray,
) -> tuple[int, bool]:
    """Give each entry its key's slot. Returns where slots end, or -1 if keys fill over half of
    the homes, and whether one is 0.

    Homes rise with keys and probing never wraps, so the table is nearly sorted. The first look
    takes no branch, since no CPU can predict which keys are new.
    """
    end, lowest, allowed = _home(~np.uint64(0), bits), _ONE, 1 << bits - 1
    count, room = np.uint64(0), np.uint64(waiting.shape[1])
    for row in range(len(starts)):
        ahead = min(row + 16, len(starts) - 1)
        for byte in range(0, 8 * (offsets[ahead + 1] - offsets[ahead]) + 56, 64):
            prefetch(keys, starts[ahead], byte)
        for byte in range(0, 4 * (offsets[row + 1] - offsets[row]), 64):
            prefetch(index, offsets[row], 2048 + byte)
        first, stop = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        distance = np.uint64(starts[row]) - first
        while first < stop:
            until = min(stop, first + room - count)
            for entry in range(first, until):
                key = keys[entry + distance]
                slot = _home(key, bits)
                free = np.uint64(table[slot] == 0)
                holder = table[slot] | key * free
                table[slot], index[entry] = holder, slot
                waiting[0, count], waiting[1, count] = key, entry
                count += np.uint64(holder != key)
                allowed, lowest = allowed - (free != 0), min(lowest, key)
            first = until
            if allowed < 0:
                return -1, False
            if count + count >= room or first == np.uint64(len(index)):
                added, last = _probe(waiting, count, table, index)
                allowed, end, count = allowed - added, max(end, last), np.uint64(0)
    return int(end) + 1, lowest == 0


@kernel
def _sort_slots(table: np.ndarray, has_zero: bool, slots: np.ndarray) -> int:
    """Move the keys to the table's start, in order, and note the slot that each came from."""
    slots[0], filled = 0, np.uint64(has_zero)
    for slot in range(len(table)):
        slots[filled] = slot
        filled += np.uint64(table[slot] != 0)
    for position in range(np.int64(filled)):  # An insertion sort: few keys are out of place.
        slot = slots[position]
        key, place = table[slot], position
        while place > 0 and table[place - 1] > key:
            table[place], slots[place] = table[place - 1], slots[place - 1]
            place -= 1
        table[place], slots[place] = key, slot
    return int(filled)


@kernel
def _renumber(slots: np.ndarray, places: np.ndarray, index: np.ndarray, counts: np.ndarray) -> None:
    for position in range(len(counts)):
        places[slots[position]] = position
    for entry in range(len(index)):
        prefetch(index, entry, 2048)
        index[entry] = position = places[index[entry]]
        counts[position] += 1
