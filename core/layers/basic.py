"""Layers that do not look at a row's features."""

import itertools

import numpy as np

from shardfm.core.losses import sigmoid as _sigmoid
from shardfm.core.specs import BIAS
from shardfm.core.tape import Node, Shape, Tape


def bias(tape: Tape) -> Node:
    weight = tape.table(BIAS, Shape(1, dense_rows=1, part=BIAS, penalised=False))

    def backward(gradient: np.ndarray) -> None:
        tape.gradient(BIAS)[0] += gradient.sum()

    return tape.record(weight[0].repeat(len(tape.batch)), backward)


def add(tape: Tape, first: Node, *others: Node) -> Node:
    value = sum((node.value for node in others), first.value)
    return tape.record(value, lambda gradient: [gradient] * (1 + len(others)), first, *others)


def multiply(tape: Tape, left: Node, right: Node) -> Node:
    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        return [gradient * right.value, gradient * left.value]

    return tape.record(left.value * right.value, backward, left, right)


def scale_rows(tape: Tape, source: Node, factors: Node) -> Node:
    """Each row times its own number."""
    column = factors.value[:, None]

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        return [gradient * column, np.einsum("ij,ij->i", gradient, source.value)]

    return tape.record(source.value * column, backward, source, factors)


def reshape(tape: Tape, source: Node, *row_shape: int) -> Node:
    """The gradient that it passes back is contiguous, as kernels need."""

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        return [np.ascontiguousarray(gradient).reshape(source.value.shape)]

    return tape.record(source.value.reshape(len(source.value), *row_shape), backward, source)


def total(tape: Tape, source: Node) -> Node:
    """The sum of each row."""
    width = source.value.shape[1]

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        return [np.repeat(gradient[:, None], width, axis=1)]

    return tape.record(source.value @ np.ones(width, np.float32), backward, source)


def join(tape: Tape, *sources: Node) -> Node:
    """Rows side by side."""
    if len(sources) == 1:
        return sources[0]
    ends = list(itertools.accumulate(source.value.shape[1] for source in sources))
    value = np.concatenate([source.value for source in sources], axis=1)
    return tape.record(value, lambda gradient: np.split(gradient, ends[:-1], axis=1), *sources)


def relu(tape: Tape, source: Node) -> Node:
    value = np.maximum(source.value, np.float32(0))
    return tape.record(value, lambda gradient: [gradient * (value > 0)], source)


def sigmoid(tape: Tape, source: Node) -> Node:
    value = _sigmoid(source.value)
    return tape.record(value, lambda gradient: [gradient * value * (1 - value)], source)


def tanh(tape: Tape, source: Node) -> Node:
    value = np.tanh(source.value)
    return tape.record(value, lambda gradient: [gradient * (1 - value * value)], source)


def softmax(tape: Tape, source: Node) -> Node:
    value = np.exp(source.value - source.value.max(axis=1, keepdims=True))
    value /= value.sum(axis=1, keepdims=True)

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        return [value * (gradient - (gradient * value).sum(axis=1, keepdims=True))]

    return tape.record(value, backward, source)


def dropout(tape: Tape, source: Node, rate: float) -> Node:
    if not (tape.training and rate):
        return source
    mask = tape.dropout_mask(source.value.shape, rate)
    return tape.record(source.value * mask, lambda gradient: [gradient * mask], source)
