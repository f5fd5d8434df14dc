"""The files that a data path names."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from shardfm.core.errors import ShardfmError
from shardfm.core.features.spec import plain_name
from shardfm.core.storage import Location
from shardfm.worker.input import table_logs
from shardfm.worker.input.own_outputs import exclude_outputs, is_output_directory

# Columns with one value for a whole file: text from a directory name, a typed value from a
# table's log, or None for a column that only other files of the input have.
Partition = tuple[tuple[str, str | pa.Scalar | None], ...]

# Files that Hadoop, Flume, Flink, rclone, gsutil, WinSCP or a browser is still writing.
_IN_PROGRESS_NAME = re.compile(
    r".*\.(_copying_|tmp|in-?progress|partial|gstmp|filepart|crdownload|[a-z]\w*\.part)", re.I
)
# As in Spark, `_name=value` is a partition. The others are editors' and Windows' own files.
_HIDDEN_NAME = re.compile(r"\..*|_[^=]*|~\$.*|.*~|thumbs\.db|desktop\.ini", re.I | re.DOTALL)
# What lies between a table's root and its files: a partition, a random prefix or Iceberg's `data`.
_TABLE_SUBDIRECTORY_NAME = re.compile(r".+=.*|\w\w|data")


@dataclass(frozen=True)
class InputFile:
    location: Location
    size: int
    name: str  # for messages; a staged copy keeps its original's
    partition: Partition = ()
    deleted_rows: bytes = b""  # `np.packbits` of a mask, which may be shorter than the file
    column_mapping: tuple[tuple[str, str], ...] = ()  # (name in the file, name in the table)

    def map_column_names(self, physical_names: list[str]) -> list[str]:
        """The table's names for the file's columns; "" for one that the table has dropped."""
        mapping = dict(self.column_mapping)
        return [mapping.get(name, "") for name in physical_names] if mapping else physical_names


def parse_partition(directory_names: Sequence[str]) -> Partition:
    """The columns that directories such as `day=1` give."""
    return tuple(
        (plain_name(unquote(name)), unquote(value).replace("__HIVE_DEFAULT_PARTITION__", ""))
        for name, equals, value in (name.partition("=") for name in directory_names)
        if equals
    )


def _select_visible(
    directory: Location, children: list[fs.FileInfo], is_named: bool, pattern: str = "*"
) -> list[fs.FileInfo]:
    """Those of `children` that match `pattern` and can be data.

    `is_named` says that the path spells `directory` out, so it is input even if a job wrote it.
    """
    if not is_named and is_output_directory(directory, children):
        return []
    includes_in_progress = _IN_PROGRESS_NAME.fullmatch(pattern)
    visible = [
        info
        for info in children
        if (info.base_name == pattern or fnmatch.fnmatchcase(info.base_name, pattern))
        and not _HIDDEN_NAME.fullmatch(info.base_name)
        and (
            includes_in_progress
            or not (info.is_file and _IN_PROGRESS_NAME.fullmatch(info.base_name))
        )
    ]
    return exclude_outputs(directory, visible)


def _walk(location: Location, info: fs.FileInfo, is_named: bool = False) -> Iterator[InputFile]:
    if info.type == fs.FileType.File:
        yield InputFile(location, info.size, str(location))
    elif info.type == fs.FileType.Directory:
        children = location.children()
        if log_name := table_logs.find_log(location, {child.base_name for child in children}):
            yield from _list_table(location, log_name)
        else:
            yield from _walk_children(location, _select_visible(location, children, is_named))
    else:
        raise ShardfmError(f"{location} is not a regular file: input is read more than once")


def _walk_children(directory: Location, children: list[fs.FileInfo]) -> Iterator[InputFile]:
    for child in children:
        partition = () if child.is_file else parse_partition([child.base_name])
        for file in _walk(directory / child.base_name, child):
            yield replace(file, partition=partition + file.partition) if partition else file


def _list_table(root: Location, log_name: str) -> list[InputFile]:
    """The files that the log of the table at `root` has committed."""
    if log_name == table_logs.DELTA_LOG:
        from shardfm.worker.input.delta_tables import list_live_files  # It imports `InputFile`.

        return list_live_files(root)
    committed_names = table_logs.read_committed_names(root / log_name)
    files = _walk_children(root, _select_visible(root, root.children(), is_named=True))
    return [file for file in files if file.location.name in committed_names]


class _EnclosingTables:
    """Lists paths that lie inside a table, such as `table/day=*`, by that table's log."""

    def __init__(self) -> None:
        self._indices: dict[Location, dict[str, list[InputFile]] | None] = {}

    @staticmethod
    def _index_table(root: Location) -> dict[str, list[InputFile]] | None:
        """The table's files under each of their paths' prefixes; None if `root` is no table."""
        child_names: set[str] = set()
        with suppress(OSError):  # Permissions may end at the given path.
            child_names = {info.base_name for info in root.children()}
        if not (log_name := table_logs.find_log(root, child_names)):
            return None
        files_by_prefix = defaultdict(list)
        for file in _list_table(root, log_name):
            prefix = file.location.path
            while len(prefix) > len(root.path):
                files_by_prefix[prefix].append(file)
                prefix = posixpath.dirname(prefix)
        return files_by_prefix

    def list_files(self, location: Location, is_file: bool) -> list[InputFile] | None:
        """None if `location` is in no table."""
        root = location
        while is_file or _TABLE_SUBDIRECTORY_NAME.fullmatch(root.name):
            root, is_file = root.parent, False
            if root not in self._indices:
                self._indices[root] = self._index_table(root)
            if (files_by_prefix := self._indices[root]) is not None:
                return files_by_prefix.get(location.path, [])
        return None


def _matches(pattern: Location) -> list[tuple[Location, fs.FileInfo]]:
    if (info := pattern.info()).type != fs.FileType.NotFound:
        return [(pattern, info)]
    if not re.search(r"[*?[]", pattern.path):
        return []
    return [
        (directory / child.base_name, child)
        for directory, info in _matches(pattern.parent)
        if info.type == fs.FileType.Directory
        for child in _select_visible(
            directory, directory.children(), directory == pattern.parent, pattern.name
        )
    ]


def _expand_braces(pattern: str) -> list[str]:
    braces = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
    if braces is None:
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [path for word in braces[1].split(",") for path in _expand_braces(before + word + after)]


def split_paths(paths: str) -> list[Location]:
    """The items of a comma list, with Hadoop's `{a,b}` spelt out."""
    if "," in paths and (location := Location.of(paths)).is_local and location.exists():
        return [location]
    items = [item.strip() for item in re.split(r",(?![^{]*\})", paths)]
    return [Location.of(path) for item in items if item for path in _expand_braces(item)]


def list_files(
    paths: str, locate: Callable[[Location], Location] = lambda location: location
) -> list[InputFile]:
    """In the order given, and by name within a folder or a glob.

    `locate` can put each item of `paths` on another file system.
    """
    files: list[InputFile] = []
    enclosing_tables = _EnclosingTables()
    for pattern in map(locate, split_paths(paths)):
        matches = _matches(pattern)
        if not matches:
            raise ShardfmError(f"no such file or folder: {pattern}")
        for match, info in matches:
            is_named, table_files = match == pattern, None
            if not (is_named and info.is_file):
                table_files = enclosing_tables.list_files(match, info.is_file)
            files += _walk(match, info, is_named) if table_files is None else table_files
    if not any(file.size for file in files):
        raise ShardfmError(f"there are no rows in {paths}")
    return [file for file in files if file.size]
