"""A folder of checkpoints. Each counts only once its manifest, written last, is whole."""

import itertools
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from shardfm.core.errors import ShardfmError
from shardfm.core.modelfile.arrays import ArrayFile
from shardfm.core.modelfile.checked_json import decode_checked, encode_checked, write_atomically
from shardfm.core.storage import Location
from shardfm.driver.training.identity import Planned, Request
from shardfm.driver.training.standing import Standing

FORMAT_VERSION = 2
_MANIFEST = "checkpoint.json"
# The model version that the job is writing, the checkpoint's number, and a guard against twins.
_NAME = re.compile(r"(v\d{6,}-[0-9a-f]{8})-(\d{8,})-[0-9a-f]{8}")
_IN_VERSION, _IN_CHECKPOINTS = "model", "checkpoints"  # in place of paths, which may move


class Checkpoint(Struct, frozen=True):
    format_version: int
    name: str  # of its folder
    request: Request
    planned: Planned
    standing: Standing

    @property
    def version(self) -> str:
        return self.name.rsplit("-", 2)[0]


def files_of(standing: Standing, version: Location) -> set[tuple[Location, ArrayFile]]:
    """An epoch's checkpoint shares the files of the best epoch, if it is that."""
    groups = [(version, standing.best.parts)] if standing.best else []
    if standing.weights:
        groups.append((Location.of(standing.weights.folder), standing.weights.parts))
    return {(folder, a) for folder, parts in groups for part in parts for a in part.arrays.values()}


def _with_folder(checkpoint: Checkpoint, names: dict[str, str]) -> Checkpoint:
    if (weights := checkpoint.standing.weights) is None:
        return checkpoint
    weights = replace(weights, folder=names[weights.folder])
    return replace(checkpoint, standing=replace(checkpoint.standing, weights=weights))


@dataclass
class Checkpoints:
    """A folder that the user names may hold other files, and other save paths' checkpoints."""

    root: Location
    models: Location  # the job's save path
    named: bool
    _own: Location | None = None  # the newest that this job has begun

    @staticmethod
    def of(models: Location, path: str | None) -> Checkpoints:
        return Checkpoints(Location.of(path or f"{models}.checkpoints"), models, bool(path))

    def _listed(self) -> Iterator[tuple[str, int, Location]]:
        """(version, number, folder), newest first."""
        for info in reversed(self.root.children() if self.root.is_folder() else []):
            if name := _NAME.fullmatch(info.base_name):
                yield name[1], int(name[2]), self.root / name[0]

    def whole(self) -> Iterator[Checkpoint]:
        """Those of this save path, newest first.

        A damaged one is an error, unless an earlier one of its version leads to the same model.
        """
        for version, entries in itertools.groupby(self._listed(), key=lambda entry: entry[0]):
            if self.named and not (self.models / version).exists():
                continue
            damage = None
            for _, _, folder in entries:
                try:
                    checkpoint = self._read_checkpoint(folder, version)
                except FileNotFoundError:  # It was never committed.
                    continue
                except (ValueError, KeyError) as error:
                    damage = f"is damaged ({folder / _MANIFEST}: {error})"
                    continue
                damage = None
                yield checkpoint
            if damage:
                raise self.refusal(version, damage)

    def _read_checkpoint(self, directory: Location, version: str) -> Checkpoint:
        file = directory / _MANIFEST
        checkpoint = decode_checked(file.read(), Checkpoint, FORMAT_VERSION, file)
        folders = {_IN_VERSION: str(self.models / version), _IN_CHECKPOINTS: str(self.root)}
        return replace(_with_folder(checkpoint, folders), name=directory.name)

    def refusal(self, version: str, problem: str) -> ShardfmError:
        doomed = f"{self.root / version}-*" if self.named else "that folder"
        return ShardfmError(
            f"the checkpoint in {self.root} {problem}. To start afresh, delete {doomed} or "
            "choose another shardfm.checkpoint.path"
        )

    def begin(self, version: Location) -> Location:
        """The folder of the next checkpoint. Making it also stops any earlier driver of the job."""
        self.check_in_charge(version)
        last = max((n for name, n, _ in self._listed() if name == version.name), default=0)
        self._own = self.root / f"{version.name}-{last + 1:08d}-{secrets.token_hex(4)}"
        self._own.make_folder()
        return self._own

    def check_in_charge(self, version: Location) -> None:
        """Object stores have no locks, so a driver that was given up for lost may still run."""
        newest = next((folder for name, _, folder in self._listed() if name == version.name), None)
        if self._own and newest and newest > self._own:
            raise ShardfmError(f"another job has taken over the checkpoints in {self.root}")

    def commit(self, checkpoint: Checkpoint) -> None:
        folder, version = self.root / checkpoint.name, self.models / checkpoint.version
        self.check_in_charge(version)
        for parent, array in files_of(checkpoint.standing, version):
            (parent / array.path).flush_to_disk()
        names = {str(version): _IN_VERSION, str(self.root): _IN_CHECKPOINTS}
        text = encode_checked(_with_folder(checkpoint, names))
        write_atomically(folder / _MANIFEST, text, durable=True)
        self.root.flush_to_disk()

    def prune(self, version: Location, kept: str | None) -> None:
        """Delete a version's other checkpoints, and those of versions that have been deleted."""
        for name, _, folder in reversed(list(self._listed())):
            orphan = not (self.named or (self.models / name).exists())
            if folder.name != kept and (name == version.name or orphan):
                with suppress(OSError):  # A server that was given up may still be writing there.
                    (folder / _MANIFEST).delete()
                    folder.delete()
        if not (self.named or kept) and self.root.is_folder() and not self.root.children():
            self.root.delete()
