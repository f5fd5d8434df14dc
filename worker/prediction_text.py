"""Predictions as lines of comma-separated text."""

import numpy as np
import pyarrow as pa

from shardfm.core.features.cells import text_of

_FORMULA_START = r"[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]"  # with the full-width forms
# Leading apostrophes are skipped, so that escaping never makes two ids equal.
_FORMULA = rf"^'*([\t\r\n]|\s*{_FORMULA_START})"
# A signed number or word, or base64 of either alphabet. None can call a function or a program.
_SIGNED_TOKEN = (
    r"^'* *("
    r"[+-][\w.]*|[+-][\d.]+[eE][+-]\d+"
    r"|\+[A-Za-z0-9+/]{7,}|-[\w-]{7,}|[+-][\w+/-]+={1,2}"
    r") *$"
)
# Spreadsheets also split lines at tabs and semicolons, which could start a cell with a formula.
_NEEDS_QUOTES = rf"[,\"\r\n]|[;\t]\s*{_FORMULA_START}"


def _escape_ids(ids: pa.Array) -> pa.Array:
    """Prefix spreadsheet formulas with an apostrophe, and quote as CSV where necessary."""
    import pyarrow.compute as pc

    if (is_formula := pc.match_substring_regex(ids, _FORMULA)).true_count:
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(ids, _SIGNED_TOKEN))
        ids = pc.if_else(is_formula, pc.binary_join_element_wise("'", ids, ""), ids)
    if (needs_quotes := pc.match_substring_regex(ids, _NEEDS_QUOTES)).true_count:
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(ids, '"', '""'), '"', "")
        ids = pc.if_else(needs_quotes, quoted, ids)
    return ids


def format_predictions(table: pa.Table) -> np.ndarray:
    """`rowID,pred,prob,label`. Regression has no last two, and writes zeros as Angel does."""
    import pyarrow.compute as pc  # Slow to import, and training on sparse text does not need it.

    columns = [column.combine_chunks().cast(pa.string()) for column in table.columns]
    columns += ["0"] * (4 - len(columns))
    if not pa.types.is_integer(table[0].type):
        columns[0] = _escape_ids(columns[0].fill_null(""))
    return text_of(
        pc.binary_join_element_wise(pc.binary_join_element_wise(*columns, ","), "", "\n")
    )
