"""Opening and surveying the input, and checking that the job can work with it."""

import dataclasses
import math

import numpy as np
from msgspec.structs import replace

from shardfm.core.errors import OptionError
from shardfm.core.features.scaling import extend_value_scaling, fit_value_scaling
from shardfm.core.losses import LOSSES
from shardfm.core.modelfile import manifest
from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.profile import set_unseen_shares
from shardfm.core.specs import ModelSpec
from shardfm.driver.inputs.opening import Inputs
from shardfm.driver.model.choice import check_groups
from shardfm.driver.model.data import fit_to_data
from shardfm.driver.options.table import Options
from shardfm.driver.profile_report import report_column_shares
from shardfm.driver.training import recipe
from shardfm.driver.training.acceptance import check_new_labels
from shardfm.driver.training.epochs import one_class
from shardfm.driver.training.identity import Planned
from shardfm.driver.training.memory_estimate import memory_note
from shardfm.driver.training.standing import Standing
from shardfm.driver.training.start import Start
from shardfm.worker.input.source import Source
from shardfm.worker.plan import Baseline, TrainingPlan
from shardfm.worker.survey import Survey, survey
from shardfm.worker.warm_start import analyze_sample, mask_new_keys

FOLD_COUNT = 5
_MIN_SELECTION_GROUPS = 100
_MIN_HOLDOUT_MINORITY_COUNT = 1000  # rows of the rarer class in the whole input
_SELECTION_MINORITY_COUNT = 150  # those that the folds should hold out together
_BASELINE_ROW_COUNT = 200_000  # validation rows that a loaded model scores, at least


def _check_validation(options: Options, plan: TrainingPlan) -> None:
    if plan.validation:
        check_groups(options, plan.model, plan.validation.grouped, "validate_path")
    elif not plan.validation_ratio and (
        options.plateau_factor < 1 or options.stop_metric != "loss"
    ):
        raise OptionError(
            "ml.learn.plateau.factor and ml.early.stop.metric need validation data: "
            "set angel.validate.data.path or ml.data.validate.ratio"
        )


def _scale_values(
    inputs: Inputs, source: Source, sample: Survey, loaded: SavedModel | None
) -> tuple[Source, Survey]:
    """Fit the scales of sparse values. Keys that the `loaded` model has trained keep theirs."""

    def mask_new(keys: np.ndarray) -> np.ndarray:
        (mask,) = inputs.launcher.spread(mask_new_keys, [(loaded, keys)])
        return mask

    spec = source.spec
    if spec.schema or spec.normalize:
        return source, sample
    if loaded:
        scaling = extend_value_scaling(spec.value_scaling, sample.sample, mask_new)
    else:
        scaling = fit_value_scaling(sample.sample)
    if scaling == spec.value_scaling:
        return source, sample
    source = dataclasses.replace(source, spec=replace(spec, value_scaling=scaling))
    return source, survey(source)


def _adapt_to_loaded_model(inputs: Inputs, plan: TrainingPlan, sample: Survey) -> TrainingPlan:
    """Check new data against the loaded model, and initialise its new keys from that model."""
    loaded = plan.baseline.loaded
    assert loaded
    (analysis,) = inputs.launcher.spread(analyze_sample, [(loaded, plan.training, sample.sample)])
    report_column_shares(loaded.manifest.profile, analysis.counts, inputs.note)
    check_new_labels(inputs.options, loaded, analysis.calibration)
    # The sample's singletons are not unseen if the loaded model knows them.
    shares = zip(plan.profile, analysis.counts.unseen_shares.tolist(), strict=False)
    profile = set_unseen_shares(plan.profile, [min(c.unseen_share, share) for c, share in shares])
    return dataclasses.replace(plan, profile=profile, initial_rows=analysis.initial_rows)


def _profile_columns(inputs: Inputs, plan: TrainingPlan, sample: Survey) -> TrainingPlan:
    if not (schema := plan.training.spec.schema):
        return plan
    # Sparse text starts faster without this import.
    from shardfm.driver.training import column_statistics

    classifies = LOSSES[plan.model.loss].classifies
    correlations = column_statistics.find_leaking_columns(schema, sample.sample, classifies)
    for name, correlation in correlations.items():
        inputs.note(
            f"Warning: column {name!r} alone predicts the label (correlation {correlation:.2f}). "
            "If it is known only after the outcome, name it in ml.data.ignore.cols"
        )
    profile = column_statistics.build_profile(schema, sample.sample)
    linear_only_keys = column_statistics.list_linear_only_keys(schema, profile)
    return dataclasses.replace(plan, profile=profile, linear_only_keys=linear_only_keys)


