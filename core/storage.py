"""Files and folders on any file system that pyarrow knows."""

import functools
import os
import posixpath
import re
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa
from pyarrow import fs

from shardfm.core.errors import ShardfmError

# Hadoop prints a URI that has no authority with one slash: `hdfs:/a/b`.
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(?://|(?=/))([^/]*)(.*)", re.DOTALL)
_SCHEME_ALIASES = {"s3a": "s3", "s3n": "s3", "gcs": "gs"}


class NeedsHadoop(ShardfmError):
    """pyarrow cannot open this kind of URI here, though Spark's reader may."""


def get_s3_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


@functools.cache
def _file_system(root: str) -> tuple[fs.FileSystem, str]:
    """The file system of `scheme://authority`, and what its paths start with."""
    if not root:
        return fs.LocalFileSystem(), ""
    scheme, _, authority = root.partition("://")
    # `from_uri` would ask AWS for the region, even with another endpoint set.
    if scheme == "s3" and (endpoint := get_s3_endpoint()):
        return fs.S3FileSystem(endpoint_override=endpoint), authority
    try:
        system, prefix = fs.FileSystem.from_uri(root)
    except (pa.ArrowException, OSError) as error:
        kind = ShardfmError if scheme in ("s3", "gs") else NeedsHadoop
        raise kind(f"cannot open {root}: {error}") from None
    return system, prefix.rstrip("/")


@dataclass(frozen=True, order=True)
class Location:
    """An absolute path that means the same in every process of a job."""

    root: str  # `scheme://authority`, or empty for local files
    path: str
    needs_hadoop: ClassVar[bool] = False  # Only the driver's JVM can open it.

    @staticmethod
    def of(text: str | os.PathLike[str]) -> Location:
        text = os.fspath(text)
        uri = _URI.fullmatch(text)
        if uri is None or uri[1].lower() == "file":
            local = uri[2].removeprefix("localhost") + uri[3] if uri else text.removeprefix("file:")
            return Location("", os.path.abspath(os.path.expanduser(local)))
        scheme = _SCHEME_ALIASES.get(uri[1].lower(), uri[1].lower())
        if scheme in ("s3", "gs") and not uri[2]:
            raise ShardfmError(f"{text} names no bucket: write {uri[1]}://BUCKET/PATH")
        if scheme == "s3" and "@" in uri[2]:  # Paths are printed, and saved in the model.
            raise ShardfmError("an S3 path cannot hold credentials: set AWS_ACCESS_KEY_ID instead")
        return Location(f"{scheme}://{uri[2]}", posixpath.normpath("/" + uri[3].lstrip("/")))

    def __str__(self) -> str:
        return self.root + self.path

    def __truediv__(self, name: str) -> Location:
        return self.with_path(posixpath.normpath(posixpath.join(self.path, name)))

    def with_path(self, path: str) -> Location:
        return Location(self.root, path)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        return self.with_path(posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return not self.root

    @property
    def system(self) -> fs.FileSystem:
        return _file_system(self.root)[0]

    @property
    def native(self) -> str:
        """The path as `system` spells it."""
        prefix = _file_system(self.root)[1]
        return (prefix + self.path).rstrip("/") or "/"

    def contains(self, other: Location) -> bool:
        resolve = os.path.realpath if self.is_local else str
        mine, theirs = resolve(self.path), resolve(other.path)
        return self.root == other.root and posixpath.commonpath([mine, theirs]) == mine

    def info(self) -> fs.FileInfo:
        return self.system.get_file_info(self.native)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self.info().type == fs.FileType.Directory

    def children(self) -> list[fs.FileInfo]:
        """In name order; none if there is no such folder."""
        found = self.system.get_file_info(fs.FileSelector(self.native, allow_not_found=True))
        return sorted(found, key=lambda info: info.base_name)

    def open(self) -> pa.NativeFile:
        return self.system.open_input_file(self.native)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def make_folder(self) -> None:
        if not self.is_folder():
            self.system.create_dir(self.native)

    def create(self) -> pa.NativeFile:
        """Open for writing. The folder must be there."""
        return self.system.open_output_stream(self.native, compression=None)

    def write(self, content: bytes) -> None:
        with self.create() as file:
            file.write(content)

    def move_to(self, target: Location) -> None:
        self.system.move(self.native, target.native)

    def delete(self) -> None:
        """Delete a file, or a folder and all in it, if it is there."""
        if self.is_folder():
            self.system.delete_dir(self.native)
        elif self.exists():
            self.system.delete_file(self.native)

    def flush_to_disk(self) -> None:
        """Make a closed file outlive a power cut. Remote stores do that on closing."""
        if self.is_local:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
