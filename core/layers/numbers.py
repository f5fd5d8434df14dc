"""Numeric columns as direct inputs of the dense layers."""

import numpy as np

from shardfm.core.tape import Node, Tape


def numbers(tape: Tape) -> Node:
    """Each row's value of each numeric key: 0, the mean, where the row lacks it."""
    batch, wanted = tape.batch, np.array(tape.spec.numeric, np.uint64)
    places = batch.keys.searchsorted(wanted)
    present = places < batch.keys.searchsorted(wanted, "right")
    column_of = np.full(len(batch.keys), -1, np.int32)
    column_of[places[present]] = np.flatnonzero(present)

    span = slice(batch.offsets[0], batch.offsets[-1])
    columns = column_of[batch.index[span]]
    numeric = columns >= 0
    cells = np.repeat(np.arange(len(batch)) * len(wanted), np.diff(batch.offsets)) + columns
    values = batch.values[span][numeric] if len(batch.values) else None
    sums = np.bincount(cells[numeric], values, len(batch) * len(wanted))
    return tape.record(sums.astype(np.float32).reshape(-1, len(wanted)), lambda _: None)
