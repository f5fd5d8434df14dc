"""Listing and reading, on the driver, a file system that only Hadoop can open."""

import io
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import pyarrow as pa
from pyarrow import fs
from pyspark import SparkContext

from shardfm.core.storage import Location


def format_uri(location: Location) -> str:
    """Hadoop resolves a path without a scheme against fs.defaultFS."""
    return (location.root or "file://") + location.path


class _HadoopFile(io.RawIOBase):
    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._size, self._position = stream, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        self._stream.seek(self._position)
        content = bytes(self._stream.readNBytes(self._size if size < 0 else size))
        self._position += len(content)
        return content

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()


def _convert_status(status: Any) -> fs.FileInfo:
    name = status.getPath().getName()
    if status.isDirectory():
        return fs.FileInfo(name, fs.FileType.Directory)
    return fs.FileInfo(name, fs.FileType.File, size=status.getLen())


@dataclass(frozen=True)
class HadoopLocation(Location):
    """Read-only, and valid only in the driver."""

    path_class: Any = field(compare=False)
    hadoop_system: Any = field(compare=False)
    needs_hadoop: ClassVar[bool] = True

    @staticmethod
    def locate(context: SparkContext, location: Location) -> HadoopLocation:
        path_class = context._jvm.org.apache.hadoop.fs.Path  # type: ignore[union-attr]
        system = path_class(format_uri(location)).getFileSystem(context._jsc.hadoopConfiguration())
        return HadoopLocation(location.root, location.path, path_class, system)

    @property
    def _hadoop_path(self) -> Any:
        return self.path_class(format_uri(self))

    def with_path(self, path: str) -> Location:
        return replace(self, path=path)

    def info(self) -> fs.FileInfo:
        if not self.hadoop_system.exists(path := self._hadoop_path):
            return fs.FileInfo(self.name, fs.FileType.NotFound)
        return _convert_status(self.hadoop_system.getFileStatus(path))

    def children(self) -> list[fs.FileInfo]:
        statuses = self.hadoop_system.listStatus(self._hadoop_path)
        return sorted(map(_convert_status, statuses), key=lambda info: info.base_name)

    def open(self) -> pa.NativeFile:
        file = _HadoopFile(self.hadoop_system.open(self._hadoop_path), self.info().size)
        return pa.PythonFile(file, mode="r")