def _create_baseline(plan: TrainingPlan, sample: Survey, start: Start) -> Baseline:
    loss, worker_count = LOSSES[plan.model.loss], plan.servers.workers
    if not start.resumed:
        return Baseline(loss.prior(sample.estimate_mean_label(loss.classifies)), None, worker_count)
    row_count = len(plan.validation) if plan.validation else sample.rows * plan.validation_ratio
    worker_count = math.ceil(worker_count * _BASELINE_ROW_COUNT / max(row_count, 1))
    return Baseline(loaded=start.saved, worker_count=worker_count)


def plan_job(
    inputs: Inputs, model: ModelSpec, start: Start, stored: Planned | None = None
) -> tuple[TrainingPlan, Survey]:
    """`stored` is the plan of the checkpoint that the job resumes from, if any."""
    options, launcher = inputs.options, inputs.launcher
    launcher.layout()
    if start.saved:
        manifest.verify(start.saved, launcher.spread)
    labels = "classes" if LOSSES[model.loss].classifies else "numbers"
    known = stored.data if stored else start.saved.manifest.data if start.saved else None
    training, validation = inputs.open("train_path", known, labels), None
    if start.saved and (schema := training.spec.schema):
        # Sparse text starts faster without this import.
        from shardfm.driver.inputs.adaptation import align_loaded_model

        saved = align_loaded_model(start.saved, schema, inputs.note)
        start = dataclasses.replace(start, saved=saved)
    sample = survey(training)
    if not stored:
        training, sample = _scale_values(inputs, training, sample, start.saved)
    if not start.resumed:
        model, training = fit_to_data(options, model, training, sample)
    if options.validate_path:
        validation = inputs.open("validate_path", training.spec, labels)
    has_one_class = labels == "classes" and sample.weight and sample.label_mean in (0, 1)
    if has_one_class and sample.complete and not start.resumed:
        raise one_class(sample.label_mean)
    if LOSSES[model.loss].ranks or validation is None:
        check_groups(options, model, sample.grouped, "train_path")
    if not (stored or start.resumed) and count_selection_folds(options, model, sample):
        options = dataclasses.replace(options, validate_ratio=0.0)  # The last run takes every row.
    plan = recipe.training_plan(
        options, launcher, model, training, validation, sample, start.resumed
    )
    if stored:
        servers = replace(plan.servers, tables=stored.tables)
        plan = dataclasses.replace(plan, servers=servers, weight_unit=stored.weight_unit)
    plan = dataclasses.replace(plan, baseline=_create_baseline(plan, sample, start))
    plan = _profile_columns(inputs, plan, sample)
    if start.resumed and len(sample.sample) and not is_same_data(start, sample):
        plan = _adapt_to_loaded_model(inputs, plan, sample)
    _check_validation(options, plan)  # It reads some rows, so a wrong kind of file fails now.
    inputs.note(
        f"Training {model.name} on {sample.rows:,} rows, with {plan.servers.workers} "
        f"worker(s) and {plan.servers.shards} server(s) on {launcher.name}"
    )
    inputs.note(memory_note(plan, sample, start.saved.manifest if start.saved else None))
    return plan, sample


def is_same_data(start: Start, sample: Survey) -> bool:
    return bool(start.resumed and start.resumed.progress.data_fingerprint == sample.fingerprint)


def count_selection_folds(options: Options, model: ModelSpec, sample: Survey) -> int:
    """The folds that choose the epoch count, or 0 if the default holdout is large enough."""
    has_own_validation = (
        options.validate_path
        or options.validate_ratio is not None
        or options.folds
        or options.plateau_factor < 1
        or options.stop_metric != "loss"
    )
    minority_share = 0.5
    if LOSSES[model.loss].classifies:
        positive_share = np.count_nonzero(sample.sample.labels) / max(len(sample.sample), 1)
        positive_share += 0 if sample.complete else 0.5 / len(sample.sample)
        minority_share = min(positive_share, 1 - positive_share)
    minority_count = minority_share * sample.rows * len(sample.sample) / sample.sampled
    is_too_small = sample.group_count < _MIN_SELECTION_GROUPS or minority_count < FOLD_COUNT
    if has_own_validation or is_too_small or minority_count >= _MIN_HOLDOUT_MINORITY_COUNT:
        return 0
    return min(math.ceil(FOLD_COUNT * _SELECTION_MINORITY_COUNT / minority_count), FOLD_COUNT)


def beginning(options: Options, plan: TrainingPlan, sample: Survey, start: Start) -> Standing:
    """An update makes one pass by default, unless validation can stop it on the same data."""
    progress = recipe.first_progress(start.resumed, sample)
    can_stop_early = is_same_data(start, sample) and (plan.validation or plan.validation_ratio)
    is_single_pass = start.resumed and "epochs" not in options.given and not can_stop_early
    return Standing(progress, progress.epochs + (1 if is_single_pass else options.epochs) - 1)
