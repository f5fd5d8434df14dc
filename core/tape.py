"""One pass of a batch through a model, recorded so that gradients can flow back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import Struct

from shardfm.core.batch import Batch, make_batch
from shardfm.core.memory import zeroed_rows
from shardfm.core.rows import Rows
from shardfm.core.specs import DENSE, ModelSpec
from shardfm.core.store import Weights

# Takes the gradient of a layer's output and gives those of its inputs.
Backward = Callable[[np.ndarray], Sequence[np.ndarray] | None]


@dataclass
class Node:
    """A layer's output."""

    value: np.ndarray
    backward: Backward
    inputs: tuple[Node, ...]
    gradient: np.ndarray | None = None


class Shape(Struct, frozen=True):
    """What a layer asks of a table."""

    width: int
    dense_rows: int = 0
    part: str = DENSE
    first_mean: float = 0.0
    first_deviation: float = 0.0
    penalised: bool = True


@dataclass
class Whole:
    """A batch that passes in pieces, and what those share."""

    batch: Batch
    pieces_left: int = 1  # to go backward
    made: dict[str, Any] = field(default_factory=dict)
    unfinished: dict[str, Callable[[Any], None]] = field(default_factory=dict)

    def finish(self) -> None:
        while self.unfinished:
            name, finish = self.unfinished.popitem()
            finish(self.made.pop(name))


class Tape:
    def __init__(
        self,
        spec: ModelSpec,
        batch: Batch,
        weights: Weights,
        stream: Sequence[int] = (),
        whole: Whole | None = None,
    ) -> None:
        """`stream` seeds a training pass's random draws. Without it the pass only scores."""
        self.spec = spec
        self.batch = batch
        self.whole = whole or Whole(batch)
        self.training = bool(stream)
        self._stream = stream
        self._weights = weights
        self._gradients: Weights = {}
        self._nodes: list[Node] = []

    def dropout_mask(self, shape: tuple[int, ...], rate: float) -> np.ndarray:
        """0 with probability `rate`, else what keeps the mean at 1. Each layer has its own."""
        size, dropped = math.prod(shape), min(round(rate * 2**16), 2**16 - 1)
        words = np.random.SFC64([*self._stream, len(self._nodes)]).random_raw(size // 4 + 1)
        kept = words.view(np.uint16)[:size].reshape(shape) >= dropped
        return kept * np.float32(2**16 / (2**16 - dropped))

    def table(self, name: str, shape: Shape) -> np.ndarray:
        """The weights that a layer works with. Asking for them is what declares the table."""
        return self._weights[name]

    def gradient(self, name: str) -> np.ndarray:
        """The array that layers add a table's gradient to."""
        if name not in self._gradients:
            self._gradients[name] = zeroed_rows(*self._weights[name].shape)
        return self._gradients[name]

    def shared[T](
        self, name: str, make: Callable[[], T], finish: Callable[[T], None] | None = None
    ) -> T:
        """What is made once for all pieces. `finish` gets it when the last has gone backward."""
        if name not in self.whole.made:
            self.whole.made[name] = make()
            if finish:
                self.whole.unfinished[name] = finish
        return self.whole.made[name]

    def record(self, value: np.ndarray, backward: Backward, *inputs: Node) -> Node:
        self._nodes.append(Node(value, backward, inputs))
        return self._nodes[-1]

    def backward(self, score_gradient: np.ndarray, gradients: Weights) -> None:
        """Add to every table's gradient, given that of the last layer's output."""
        self._gradients = gradients
        self._nodes[-1].gradient = score_gradient
        while self._nodes:  # Popping frees each output at once, and breaks the reference cycle.
            node = self._nodes.pop()
            assert node.gradient is not None, "a layer's output is unused"
            for source, part in zip(node.inputs, node.backward(node.gradient) or (), strict=True):
                source.gradient = part if source.gradient is None else source.gradient + part
        self.whole.pieces_left -= 1
        if not self.whole.pieces_left:
            self.whole.finish()

    def discard(self) -> None:
        self._nodes.clear()


class Rehearsal(Tape):
    """A pass over no rows, which notes the tables that layers ask for."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, make_batch(Rows.empty()), {})
        self.shapes: dict[str, Shape] = {}

    def table(self, name: str, shape: Shape) -> np.ndarray:
        self.shapes[name] = shape
        return np.zeros((shape.dense_rows, shape.width), np.float32)
