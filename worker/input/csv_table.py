"""CSV and TSV rows as columns of text. No type is guessed, so no block can mislead."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardfm.core.errors import ShardfmError
from shardfm.core.features.columns import TextColumns
from shardfm.core.features.faults import Faults
from shardfm.core.features.text import NEWLINE
from shardfm.worker.input.csv_cells import MAX_TEXT_BYTES, CsvCells
from shardfm.worker.input.files import InputFile
from shardfm.worker.input.lines import LineFile


@dataclass(frozen=True)
class CsvTable:
    file: InputFile
    names: list[str]
    point: int
    lines: LineFile
    doubts_quotes: bool

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return self.lines.where(row)

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def _check_encoding(self, first: int, text: np.ndarray, bounds: np.ndarray) -> None:
        if text.max() > 127:
            try:
                str(text.data, "utf-8")
            except UnicodeDecodeError as error:
                row = first + int(bounds[:, 1].searchsorted(error.start, "right"))
                message = f"{self.where(row)}: this is not UTF-8. Set ml.data.encoding"
                raise ShardfmError(message) from None

    def _check_quotes(self, first: int, text: np.ndarray, bounds: np.ndarray) -> None:
        """Refuse a quoted cell whose lines would each be a whole row: its quotes may be text."""
        separator, width = self.lines.text.syntax.separator, len(self.names)
        for row, (start, stop) in enumerate(bounds.tolist(), first):
            lines = [line for line in text[start:stop].tobytes().split(b"\n") if line.strip()]
            if len(lines) > 1 and all(line.count(separator) + 1 == width for line in lines):
                raise ShardfmError(
                    f"{self.where(row)}: a quote here joins {len(lines)} lines that each look like "
                    "a row. Set ml.data.quotes=false if quotes are text, or true if it is one cell"
                )

    def columns(self, first: int, count: int, names: list[str], faults: Faults) -> TextColumns:
        text, bounds = self.lines.lines(first, count)
        text, bounds = text[bounds[0, 0] : bounds[-1, 1]], bounds - bounds[0, 0]
        if len(text) > MAX_TEXT_BYTES:
            raise ShardfmError(f"{self.where(first)}: the next {count:,} rows exceed 2 GiB")
        if self.doubts_quotes and np.count_nonzero(text == NEWLINE) > count:
            self._check_quotes(first, text, bounds)
        self._check_encoding(first, text, bounds)
        width = len(self.names)
        cells = CsvCells(text, bounds, self.lines.text.syntax, width)
        if cells.stray_return_row >= 0:
            raise ShardfmError(
                f"{self.where(first + cells.stray_return_row)}: a carriage return stands inside "
                "the row. Save the file with one kind of line end"
            )
        faults.add(
            cells.cell_counts != width,
            lambda row: f"the row has {cells.cell_counts[row]} cells instead of {width}",
        )
        indices = np.fromiter(map(self._column_indices.__getitem__, names), np.int64, len(names))
        return TextColumns(cells.gather, indices)
