"""A model directory's versions. The current one is the newest that has a manifest."""

import itertools
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shardfm.core.errors import ShardfmError
from shardfm.core.features.spec import DataSpec
from shardfm.core.locks import try_lock
from shardfm.core.modelfile.arrays import ArrayFile, check_checksum, check_size
from shardfm.core.modelfile.checked_json import decode_checked, encode_checked, write_atomically
from shardfm.core.profile import ColumnProfile
from shardfm.core.specs import ModelSpec, TableSpec
from shardfm.core.storage import Location

FORMAT_VERSION = 2
REPORT = "report.html"
_MANIFEST = "manifest.json"
_VERSION = re.compile(r"v(\d{6,})-[0-9a-f]{8}")
# What jobs write into a version, besides its manifest and report.
_OWN_NAME = re.compile(
    r"epoch-\d+(-[0-9a-f]{8})?|weights|.+\.(keys|weights)\.npy|_(temporary|staging).*"
)
_FORMAT_1_START = re.compile(rb'\{\s*"format_version":\s*1,')


class Part(Struct, frozen=True):
    """The rows of one table in one range of keys, in key order."""

    table: str
    first_key: int
    last_key: int
    arrays: dict[str, ArrayFile]  # keys, weights, state; for the linear table counts and steps


class Progress(Struct, frozen=True):
    epochs: int = 0  # finished on the data with this fingerprint
    steps: int = 0
    rows_seen: int = 0
    data_fingerprint: str = ""
    runs: tuple[int, ...] = ()  # the step at which each of the latest runs began
    marks: tuple[tuple[int, int], ...] = ()  # (step, rows seen) at recent moments


class Manifest(Struct, frozen=True):
    format_version: int
    model: ModelSpec
    data: DataSpec
    tables: tuple[TableSpec, ...]
    progress: Progress
    metrics: dict[str, float | None]
    options: dict[str, str]
    parts: tuple[Part, ...]
    score_offset: float = 0.0  # added to every score
    slim: bool = False  # It holds only what scoring needs, so training cannot go on from it.
    profile: tuple[ColumnProfile, ...] = ()  # for tables; without it, unseen keys read as zeros


@dataclass(frozen=True)
class SavedModel:
    folder: Location  # of this version
    manifest: Manifest

    def arrays(self) -> Iterator[ArrayFile]:
        return (array for part in self.manifest.parts for array in part.arrays.values())


def verify(saved: SavedModel, spread: Callable[..., Iterable[None]] = itertools.starmap) -> None:
    """Check every file's checksum."""
    list(spread(check_checksum, [(saved.folder, array) for array in saved.arrays()]))


def versions(model: Location) -> list[Location]:
    """Oldest first, whole or not."""
    names = [info.base_name for info in model.children()] if model.is_folder() else []
    return [model / name for name in names if _VERSION.fullmatch(name)]


def has_manifest(version: Location) -> bool:
    return (version / _MANIFEST).exists()


def next_version(model: Location) -> Location:
    """Numbered by the clock, so that a newer model also wins when copied over an older one."""
    last = max((int(version.name[1:].partition("-")[0]) for version in versions(model)), default=0)
    return model / f"v{max(last + 1, time.time_ns() // 10**6):013d}-{secrets.token_hex(4)}"


def _read_manifest(version: Location) -> Manifest:
    """Raise `ValueError` if the manifest is damaged."""
    file = version / _MANIFEST
    manifest = decode_checked(file.read(), Manifest, FORMAT_VERSION, file)
    if manifest.format_version == 1:
        from shardfm.core.modelfile.format1 import validate_format1  # It imports every layer.

        validate_format1(SavedModel(version, manifest))
    return manifest


def is_whole(version: Location) -> bool:
    """Whether `version` has a manifest that decodes and, from format 2 on, matches its checksum."""
    file = version / _MANIFEST
    try:
        decode_checked(file.read(), Manifest, FORMAT_VERSION, file)
    except FileNotFoundError, ValueError, ShardfmError:
        return False
    return True


def _is_torn(version: Location) -> bool:
    """Format 1 manifests were written in place, so a killed save could leave the start of one."""
    text = (version / _MANIFEST).read()
    try:
        if _FORMAT_1_START.match(text):
            msgspec.json.decode(text)
    except ValueError as error:
        return "truncated" in str(error)
    return False


def list_published(model: Location) -> list[Location]:
    """The versions whose save finished, oldest first. `model` may itself be a version."""
    candidates = versions(model) or ([model] if _VERSION.fullmatch(model.name) else [])
    published = list(filter(has_manifest, candidates))
    while len(published) > 1 and _is_torn(published[-1]):
        published.pop()
    return published


@contextmanager
def lease_model(model: Location) -> Iterator[None]:
    """Keep later saves from deleting the current version. Remote storage has no locks."""
    published = list_published(model) if model.is_local else []
    with try_lock(published[-1] / _MANIFEST, shared=True) if published else nullcontext():
        yield


def withdraw(version: Location) -> None:
    (version / _MANIFEST).delete()


def delete_version(version: Location) -> None:
    """Delete the files that a job wrote into `version`, then the directory if it is empty."""
    withdraw(version)
    for info in version.children():
        if info.base_name == REPORT or _OWN_NAME.fullmatch(info.base_name):
            (version / info.base_name).delete()
    if not version.children():
        version.delete()


def delete_older(version: Location) -> None:
    """Delete the versions before the newest intact predecessor of `version`, unless leased."""
    older = [other for other in versions(version.parent) if other < version and has_manifest(other)]
    while older and not is_whole(older.pop()):
        pass
    for other in older:
        # The new version is already published, so a failure here must not fail the job.
        with try_lock(other / _MANIFEST) as is_acquired, suppress(OSError):
            if is_acquired is not False:
                delete_version(other)


def publish(saved: SavedModel, *, durable: bool = False) -> None:
    """Make this version the current one, and only then delete obsolete versions.

    It is flushed to disk first if it replaces another, or if it must be `durable` anyway.
    """
    durable = durable or any(map(has_manifest, versions(saved.folder.parent)))
    text = encode_checked(replace(saved.manifest, format_version=FORMAT_VERSION))
    for array in saved.arrays() if durable else ():
        (saved.folder / array.path).flush_to_disk()
    try:
        write_atomically(
            saved.folder / _MANIFEST, msgspec.json.format(text) + b"\n", durable=durable
        )
    except BaseException:
        withdraw(saved.folder)
        raise
    delete_older(saved.folder)


def newest_version(model: Location) -> SavedModel:
    """The current version. If it is damaged, that is an error: an older one never stands in."""
    if not (published := list_published(model)):
        raise ShardfmError(f"there is no model in {model}")
    version = published[-1]
    try:
        return SavedModel(version, _read_manifest(version))
    except ValueError as error:
        rollback = f", or delete {version} to use the previous version" if published[1:] else ""
        raise ShardfmError(
            f"the model is damaged: {version / _MANIFEST} cannot be read ({error}). "
            f"Restore it from a copy{rollback}."
        ) from None


def open_model(model: Location) -> SavedModel:
    """The current version, with its files' sizes checked."""
    saved = newest_version(model)
    for array in saved.arrays():
        check_size(saved.folder, array)
    return saved
