"""An output that is a directory of files. Its marker lists them, and only those are replaced."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgspec

from shardfm.core.errors import ShardfmError
from shardfm.core.locks import try_lock, wait_for_lock
from shardfm.core.storage import Location
from shardfm.driver import outputs

SUCCESS = "_SUCCESS"
INCOMPLETE = "_INCOMPLETE"  # A marker of both the old and the new files, present during a swap.
_MARKER = ".shardfm-output.json"
_TEMPORARY_NAME = re.compile(r"_temporary-[0-9a-f]{8}")

type _FileEntry = tuple[str, int]  # relative path, size in bytes


class _Marker(msgspec.Struct):
    kind: str
    files: list[_FileEntry]


@dataclass(frozen=True)
class OutputKind:
    name: str
    path_option: str
    replace_option: str
    # Whether a file of a directory without a marker is ours, judged by content.
    is_own_file: Callable[[Location, str], bool]


def list_files(directory: Location, prefix: str = "") -> Iterator[_FileEntry]:
    """Yield the files under `directory` in name order, except those in hidden subdirectories."""
    for info in directory.children():
        if info.is_file:
            yield prefix + info.base_name, info.size
        elif info.base_name[0] not in "_.":
            yield from list_files(directory / info.base_name, f"{prefix}{info.base_name}/")


def _read_marker(file: Location) -> _Marker | None:
    with suppress(ValueError):
        return msgspec.json.decode(file.read(), type=_Marker) if file.info().is_file else None
    return None


class DirectoryOutput:
    """Construct it before the job starts: that raises if `directory` cannot take the output."""

    def __init__(self, directory: Location, kind: OutputKind, may_replace: bool) -> None:
        self.directory, self._kind, self._may_replace = directory, kind, may_replace
        outputs.visible_names(directory, kind.path_option)
        self._initial_stamp = outputs.read_stamp(directory / SUCCESS)
        self._list_replaced_files()
        names = [info.base_name for info in directory.children()]
        self._earlier_staging = [directory / n for n in names if _TEMPORARY_NAME.fullmatch(n)]

    def _create_foreign_file_error(self, name: str) -> ShardfmError:
        return ShardfmError(
            f"{self.directory} holds {name}, which is not recorded as shardfm's {self._kind.name}: "
            f"move or delete it, or choose another {self._kind.path_option}"
        )

    def _list_replaced_files(self) -> list[_FileEntry]:
        """The files of the existing output, without its markers."""
        directory, kind = self.directory, self._kind
        swap_marker = _read_marker(directory / INCOMPLETE)
        marker = swap_marker or _read_marker(directory / _MARKER)
        listed = set(marker.files) if marker and marker.kind == kind.name else set()
        replaced = []
        for name, size in list_files(directory):
            if name == _MARKER or (name == INCOMPLETE and swap_marker):
                continue
            if name in (SUCCESS, INCOMPLETE):
                if size and not kind.is_own_file(directory, name):
                    raise self._create_foreign_file_error(name)
            elif (name, size) in listed if marker else kind.is_own_file(directory, name):
                replaced.append((name, size))
            elif name.rpartition("/")[2][0] not in "_.":
                raise self._create_foreign_file_error(name)
        is_interrupted = (directory / INCOMPLETE).exists() and not (directory / SUCCESS).exists()
        if replaced and not (self._may_replace or is_interrupted):
            raise outputs.taken(directory, kind.path_option, kind.replace_option)
        return replaced

    @contextmanager
    def stage(self) -> Iterator[Location]:
        """Yield a temporary directory for the new files, locked so that other jobs leave it."""
        with outputs.scratch(self.directory) as staging, try_lock(staging):
            yield staging

    def publish(self, staging: Location, files: Mapping[str, Location]) -> None:
        """Move `files`, keyed by relative path, into place. A failure restores the old output."""
        with outputs.writing(self.directory), wait_for_lock(self.directory):
            replaced = self._list_replaced_files()
            outputs.check_unchanged(self.directory / SUCCESS, self._initial_stamp, self.directory)
            replaced_names = [name for name, _ in replaced]
            for name in files.keys() - replaced_names:
                if (self.directory / name).exists():
                    raise self._create_foreign_file_error(name)
            try:
                self._swap_files(staging, replaced, files)
            finally:
                paths = [self.directory / name for name in (*replaced_names, *files)]
                for subdirectory in {path.parent for path in paths} - {self.directory}:
                    if not subdirectory.children():
                        subdirectory.delete()
        for abandoned in self._earlier_staging:
            with try_lock(abandoned) as is_acquired, suppress(OSError):
                if is_acquired is not False:
                    abandoned.delete()

    def _swap_files(
        self, staging: Location, replaced: list[_FileEntry], files: Mapping[str, Location]
    ) -> None:
        """`_SUCCESS` and then the first file are removed first and added last, so a directory
        that has either is complete, even after a kill."""
        directory, kind = self.directory, self._kind.name
        added = [(name, file.info().size) for name, file in files.items()]
        (staging / _MARKER).write(msgspec.json.encode(_Marker(kind, added)))
        (staging / INCOMPLETE).write(msgspec.json.encode(_Marker(kind, replaced + added)))
        (staging / SUCCESS).write(b"")
        old_markers = [name for name in (SUCCESS, _MARKER) if (directory / name).exists()]
        old_names = old_markers + [name for name, _ in replaced]
        moves = [(directory / name, staging / "_replaced" / name) for name in old_names]
        moves += [(files[name], directory / name) for name in reversed(list(files))]
        moves += [(staging / name, directory / name) for name in (_MARKER, SUCCESS)]
        was_incomplete = (directory / INCOMPLETE).exists()
        try:
            (staging / INCOMPLETE).move_to(directory / INCOMPLETE)
            outputs.move_all(moves)
        except BaseException:
            if not was_incomplete:
                (directory / INCOMPLETE).delete()
            raise
        with suppress(OSError):
            (directory / INCOMPLETE).delete()
