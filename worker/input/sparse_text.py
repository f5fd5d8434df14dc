"""libsvm, dummy, libffm and dense rows: lines of text, or the same rows as a matrix."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from shardfm.core.features.faults import (
    FLOAT32_MAX,
    MAX_FIELDS,
    MAX_ROW_FEATURES,
    TOO_MANY_FEATURES,
    Faults,
    quoted,
)
from shardfm.core.features.fields import assign_fields
from shardfm.core.features.spec import DataSpec
from shardfm.core.features.text import (
    COLON,
    HASH,
    NEWLINE,
    POINT,
    RETURN,
    SPACE,
    SPAN,
    TAB,
    ZERO,
    byte_at,
    load_word,
    places_of,
    read_real,
    read_whole,
    short_whole,
    trailing_zeros,
    word_at,
)
from shardfm.core.jit import inlined, kernel
from shardfm.core.keys import mix
from shardfm.core.rows import Rows
from shardfm.worker.input.lines import LineFile
from shardfm.worker.input.matrices import id_range, out_of_range
from shardfm.worker.input.source import Decoded

_LIBSVM, _DUMMY, _LIBFFM, _DENSE = range(4)
_FORMATS = {"libsvm": _LIBSVM, "dummy": _DUMMY, "libffm": _LIBFFM, "dense": _DENSE}
_SHAPES = {"libsvm": "id:value", "dummy": "an id", "libffm": "field:id:value", "dense": "a number"}
# What a line starts with. `_ANY` is a label, if there is a token with no colon, or else nothing.
_LABEL, _ID, _NOTHING, _ANY = range(4)
_BAD_LABEL, _BAD_TOKEN, _OUT_OF_RANGE, _TOO_MANY, _BAD_FIELD = range(1, 6)
_QID = np.uint64(int.from_bytes(b"qid:", "little"))
_FLAG = int.from_bytes(b":1", "little")
_FIELD_DIGITS, _ID_DIGITS = len(str(MAX_FIELDS)) - 1, 20
_FLAG_BYTES = _FIELD_DIGITS + _ID_DIGITS + 16 + SPAN  # as far as the short cut may look


class Numbers(Protocol):
    """Rows that need no parsing."""

    def __len__(self) -> int: ...

    def where(self, row: int) -> str: ...

    def decode(self, first: int, count: int, spec: DataSpec) -> tuple[Rows, np.ndarray, Faults]:
        """The rows, and each entry's id after the offset."""


@dataclass(frozen=True)
class SparseText:
    lines: LineFile | Numbers
    spec: DataSpec
    has_label: bool = True
    needs_label: bool = True
    first_token_is_id: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return self.lines.where(row)

    def _first_token(self) -> int:
        if self.first_token_is_id:
            return _ID
        return _NOTHING if not self.has_label else _LABEL if self.needs_label else _ANY

    def read(self, first: int, count: int) -> Decoded:
        spec, names = self.spec, None
        if isinstance(self.lines, LineFile):
            rows, ids, faults, names = self._parsed(self.lines, first, count)
        else:
            rows, ids, faults = self.lines.decode(first, count, spec)
        if spec.type == "dense" and spec.dense_width:
            lengths = np.diff(rows.offsets)
            faults.add(
                lengths != spec.dense_width,
                lambda row: f"the row has {lengths[row]} values instead of {spec.dense_width}",
            )
        if spec.fields:
            assign_fields(rows, ids, spec, faults)
        return Decoded(rows, faults, names)

    def _parsed(
        self, lines: LineFile, first: int, count: int
    ) -> tuple[Rows, np.ndarray, Faults, pa.Array | None]:
        text, bounds = lines.lines(first, count)
        spec, separator = self.spec, lines.text.syntax.separator
        room = int(bounds[-1, 1] - bounds[0, 0]) // 2 + 1  # A token and its gap take two bytes.
        rows = Rows(
            np.zeros(count + 1, np.uint32),
            np.empty(room, np.uint64),  # ids, until they are mixed
            np.zeros(count, np.float32),
            np.empty(room, np.float32),
            np.empty(room if spec.type == "libffm" else 0, np.uint16),
            groups=np.zeros(count, np.uint64),
        )
        problems, tokens = np.zeros(count, np.uint8), np.empty((count, 2), np.int64)
        form = (0,) * _FORMATS[spec.type], self._first_token(), separator
        limits = np.array(id_range(spec), np.uint64)
        arrays = rows.offsets, rows.keys, rows.values, rows.fields, rows.labels, rows.groups
        valued, has_groups = _parse(text, bounds, *form, limits, *arrays, problems, tokens)

        entries, offset = int(rows.offsets[-1]), np.uint64(spec.index_offset % 2**64)
        for array, kept in ((rows.keys, 1), (rows.values, valued), (rows.fields, len(rows.fields))):
            array.resize(entries if kept else 0, refcheck=False)  # A slice would hold all the room.
        rows.values[valued:] = 1
        ids = rows.keys[: entries if spec.fields and spec.type != "libffm" else 0] + offset
        _shift_and_mix(rows.keys, offset)
        rows.groups = rows.groups[: count if has_groups else 0]

        def token(row: int) -> bytes:
            return text[tokens[row, 0] : tokens[row, 1]].tobytes()

        faults = Faults(count)
        faults.add(problems > 0, lambda row: self._explain(problems[row], token(row)))
        names = None
        if self.first_token_is_id:
            names = pa.array([token(row).decode(errors="replace") for row in range(count)])
        return rows, ids, faults, names

    def _explain(self, problem: int, token: bytes) -> str:
        shown, kind = quoted(token), self.spec.type
        if problem == _BAD_LABEL:
            return f"the label {shown} is not a finite number (ml.data.type is {kind})"
        if problem == _OUT_OF_RANGE:
            return out_of_range(f"the id in {shown}", self.spec)
        if problem == _TOO_MANY:
            return TOO_MANY_FEATURES
        if problem == _BAD_FIELD:
            return f"the field in {shown} is past the limit of {MAX_FIELDS:,} fields"
        return (
            f"{shown} is not {_SHAPES[kind]}, as ml.data.type={kind} demands "
            "(ids run from 0 to 2^64 - 1, and values are finite)"
        )


