"""Reading a user's JSON, so that each fault says where it is."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from shardfm.core.errors import OptionError
from shardfm.core.storage import Location

MAX_BYTES = 1 << 20


@contextmanager
def in_file(path: object) -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        raise OptionError(f"{path}: {error}") from None


def read_json(file: Location) -> Any:
    try:
        with file.open() as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise OptionError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        return json.loads(content, parse_int=str, parse_float=str, parse_constant=str)
    except json.JSONDecodeError as error:
        raise OptionError(f"line {error.lineno}, column {error.colno}: {error.msg}") from None
    except RecursionError:
        raise OptionError("it is nested too deeply") from None
    except (OSError, UnicodeError) as error:
        raise OptionError(f"cannot be read: {error}") from None


class Block:
    """A JSON object. Keys match in any letter case, and values are parsed from their text."""

    def __init__(self, content: Any, place: str, opened: list[Block]) -> None:
        """`opened` gains this block, and those within it, for `unread`."""
        self.place, self._opened = place, opened
        if not isinstance(content, dict):
            raise self.fault("expected an object, in { }")
        self._values = {key.lower(): value for key, value in content.items() if value is not None}
        self._unread = set(self._values)
        opened.append(self)

    def fault(self, problem: str) -> OptionError:
        return OptionError(f"{self.place}: {problem}" if self.place else problem)

    def raw(self, key: str, default: Any = None) -> Any:
        self._unread.discard(key)
        return self._values.get(key, default)

    def within(self, key: str, content: Any) -> Block:
        """A bare name stands for an object with that `type`."""
        content = {"type": content} if isinstance(content, str) else content
        return Block(content, f"{self.place}, {key}" if self.place else key, self._opened)

    def parsed[T](self, key: str, value: Any, parse: Callable[[str], T]) -> T:
        if not isinstance(value, str | bool):
            raise self.fault(f"{key} must be one number or name")
        text = value.strip() if isinstance(value, str) else str(value).lower()
        try:
            return parse(text)
        except ValueError as expected:
            raise self.fault(f"{key} is {text[:80]!r}: expected {expected}") from None

    def get[T](self, key: str, parse: Callable[[str], T]) -> T | None:
        value = self.raw(key)
        return None if value is None else self.parsed(key, value, parse)

    def need[T](self, key: str, parse: Callable[[str], T]) -> T:
        if (value := self.get(key, parse)) is None:
            raise self.fault(f"{key} is missing")
        return value

    def items(self, key: str) -> list[Any]:
        if not (isinstance(values := self.raw(key), list) and values):
            raise self.fault(f"{key} must be a list, in [ ], of one item or more")
        return values

    def unread(self) -> list[str]:
        return [f"{key} in {self.place}" if self.place else key for key in sorted(self._unread)]
