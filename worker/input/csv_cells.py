"""Splitting CSV rows into cells. Unlike pyarrow's reader, this has no fixed cost for a column."""

from typing import Any

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from shardfm.core.features.text import (
    QUOTE,
    RETURN,
    SPAN,
    byte_at,
    find,
    places_of,
    trailing_zeros,
)
from shardfm.core.jit import inlined, kernel
from shardfm.worker.input.lines import Syntax

MAX_TEXT_BYTES = 2**31 - 2 * SPAN  # Arrow's binary arrays have int32 offsets.

_CHUNK_BYTES = 32  # Cells are copied in chunks of this size, which may run past their ends.


class CsvCells:
    """The cells of the rows at `bounds` in `text`. A row of the wrong width has empty cells."""

    def __init__(self, text: np.ndarray, bounds: np.ndarray, syntax: Syntax, width: int) -> None:
        self._text, self._quotes = np.concatenate([text, np.zeros(SPAN, np.uint8)]), syntax.quotes
        # Cell c of row r lies between the delimiters at [r, c] and [r, c + 1].
        self._delimiters = np.empty((len(bounds), width + 1), np.int32)
        self.cell_counts = np.empty(len(bounds), np.int64)
        # The first row with a carriage return outside quotes, after which nothing is split; or -1.
        self.stray_return_row: int = _locate_cells(
            self._text, bounds, syntax.separator, syntax.quotes, self._delimiters, self.cell_counts
        )

    def gather(self, columns: np.ndarray) -> pa.Array:
        """The unquoted cells of `columns`, one column after another."""
        cell_count = len(columns) * len(self._delimiters)
        capacity = len(self._text) * int(np.bincount(columns, minlength=1).max())
        offsets, content = np.empty(cell_count + 1, np.int32), np.empty(capacity, np.uint8)
        _gather_cells(self._text, self._delimiters, columns, self._quotes, offsets, content)
        content.resize(int(offsets[-1]), refcheck=False)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
        return pa.Array.from_buffers(pa.binary(), cell_count, buffers)


@intrinsic
def _copy_chunk(_: Any, source: Any, start: Any, target: Any, target_start: Any) -> Any:
    """Copy `_CHUNK_BYTES`, which must lie within both arrays."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def get_address(index: int) -> Any:
            data = context.make_array(signature.args[index])(context, builder, values[index]).data
            pointer_type = ir.VectorType(ir.IntType(8), _CHUNK_BYTES).as_pointer()
            return builder.bitcast(builder.gep(data, [values[index + 1]]), pointer_type)

        builder.store(builder.load(get_address(0), align=1), get_address(2), align=1)
        return context.get_dummy_value()

    return types.void(source, types.intp, target, types.intp), generate


@inlined
def _copy_bytes(text: np.ndarray, start: int, stop: int, content: np.ndarray, size: int) -> int:
    """Append text[start:stop] to content[:size], and return the new size."""
    _copy_chunk(text, start, content, size)
    for offset in range(_CHUNK_BYTES, stop - start, _CHUNK_BYTES):
        _copy_chunk(text, start + offset, content, size + offset)
    return size + max(stop - start, 0)


@inlined
def _skip_quoted(text: np.ndarray, start: int, stop: int) -> int:
    """Just past the quote that closes the one at `start`, and at most `stop`."""
    position = start
    while position < stop and byte_at(text, position) == QUOTE:
        position = find(text, position + 1, stop, QUOTE) + 1
    return min(position, stop)


@kernel
def _locate_cells(
    text: np.ndarray,
    bounds: np.ndarray,
    separator: int,
    quotes: bool,
    delimiters: np.ndarray,
    cell_counts: np.ndarray,
) -> int:
    width = delimiters.shape[1] - 1
    for row in range(len(bounds)):
        position, stop, own = bounds[row, 0], bounds[row, 1] - 1, delimiters[row]
        while position < stop and byte_at(text, position) == RETURN:
            position += 1
        while position < stop and byte_at(text, stop - 1) == RETURN:
            stop -= 1
        has_return = find(text, position, stop, RETURN) < stop
        own[0], cell_count = position - 1, 0
        span, separators = position - SPAN, np.uint64(0)
        while position <= stop:
            if quotes and byte_at(text, position) == QUOTE:
                position = _skip_quoted(text, position, stop)
                span, separators = position - SPAN, np.uint64(0)
            while separators == 0 and span + SPAN < stop:
                span += SPAN
                separators = places_of(text, span, separator)
            end = min(span + trailing_zeros(separators), stop) if separators else stop
            separators &= separators - np.uint64(1)
            if has_return and find(text, position, end, RETURN) < end:
                return row
            cell_count += 1
            own[np.uint64(min(cell_count, width))] = end
            position = end + 1
        cell_counts[row] = cell_count
        if cell_count != width:
            for column in range(width + 1):
                own[column] = 0
    return -1


@kernel
def _gather_cells(
    text: np.ndarray,
    delimiters: np.ndarray,
    columns: np.ndarray,
    quotes: bool,
    offsets: np.ndarray,
    content: np.ndarray,
) -> None:
    offsets[0], size, cell = 0, 0, np.uint64(0)
    for column in columns:
        for row in range(len(delimiters)):
            start = np.int64(delimiters[row, np.uint64(column)]) + 1
            stop = np.int64(delimiters[row, np.uint64(column + 1)])
            is_quoted = quotes and byte_at(text, start) == QUOTE and start < stop
            while is_quoted:
                closing = find(text, start + 1, stop, QUOTE)
                # A doubled quote is copied once, and its second half opens the next run.
                is_quoted = closing + 1 < stop and byte_at(text, closing + 1) == QUOTE
                size = _copy_bytes(text, start + 1, closing + is_quoted, content, size)
                start = closing + 1
            size = _copy_bytes(text, start, stop, content, size)
            cell += np.uint64(1)
            offsets[cell] = size
