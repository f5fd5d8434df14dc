"""Rows for inspection, read as `predict` reads them."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardfm.core.batch import make_batch
from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.rows import Rows, concatenate
from shardfm.driver.inputs.opening import inputs_for
from shardfm.driver.inspection.key_columns import UNPLACED
from shardfm.driver.launchers.choice import launch
from shardfm.driver.options.parsing import from_arguments
from shardfm.driver.options.table import TABLE
from shardfm.driver.scoring import check_first_tokens
from shardfm.worker.input.source import Source

SAMPLE_ROWS = 2000

_SAMPLE_ENTRIES = 200_000
_BLOCK_ENTRIES = 1 << 20


@contextmanager
def opened(saved: SavedModel, path: str, settings: Sequence[str]) -> Iterator[Source]:
    """`settings` are `key=value` options, such as the separator."""
    pairs = [*settings, "action.type=predict", f"{TABLE['predict_path'].key}={path}"]
    options = from_arguments([f"-D{pair}" for pair in pairs])
    note = partial(print, file=sys.stderr)
    with (
        launch(options) as launcher,
        inputs_for(options, launcher, saved.folder.parent, note) as inputs,
    ):
        source = inputs.open("predict_path", saved.manifest.data, "unused")
        check_first_tokens(options, saved.manifest, source)
        yield source


@dataclass(frozen=True)
class Seen:
    """What a pass over some data found."""

    keys: np.ndarray  # ascending
    fields: np.ndarray  # of each key
    field_count: int
    sample: Rows

    def fields_of(self, keys: np.ndarray) -> np.ndarray:
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.fields[places].astype(np.int64), UNPLACED)


def _merged(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    keys, firsts = np.unique(np.concatenate([keys for keys, _ in parts]), return_index=True)
    return keys, np.concatenate([fields for _, fields in parts])[firsts]


def survey(source: Source) -> Seen | None:
    """None if the rows have no fields: none is named, and their lengths differ."""
    spec, random = source.spec, np.random.default_rng(0)
    by_position = not (spec.schema or spec.fields or spec.type == "libffm")
    lengths = np.diff(source.read(0, 64).rows.offsets)
    length = max(float(lengths.mean()), 1.0)
    wanted = min(len(source), SAMPLE_ROWS, max(int(_SAMPLE_ENTRIES / length), 2))
    chosen, size = random.choice(len(source), wanted, replace=False), int(_BLOCK_ENTRIES / length)
    parts, sample, count = [], [], 0
    for first in range(0, len(source), size):
        rows = source.read(first, first + size).rows
        if by_position and (np.diff(rows.offsets) != lengths[0]).any():
            return None
        rows = replace(rows.spelt_out(), groups=rows.groups[:0])
        sample.append(rows.take(chosen[(chosen >= first) & (chosen < first + size)] - first))
        batch = make_batch(rows)
        fields = np.empty(len(batch.keys), np.uint16)
        fields[batch.index] = batch.fields
        count = max(count, int(batch.fields.max()) + 1 if len(fields) else 0)
        parts.append((batch.keys, fields))
        if sum(len(keys) for keys, _ in parts) > 2 * len(parts[0][0]):
            parts = [_merged(parts)]
    return Seen(*_merged(parts), count, concatenate(sample)) if count else None
