"""Typed descriptions of a model and its tables. They are saved in the manifest."""

from msgspec import Struct

LINEAR, EMBEDDING, BIAS = "linear", "embedding", "bias"
# Those three tables are each a part of a model. Every other table belongs to one of these.
DENSE, ATTENTION, STATISTICS = "dense", "attention", "statistics"
NETWORK = "network"  # the name of a model that is only its `layers`


class OptimizerChoice(Struct, frozen=True, omit_defaults=True):
    """What a layer asks of its `OptimizerSpec`. The job's options decide the rest."""

    name: str | None = None
    rate: float | None = None
    l1: float | None = None
    l2: float | None = None
    beta: float | None = None
    gamma: float | None = None


class Layer(Struct, frozen=True, omit_defaults=True):
    """One step of a network. It comes after its inputs, and the last gives the score."""

    name: str
    kind: str  # Angel's layer type, in lower case
    inputs: tuple[int, ...] = ()  # by their place among the layers
    width: int = 0  # of its weights' output, where no input decides that
    activation: str = "identity"
    dropout: float = 0.0
    optimizer: OptimizerChoice = OptimizerChoice()


class ModelSpec(Struct, frozen=True):
    """A setting that the model or its loss does not read keeps the default given here."""

    name: str
    loss: str = "logistic"
    rank: int = 8
    fields: int = 0  # Entries of later fields reach the linear term only.
    numeric: tuple[int, ...] = ()  # the keys whose values also enter the dense layers as they are
    hidden: tuple[int, ...] = ()  # the widths of the dense layers
    batch_norm: bool = False
    dropout: float = 0.0  # after each dense layer
    pair_dropout: float = 0.0  # on the pooled pair vector
    attention: int = 0  # the width of AFM's attention network
    cross_layers: int = 0  # DCN's
    cin: tuple[int, ...] = ()  # the feature maps in each of xDeepFM's interaction layers
    huber_delta: float = 1.0
    margin: float = 1.0
    clip: tuple[float, ...] = ()  # the lowest and highest prediction, if any
    # From a network file. A network's `rank` is that of all its keyed layers side by side, and
    # its `hidden` and `attention` are the widths that its layers make for a row and for a pair.
    layers: tuple[Layer, ...] = ()


class OptimizerSpec(Struct, frozen=True):
    name: str
    rate: float
    l1: float = 0.0
    l2: float = 0.0
    beta: float = 0.0  # momentum's and Adam's first decay; FTRL's and AdaGrad's smoothing
    gamma: float = 0.0  # Adam's second decay


class TableSpec(Struct, frozen=True):
    """Rows of `width` weights: one for each key, or a fixed number of `dense_rows`."""

    name: str
    width: int
    optimizer: OptimizerSpec
    dense_rows: int = 0
    first_mean: float = 0.0
    first_deviation: float = 0.0
    frozen: bool = False
    decay: float = 0.0  # Each step at the full rate scales every embedding by exp(-decay).
