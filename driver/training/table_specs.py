"""A model's tables as servers hold them: each one's first values, optimizer and rate."""

import math
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from shardfm.core.centring import LONG_ROW_ENTRIES
from shardfm.core.errors import OptionError
from shardfm.core.losses import LOSSES
from shardfm.core.modelfile.manifest import Manifest
from shardfm.core.models import table_shapes
from shardfm.core.network import optimizer_choice
from shardfm.core.specs import (
    ATTENTION,
    BIAS,
    DENSE,
    EMBEDDING,
    LINEAR,
    STATISTICS,
    ModelSpec,
    OptimizerChoice,
    OptimizerSpec,
    TableSpec,
)
from shardfm.core.tape import Shape
from shardfm.driver.options.table import Options
from shardfm.worker.survey import Survey

# By optimizer: for linear weights and the bias, for embeddings, and for dense layers.
RATES = {
    "adagrad": {LINEAR: 0.04, EMBEDDING: 0.03, DENSE: 0.02},
    "ftrl": {LINEAR: 0.04, EMBEDDING: 0.035, DENSE: 0.02},
    "adam": {LINEAR: 0.005, EMBEDDING: 0.004, DENSE: 0.001},
    "momentum": {LINEAR: 0.1, EMBEDDING: 0.3, DENSE: 0.02},
    "sgd": {LINEAR: 0.5, EMBEDDING: 1.0, DENSE: 0.1},
}
_FFM_RATES = {LINEAR: 1 / 2, EMBEDDING: 2 / 3}  # of those; its pairs take more epochs to learn
_TRAINED_AS = {BIAS: LINEAR, ATTENTION: DENSE}
_MOVING_AVERAGE = OptimizerSpec("sgd", rate=0.2)  # See `batch_norm`.
_TUNED_ROW_ENTRIES = 39
_ROWS_PER_ENTRY = 100
_INIT_STDDEV = 0.01
_MAX_KEY_FLOATS, _MAX_DENSE_FLOATS = 1 << 16, 30_000_000  # What one gRPC message may carry.


def _compute_long_row_factor(survey: Survey) -> float:
    """1 for rows of up to LONG_ROW_ENTRIES entries, and inversely proportional above that."""
    return LONG_ROW_ENTRIES / max(survey.row_entries, LONG_ROW_ENTRIES)


def _default_rate(optimizer: str, part: str, model: ModelSpec, survey: Survey) -> float:
    """A rate that learns alike whatever the length of the rows and the unit of the labels."""
    rate, follows_gradient = RATES[optimizer][part], optimizer in ("sgd", "momentum")
    entries = max(survey.row_entries, 1)
    if part == EMBEDDING and not follows_gradient:  # A step moves a score through every pair.
        rate *= min(_TUNED_ROW_ENTRIES / entries, 4)
        # Long rows have more pairs than few of them can determine.
        evidence = min(survey.rows / entries / _ROWS_PER_ENTRY, 1) ** 0.5
        rate *= max(evidence, _compute_long_row_factor(survey))
    elif part != DENSE:  # A step moves a score through every entry.
        rate *= _compute_long_row_factor(survey) ** 0.75
    if model.name == "fm" and part == EMBEDDING and optimizer in ("adagrad", "ftrl"):
        # With no decay to hold its rare keys back, FM overfits few long rows at the full rate.
        share = min(max(0.6 * (survey.rows / 200_000) ** 0.2, 0.6), 0.85)
        rate *= min(share * max(_TUNED_ROW_ENTRIES / entries, 1) ** 0.4, 1)
    if model.name == "ffm":
        rate *= _FFM_RATES[part]
    if model.name == "poly2":  # A step moves a score through a weight for each pair.
        rate /= max(entries / 2, 1)
    if LOSSES[model.loss].classifies:
        return rate
    unit = survey.label_deviation or 1.0
    if follows_gradient:  # The squared loss curves far more than the logistic.
        return rate / 10 / (1 if part == LINEAR else unit)
    return rate * {LINEAR: unit, EMBEDDING: unit**0.5, DENSE: 1}[part]


def _smallness(model: ModelSpec, survey: Survey) -> float:
    """Under 1 for a regression on tiny labels, which the usual constants would drown."""
    return 1.0 if LOSSES[model.loss].classifies else min(10 * (survey.label_deviation or 1), 1)


