"""Fuzzes the CSV line scanner and the cell kernels: fuzz_tables.py SEED ROUNDS.

test_fuzz.py runs it with numba's bounds checks on.
"""

import csv
import io
import itertools
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
from fuzz_sparse_text import REAL, mutated, require_bounds_checks

from shardfm.core.errors import ShardfmError
from shardfm.core.features import cells
from shardfm.core.features.faults import Faults
from shardfm.core.storage import Location
from shardfm.worker.input import dialects, indexing, lines
from shardfm.worker.input.csv_table import CsvTable
from shardfm.worker.input.files import InputFile

NAMES = ["a", "b", "c"]
CELL_PIECES = [*(bytes([byte]) for byte in b" \t\r.,+-eE00019x\xff\0"), b"1" * 7, b"true", b"NA"]
CELL_PIECES += [b"TRUE", b".0", b"18446744073709551615", b"18446744073709551616"]


def valid_csv(draw):
    def cell():
        return "".join(draw.choices(["x", "1", "é", '"', ",", "\n", "\r\n", " ", ',"'], k=length()))

    def length():
        return draw.choice([0, 1, 2, 5, 40])

    text, end = io.StringIO(), draw.choice(["\n", "\r\n"])
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, lineterminator=end, quoting=quoting)
    for _ in range(draw.choice([1, 3, 30])):
        writer.writerow(draw.sample([cell(), cell(), cell() + "x"], 3))
        text.write(draw.choice(["", "", end, ",," + end]))
    return text.getvalue().removesuffix(draw.choice(["", end])).encode()


def read_csv(path, span_bytes, draw):
    """Rows in runs of any length, with None for one of the wrong width; or else the refusal."""
    indexing._SPAN_BYTES = span_bytes
    file = InputFile(Location.of(path), path.stat().st_size, "file")
    text, rows = lines.TextFile(file, lines.Syntax(ord(","), quotes=True)), []
    try:
        (scanned,) = indexing.index_lines([text], itertools.starmap)
        table = CsvTable(file, NAMES, ord("."), scanned, doubts_quotes=False)
        while len(rows) < len(table):
            faults = Faults(count := draw.randint(1, len(table) - len(rows)))
            columns = [
                array.to_pylist() for array in table.columns(len(rows), count, NAMES, faults)
            ]
            for bad, *row in zip(faults.bad, *columns, strict=True):
                rows.append(None if bad else [cell.decode() for cell in row])
    except ShardfmError as error:
        assert re.match(r"file, line \d+: ", str(error)), error
        return error
    return rows


def check_csv(path, text, valid, draw):
    path.write_bytes(text)
    found = read_csv(path, draw.choice([3, 17, 100, 1 << 20]), draw)
    if isinstance(found, ShardfmError):
        assert not valid, found
        assert isinstance(read_csv(path, 1 << 20, draw), ShardfmError) or b"\r" in text
        return "refused"
    if not valid and re.search(rb'\r(?!\n)|\xef\xbb\xbf|^[ \t,\r]*"[ \t,"\r]*$', text, re.M):
        return "unjudged"  # Readers differ on these.
    rows = csv.reader(io.StringIO(text.decode(), newline=""))
    assert found == [r if len(r) == 3 else None for r in rows if "".join(r).strip(" \t")], found
    return "read"


def check_dialects(path, valid, draw):
    """Backslash escapes and `::` convert to the same rows. Damaged text must stay in bounds."""
    rows = list(csv.reader(io.StringIO(valid.decode().replace("é", "\\"), newline="")))
    rows.append(['"x"', "", "x"])  # Only backslash escapes can explain this row.
    separator = draw.choice([",", "::"])

    def format_cell(cell):
        is_plain = not set(cell) & set('",\r\n')
        return cell if is_plain else '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'

    escaped = "".join(separator.join(map(format_cell, row)) + "\n" for row in rows).encode()
    for content in (mutated(draw, escaped), escaped):
        path.write_bytes(content)
        file = InputFile(Location.of(path), len(content), "file")
        text = lines.TextFile(file, lines.Syntax(ord(","), quotes=True, width=3))
        copy = dialects.standardize_text(text, separator, True, True, Location.of(path.parent))
    converted = copy.file.location.read().decode()
    assert list(csv.reader(io.StringIO(converted, newline=""))) == rows, escaped


def spelling(cell):
    """What decides a cell's key."""
    cell = cell.lstrip(b" \t").rstrip(b" \t\r")
    if (whole := re.fullmatch(rb"(-?(0|[1-9]\d*))(\.0+)?", cell)) and int(whole[2]) < 2**64:
        return int(whole[1])
    return cell.lower() if cell.lower() in (b"true", b"false") else cell


def check_cells(draw):
    texts = [b"".join(draw.choices(CELL_PIECES, k=draw.randint(0, 4))) for _ in range(200)]
    array, salts = pa.array([b"9", *texts], pa.binary())[1:], np.ones(1, np.uint64)
    keys = cells.keys_of([array], salts)[:, 0].tolist()
    spellings = list(map(spelling, texts))
    assert len(set(zip(spellings, keys, strict=True))) == len(set(spellings)) == len(set(keys))
    for text, key, number in zip(texts, keys, cells.numbers_of([array])[0], strict=True):
        # Alone, a cell has nothing after it for a wide load to take in.
        assert cells.keys_of([pa.array([text], pa.binary())], salts)[0, 0] == key, text
        trimmed = text.lstrip(b" \t").rstrip(b" \t\r")
        if REAL.fullmatch(trimmed):
            found, expected = np.clip([number, float(trimmed)], -1e39, 1e39)
            assert abs(found - expected) <= 1e-14 * abs(expected) + 1e-250, text
        elif not re.search(rb"[eE][+-]?\d{19}", text):
            assert not np.isfinite(number), text


def main(seed, rounds):
    require_bounds_checks()
    draw, outcomes = random.Random(seed), Counter()
    # So that rows cross the ends of reads, as well as of spans.
    lines._READ_BYTES = dialects._READ_BYTES = 64
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(rounds):
            check_cells(draw)
            valid = valid_csv(draw)
            check_dialects(Path(folder) / "rows", valid, draw)
            for text in (valid, mutated(draw, valid), mutated(draw, valid)):
                try:
                    outcomes[check_csv(Path(folder) / "rows", text, text is valid, draw)] += 1
                except Exception as error:
                    error.add_note(repr(text[:2000]))
                    raise
    assert outcomes["read"] > rounds and outcomes["refused"], outcomes
    print(dict(outcomes))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
