"""From the options and the survey to a training plan."""

import math
from dataclasses import replace

import numpy as np

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.losses import LOSSES
from shardfm.core.modelfile.manifest import Manifest, Progress
from shardfm.core.passes import PULL_FLOATS, pulled_floats
from shardfm.core.rates import RateSchedule
from shardfm.core.sharding import ShardSpec
from shardfm.core.specs import EMBEDDING, LINEAR, ModelSpec
from shardfm.driver.launchers.base import Launcher
from shardfm.driver.model.choice import as_options
from shardfm.driver.options.table import TABLE, Options
from shardfm.driver.options.training import MOST_IDLE_RUNS
from shardfm.driver.training.table_specs import dense_optimizer, table_specs
from shardfm.worker.cache import CacheBudget
from shardfm.worker.input.source import Source
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.schedule import Schedule, default_ceiling
from shardfm.worker.survey import Survey

# What a run takes from the model that it starts from, unless told otherwise.
_INHERITED = (
    *("l1", "l2", "decay", "momentum", "adam_beta", "adam_gamma", "ftrl_beta", "adagrad_start"),
    *("min_count", "negative_rate", "seed"),
    *("dense_l2", "attention_l2", "weight_decay", "idle_runs", "idle_rows"),
    *("rate_schedule", "decay_beta", "restart_period", "decay_by_step"),
)

_ROWS_PER_SIGHTING, _MOST_SIGHTINGS = 100_000, 10
_VALIDATION_RATIO, _ROWS_TO_VALIDATE = 0.05, 2000
_CACHE_MB = 256
_FFM_L2, _FFM_L2_ROWS = 0.002, 100_000
_EPOCH_DECAY, _DECAY_STEPS = 0.3, 30
_WIDE = ("ffm", "poly2")  # A row's weights grow with the square of its length.
_MAX_BATCH_ENTRIES = 1 << 27


def inherit(options: Options, start: Manifest) -> Options:
    saved = {name: start.options.get(TABLE[name].key) for name in set(_INHERITED) - options.given}
    return replace(
        options, **{name: TABLE[name].parse(text) for name, text in saved.items() if text}
    )


def _with_ffm_defaults(options: Options, survey: Survey) -> Options:
    """A key has weights for every field, so they need more evidence and, in small data, a prior."""
    l2 = options.l2 if "l2" in options.given else _FFM_L2 / max(survey.rows / _FFM_L2_ROWS, 1)
    return replace(options, l2=l2, min_count=options.min_count or _MOST_SIGHTINGS)


def _default_decay(model: ModelSpec, steps: float, survey: Survey, start: Manifest | None) -> float:
    """So much an epoch, as with a prior. New data leaves the keys that it lacks untouched."""
    if model.name in ("fm", "ffm") or (
        start and start.progress.data_fingerprint != survey.fingerprint
    ):
        return 0.0
    return _EPOCH_DECAY / max(steps, _DECAY_STEPS)


def first_progress(start: Manifest | None, survey: Survey) -> Progress:
    """On the same data a run goes on. On other data, a new one begins."""
    before = start.progress if start else Progress()
    if before.data_fingerprint == survey.fingerprint:
        return before
    runs = (*before.runs, before.steps)[-MOST_IDLE_RUNS:]
    return Progress(0, before.steps, before.rows_seen, survey.fingerprint, runs, before.marks)


def _cache(options: Options) -> CacheBudget:
    level = options.storage_level
    memory_mb = int(options.worker_memory_gb * 512) if level == "memory" else _CACHE_MB
    memory_mb = memory_mb if options.cache_memory_mb is None else options.cache_memory_mb
    return CacheBudget(
        memory_mb << 20 if "memory" in level else 0,
        options.cache_disk_mb << 20 if "disk" in level else 0,
        options.cache_path,
    )


