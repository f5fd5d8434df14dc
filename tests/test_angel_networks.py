"""Jobs with a network file. tests/test_models.py holds the layers against their formulas."""

import json

import numpy as np
import pytest
from networks import EXAMPLES, FM, NETWORKS, PAIRS, VECTORS, WIDE, dense, layer, loss
from support import arrays_of, assert_same_model, click_lines, manifest_of

from shardfm.core.errors import OptionError

CLASSES = "com.tencent.angel.ml."
GRAPH_MODEL = CLASSES + "core.graphsubmit.GraphModel"
FEW = click_lines(60)


def conf(work, layers, **blocks):
    return {"angel.ml.conf": work.write(json.dumps({"layers": layers, **blocks}), ".json")}


def optimizers(model):
    return {table["name"]: table["optimizer"] for table in manifest_of(model)["tables"]}


@pytest.mark.parametrize("name", [*EXAMPLES, "dnn", "shared-table"])
def test_a_network_learns_and_then_scores_without_its_file(work, clicks, name):
    file = conf(work, NETWORKS[name])
    model = work.train(clicks, model=GRAPH_MODEL, epochs=6, servers=2, **file)
    unseen = work.write(click_lines(500, seed=1))
    with_file = work.scores(model, unseen, model=CLASSES + "core.graphsubmit.AngelModel", **file)
    file["angel.ml.conf"].unlink()
    np.testing.assert_array_equal(work.scores(model, unseen), with_file)
    assert work.evaluate(model, unseen)["auc"] > 0.75


@pytest.mark.parametrize("name", ["transfuncs", "shared-table"])
def test_two_epochs_over_grpc_equal_one_and_one_more_without_the_file(work, servers, name):
    file = conf(work, NETWORKS[name], default_optimizer={"type": "adam", "reg2": 0.1, "beta": 0.5})
    resumed = work.inctrain(work.train(FEW, **file), FEW)
    assert_same_model(work.train(FEW, epochs=2, addresses=servers(2), **file), resumed)


def test_a_relu_on_the_linear_term_alone_is_not_dead(work, clicks):
    file = conf(work, [WIDE | {"transfunc": "relu"}, loss("wide")])
    assert work.evaluate(work.train(clicks, epochs=3, **file), clicks)["auc"] > 0.7


def test_graphs_of_lr_and_fm_are_those_models(work, clicks):
    assert_same_model(work.train(clicks, **conf(work, FM)), work.train(clicks, rank=3))
    svm = work.train(clicks, **conf(work, [WIDE, loss("wide", "HingeLoss")]))
    assert_same_model(svm, work.train(clicks, model="lr", loss="hinge"))
    squashed = [WIDE | {"transfunc": "sigmoid"}, loss("wide", "CrossEntropyLoss")]
    assert_same_model(work.train(clicks, **conf(work, squashed)), work.train(clicks, model="lr"))


def test_the_loss_layer_sets_the_loss_and_its_constant(work):
    file = conf(work, [WIDE, loss("wide", {"type": "HuberLoss", "delta": 0.25})])
    saved = manifest_of(work.train(FEW, **file))["model"]
    assert (saved["name"], saved["loss"], saved["huber_delta"]) == ("lr", "huber", 0.25)
    assert manifest_of(work.train(FEW, loss="hinge", **file))["model"]["loss"] == "hinge"


@pytest.mark.parametrize(
    ("name", "example"),
    [
        ("DeepFM", "deepfm"),
        ("WideAndDeep", "widedeep"),
        ("NeuralFactorizationMachines", "nfm"),
        ("ProductNeuralNetwork", "pnn"),
    ],
)
def test_a_deep_class_wires_the_files_embedding_and_dense_layers(work, name, example):
    blocks = [item for item in NETWORKS[example] if item["type"] in ("Embedding", "FCLayer")]
    blocks[1] = blocks[1] | {"transfuncs": None}  # ReLU between the layers is the default.
    name = f"{CLASSES}classification.{name}"
    by_class = work.train(FEW, model=name, **conf(work, blocks))
    assert_same_model(by_class, work.train(FEW, **{"angel.ml.conf": EXAMPLES[example]}))
    assert len(work.scores(by_class, FEW, model=name)) == len(FEW)


