"""Layers whose weights all rows share. `name` names their tables in saved models."""

import numpy as np

from shardfm.core import simd
from shardfm.core.jit import kernel
from shardfm.core.layers.basic import add, dropout, multiply, relu, scale_rows
from shardfm.core.memory import aligned_rows
from shardfm.core.specs import DENSE, STATISTICS
from shardfm.core.tape import Node, Shape, Tape

VARIANCE_FLOOR = np.float32(1e-5)
RELU_GAIN = 2**0.5  # It keeps the signal's size through a ReLU (He et al. 2015).


def _column_sums(rows: np.ndarray) -> np.ndarray:
    return np.ones(len(rows), np.float32) @ rows  # BLAS is several times faster than `sum`.


def bias_weights(tape: Tape, name: str, width: int, part: str = DENSE) -> np.ndarray:
    return tape.table(f"{name}_bias", Shape(width, 1, part, penalised=False))


def affine_weights(
    tape: Tape, name: str, inputs: int, width: int, gain: float = RELU_GAIN, part: str = DENSE
) -> np.ndarray:
    return tape.table(name, Shape(width, inputs, part, first_deviation=gain / inputs**0.5))


def projection_weights(
    tape: Tape, name: str, inputs: int, as_sum: bool = False, part: str = DENSE
) -> np.ndarray:
    deviation = 0.0 if as_sum else 0.5 / inputs**0.5
    return tape.table(name, Shape(1, inputs, part, float(as_sum), deviation, part == DENSE))


def biased(tape: Tape, name: str, source: Node, part: str = DENSE, rectify: bool = False) -> Node:
    """x + b, or its positive part."""
    value = aligned_rows(*source.value.shape)
    _add_bias(
        np.ascontiguousarray(source.value),
        bias_weights(tape, name, value.shape[1], part),
        rectify,
        value,
    )

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        passed, by_bias = aligned_rows(*value.shape), tape.gradient(f"{name}_bias")
        _bias_backward(np.ascontiguousarray(gradient), value, rectify, passed, by_bias)
        return [passed]

    return tape.record(value, backward, source)


def product(
    tape: Tape, name: str, source: Node, weights: np.ndarray, rows: np.ndarray | None = None
) -> Node:
    """x W, where W is a table or some `rows` of it."""

    def finish(by_weight: np.ndarray) -> None:
        tape.gradient(name)[rows] += by_weight

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        if rows is None:
            by_weight = tape.gradient(name)
        else:
            by_weight = tape.shared(f"{name} rows", lambda: np.zeros_like(weights), finish)
        by_weight += source.value.T @ gradient
        return [np.dot(gradient, weights.T)]  # `@` leaves BLAS when the width is 1.

    return tape.record(source.value @ weights, backward, source)


def affine(
    tape: Tape, name: str, source: Node, width: int, *, gain: float = RELU_GAIN, part: str = DENSE
) -> Node:
    """x W + b."""
    weights = affine_weights(tape, name, source.value.shape[1], width, gain, part)
    return biased(tape, name, product(tape, name, source, weights), part)


def project(tape: Tape, name: str, source: Node, *, as_sum: bool = False) -> Node:
    """One number for each row. It starts small or, with `as_sum`, as the row's sum."""
    weights = projection_weights(tape, name, source.value.shape[1], as_sum)

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        tape.gradient(name)[:, 0] += gradient @ source.value
        return [np.dot(gradient[:, None], weights.T)]

    return tape.record(source.value @ weights[:, 0], backward, source)


