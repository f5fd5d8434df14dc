"""Text that cannot be read where it lies, compressed or not UTF-8, is copied once as plain text."""

import re
import secrets
from collections.abc import Buffer, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from shardfm.core.errors import ShardfmError, failed_write
from shardfm.core.features.faults import MAX_LINE_BYTES
from shardfm.core.storage import Location
from shardfm.worker.input.files import InputFile

_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh\d[1\x17]",
}
_COPY_BYTES = 1 << 20
_HEAD_BYTES = 1 << 16


def first_bytes(file: InputFile) -> bytes:
    with file.location.open() as stream:
        return stream.read(8)


@contextmanager
def report_write_errors(staging: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failed_write(f"{staging} (see shardfm.staging.path)", error) from None


def fresh_name(folder: Location) -> Location:
    """Never the same twice, so that a task that runs again cannot spoil its twin's file."""
    with report_write_errors(folder):
        folder.make_folder()
    return folder / secrets.token_hex(8)


def _detect_codec(file: InputFile) -> str | None:
    head = first_bytes(file)
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)


def _read_chunks(
    file: InputFile, codec: str | None, encoding: str | None, chunk_size: int
) -> Iterator[bytes]:
    unbroken = 0
    try:
        with file.location.open() as raw:
            stream = pa.CompressedInputStream(raw, codec) if codec else raw
            if encoding:
                stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
            # Past `MAX_LINE_BYTES`, the scan will refuse the line.
            while unbroken <= MAX_LINE_BYTES and (chunk := stream.read(chunk_size)):
                yield chunk
                unbroken = 0 if b"\n" in chunk or b"\r" in chunk else unbroken + len(chunk)
    except (OSError, pa.ArrowInvalid, UnicodeError) as error:
        raise ShardfmError(f"cannot read {file.name}: {error}") from None


def read_text_head(file: InputFile, encoding: str | None) -> str:
    head = next(_read_chunks(file, _detect_codec(file), encoding, _HEAD_BYTES), b"")
    return head.decode("utf-8-sig", errors="replace")


def stage_text(file: InputFile, chunks: Iterable[Buffer], staging: Location) -> InputFile:
    """Write `chunks` to a new file in `staging`, which then stands for `file`."""
    target = fresh_name(staging)
    with report_write_errors(staging), target.create() as copy:
        for chunk in chunks:
            if target.is_local and not target.exists():
                raise ShardfmError(f"the copy of {file.name} in {staging} was deleted")
            copy.write(chunk)
        return replace(file, location=target, size=copy.tell())


def unpacked(file: InputFile, encoding: str | None, staging: Location) -> InputFile:
    codec = _detect_codec(file)
    if not (codec or encoding):
        return file
    return stage_text(file, _read_chunks(file, codec, encoding, _COPY_BYTES), staging)