def test_the_blocks_become_options_and_the_command_line_wins(work, capsys):
    data = {"format": "dummy", "indexrange": 9, "path": str(work.write(["1 0", "0 9"], ".txt"))}
    train = {"epoch": 3, "lr": 0.25, "decayclass": "WarmRestarts", "numupdateperepoch": 2}
    file = conf(work, FM, data=data, train=train | {"epcoh": 9}, model={"blockSize": 5})
    saved = manifest_of(work.train(None, epochs=None, rate=0.125, rank=5, **file))
    assert saved["progress"]["epochs"] == 3
    assert (saved["data"]["type"], saved["data"]["index_range"]) == ("dummy", 9)
    assert (saved["model"]["rank"], saved["tables"][0]["optimizer"]["rate"]) == (5, 0.125)
    assert saved["options"]["ml.opt.decay.class.name"] == "warmrestarts"
    assert saved["options"]["ml.num.update.per.epoch"] == "2"
    assert "blocksize in model; epcoh in train" in capsys.readouterr().err


def test_each_layer_has_its_own_optimizer_unless_an_option_says_otherwise(work):
    layers = [
        WIDE | {"optimizer": {"type": "FTRL", "alpha": 0.5, "beta": 2, "reg1": 0.25}},
        VECTORS,
        dense("inner", "vectors", 4, optimizer={"type": "adam", "gamma": 0.75, "lr": 0.002}),
        dense("outer", "inner", 1, optimizer="adadelta"),
        layer("sum", "SumPooling", "wide", "outer"),
        loss("sum"),
    ]
    default = {"type": "momentum", "momentum": 0.5, "reg2": 0.125}
    file = conf(work, layers, default_optimizer=default, train={"lr": 0.0625})
    own = optimizers(work.train(FEW, **file))
    assert list(own["linear"].values()) == ["ftrl", 0.5, 0.25, 0, 2, 0]
    assert list(own["embedding"].values()) == ["momentum", 0.0625, 0, 0.125, 0.5, 0]
    assert list(own["layer2"].values()) == ["adam", 0.002, 0, 0, 0.9, 0.75]
    assert (own["layer3"]["name"], own["bias"]["name"], own["bias"]["l1"]) == ("adagrad", "ftrl", 0)

    model = work.train(FEW, rate=0.03125, embedding="adam", l2=0.5, **file)
    told = optimizers(model)
    assert list(told["linear"].values()) == ["ftrl", 0.03125, 0.25, 0.5, 2, 0]
    assert list(told["embedding"].values()) == ["adam", 0.03125, 0, 0.5, 0.9, 0.95]
    assert told["layer2"] == own["layer2"]
    assert optimizers(work.inctrain(model, FEW)) == told


def test_a_network_can_start_from_an_fm(work):
    fm = work.train(FEW, rank=4, epochs=2)
    given = {"ml.pretrain.model.path": fm, "ml.freeze": "embedding"}
    ours = arrays_of(work.train(FEW, **conf(work, NETWORKS["nfm"]), **given))
    np.testing.assert_array_equal(ours["embedding.weights"], arrays_of(fm)["embedding.weights"])
    with pytest.raises(OptionError, match="one embedding layer"):
        work.train(FEW, **conf(work, NETWORKS["shared-table"]), **given)


def test_a_loaded_model_refuses_another_network(work):
    model = work.train(FEW, **conf(work, NETWORKS["widedeep"]))
    with pytest.raises(OptionError, match="differs at layer"):
        work.predict(model, FEW, **conf(work, NETWORKS["deepfm"]))
    with pytest.raises(OptionError, match="differs at layer 'vectors'"):
        work.inctrain(model, FEW, rank=5)
    with pytest.raises(OptionError, match=r"needs angel\.ml\.conf"):
        work.train(FEW, model=GRAPH_MODEL)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_files_encoding_order_and_spelling_change_nothing(work, encoding):
    by_name = {item["name"]: {k.upper(): v for k, v in item.items()} for item in FM[::-1]}
    text = json.dumps({"layers": by_name}, indent=1).replace("\n", "\r\n").replace("3", '"3"')
    model = work.train(FEW, **{"angel.ml.conf": work.write(text.encode(encoding), ".json")})
    assert_same_model(model, work.train(FEW, **conf(work, FM)))


