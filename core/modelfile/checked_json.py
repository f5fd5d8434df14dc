"""The JSON files of models and checkpoints: versioned, checksummed and written atomically.

From format 2 on, the first field is `checksum`: the XXH3-64 of the rest of the minified text.
"""

import re
from contextlib import suppress
from typing import Any

import msgspec
import xxhash
from msgspec import Struct

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location

_CHECKSUM_FIELD = re.compile(rb'\{"checksum":"([0-9a-f]{16})",')


class _Header(Struct):
    format_version: int


def encode_checked(document: Struct) -> bytes:
    body = msgspec.json.encode(document).removeprefix(b"{")
    return b'{"checksum":"%s",%s' % (xxhash.xxh3_64_hexdigest(body).encode(), body)


def check_format_version(format_version: int, max_version: int, source: Location) -> None:
    if format_version > max_version:
        raise ShardfmError(f"{source} has format {format_version}: upgrade shardfm to open it")


def decode_checked[T](text: bytes, document_type: type[T], max_version: int, source: Location) -> T:
    """Raise `ValueError` if `text` is damaged, and `ShardfmError` if its format is too new."""
    format_version = msgspec.json.decode(text, type=_Header).format_version
    minified = msgspec.json.format(text, indent=-1)
    field = _CHECKSUM_FIELD.match(minified)
    if field and field[1].decode() != xxhash.xxh3_64_hexdigest(minified[field.end() :]):
        raise ValueError("it fails its checksum")
    check_format_version(format_version, max_version, source)
    if not field and format_version != 1:
        raise ValueError("it has no checksum")
    document = msgspec.json.decode(minified, type=document_type)
    if not field:
        _check_field_names(msgspec.json.decode(minified), document)
    return document


def _check_field_names(raw: Any, decoded: Any) -> None:
    """Decoding ignores a damaged field name, and would give that field its default."""
    if isinstance(decoded, Struct):
        names = dict(zip(decoded.__struct_encode_fields__, decoded.__struct_fields__, strict=True))
        for name, value in raw.items():
            if name not in names:
                raise ValueError(f"unknown field {name!r}")
            _check_field_names(value, getattr(decoded, names[name]))
    elif isinstance(decoded, dict):
        _check_field_names(list(raw.values()), list(decoded.values()))
    elif isinstance(decoded, list | tuple):
        for raw_item, item in zip(raw, decoded, strict=True):
            _check_field_names(raw_item, item)


def write_atomically(file: Location, content: bytes, *, durable: bool) -> None:
    """`file` is absent or complete at every moment; if `durable`, also after a power failure."""
    temporary_file = file.parent / "_temporary" / file.name
    try:
        temporary_file.parent.make_folder()
        temporary_file.write(content)
        if durable:
            temporary_file.flush_to_disk()
        temporary_file.move_to(file)
    finally:
        with suppress(OSError):
            temporary_file.parent.delete()
    if durable:
        file.parent.flush_to_disk()