def batch_norm(tape: Tape, name: str, source: Node) -> Node:
    """Ioffe and Szegedy 2015, with rows counted at their weights, if the model asks for it.

    The running statistics are a table whose gradient is its distance from this pass's, so that
    SGD on the servers is a moving average over all workers. Its last row is the same average
    of 1, and dividing by it removes the pull of the zeros that the table starts from.
    """
    if not tape.spec.batch_norm:
        return source
    rows, width = source.value.shape
    scale = tape.table(f"{name}_scale", Shape(width, 1, first_mean=1.0, penalised=False))[0]
    shift = tape.table(f"{name}_shift", Shape(width, 1, penalised=False))[0]
    running = tape.table(f"{name}_statistics", Shape(width, 3, STATISTICS, penalised=False))
    weights = tape.batch.weights if tape.batch.weights.any() else np.ones(rows, np.float32)
    shares = weights / weights.sum()
    if tape.training:
        mean = shares @ source.value
        normal = source.value - mean
        variance = shares @ (normal * normal)
    else:
        mean, variance = running[:2] / np.where(running[2] > 0, running[2], np.float32(1))
        normal = source.value - mean
    inverse_deviation = 1 / np.sqrt(variance + VARIANCE_FLOOR)
    normal *= inverse_deviation

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        by_scale, by_shift = _column_sums(gradient * normal), _column_sums(gradient)
        tape.gradient(f"{name}_scale")[0] += by_scale
        tape.gradient(f"{name}_shift")[0] += by_shift
        distance = running - np.stack([mean, variance, np.ones_like(mean)])
        weight = tape.batch.weights.sum() if len(tape.batch.weights) else rows
        tape.gradient(f"{name}_statistics")[:] += weight * distance
        result = normal * by_scale
        result += by_shift
        result *= -shares[:, None]
        result += gradient
        result *= scale * inverse_deviation
        return [result]

    value = normal * scale
    value += shift
    return tape.record(value, backward, source)


def activated(tape: Tape, name: str, weighted: Node) -> Node:
    """What follows a hidden layer's product."""
    if tape.spec.batch_norm:
        output = relu(tape, batch_norm(tape, name, biased(tape, name, weighted)))
    else:
        output = biased(tape, name, weighted, rectify=True)
    return dropout(tape, output, tape.spec.dropout)


def _hidden_layer(tape: Tape, name: str, source: Node, width: int) -> Node:
    weights = affine_weights(tape, name, source.value.shape[1], width)
    return activated(tape, name, product(tape, name, source, weights))


def perceptron(tape: Tape, source: Node, first: int = 0) -> Node:
    """The hidden layers from the one numbered `first` on."""
    for number, width in enumerate(tape.spec.hidden[first:], first):
        source = _hidden_layer(tape, f"hidden{number}", source, width)
    return source


def residual_units(tape: Tape, source: Node) -> Node:
    """Shan et al. 2016: each unit adds two layers' output to its input, before the ReLU."""
    for number, width in enumerate(tape.spec.hidden):
        inner = _hidden_layer(tape, f"hidden{number}", source, width)
        change = affine(tape, f"residual{number}", inner, source.value.shape[1], gain=0.5)
        source = relu(tape, add(tape, source, change))
    return source


def vector_cross(tape: Tape, name: str, first: Node, source: Node) -> Node:
    """A layer of the first DCN (Wang et al. 2017): x' = x0 (x . w) + b + x."""
    crossed = scale_rows(tape, first, project(tape, name, source))
    return add(tape, biased(tape, name, crossed), source)


def cross_network(tape: Tape, first: Node) -> Node:
    """DCN-V2 (Wang et al. 2021): x' = x0 * (x W + b) + x."""
    source = first
    for number in range(tape.spec.cross_layers):
        mixed = affine(tape, f"cross{number}", source, first.value.shape[1], gain=1.0)
        source = add(tape, multiply(tape, first, mixed), source)
    return source


@kernel
def _add_bias(source: np.ndarray, bias: np.ndarray, rectify: bool, target: np.ndarray) -> None:
    for row in range(len(source)):
        for column in range(source.shape[1]):
            value = source[row, column] + bias[0, column]
            target[row, column] = simd.rectified(value) if rectify else value


@kernel
def _bias_backward(
    gradient: np.ndarray, value: np.ndarray, rectify: bool, passed: np.ndarray, by_bias: np.ndarray
) -> None:
    for row in range(len(value)):
        for column in range(value.shape[1]):
            slope = gradient[row, column]
            slope = simd.if_zero(value[row, column], np.float32(0), slope) if rectify else slope
            passed[row, column] = slope
            by_bias[0, column] += slope
