"""A batch's way through a model, in pieces, so that memory does not grow with the batch."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shardfm.core.batch import Batch, make_batch
from shardfm.core.imputation import Imputer
from shardfm.core.losses import Loss
from shardfm.core.models import forward
from shardfm.core.pairing import pair_counts, with_pair_keys
from shardfm.core.profile import ColumnCounts
from shardfm.core.specs import ModelSpec
from shardfm.core.store import ReadableStore, Weights
from shardfm.core.tape import Tape, Whole

PIECE_FLOATS = 1 << 19  # in the largest array that a layer makes
PULL_FLOATS = 1 << 25  # in the weights of a batch, were all of its keys distinct
_NORMALISED_ROWS = 256  # Batch norm takes its statistics from one piece.
_PAIR_KEY_FLOATS = 32  # What a pair costs Poly2 in keys, indices and their sorting.


def _spans(costs: np.ndarray, budget: int) -> list[tuple[int, int]]:
    """Spans of rows, of about equal cost. None is over the budget by more than one row."""
    ends = np.cumsum(costs)
    count = math.ceil(costs.sum() / budget)
    if count <= 1:
        return [(0, len(costs))]
    cuts = ends.searchsorted(np.arange(1, count) * (ends[-1] / count), "right")
    return list(itertools.pairwise(sorted({0, *cuts.tolist(), len(costs)})))


def _pieces(spec: ModelSpec, batch: Batch) -> list[Batch]:
    if spec.name == "afm":
        costs = pair_counts(batch) * 4  # Its arrays have a number for a pair, and stay in cache.
    elif spec.attention:
        costs = pair_counts(batch) * max(spec.rank, spec.attention)
    elif spec.name in ("lr", "poly2", "fm", "ffm", "hofm"):  # Their kernels go row by row.
        return [batch]
    else:
        maps = [a * b for a, b in itertools.pairwise((spec.fields, *spec.cin))]
        products = spec.fields**2 if spec.name == "pnn" else 0
        widest = max(spec.rank * max(1, spec.fields, *maps), products, *spec.hidden)
        if spec.batch_norm:
            widest = min(widest, PIECE_FLOATS // _NORMALISED_ROWS)
        costs = np.full(len(batch), widest)
    return [batch.piece(*span) for span in _spans(costs, PIECE_FLOATS)]


def pulled_floats(spec: ModelSpec, entries: Any) -> Any:
    """The most weights that rows of these lengths can need."""
    if spec.name == "poly2":
        return entries * (entries + 1) / 2 * _PAIR_KEY_FLOATS
    vectors = {"lr": 0, "ffm": spec.fields, "hofm": 2}.get(spec.name, 1)
    return entries * (1 + vectors * spec.rank)


def prepare(spec: ModelSpec, batch: Batch) -> Batch:
    """The batch whose keys the model has weights for."""
    return with_pair_keys(batch) if spec.name == "poly2" else batch


def _scores(tape: Tape) -> np.ndarray:
    scores = forward(tape)
    tape.discard()
    return scores


def _pulls(spec: ModelSpec, batch: Batch) -> Iterable[Batch]:
    """The batch, cut so that no part has too many weights."""
    if pulled_floats(spec, len(batch.index)) <= PULL_FLOATS:  # Even were it all one row.
        return [batch]
    spans = _spans(pulled_floats(spec, np.diff(batch.offsets).astype(np.float64)), PULL_FLOATS)
    if len(spans) == 1:
        return [batch]
    rows = batch.rows()
    return (make_batch(rows, np.arange(*span)) for span in spans)


def _compute_scores(
    spec: ModelSpec,
    store: ReadableStore,
    batch: Batch,
    imputer: Imputer | None = None,
    counts: ColumnCounts | None = None,
) -> np.ndarray:
    parts = []
    for pull in _pulls(spec, batch):
        prepared = prepare(spec, pull)
        weights = store.pull(prepared.keys)
        if imputer:
            imputer.fill(prepared, weights, counts)
        whole = Whole(prepared)
        for piece in _pieces(spec, prepared):
            parts.append(_scores(Tape(spec, piece, weights, whole=whole)))
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def score(
    spec: ModelSpec,
    store: ReadableStore,
    batch: Batch,
    imputer: Imputer | None = None,
    counts: ColumnCounts | None = None,
) -> np.ndarray:
    """A training step stopped after its forward pass. Returns float32 [row].

    `imputer` replaces unseen keys, which otherwise read as zeros, and adds the batch to `counts`.
    """
    if imputer and spec.name == "poly2":
        scores = _compute_scores(spec, store, batch)
        row_indices, variants = imputer.substitute(batch, counts)
        if variants:
            variant_scores = [_compute_scores(spec, store, make_batch(rows)) for rows in variants]
            scores[row_indices] = np.mean(variant_scores, axis=0, dtype=np.float64)
    else:
        scores = _compute_scores(spec, store, batch, imputer, counts)
    if spec.clip:  # What has overflowed stays so, for the caller to refuse.
        np.clip(scores, spec.clip[0], spec.clip[1], out=scores, where=np.isfinite(scores))
    return scores


def learn(
    spec: ModelSpec, loss: Loss, batch: Batch, weights: Weights, stream: Sequence[int]
) -> tuple[np.ndarray, Weights]:
    """Each row's loss, and the gradients of their weighted sum, for a prepared batch."""
    pieces = _pieces(spec, batch)
    whole = Whole(batch, len(pieces))
    tapes = [Tape(spec, piece, weights, (*stream, n), whole) for n, piece in enumerate(pieces)]

    def judge(scores: np.ndarray, rows: Batch) -> tuple[np.ndarray, np.ndarray]:
        losses, slopes = loss.of_rows(scores, rows.labels, rows.weights, rows.groups)
        return losses, slopes * rows.weights if len(rows.weights) else slopes

    gradients: Weights = {}
    if loss.ranks and len(pieces) > 1:  # A group may span pieces, so all are scored first.
        losses, slopes = judge(np.concatenate([_scores(tape) for tape in tapes]), batch)
        ends = np.cumsum([len(piece) for piece in pieces])
        for tape, own_slopes in zip(tapes, np.split(slopes, ends[:-1]), strict=True):
            forward(tape)
            tape.backward(own_slopes, gradients)
        return losses, gradients
    parts = []
    for tape in tapes:
        losses, slopes = judge(forward(tape), tape.batch)
        tape.backward(slopes, gradients)
        parts.append(losses)
    return np.concatenate(parts), gradients
