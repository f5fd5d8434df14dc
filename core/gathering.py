"""Copying scattered rows."""

import numpy as np

from shardfm.core import simd
from shardfm.core.jit import kernel


@kernel
def gather_rows(rows: np.ndarray, where: np.ndarray, target: np.ndarray) -> None:
    """target = rows[where], cut to its width, with zeros for -1."""
    width, last = target.shape[1], len(where) - 1
    if width == 1:
        for position in range(len(where)):
            simd.prefetch(rows, where[min(position + 64, last)], 0)
            target[position, 0] = rows[where[position], 0] if where[position] >= 0 else 0
        return
    distance = simd.rows_ahead(width)
    for position in range(len(where)):
        row, ahead = where[position], where[min(position + distance, last)]
        for column in range(0, width, simd.LANES):
            simd.prefetch(rows, ahead, 4 * column)
            simd.stream(target, position, column)
            left = width - column
            lanes = simd.load(rows, max(row, 0), column, left * (row >= 0))
            simd.store(target, position, column, left, lanes)


@kernel
def spread_rows(rows: np.ndarray, where: np.ndarray, target: np.ndarray) -> None:
    """target[where] = rows, for ascending `where`, with zeros in its other rows."""
    width, row = target.shape[1], 0
    for position in range(len(target)):
        present = row < len(where) and where[row] == position
        for column in range(0, width, simd.LANES):
            simd.stream(rows, row, column)
            simd.stream(target, position, column)
            left = width - column
            simd.store(target, position, column, left, simd.load(rows, row, column, left * present))
        row += present
