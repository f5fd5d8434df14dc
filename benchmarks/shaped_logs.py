"""Text logs of other shapes than the usual one, with clicks from planted linear and pair terms."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfm.core.features.cells import text_of
from shardfm.core.keys import uniform

_CHUNK_ENTRIES = 4_000_000
_ID_BITS = 20


@dataclass(frozen=True)
class Shape:
    rows: int
    fields: int
    uneven: bool = False  # Rows keep anything from one of their fields to all, with real values.
    fresh: bool = False  # No id occurs twice.

    def _ids(self, first: int, rows: int, random: np.random.Generator) -> np.ndarray:
        if self.fresh:
            return np.arange(first * self.fields, (first + rows) * self.fields).reshape(rows, -1)
        room = 2**_ID_BITS // self.fields
        sizes = np.geomspace(4, room, self.fields)
        ranks = (sizes ** random.random((rows, self.fields))).astype(np.int64)  # a power law
        return ranks - 1 + room * np.arange(self.fields)

    def _lines(self, first: int, rows: int, suffix: str, random: np.random.Generator) -> pa.Array:
        ids = self._ids(first, rows, random)
        values = np.ones(ids.shape, np.float32)
        if self.uneven:
            kept = random.random(ids.shape) < random.random((rows, 1))
            kept[:, 0] = True
            values = kept * random.uniform(0.1, 1.5, ids.shape).round(4).astype(np.float32)
        linear, factor = ((uniform(ids.astype("u8"), np.uint64(n)) - 0.5) * values for n in (1, 2))
        pairs = (factor.sum(axis=1) ** 2 - (factor**2).sum(axis=1)) * 6 / self.fields
        scores = linear.sum(axis=1) * 3 / self.fields**0.5 + pairs - 1.4
        labels = random.random(rows) * (1 + np.exp(-scores)) < 1

        row_of, fields = values.nonzero()
        parts = [fields] * (suffix == ".libffm") + [ids[row_of, fields], values[row_of, fields]]
        tokens = pc.binary_join_element_wise(*(pa.array(p).cast(pa.string()) for p in parts), ":")
        offsets = pa.array(row_of.searchsorted(np.arange(rows + 1)), pa.int32())
        features = pc.binary_join(pa.ListArray.from_arrays(offsets, tokens), " ")
        return pc.binary_join_element_wise(pc.if_else(labels, "1 ", "0 "), features, "\n", "")

    def write(self, folder: Path, suffix: str, seed: int = 0) -> Path:
        """Written once for each folder."""
        path = folder / ("-".join(map(str, [*vars(self).values(), seed])) + suffix)
        if not path.exists():
            random, size = np.random.default_rng(seed), _CHUNK_ENTRIES // self.fields
            draft = path.with_suffix(".part")
            with draft.open("wb") as file:
                for first in range(0, self.rows, size):
                    rows = min(size, self.rows - first)
                    file.write(text_of(self._lines(first, rows, suffix, random)))
            draft.rename(path)
        return path
