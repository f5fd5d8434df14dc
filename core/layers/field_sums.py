"""FFM's pair term for rows with long lists, in time linear in the row's length.

With S[f, g] the sum of x_i v_{i,g} over the entries i of field f, the pairs between two fields add
up to <S[f, g], S[g, f]>. Within a field, each entry multiplies the sum of those before it.
"""

import numpy as np

from shardfm.core.jit import inlined, kernel
from shardfm.core.layers.embedding import field_at
from shardfm.core.layers.linear import value_at


@inlined
def _sum_fields(entries: tuple, row: int, vectors: np.ndarray, sums: np.ndarray) -> float:
    """Set `sums` [field, field * rank] to the row's S. Return the sum of pairs within fields."""
    offsets, index, values, fields, field_count = entries
    width, within_fields = sums.shape[1], 0.0
    rank = width // field_count
    for field in range(field_count):
        for column in range(width):
            sums[field, column] = 0
    for entry in range(offsets[row], offsets[row + 1]):
        field = field_at(fields, entry, offsets[row])
        if field < field_count:
            key, value = index[entry], np.float64(value_at(values, entry))
            for column in range(field * rank, (field + 1) * rank):
                within_fields += value * vectors[key, column] * sums[field, column]
            for column in range(width):
                sums[field, column] += value * vectors[key, column]
    return within_fields


@kernel
def score_by_field_sums(
    entries: tuple, rows: np.ndarray, vectors: np.ndarray, sums: np.ndarray, scores: np.ndarray
) -> None:
    """Set `scores[rows]`. `sums` is a float64 buffer of shape [field, field * rank]."""
    rank = sums.shape[1] // len(sums)
    for row in rows:
        score = _sum_fields(entries, row, vectors, sums)
        for field in range(len(sums)):
            for other in range(field):
                for k in range(rank):
                    score += sums[field, other * rank + k] * sums[other, field * rank + k]
        scores[row] = score


@kernel
def backpropagate_by_field_sums(
    entries: tuple,
    rows: np.ndarray,
    vectors: np.ndarray,
    sums: np.ndarray,
    score_gradient: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """The derivative by v_{i,g} is x_i S[g, f], less the entry's own term if g is its field f."""
    offsets, index, values, fields, field_count = entries
    rank = sums.shape[1] // field_count
    for row in rows:
        _sum_fields(entries, row, vectors, sums)
        for field in range(field_count):  # Transpose, so that each entry reads one row of `sums`.
            for other in range(field):
                for k in range(rank):
                    lower, upper = (field, other * rank + k), (other, field * rank + k)
                    sums[lower], sums[upper] = sums[upper], sums[lower]
        for entry in range(offsets[row], offsets[row + 1]):
            field = field_at(fields, entry, offsets[row])
            if field < field_count:
                key, value = index[entry], np.float64(value_at(values, entry))
                scale = score_gradient[row] * value
                for column in range(sums.shape[1]):
                    is_own_field = field * rank <= column < (field + 1) * rank
                    own_term = value * vectors[key, column] if is_own_field else 0.0
                    gradient[key, column] += scale * (sums[field, column] - own_term)
