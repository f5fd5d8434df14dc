"""Which model the options ask for: each one's settings, and their defaults."""

import dataclasses
from typing import Any

from msgspec.structs import replace

from shardfm.core import network
from shardfm.core.errors import OptionError
from shardfm.core.losses import LOSSES
from shardfm.core.modelfile.manifest import Manifest
from shardfm.core.models import table_shapes
from shardfm.core.specs import DENSE, EMBEDDING, NETWORK, ModelSpec
from shardfm.driver.model import network as network_choice
from shardfm.driver.options import angel
from shardfm.driver.options.table import TABLE, Options

_PAIRS = {"rank": 8, "pair_dropout": 0.0}
_DENSE = {"rank": 8, "hidden": (128, 64), "batch_norm": False, "dropout": 0.0}

# The settings that each model or loss reads, by their name in both `Options` and `ModelSpec`.
_SETTINGS: dict[str, dict[str, Any]] = {
    "lr": {},
    "poly2": {},
    "fm": _PAIRS,
    "ffm": {"rank": 4},
    "hofm": _PAIRS,
    "deepfm": _DENSE | _PAIRS,
    "widedeep": _DENSE,
    "nfm": _DENSE | _PAIRS | {"hidden": (64,)},
    "afm": _PAIRS | {"attention": 8},
    "deepcross": _DENSE | {"hidden": (64,)},
    "pnn": _DENSE,
    "dcn": _DENSE | {"cross_layers": 2},
    "xdeepfm": _DENSE | {"cin": (16, 16)},
    NETWORK: {},
    "squared": {"clip": ()},
    "huber": {"clip": (), "huber_delta": 1.0},
    "margin": {"margin": 1.0},
}
_NEED_FIELDS = ("ffm", "deepfm", "widedeep", "deepcross", "pnn", "dcn", "xdeepfm")


def _settings(name: str, loss: str) -> dict[str, Any]:
    return _SETTINGS[name] | _SETTINGS.get(loss, {})


def needs_fields(spec: ModelSpec) -> bool:
    return spec.name in _NEED_FIELDS or network.needs_fields(spec.layers)


def has_dense_layers(spec: ModelSpec) -> bool:
    return "hidden" in _SETTINGS[spec.name]


def as_options(spec: ModelSpec) -> dict[str, Any]:
    settings = {name: getattr(spec, name) for name in _settings(spec.name, spec.loss)}
    return {"model": spec.name, "loss": spec.loss, **settings}


def named_model(options: Options) -> tuple[str | None, str | None]:
    """The model that the class or runner names, and the loss that it implies."""
    named = options.model or angel.RUNNERS.get(options.runner or "")
    return angel.CLASSES.get(named or "", (named, None))


def chosen_loss(options: Options, otherwise: str) -> str:
    regression = options.classification is False and LOSSES[otherwise].classifies
    return options.loss or named_model(options)[1] or ("squared" if regression else otherwise)


def _name(options: Options, base: ModelSpec | None) -> str:
    if options.layers:
        return network_choice.name_of(options.layers)
    name = named_model(options)[0]
    if base is None:
        if name == NETWORK:
            raise OptionError("this ml.model.class.name needs angel.ml.conf, a file with `layers`")
        return name or "fm"
    wired_by_class = base.name == NETWORK and name in network_choice.WIRED_BY_CLASS
    return base.name if name is None or name == NETWORK or wired_by_class else name


def model_spec(options: Options, start: Manifest | None) -> ModelSpec:
    """What the options leave open comes from the model that the job starts from, if any."""
    base = start.model if start else ModelSpec("fm")
    name, loss = _name(options, base if start else None), chosen_loss(options, base.loss)
    if options.classification not in (None, LOSSES[loss].classifies):
        raise OptionError(f"ml.model.is.classification contradicts the {loss} loss")
    if LOSSES[loss].classifies and options.clip:
        raise OptionError(f"ml.predict.clip is for regression, not for the {loss} loss")
    if not LOSSES[loss].classifies and options.stop_metric != "loss":
        raise OptionError(f"the {loss} loss has no {options.stop_metric}: see ml.early.stop.metric")
    known = as_options(base) if start else {}
    settings = {
        key: known.get(key, default) if getattr(options, key) is None else getattr(options, key)
        for key, default in _settings(name, loss).items()
    }
    spec = ModelSpec(name, loss, fields=base.fields, numeric=base.numeric, **settings)
    if layers := options.layers or (base.layers if name == base.name else ()):
        spec = network_choice.with_layers(options, replace(spec, hidden=base.hidden), layers)
    if start:
        _check_follows(spec, base)
        _check_fields(options, start)
    return spec