def training_plan(
    options: Options,
    launcher: Launcher,
    model: ModelSpec,
    training: Source,
    validation: Source | None,
    survey: Survey,
    start: Manifest | None,
) -> TrainingPlan:
    workers, shards = launcher.layout()
    ratio = 1 / options.folds if options.folds else options.validate_ratio
    if ratio is None:
        ratio = _VALIDATION_RATIO if survey.rows >= _ROWS_TO_VALIDATE else 0.0
    ratio = 0.0 if validation else ratio
    if options.negative_rate < 1 and not LOSSES[model.loss].classifies:
        raise OptionError("ml.data.negative.sample.rate needs a classification loss")
    kept = survey.label_mean + (1 - survey.label_mean) * options.negative_rate
    rows_per_row = training.copies * (1 - ratio) * (kept if options.negative_rate < 1 else 1)
    entries = max(survey.row_entries, 1)
    ceiling = default_ceiling(int(survey.rows * rows_per_row), entries, workers)
    if model.name in _WIDE:
        fitting = PULL_FLOATS / float(pulled_floats(model, np.array(entries)))
        if model.name == "ffm":  # A key that repeats is pulled once.
            fitting /= np.clip(2 * survey.keys / (survey.sampled * entries), 1 / 3, 1)
        ceiling = min(ceiling, max(int(fitting), 1) * workers)
    if options.updates_per_epoch:
        ceiling = max(1, math.ceil(survey.rows * rows_per_row / options.updates_per_epoch))
    ceiling = options.batch_rows or ceiling
    if min(ceiling, survey.rows) / workers * entries > _MAX_BATCH_ENTRIES:
        raise ShardfmError(
            f"ml.batch.size gives a worker over {_MAX_BATCH_ENTRIES:,} features a step"
        )
    schedule = Schedule(
        options.seed,
        workers,
        survey.rows,
        entries,
        ceiling,
        rows_per_row,
        queued=options.staleness != 0,
    )
    limit = int((options.server_memory_gb or 0) * 2**30) or launcher.server_memory()
    if model.name == "ffm" and not start:
        options = _with_ffm_defaults(options, survey)
    if options.weight_decay is None:
        steps = survey.rows * rows_per_row / ceiling
        options = replace(options, weight_decay=_default_decay(model, steps, survey, start))
    tables = table_specs(options, model, survey, start)
    admission = options.min_count or min(max(survey.rows // _ROWS_PER_SIGHTING, 1), _MOST_SIGHTINGS)
    offset = math.log(options.negative_rate) / (LOSSES[model.loss].log_odds_per_score or 1)
    runs = first_progress(start, survey).runs or (0,)
    servers = ShardSpec(
        tables,
        workers,
        shards,
        options.seed,
        admission,
        limit,
        score_offset=offset,
        staleness=options.staleness,
        step_rates=rate_schedule(options, runs[-1]) if options.decay_by_step else None,
        idle_rows=options.idle_rows,
        idle_until=runs[-options.idle_runs] if 0 < options.idle_runs <= len(runs) else 0,
    )
    return TrainingPlan(
        model,
        servers,
        schedule,
        training,
        validation,
        ratio,
        options.negative_rate,
        survey.grouped,
        _cache(options),
        weight_unit=survey.median_weight,
    )


def effective_options(options: Options, plan: TrainingPlan) -> Options:
    """The options with every default filled in, so that they repeat this job anywhere."""
    optimizers = {table.name: table.optimizer for table in plan.servers.tables}
    linear, embedding = optimizers[LINEAR], optimizers.get(EMBEDDING)
    dense = dense_optimizer(plan.model, plan.servers.tables)
    return replace(
        options,
        **as_options(plan.model),
        data_type=plan.training.spec.type,
        validate_ratio=plan.validation_ratio,
        batch_rows=plan.schedule.ceiling,
        min_count=plan.servers.admission,
        worker_groups=plan.servers.workers // options.worker_tasks,
        servers=plan.servers.shards,
        linear_optimizer=linear.name,
        linear_rate=linear.rate,
        l2=linear.l2,
        embedding_optimizer=embedding.name if embedding else None,
        embedding_rate=embedding.rate if embedding else None,
        init_deviation=next(
            (table.first_deviation for table in plan.servers.tables if table.name == EMBEDDING),
            None,
        ),
        dense_optimizer=dense.name if dense else None,
        dense_rate=dense.rate if dense else None,
    )


def rate_schedule(options: Options, start: int = 0) -> RateSchedule:
    return RateSchedule(
        options.rate_schedule, options.decay, options.decay_beta, options.restart_period, start
    )
