"""A deep model's first layer, which is most of its work.

Where a field has few values in a batch, each value's product with the field's weights is worked
out once, and rows only add those up. The other fields go through the matrix product.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from shardfm.core import simd
from shardfm.core.batch import Batch
from shardfm.core.jit import inlined, kernel
from shardfm.core.layers.basic import join
from shardfm.core.layers.dense import affine_weights, product
from shardfm.core.layers.embedding import embeddings, field_at, field_vectors, sums_by_field
from shardfm.core.layers.linear import value_at
from shardfm.core.memory import aligned_rows, zeroed_rows
from shardfm.core.simd import LANES, fused
from shardfm.core.specs import EMBEDDING
from shardfm.core.tape import Node, Tape

REPEATS = 16  # rows for each of a field's values, from which this pays
FEWEST_ROWS = 512
MOST_FLOATS = 1 << 21  # in all products, past which they no longer stay in cache


@dataclass
class _Tabled:
    """The fields with few values, and those values' products."""

    spans: dict[int, slice]  # by field, of `keys`
    keys: np.ndarray  # positions among the batch's
    row_of_key: np.ndarray
    vectors: np.ndarray
    products: np.ndarray
    plain_places: np.ndarray  # of the other fields, for `sums_by_field`
    plain_rows: np.ndarray  # of the weights, for the other inputs
    plain_weights: np.ndarray


def fields_product(tape: Tape, name: str, width: int, others: list[Node]) -> Node:
    """x W, where x is the field vectors and then `others`, side by side."""
    rank, fields = tape.spec.rank, tape.spec.fields
    inputs = fields * rank + sum(node.value.shape[1] for node in others)
    vectors, weights = embeddings(tape), affine_weights(tape, name, inputs, width)
    by_field = weights[: fields * rank].reshape(fields, rank, width)
    tabled = tape.shared(name, lambda: _tabulate(tape.whole.batch, vectors, weights, by_field))
    if tabled is None:
        return product(tape, name, join(tape, field_vectors(tape), *others), weights)

    source = join(tape, sums_by_field(tape, tabled.plain_places), *others)
    plain = product(tape, name, source, tabled.plain_weights, tabled.plain_rows)
    batch, routes = tape.batch, (tabled.plain_places, tabled.row_of_key)
    longest = batch.longest_row()
    entries = batch.offsets, batch.index, batch.values, batch.fields, *routes
    scratch = np.empty(longest, np.uint32), np.empty(longest, np.float32)
    _add_products(entries, *scratch, tabled.products, plain.value)

    def finish(by_product: np.ndarray) -> None:
        by_weight, by_vector = tape.gradient(name), np.empty_like(tabled.vectors)
        for field, span in tabled.spans.items():
            by_weight[field * rank : (field + 1) * rank] += (
                tabled.vectors[span].T @ by_product[span]
            )
            np.matmul(by_product[span], by_field[field].T, out=by_vector[span])
        tape.gradient(EMBEDDING)[tabled.keys] += by_vector

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        sums = tape.shared(f"{name} sums", lambda: zeroed_rows(*tabled.products.shape), finish)
        _add_to_products(entries, *scratch, gradient, sums)
        return [gradient]

    return tape.record(plain.value, backward, plain)


def _tabulate(
    batch: Batch, vectors: np.ndarray, weights: np.ndarray, by_field: np.ndarray
) -> _Tabled | None:
    if len(batch) < FEWEST_ROWS:
        return None
    fields = len(by_field)
    field_of_key, shares_keys = np.full(len(batch.keys), fields, np.uint16), np.zeros(fields, bool)
    _fields_of_keys(batch.offsets, batch.index, batch.fields, field_of_key, shares_keys)
    counts = np.bincount(field_of_key, minlength=fields)[:fields]
    entries = np.bincount(field_of_key, batch.counts, fields)[:fields]
    # A field with many entries in a row is cheaper to pool first.
    is_tabled = (counts * REPEATS <= len(batch)) & (entries <= 2 * len(batch)) & ~shares_keys
    smallest_first = np.argsort(counts, kind="stable")
    floats = np.cumsum((counts * is_tabled)[smallest_first]) * by_field.shape[2]
    is_tabled[smallest_first[floats > MOST_FLOATS]] = False
    if not is_tabled.any():
        return None
    keys = np.flatnonzero(np.append(is_tabled, False).take(field_of_key))
    keys = keys[np.argsort(field_of_key[keys], kind="stable")]
    row_of_key = np.zeros(len(batch.keys), np.uint32)
    row_of_key[keys] = np.arange(len(keys))
    bounds = itertools.pairwise([0, *np.cumsum(counts[is_tabled]).tolist()])
    spans = dict(
        zip(np.flatnonzero(is_tabled).tolist(), itertools.starmap(slice, bounds), strict=True)
    )
    own, products = vectors.take(keys, axis=0), aligned_rows(len(keys), by_field.shape[2])
    for field, span in spans.items():
        np.matmul(own[span], by_field[field], out=products[span])
    plain_places = np.append(np.where(is_tabled, -1, np.cumsum(~is_tabled) - 1), -1)
    rows = np.delete(np.arange(len(weights)), np.flatnonzero(is_tabled.repeat(by_field.shape[1])))
    return _Tabled(spans, keys, row_of_key, own, products, plain_places, rows, weights[rows])


