"""Making text files seekable: the tasks that a job runs once, before it reads any row."""

import codecs
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location
from shardfm.worker.input.files import InputFile
from shardfm.worker.input.lines import LineFile, Scan, Syntax, TextFile, scan
from shardfm.worker.input.unpacking import unpacked

# Like `itertools.starmap`, but on threads or on executors.
Spread = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], Iterable[Any]]

_SPAN_BYTES = 32 << 20
_HEAD_BYTES = 1 << 16


def open_text(file: InputFile, syntax: Syntax, encoding: str | None, staging: Location) -> TextFile:
    file = unpacked(file, encoding, staging)
    with file.location.open() as stream:
        head = stream.read(_HEAD_BYTES)
    if b"\0" in head:
        line_number = 1 + head.partition(b"\0")[0].count(b"\n")
        raise ShardfmError(
            f"{file.name}, line {line_number}: this is not UTF-8 text, as it has a NUL byte. If it "
            "is UTF-16, set ml.data.encoding=utf-16; if it is another format, set ml.data.type"
        )
    first_byte = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    has_lone_returns = b"\r" in head and b"\r\n" not in head
    returns_end_lines = has_lone_returns and head.count(b"\r") > head.count(b"\n")
    return TextFile(file, syntax, first_byte, returns_end_lines)


def index_lines(texts: Sequence[TextFile], spread: Spread) -> list[LineFile]:
    return list(map(LineFile, texts, scan_files(texts, spread), strict=True))


def scan_files(texts: Sequence[TextFile], spread: Spread) -> list[list[Scan]]:
    total = sum(text.file.size for text in texts)
    stride = min(max(total >> 16, 1 << 11), 1 << 17)
    span = max(_SPAN_BYTES, total >> 12)
    starts = [range(text.first_byte, text.file.size, span) for text in texts]
    tasks = [
        (text, start, start + span, stride)
        for text, own in zip(texts, starts, strict=True)
        for start in own
    ]
    results = iter(list(spread(scan, tasks)))
    files = []
    for text, own in zip(texts, starts, strict=True):
        scans = [next(results) for _ in own]
        for number in range(1, len(scans)):
            before = scans[number - 1]
            if before.endless:
                del scans[number:]
                break
            if scans[number].start != before.stop:  # That span began inside a quoted cell.
                (scans[number],) = spread(scan, [(text, before.stop, own[number] + span, stride)])
        files.append(scans)
    return files
