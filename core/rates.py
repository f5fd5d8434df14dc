"""Angel's learning-rate schedules, as a share of the first rate."""

import math

from msgspec import Struct

_LOWEST_DECAYED, _LOWEST_COSINE = 0.2, 0.1


class RateSchedule(Struct, frozen=True):
    name: str = "standarddecay"
    decay: float = 0.0
    beta: float = 0.0
    period: int = 100
    start: int = 0  # the epoch or step that counts as the first

    def scale(self, moment: int) -> float:
        count = max(moment - self.start, 0)
        if self.name == "constantlearningrate":
            return 1.0
        if self.name == "warmrestarts":
            return self._cosine(count)
        decayed = max((1 + self.decay * count) ** -0.5, _LOWEST_DECAYED)
        if self.name == "correctiondecay":
            return decayed * (1 - self.beta) / (1 - self.beta ** (count + 1))
        return decayed

    def _cosine(self, count: int) -> float:
        """Each period is twice as long as the one before, and starts lower."""
        restarts = (count // self.period + 1).bit_length() - 1
        length = self.period << restarts
        peak = math.prod((1 + self.decay * restart) ** -0.5 for restart in range(restarts + 1))
        share = (1 + math.cos(math.pi * (count + self.period - length) / length)) / 2
        return _LOWEST_COSINE + max(peak - _LOWEST_COSINE, 0) * share
