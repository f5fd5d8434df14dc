"""Detecting a column whose ids are those of training in another spelling, such as 17 for 00017."""

from collections import Counter
from collections.abc import Callable
from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa

from shardfm.core.errors import ShardfmError
from shardfm.core.features import cells
from shardfm.core.features.faults import Faults
from shardfm.core.modelfile.store import SavedStore
from shardfm.core.profile import ColumnCounts, ColumnProfile
from shardfm.core.specs import LINEAR
from shardfm.worker.input.tables import Table, all_names, read_columns

MIN_ROW_COUNT = 20
_SAMPLE_ROW_COUNT = 512
_MIN_EXCESS_SHARE = 0.1  # of unseen entries, over the share in validation
_MAX_DIGITS = 20


def _list_spellings(text: str) -> list[str]:
    """An integer as plain digits, with leading zeros, and as Java writes a double."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return []
    if not number.is_finite() or number.adjusted() >= _MAX_DIGITS or number != int(number):
        return []
    sign, digits = "-" * (number < 0), str(abs(int(number)))
    padded = (sign + digits.zfill(width) for width in range(len(digits), _MAX_DIGITS + 1))
    return [*padded, f"{sign}{digits[0]}.{digits[1:].rstrip('0') or 0}E{len(digits) - 1}"]


def _select_known(store: SavedStore, column_name: str, rules: int, texts: list[str]) -> set[str]:
    if not texts:
        return set()
    salts = np.array([cells.salt_for(column_name)])
    keys, indices = np.unique(
        cells.keys_of([pa.array(texts)], salts, rules=rules)[:, 0], return_inverse=True
    )
    is_known = store.pull(keys)[LINEAR][indices, 0] != 0
    return {text for text, known in zip(texts, is_known, strict=True) if known}


def _check_column(store: SavedStore, column: ColumnProfile, table: Table, first_row: int) -> None:
    if column.name not in all_names(table):  # A calendar feature has no cells of its own.
        return
    row_count = min(len(table) - first_row, _SAMPLE_ROW_COUNT)
    array = read_columns(table, first_row, row_count, [column.name], Faults(row_count))[column.name]
    cell_bytes = cells.as_text(array).cast(pa.binary()).fill_null(b"").to_pylist()
    texts = [cell.decode(errors="replace") for cell in cell_bytes]
    occurrences = Counter(texts)
    if len(occurrences) < 2:
        return
    known_texts = _select_known(store, column.name, column.text_rules, list(occurrences))
    spellings = {text: _list_spellings(text) for text in occurrences if text not in known_texts}
    known_spellings = _select_known(
        store, column.name, column.text_rules, [s for v in spellings.values() for s in v]
    )
    respelled = {
        text: spelling
        for text, candidates in spellings.items()
        for spelling in known_spellings.intersection(candidates)
    }
    excess_count = sum(map(occurrences.__getitem__, spellings)) - column.unseen_share * row_count
    threshold = max(excess_count / 2, _MIN_EXCESS_SHARE * row_count)
    if len(respelled) > 1 and sum(map(occurrences.__getitem__, respelled)) >= threshold:
        text, spelling = next(iter(respelled.items()))
        raise ShardfmError(
            f"{table.where(first_row + texts.index(text))}: column {column.name!r} has {text!r} "
            f"where the training data had {spelling!r}, and its other values differ in the same "
            "way, so the model would treat them as unseen. Write the column as in training"
        )


def check_spelling(
    store: SavedStore, counts: ColumnCounts, open_column: Callable[[str], tuple[Table, int]]
) -> None:
    """Refuse the scored rows of `counts` if a change of spelling made a column's values unseen.

    `open_column(name)` gives a table that has the column, and the index of the first scored row.
    """
    assert store.imputer
    shares = counts.unseen_shares.tolist()
    for column, share, total in zip(store.imputer.profile, shares, counts.total, strict=True):
        is_suspect = share > column.unseen_share + _MIN_EXCESS_SHARE and total >= MIN_ROW_COUNT
        if is_suspect and column.role == "category":
            _check_column(store, column, *open_column(column.name))
