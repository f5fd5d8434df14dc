"""A whole input as one sequence of numbered rows, whatever its files and format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from shardfm.core.errors import ShardfmError
from shardfm.core.features.faults import Faults
from shardfm.core.features.labels import prepare_labels
from shardfm.core.features.negatives import Negatives
from shardfm.core.features.scaling import scale_values
from shardfm.core.features.spec import DataSpec
from shardfm.core.rows import Rows, concatenate

MAX_GROUP_ROWS = 1_000_000


@dataclass
class Decoded:
    rows: Rows
    faults: Faults
    ids: pa.Array | None = None


class Segment(Protocol):
    """One seekable file."""

    def __len__(self) -> int: ...

    def read(self, first: int, count: int) -> Decoded: ...

    def where(self, row: int) -> str:
        """The file and line of a row, for a message."""


@dataclass
class Block:
    rows: Rows
    numbers: np.ndarray  # of each row within the input
    skipped: np.ndarray  # the numbers of bad rows that were left out
    ids: pa.ChunkedArray | None = None


def overlaps(firsts: np.ndarray, first: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """(file, first row in it, count) for some rows of files that begin at rows `firsts`."""
    while first < min(stop, firsts[-1]):
        number = int(firsts.searchsorted(first, "right")) - 1
        count = min(stop, int(firsts[number + 1])) - first
        yield number, first - int(firsts[number]), count
        first += count


@dataclass
class Source:
    segments: Sequence[Segment]
    spec: DataSpec
    labels: str = "classes"  # or "numbers", or "unused"
    max_bad_rows: int = 0
    negatives: Negatives | None = None
    grain: int = 0  # Spans of fewer rows than this cost as much to read as longer ones.
    negative_label: int | None = None  # 0 or -1; a row with the other one is a bad row
    _firsts: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self._firsts = np.cumsum([0, *map(len, self.segments)])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @property
    def copies(self) -> int:
        """The most rows that one row of input becomes."""
        return 1 + (self.negatives.encoder.schema.negatives if self.negatives else 0)

    @cached_property
    def grouped(self) -> bool:
        return bool(len(self.read(0, 64).rows.groups))

    def read(self, first: int, stop: int) -> Block:
        parts, masks, ids = [], [np.empty(0, bool)], []
        for number, start, count in overlaps(self._firsts, first, stop):
            segment = self.segments[number]
            decoded = segment.read(start, count)
            rows, faults = decoded.rows, decoded.faults
            if self.labels != "unused":
                rows.labels = prepare_labels(
                    rows.labels, self.spec, self.labels == "classes", faults, self.negative_label
                )
            if faults.first and not self.max_bad_rows:
                raise ShardfmError(f"{segment.where(start + faults.first[0])}: {faults.first[1]}")
            parts.append(rows)
            masks.append(faults.bad)
            ids += [] if decoded.ids is None else [decoded.ids]
        rows, bad = concatenate(parts), np.concatenate(masks)
        numbers = np.arange(first, first + len(bad))
        if bad.any():
            rows = rows.take(np.flatnonzero(~bad))
        kept = numbers[~bad]
        if self.negatives and len(rows):
            rows, kept = self.negatives.add(rows, kept)
        scale_values(rows, self.spec)
        return Block(rows, kept, numbers[bad], pa.chunked_array(ids) if ids else None)

    def read_groups(self, first: int, stop: int) -> Block:
        """The groups that start in these rows, whole."""
        before, after = min(first, 1), 64
        while True:
            block = self.read(first - before, stop + after)
            if not len(block.rows.groups):
                return self.read(first, stop)
            starts = block.rows.group_starts()
            later = starts[block.numbers[starts] >= stop]
            mine = starts[(block.numbers[starts] >= first) & (block.numbers[starts] < stop)]
            if before < first and (not len(block.numbers) or block.numbers[0] >= first):
                before = min(
                    first, 2 * before
                )  # The rows before were bad, so their group is unknown.
            elif len(later) or not len(mine) or stop + after >= len(self):
                break
            elif after > MAX_GROUP_ROWS:
                raise ShardfmError(
                    f"{self.where(stop - 1)}: the group has more than the limit of "
                    f"{MAX_GROUP_ROWS:,} rows"
                )
            else:
                after *= 4
        end = later[0] if len(later) else len(block.rows)
        chosen = np.arange(mine[0] if len(mine) else end, end)
        skipped = block.skipped[(block.skipped >= first) & (block.skipped < stop)]
        return Block(block.rows.take(chosen), block.numbers[chosen], skipped)

    def locate_row(self, row: int) -> tuple[Segment, int]:
        """The segment that holds `row`, and the row's index in it."""
        segment_index, start, _ = next(overlaps(self._firsts, row, row + 1))
        return self.segments[segment_index], start

    def where(self, row: int) -> str:
        segment, start = self.locate_row(row)
        return segment.where(start)

    def check_skipped(self, count: int, example: int | None = None) -> None:
        """Fail if `count` bad rows are too many. `example` is the number of one."""
        if count > self.max_bad_rows:
            message = f"more than ml.data.max.bad.rows={self.max_bad_rows} rows are bad"
            if example is not None:
                try:
                    replace(self, max_bad_rows=0, negatives=None).read(example, example + 1)
                except ShardfmError as error:
                    message += f", such as {error}"
            raise ShardfmError(message)
