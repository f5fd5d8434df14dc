"""The rows of a block that cannot be used, and why."""

from collections.abc import Callable

import numpy as np

MAX_LINE_BYTES = 16 << 20
MAX_ROW_FEATURES = 1_000_000
MAX_FIELDS = 10_000
FLOAT32_MAX = float(np.finfo(np.float32).max)
TOO_MANY_FEATURES = f"the row has more than the limit of {MAX_ROW_FEATURES:,} features"


class Faults:
    def __init__(self, rows: int) -> None:
        self.bad = np.zeros(rows, bool)
        self.first: tuple[int, str] | None = None

    def add(self, bad: np.ndarray, explain: Callable[[int], str]) -> None:
        """Mark the rows of a mask. Only the block's first fault is put into words."""
        if bad.any():
            row = int(bad.argmax())
            if self.first is None or row < self.first[0]:
                self.first = row, explain(row)
            self.bad |= bad


def quoted(cell: bytes | str) -> str:
    """A user's text for a message: short, and with no control character left to act."""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
    return repr(text if len(text) <= 40 else text[:40] + "...")
