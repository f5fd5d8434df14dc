"""Optimizers. Each is a rule for one weight, which one loop applies to rows in place.

A row is its weights, then one copy of their width for each kind of state, then any state that
the row shares. A rule takes (weight, state, state, gradient, constants), as single numbers or
as SIMD lanes, and returns the first three. All state starts at zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardfm.core import simd
from shardfm.core.jit import inlined, kernel
from shardfm.core.simd import copysign, if_zero, shrink, sqrt
from shardfm.core.specs import OptimizerSpec

ONE = np.float32(1)
EPSILON = np.float32(1e-8)


class Constants(NamedTuple):
    rate: Any
    l1: Any
    l2: Any
    beta: Any
    gamma: Any
    epsilon: Any


class Gradients(NamedTuple):
    """One for each position: `first`, or with `picks`, first[picks[0]] + second[picks[1]], where
    -1 picks nothing. Adding them as they are used saves a pass over memory."""

    first: np.ndarray
    second: np.ndarray = np.empty((0, 0), np.float32)
    picks: np.ndarray = np.empty((0, 0), np.int32)


@inlined
def sgd(weight: Any, unused: Any, spare: Any, gradient: Any, c: Constants) -> Any:
    return shrink(weight - c.rate * (gradient + c.l2 * weight), c.rate * c.l1), unused, spare


@inlined
def momentum(weight: Any, velocity: Any, spare: Any, gradient: Any, c: Constants) -> Any:
    velocity = c.beta * velocity + gradient + c.l2 * weight
    return shrink(weight - c.rate * velocity, c.rate * c.l1), velocity, spare


@inlined
def adagrad(weight: Any, squares: Any, spare: Any, gradient: Any, c: Constants) -> Any:
    gradient = gradient + c.l2 * weight
    squares = squares + gradient * gradient
    step = c.rate / sqrt(c.beta + squares)
    return shrink(weight - step * gradient, step * c.l1), squares, spare


@inlined
def adam(weight: Any, mean: Any, squares: Any, gradient: Any, c: Constants) -> Any:
    gradient = gradient + c.l2 * weight
    mean = c.beta * mean + (ONE - c.beta) * gradient
    squares = c.gamma * squares + (ONE - c.gamma) * gradient * gradient
    step = c.rate / (sqrt(squares) + c.epsilon)
    return shrink(weight - step * mean, step * c.l1), mean, squares


@inlined
def ftrl(weight: Any, z: Any, squares: Any, gradient: Any, c: Constants) -> Any:
    """McMahan et al. 2013, Algorithm 1, with the rate as alpha.

    A non-zero weight determines its z, so z is derived from it. That is how first values,
    warm starts and a decayed rate enter the state without a jump in the weight.
    """
    before = (c.beta + sqrt(squares)) / c.rate
    squares = squares + gradient * gradient
    after = (c.beta + sqrt(squares)) / c.rate
    minus_z = if_zero(weight, z * -ONE, weight * (before + c.l2) + copysign(c.l1, weight))
    minus_z = minus_z - gradient + (after - before) * weight
    return shrink(minus_z, c.l1) / (after + c.l2), minus_z * -ONE, squares


@inlined
def per_occurrence(c: Constants, exposure: Any, shared: np.ndarray) -> Constants:
    return Constants(c.rate, c.l1 * exposure, c.l2 * exposure, c.beta, c.gamma, c.epsilon)


@inlined
def as_given(c: Constants, exposure: Any, shared: np.ndarray) -> Constants:
    return c


@inlined
def bias_corrected(c: Constants, exposure: Any, shared: np.ndarray) -> Constants:
    """Adam's corrections by the row's own step count t, kept as 1 - beta^t and 1 - gamma^t."""
    shared[0] = c.beta * shared[0] + (ONE - c.beta)
    shared[1] = c.gamma * shared[1] + (ONE - c.gamma)
    root = sqrt(shared[1])
    rate, l1 = c.rate * root / shared[0], c.l1 * shared[0]  # Only the mean needs its correction.
    c = Constants(rate, l1, c.l2, c.beta, c.gamma, c.epsilon * root)
    return per_occurrence(c, exposure, shared)


@inlined
def _picked(picks: np.ndarray, position: int) -> tuple:
    if len(picks):
        return np.int64(picks[0, position]), np.int64(picks[1, position])
    return position, -1


def _over_rows(rule: Any, adjust: Any, states: int) -> Callable[..., None]:
    def update(
        rows: np.ndarray,
        where: np.ndarray,
        gradients: np.ndarray,
        more: np.ndarray,
        picks: np.ndarray,
        exposures: np.ndarray,
        scale: np.float32,
        constants: np.ndarray,
    ) -> None:
        width, ahead = gradients.shape[1], simd.rows_ahead(rows.shape[1])
        given = Constants(
            constants[0], constants[1], constants[2], constants[3], constants[4], EPSILON
        )
        for position in range(len(where)):
            later = min(position + ahead, len(where) - 1)
            row, coming = np.uint32(where[position]), where[later]
            simd.claim(rows, coming, 4 * rows.shape[1] - 1)
            one, other = _picked(picks, position)
            c = adjust(given, exposures[position] * scale, rows[row, width * (1 + states) :])
            if width == 1 and not len(picks):
                simd.claim(rows, coming, 0)
                weight, first, second = rule(
                    rows[row, 0],
                    rows[row, min(1, states)],
                    rows[row, states],
                    gradients[position, 0] * scale,
                    c,
                )
                rows[row, states] = second
                rows[row, min(1, states)] = first
                rows[row, 0] = weight
                continue
            next_one, next_other = _picked(picks, later)
            for column in range(0, width, simd.LANES):
                for state in range(1 + states):
                    simd.claim(rows, coming, 4 * (column + state * width))
                simd.prefetch(gradients, next_one, 4 * column)
                simd.prefetch(more, next_other, 4 * column)
                left = width - column
                gradient = simd.load(gradients, max(one, 0), column, left * (one >= 0))
                gradient += simd.load(more, max(other, 0), column, left * (other >= 0))
                weights, firsts, seconds = rule(
                    simd.load(rows, row, column, left),
                    simd.load(rows, row, column + width * min(1, states), left),
                    simd.load(rows, row, column + width * states, left),
                    gradient * scale,
                    c,
                )
                simd.store(rows, row, column, left, weights)
                if states > 0:
                    simd.store(rows, row, column + width, left, firsts)
                if states > 1:
                    simd.store(rows, row, column + 2 * width, left, seconds)

    return kernel(update, f"_{rule.__name__}")


@dataclass
class Optimizer:
    rule: Any
    states: int  # for each weight
    averages: bool  # takes the step's mean gradient rather than its sum
    adjust: Any = per_occurrence
    shared_states: int = 0  # for each row

    def __post_init__(self) -> None:
        self._kernel = _over_rows(self.rule, self.adjust, self.states)

    def state_width(self, width: int) -> int:
        return self.states * width + self.shared_states

    def update(
        self,
        spec: OptimizerSpec,
        rows: np.ndarray,
        where: np.ndarray,
        gradients: Gradients,
        exposures: np.ndarray,
        step_weight: float,
        rate_scale: float = 1.0,
    ) -> None:
        """Move rows[where] by summed `gradients`.

        `exposures` is the weight of the occurrences behind each gradient, and `step_weight`
        that of all the step's rows.
        """
        constants = [spec.rate * rate_scale, spec.l1, spec.l2, spec.beta, spec.gamma]
        scale = np.float32(1 / step_weight if self.averages else 1)
        self._kernel(rows, where, *gradients, exposures, scale, np.array(constants, np.float32))


OPTIMIZERS = {
    "sgd": Optimizer(sgd, states=0, averages=True),
    "momentum": Optimizer(momentum, states=1, averages=True),
    "adam": Optimizer(adam, states=2, averages=True, adjust=bias_corrected, shared_states=2),
    "adagrad": Optimizer(adagrad, states=1, averages=False),
    "ftrl": Optimizer(ftrl, states=2, averages=False, adjust=as_given),
}
