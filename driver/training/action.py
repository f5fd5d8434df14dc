"""The train and inctrain actions: check, survey, plan, run the epochs, publish."""

import re
from dataclasses import replace

from shardfm.core.errors import OptionError
from shardfm.core.metrics import Metrics
from shardfm.core.modelfile.manifest import FORMAT_VERSION, REPORT, Manifest, SavedModel
from shardfm.core.profile import set_unseen_shares
from shardfm.core.storage import Location
from shardfm.driver import outputs
from shardfm.driver.console import Console
from shardfm.driver.inputs.opening import inputs_for, visible_files
from shardfm.driver.launchers.choice import launch
from shardfm.driver.model.choice import model_spec, pretrained_spec, unused_options
from shardfm.driver.options.listing import as_saved
from shardfm.driver.options.table import Options
from shardfm.driver.report.page import render
from shardfm.driver.training import recipe
from shardfm.driver.training.acceptance import check_against_baseline
from shardfm.driver.training.attempts import run_attempts
from shardfm.driver.training.epochs import EpochLoop
from shardfm.driver.training.folds import cross_validate, select_epoch_count
from shardfm.driver.training.planning import beginning, plan_job
from shardfm.driver.training.resuming import Resumption
from shardfm.driver.training.standing import Standing
from shardfm.driver.training.start import Start, open_start
from shardfm.worker.plan import TrainingPlan


def _save_folder(options: Options, console: Console) -> Location:
    if options.save_path:
        return Location.of(options.save_path)
    folder = Location.of("models") / (re.sub(r"[^\w.-]+", "_", options.job_name).strip(".") or "_")
    console.note(f"No angel.save.model.path, so the model goes to {folder}")
    return folder


def _check_save_directory(options: Options, directory: Location, start: Start) -> list[Location]:
    """Return the versions that the job may supersede."""
    is_in_place = bool(options.load_path and Location.of(options.load_path) == directory)
    may_replace = options.replace_output or (is_in_place and options.action == "inctrain")
    published = outputs.check_model_folder(directory, may_replace)
    if start.saved and is_in_place:  # A version published since loading has updates that it lacks.
        return [version for version in published if version <= start.saved.folder]
    return published


def _described(
    options: Options, plan: TrainingPlan, end: Standing, version: Location
) -> SavedModel:
    """Write the report, and make the manifest."""
    best = end.result
    used = as_saved(recipe.effective_options(replace(options, save_path=str(version.parent)), plan))
    title, history = f"{options.job_name}: {plan.model.name}", list(end.history)
    page = render(title, history, best.progress.epochs, best.calibration, used)
    with outputs.writing(version.parent):
        (version / REPORT).write(page.encode(errors="replace"))
    spec, tables = plan.training.spec, plan.servers.tables
    return SavedModel(
        version,
        Manifest(
            FORMAT_VERSION,
            plan.model,
            spec,
            tables,
            best.progress,
            best.metrics,
            used,
            best.parts,
            plan.servers.score_offset,
            profile=set_unseen_shares(plan.profile, best.unseen_shares),
        ),
    )


def train(options: Options, console: Console) -> Metrics:
    if options.addresses and options.servers not in (None, len(options.addresses)):
        raise OptionError("angel.ps.number differs from the number of shardfm.ps.addresses")
    start = open_start(options)
    visible_files(options, "train_path")
    if start.saved and start.pretrained:
        model = pretrained_spec(options, start.saved.manifest)
    else:
        model = model_spec(options, start.resumed)
    if unused := unused_options(options, model):
        console.note(f"Unused by {model.name} with the {model.loss} loss: {', '.join(unused)}")
    asked = options
    if start.saved and start.resumed:
        console.note(f"Going on from the model in {start.saved.folder.parent}")
        options = recipe.inherit(options, start.resumed)
    if options.folds:
        return cross_validate(options, console, model, start)
    folder = _save_folder(options, console)
    resumption = Resumption(asked, folder, console.note)
    if (metrics := resumption.saved_already(start)) is not None:
        console.note(f"An earlier run of this job was stopped only after saving it to {folder}")
        return metrics
    options = resumption.apply_stored_plan(options)
    replaceable = _check_save_directory(options, folder, start)
    with (
        resumption.version() as version,
        launch(options) as launcher,
        inputs_for(options, launcher, version, console.note) as inputs,
    ):
        plan, sample = planned = plan_job(inputs, model, start, resumption.stored_plan)
        first = beginning(options, plan, sample, start)
        if not resumption.stored_plan:
            first = select_epoch_count(inputs, plan, sample, start, first)
        keeper = resumption.keeper(launcher, version, planned, start, first)
        loop = EpochLoop(options, console, plan, sample, keeper)
        end = run_attempts(launcher, loop, start.loading(plan))
        check_against_baseline(options, end.result, plan.baseline.loaded)
        epoch_count = end.last_epoch + 1 - first.progress.epochs
        saved = _described(replace(options, epochs=epoch_count), plan, end, version)
        if keeper.checkpoints:
            keeper.checkpoints.check_in_charge(version)
        outputs.publish_model(saved, replaceable, durable=keeper.checkpoints is not None)
    console.note(f"Saved epoch {end.result.progress.epochs} to {folder}")
    console.note(f"Report: {version / REPORT}")
    return end.result.metrics
