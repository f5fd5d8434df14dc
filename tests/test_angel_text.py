"""Angel's text models, out and in."""

import json

import numpy as np
import pytest
from support import arrays_of, by_id, click_lines, files_in, manifest_of

from shardfm.core.errors import ShardfmError
from shardfm.core.keys import mix
from shardfm.core.modelfile.manifest import open_model
from shardfm.core.storage import Location
from shardfm.core.unmixing import unmix
from shardfm.driver.angel import text_import
from shardfm.driver.angel.text_model import export_text
from shardfm.driver.commands import convert


def exported(work, model):
    folder = work.path("text")
    folder.mkdir()
    export_text(open_model(Location.of(model)), Location.of(folder))
    return folder


def matrix(folder):
    rows = [line.split(",") for line in (folder / "0").read_text().splitlines()]
    return {int(row[0]): np.array(row[1:], np.float32).tolist() for row in rows}


def test_unmix_undoes_mix():
    ids = np.append(np.random.default_rng(0).integers(2**64, size=999, dtype="u8"), np.uint64(0))
    np.testing.assert_array_equal(unmix(mix(ids)), ids)


@pytest.mark.parametrize(
    ("lines", "kind", "first"),
    [(["1 3:1 8:1", "0 5:1 8:1"], "libsvm", 1), (["1 3 8", "0 5 8"], "dummy", 0)],
)
def test_an_export_holds_every_weight_under_angels_column(work, lines, kind, first):
    model = work.train(lines, type=kind, rank=3, epochs=3, servers=2)
    folder = exported(work, model)
    for name, table in (("input_weight", "linear"), ("embedding_embedding", "embedding")):
        ours = by_id(model, f"{table}.weights", [3, 5, 8])
        assert matrix(folder / name) == {id_ - first: ours[id_] for id_ in (3, 5, 8)}
        content = (folder / name / "_meta").read_bytes()
        meta = json.loads(content[4:])
        assert int.from_bytes(content[:4], "big") == len(content) - 4
        assert meta["col"] == 9 - first
        assert meta["partMetas"]["0"]["length"] == (folder / name / "0").stat().st_size


@pytest.mark.parametrize(
    ("lines", "options", "reason"),
    [
        (click_lines(20), {"model": "nfm"}, "not nfm"),
        (["label,site", "1,a", "0,b"], {"type": "csv"}, "hashes"),
        (["1 0:1", "0 1:1"], {}, "has id 0, but Angel's libsvm ids run from 1"),
        (["1 1:1", f"0 {2**63 + 5}:1"], {}, f"has id {2**63 + 5}"),
        (["1 1:1", "0 2:1"], {"ml.data.normalize": "true"}, "normalize"),
    ],
)
def test_what_angel_cannot_hold_is_refused(work, lines, options, reason):
    with pytest.raises(ShardfmError, match=reason):
        exported(work, work.train(lines, **options))
    assert not any(work.folder.glob("text*/*"))


def angel_model(work, **changes):
    """The worked example of the FM tests, in two files a matrix, with no meta files."""
    files = {
        "wide_bias/0": "0,0.1\n",
        "wide_weight/0": "1,-3.0E-1\n",
        "wide_weight/5": "0,0.2\n7,1.0E-5\n",
        "v_embedding/0": "0,1.0,2.0\n",
        "v_embedding/5": "9,3.0,3.0\n1,0.5,-1.0\n",
        "v_embedding/.5.crc": "\0",
    }
    folder = work.path("angel")
    for name, text in (files | {k.replace("__", "/", 1): v for k, v in changes.items()}).items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder


def meta(form="ColIdValueTextRowFormat", length=1):
    part = {"fileName": "5", "offset": 2, "length": length}
    content = json.dumps({"formatClassName": f"a.{form}", "partMetas": {"5": part}}).encode()
    return len(content).to_bytes(4, "big") + content


@pytest.mark.parametrize(
    ("lines", "suffix", "options", "scores"),
    [
        (["1 1:1 2:2", "0", "0 1:1 10:1"], ".txt", {}, [-3.3, 0.1, 9.3]),
        (["1 0 1", "0 1"], ".dummy", {}, [-1.5, -0.2]),
        (["1 0 1", "0 1"], ".txt", {"type": "dummy"}, [-1.5, -0.2]),
        (["1 1 2"], ".dense", {}, [-3.3]),
    ],
)
def test_a_text_model_scores_each_format_as_angel_counts_it(work, lines, suffix, options, scores):
    model = angel_model(work)
    before = files_in(model)
    data = work.write(lines, suffix)
    assert work.scores(model, data, **options) == pytest.approx(scores, abs=1e-6)
    assert work.evaluate(model, data, **options)["rows"] == len(lines)
    assert files_in(model) == before
    assert not any(work.folder.rglob("_temporary*"))


def test_separators_line_ends_and_numbered_rows_change_nothing(work):
    changes = {
        "v_embedding__0": "\ufeff0\t1.0\t2.0\r\n\r\n",
        "v_embedding__5": "1\t0.5\t-1",
        "wide_weight__0": "",
        "wide_weight__5": "0,0,0.2\n0,1,-0.3\n",
        "wide_weight__meta": meta("RowIdColIdValueTextRowFormat"),
    }
    assert work.scores(angel_model(work, **changes), ["1 1:1 2:2"]) == pytest.approx([-3.3])