@kernel
def _fields_of_keys(
    offsets: np.ndarray,
    index: np.ndarray,
    fields: np.ndarray,
    field_of_key: np.ndarray,
    shares_keys: np.ndarray,
) -> None:
    """Give each key the lowest field that it is in, and mark the fields that lose one so."""
    none = len(shares_keys)
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            field, before = field_at(fields, entry, offsets[row]), field_of_key[index[entry]]
            field_of_key[index[entry]] = min(field, before)
            if (field != before) & (max(field, before) < none):
                shares_keys[max(field, before)] = True


@inlined
def _pick(entries: tuple, row: int, picked: np.ndarray, factors: np.ndarray) -> np.uint64:
    """List the products that a row adds up, and their factors. Counts them."""
    offsets, index, values, fields, plain_places, row_of_key = entries
    count, none = np.uint64(0), len(plain_places) - 1
    for entry in range(offsets[row], offsets[row + 1]):
        field = min(field_at(fields, entry, offsets[row]), none)
        picked[count], factors[count] = row_of_key[index[entry]], value_at(values, entry)
        count += np.uint64((plain_places[np.uint64(field)] < 0) & (field < none))
    return count


@inlined
def _load_block(array: np.ndarray, row: int, column: int, left: int) -> tuple:
    """Four sets of lanes, which stay in registers while all of a row's products pass."""
    return (
        simd.load(array, row, column, left),
        simd.load(array, row, column + LANES, left - LANES),
        simd.load(array, row, column + 2 * LANES, left - 2 * LANES),
        simd.load(array, row, column + 3 * LANES, left - 3 * LANES),
    )


@inlined
def _store_block(array: np.ndarray, row: int, column: int, left: int, block: tuple) -> None:
    simd.store(array, row, column, left, block[0])
    simd.store(array, row, column + LANES, left - LANES, block[1])
    simd.store(array, row, column + 2 * LANES, left - 2 * LANES, block[2])
    simd.store(array, row, column + 3 * LANES, left - 3 * LANES, block[3])


@inlined
def _plus(base: tuple, factor: np.float32, block: tuple) -> tuple:
    (a, b, c, d), (p, q, r, s) = block, base
    return fused(a, factor, p), fused(b, factor, q), fused(c, factor, r), fused(d, factor, s)


@kernel
def _add_products(
    entries: tuple, picked: np.ndarray, factors: np.ndarray, products: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(sums)):
        count = _pick(entries, row, picked, factors)
        for column in range(0, sums.shape[1], 4 * LANES):
            left = sums.shape[1] - column
            block = _load_block(sums, row, column, left)
            for n in range(count):
                block = _plus(block, factors[n], _load_block(products, picked[n], column, left))
            _store_block(sums, row, column, left, block)


@kernel
def _add_to_products(
    entries: tuple, picked: np.ndarray, factors: np.ndarray, by_row: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(by_row)):
        count = _pick(entries, row, picked, factors)
        for column in range(0, sums.shape[1], 4 * LANES):
            left = sums.shape[1] - column
            block = _load_block(by_row, row, column, left)
            for n in range(count):
                updated = _plus(_load_block(sums, picked[n], column, left), factors[n], block)
                _store_block(sums, picked[n], column, left, updated)
