"""A saved table as a stream of chunks in key order, however many servers wrote it."""

from collections.abc import Iterable, Iterator

import numpy as np

from shardfm.core.modelfile.arrays import read_chunks
from shardfm.core.modelfile.manifest import SavedModel

Chunk = tuple[np.ndarray, np.ndarray]  # ascending keys, and a row for each

_CHUNK_FLOATS = 1 << 20
_CHUNK_ROWS = 1 << 17


def chunk_rows(width: int) -> int:
    return max(1, min(_CHUNK_ROWS, _CHUNK_FLOATS // width))


def table_chunks(
    saved: SavedModel, table: str, arrays: tuple[str, ...] = ("keys", "weights")
) -> Iterator[tuple[np.ndarray, ...]]:
    parts = [part for part in saved.manifest.parts if part.table == table]
    for part in sorted(parts, key=lambda part: part.first_key):
        rows = chunk_rows(part.arrays["weights"].shape[1])
        files = [read_chunks(saved.folder, part.arrays[name], rows) for name in arrays]
        yield from zip(*files, strict=True)


def side_by_side(
    left: Iterable[Chunk], right: Iterable[Chunk], no_rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """The keys of either stream, the rows of each with zeros for what it lacks, and which keys
    the right one has. `no_rows` is an empty array of the rows' type and width."""
    streams = [(chunk for chunk in stream if len(chunk[0])) for stream in (left, right)]
    ended = np.empty(0, np.uint64), no_rows
    held = [ended, ended]
    while True:
        held = [h if len(h[0]) else next(s, ended) for h, s in zip(held, streams, strict=True)]
        if not (lasts := [keys[-1] for keys, _ in held if len(keys)]):
            return
        cuts = [keys.searchsorted(min(lasts), "right") for keys, _ in held]
        both = np.concatenate([keys[:cut] for (keys, _), cut in zip(held, cuts, strict=True)])
        order = both.argsort(kind="stable")  # It merges the two runs in linear time.
        is_new = np.r_[True, np.diff(both[order]) > 0]
        places = np.empty(len(both), np.int64)
        places[order] = np.cumsum(is_new) - 1
        keys = both[order[is_new]]
        rows = np.zeros((2, len(keys), *no_rows.shape[1:]), no_rows.dtype)
        in_right = np.zeros(len(keys), bool)
        rows[0, places[: cuts[0]]] = held[0][1][: cuts[0]]
        rows[1, places[cuts[0] :]] = held[1][1][: cuts[1]]
        in_right[places[cuts[0] :]] = True
        yield keys, rows[0], rows[1], in_right
        held = [(k[cut:], r[cut:]) for (k, r), cut in zip(held, cuts, strict=True)]
