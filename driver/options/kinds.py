"""Parsers for option values. Each raises ValueError with what it expected."""

import math
import re
from collections.abc import Callable, Mapping


def whole(lowest: int, highest: int = 2**63 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        # Angel's pages pass `$featureNum+1`, which the shell leaves as a sum.
        if re.fullmatch(r"[+-]?\d{1,30}(\+\d{1,30})*", text, re.ASCII):
            number = sum(int(term) for term in re.findall(r"-?\d+", text))
            if lowest <= number <= highest:
                return number
        if lowest == highest:
            raise ValueError(f"{lowest}, the only value that is supported")
        limit = f"from {lowest} to {highest:,}" if highest < 2**62 else f"of {lowest} or more"
        raise ValueError(f"a whole number {limit}")

    return parse


def real(fits: Callable[[float], bool], expected: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not (abs(number) < 1e30 and fits(number)):
            raise ValueError(expected)
        return number

    return parse


number = real(lambda _: True, "a number")
positive = real(lambda x: x > 1e-30, "a number above 0")
non_negative = real(lambda x: x >= 0, "a number of 0 or more")
fraction = real(lambda x: x == 0 or 1e-9 <= x <= 0.999999, "0, or a number from 1e-9 to 0.999999")
share = real(lambda x: 0 < x <= 1, "a number above 0, up to 1")


def megabytes_as_gb(text: str) -> float:
    return positive(text) / 1024


def choice(*names: str, synonyms: Mapping[str, str] | None = None) -> Callable[[str], str]:
    def parse(text: str) -> str:
        name = (synonyms or {}).get(text.lower(), text.lower())
        if name not in names:
            raise ValueError("one of " + ", ".join(names))
        return name

    return parse


def flag(text: str) -> bool:
    return choice("true", "false")(text) == "true"


def text(value: str) -> str:
    return value


def encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("the name of a text encoding") from None
    return name


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def several[T](
    parse: Callable[[str], T], *, or_none: bool = True
) -> Callable[[str], tuple[T, ...]]:
    def parse_all(text: str) -> tuple[T, ...]:
        try:
            if or_none and text.lower() == "none":
                return ()
            return tuple(parse(item.strip()) for item in text.split(","))
        except ValueError as each:
            raise ValueError(f"{'`none` or ' * or_none}a comma list, each item {each}") from None

    return parse_all


def ascending_ids(text: str) -> tuple[int, ...]:
    ids = several(whole(0, 2**64 - 1), or_none=False)(text)
    if list(ids) != sorted(set(ids)):
        raise ValueError("ids in ascending order")
    return ids


def interval(text: str) -> tuple[float, ...]:
    ends = several(number)(text)
    if ends and (len(ends) != 2 or ends[0] >= ends[1]):
        raise ValueError("`none`, or the lowest and the highest value, as in -1,1")
    return ends


def separator(text: str) -> str:
    """One character; a space stands for any run of blanks."""
    spelt = {"\\s+": " ", "\\s": " ", "space": " ", "\\t": "\t", "tab": "\t", "\\|": "|"}
    character = spelt.get(text.lower(), text)
    if len(character) != 1 or not character.isascii() or character in '0123456789.+-"\r\n\0':
        raise ValueError("one character, `tab` or `space`")
    return character