@inlined
def _skip_gaps(text: np.ndarray, position: int, separator: int) -> int:
    while True:
        byte = byte_at(text, position)
        # A return is a gap only before a newline. Elsewhere it would join two lines in silence.
        ends_line = byte == RETURN and byte_at(text, position + 1) in (NEWLINE, RETURN)
        if not (byte in (SPACE, TAB) or byte == separator or ends_line):
            return position
        position += 1


@inlined
def _ends_token(byte: int, separator: int) -> bool:
    return byte in (SPACE, NEWLINE, TAB, RETURN, HASH) or byte == separator


@inlined
def _read_value(text: np.ndarray, start: int, stop: int, separator: int) -> tuple[float, int]:
    """A finite float32 that ends its token, and where; -1 if there is none."""
    if ZERO <= byte_at(text, start) <= ZERO + 9 and byte_at(text, start + 1) in (SPACE, NEWLINE):
        return float(byte_at(text, start) - ZERO), start + 1
    value, end = read_real(text, start, stop, POINT)
    fine = end > start and abs(value) <= FLOAT32_MAX and _ends_token(byte_at(text, end), separator)
    return value, end if fine else -1


@inlined
def _read_feature(
    text: np.ndarray, start: int, stop: int, form: int, separator: int
) -> tuple[np.uint64, np.uint64, float, int]:
    """The field, id and value of a token, and where it ends; -1 if it is malformed."""
    field, name, end = np.uint64(0), np.uint64(0), start
    if form != _DENSE:
        name, end = read_whole(text, start, stop)
        if form == _DUMMY:
            fine = end > start and _ends_token(byte_at(text, end), separator)
            return field, name, 1.0, end if fine else -1
        if form == _LIBFFM and end > start and byte_at(text, end) == COLON:
            field, start = name, end + 1
            name, end = read_whole(text, start, stop)
        if end == start or byte_at(text, end) != COLON:
            return field, name, 0.0, -1
        end += 1
    value, end = _read_value(text, end, stop, separator)
    return field, name, value, end


