"""What a worker asks of the place where weights are kept."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from msgspec import Struct

# By table name: a keyed table has a row for each key asked for, a dense one has all its rows.
Weights = dict[str, np.ndarray]
# Beside weights that leave out the keys with no embedding, a mask of the others. No table's name.
EMBEDDED = "embedded?"

# The step after an epoch's last: a worker that will next push there has left the quorum.
EPOCH_END = 2**31 - 1


class Window(NamedTuple):
    """A set of blocks whose rows are shuffled together."""

    owner: int
    position: int  # among the owner's windows, in this epoch's order


class Place(Struct, frozen=True):
    """How far a worker is through an epoch."""

    window: int = 0  # The windows that it has finished,
    rows: int = 0  # and the rows of the next.
    turn: int = 0  # the batches that it has trained on
    skipped: int = 0  # bad rows in the finished windows
    sums: dict[str, float] = {}  # its training metrics so far


class Places(Struct, frozen=True):
    by_worker: tuple[Place, ...]
    takers: tuple[int, ...] = ()  # who took each window from the shared queue, if there is one

    @property
    def rows(self) -> int:
        return sum(int(place.sums.get("rows", 0)) for place in self.by_worker)


@dataclass
class Push:
    """One worker's share of one step. Gradients are summed over its rows, not averaged."""

    worker: int
    epoch: int
    step: int
    next_step: int  # when this worker will push again
    attempt: int = 0
    rows: int = 0
    weight: float = 0.0
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint32))
    # Counts weighted by their rows' weights; empty when rows have none.
    exposures: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    gradients: Weights = field(default_factory=dict)
    embedded: np.ndarray | None = None  # positions of the embedding gradient's keys, if not all
    chunk: int = 0  # A large push travels as chunks; all but the last have next_step == step.
    place: Place | None = None  # where the worker is after this step; shard 0 keeps it


class Order(Struct, frozen=True):
    """The driver's word between epochs: run this one, or stop."""

    epoch: int
    rows_seen: int = 0
    rate_scale: float = 1.0
    count_keys: bool = False
    last: bool = False
    stop: bool = False
    windows_each: int = 0  # in the shared queue, for each worker
    resume: Places | None = None  # if the epoch is part done


class ReadableStore(Protocol):
    def pull(self, keys: np.ndarray, step: int = EPOCH_END) -> Weights:
        """The weights of ascending `keys` as they stand before `step`. Unknown keys read as 0."""


class Store(ReadableStore, Protocol):
    def push(self, push: Push) -> None: ...