def _optimizer(
    options: Options,
    shape: Shape,
    model: ModelSpec,
    survey: Survey,
    before: OptimizerSpec | None,
    asked: OptimizerChoice,
) -> OptimizerSpec:
    if shape.part == STATISTICS:
        return _MOVING_AVERAGE
    part = _TRAINED_AS.get(shape.part, shape.part)
    chosen, own_rate = {
        LINEAR: (options.linear_optimizer, options.linear_rate),
        EMBEDDING: (options.embedding_optimizer, options.embedding_rate),
        DENSE: (options.dense_optimizer, options.dense_rate),
    }[part]
    name = (
        asked.name or chosen or (before.name if before else "adam" if part == DENSE else "adagrad")
    )
    if before is None or before.name != name:
        before = OptimizerSpec(name, _default_rate(name, part, model, survey))
    alpha = options.ftrl_alpha if name == "ftrl" else None
    shared_rate, l1, l2 = alpha or options.rate, options.l1, options.l2
    if part == DENSE:  # A rate that suits sparse weights would wreck these.
        shared_rate, l1 = None, 0.0
        l2 = options.attention_l2 if shape.part == ATTENTION else options.dense_l2
    unit = _smallness(model, survey) ** (1.5 if part == EMBEDDING else 1)  # of its gradients
    beta = {
        "adagrad": options.adagrad_start * unit**2,
        "ftrl": options.ftrl_beta * unit,
        "adam": options.adam_beta,
        "momentum": options.momentum,
    }
    gamma = options.adam_gamma if name == "adam" else 0.0
    rate = own_rate or shared_rate or before.rate
    spec = OptimizerSpec(name, rate, l1, l2, beta.get(name, 0.0), gamma)
    spec = replace(spec, **{key: own for key, own in asdict(asked).items() if own is not None})
    return spec if shape.penalised else replace(spec, l1=0.0, l2=0.0)


def _choose_init_stddev(
    options: Options, model: ModelSpec, survey: Survey, start: Manifest | None
) -> float:
    """By default small enough that the initial pair terms of a long row add little noise."""
    saved_tables = start.tables if start and start.progress.steps else ()
    saved_stddev = next((t.first_deviation for t in saved_tables if t.name == EMBEDDING), None)
    default = _INIT_STDDEV * (_smallness(model, survey) * _compute_long_row_factor(survey)) ** 0.5
    return options.init_deviation or saved_stddev or default


def _check(options: Options, model: ModelSpec, shapes: Sequence[Shape]) -> None:
    parts = {shape.part for shape in shapes} - {STATISTICS}
    if absent := sorted(set(options.frozen) - parts):
        raise OptionError(
            f"ml.freeze: {model.name} has only {', '.join(sorted(parts))}, no {absent[0]}"
        )
    if parts == set(options.frozen):
        raise OptionError("ml.freeze leaves nothing to train")
    if (width := max(shape.width for shape in shapes)) > _MAX_KEY_FLOATS:
        raise OptionError(
            f"a row of {width:,} weights is past the limit of {_MAX_KEY_FLOATS:,}: lower ml.fm.rank"
        )
    if (dense := sum(shape.dense_rows * shape.width for shape in shapes)) > _MAX_DENSE_FLOATS:
        raise OptionError(
            f"{dense:,} dense weights are past the limit of {_MAX_DENSE_FLOATS:,}: "
            "lower ml.fm.rank or ml.fclayer.dims"
        )


def table_specs(
    options: Options, model: ModelSpec, survey: Survey, start: Manifest | None
) -> tuple[TableSpec, ...]:
    shapes = table_shapes(model)
    _check(options, model, list(shapes.values()))
    loss = LOSSES[model.loss]
    prior = loss.prior(survey.estimate_mean_label(loss.classifies, options.negative_rate))
    # A model that was converted, and never trained here, has no optimizers to hand down.
    before = {t.name: t.optimizer for t in start.tables} if start and start.progress.steps else {}
    decay = 0.0 if EMBEDDING in options.frozen else abs(math.log1p(-(options.weight_decay or 0)))
    return tuple(
        TableSpec(
            name,
            shape.width,
            _optimizer(
                options,
                shape,
                model,
                survey,
                before.get(name),
                optimizer_choice(model.layers, name),
            ),
            shape.dense_rows,
            first_mean=prior if name == BIAS else shape.first_mean,
            first_deviation=_choose_init_stddev(options, model, survey, start)
            if name == EMBEDDING
            else shape.first_deviation,
            frozen=shape.part in options.frozen,
            decay=decay if name == EMBEDDING else 0.0,
        )
        for name, shape in shapes.items()
    )


def dense_optimizer(model: ModelSpec, tables: Sequence[TableSpec]) -> OptimizerSpec | None:
    shapes = table_shapes(model)
    return next((table.optimizer for table in tables if shapes[table.name].part == DENSE), None)
