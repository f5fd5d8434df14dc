"""What a training job finds of an earlier run of itself, and what it leaves for a later one."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from shardfm.core.errors import Diverged, OptionError, RejectedModelError, ShardfmError
from shardfm.core.metrics import Metrics
from shardfm.core.modelfile import manifest
from shardfm.core.modelfile.arrays import ArrayFile, check_checksum, check_size
from shardfm.core.storage import Location
from shardfm.driver import outputs
from shardfm.driver.launchers.base import Launcher
from shardfm.driver.options.table import Options
from shardfm.driver.training import identity
from shardfm.driver.training.checkpoints import Checkpoint, Checkpoints, files_of
from shardfm.driver.training.keeper import Keeper, delete_other_epochs
from shardfm.driver.training.standing import Standing
from shardfm.driver.training.start import Start
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.survey import Survey

_ASKING = {"checkpoint_path", "checkpoint_ms"}


def _damage(folder: Location, array: ArrayFile) -> str | None:
    """A result rather than an error, to tell it from a failure of the task that checks."""
    try:
        check_size(folder, array)
        check_checksum(folder, array)
    except ShardfmError as error:
        return str(error).removesuffix(".")
    return None


def _scratch_in(version: Location) -> list[Location]:
    return [version / info.base_name for info in version.children() if info.base_name[0] == "_"]


class Resumption:
    """A job's life on disk: its model's unfinished version, and that version's checkpoints."""

    def __init__(self, options: Options, folder: Location, note: Callable[[str], None]) -> None:
        """`options` are the user's own, before a loaded model adds any."""
        self._options, self._folder, self._note = options, folder, note
        self._checkpoints = Checkpoints.of(folder, options.checkpoint_path)
        if options.checkpoint_path and folder.contains(self._checkpoints.root):
            raise OptionError("shardfm.checkpoint.path must be outside angel.save.model.path")
        self._found = None if options.checkpoints is False else self._find()
        self._going_on = False
        self._scratch: list[Location] = []  # of the earlier run

    @cached_property
    def _request(self) -> identity.Request:
        return identity.request_of(self._options)

    def _find(self) -> Checkpoint | None:
        for checkpoint in self._checkpoints.whole():
            version = self._folder / checkpoint.version
            if outputs.is_in_use(version):
                self._note(f"Another job is still writing {version}, so this one starts afresh")
            elif version.exists() or not any(
                folder == version for folder, _ in files_of(checkpoint.standing, version)
            ):
                return checkpoint
            else:
                self._note(f"Dropping the checkpoint of {version}, which has been deleted")
                self._checkpoints.prune(version, None)
        return None

    def _refuse_if(self, difference: str | None) -> None:
        if self._found and difference:
            raise self._checkpoints.refusal(self._found.version, f"is from a job {difference}")

    def saved_already(self, start: Start) -> Metrics | None:
        """If an earlier run was stopped only after publishing, tidy up and give its metrics."""
        if (found := self._found) is None:
            return None
        version, difference = self._folder / found.version, self._request.difference(found.request)
        if not manifest.is_whole(version):
            self._refuse_if(difference)
            manifest.withdraw(version)
            return None
        manifest.delete_older(version)
        for folder in _scratch_in(version):
            folder.delete()
        self._checkpoints.prune(version, None)
        self._found = None
        onto_itself = start.saved is not None and start.saved.folder == version
        same_start = onto_itself or identity.weights_digest(start) == found.planned.first_weights
        if difference or not same_start or not self._request.only_files:
            return None
        return found.standing.result.metrics

    @property
    def stored_plan(self) -> identity.Planned | None:
        return self._found.planned if self._found else None

    def apply_stored_plan(self, options: Options) -> Options:
        """Defaults shape the model, so they must not follow the slots or the release again."""
        if (stored := self.stored_plan) is None:
            return options
        options = dataclasses.replace(
            options, batch_rows=stored.batch_ceiling, min_count=stored.admission
        )
        if stored.validation_ratio is not None:
            options = dataclasses.replace(options, validate_ratio=stored.validation_ratio)
        if options.workers:
            return options
        servers = options.servers or (None if options.addresses else stored.servers)
        return dataclasses.replace(options, worker_groups=stored.workers, servers=servers)

    @contextmanager
    def version(self) -> Iterator[Location]:
        """The model's next version. After a failure, only what a rerun needs is left."""
        found = self._found
        version = self._folder / found.version if found else manifest.next_version(self._folder)
        with outputs.temporary(version), outputs.claim(version):
            self._scratch = _scratch_in(version)
            try:
                yield version
            except BaseException as error:
                if self._going_on or not found:
                    is_final = Diverged.caused(error) or isinstance(error, RejectedModelError)
                    with suppress(OSError, ShardfmError):
                        self._tidy(version, worth_keeping=not is_final)
                raise
            with suppress(OSError):
                self._checkpoints.prune(version, None)

    def _tidy(self, version: Location, worth_keeping: bool) -> None:
        self._checkpoints.check_in_charge(version)
        if manifest.is_whole(version):  # Its checkpoint tells a rerun that the work is done.
            return
        # From the disk, because a commit may have been interrupted.
        last = next((c for c in self._checkpoints.whole() if c.version == version.name), None)
        files = files_of(last.standing, version) if last else ()
        if last and worth_keeping and all((at / array.path).exists() for at, array in files):
            self._checkpoints.prune(version, last.name)
            delete_other_epochs(version, last.standing)
            self._note(
                f"The same command can go on from the checkpoint in {self._checkpoints.root}"
            )
        else:
            self._checkpoints.prune(version, None)
            manifest.delete_version(version)

    def keeper(
        self,
        launcher: Launcher,
        version: Location,
        planned: tuple[TrainingPlan, Survey],
        start: Start,
        beginning: Standing,
    ) -> Keeper:
        options, found, checkpoints = self._options, self._found, self._checkpoints
        implied = found or launcher.clustered or options.given & _ASKING
        if not (implied if options.checkpoints is None else options.checkpoints):
            return Keeper(beginning, version)
        content = None if self._request.only_files else identity.hash_content(planned[0], launcher)
        job = self._request, identity.planned(*planned, start, content)
        if found is None:
            return Keeper(beginning, version, checkpoints, job)
        self._refuse_if(job[1].difference(found.planned))
        for damage in launcher.spread(_damage, list(files_of(found.standing, version))):
            if damage:
                raise checkpoints.refusal(found.version, f"cannot be used: {damage}")
        checkpoints.begin(version)
        self._going_on = True
        for folder in self._scratch:
            folder.delete()
        self._note(f"Going on from {found.standing.place}, by the checkpoint in {checkpoints.root}")
        return Keeper(found.standing, version, checkpoints, job)
