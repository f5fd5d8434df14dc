"""A row's score, split among its features. Those that make a term share it equally."""

from dataclasses import dataclass, replace

import numpy as np

from shardfm.core.batch import make_batch
from shardfm.core.imputation import Imputer
from shardfm.core.layers.attention import attended_pairs
from shardfm.core.layers.pair_vectors import pair_products
from shardfm.core.models import forward
from shardfm.core.pairing import with_pair_keys
from shardfm.core.rows import Rows
from shardfm.core.specs import BIAS, EMBEDDING, LINEAR, ModelSpec
from shardfm.core.store import ReadableStore, Weights
from shardfm.core.tape import Tape

EXPLAINED = ("lr", "poly2", "fm", "ffm", "hofm", "afm")


@dataclass(frozen=True)
class Contributions:
    bias: float
    by_entry: np.ndarray
    known: np.ndarray  # whether the model has any weight for the entry
    # For AFM, in the order of `np.tril_indices(entries, -1)`. The attention adds up to 1.
    attention: np.ndarray
    by_pair: np.ndarray


def contributions(
    spec: ModelSpec, store: ReadableStore, row: Rows, imputer: Imputer | None = None
) -> Contributions:
    batch, count = make_batch(row), len(row.keys)
    pulled = store.pull(batch.keys)
    keyed = [name for name in (LINEAR, EMBEDDING) if name in pulled]
    known = np.hstack([pulled[name] for name in keyed]).any(axis=1)[batch.index]
    if imputer:
        imputer.fill(batch, pulled, None)
    # Each entry gets weights of its own, so that a key which occurs twice gets two gradients.
    own = {name: pulled[name][batch.index] for name in keyed}
    apart = replace(batch, keys=row.keys, index=np.arange(count, dtype=np.uint32))
    tape = Tape(spec, apart, pulled | own)
    by_entry = own[LINEAR][:, 0].astype(np.float64) * row.values
    attention = by_pair = np.empty(0)

    if spec.name == "afm":
        _, weights = attended_pairs(tape)
        products = pair_products(tape, len(weights))
        by_pair = weights * (products.value @ pulled["output"][:, 0].astype(np.float64))
        attention = weights / max(len(by_pair), 1)
        for side in np.tril_indices(count, -1):
            by_entry += np.bincount(side, by_pair, count) / 2
    elif spec.name == "poly2":
        variants = (imputer.substitute(batch, None)[1] if imputer else None) or [row]
        # For each entry: its pairs with earlier ones, then itself.
        paired = [with_pair_keys(make_batch(variant)) for variant in variants]
        weights = np.mean([store.pull(p.keys)[LINEAR][p.index, 0] for p in paired], 0, np.float64)
        terms = weights * paired[0].values
        by_entry = sum(np.bincount(side, terms, count) / 2 for side in np.tril_indices(count))
    elif EMBEDDING in own:
        # A product is linear in each of its vectors, so v . d/dv sums the products that hold v.
        gradients: Weights = {}
        forward(tape)
        tape.backward(np.ones(1, np.float32), gradients)
        sharers = np.repeat([2, 3], spec.rank) if spec.name == "hofm" else 2
        by_entry += (own[EMBEDDING].astype(np.float64) * gradients[EMBEDDING] / sharers).sum(axis=1)
    return Contributions(float(pulled[BIAS][0, 0]), by_entry, known, attention, by_pair)
