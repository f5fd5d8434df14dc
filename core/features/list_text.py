"""One list in text, as Python, numpy, JSON, PostgreSQL or Spark writes it."""

import re
from typing import NamedTuple

_QUOTED = r"""b?(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_WEIGHT = r"(?:[-+]?[\d.]+(?:[eE][-+]?\d+)?|None|null|NULL|nan|NaN)"
_NAME = rf"""{_QUOTED}|[^,"'\[\]{{}}][^,\[\]{{}}]*?"""
# numpy puts no comma between items.
_ITEM = re.compile(
    rf"""((?:{_QUOTED}|None(?=\s+(?:['"]|None)))(?=[\s,]|$)|(?!['"])[^,]*)\s*,?\s*""", re.S
)
_MAP_ENTRY = re.compile(rf"""({_NAME})(?:(?<=['"])\s*:|: | -> )\s*({_WEIGHT})\s*(?:,\s*|$)""", re.S)
_PAIR = re.compile(  # a tuple, a list or a struct
    rf"[\[({{]\s*(?:{_QUOTED}:\s*)?({_NAME}),\s*(?:{_QUOTED}:\s*)?({_WEIGHT})\s*[\])}}]\s*,?\s*",
    re.S,
)
_NUMPY_VALUES = re.compile(rf"(?:(?:{_WEIGHT}|True|False)(?:\s+|$))+")
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_ESCAPE = re.compile(
    r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U(00(?:0[0-9a-f]|10)[0-9a-f]{4})|(.))", re.S
)
_CONTROL_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_BRACKETS = ("[]", "{}", "()")
EMPTY_SET = "set()"  # Python has no literal for it.
LIST_NAME = re.compile(
    r"(^|[^a-z])(tags?|genres|categories|cats|topics|keywords|interests|ids|list|history|seq)$"
)


class TextList(NamedTuple):
    names: list[str]
    weights: list[str] | None = None
    is_abbreviated: bool = False  # numpy writes `...` for the middle of over 1,000 items.


def _replace_escape(match: re.Match[str]) -> str:
    if code := match[1] or match[2] or match[3]:
        return chr(int(code, 16))
    return _CONTROL_CHARACTERS.get(match[4], match[4])


def _unquote(item: str) -> str:
    is_bytes = item.startswith(("b'", 'b"'))
    if not (is_bytes or item.startswith(("'", '"'))):
        return item.strip()
    text = item[1 + is_bytes : -1]
    if "\\" not in text:
        return text
    text = _ESCAPE.sub(_replace_escape, text)
    if is_bytes:
        return text.encode("latin-1", "replace").decode(errors="replace")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # JSON's pairs


def _match_all(pattern: re.Pattern[str], text: str) -> list[tuple[str, ...]] | None:
    """The groups of consecutive matches, or None unless these cover `text`."""
    groups, position = [], 0
    while position < len(text):
        if not (match := pattern.match(text, position)):
            return None
        groups.append(match.groups())
        position = match.end()
    return groups


def parse_list(cell: str, separator: str) -> TextList | None:
    """None unless `cell` is one bracketed list. `separator` is that of lists without brackets."""
    cell = cell.strip()
    if cell == EMPTY_SET:
        return TextList([])
    brackets, body = cell[:1] + cell[1:][-1:], cell[1:-1].strip()
    if brackets not in _BRACKETS or (brackets == "()" and body and "," not in body):
        return None
    if "np." in body:
        body = _NUMPY_SCALAR.sub(r"\1", body)
    if pairs := _match_all(_MAP_ENTRY if brackets == "{}" else _PAIR, body):
        return TextList([_unquote(name) for name, _ in pairs], [weight for _, weight in pairs])
    if _NUMPY_VALUES.fullmatch(body):
        numbers = body.split()
        return TextList([number.removesuffix(".") for number in numbers], None, "..." in numbers)
    if (groups := _match_all(_ITEM, body)) is None:
        return None
    unquoted = " ".join(item for (item,) in groups if not item.endswith(("'", '"')))
    if set(unquoted) & {*"[]{}", separator.strip()}:  # as in [a]|[b]
        return None
    is_abbreviated = any(item == "..." or item.startswith(("... ", "...\n")) for (item,) in groups)
    return TextList([_unquote(item) for (item,) in groups], None, is_abbreviated)
