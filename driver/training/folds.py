"""Cross-validation: as an action of its own, and to choose the epoch count on small data."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from shardfm.core.baseline import Comparison
from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.metrics import Metrics
from shardfm.core.specs import ModelSpec
from shardfm.core.storage import Location
from shardfm.driver.console import Console
from shardfm.driver.inputs.opening import Inputs, inputs_for
from shardfm.driver.launchers.choice import launch
from shardfm.driver.options.table import Options
from shardfm.driver.training.attempts import run_attempts
from shardfm.driver.training.epochs import EpochLoop
from shardfm.driver.training.keeper import Keeper
from shardfm.driver.training.planning import FOLD_COUNT, beginning, count_selection_folds, plan_job
from shardfm.driver.training.standing import Standing
from shardfm.driver.training.start import Start
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.survey import Survey


def _average_metrics(folds: Sequence[Metrics]) -> Metrics:
    """The mean of each metric over the folds in which it is defined."""
    means: Metrics = {}
    for name in folds[0]:
        defined = [value for fold in folds if (value := fold.get(name)) is not None]
        means[name] = statistics.fmean(defined) if defined else None
    return means


def select_epoch_count(
    inputs: Inputs, plan: TrainingPlan, sample: Survey, start: Start, first: Standing
) -> Standing:
    """End `first` at the folds' median best epoch, if the data is too small for a holdout."""
    options = replace(inputs.options, quiet=True, log_path=None)
    fold_count = 0 if start.resumed else count_selection_folds(options, plan.model, sample)
    results = []
    for fold in range(fold_count):
        fold_plan = replace(plan, validation_ratio=1 / FOLD_COUNT, fold=fold)
        loop = EpochLoop(options, Console(options), fold_plan, sample, Keeper(first))
        results.append(run_attempts(inputs.launcher, loop, start.loading(plan)))
    if not results:
        return first
    epoch_count = statistics.median_low(end.result.progress.epochs for end in results)
    inputs.note(
        f"Too few rows or positives for a holdout, so {fold_count} fold(s) of {FOLD_COUNT} chose "
        f"{epoch_count} epoch(s) on all rows. The validate.* metrics are the folds' means"
    )
    fold_metrics = []
    for epoch in range(epoch_count):
        means = _average_metrics(
            [end.history[epoch] for end in results if epoch < len(end.history)]
        )
        fold_metrics.append({k: v for k, v in means.items() if k.startswith("validate.")})
    return structs.replace(
        first,
        last_epoch=epoch_count - 1,
        fold_metrics=tuple(fold_metrics),
        fold_comparison=sum((end.result.comparison for end in results), Comparison()),
    )


def cross_validate(options: Options, console: Console, model: ModelSpec, start: Start) -> Metrics:
    """The mean over the folds of each one's best epoch."""
    if options.validate_path or options.validate_ratio is not None:
        raise OptionError(
            "ml.data.folds makes its own validation data: "
            "leave out angel.validate.data.path and ml.data.validate.ratio"
        )
    if start.saved:
        raise OptionError("ml.data.folds starts from no model, which may have seen every fold")
    console.note(f"Cross-validating on {options.folds} folds. No model is saved")
    shared = Location.of(options.save_path or "models")  # Only a cluster's staging goes there.
    with launch(options) as launcher, inputs_for(options, launcher, shared, console.note) as inputs:
        plan, sample = plan_job(inputs, model, start)
        folds = []
        for number in range(options.folds or 0):
            keeper = Keeper(beginning(options, plan, sample, start))
            loop = EpochLoop(options, console, replace(plan, fold=number), sample, keeper)
            folds.append(run_attempts(launcher, loop, None).result.metrics)
    if any(figures.keys() == {"train.loss"} for figures in folds):
        raise ShardfmError(f"the data is too small for {len(folds)} folds: one of them is empty")
    undefined = {name: None for fold in folds for name, value in fold.items() if value is None}
    means = _average_metrics(folds) | undefined
    console.result({"folds": len(folds), **means})
    return means
