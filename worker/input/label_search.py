"""Finding whether an input's negative class is 0 or -1, so that every block refuses the other."""

from dataclasses import replace

from shardfm.worker.input.indexing import Spread
from shardfm.worker.input.source import Source

_HEAD_ROW_COUNT = 64
_READ_ROW_COUNT = 2048
_MIN_TASK_ROW_COUNT, _MAX_TASK_COUNT = 1 << 16, 64


def _search_rows(source: Source, first: int, stop: int) -> int | None:
    """The more frequent of 0 and -1, or the earlier on a tie, in the first read that has either."""
    for start in range(first, stop, _READ_ROW_COUNT):
        labels = source.read(start, min(start + _READ_ROW_COUNT, stop)).rows.labels
        if len(negatives := labels[(labels == 0) | (labels == -1)]):
            return int(negatives[0]) if negatives.mean() == -0.5 else round(negatives.mean())
    return None


def find_negative_label(source: Source, spread: Spread) -> int | None:
    """None if no row is negative."""
    source, row_count = replace(source, labels="numbers", negatives=None), len(source)
    if (label := _search_rows(source, 0, min(_HEAD_ROW_COUNT, row_count))) is not None:
        return label
    size = max(_MIN_TASK_ROW_COUNT, source.grain, -(-row_count // _MAX_TASK_COUNT))
    firsts = range(_HEAD_ROW_COUNT, row_count, size)
    tasks = [(source, first, min(first + size, row_count)) for first in firsts]
    return next((label for label in list(spread(_search_rows, tasks)) if label is not None), None)