@inlined
def _read_flags(
    text: np.ndarray, start: int, rules: tuple, ids: np.ndarray, fields: np.ndarray, entry: Any
) -> tuple:
    """A short cut through a run of the commonest token: a valid id with the value 1 and one gap.

    Gives where the run ends, and the next entry.
    """
    form, separator, lowest, highest, last_start, last_entry = rules
    tail, size = (separator, 1) if form == _DUMMY else (_FLAG | separator << 16, 3)
    span, gaps = start - SPAN, np.uint64(0)
    while start < last_start and entry < last_entry:
        field, first = np.uint64(0), start
        if form == _LIBFFM:
            field, digits = short_whole(text, start)
            if not 0 < digits <= _FIELD_DIGITS or byte_at(text, start + digits) != COLON:
                break
            first += digits + 1
        name, digits = short_whole(text, first)
        if digits == 8:
            name, end = read_whole(text, first, first + _ID_DIGITS)
            digits = end - first
        follows = load_word(text, first + digits) & np.uint64((1 << 8 * size) - 1)
        if digits == 0 or follows != np.uint64(tail) or name < lowest or name > highest:
            break
        ids[entry] = name
        if form == _LIBFFM:
            fields[entry] = field
        while gaps == 0:  # Found apart from the digits, so no token waits for the one before.
            span += SPAN
            gaps = places_of(text, span, separator)
        start, entry = span + trailing_zeros(gaps) + 1, entry + np.uint64(1)
        gaps &= gaps - np.uint64(1)
    return start, entry


@kernel
def _shift_and_mix(ids: np.ndarray, offset: np.uint64) -> None:
    for entry in range(len(ids)):
        ids[entry] = mix(ids[entry] + offset)


@kernel
def _parse(
    text: np.ndarray,
    bounds: np.ndarray,
    form_as_length: tuple[int, ...],
    first_token: int,
    separator: int,
    limits: np.ndarray,
    offsets: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
    fields: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    problems: np.ndarray,
    tokens: np.ndarray,
) -> tuple[Any, bool]:
    """Every row ends in a newline, which stops every loop. A bad row is left empty.

    `tokens` gets the bounds of a row's bad token, or else of its first. Returns how many
    `values` are written, after which all are 1, and whether any row has a group.
    """
    form = len(form_as_length)  # Known when it is compiled, so other formats' code falls away.
    lowest, highest = limits[0], limits[1]
    has_flags = form != _DENSE and not ZERO <= separator <= COLON  # It must not be in a token.
    entry, valued, has_groups = np.uint64(0), np.uint64(0), False
    for row in range(len(bounds)):
        stop, first_entry, problem = bounds[row, 1], entry, 0
        start = end = _skip_gaps(text, bounds[row, 0], separator)
        colon = False
        while not _ends_token(byte_at(text, end), separator):
            colon |= byte_at(text, end) == COLON
            end += 1
        tokens[row, 0], tokens[row, 1] = start, end
        if first_token == _NOTHING or (first_token == _ANY and (colon or end == start)):
            end = start
        elif first_token != _ID:
            label, end = _read_value(text, start, stop, separator)
            labels[row], problem = label, _BAD_LABEL if end < 0 else 0

        last_entry = first_entry + np.uint64(MAX_ROW_FEATURES)
        rules = form, separator, lowest, highest, len(text) - _FLAG_BYTES, last_entry
        value = 1.0
        while problem == 0:
            start = _skip_gaps(text, end, separator)
            if has_flags and value == 1:
                start, entry = _read_flags(text, start, rules, ids, fields, entry)
                start = _skip_gaps(text, start, separator)
            if byte_at(text, start) in (NEWLINE, HASH):
                break
            if entry == first_entry and word_at(text, start) & np.uint64(0xFFFFFFFF) == _QID:
                group, end = read_whole(text, start + 4, stop)
                groups[row], has_groups = mix(group), True
                if end == start + 4 or not _ends_token(byte_at(text, end), separator):
                    problem = _BAD_TOKEN
                continue
            field, name, value, end = _read_feature(text, start, stop, form, separator)
            if form == _DENSE:
                name = entry - first_entry + np.uint64(1)  # As libsvm would number the column.
            if end < 0:
                problem = _BAD_TOKEN
            elif name < lowest or name > highest:
                problem = _OUT_OF_RANGE
            elif entry == last_entry:
                problem = _TOO_MANY
            elif field >= MAX_FIELDS:
                problem = _BAD_FIELD
            else:
                ids[entry] = name
                if value != 1:
                    for flag in range(valued, entry):
                        values[flag] = 1
                    values[entry], valued = value, entry + np.uint64(1)
                if form == _LIBFFM:
                    fields[entry] = field
                entry += np.uint64(1)

        if problem:
            end = start + 1
            while not _ends_token(byte_at(text, end), separator):
                end += 1
            tokens[row, 0], tokens[row, 1] = start, end
            problems[row], entry, valued = problem, first_entry, min(valued, first_entry)
        offsets[row + 1] = entry
    return valued, has_groups
