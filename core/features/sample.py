"""A sample of one column, as numbers, keys and text. Each view is computed only if it is used."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfm.core.errors import ShardfmError
from shardfm.core.features import cells
from shardfm.core.features.faults import quoted
from shardfm.core.features.normalization import clean_cell
from shardfm.core.features.spec import CANONICAL_TEXT

_MAX_TEXT_COUNT = 1000


@dataclass
class Sample:
    """Some of a column, in pieces that may differ in type and in decimal mark."""

    name: str
    pieces: Sequence[tuple[pa.Array, int]]
    where: Callable[[int], str]  # the file and line of a cell

    def __post_init__(self) -> None:
        runs = itertools.groupby(self.pieces, key=lambda piece: (piece[0].type, piece[1]))
        self.pieces = [(cells.joined([a for a, _ in run]), point) for (_, point), run in runs]

    @cached_property
    def nested_type(self) -> pa.DataType | None:
        return next((a.type for a, _ in self.pieces if pa.types.is_nested(a.type)), None)

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.concatenate([cells.numbers_of([array], point)[0] for array, point in self.pieces])

    @cached_property
    def text(self) -> pa.Array:
        return cells.joined([cells.as_text(array).view(pa.binary()) for array, _ in self.pieces])

    @cached_property
    def _all_keys(self) -> np.ndarray:
        salt = np.zeros(1, np.uint64)
        parts = [cells.keys_of([a], salt, point, CANONICAL_TEXT)[:, 0] for a, point in self.pieces]
        return np.concatenate(parts)

    @cached_property
    def is_present(self) -> np.ndarray:
        return self._all_keys != cells.missing_keys(np.zeros(1, np.uint64))

    @cached_property
    def distinct_count(self) -> int:
        return int(np.count_nonzero(np.diff(np.sort(self._all_keys[self.is_present])))) + 1

    @cached_property
    def _text_bytes(self) -> bytes:
        texts = (array for array, _ in self.pieces if not pa.types.is_primitive(array.type))
        return b"".join(cells.text_of(cells.as_text(array)).tobytes() for array in texts)

    def contains_text(self, substring: str) -> bool:
        """A quick test that is False only if no cell of a text type has `substring`."""
        return substring.encode() in self._text_bytes

    def select_texts(self, mask: np.ndarray, max_count: int = _MAX_TEXT_COUNT) -> list[str]:
        """Evenly spaced cells of those in `mask`, cleaned and stripped."""
        indices = np.flatnonzero(mask)
        selected = self.text.take(indices[:: len(indices) // max_count + 1]).to_pylist()
        cleaned = (c if c.isascii() else clean_cell(c) for c in (cell or b"" for cell in selected))
        return [cell.decode(errors="replace").strip() for cell in cleaned]

    @cached_property
    def present_texts(self) -> list[str]:
        return self.select_texts(self.is_present)

    def list_distinct(self, mask: np.ndarray) -> list[bytes | None]:
        return self.text.filter(mask).unique().to_pylist()

    def has_leading_zeros(self) -> bool:
        return bool(pc.any(pc.match_substring_regex(self.text, r"^\s*0\d")).as_py())

    def is_unique(self) -> bool:
        present_count = np.count_nonzero(self.is_present)
        return bool(present_count >= 100 and self.distinct_count >= 0.99 * present_count)

    def create_error(self, index: int, expectation: str, problem: str) -> ShardfmError:
        """The error for cell `index`, in a column that otherwise looks as `expectation` says."""
        cell = quoted(self.text[index].as_py() or b"")
        return ShardfmError(
            f"{self.where(index)}: column {self.name!r} looks {expectation}, but {cell} {problem}"
        )
