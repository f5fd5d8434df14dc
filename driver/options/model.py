"""Options for the model and its loss."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from shardfm.driver.options import angel, kinds
from shardfm.driver.options.entry import also, option
from shardfm.driver.options.kinds import choice, flag, whole

if TYPE_CHECKING:
    from shardfm.core.specs import Layer

MODELS = (
    *("lr", "poly2", "fm", "ffm", "hofm", "deepfm", "widedeep"),
    *("nfm", "afm", "deepcross", "pnn", "dcn", "xdeepfm"),
)
LOSSES = ("logistic", "squared", "hinge", "huber", "bpr", "margin")


def _model(name: str) -> str:
    short = angel.short_name(name)
    return short if short in angel.CLASSES else choice(*MODELS)(name)


def _runner(name: str) -> str:
    return choice(*angel.RUNNERS)(angel.short_name(name))


def _widths_of_params(text: str) -> tuple[int, ...]:
    """Angel 3.0's `100:relu:adam|1:identity:adam`. Its last layer is our projection."""
    *hidden, last = ([*layer.strip().lower().split(":"), ""] for layer in text.split("|"))
    if last[0] != "1" or last[1] not in ("", "identity") or {h[1] for h in hidden} - {"", "relu"}:
        raise ValueError("ReLU layers and then 1:identity; angel.ml.conf takes any others")
    return tuple(whole(1, 16_384)(layer[0]) for layer in hidden)


# fmt: off
@dataclass(frozen=True)
class ModelOptions:
    model: str | None = option("ml.model.class.name", _model, None,
        f"{', '.join(MODELS)}, or Angel's class name", otherwise="fm", common=True)
    network_file: str | None = option("angel.ml.conf", kinds.text, None,
        "a network in Angel's JSON; other options win over its settings")
    runner: str | None = option("angel.app.submit.class", _runner, None,
        "Angel's runner class; those of Angel 1.x name the model")
    rank: int | None = option("ml.fm.rank", whole(1, 4096), None,
        "the length of an embedding", otherwise="8; 4 for ffm", common=True)
    hidden: tuple[int, ...] | None = option("ml.fclayer.dims", kinds.several(whole(1, 16_384)),
        None, "the widths of the dense layers, as in 400,400,400, or none",
        otherwise="128,64; 64 for nfm and deepcross", common=True,
        aliases={"ml.fclayer.params": _widths_of_params})
    batch_norm: bool | None = option("ml.fclayer.batch.norm", flag, None,
        "batch norm in each dense layer, and on nfm's pooled vector", otherwise="false")
    dropout: float | None = option("ml.fclayer.dropout", kinds.fraction, None,
        "the share of each dense layer's outputs that training drops", otherwise="0")
    pair_dropout: float | None = option("ml.fm.dropout", kinds.fraction, None,
        "the same for the pooled pair vector of fm, hofm, deepfm, nfm and afm", otherwise="0")
    attention: int | None = option("ml.afm.attention.size", whole(1, 4096), None,
        "the width of afm's attention network", otherwise="8")
    cross_layers: int | None = option("ml.dcn.cross.layers", whole(1, 64), None,
        "the depth of dcn's cross network", otherwise="2")
    cin: tuple[int, ...] | None = option("ml.xdeepfm.cin.dims",
        kinds.several(whole(1, 1024), or_none=False), None,
        "the feature maps in each of xdeepfm's interaction layers", otherwise="16,16")
    loss: str | None = option("ml.loss", choice(*LOSSES), None,
        ", ".join(LOSSES), otherwise="logistic", common=True)
    huber_delta: float | None = option("ml.loss.huber.delta", kinds.positive, None,
        "the error at which the Huber loss turns linear", otherwise="1",
        aliases=also("ml.robustregression.loss.delta", "ml.lossfunction.huber.delta"))
    margin: float | None = option("ml.loss.margin", kinds.positive, None,
        "the lead over a negative that the margin loss asks of a positive", otherwise="1")
    clip: tuple[float, ...] | None = option("ml.predict.clip", kinds.interval, None,
        "the lowest and highest prediction of a regression, as in -1,1",
        otherwise="the model's, else none")
    classification: bool | None = option("ml.model.is.classification", flag, None,
        "false makes squared the default loss")
    classes: int = option("ml.num.class", whole(2, 2), 2, "only 2 is supported")
    min_count: int | None = option("ml.embedding.min.count", whole(1, 2**31), None,
        "sightings before a key gets its embedding",
        otherwise="one for each 100,000 rows, from 1 to 10; 10 for ffm")
    init_deviation: float | None = option("ml.embedding.init.stddev", kinds.positive, None,
        "the spread of an embedding's first values", aliases=also("ml.fm.v.stddev"),
        otherwise="0.01; less for rows of over 64 features, and for labels with a spread under 0.1")

    layers: tuple[Layer, ...] = ()  # those of the network file, once the job has read it
    remarks: tuple[str, ...] = ()  # on Angel's values that have a stand-in here
# fmt: on
