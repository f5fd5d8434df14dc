"""How we and PyTorch are both timed. Standard library only, as the peer imports it too."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

ROUNDS = 7


def median_microseconds(call: Callable[[Any], object], requests: Sequence[Any]) -> float:
    """The median over the requests, in the best of several rounds."""

    def timed(request: Any) -> float:
        started = time.perf_counter()
        call(request)
        return time.perf_counter() - started

    return min(statistics.median(map(timed, requests)) for _ in range(ROUNDS)) * 1e6
