"""The driver's part in training: it orders epochs, reads their metrics and keeps the best."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from shardfm.core.baseline import Comparison
from shardfm.core.errors import Diverged, Lost, ShardfmError
from shardfm.core.losses import loss_of
from shardfm.core.metrics import Metrics, Report
from shardfm.core.modelfile.manifest import Progress
from shardfm.core.profile import extract_unseen_shares
from shardfm.core.store import Order
from shardfm.driver.console import Console
from shardfm.driver.options.table import Options
from shardfm.driver.report.page import calibration
from shardfm.driver.training import recipe
from shardfm.driver.training.keeper import Keeper, Shards
from shardfm.driver.training.standing import SavedEpoch, Standing
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.survey import Survey

_WATCH_SECONDS = 0.25
_DEEPEST_CUT = 1e-4
_DIVERGED = 20  # times the loss of a model that knows only the mean label


def one_class(label: float) -> ShardfmError:
    return ShardfmError(
        f"every training row is {'positive' if label else 'negative'}: training needs both classes"
    )


@dataclass
class EpochLoop:
    options: Options
    console: Console
    plan: TrainingPlan
    survey: Survey
    keeper: Keeper
    _shown: int = 0  # the last epoch whose line was printed, which an attempt may run again

    def run(self, shards: Shards) -> Standing:
        """From the last checkpoint to the end."""
        standing = self.keeper.safe
        while not standing.finished:
            report, standing = self._run_epoch(shards, standing)
            standing = self._judge(shards, report, standing)
            self.keeper.keep(standing, shards)
        with suppress(Lost):  # The model is saved, and workers also leave when the job is ended.
            shards[0].begin(Order(standing.last_epoch + 1, stop=True))
        return standing

    def _order(self, standing: Standing) -> Order:
        options, epoch = self.options, standing.progress.epochs
        scale = 1 if options.decay_by_step else recipe.rate_schedule(options).scale(epoch)
        return Order(
            epoch,
            standing.progress.rows_seen,
            standing.cut * scale,
            # Two sightings can be two epochs apart, and a key evicted between them is new again.
            count_keys=epoch == 0 or 0 < options.idle_rows < 2 * self._epoch_rows,
            last=epoch == standing.last_epoch,
            windows_each=self.plan.schedule.windows_each,
            resume=standing.weights.places if standing.weights else None,
        )

    @property
    def _epoch_rows(self) -> int:
        return round(self.survey.rows * self.plan.schedule.yield_per_row)

    def _run_epoch(self, shards: Shards, standing: Standing) -> tuple[Report, Standing]:
        order, kept_at = self._order(standing), time.perf_counter()
        started, standing = kept_at - standing.seconds, replace(standing, weights=None)
        for shard in reversed(shards):  # Workers start on the word of shard 0.
            shard.begin(order)
        interval = self.options.checkpoint_ms / 1000 if self.keeper.checkpoints else math.inf
        kept_rows = 0
        with self.console.progress(f"epoch {order.epoch + 1}", self._epoch_rows) as show:
            while (status := shards[0].status(min(_WATCH_SECONDS, interval))).report is None:
                show(status.rows)
                if (now := time.perf_counter()) - kept_at >= interval and status.rows > kept_rows:
                    so_far = replace(standing, seconds=now - started)
                    self.keeper.keep(so_far, shards, mid_epoch=True)
                    kept_at, kept_rows = time.perf_counter(), status.rows
        before, report = standing.progress, status.report
        if self._ranks_nothing(report, before):
            raise ShardfmError(
                "no group has both a positive and a negative row, so a ranking loss "
                "has nothing to compare. A group's rows must be adjacent"
            )
        self._check_rows(report, say=not standing.history)
        rows_seen = before.rows_seen + report.training.rows
        progress = replace(before, epochs=order.epoch + 1, steps=status.steps, rows_seen=rows_seen)
        return report, replace(standing, progress=progress, seconds=time.perf_counter() - started)

    def _judge(self, shards: Shards, report: Report, standing: Standing) -> Standing:
        """Print the epoch, save it if it is the best, and decide whether there is another."""
        progress, best = standing.progress, standing.best
        loss, before = report.training.mean("loss"), standing.last_loss
        still_absurd = before is not None and self._absurd(loss, report) and loss > before / 2
        if still_absurd or not math.isfinite(loss):
            raise Diverged(f"the training loss of epoch {progress.epochs} is {loss:.3g}")
        metrics = self._metrics(report)
        if standing.fold_metrics:
            metrics |= standing.fold_metrics[len(standing.history)]
        fold = {"fold": self.plan.fold + 1} if self.options.folds else {}
        effort = {"rows": report.training.rows, "seconds": standing.seconds}
        line = {**fold, "epoch": progress.epochs, **metrics, **effort}
        if progress.epochs > self._shown:
            self.console.result(line)
            self._shown = progress.epochs
        standing = replace(
            standing,
            finished=progress.epochs > standing.last_epoch,
            last_loss=loss,
            seconds=0.0,
            history=(*standing.history, line),
        )

        validated = report.validation.sums["weight"] > 0
        figure = self._figure(report, metrics) if validated else loss
        if figure < (best.figure if best else math.inf) if validated else standing.finished:
            weights = self.keeper.save_best(shards, progress.epochs)
            best = SavedEpoch(
                replace(progress, marks=tuple(sorted(weights.marks.items())) if weights else ()),
                metrics,
                weights.parts if weights else (),
                report.validation.mean("loss") if validated else loss,
                figure,
                calibration(report.validation, loss_of(self.plan.model)),
                standing.fold_comparison + Comparison.from_sums(report.validation.sums),
                extract_unseen_shares(report.validation.sums, len(self.plan.profile)),
            )
            standing = replace(standing, best=best, stale=0, weights=weights)
        elif best:
            standing = self._no_better(standing, best)
        if standing.finished:
            if best is None or self._absurd(best.loss, report):
                split = "validation" if validated else "training"
                raise Diverged(f"the {split} loss is {best.loss if best else figure:.3g}")
            return replace(standing, weights=None)
        return standing

    def _no_better(self, standing: Standing, best: SavedEpoch) -> Standing:
        options, stale = self.options, standing.stale + 1
        since = f"no better validation {options.stop_metric} since epoch {best.progress.epochs}"
        if 0 < options.patience <= stale:
            self.console.note(f"Stopping: {since}")
            return replace(standing, finished=True)
        if options.plateau_factor < 1 and stale % options.plateau_patience == 0:
            standing = replace(
                standing, cut=max(standing.cut * options.plateau_factor, _DEEPEST_CUT)
            )
            self.console.note(f"Rates cut to {standing.cut:.3g} of their own: {since}")
        return replace(standing, stale=stale)

    def _ranks_nothing(self, report: Report, before: Progress) -> bool:
        """Only an untrained model is sure to have some loss."""
        untrained = not (before.steps or self.options.pretrain_path)
        return loss_of(self.plan.model).ranks and untrained and report.training.mean("loss") == 0

    def _figure(self, report: Report, metrics: Metrics) -> float:
        """What ranks epochs. Lower is better."""
        name = self.options.stop_metric
        if name == "loss":
            return report.validation.mean("loss")
        if (figure := metrics.get(f"validate.{name}")) is None:
            raise ShardfmError(f"ml.early.stop.metric is {name}, but validation has only one class")
        return -figure

    def _check_rows(self, report: Report, say: bool) -> None:
        for name, tally in vars(report).items():
            if skipped := int(tally.sums["skipped"]):
                self.plan.training.check_skipped(skipped)
                if say:
                    self.console.note(f"Skipped {skipped:,} bad {name} row(s)")
        if say and self.plan.validation_ratio and not report.validation.rows:
            self.console.note("No row fell into the validation split, so the last epoch is saved")
        if not report.training.sums["weight"]:
            raise ShardfmError("no row is left to train on: all are held out, skipped or weigh 0")
        needs_both_classes = loss_of(self.plan.model).classifies and not self.plan.baseline.loaded
        if needs_both_classes and report.training.mean("label") in (0, 1):
            raise one_class(report.training.mean("label"))

    def _absurd(self, loss: float, report: Report) -> bool:
        """Whether a loss is far beyond what ignoring every feature would cost."""
        function = loss_of(self.plan.model)
        if function.classifies:
            return loss > _DIVERGED * math.log(2) * max(self.plan.model.margin, 1)
        # From all the rows, because the survey can miss an outlier.
        spread = max(tally.label_variance() for tally in vars(report).values() if tally.rows) ** 0.5
        return loss > _DIVERGED**2 * float(
            function.compute(np.array(spread or 1.0), np.array(0.0))[0]
        )

    def _metrics(self, report: Report) -> Metrics:
        metrics: Metrics = {"train.loss": report.training.mean("loss")}
        if report.validation.sums["weight"]:
            figures = report.validation.metrics(loss_of(self.plan.model))
            metrics |= {f"validate.{name}": value for name, value in figures.items()}
        return metrics
