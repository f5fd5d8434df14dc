"""Who trains on which rows at which step. All of it follows from the seed and the row count."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

FIRST_BATCH_ROWS = 128
SEEN_PER_BATCH_ROW = 64
MIN_WORKER_ROWS = 64

_WORKER_ROWS = 8192
_STEP_ROWS = 32_768
_EPOCH_STEPS = 32
_WINDOW_BLOCKS = 32
_WINDOW_BATCHES = 4
_BLOCK_ENTRIES = 80_000
_MIN_BLOCKS = 256
_QUEUE_WINDOWS, _QUEUE_WINDOW_BLOCKS, _QUEUE_BLOCK_ROWS = 16, 16, 256
_STALE_FIRST_ROWS, _STALE_ROOTS, _STALE_WORKER_ROWS = 1024, 8, 16
_OWNERS, _WINDOWS, SHUFFLE, REORDER, SAMPLING = range(5)  # Each random choice has its own stream.


def default_ceiling(rows: int, row_entries: float, workers: int) -> int:
    """Rows per update. Large batches repeat keys and save calls, but an epoch needs steps."""
    each = min(max(_STEP_ROWS // workers, _WORKER_ROWS), 2 * _WORKER_ROWS)
    each = max(MIN_WORKER_ROWS, int(each * min(1, 256 / row_entries)))  # Long rows fill it sooner.
    return min(each * workers, max(rows // _EPOCH_STEPS, FIRST_BATCH_ROWS))


def deal(items: np.ndarray, hands: int, random: np.random.Generator) -> list[np.ndarray]:
    """Give each hand one of every `hands` neighbours, so that all span a sorted input evenly."""
    rounds = -(-len(items) // hands)
    seats = random.permuted(np.tile(np.arange(hands), (rounds, 1)), axis=1)
    places = seats + hands * np.arange(rounds)[:, None]
    return [items[column[column < len(items)]] for column in places.T]


def _rows_in_flight(rows_seen: int) -> int:
    """How many may be trained on stale weights at once. They move scores by their number over
    this root, and more of them would overshoot."""
    return max(_STALE_ROOTS * math.isqrt(rows_seen), _STALE_FIRST_ROWS)


@dataclass(frozen=True)
class Schedule:
    seed: int
    workers: int
    rows: int
    row_entries: float
    ceiling: int  # rows per update, over all workers
    yield_per_row: float = 1.0  # training rows for each row of input
    queued: bool = False  # Workers do not keep step, and take their windows from a shared queue.

    @property
    def _full_block_rows(self) -> int:
        return max(1, int(_BLOCK_ENTRIES / max(self.row_entries, 10)))

    @property
    def block_rows(self) -> int:
        """Small inputs get smaller blocks, so that there are some for every worker."""
        size = max(1, min(self.rows // _MIN_BLOCKS, self._full_block_rows))
        if self.queued:  # Several windows each, so that a straggler holds little at the end.
            blocks = self.workers * _QUEUE_WINDOWS * _QUEUE_WINDOW_BLOCKS
            return min(size, max(self.rows // blocks, _QUEUE_BLOCK_ROWS))
        return size

    def random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def blocks_of(self, worker: int) -> np.ndarray:
        """A worker keeps its blocks for the whole run, so that its cache serves every epoch."""
        blocks = np.arange(-(-self.rows // self.block_rows))
        return deal(blocks, self.workers, self.random(_OWNERS))[worker]

    def settled(self, rows_seen: int) -> bool:
        """Whether an epoch that starts here runs at the ceiling. All such epochs share batches."""
        return self._batch_rows(rows_seen) >= self.ceiling * 0.45  # It would double on the way.

    @property
    def _most_blocks(self) -> int:
        """That any worker has."""
        return math.ceil(self.rows / self.block_rows / self.workers)

    @property
    def _window_count(self) -> int:
        """A window holds just under a whole number of turns: a row more would cost a step."""
        turn = self.full_turn_rows / self.yield_per_row  # in rows of input
        for_mixing = _WINDOW_BLOCKS * self._full_block_rows / max(self.yield_per_row, 1)
        rows = max(_WINDOW_BATCHES, round(for_mixing / turn)) * turn
        return math.ceil(self._most_blocks / max(int(rows / self.block_rows), 1))

    @property
    def windows_each(self) -> int:
        """How many windows each worker has in the shared queue."""
        if not self.queued:
            return 0
        wanted = min(_QUEUE_WINDOWS, self._most_blocks // _QUEUE_WINDOW_BLOCKS)
        return max(self._window_count, wanted)

    def windows(self, worker: int, blocks: np.ndarray) -> list[np.ndarray]:
        """The sets of blocks whose rows are shuffled together."""
        count = self.windows_each or min(self._window_count, len(blocks))
        return deal(blocks, count, self.random(_WINDOWS, worker)) if count else []

    @property
    def window_rows(self) -> int:
        """About the largest window's training rows; 0 unless workers take several in step."""
        if self.queued or min(self.workers, self._window_count) < 2:
            return 0
        blocks = math.ceil(self._most_blocks / self._window_count)
        return int(blocks * self.block_rows * self.yield_per_row)

    def free_turn_rows(self, rows_seen: int) -> int:
        """The rows of a turn where workers do not keep step."""
        return max(self._batch_rows(rows_seen) // self.workers, _STALE_WORKER_ROWS)

    def looks_ahead(self, rows_seen: int) -> bool:
        """Whether pulls overlap compute. That doubles the rows in flight, as would larger turns,
        which save more: so those come first."""
        return self.queued and _rows_in_flight(rows_seen) >= 2 * self.ceiling

    def _active(self, batch_rows: int) -> int:
        return min(max(batch_rows // MIN_WORKER_ROWS, 1), self.workers)

    @property
    def full_turn_rows(self) -> int:
        """The rows of a turn at the ceiling."""
        return self.ceiling // self._active(self.ceiling)

    def _batch_rows(self, rows_seen: int) -> int:
        rows = _rows_in_flight(rows_seen) if self.queued else rows_seen // SEEN_PER_BATCH_ROW
        return min(max(rows, FIRST_BATCH_ROWS), self.ceiling)

    def turns(self, worker: int, rows_seen: int) -> Iterator[tuple[int, int]]:
        """(step, rows) for each of a worker's turns in an epoch. Small steps go round in turn."""
        settled, first_worker = self.settled(rows_seen), 0
        for step in itertools.count():
            total = self.ceiling if settled else self._batch_rows(rows_seen)
            active = self._active(total)
            if (worker - first_worker) % self.workers < active:
                yield step, total // active
            first_worker += active
            rows_seen += total
