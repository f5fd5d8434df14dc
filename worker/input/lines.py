"""Text files as numbered rows. One quick scan marks where rows start, so reads can seek."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shardfm.core.errors import ShardfmError
from shardfm.core.features.faults import MAX_LINE_BYTES
from shardfm.core.features.text import HASH, NEWLINE, QUOTE, RETURN, SPACE, TAB, byte_at, find
from shardfm.core.jit import inlined, kernel
from shardfm.worker.input.files import InputFile

BACKSLASH = ord("\\")

_READ_BYTES = 1 << 20
_NO_ROW, _BLANK_ROW, _ROW = range(3)


class Syntax(NamedTuple):
    """What decides where a row ends, and whether a line is a row at all."""

    separator: int = SPACE
    comments: bool = False
    quotes: bool = False  # A quoted cell can hold line breaks.
    width: int = 0  # If not 0, a line of at least this many empty cells is a blank row.
    keeps_blank_rows: bool = False


@dataclass(frozen=True)
class TextFile:
    file: InputFile
    syntax: Syntax
    first_byte: int = 0  # after any BOM, title and header
    returns_end_lines: bool = False

    def load(self, start: int, stop: int) -> np.ndarray:
        """Bytes of the file, as if its last line ended in a newline."""
        stop = min(stop, self.file.size)
        with self.file.location.open() as file:
            text = file.read_at(stop - start, start)
        if len(text) < stop - start:
            raise changed(self.file)
        if self.returns_end_lines:
            text = text.replace(b"\r", b"\n")
        if stop == self.file.size and text and not text.endswith(b"\n"):
            text += b"\n"
        return np.frombuffer(text, np.uint8)

    def line_of(self, offset: int) -> int:
        starts = range(0, offset, _READ_BYTES)
        chunks = (self.load(start, start + _READ_BYTES)[: offset - start] for start in starts)
        return 1 + sum(int(np.count_nonzero(chunk == NEWLINE)) for chunk in chunks)


def changed(file: InputFile) -> ShardfmError:
    return ShardfmError(f"{file.name} changed while the job was reading it")


@dataclass
class Scan:
    """Marks over the rows that start in a span of a file."""

    start: int  # the first line at or after the span's start
    stop: int  # the first line after the span
    offsets: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # up to the next
    endless: bool = False  # The row at `stop` is too long, or its quote never closes.
    blank_row_offset: int | None = None  # of the first blank row that was skipped
    has_escapes: bool = False  # A backslash precedes a quote or a backslash.


def scan(text: TextFile, start: int, stop: int, stride: int) -> Scan:
    """Mark a row about every `stride` bytes.

    This takes the first line break before `start` for a row's end. It could lie within quotes:
    the caller finds that out by comparing `start` with the `stop` of the span before.
    """
    if start > text.first_byte:
        for size in (4096, MAX_LINE_BYTES):
            breaks = np.flatnonzero(text.load(start - 1, start + size) == NEWLINE)
            if len(breaks):
                break
        start += int(breaks[0]) if len(breaks) else 0
    position, size, marks = start, _READ_BYTES, [np.empty((0, 2), np.int64)]
    blank_row_offset, has_escapes = None, False
    while position < min(stop, text.file.size) and size <= MAX_LINE_BYTES:
        chunk = text.load(position, position + size)
        found = np.zeros((len(chunk) // stride + 1, 2), np.int64)
        used, marked, blank_row_start, chunk_has_escapes = _mark_rows(
            chunk, stop - position, stride, *text.syntax, found
        )
        if blank_row_offset is None and blank_row_start >= 0:
            blank_row_offset = position + blank_row_start
        has_escapes |= chunk_has_escapes
        marks.append(found[:marked] + np.array([position, 0]))
        position, size = position + used, _READ_BYTES if used else size * 4
    offsets, counts = np.concatenate(marks).T
    stop, endless = min(position, text.file.size), size > MAX_LINE_BYTES
    return Scan(start, stop, offsets, counts, endless, blank_row_offset, has_escapes)


class LineFile:
    """A scanned text file."""

    def __init__(self, text: TextFile, scans: list[Scan]) -> None:
        self.text = text
        if scans and scans[-1].endless:
            quote = (
                "a quoted cell is never closed (see ml.data.quotes), or "
                if text.syntax.quotes
                else ""
            )
            raise ShardfmError(
                f"{text.file.name}, line {text.line_of(scans[-1].stop)}: "
                f"{quote}the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
            )
        self._offsets = np.concatenate([*(scan.offsets for scan in scans), [text.file.size]])
        self._firsts = np.cumsum(np.concatenate([[0], *(scan.counts for scan in scans)]))
        blank_row_offsets = (scan.blank_row_offset for scan in scans)
        self._blank_row_offset = next((o for o in blank_row_offsets if o is not None), None)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def _locate(self, first: int, count: int) -> tuple[int, np.ndarray, np.ndarray]:
        """Text that covers the rows, its offset in the file, and each row's bounds within it."""
        mark = int(self._firsts.searchsorted(first, "right")) - 1
        after = int(self._firsts.searchsorted(first + count))
        offset = int(self._offsets[mark])
        chunk = self.text.load(offset, int(self._offsets[after]))
        bounds = np.empty((count, 2), np.int64)
        if not _bound_rows(chunk, first - int(self._firsts[mark]), *self.text.syntax, bounds):
            raise changed(self.text.file)
        return offset, chunk, bounds

    def lines(self, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Text, and the start and stop of each of these rows in it. Each ends in a newline."""
        return self._locate(first, count)[1:]

    def where(self, row: int) -> str:
        offset, _, bounds = self._locate(row, 1)
        return f"{self.text.file.name}, line {self.text.line_of(offset + int(bounds[0, 0]))}"

    def find_inner_blank_row(self) -> int | None:
        """The line number of the first skipped blank row, if any row follows it."""
        if self._blank_row_offset is None or not len(self):
            return None
        offset, _, bounds = self._locate(len(self) - 1, 1)
        is_inner = self._blank_row_offset < offset + bounds[0, 0]
        return self.text.line_of(self._blank_row_offset) if is_inner else None


@inlined
def _row_stop(text: np.ndarray, start: int, separator: int, quotes: bool) -> int:
    """Just past the newline that ends the row at `start`; past len(text) if there is none."""
    size, cell_ends = len(text), (np.int64(separator), NEWLINE, RETURN)
    end = find(text, start, size, NEWLINE)
    position = start
    while quotes and position < end:
        position = find(text, position, end, QUOTE)
        if position < end and (position == start or byte_at(text, position - 1) == separator):
            position = find(text, position + 1, size, QUOTE)
            while position + 1 < size and byte_at(text, position + 1) == QUOTE:
                position = find(text, position + 2, size, QUOTE)
            if position > end:
                end = find(text, position, size, NEWLINE)
                # Two stray quotes would otherwise swallow the rows between them.
                if end < size and byte_at(text, position + 1) not in cell_ends:
                    return size + 1
        position += 1
    return end + 1


@inlined
def _classify_line(
    text: np.ndarray,
    start: int,
    stop: int,
    separator: int,
    comments: bool,
    quotes: bool,
    width: int,
) -> int:
    cell_count = 1
    for position in range(start, stop - 1):
        byte = byte_at(text, position)
        if byte == separator:
            cell_count += 1
        elif byte not in (SPACE, TAB, RETURN) and not (quotes and byte == QUOTE):
            return _NO_ROW if comments and byte == HASH else _ROW
    return _BLANK_ROW if 0 < width <= cell_count else _NO_ROW


@inlined
def _has_escapes(text: np.ndarray) -> bool:
    last = len(text) - 1
    position = find(text, 0, len(text), BACKSLASH)
    while position < last and byte_at(text, position + 1) not in (QUOTE, BACKSLASH):
        position = find(text, position + 1, len(text), BACKSLASH)
    return position < last


@kernel
def _mark_rows(
    text: np.ndarray,
    limit: int,
    stride: int,
    separator: int,
    comments: bool,
    quotes: bool,
    width: int,
    keeps_blank_rows: bool,
    marks: np.ndarray,
) -> tuple[int, int, int, bool]:
    """Fill `marks` with (offset, rows) for whole rows that start before `limit`.

    Returns the bytes and marks used, the start of the first skipped blank row or -1, and
    `Scan.has_escapes`.
    """
    start, marked, blank_row_start = 0, 0, -1
    while start < min(limit, len(text)):
        stop = _row_stop(text, start, separator, quotes)
        if stop > len(text):
            break
        kind = _classify_line(text, start, stop, separator, comments, quotes, width)
        if kind == _ROW or (kind == _BLANK_ROW and keeps_blank_rows):
            if marked == 0 or start - marks[marked - 1, 0] >= stride:
                marks[marked, 0] = start
                marked += 1
            marks[marked - 1, 1] += 1
        elif kind == _BLANK_ROW and blank_row_start < 0:
            blank_row_start = start
        start = stop
    return start, marked, blank_row_start, quotes and _has_escapes(text)


@kernel
def _bound_rows(
    text: np.ndarray,
    skip: int,
    separator: int,
    comments: bool,
    quotes: bool,
    width: int,
    keeps_blank_rows: bool,
    bounds: np.ndarray,
) -> bool:
    start, row = 0, -skip
    while row < len(bounds):
        stop = _row_stop(text, start, separator, quotes)
        if stop > len(text):
            return False
        kind = _classify_line(text, start, stop, separator, comments, quotes, width)
        if kind == _ROW or (kind == _BLANK_ROW and keeps_blank_rows):
            if row >= 0:
                bounds[row, 0], bounds[row, 1] = start, stop
            row += 1
        start = stop
    return True
