"""The saved model that a run begins with: one to go on from, or an FM to take weights of."""

from dataclasses import dataclass

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.modelfile import manifest
from shardfm.core.modelfile.manifest import Manifest, Progress, SavedModel
from shardfm.core.sharding import Loading, Snapshot
from shardfm.core.storage import Location
from shardfm.driver.model.choice import fm_copies
from shardfm.driver.options.table import Options, required
from shardfm.worker.plan import TrainingPlan


@dataclass(frozen=True)
class Start:
    saved: SavedModel | None
    pretrained: bool

    @property
    def resumed(self) -> Manifest | None:
        return self.saved.manifest if self.saved and not self.pretrained else None

    def loading(self, plan: TrainingPlan) -> Loading | None:
        if self.saved is None:
            return None
        old, folder = self.saved.manifest, str(self.saved.folder)
        progress = old.progress if self.resumed else Progress()
        kept = {(table.name, table.optimizer.name) for table in old.tables if self.resumed}
        return Loading(
            Snapshot(folder, old.parts, progress.steps, progress.steps, dict(progress.marks)),
            tuple(t.name for t in plan.servers.tables if (t.name, t.optimizer.name) not in kept),
            old.score_offset - plan.servers.score_offset,  # Negatives may be sampled at a new rate.
            fm_copies(plan.model) if self.pretrained else 0,
            plan.initial_rows,
        )


def open_start(options: Options) -> Start:
    if options.action == "inctrain":
        required(options, "load_path")
    if options.load_path and options.pretrain_path:
        raise OptionError("give only one of angel.load.model.path and ml.pretrain.model.path")
    path = options.load_path or options.pretrain_path
    if "embedding" in options.frozen and not path:
        raise OptionError("ml.freeze=embedding needs trained ones: set ml.pretrain.model.path")
    saved = manifest.open_model(Location.of(path)) if path else None
    if saved and saved.manifest.slim:
        raise ShardfmError(f"{path} is a slim export, which cannot be trained: load the full model")
    return Start(saved, bool(options.pretrain_path))
