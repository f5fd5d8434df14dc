"""A shard's pushes between arrival and update: which are taken, and which form a step."""

import itertools
from collections.abc import Callable, Sequence

from shardfm.core.sharding import ASYNCHRONOUS
from shardfm.core.store import EPOCH_END, Place, Push

Step = list[Push]


class Inbox:
    """Each worker's clock is the step at which it will next push.

    Synchronous pushes form a step once all clocks have passed it. Stale ones form a step as soon
    as there are as many as workers, whoever sent them, so the optimizers see the same batch sizes.
    """

    def __init__(self, places: Sequence[Place], staleness: int, clock: int = 0) -> None:
        self._staleness = staleness
        self._clocks = [clock] * len(places)
        self.slowest = clock
        self.applied = list(self._clocks)  # the clocks, without the pushes that still wait
        self.places = list(places)  # where the workers were at those clocks
        self._chunks: dict[int, dict[int, Push]] = {}
        self._waiting: list[list[Push]] = []  # whole pushes as their chunks, oldest first
        self._earliest = EPOCH_END

    def accept(self, push: Push) -> bool:
        """Whether a clock moved. A push for any step but its worker's next is ignored."""
        if push.step != self._clocks[push.worker]:
            return False
        if push.next_step == push.step:
            self._chunks.setdefault(push.worker, {}).setdefault(push.chunk, push)
            return False
        earlier = sorted(self._chunks.pop(push.worker, {}).items())
        self._waiting.append([*(chunk for _, chunk in earlier), push])
        self._earliest = min(self._earliest, push.step)
        self._clocks[push.worker] = push.next_step
        self.slowest = min(self._clocks)
        return True

    def _needed(self, step: int) -> int:
        """A pull for `step` must see every push for a step before this one."""
        if step == EPOCH_END:
            return step
        return 0 if self._staleness == ASYNCHRONOUS else step - self._staleness

    def allows(self, step: int) -> bool:
        return self.slowest >= self._needed(step)

    def has_due(self, step: int) -> bool:
        if not self._staleness:
            return self._earliest < self.slowest
        return self._earliest < self._needed(step) or len(self._waiting) >= len(self._clocks)

    def take_due(self, step: int) -> list[Step]:
        """The steps to apply before a pull for `step`."""
        if not self.has_due(step):
            return []
        if not self._staleness:
            return self._take(lambda _, push: push.step < self.slowest)
        count = len(self._waiting)
        if self._earliest >= self._needed(step):
            count -= count % len(self._clocks)
        return self._take(lambda position, _: position < count)

    def has_reached(self, clocks: Sequence[int]) -> bool:
        return all(ours >= theirs for ours, theirs in zip(self._clocks, clocks, strict=True))

    def take_before(self, clocks: Sequence[int]) -> list[Step]:
        return self._take(lambda _, push: push.step < clocks[push.worker])

    def _take(self, chosen: Callable[[int, Push], bool]) -> list[Step]:
        arrived, self._waiting, taken = self._waiting, [], []
        for position, chunks in enumerate(arrived):
            if chosen(position, last := chunks[-1]):
                taken.append(chunks)
                self.applied[last.worker] = last.next_step
                self.places[last.worker] = last.place or self.places[last.worker]
            else:
                self._waiting.append(chunks)
        self._earliest = min((chunks[-1].step for chunks in self._waiting), default=EPOCH_END)
        if self._staleness:
            size = len(self._clocks)
            steps = [taken[first : first + size] for first in range(0, len(taken), size)]
        else:  # In worker order, so that sums do not depend on who came first.
            taken.sort(key=lambda chunks: (chunks[-1].step, chunks[-1].worker))
            steps = [list(step) for _, step in itertools.groupby(taken, lambda c: c[-1].step)]
        return [list(itertools.chain.from_iterable(step)) for step in steps]
