"""The queue from which workers that do not wait for each other take their windows of blocks."""

from collections import defaultdict
from collections.abc import Iterable

from shardfm.core.store import Window


class WindowQueue:
    """A worker gets its own windows first, which its cache may hold, and then the slowest's."""

    def __init__(self, workers: int, windows_each: int, takers: Iterable[int] = ()) -> None:
        """`takers` replays the queue of a checkpoint."""
        self._windows_each = windows_each
        self._dealt = [0] * workers  # by owner
        self._taken: dict[int, list[Window]] = defaultdict(list)
        self.takers: list[int] = []
        for worker in takers:
            self.take(worker, len(self._taken[worker]))

    def take(self, worker: int, number: int) -> Window | None:
        """The worker's window `number` of this epoch, the same however often it asks."""
        taken = self._taken[worker]
        if number == len(taken):
            own_left = self._dealt[worker] < self._windows_each
            owner = worker if own_left else self._dealt.index(min(self._dealt))
            if self._dealt[owner] < self._windows_each:
                taken.append(Window(owner, self._dealt[owner]))
                self._dealt[owner] += 1
                self.takers.append(worker)
        return taken[number] if number < len(taken) else None
