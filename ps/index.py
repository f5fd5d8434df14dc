"""A shard's key index: open addressing over whole keys, so no two ever share a row."""

from typing import Any

import numpy as np

from shardfm.core import simd
from shardfm.core.errors import ShardfmError
from shardfm.core.jit import inlined, kernel
from shardfm.ps.slabs import GrowingArray

ENTRY = np.dtype(
    [
        ("key", np.uint64),
        ("count", np.uint32),
        ("step", np.uint32),  # when it was last touched
        ("vector", np.int32),  # its embedding's row, or -1
        ("place", np.int32),  # its position among the keys of that step
    ],
    align=True,
)
MAX_KEYS = 2**30
_AHEAD = 32  # Keys between asking for a cache line and using it.
_FIRST_BITS = 10
_CROWDED_SLOTS = 1 << 25
_ONE = np.uint64(1)
_LAST_BYTE = ENTRY.itemsize - 1


def _capacity(slots: int) -> int:
    """Half-empty slots are the fastest to search, but in a large index memory matters more."""
    return slots * 3 // 4 if slots >= _CROWDED_SLOTS else slots // 2


def _label(keys: np.ndarray) -> tuple[int, bytes]:
    return len(keys), keys[-2:].tobytes()


class KeyIndex:
    """Numbers keys as they arrive.

    A key's home slot rises with the key, so sorted keys sweep the slots once, and a run of
    slots is a range of keys. A free slot is 0. A taken one has the entry's number plus 1 in its
    low bits and some of the key in the rest, so a search seldom fetches the wrong entry.
    """

    def __init__(self, shards: int) -> None:
        self.entries = GrowingArray(ENTRY)
        self._stretch = np.uint64(shards)  # Spreads this shard's range over all 64 bits.
        self._found: dict[tuple[int, bytes], np.ndarray] = {}
        self._allocate(_FIRST_BITS)

    def __len__(self) -> int:
        return self.entries.used

    @property
    def used_bytes(self) -> int:
        return self.entries.used_bytes + self._slots.nbytes

    @property
    def parts(self) -> tuple[Any, ...]:
        """The first arguments of a kernel that searches."""
        return self._slots, self._stretch, self._shift, self.entries.array

    def _allocate(self, bits: int) -> None:
        self._slots = np.zeros(1 << bits, np.uint32)
        self._shift = np.uint64(64 - bits)

    def reserve(self, more_keys: int) -> None:
        needed = len(self) + more_keys
        if needed >= MAX_KEYS:
            raise ShardfmError(f"a server holds at most {MAX_KEYS:,} keys: raise angel.ps.number")
        self.entries.reserve(more_keys)
        if needed > _capacity(len(self._slots)):
            self.rebuild(more_keys)

    def rebuild(self, more_keys: int = 0) -> None:
        """Make the slots anew from the entries, with room for some more."""
        self._found.clear()  # Entries may have moved.
        needed = len(self) + more_keys
        bits = max(needed.bit_length(), _FIRST_BITS)
        self._allocate(bits + (needed > _capacity(1 << bits)))
        _refill(*self.parts, len(self))

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each key's entry and embedding row, or -1."""
        numbers, vectors = np.empty((2, len(keys)), np.int32)
        _guess(*self.parts[:3], keys, numbers)
        _find(*self.parts, keys, numbers, vectors)
        return numbers, vectors

    def remember(self, keys: np.ndarray, numbers: np.ndarray, most: int) -> None:
        """Keep what `find` gave for a pull, since its push will bring the same keys."""
        if len(self._found) >= most:
            self._found.clear()
        self._found[_label(keys)] = numbers

    def guesses(self, keys: np.ndarray) -> np.ndarray:
        """Each key's probable entry, for `settle`."""
        if (numbers := self._found.pop(_label(keys), None)) is None:
            numbers = np.empty(len(keys), np.int32)
            _guess(*self.parts[:3], keys, numbers)
        return numbers

    def find_or_add(self, keys: np.ndarray) -> np.ndarray:
        self.reserve(len(keys))
        numbers = self.guesses(keys)
        self.entries.used = _find_or_add(*self.parts, len(self), keys, numbers)
        return numbers

    def sorted_entries(self, chunk: int, chunks: int) -> np.ndarray:
        """The entries in one of `chunks` equal ranges of this shard's keys, in key order."""
        size = len(self._slots)
        start, stop = chunk * size // chunks, (chunk + 1) * size // chunks
        end = stop  # Keys at home before `stop` may have been pushed past it.
        while end < start + size and self._slots[end % size]:
            end += 1
        slots = np.concatenate([self._slots[start:end], self._slots[: max(end - size, 0)]])
        numbers = (slots[slots > 0] % size - 1).astype(np.intp)
        keys = self.entries.array["key"][numbers]
        homes = keys * self._stretch >> self._shift
        inside = (homes >= start) & (homes < stop)
        return numbers[inside][np.argsort(keys[inside])]


