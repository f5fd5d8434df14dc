"""How much fields and pairs of fields matter, found by swapping them between rows.

It needs only the forward pass, so it means the same for every model. Both figures are standard
deviations of the raw score: all that a field takes part in, and what no sum of the two explains.
"""

import itertools
from collections.abc import Sequence
from functools import cache

import numpy as np
from msgspec.structs import replace

from shardfm.core import passes
from shardfm.core.batch import make_batch
from shardfm.core.errors import ShardfmError
from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.modelfile.store import SavedStore
from shardfm.core.rows import Rows, offsets_of

MAX_FIELDS = 256
_PAIRED_FIELDS = 16  # A pair matters no more than either of its fields.
_ROUNDING = 1e-6


def measure(
    saved: SavedModel, rows: Rows, fields: Sequence[int]
) -> tuple[dict[int, float], dict[tuple[int, int], float]]:
    spec, store = replace(saved.manifest.model, clip=()), SavedStore(saved)
    rows = rows.take(np.random.default_rng(0).permutation(len(rows))).spelt_out()
    owners = np.repeat(np.arange(len(rows)), np.diff(rows.offsets))

    @cache
    def scores(*swapped: int) -> np.ndarray:
        """Each row hands these fields to the next."""
        moved = (owners + np.isin(rows.fields, swapped)) % len(rows)
        order = moved.argsort(kind="stable")
        offsets = offsets_of(np.bincount(moved, minlength=len(rows)))
        mixed = Rows(offsets, rows.keys[order], rows.labels, rows.values[order], rows.fields[order])
        with np.errstate(all="ignore"):
            found = passes.score(spec, store, make_batch(mixed), store.imputer)
        if not np.isfinite(found).all():
            raise ShardfmError("some rows' values are too large to score")
        return found.astype(np.float64)

    def size(numbers: np.ndarray) -> float:
        return float(np.sqrt(np.mean(numbers**2)))

    singles = {field: size(scores() - scores(field)) / 2**0.5 for field in fields}
    strongest = sorted(sorted(singles, key=singles.__getitem__)[-_PAIRED_FIELDS:])
    pairs = {
        (a, b): size(scores() - scores(a) - scores(b) + scores(a, b)) / 2
        for a, b in itertools.combinations(strongest if spec.name != "lr" else (), 2)
    }
    noise = _ROUNDING * size(scores())
    return singles, {pair: figure for pair, figure in pairs.items() if figure > noise}
