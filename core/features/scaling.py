"""Scaling the values of sparse rows to about 1, the size that the default rates assume."""

from collections.abc import Callable

import numpy as np

from shardfm.core.batch import make_batch
from shardfm.core.features.spec import DataSpec, ValueScaling
from shardfm.core.imputation import find_key
from shardfm.core.jit import kernel
from shardfm.core.rows import Rows

_MIN_UNSCALED, _MAX_UNSCALED = 1 / 64, 4.0  # of a key's magnitude
_MAX_OUTLIER_RATIO = 64  # to the geometric mean of a key's values
_MIN_OCCURRENCES_TO_ENLARGE = 16
_RARE_OCCURRENCES = 2
_MAX_LISTED_KEYS = 1 << 14
_MAX_EXPONENT = 120


def _compute_exponents(magnitudes: np.ndarray) -> np.ndarray:
    """The powers of two, which scale exactly, that bring `magnitudes` into (0.5, 1]."""
    return np.clip(-np.ceil(np.log2(magnitudes)), -_MAX_EXPONENT, _MAX_EXPONENT).astype(np.int8)


def _measure_keys(sample: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ascending keys, their counts of non-zero values, and the winsorised RMS of those."""
    batch = make_batch(sample)
    index, sizes = batch.index[batch.values != 0], np.abs(batch.values[batch.values != 0])
    counts = np.bincount(index, minlength=len(batch.keys))
    divisors = np.maximum(counts, 1)
    limits = _MAX_OUTLIER_RATIO * np.exp(np.bincount(index, np.log(sizes), len(counts)) / divisors)
    squares = np.bincount(index, np.minimum(sizes, limits[index]) ** 2, len(counts))
    return batch.keys[counts > 0], counts[counts > 0], np.sqrt(squares / divisors)[counts > 0]


def _select_outliers(counts: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """The ascending indices of the most frequent keys whose magnitude is far from 1."""
    is_small = (magnitudes < _MIN_UNSCALED) & (counts >= _MIN_OCCURRENCES_TO_ENLARGE)
    indices = np.flatnonzero((magnitudes > _MAX_UNSCALED) | is_small)
    return np.sort(indices[counts[indices].argsort(kind="stable")[-_MAX_LISTED_KEYS:]])


def fit_value_scaling(sample: Rows) -> ValueScaling | None:
    """A scale for each key in `sample`, or None if all values are already about 1.

    Keys outside the sample take the scale of its rare keys.
    """
    if not len(sample.values):
        return None
    keys, counts, magnitudes = _measure_keys(sample)
    rare_magnitudes = magnitudes[counts <= _RARE_OCCURRENCES]
    median = np.quantile(rare_magnitudes, 0.5, method="lower") if len(rare_magnitudes) else 1.0
    is_typical = _MIN_UNSCALED <= median <= _MAX_UNSCALED
    default_exponent = 0 if is_typical else int(_compute_exponents(np.asarray(median)))
    listed = _select_outliers(counts, np.ldexp(magnitudes, default_exponent))
    if not (len(listed) or default_exponent):
        return None
    exponents = _compute_exponents(magnitudes[listed])
    return ValueScaling(keys[listed].tobytes(), exponents.tobytes(), default_exponent)


def extend_value_scaling(
    scaling: ValueScaling | None, sample: Rows, mask_new: Callable[[np.ndarray], np.ndarray]
) -> ValueScaling | None:
    """`scaling` with scales for new keys in `sample`, to which it has already been applied.

    `mask_new(keys)` marks those of ascending `keys` that have no weights yet.
    """
    if not len(sample.values):
        return scaling
    saved = scaling or ValueScaling(b"", b"", 0)
    saved_keys = np.frombuffer(saved.keys, np.uint64)
    keys, counts, magnitudes = _measure_keys(sample)
    listed = _select_outliers(counts, magnitudes)
    listed = listed[~np.isin(keys[listed], saved_keys)]
    if not len(listed) or not len(listed := listed[mask_new(keys[listed])]):
        return scaling
    exponents = _compute_exponents(np.ldexp(magnitudes[listed], -saved.default_exponent))
    keys = np.r_[saved_keys, keys[listed]]
    exponents = np.r_[np.frombuffer(saved.exponents, np.int8), exponents][keys.argsort()]
    return ValueScaling(np.sort(keys).tobytes(), exponents.tobytes(), saved.default_exponent)


def get_value_scales(scaling: ValueScaling | None, keys: np.ndarray) -> np.ndarray:
    """float32 [key]: the factor on each key's values."""
    scales = np.ones(len(keys), np.float32)
    if scaling:
        exponents = np.append(np.frombuffer(scaling.exponents, np.int8), scaling.default_exponent)
        listed_scales = np.ldexp(np.float32(1), exponents)
        _look_up_scales(np.frombuffer(scaling.keys, np.uint64), listed_scales, keys, scales)
    return scales


def scale_values(rows: Rows, spec: DataSpec) -> None:
    """Apply the model's normalisation or scaling to `rows`."""
    if spec.normalize:
        rows.normalize()
    elif spec.value_scaling:
        scales = get_value_scales(spec.value_scaling, rows.keys)
        rows.values = rows.values * scales if len(rows.values) else scales


@kernel
def _look_up_scales(
    listed_keys: np.ndarray, listed_scales: np.ndarray, keys: np.ndarray, scales: np.ndarray
) -> None:
    """The last of `listed_scales` is for keys that are not in `listed_keys`."""
    for entry in range(len(keys)):
        scales[entry] = listed_scales[find_key(listed_keys, keys[entry])]