@inlined
def _tag(slots: np.ndarray, key: np.uint64) -> np.uint64:
    return key & np.uint64(2**32 - len(slots))


@inlined
def _number_in(slots: np.ndarray, slot: np.uint64) -> Any:
    return np.int64(slots[slot] & (len(slots) - 1)) - 1


@inlined
def _next_like(slots: np.ndarray, slot: np.uint64, key: np.uint64) -> np.uint64:
    """The first slot from here that is free or has the key's tag."""
    last = np.uint64(len(slots) - 1)
    slot &= last
    while (slots[slot] != 0) & (_tag(slots, np.uint64(slots[slot])) != _tag(slots, key)):
        slot = (slot + _ONE) & last
    return slot


@kernel
def _guess(
    slots: np.ndarray, stretch: np.uint64, shift: np.uint64, keys: np.ndarray, numbers: np.ndarray
) -> None:
    """Each key's probable entry, from the slots alone."""
    for position in range(len(keys)):
        simd.prefetch(slots, keys[min(position + _AHEAD, len(keys) - 1)] * stretch >> shift, 0)
        key = keys[position]
        numbers[position] = _number_in(slots, _next_like(slots, key * stretch >> shift, key))


@inlined
def settle(
    slots: np.ndarray,
    stretch: np.uint64,
    shift: np.uint64,
    entries: np.ndarray,
    keys: np.ndarray,
    guesses: np.ndarray,
    position: int,
    new_number: int,
) -> Any:
    """The true entry of keys[position]. A missing key gets `new_number`, unless that is -1."""
    coming = min(position + _AHEAD, len(keys) - 1)
    ahead = guesses[coming]
    if new_number >= 0:
        simd.prefetch(slots, (keys[coming] * stretch >> shift) * np.uint64(ahead < 0), 0)
        simd.claim(entries, ahead, 0)
        simd.claim(entries, ahead, _LAST_BYTE)
    else:
        simd.prefetch(entries, ahead, 0)
        simd.prefetch(entries, ahead, _LAST_BYTE)
    key, number = keys[position], np.int64(guesses[position])
    if number >= 0 and entries[number]["key"] == key:
        return number
    slot = _next_like(slots, key * stretch >> shift, key)
    while slots[slot] != 0:
        number = _number_in(slots, slot)
        if entries[number]["key"] == key:
            return number
        slot = _next_like(slots, slot + _ONE, key)
    if new_number >= 0:
        slots[slot] = _tag(slots, key) | np.uint64(new_number + 1)
        entries[new_number]["key"] = key
        entries[new_number]["vector"] = -1
    return new_number


@kernel
def _find(
    slots: np.ndarray,
    stretch: np.uint64,
    shift: np.uint64,
    entries: np.ndarray,
    keys: np.ndarray,
    numbers: np.ndarray,
    vectors: np.ndarray,
) -> None:
    for position in range(len(keys)):
        number = settle(slots, stretch, shift, entries, keys, numbers, position, -1)
        numbers[position] = number
        vectors[position] = entries[number]["vector"] if number >= 0 else -1


@kernel
def _find_or_add(
    slots: np.ndarray,
    stretch: np.uint64,
    shift: np.uint64,
    entries: np.ndarray,
    used: int,
    keys: np.ndarray,
    numbers: np.ndarray,
) -> int:
    for position in range(len(keys)):
        numbers[position] = settle(slots, stretch, shift, entries, keys, numbers, position, used)
        used += numbers[position] == used
    return used


@kernel
def _refill(
    slots: np.ndarray, stretch: np.uint64, shift: np.uint64, entries: np.ndarray, used: int
) -> None:
    for number in range(used):
        simd.prefetch(slots, entries[min(number + _AHEAD, used - 1)]["key"] * stretch >> shift, 0)
        key = entries[number]["key"]
        slot = key * stretch >> shift
        while slots[slot] != 0:
            slot = (slot + _ONE) & np.uint64(len(slots) - 1)
        slots[slot] = _tag(slots, key) | np.uint64(number + 1)