def field_starts(options: Options, index_offset: int) -> tuple[int, ...]:
    return tuple(min(max(id_ + index_offset, 0), 2**64 - 1) for id_ in options.field_starts)


def _check_fields(options: Options, start: Manifest) -> None:
    if not (count := start.model.fields):
        return
    if max(options.fields or 0, 0) not in (0, count):
        raise OptionError(f"ml.fm.field.num is {options.fields}, but the loaded model has {count}")
    offset = start.data.index_offset if options.index_offset is None else options.index_offset
    if field_starts(options, offset) not in ((), start.data.field_starts):
        raise OptionError("ml.data.field.first.ids differs from the model's")


def _check_follows(spec: ModelSpec, base: ModelSpec) -> None:
    if spec.name != base.name:
        raise OptionError(
            f"the loaded model is {base.name}, but ml.model.class.name asks for {spec.name}. "
            "To start another model from an fm, give it as ml.pretrain.model.path"
        )
    if spec.name == NETWORK:
        network_choice.check_same(spec.layers, base.layers)
    for name in _SETTINGS[spec.name]:
        if table_shapes(replace(base, **{name: getattr(spec, name)})) != table_shapes(base):
            raise OptionError(
                f"the loaded model is {base.name} with {name} {getattr(base, name)}, "
                f"but {TABLE[name].key} asks for {getattr(spec, name)}"
            )
    _check_labels(spec, base)


def _check_labels(spec: ModelSpec, base: ModelSpec) -> None:
    if LOSSES[spec.loss].classifies != LOSSES[base.loss].classifies:
        raise OptionError(
            f"the loaded model has the {base.loss} loss, which {spec.loss} cannot follow"
        )


def pretrained_spec(options: Options, fm: Manifest) -> ModelSpec:
    """A new model, which takes the FM's rank and, unless told otherwise, its loss."""
    base = fm.model
    if base.name != "fm":
        raise OptionError(f"ml.pretrain.model.path must hold an fm, but holds {base.name}")
    if options.rank not in (None, base.rank):
        raise OptionError(f"the fm has rank {base.rank}, but ml.fm.rank asks for {options.rank}")
    filled = dataclasses.replace(options, rank=base.rank, loss=options.loss or base.loss)
    spec = model_spec(filled, None)
    if spec.name == NETWORK:
        network_choice.check_takes_fm(spec.layers)
    elif "rank" not in _SETTINGS[spec.name]:
        raise OptionError(f"{spec.name} has no embeddings for ml.pretrain.model.path to start")
    _check_labels(spec, base)
    return spec


def fm_copies(spec: ModelSpec) -> int:
    """How many of a key's vectors start as the FM's. With all of them, an FFM equals that FM."""
    return spec.fields if spec.name == "ffm" else 1


def unused_options(options: Options, spec: ModelSpec) -> list[str]:
    """The keys that were given and that only other models or losses read."""
    used, parts = set(_settings(spec.name, spec.loss)), set(network.parts(spec.layers))
    used |= {"rank"} if EMBEDDING in parts else set()
    applies = {name: name in used for settings in _SETTINGS.values() for name in settings}
    applies |= dict.fromkeys(("fields", "field_starts"), needs_fields(spec))
    dense = has_dense_layers(spec) or bool(spec.attention) or DENSE in parts
    applies |= dict.fromkeys(("dense_optimizer", "dense_rate", "dense_l2"), dense)
    applies |= {"attention_l2": bool(spec.attention), "weight_decay": "rank" in used}
    return [TABLE[name].key for name, yes in applies.items() if name in options.given and not yes]


def check_groups(options: Options, spec: ModelSpec, grouped: bool, path_option: str) -> None:
    judged_by_group = options.stop_metric == "gauc" and options.action != "evaluate"
    if not grouped and (LOSSES[spec.loss].ranks or judged_by_group):
        who = f"the {spec.loss} loss" if LOSSES[spec.loss].ranks else "ml.early.stop.metric=gauc"
        raise OptionError(
            f"{who} needs groups in {TABLE[path_option].key}: give sparse text `qid:` tokens, "
            "or a table ml.data.group.col or ml.data.negative.col"
        )