_MIXED = [
    layer("regions", "SimpleInputLayer", outputdim=4, transfunc="softmax"),
    layer("experts", "SimpleInputLayer", outputdim=4, transfunc="sigmoid"),
    layer("mix", "DotPooling", "regions", "experts"),
    loss("mix", "CrossEntropyLoss"),
]
_TILED = layer("tiled", "BiInteractionCrossTiled", "vectors")
_DOUBLING = [layer(f"c{n + 1}", "ConcatLayer", f"c{n}", f"c{n}") for n in range(60)]
_BAD = {
    "line 2, column": '{"layers":\n[,]}',
    "nested too deeply": "[" * 100_000,
    "larger than the limit": " " * 2**20 + "{}",
    "cannot be read": b'{"a": "\xff"}',
    "expected an object": "[]",
    "layers must be a list": "{}",
    "train, lr: ml.learn.rate=NaN: expected": '{"train": {"lr": NaN}}',
    "train: epoch must be one number": '{"train": {"epoch": [1]}}',
    "item 2 of layers: name is missing": [WIDE, {"type": "embedding"}],
    "layer 'a': type is 'conv': expected one of": [layer("a", "conv")],
    "layer 'wide': two layers": [WIDE, WIDE],
    "layer 'vectors': numfactors is '0'": [VECTORS | {"numfactors": 0}],
    "layer 'wide', optimizer: type is 'newton'": [WIDE | {"optimizer": "newton"}],
    "layer 'a': it has 2 outputdims, but 1": [dense("a", "b", 2, 1, transfuncs=["relu"])],
    "layer 'a': it takes 2 input layer.s., not 1": [layer("a", "CrossLayer", "b")],
    "layer 'a': the network is past the limit of 100": [dense("a", "b", *[1] * 101)],
    "one layer of type simplelosslayer, not 0": [WIDE],
    "layer 'loss': its input 'wid' is no layer": [WIDE, loss("wid")],
    "cycle: 'a' reads 'b' reads 'a'": [dense("a", "b", 1), dense("b", "a", 1), loss("a")],
    "layer 'vectors': its output never reaches": [WIDE, VECTORS, loss("wide")],
    "layer 'pairs': it takes an embedding": [WIDE | {"name": "vectors"}, PAIRS, loss("pairs")],
    "layer 'a': it takes no pairs until": [VECTORS, _TILED, dense("a", "tiled", 1), loss("a")],
    "layer 'vectors': the loss takes one output, not 15": [VECTORS, loss("vectors")],
    r"layer 'a': its inputs must be equally wide, but are \[1, 15\]": [
        *[WIDE, VECTORS, layer("a", "SumPooling", "wide", "vectors"), loss("a")]
    ],
    "layer 'c21': 2,097,152 outputs are past": [WIDE | {"name": "c0"}, *_DOUBLING, loss("c60")],
    "layers 'vectors' and 'b' share the embedding table": [
        *[VECTORS, VECTORS | {"name": "b", "optimizer": "sgd"}],
        *[layer("a", "DotPooling", "vectors", "b"), loss("a")],
    ],
    "layer 'wide': crossentropyloss needs": [WIDE, loss("wide", "crossentropyloss")],
    "softmax regression is not supported": [WIDE, loss("wide", "softmaxloss")],
    "layer 'mix': mixed logistic regression is not supported": _MIXED,
}


@pytest.mark.parametrize("message", _BAD)
def test_a_bad_file_is_named_with_its_line_or_layer(work, message):
    content = _BAD[message]
    file = work.write(
        json.dumps({"layers": content}) if type(content) is list else content, ".json"
    )
    with pytest.raises(OptionError, match=f"^{file}: .*{message}"):
        work.train(FEW, **{"angel.ml.conf": file})
    assert not any(work.folder.glob("model*"))


def test_any_damage_to_a_file_gives_a_model_or_one_clear_error(work):
    random, data, trained = np.random.default_rng(0), work.write(FEW), 0
    junk = [
        None,
        [],
        {},
        "",
        -1,
        2,
        1.5,
        True,
        "wide",
        "tiled",
        "vectors",
        ["pairs"],
        [[1]],
        {"a": 1},
    ]
    for _ in range(150):
        layers = [dict(item) for item in NETWORKS["shared-table"]]
        item = layers[random.integers(len(layers))]
        item[random.choice([*item, "transfunc", "optimizer"])] = junk[random.integers(len(junk))]
        try:
            trained += work.train(data, workers=1, servers=1, **conf(work, layers)).exists()
        except OptionError as error:
            assert ".json: " in str(error)
    assert 0 < trained < 150