@pytest.mark.parametrize(
    "options",
    [
        {"model": "lr", "loss": "hinge"},
        {"model": "lr", "loss": "squared"},
        {"min_count": 10_000},
        {"rank": 5, "negative_rate": 0.5, "min_count": 20, "servers": 3},
    ],
)
def test_a_round_trip_keeps_the_predictions(work, clicks, options, monkeypatch):
    monkeypatch.setattr(text_import, "RANGE_BYTES", 1500)
    monkeypatch.setattr(text_import, "BLOCK_BYTES", 500)
    model = work.train(clicks, **options)
    assert work.predict(exported(work, model), clicks) == work.predict(model, clicks)


def test_a_libsvm_models_export_reads_dummy_files_whose_ids_are_one_less(work):
    model = work.train(["1 3:1 8:1", "0 5:1 8:1"], epochs=3)
    by_dummy = work.predict(exported(work, model), work.write(["1 2 7", "0 4"], ".dummy"))
    assert by_dummy == work.predict(model, ["1 3:1 8:1", "0 5:1"])


def test_training_goes_on_from_a_text_model_with_our_own_optimizer(work, servers):
    folder, rows = angel_model(work), ["1 1:1 4:1", "0 4:1"]
    model = work.inctrain(folder, rows, addresses=servers(2))
    vectors = by_id(model, "embedding.weights", [1, 2, 4, 10])
    assert (vectors[2], vectors[10], len(vectors)) == ([0.5, -1], [3, 3], 4)
    assert 0.2 < by_id(model, "linear.weights", [1])[1][0] < 0.3
    assert manifest_of(model)["options"]["ml.inputlayer.optimizer"] == "adagrad"

    before = files_in(folder)
    work.inctrain(folder, rows, save=folder)
    assert work.predict(folder, rows) == work.predict(model, rows)
    assert files_in(folder).items() > before.items()


def test_the_class_gives_the_loss_that_the_text_lacks(work):
    folder = angel_model(
        work, v_embedding__0=None, v_embedding__5=None, **{"v_embedding/.5.crc": None}
    )
    svm = work.predict(folder, ["1 1:1"], model="com.tencent.angel.ml.SupportVectorMachine")
    assert float(svm.split(",")[2]) == pytest.approx(1 / (1 + np.exp(-2 * 0.3)))
    with pytest.raises(ShardfmError, match="the loaded model is lr"):
        work.predict(folder, ["1 1:1"], model="fm")


def test_convert_keeps_a_model_for_good(work):
    folder, target = str(angel_model(work)), work.path("ours")
    convert.main([folder, str(target), "--data-type", "dummy"])
    assert work.scores(target, work.write(["1 0 1"], ".txt")) == pytest.approx([-1.5])
    assert len(arrays_of(target)["linear.keys"]) == 4
    with pytest.raises(ShardfmError, match="--replace"):
        convert.main([folder, str(target)])
    with pytest.raises(ShardfmError, match="line 1"):
        convert.main([str(angel_model(work, wide_weight__0="1,x")), str(target), "--replace"])
    assert manifest_of(target)["data"]["type"] == "dummy"
    convert.main([folder, str(target), "--replace", "--loss", "squared"])
    assert manifest_of(target)["model"]["loss"] == "squared"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wide_weight__5": "0,0.2\n\n3,abc\n"}, r"wide_weight/5, line 3: .*3,abc"),
        ({"wide_weight__5": "0,0.2\n3,NaN\n"}, "wide_weight/5, line 2"),
        ({"wide_weight__5": "0,0.2\n3,1e99\n"}, "wide_weight/5, line 2"),
        ({"wide_weight__5": "-4,0.2\n"}, "wide_weight/5, line 1"),
        ({"v_embedding__5": "9,3.0,3.0\n1,0.5\n"}, "v_embedding/5, line 2"),
        ({"wide_weight__5": "1,0.2\n"}, "has column 1 twice"),
        ({"wide_weight__meta": meta(length=99)}, "wide_weight/5 has 15 of 101 bytes"),
        ({"wide_weight___meta": meta(), "wide_weight__5": None}, "wide_weight/5 is missing"),
        ({"wide_weight__meta": "\0\0\0\1{"}, "meta cannot be read"),
        ({"wide_weight__meta": meta("ValueBinaryRowFormat")}, "ValueBinaryRowFormat, but only"),
        ({"wide_weight__0": None, "wide_weight__5": ""}, "wide_weight holds no weights"),
        ({"wide_bias__0": "0,0.1\n1,0.2\n2,0.3\n"}, "3 outputs: softmax"),
        ({"wide_bias__0": "\n"}, "wide_bias holds no weights"),
        ({"fc_weight__0": "0,0,1\n", "fc_bias__0": "0,0,1\n"}, "only LR and FM"),
        ({"graph.json": "{"}, "graph.json: line 1"),
    ],
)
def test_a_faulty_text_model_is_refused_and_leaves_nothing(work, changes, message):
    with pytest.raises(ShardfmError, match=message):
        work.predict(angel_model(work, **changes), ["1 1:1"])
    assert not any(work.folder.glob("out*"))


def test_text_models_go_to_and_from_an_object_store(work, clicks, bucket):
    model, folder = work.train(clicks), Location.of(f"{bucket}/angel")
    folder.make_folder()
    export_text(open_model(Location.of(model)), folder)
    assert work.evaluate(folder, clicks) == work.evaluate(model, clicks)
