"""Arrow columns to keys and numbers, alike for every type that a file may give a column.

A category's key is that of its text, so 260, "260" and "260.0" are one. Saved models hold these
keys, so the way they are made can never change for a rules version.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import xxhash

from shardfm.core.features.cell_text import (
    NOT_A_NUMBER,
    missing_keys,
    text_key,
    text_number,
    trim,
    whole_key,
)
from shardfm.core.features.columns import TextColumns
from shardfm.core.features.normalization import (
    canonicalize_cell,
    clean_cell,
    has_variant_bytes,
    may_be_variant,
    needs_cleaning,
)
from shardfm.core.features.spec import LITERAL_TEXT
from shardfm.core.features.text import POINT
from shardfm.core.jit import kernel

_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def salt_for(name: str) -> np.uint64:
    return np.uint64(xxhash.xxh64_intdigest(name.encode()))


def whole_keys(numbers: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """Keys for columns of int64 or uint64 numbers, as [row, column] from [column, row]."""
    keys = np.empty(numbers.shape[::-1], np.uint64)
    _whole_keys(numbers.view(np.uint64), numbers.dtype.kind == "i", salts, keys)
    return keys


def decoded(array: pa.Array) -> pa.Array:
    """The same values, in a type whose slices can be written without the rest of the array."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return pa.array([cell and str(cell) for cell in array.to_pylist()], pa.string())
        return decoded(array.storage)
    if pa.types.is_dictionary(kind):
        return array.dictionary_decode()
    if kind in _VIEWS:
        return array.cast(_VIEWS[kind])
    if isinstance(kind, pa.ListType | pa.LargeListType) and pa.types.is_dictionary(kind.value_type):
        return array.cast(pa.list_(kind.value_type.value_type))
    return array


def joined(arrays: Sequence[pa.Array]) -> pa.Array:
    if isinstance(arrays, TextColumns):
        return arrays.cells
    if pa.types.is_dictionary(arrays[0].type):  # Merged dictionaries could outgrow their indices.
        arrays = list(map(decoded, arrays))
    return decoded(pa.concat_arrays(arrays) if len(arrays) > 1 else arrays[0])


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.binary())


def as_text(array: pa.Array) -> pa.Array:
    """Text or bytes as they are, and anything else as Arrow spells it."""
    array = decoded(array)
    if is_text(array.type):
        return array
    kind = array.type
    if pa.types.is_timestamp(kind):  # As UTC: Spark gives each a zone, and other writers none.
        array = array.cast(pa.timestamp(kind.unit))
    if pa.types.is_duration(kind):  # Arrow spells one as a count of its unit.
        array = array.cast(pa.duration("ns"))
    text = array.cast(pa.binary() if "binary" in str(kind) else pa.string())
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind) or pa.types.is_decimal(kind):
        import pyarrow.compute as pc

        # Trailing zeros tell only of the unit or scale that the writer chose.
        return pc.replace_substring_regex(text, r"^(0)E-\d+$|(\.\d*[1-9])0+$|\.0+$", r"\1\2")
    return text


