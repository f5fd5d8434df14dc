import pytest
from support import flags, job, manifest_of

from shardfm.core.errors import OptionError
from shardfm.core.features.labels import TRANSFORMS
from shardfm.core.features.spec import TABLE_TYPES
from shardfm.core.losses import LOSSES
from shardfm.core.models import MODELS
from shardfm.driver import cli
from shardfm.driver.job import run_job
from shardfm.driver.options import angel, data, model, table, training
from shardfm.driver.options.parsing import from_arguments
from shardfm.ps.optimizers import OPTIMIZERS


@pytest.mark.parametrize(
    "arguments",
    [
        "-Dml.fm.rank=5",
        "-D ml.fm.rank=5",
        "--ml.fm.rank 5",
        "--ml.fm.rank=5",
        "jar a.jar ml.fm.rank:5",
    ],
)
def test_every_spelling_is_read_and_the_last_wins(arguments):
    assert from_arguments(["-Dml.fm.rank=9", *arguments.split()]).rank == 5


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff# mine\r\nml.fm.rank = 5\r\n\r\n-Dml.seed=1\r\n",
        "<configuration><property><name>ml.fm.rank</name><value>5</value></property>"
        "<property><name>ml.seed</name><value>1</value></property></configuration>",
    ],
)
def test_the_command_line_wins_over_an_options_file(work, content):
    options = from_arguments(["-Dml.seed=2", "--options", str(work.write(content, ".conf"))])
    assert (options.rank, options.seed) == (5, 2)


def test_a_fault_in_an_options_file_has_its_line(work):
    with pytest.raises(OptionError, match=r"line 2.*ml\.fm\.rank"):
        from_arguments(["--options", str(work.write(["ml.seed=1", "ml.fm.rnak=5"], ".conf"))])


def test_a_misspelt_key_fails_before_anything_starts(work, clicks):
    with pytest.raises(OptionError, match=r"ml\.lern\.rate.*Did you mean ml\.learn\.rate"):
        cli.run(["train", *flags(train=clicks), "-Dml.lern.rate=0.1"])
    assert not any(work.folder.iterdir())


@pytest.mark.parametrize(
    "pair",
    [
        "ml.learn.rate=0",
        "ml.learn.rate=nan",
        "ml.learn.rate=fast",
        "ml.reg.l2=-1",
        "ml.fm.rank=0",
        "ml.fm.rank=2.5",
        "ml.epoch.num=0",
        "ml.data.validate.ratio=1",
        "ml.data.negative.sample.rate=0",
        "ml.model.class.name=forest",
        "ml.inputlayer.optimizer=newton",
        "angel.output.path.deleteonexist=maybe",
        "angel.save.model.path=",
    ],
)
def test_a_bad_value_is_shown_with_what_was_expected(pair):
    with pytest.raises(OptionError) as caught:
        from_arguments([f"-D{pair}"])
    assert f"{pair}: expected" in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "angel.train.data.path"),
        ("inctrain -Dangel.train.data.path=x", "angel.load.model.path"),
        ("predict", "angel.predict.data.path"),
        ("evaluate", "angel.validate.data.path"),
        ("train -Daction.type=predict", "contradicts"),
        ("train --ml.fm.rank", "needs a value"),
        ("train rows.libsvm", "-Dkey=value"),
        ("trian", "unknown command"),
        ("server --port 70000", "--port"),
    ],
)
def test_an_incomplete_command_says_what_it_lacks(arguments, message):
    with pytest.raises(OptionError, match=message):
        cli.run(arguments.split())


def test_local_mode_contradicts_a_spark_master(clicks):
    with pytest.raises(OptionError, match="contradicts"):
        job("train", train=clicks, master="local[2]", **{"angel.deploy.mode": "LOCAL"})


def test_an_angel_command_runs_and_names_its_unused_keys_once(work, clicks, capsys):
    unused = {"angel.am.java.opts": "-Xmx1g", "mapreduce.job.queuename": "q", "ml.fm.field.num": 5}
    used = {
        "action.type": "train",
        "angel.app.submit.class": "com.tencent.angel.ml.core.graphsubmit.GraphRunner",
        "ml.model.class.name": "com.tencent.angel.ml.classification.FactorizationMachines",
        "ml.feature.index.range": "200+1",
        "ml.sparseinputlayer.optimizer": "FTRL",
        "angel.worker.task.number": 2,
        "angel.ps.memory.mb": 512,
    }
    cli.run(["submit", *flags(train=clicks, save="model", epochs=2, workers=3, **used, **unused)])
    said, saved = capsys.readouterr().err, manifest_of(work.folder / "model")
    assert [said.count(key) for key in unused] == [1, 1, 1]
    assert "6 worker(s)" in said
    assert (saved["model"]["name"], saved["data"]["index_range"]) == ("fm", 201)
    assert saved["options"]["ml.inputlayer.optimizer"] == "ftrl"
    assert saved["options"]["angel.ps.memory.gb"] == "0.5"


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("LogisticRegression", "logistic"),
        ("SupportVectorMachine", "hinge"),
        ("LinearRegression", "squared"),
    ],
)
def test_an_angel_class_implies_its_loss(work, name, loss):
    model = work.train(["1 1:1", "0 2:1"], model=f"com.tencent.angel.ml.{name}")
    saved = manifest_of(model)["model"]
    assert (saved["name"], saved["loss"]) == ("lr", loss)


