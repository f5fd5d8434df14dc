"""What the table says about one option."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Parser = Callable[[str], Any]


@dataclass(frozen=True)
class Option:
    key: str
    parse: Parser
    meaning: str
    default: Any
    otherwise: str  # what happens when it is not given and `default` is None
    aliases: Mapping[str, Parser | None]  # with a parser of their own where the unit differs
    common: bool  # shown by --help


def option(
    key: str,
    parse: Parser,
    default: Any,
    meaning: str,
    *,
    otherwise: str = "",
    aliases: Mapping[str, Parser | None] | None = None,
    common: bool = False,
) -> Any:
    entry = Option(key, parse, meaning, default, otherwise, aliases or {}, common)
    return field(default=default, metadata={"option": entry})


def also(*keys: str) -> dict[str, None]:
    return dict.fromkeys(keys)