def get_text_buffers(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of all cells and their offsets. Nulls become empty cells."""
    if array.null_count:
        array = array.fill_null("")
    _, offsets, data = array.buffers()
    text = np.frombuffer(data or b"", np.uint8)
    text.flags.writeable = False  # One type of array, so kernels compile once.
    offsets = np.frombuffer(offsets or bytes(4), np.int32, len(array) + 1, 4 * array.offset)
    offsets.flags.writeable = False
    return text, offsets


def text_of(array: pa.Array) -> np.ndarray:
    """The bytes of all cells, end to end."""
    text, offsets = get_text_buffers(array)
    return text[offsets[0] : offsets[-1]]


def clean_cells(array: pa.Array) -> pa.Array:
    """A string or binary `array` without invisible differences; itself if it has none."""
    if text_of(array).max(initial=0) < 128:
        return array
    mask = np.empty(len(array), bool)
    _mark_unclean_cells(*get_text_buffers(array), mask)
    if not mask.any():
        return array
    import pyarrow.compute as pc

    cleaned = map(clean_cell, array.filter(mask).view(pa.binary()).to_pylist())
    return pc.replace_with_mask(array, mask, pa.array(cleaned, pa.binary()).view(array.type))


def _hash_text(
    text: pa.Array, salts: np.ndarray, point: int, rules: int
) -> tuple[np.ndarray, np.ndarray]:
    """Keys as [row, column], and the indices in `text` of cells that may not be canonical."""
    keys = np.empty((len(text) // len(salts), len(salts)), np.uint64)
    variants = np.empty(len(text), np.int32)
    buffers, suspect_columns = get_text_buffers(text), np.zeros(len(salts), bool)
    variant_count = _text_keys(*buffers, point, rules, salts, keys, suspect_columns, variants)
    return keys, variants[:variant_count]


def _hash_text_columns(
    text: pa.Array, salts: np.ndarray, point: int, rules: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """As `hash_columns`, for string or binary columns that are joined end to end."""
    keys, variants = _hash_text(text, salts, point, rules)
    if not len(variants):
        return keys, None
    is_rounded = np.zeros(keys.shape[::-1], bool)
    columns, rows = np.divmod(variants, len(keys))
    for column in np.unique(columns).tolist():
        own = columns == column
        distinct = text.take(variants[own]).view(pa.binary()).dictionary_encode()
        canonical = [canonicalize_cell(cell, point) for cell in distinct.dictionary.to_pylist()]
        is_lost = np.array([cell is None for cell in canonical])
        own_salts, indices = salts[column : column + 1], distinct.indices.to_numpy()
        own_keys = _hash_text(pa.array(canonical, pa.binary()), own_salts, point, rules)[0][:, 0]
        is_rounded[column, rows[own]] = is_lost[indices]
        keys[rows[own], column] = np.where(
            is_lost[indices], keys[rows[own], column], own_keys[indices]
        )
    return keys, is_rounded


def hash_columns(
    arrays: Sequence[pa.Array], salts: np.ndarray, point: int, rules: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Keys as [row, column], for columns of one type, by the text `rules` of `spec.py`.

    Also a [column, row] mask of the floating-point numbers that have lost digits, or None.
    """
    shape = len(arrays), len(arrays[0])
    cells, is_rounded = joined(arrays), None
    if pa.types.is_integer(cells.type):
        wholes = cells.fill_null(0) if cells.null_count else cells
        wide = np.int64 if pa.types.is_signed_integer(cells.type) else np.uint64
        keys = whole_keys(np.asarray(wholes.to_numpy(), wide).reshape(shape), salts)
        absent = cells.is_null().to_numpy(False) if cells.null_count else None
    elif pa.types.is_floating(cells.type):
        narrow = cells.to_numpy(False)
        reals = narrow.astype(np.float64).reshape(shape)
        is_rounded = np.abs(reals) > 2.0 ** (np.finfo(narrow.dtype).nmant + 1)
        whole, absent = (reals == np.floor(reals)) & (np.abs(reals) < 2**63), np.isnan(reals)
        keys = whole_keys(np.where(whole, reals, 0).astype(np.int64), salts)
        if not (whole | absent).all():
            text_keys = _hash_text_columns(as_text(cells), salts, POINT, rules)[0]
            keys = np.where(whole.T, keys, text_keys)
    else:
        return _hash_text_columns(as_text(cells), salts, point, rules)
    if absent is not None and absent.any():
        np.copyto(keys, missing_keys(salts), where=absent.reshape(shape).T)
    return keys, is_rounded


def keys_of(
    arrays: Sequence[pa.Array], salts: np.ndarray, point: int = POINT, rules: int = LITERAL_TEXT
) -> np.ndarray:
    """The keys of `hash_columns`."""
    return hash_columns(arrays, salts, point, rules)[0]


def numbers_of(
    arrays: Sequence[pa.Array], point: int = POINT, *, words: bool = False
) -> np.ndarray:
    """float64 as [column, row], for columns of one type. With `words`, yes and true are 1."""
    shape = len(arrays), len(arrays[0])
    cells = joined(arrays)
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return cells.to_numpy(False).astype(np.float64).reshape(shape)
    if pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
        return np.full(shape, NOT_A_NUMBER)
    numbers, text = np.empty(len(cells)), as_text(cells)
    all_parsed = _text_numbers(*get_text_buffers(text), point, words, numbers)
    if not all_parsed and (cleaned := clean_cells(text)) is not text:
        _text_numbers(*get_text_buffers(cleaned), point, words, numbers)
    return numbers.reshape(shape)


@kernel
def _whole_keys(numbers: np.ndarray, signed: bool, salts: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(keys)):
        own = keys[row]
        for column in range(len(salts)):  # A loop of its own, so that the mixing vectorises.
            own[column] = numbers[column, row]
    for row in range(len(keys)):
        own = keys[row]
        for column in range(len(salts)):
            bits = own[column]
            negative = signed & (np.int64(bits) < 0)
            own[column] = whole_key(
                np.uint64(0) - bits if negative else bits, negative, salts[column]
            )


@kernel
def _text_keys(
    text: np.ndarray,
    offsets: np.ndarray,
    point: int,
    rules: int,
    salts: np.ndarray,
    keys: np.ndarray,
    suspect_columns: np.ndarray,
    variants: np.ndarray,
) -> int:
    """Returns how many cell indices it wrote to `variants`. `suspect_columns` starts all false."""
    variant_count = 0
    for first in range(0, len(keys), 64):
        for column in range(len(salts)):
            has_suspect = False
            for row in range(first, min(first + 64, len(keys))):
                cell = np.uint64(column * len(keys) + row)
                start, stop = np.int64(offsets[cell]), np.int64(offsets[cell + np.uint64(1)])
                start, stop = trim(text, start, stop)
                key, is_suspect = text_key(text, start, stop, point, rules, salts[column])
                keys[np.uint64(row), column] = key
                has_suspect |= is_suspect
            suspect_columns[column] |= has_suspect
    for column in range(len(salts) if rules != LITERAL_TEXT else 0):
        first_cell, stop_cell = column * len(keys), (column + 1) * len(keys)
        start, stop = np.int64(offsets[first_cell]), np.int64(offsets[stop_cell])
        if suspect_columns[column] or has_variant_bytes(text, start, stop):
            for index in range(first_cell, stop_cell):
                start, stop = trim(text, np.int64(offsets[index]), np.int64(offsets[index + 1]))
                variants[variant_count] = index
                variant_count += may_be_variant(text, start, stop)
    return variant_count


@kernel
def _text_numbers(
    text: np.ndarray, offsets: np.ndarray, point: int, words: bool, numbers: np.ndarray
) -> bool:
    """Returns whether every cell is a number or missing."""
    all_parsed = True
    for cell in range(len(numbers)):
        start, stop = trim(text, np.int64(offsets[cell]), np.int64(offsets[cell + 1]))
        numbers[cell] = number = text_number(text, start, stop, point, words)
        all_parsed &= number != NOT_A_NUMBER
    return all_parsed


@kernel
def _mark_unclean_cells(text: np.ndarray, offsets: np.ndarray, mask: np.ndarray) -> None:
    for cell in range(len(mask)):
        mask[cell] = needs_cleaning(text, np.int64(offsets[cell]), np.int64(offsets[cell + 1]))