@pytest.mark.parametrize(
    ("pair", "reason"),
    [
        ("ml.model.class.name=com.tencent.angel.ml.classification.SoftmaxRegression", "softmax"),
        ("ml.model.class.name=com.tencent.angel.ml.classification.MixedLogisticRegression", "mix"),
        ("angel.app.submit.class=com.tencent.angel.ml.classification.mlr.MLRRunner", "mixed"),
    ],
)
def test_softmax_and_mixed_lr_are_refused_by_name(pair, reason):
    with pytest.raises(OptionError, match=f"{pair.rpartition('.')[2]}: {reason}.* not supported"):
        from_arguments([f"-D{pair}", "-Dml.num.class=7"])


def test_adadelta_and_the_posneg_ratio_are_answered(work, clicks, capsys):
    model = work.train(clicks, linear="AdaDelta", **{"ml.data.posneg.ratio": 0.5})
    said = capsys.readouterr().err
    assert "AdaGrad takes its place" in said
    assert "ml.data.negative.sample.rate" in said
    assert manifest_of(model)["options"]["ml.inputlayer.optimizer"] == "adagrad"
    assert from_arguments(["-Dml.data.posneg.ratio=-1"]).remarks == ()


def test_angels_string_of_dense_layers_gives_their_widths():
    assert from_arguments(["-Dml.fclayer.params=30:relu:adam|20|1:identity"]).hidden == (30, 20)
    with pytest.raises(OptionError, match="expected ReLU layers"):
        from_arguments(["-Dml.fclayer.params=30:tanh|1"])


@pytest.mark.parametrize(
    "pairs",
    [
        "angel.app.submit.class=com.tencent.angel.ml.classification.lr.LRRunner ml.lr.reg.l2=0 "
        "ml.num.update.per.epoch=4 ml.learn.decay=0.1 angel.worker.task.number=2",
        "angel.app.submit.class=com.tencent.angel.ml.factorizationmachines.FMRunner "
        "ml.feature.num=200 ml.fm.reg.l2.v=0.1 ml.fm.learn.type=c angel.worker.cpu.vcores=2",
        "ml.model.class.name=com.tencent.angel.ml.regression.LinearRegression "
        "ml.data.is.classification=false ml.model.is.classification=false ml.worker.thread.num=4 "
        "ml.model.type=T_FLOAT_DENSE angel.worker.memory.mb=700",
        "ml.model.class.name=com.tencent.angel.ml.classification.DeepFM queue=ads "
        "angel.task.memorystorage.max.gb=3 angel.task.data.storage.level=MEMORY_DISK",
        "angel.deploy.mode=LOCAL angel.kubernetes.master=k8s://cluster.invalid "
        "angel.kubernetes.namespace=ads angel.kubernetes.container.image=ours:1 "
        "angel.kubernetes.executor.volumes.hostPath.a.mount.path=/a angel.am.memory.gb=1",
        "ml.data.label.trans.class=PosNegTrans ml.data.label.trans.threshold=0.5 "
        "angel.worker.env=A=b angel.ps.log.level=WARN angel.psagent.cache.sync.timeinterval.ms=9 "
        "ml.optimizer.json.provider=a.B angel.job.dir=hdfs://a/b angel.staging.dir=hdfs://a/c",
    ],
)
def test_the_spellings_of_angels_pages_train(clicks, pairs):
    given = [f"-D{pair}" for pair in pairs.split()]
    options = from_arguments([*given, *flags(train=clicks, epochs=2, workers=2)])
    assert run_job(options)["train.loss"] < 0.66


def test_spark_secrets_are_not_saved_with_the_model(work):
    spark = {
        "spark.hadoop.fs.s3a.secret.key": "hush",
        "spark.executorEnv.X": "hush",
        "spark.a": "b",
    }
    options = manifest_of(work.train(["1 1:1", "0 2:1"], **spark))["options"]
    assert options["spark.a"] == "b"
    assert "hush" not in options.values()


def test_the_choices_match_the_registries():
    assert set(model.MODELS) == set(MODELS)
    assert set(model.LOSSES) == set(LOSSES)
    assert set(training.OPTIMIZERS) == set(OPTIMIZERS)
    assert set(data.DATA_TYPES) >= set(TABLE_TYPES)
    for name in TRANSFORMS:
        assert from_arguments([f"-Dml.data.label.trans.class={name}"]).label_transform == name
    for name, loss in angel.CLASSES.values():
        assert name in (*MODELS, "network")
        assert loss in (None, *LOSSES)
    assert set(angel.RUNNERS.values()) <= {None, *angel.CLASSES}


def test_each_key_is_defined_once_and_listed(capsys):
    keys = [key for entry in table.TABLE.values() for key in (entry.key, *entry.aliases)]
    assert len(keys) == len(set(keys))
    unused = [key for key in keys if angel.is_unused(key)]  # Only the rest of these families is.
    assert all(key.startswith("angel.k") or key.endswith(".cpu.vcores") for key in unused)
    cli.run(["options"])
    listed = capsys.readouterr().out
    assert [key for key in keys if key not in listed] == []
