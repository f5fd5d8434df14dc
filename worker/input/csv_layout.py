"""Finding a CSV file's header, separator and decimal mark from its first lines."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice, zip_longest

import numpy as np

from shardfm.core.errors import ShardfmError
from shardfm.core.features.faults import MAX_LINE_BYTES, quoted
from shardfm.core.features.list_text import LIST_NAME
from shardfm.core.features.spec import RULES_VERSION, plain_name
from shardfm.core.storage import Location
from shardfm.worker.input.dialects import UNIT_SEPARATOR, detect_backslash_escapes
from shardfm.worker.input.files import InputFile
from shardfm.worker.input.indexing import open_text
from shardfm.worker.input.lines import Syntax, TextFile
from shardfm.worker.input.tables import checked_names

_TITLE_ROWS = 30
_SAMPLE_ROWS = 300
# "1,234" and "1.234" could each be a fraction or a thousand, so they say nothing.
_FRACTION = re.compile(r"\s*[-+]?(?![1-9]\d{0,2}[.,]\d{3}\s*$)\d*([.,])\d+([eE][-+]?\d+)?\s*")
_UNDECIDED = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
_INTEGER_LIST = re.compile(r"\s*\d+(,\d+){2,}\s*")


@dataclass(frozen=True)
class CsvHints:
    separators: tuple[str, ...]  # those to try; the first is the format's own
    quotes: bool | None  # None: yes, unless a quoted cell looks like whole rows
    has_header: bool
    known_names: frozenset[str]  # A header is the first row that has one of these.
    fixed_names: tuple[str, ...] = ()  # without a header; by default 0, 1, 2, ...
    label_place: int = 0  # among those; rows to predict may lack it
    decimal_mark: str | None = None
    not_numbers: tuple[str, ...] = ()  # patterns of columns with no say in the decimal mark
    numbers: tuple[str, ...] = ()  # patterns of columns that have a say whatever their names
    rules_version: int = RULES_VERSION  # 1 takes a backslash for text, and a list for a number.
    keeps_blank_rows: bool = False


@dataclass(frozen=True)
class CsvLayout:
    text: TextFile
    names: list[str]
    point: int
    separator: str  # in the file; `text.syntax` has a single byte for it
    needs_conversion: bool  # whether or not it has backslash escapes


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    line: int
    end: int  # bytes from the start of the text


def _get_delimiter(separator: str) -> str:
    return separator if len(separator) == 1 else UNIT_SEPARATOR


def _rows(head: bytes, separator: str, hints: CsvHints) -> Iterator[_Row]:
    end, delimiter, quotes = 0, _get_delimiter(separator), hints.quotes is not False
    uses_backslashes = (
        quotes
        and hints.rules_version > 1
        and b'\\"' in head
        and detect_backslash_escapes(
            [np.frombuffer(head, np.uint8)], separator, Syntax(ord(delimiter), quotes=True), ""
        )
    )

    def lines() -> Iterator[str]:
        nonlocal end
        for line in head.splitlines(keepends=True):
            end += len(line)
            yield line.decode(errors="replace").replace(separator, delimiter)

    reader = csv.reader(
        lines(),
        delimiter=delimiter,
        escapechar="\\" if uses_backslashes else None,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
    )
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield _Row(cells, reader.line_num, end)
    except csv.Error:  # A cell too long for this look; the real reader has its own limit.
        return


def _name(cell: str) -> str:
    return cell.strip().strip('"')


def _head(text: TextFile) -> bytes:
    size = 1 << 16
    while True:
        head = text.load(text.first_byte, text.first_byte + size).tobytes()
        whole = head[: head.rfind(b"\n") + 1]
        if whole.count(b"\n") > 3 or size >= min(text.file.size, MAX_LINE_BYTES):
            break
        size *= 4
    if head and not whole:
        raise ShardfmError(
            f"{text.file.name}, line 1: the line is longer than the limit of "
            f"{MAX_LINE_BYTES >> 20} MiB"
        )
    return whole


def _find_header(tries: dict[str, list[_Row]], known: frozenset[str]) -> tuple[str, int] | None:
    """The separator and row that hold the most known names, then the most cells."""
    found = {
        (separator, number): (matches, sum(map(bool, row.cells)), -number)
        for separator, rows in tries.items()
        for number, row in enumerate(rows[:_TITLE_ROWS])
        if (matches := len(known & {plain_name(_name(cell)) for cell in row.cells}))
    }
    if not found:
        return None
    separator, _ = max(found, key=lambda place: found[place][:2])
    # A title can mention a name, but it leaves most of its row empty.
    full = max(score[1] for place, score in found.items() if place[0] == separator) / 2
    number = min(n for (s, n), score in found.items() if s == separator and score[1] > full)
    matches, width, _ = found[separator, number]
    # Below a row as full as itself, a lone `y` or `click` is a value.
    above = tries[separator][:number]
    if matches == 1 and above and sum(map(bool, above[-1].cells)) >= width > 1:
        return None
    return separator, number


def _get_common_width(rows: list[_Row]) -> int:
    """The cell count that all `rows` share, or 0."""
    widths = {len(row.cells) for row in rows}
    return widths.pop() if len(widths) == 1 else 0


def _choose_header(tries: dict[str, list[_Row]], hints: CsvHints) -> tuple[str, int] | None:
    """As `_find_header`, but the format's own separator wins if it fits every row."""
    own = hints.separators[0]
    header = _find_header({own: tries[own]}, hints.known_names)
    if header and _get_common_width(tries[own][header[1] :]) > 1:
        return header
    return _find_header(tries, hints.known_names)


