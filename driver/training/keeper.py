"""What a training run keeps on disk until its model is published: best epoch and checkpoints."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from shardfm.core.sharding import Snapshot
from shardfm.core.storage import Location
from shardfm.driver import outputs
from shardfm.driver.training.checkpoints import FORMAT_VERSION, Checkpoint, Checkpoints
from shardfm.driver.training.identity import Planned, Request
from shardfm.driver.training.standing import Standing
from shardfm.ps.client.protocol import ShardLike, on_all

Shards = Sequence[ShardLike]


def _write(shards: Shards, target: Location, *, mid_epoch: bool = False) -> Snapshot:
    clocks = []
    if mid_epoch:  # Shards may be a step apart, so those behind catch up with the one ahead.
        held = on_all(shards, lambda shard: shard.hold(str(target)))
        clocks = [max(of_worker) for of_worker in zip(*held, strict=True)]
    own = on_all(shards, lambda shard: shard.save(str(target), clocks))
    parts = tuple(part for snapshot in own for part in snapshot.parts)
    return replace(own[0], parts=parts, steps=max(snapshot.steps for snapshot in own))


@dataclass
class Keeper:
    """`safe` is where the next attempt starts. Without checkpoints, that stays the beginning."""

    safe: Standing
    version: Location | None = None  # None in cross-validation, which saves nothing
    checkpoints: Checkpoints | None = None
    job: tuple[Request, Planned] | None = None

    @property
    def folders(self) -> list[Location]:
        """Those that servers write to."""
        models = [self.version.parent] if self.version else []
        return models + ([self.checkpoints.root] if self.checkpoints else [])

    def check_servers_can_write(self, shards: Shards) -> None:
        if self.version:
            with outputs.writing(self.version.parent), outputs.scratch(self.version) as trial:
                _write(shards, trial)
        if self.version and self.checkpoints:
            with outputs.writing(self.checkpoints.root):
                _write(shards, self.checkpoints.begin(self.version))  # The next one prunes it.

    def save_best(self, shards: Shards, epoch: int) -> Snapshot | None:
        """Under a name of its own, as the servers of a lost attempt may still write theirs."""
        if self.version is None:
            return None
        with outputs.writing(self.version.parent):
            target = self.version / f"epoch-{epoch}-{secrets.token_hex(4)}"
            target.make_folder()
        return _write(shards, target)

    def keep(self, standing: Standing, shards: Shards, *, mid_epoch: bool = False) -> None:
        """Write a checkpoint if there are any, and only then delete what it replaces."""
        if self.version and self.checkpoints and self.job:
            with outputs.writing(self.checkpoints.root):
                folder = self.checkpoints.begin(self.version)
                if not (standing.weights or standing.finished):
                    weights = _write(shards, folder, mid_epoch=mid_epoch)
                    standing = replace(standing, weights=weights)
                checkpoint = Checkpoint(FORMAT_VERSION, folder.name, *self.job, standing)
                self.checkpoints.commit(checkpoint)
                self.safe = standing
                self.checkpoints.prune(self.version, folder.name)
        if self.version:
            delete_other_epochs(self.version, standing)


def delete_other_epochs(version: Location, standing: Standing) -> None:
    best = standing.best.subfolders if standing.best else set()
    for info in version.children():
        if info.base_name.startswith("epoch-") and info.base_name not in best:
            with suppress(OSError):
                (version / info.base_name).delete()
