"""Staging text in another dialect as standard CSV, line for line.

The dialects have backslash escapes as Spark writes them, a separator of several characters, or a
space before each opening quote.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from shardfm.core.errors import ShardfmError
from shardfm.core.features.faults import MAX_LINE_BYTES
from shardfm.core.features.text import NEWLINE, QUOTE, RETURN, SPACE, byte_at
from shardfm.core.jit import inlined, kernel
from shardfm.core.storage import Location
from shardfm.worker.input.lines import BACKSLASH, Syntax, TextFile
from shardfm.worker.input.unpacking import stage_text

UNIT_SEPARATOR = "\x1f"  # It replaces a separator of several characters.

_READ_BYTES = 1 << 20
_SPARK_PART_NAME = re.compile(r"part-\d+-[^/]*[-.]c\d{3}[^/]*$")
# Where in a cell the input is. `_WRAPPED` is unquoted in the input, but quoted in the output.
_START, _UNQUOTED, _QUOTED, _CLOSED, _WRAPPED = range(5)


def _read_chunks(text: TextFile) -> Iterator[np.ndarray]:
    """The text after `first_byte`, in chunks that end in a newline."""
    position, size = text.first_byte, _READ_BYTES
    while position < text.file.size:
        chunk = text.load(position, position + size)
        if line_bytes := chunk.tobytes().rfind(b"\n") + 1:
            yield chunk[:line_bytes]
        elif size >= MAX_LINE_BYTES:
            raise ShardfmError(
                f"{text.file.name}, line {text.line_of(position)}: the line is longer than the "
                f"limit of {MAX_LINE_BYTES >> 20} MiB"
            )
        position, size = position + line_bytes, _READ_BYTES if line_bytes else size * 4


class _Converter:
    """Converts consecutive chunks, and counts what is malformed under its dialect."""

    def __init__(self, separator: str, syntax: Syntax, uses_backslashes: bool) -> None:
        separator_bytes = np.frombuffer(separator.encode(), np.uint8)
        self._dialect = separator_bytes, syntax.separator, syntax.quotes, uses_backslashes
        self._width, self._state = syntax.width, np.zeros(4, np.int64)

    def convert(self, chunk: np.ndarray) -> memoryview:
        output = np.empty(2 * len(chunk), np.uint8)
        return output[: _convert(chunk, *self._dialect, self._width, self._state, output)].data

    @property
    def error_count(self) -> int:
        return int(self._state[2]) + (self._state[0] == _QUOTED)

    @property
    def has_lone_backslash(self) -> bool:
        """Whether a backslash within quotes escaped nothing."""
        return bool(self._state[3])


def detect_backslash_escapes(
    chunks: Iterable[np.ndarray], separator: str, syntax: Syntax, file_name: str
) -> bool:
    """Whether `chunks` are better formed with backslash escapes than with doubled quotes.

    If they are as well formed, only a doubled backslash can differ, and a part file that Spark
    wrote has escaped it.
    """
    standard, escaped = (_Converter(separator, syntax, flag) for flag in (False, True))
    for chunk in chunks:
        standard.convert(chunk)
        escaped.convert(chunk)
    if standard.error_count != escaped.error_count:
        return escaped.error_count < standard.error_count
    return bool(_SPARK_PART_NAME.search(file_name)) and not escaped.has_lone_backslash


def standardize_text(
    text: TextFile, separator: str, has_escapes: bool, is_required: bool, staging: Location
) -> TextFile:
    """A copy in which `text.syntax.separator` replaces `separator`, and quotes are doubled.

    Returns `text` itself if it has no backslash escapes, unless a copy `is_required`.
    """
    uses_backslashes = has_escapes and detect_backslash_escapes(
        _read_chunks(text), separator, text.syntax, text.file.name
    )
    if not (uses_backslashes or is_required):
        return text
    header = text.load(0, text.first_byte).data
    rows = map(_Converter(separator, text.syntax, uses_backslashes).convert, _read_chunks(text))
    file = stage_text(text.file, itertools.chain([header], rows), staging)
    return replace(text, file=file, first_byte=len(header), returns_end_lines=False)


@inlined
def _starts_with(text: np.ndarray, start: int, prefix: np.ndarray) -> bool:
    """`prefix` has no newline, so the one that ends `text` stops the loop."""
    index = 0
    while index < len(prefix) and byte_at(text, start + index) == byte_at(prefix, index):
        index += 1
    return index == len(prefix)


@kernel
def _convert(
    text: np.ndarray,
    separator: np.ndarray,
    new_separator: int,
    quotes: bool,
    uses_backslashes: bool,
    width: int,
    state: np.ndarray,
    output: np.ndarray,
) -> int:
    """`state` carries the first four locals to the next chunk. Returns the size of the output."""
    mode, separator_count, error_count, lone_count = state[0], state[1], state[2], state[3]
    position = size = 0
    while position < len(text):
        byte = byte_at(text, position)
        following = byte if byte == NEWLINE else byte_at(text, position + 1)
        is_escaped_quote = quotes and byte == BACKSLASH and following == QUOTE
        step, quote_count = 1, 0  # The output is `quote_count` quotes, then `byte` unless it is -1.
        if mode == _QUOTED:
            if byte == QUOTE == following:
                step, quote_count, error_count = 2, 1, error_count + uses_backslashes
            elif byte == QUOTE:
                mode = _CLOSED
            elif uses_backslashes and byte == BACKSLASH:
                if following in (QUOTE, BACKSLASH):
                    step, quote_count, byte = 2, int(is_escaped_quote), following
                else:
                    lone_count += 1
        elif byte == NEWLINE:
            error_count += width > 0 and separator_count not in (0, width - 1)
            quote_count, mode, separator_count = int(mode == _WRAPPED), _START, 0
        elif _starts_with(text, position, separator):
            quote_count, mode = int(mode == _WRAPPED), _START
            step, byte, separator_count = len(separator), new_separator, separator_count + 1
        elif byte == RETURN:
            quote_count, mode = int(mode == _WRAPPED), _UNQUOTED
        elif quotes and mode == _START and byte == QUOTE:
            mode = _QUOTED
        elif quotes and mode == _START and byte == SPACE and following == QUOTE:
            byte = -1
        elif uses_backslashes and is_escaped_quote and mode != _CLOSED:  # as pandas escapes one
            quote_count = 2 if mode == _START else int(mode == _WRAPPED)
            step, byte, mode = 2, following, _WRAPPED if quote_count else _UNQUOTED
        else:
            is_bare_quote = uses_backslashes and byte == QUOTE
            error_count += mode == _CLOSED or is_escaped_quote or is_bare_quote
            quote_count = int(mode == _WRAPPED and byte == QUOTE)
            mode = _WRAPPED if mode == _WRAPPED else _UNQUOTED
        for _ in range(quote_count):
            output[size] = QUOTE
            size += 1
        if byte >= 0:
            output[size] = byte
            size += 1
        position += step
    state[0], state[1], state[2], state[3] = mode, separator_count, error_count, lone_count
    return size