def _choose_separator(tries: dict[str, list[_Row]], hints: CsvHints) -> str:
    """For rows without a header: by the model's width, by fitting every row, then the widest."""

    def rank_separator(separator: str) -> tuple[int, ...]:
        width, name_count = _get_common_width(tries[separator]), len(hints.fixed_names)
        return (
            1 < width == name_count,
            1 < width == name_count - 1,
            width > 1 and separator == hints.separators[0],
            width > 1,
            min((len(row.cells) for row in tries[separator][-5:]), default=0),
        )

    return max(tries, key=rank_separator)


def _select_number_cells(
    names: list[str], rows: list[_Row], hints: CsvHints
) -> list[tuple[int, str]]:
    """(line, cell), in file order, from the columns that may hold decimal numbers."""

    def is_list(name: str, cells: tuple[str, ...]) -> bool:
        if LIST_NAME.search(name) and not any(fnmatchcase(name, p) for p in hints.numbers):
            return True
        return any(map(_INTEGER_LIST.fullmatch, cells))

    columns = zip_longest(*(row.cells for row in rows), fillvalue="")
    indices = [
        index
        for index, (name, cells) in enumerate(zip(names, columns, strict=False))
        if not any(fnmatchcase(name, pattern) for pattern in hints.not_numbers)
        and not (hints.rules_version > 1 and is_list(name, cells))
    ]
    return [(row.line, row.cells[i]) for row in rows for i in indices if i < len(row.cells)]


def _decimal_mark(
    text: TextFile, separator: str, cells: list[tuple[int, str]], rules_version: int
) -> str:
    cells = [(line, cell) for line, cell in cells if "." in cell or "," in cell]
    marks = [match[1] for _, cell in cells if (match := _FRACTION.fullmatch(cell))]
    if separator == "," and rules_version > 1:  # Such a file seldom groups thousands by points.
        marks += ["." for _, cell in cells if "." in cell and _UNDECIDED.fullmatch(cell)]
    if marks:
        return "," if "." not in marks else "."
    undecided = next((place for place in cells if _UNDECIDED.fullmatch(place[1])), None)
    if undecided and separator == ";":
        raise ShardfmError(
            f"{text.file.name}, line {undecided[0]}: the mark in {quoted(undecided[1])} could "
            "be for decimals or for thousands. Set ml.data.decimal, or save plain numbers"
        )
    return "," if separator == ";" and any("," in cell for _, cell in cells) else "."


def open_csv(
    file: InputFile, hints: CsvHints, encoding: str | None, staging: Location
) -> CsvLayout | None:
    """None for a file with nothing in it."""
    text = open_text(file, Syntax(), encoding, staging)
    head, name, quotes = _head(text), text.file.name, hints.quotes is not False
    tries = {s: list(islice(_rows(head, s, hints), _SAMPLE_ROWS)) for s in hints.separators}
    widest = _choose_separator(tries, hints)
    if not tries[widest]:
        if len(head) + text.first_byte < text.file.size:
            raise ShardfmError(f"{name}, line 1: there is no header or row at the file's start")
        return None
    if hints.has_header:
        header = _choose_header(tries, hints)
        if header is None:
            first = tries[widest][0]
            raise ShardfmError(
                f"{name}, line {first.line}: no header has a column named "
                f"{' or '.join(sorted(hints.known_names)[:6])}; the first row is "
                f"{', '.join(map(quoted, first.cells[:8]))}{', ...' * (len(first.cells) > 8)}. "
                "Set ml.data.label.col, ml.data.separator or ml.data.has.header=false"
            )
        separator, number = header
        row, rows = tries[separator][number], tries[separator][number + 1 :]
        names, skipped = [_name(cell) for cell in row.cells], row.end
        if any("\ufffd" in cell for cell in names):
            raise ShardfmError(f"{name}, line {row.line}: this is not UTF-8. Set ml.data.encoding")
    else:
        separator, row, rows, skipped = widest, tries[widest][0], tries[widest], 0
        width, names = len(row.cells), list(hints.fixed_names)
        names = names or [str(number) for number in range(width)]
        if width == len(names) - 1:
            del names[hints.label_place]
    names = checked_names(names, text.file)
    mark = hints.decimal_mark or _decimal_mark(
        text, separator, _select_number_cells(names, rows, hints), hints.rules_version
    )
    delimiter = ord(_get_delimiter(separator))
    syntax = Syntax(delimiter, False, quotes, len(names), hints.keeps_blank_rows)
    text = replace(text, syntax=syntax, first_byte=text.first_byte + skipped)
    is_padded = len(row.cells) > 1 and all(cell.startswith(" ") for cell in row.cells[1:])
    needs_conversion = len(separator) > 1 or (is_padded and quotes and hints.rules_version > 1)
    return CsvLayout(text, names, ord(mark), separator, needs_conversion)
