"""Fuzzes the sparse text parsers against a plain reference: fuzz_sparse_text.py SEED FILES.

test_fuzz.py runs it with numba's bounds checks on, which must be chosen before numba loads.
"""

import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from support import keys_of, read_source

from shardfm.core.errors import ShardfmError
from shardfm.core.jit import kernel

FORMATS = ("libsvm", "dummy", "libffm", "dense")
REAL = re.compile(rb"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,18})?")
PIECES = [bytes([byte]) for byte in b' \t\n\r#:.+-eE019x"\xff\x80\0']
PIECES += [b"qid:", b"nan", b"1e39", b"9" * 25, b"18446744073709551616", b"\xef\xbb\xbf"]


def real(token):
    if not REAL.fullmatch(token) or abs(float(token)) > float(np.finfo(np.float32).max):
        raise ValueError(token)
    return float(token)


def whole(token, limit=2**64):
    if not token.isdigit() or int(token) >= limit:
        raise ValueError(token)
    return int(token)


def parse_line(line, kind):
    """(label, ids, values, fields), or ValueError."""
    label, *tokens = re.split(rb"[ \t]+", line.strip(b" \t"))
    while tokens and tokens[0].startswith(b"qid:"):
        whole(tokens.pop(0)[4:])
    ids, values, fields = [], [], []
    for column, token in enumerate(tokens, 1):
        if kind == "libffm":
            field, name, value = token.split(b":")
            fields.append(whole(field, 10_000))
        elif kind == "libsvm":
            name, value = token.split(b":")
        else:
            name, value = (token, b"1") if kind == "dummy" else (b"%d" % column, token)
        ids.append(whole(name))
        values.append(real(value))
    return real(label), ids, values, fields


def reference(text, kind):
    """The rows, or the number of the first bad line."""
    rows = []
    for number, line in enumerate(text.removeprefix(b"\xef\xbb\xbf").split(b"\n"), 1):
        line = line.removesuffix(b"\r").partition(b"#")[0]
        if line.strip(b" \t"):
            try:
                rows.append(parse_line(line, kind))
            except ValueError:
                return number
            if kind == "dense" and len(rows[-1][1]) != len(rows[0][1]):
                return number
    return rows


def valid_text(draw, kind):
    def number():
        size = draw.uniform(-10, 10) * 10.0 ** draw.randint(-30, 30)
        spelt = ["1", "0", "-1", "+2.", ".5", "007", "1E+2", "1e-60", "0." + "0" * 20 + "25"]
        return draw.choice([*spelt, repr(size), f"{size:.3e}", f"{size:.25f}"])

    def feature():
        name = draw.choice([0, 2**64 - 1, *(draw.getrandbits(draw.randint(1, 64)) for _ in "abcd")])
        pair = f"{name}:{number()}"
        shapes = {"libsvm": pair, "libffm": f"{draw.randrange(50)}:{pair}", "dummy": str(name)}
        return shapes.get(kind) or number()

    width, end, lines = draw.randint(1, 6), draw.choice(["\n", "\r\n"]), []
    for _ in range(draw.choice([1, 2, 5, 5, 80])):
        tokens = [number()] + [f"qid:{draw.randrange(9)}"] * (draw.random() < 0.1)
        tokens += [feature() for _ in range(width if kind == "dense" else draw.randint(0, 6))]
        line = draw.choice([" ", " ", "\t", "   "]).join(tokens)
        lines.append(draw.choice(["", "", " "]) + line + draw.choice(["", "", " ", " # 1:x", "#"]))
        lines += draw.choice([[], [], [], [""], ["# note"]])
    return (end.join(lines) + draw.choice([end, ""])).encode()


def mutated(draw, text):
    for _ in range(draw.randint(1, 3)):
        place = draw.randint(0, len(text))
        tail = b"" if draw.random() < 0.1 else text[place + draw.choice([0, 0, 1, 3]) :]
        text = text[:place] + draw.choice([b"", *PIECES]) + tail
    return text


def check_rows(rows, expected):
    labels, *per_row = zip(*expected, strict=True)
    ids, values, fields = ([item for row in lists for item in row] for lists in per_row)
    close = {"rtol": 2e-7, "atol": 1e-44}
    np.testing.assert_allclose(rows.labels, labels, **close)
    assert np.diff(rows.offsets).tolist() == [len(row) for row in per_row[0]]
    assert rows.keys.tolist() == keys_of(ids).tolist()
    np.testing.assert_allclose(rows.values if len(rows.values) else [1] * len(ids), values, **close)
    assert rows.fields.tolist() == fields


def check(path, text, kind, draw):
    path.write_bytes(text)
    for labels, options in (("unused", {"has_label": False}), ("numbers", {"max_bad": 999})):
        try:  # These ways of reading only have to stay within bounds.
            source = read_source(path, labels, type=kind, **options)
            source.read(0, len(source))
        except ShardfmError:
            pass
    try:
        source = read_source(path, type=kind)
        rows, refusal = source.read(0, len(source)).rows, ""
    except ShardfmError as error:
        rows, refusal = None, str(error)
    if re.search(rb'\0|\r(?!\n)|^[ \t]*"|[eE][+-]?\d{19}', text, re.MULTILINE):
        return "unjudged"  # The formats do not say what these mean.
    expected = reference(text, kind)
    if kind == "dense" and re.search(rb"^[ \t]*[^ \t\n#]+[ \t\r]*(#|$)", text, re.MULTILINE):
        return "unjudged"  # A label alone gives no width.
    if kind == "dense" and refusal and isinstance(expected, int):
        return "refused"  # A wrong width can be blamed on either row.
    if isinstance(expected, int):
        assert f"line {expected}:" in refusal, refusal or "accepted"
        return "refused"
    if not expected:
        assert "no rows" in refusal
        return "refused"
    assert not refusal, refusal
    check_rows(rows, expected)
    first = draw.randrange(len(expected))
    stop = draw.randint(first + 1, len(expected))
    check_rows(source.read(first, stop).rows, expected[first:stop])
    return "read"


@kernel
def _past_the_end(array):
    return array[len(array)]


def require_bounds_checks():
    try:
        _past_the_end(np.zeros(8)[:4])
        sys.exit("bounds checks are off: set NUMBA_BOUNDSCHECK=1")
    except IndexError:
        pass


def main(seed, files):
    require_bounds_checks()
    draw, outcomes = random.Random(seed), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            kind = FORMATS[number % len(FORMATS)]
            valid = valid_text(draw, kind)
            soup = b"".join(draw.choices(PIECES, k=draw.randint(1, 30)))
            noise = draw.randbytes(draw.randint(1, 200)).replace(b"\0", b"\n")
            for text in (valid, mutated(draw, valid), mutated(draw, valid), soup, noise):
                try:
                    outcomes[check(Path(folder) / "rows", text, kind, draw)] += 1
                except Exception as error:
                    error.add_note(f"{kind}: {text[:2000]!r}")
                    raise
    assert min(outcomes["read"], outcomes["refused"]) >= files, outcomes
    print(dict(outcomes))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
