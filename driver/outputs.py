"""Output folders: checked before a job starts, and replaced only once the new output is whole."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from shardfm.core.errors import ShardfmError, failed_write
from shardfm.core.locks import try_lock, wait_for_lock
from shardfm.core.modelfile import manifest
from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.storage import Location

DELETE_ON_EXIST = "angel.output.path.deleteonexist=true"

type Stamp = tuple[int, int] | None  # a file's size and modification time; None if it is absent


@contextmanager
def writing(folder: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failed_write(folder, error) from None


def check_writable(folder: Location, key: str) -> None:
    try:
        with scratch(folder) as probe:
            (probe / "probe").write(b"")
    except OSError as error:
        raise ShardfmError(f"cannot write to {folder} ({key}): {error}") from None


@contextmanager
def temporary(folder: Location) -> Iterator[Location]:
    """Make a folder. Afterwards remove the parents made for it, if they are left empty."""
    made = []
    parent = folder.parent
    while parent.is_local and not parent.exists():
        made.append(parent)
        parent = parent.parent
    try:
        folder.make_folder()
        yield folder
    finally:
        with suppress(OSError):
            for parent in made:
                if not parent.children():
                    parent.delete()


@contextmanager
def scratch(parent: Location) -> Iterator[Location]:
    """A folder that readers skip, and that is deleted afterwards."""
    with temporary(parent / f"_temporary-{secrets.token_hex(4)}") as folder:
        try:
            yield folder
        finally:
            with suppress(OSError):
                folder.delete()


def move_all(moves: Sequence[tuple[Location, Location]]) -> None:
    """Move each source to its target, in order. If one fails, all are moved back."""
    done = 0
    try:
        for source, target in moves:
            done += 1
            target.parent.make_folder()
            source.move_to(target)
    except BaseException:
        for source, target in reversed(moves[:done]):
            if target.exists():
                target.move_to(source)
        raise


def visible_names(folder: Location, key: str) -> list[str]:
    if folder.exists() and not folder.is_folder():
        raise ShardfmError(f"{folder} ({key}) is a file, not a folder")
    check_writable(folder, key)
    return [info.base_name for info in folder.children() if info.base_name[0] not in "_."]


def read_head(file: Location, byte_count: int) -> bytes:
    with file.open() as source:
        return source.read(byte_count)


def read_stamp(file: Location) -> Stamp:
    info = file.info()
    return (info.size, info.mtime_ns) if info.is_file else None


def check_unchanged(file: Location, initial_stamp: Stamp, output: Location) -> None:
    """A job may replace only the output that existed when it started."""
    if read_stamp(file) not in (None, initial_stamp):
        raise ShardfmError(
            f"another job wrote {output} while this one ran, and its output is kept: "
            "run this job again, or choose another path"
        )


def taken(folder: Location, key: str, replace_option: str = DELETE_ON_EXIST) -> ShardfmError:
    return ShardfmError(
        f"{folder} is not empty: choose another {key}, or replace its output with {replace_option}"
    )


def check_model_folder(
    folder: Location,
    may_replace: bool,
    key: str = "angel.save.model.path",
    replace_option: str = DELETE_ON_EXIST,
) -> list[Location]:
    """Return the versions that a save may supersede. Other files are never deleted."""
    published = manifest.list_published(folder)
    if published == [folder]:
        raise ShardfmError(f"{folder} ({key}) is one version of a model: give {folder.parent}")
    names = set(visible_names(folder, key))
    unfinished = {v.name for v in manifest.versions(folder) if not manifest.has_manifest(v)}
    if names - unfinished - {"log"} and not may_replace:
        raise taken(folder, key, replace_option)
    return published


def claim(version: Location) -> AbstractContextManager[bool | None]:
    """Lock a directory, which tells a running job's from a killed one's. See `try_lock`."""
    return try_lock(version)


def is_in_use(version: Location) -> bool:
    with claim(version) as claimed:
        return claimed is False


def _delete_abandoned(folder: Location) -> None:
    for version in manifest.versions(folder):
        with claim(version) as abandoned, suppress(OSError):
            if abandoned and not manifest.has_manifest(version):
                manifest.delete_version(version)


@contextmanager
def new_model_version(folder: Location) -> Iterator[Location]:
    """The folder for a version, which is deleted unless its manifest gets written."""
    with writing(folder), temporary(manifest.next_version(folder)) as version, claim(version):
        try:
            yield version
        finally:
            with suppress(OSError):
                if not manifest.has_manifest(version):
                    version.delete()


def _move_version(saved: SavedModel, directory: Location) -> SavedModel:
    target = directory / saved.folder.name
    paths = [array.path for array in saved.arrays()]
    paths += [manifest.REPORT] if (saved.folder / manifest.REPORT).exists() else []
    move_all([(saved.folder / path, target / path) for path in paths])
    return SavedModel(target, saved.manifest)


def publish_model(
    saved: SavedModel, replaceable: Collection[Location], *, durable: bool = False
) -> None:
    """Publish a version, unless another job has published one that is not in `replaceable`.

    In that case this version is saved to a sibling directory, which the error names.
    """
    folder = saved.folder.parent
    try:
        with wait_for_lock(folder):
            # A resumed job's version can be older than one that was published in between.
            has_conflict = any(
                other not in replaceable or other > saved.folder
                for other in manifest.list_published(folder)
            )
            if has_conflict:
                saved = _move_version(saved, folder.parent / f"{folder.name}-{saved.folder.name}")
            manifest.publish(saved, durable=durable)
    except OSError as error:
        raise ShardfmError(f"cannot save the model in {folder}: {error}") from None
    _delete_abandoned(folder)
    if has_conflict:
        raise ShardfmError(
            f"another job saved a model in {folder} first, so this one is in {saved.folder.parent}"
        )
