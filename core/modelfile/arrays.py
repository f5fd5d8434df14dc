"""Arrays in `.npy` files that are written in chunks, checksummed, and mapped for reading."""

import io
import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import xxhash
from msgspec import Struct

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location

_CHUNK_BYTES = 4 << 20


class ArrayFile(Struct, frozen=True):
    path: str  # within the version's folder
    dtype: str
    shape: tuple[int, ...]
    size: int
    xxh3: str

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape[1:])

    @property
    def header_bytes(self) -> int:
        return self.size - self.shape[0] * self.row_bytes


class ArrayWriter:
    def __init__(self, folder: Location, path: str, dtype: str, shape: tuple[int, ...]) -> None:
        self._path, self._dtype, self._shape = path, dtype, shape
        self._file = (folder / path).create()
        self._checksum = xxhash.xxh3_64()
        header = io.BytesIO()
        description = {"descr": dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(header, description)
        self.append_bytes(header.getbuffer())

    def append_bytes(self, content: memoryview) -> None:
        self._file.write(content)
        self._checksum.update(content)

    def append(self, rows: np.ndarray) -> None:
        self.append_bytes(np.ascontiguousarray(rows, self._dtype).ravel().view(np.uint8).data)

    def close(self) -> ArrayFile:
        size = self._file.tell()
        self._file.close()
        return ArrayFile(self._path, self._dtype, self._shape, size, self._checksum.hexdigest())


def damaged(file: Location, how: str) -> ShardfmError:
    return ShardfmError(f"the model is damaged: {file} {how}. Restore it from a copy.")


def check_size(folder: Location, array: ArrayFile) -> None:
    file = folder / array.path
    if not folder.contains(file) or np.dtype(array.dtype).kind not in "uf":
        raise damaged(file, "is not an array of this model")
    size = file.info().size
    if size != array.size:
        raise damaged(file, "is missing" if size is None else f"has {size} of {array.size} bytes")


def check_checksum(folder: Location, array: ArrayFile) -> None:
    checksum = xxhash.xxh3_64()
    with (folder / array.path).open() as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum.update(chunk)
    if checksum.hexdigest() != array.xxh3:
        raise damaged(folder / array.path, "fails its checksum")


def read_chunks(folder: Location, array: ArrayFile, rows: int) -> Iterator[np.ndarray]:
    with (folder / array.path).open() as file:
        file.seek(array.header_bytes)
        while chunk := file.read(rows * array.row_bytes):
            yield np.frombuffer(chunk, array.dtype).reshape(-1, *array.shape[1:])


def _map_file(location: Location) -> np.ndarray:
    """Map a file's bytes, by way of a nameless local copy if it is remote."""
    with open(location.path, "rb") if location.is_local else tempfile.TemporaryFile() as file:
        if not location.is_local:
            with location.open() as remote:
                shutil.copyfileobj(remote, file, _CHUNK_BYTES)
            file.flush()
        return np.asarray(np.memmap(file, np.uint8, "r"))


def _view_array(content: np.ndarray, array: ArrayFile) -> np.ndarray:
    return np.ndarray(array.shape, array.dtype, content, array.header_bytes)


def map_array(folder: Location, array: ArrayFile) -> np.ndarray:
    return _view_array(_map_file(folder / array.path), array)


@dataclass
class MappedFiles:
    """Opens a version's arrays and keeps their bytes, to verify them and for a pickle to carry."""

    directory: Location
    contents: dict[ArrayFile, np.ndarray] = field(default_factory=dict)

    def __call__(self, array: ArrayFile) -> np.ndarray:
        if array not in self.contents:
            self.contents[array] = _map_file(self.directory / array.path)
        return _view_array(self.contents[array], array)

    def verify_checksums(self) -> None:
        for array, content in self.contents.items():
            if xxhash.xxh3_64_hexdigest(content.data) != array.xxh3:
                raise damaged(self.directory / array.path, "fails its checksum")
