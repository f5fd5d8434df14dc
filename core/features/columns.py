"""Text columns that are joined without an Arrow array for each, which would cost more than the
cells of a wide block."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa


class TextColumns(Sequence[pa.Array]):
    """`gather(indices)` copies the cells of those columns, end to end, into one binary array."""

    def __init__(self, gather: Callable[[np.ndarray], pa.Array], indices: np.ndarray) -> None:
        self._gather, self._indices = gather, indices

    @cached_property
    def cells(self) -> pa.Array:
        return self._gather(self._indices)

    def select(self, positions: Sequence[int]) -> TextColumns:
        return TextColumns(self._gather, self._indices.take(positions))

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, position: Any) -> Any:
        row_count = len(self.cells) // len(self)
        return self.cells.slice(range(len(self))[position] * row_count, row_count)

    def __iter__(self) -> Iterator[pa.Array]:
        cells = self.cells
        row_count = len(cells) // max(len(self), 1)
        return (cells.slice(index * row_count, row_count) for index in range(len(self)))


class TextBlock(Mapping[str, pa.Array]):
    """Columns by name: `text_columns`, called `names`, and ordinary `arrays`."""

    def __init__(
        self, names: Sequence[str], text_columns: TextColumns, arrays: Mapping[str, pa.Array]
    ) -> None:
        self.text_positions = dict(zip(names, range(len(names)), strict=True))
        self._text_columns, self._arrays = text_columns, arrays

    def select(self, names: Sequence[str]) -> TextColumns:
        """All of `names` must be in `text_positions`."""
        return self._text_columns.select([self.text_positions[name] for name in names])

    def __getitem__(self, name: str) -> pa.Array:
        return self.select([name]).cells if name in self.text_positions else self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.text_positions, *self._arrays])

    def __len__(self) -> int:
        return len(self.text_positions) + len(self._arrays)
