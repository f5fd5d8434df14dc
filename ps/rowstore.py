"""The rows of one table on one shard: weights, then their optimizer's state."""

import zlib

import numpy as np

from shardfm.core.gathering import gather_rows
from shardfm.core.jit import kernel
from shardfm.core.keys import salt_of, uniform
from shardfm.core.specs import TableSpec
from shardfm.ps.optimizers import OPTIMIZERS, Gradients
from shardfm.ps.slabs import GrowingArray


class RowStore:
    def __init__(self, spec: TableSpec, seed: int) -> None:
        self.spec = spec
        self._optimizer = OPTIMIZERS[spec.optimizer.name]
        self.state_width = self._optimizer.state_width(spec.width)
        self.rows = GrowingArray(np.float32, spec.width + self.state_width)
        self._salt = salt_of(seed, zlib.crc32(spec.name.encode()))

    def __len__(self) -> int:
        return self.rows.used

    def append(self, keys: np.ndarray) -> None:
        """Add a row for each key. Its first values depend on the key, not on when it came."""
        spec, first = self.spec, len(self)
        self.rows.reserve(len(keys))
        self.rows.used += len(keys)
        if spec.first_mean or spec.first_deviation:
            span = spec.first_deviation * 12**0.5
            lowest = spec.first_mean - span / 2
            _draw(self.rows.array[first:], spec.width, keys, self._salt, lowest, span)

    def gather(self, where: np.ndarray, weights: np.ndarray) -> None:
        """Copy the weights of rows `where` out; zeros for -1."""
        gather_rows(self.rows.array, where, weights)

    def update(
        self,
        where: np.ndarray,
        gradients: Gradients,
        exposures: np.ndarray,
        step_weight: float,
        rate_scale: float,
    ) -> None:
        if self.spec.frozen:
            return
        self._optimizer.update(
            self.spec.optimizer,
            self.rows.array,
            where,
            gradients,
            exposures,
            step_weight,
            rate_scale,
        )


@kernel
def _draw(
    rows: np.ndarray, width: int, keys: np.ndarray, salt: np.uint64, lowest: float, span: float
) -> None:
    for row in range(len(keys)):
        for column in range(width):
            rows[row, column] = lowest + span * uniform(keys[row], salt + np.uint64(column))
