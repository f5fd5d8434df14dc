"""Slim models, deltas and tables of weights."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pytest
from networks import NETWORKS
from pyarrow import parquet
from support import (
    arrays_of,
    by_id,
    click_lines,
    command,
    files_in,
    manifest_of,
    manifest_path,
    python,
)

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.modelfile import chunks
from shardfm.core.storage import Location
from shardfm.driver import outputs
from shardfm.driver.cli import run
from shardfm.driver.directory_output import DirectoryOutput
from shardfm.driver.export import parquet as parquet_export
from shardfm.driver.file_output import FileOutput

SPARSE = {"linear": "ftrl", "l1": 3}


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_ROWS", 37)


def export(*arguments):
    run(["export", *map(str, arguments)])
    return Path(arguments[1])


def content(model):
    return files_in(manifest_path(model).parent)


@pytest.mark.parametrize("seed", range(20))
def test_streams_side_by_side_equal_dictionaries(seed):
    random = np.random.default_rng(seed)
    pool = np.array([*range(30), 2**63, 2**64 - 2, 2**64 - 1], np.uint64)
    sides = [pool[random.random(len(pool)) < random.choice([0, 0.3, 1])] for _ in "lr"]
    rows = [1 + random.random(len(keys)) for keys in sides]
    cuts = np.sort(random.integers(0, 30, (2, 5)))
    streams = [
        zip(np.split(sides[n], cuts[n]), np.split(rows[n], cuts[n]), strict=True) for n in (0, 1)
    ]
    left, right = (dict(zip(sides[n].tolist(), rows[n], strict=True)) for n in (0, 1))
    found = [
        row
        for chunk in chunks.side_by_side(*streams, np.empty(0))
        for row in zip(*(array.tolist() for array in chunk), strict=True)
    ]
    assert found == [(k, left.get(k, 0), right.get(k, 0), k in right) for k in sorted(left | right)]


@pytest.mark.parametrize("name", ["lr", "fm", "deepfm"])
def test_a_slim_model_scores_alike_with_no_state_and_no_zero_rows(work, clicks, name):
    model = work.train(clicks, model=name, servers=3, negative_rate=0.5, **SPARSE)
    slim = export(model, "slim")
    full, kept = arrays_of(model), arrays_of(slim)
    assert {array.partition(".")[2] for array in kept} == {"keys", "weights"}
    assert len(kept["linear.keys"]) == np.count_nonzero(full["linear.weights"])
    assert len(kept["linear.keys"]) < len(full["linear.keys"])
    assert manifest_of(slim)["slim"]
    assert work.predict(slim, clicks) == work.predict(model, clicks)
    assert work.evaluate(slim, clicks) == work.evaluate(model, clicks)
    assert content(export(slim, "again")) == content(slim)


def test_a_network_exports_like_any_model(work, clicks):
    conf = work.write(json.dumps({"layers": NETWORKS["dnn"]}), ".json")
    old = work.train(click_lines(50), **{"angel.ml.conf": conf})
    new = work.inctrain(old, clicks)
    served = export(old, "served", "--apply", export(new, "delta", "--since", old))
    assert work.predict(served, clicks) == work.predict(new, clicks)
    assert parquet.read_table(export(new, "w.parquet") / "embedding").num_rows == 200


def test_a_model_of_zeros_scores_its_bias(work, clicks):
    model = work.train(clicks, model="lr", linear="ftrl", l1=1e9)
    assert work.predict(export(model, "slim"), clicks) == work.predict(model, clicks)
    assert parquet.read_table(export(model, "w.parquet") / "linear").shape == (0, 3)


def test_float16_rounds_the_keyed_tables_only(work, clicks):
    model = work.train(clicks, model="deepfm")
    slim = export(model, "slim", "--float16")
    full, halved = arrays_of(model), arrays_of(slim)
    assert halved["embedding.weights"].tobytes() == full["embedding.weights"].astype("f2").tobytes()
    assert halved["hidden0.weights"].tobytes() == full["hidden0.weights"].tobytes()
    assert work.scores(slim, clicks) == pytest.approx(work.scores(model, clicks), abs=5e-3)


def test_float16_refuses_a_weight_that_it_cannot_hold(work):
    lines = ["1e6 1:1", "-1e6 2:1"] * 2000
    model = work.train(lines, model="lr", loss="squared", linear="sgd", rate=0.5)
    for out in ("slim", "m.onnx"):
        with pytest.raises(ShardfmError, match=r"linear table .* past the 65,504"):
            export(model, f"served/{out}", "--float16")
    assert not Path("served").exists()


@pytest.fixture
def days(work):
    """Keys come, change, stay and go, on different numbers of servers."""
    options = {"model": "deepfm", "ml.fclayer.dims": 4, **SPARSE}
    first = work.train(click_lines(600), servers=3, **options)
    second = work.inctrain(first, click_lines(20, seed=1, size=45), servers=1)
    evicting = {"ml.evict.idle.runs": 1, "servers": 2}
    third = work.inctrain(second, click_lines(600, seed=2, size=20), **evicting)
    return first, second, third


@pytest.mark.parametrize("precision", [[], ["--float16"]])
def test_a_full_export_plus_its_deltas_equals_a_fresh_one(days, precision):
    first, second, third = days
    served = export(first, "served", *precision)
    export(second, "d1", "--since", served)
    export(third, "d2", "--since", second, *precision)
    assert set(arrays_of(second)["embedding.keys"]) - set(arrays_of(third)["embedding.keys"])
    fresh = content(export(third, "fresh", *precision))
    assert content(export(served, "at_once", "--apply", "d1", "d2")) == fresh
    export(served, served, "--apply", "d1", "--replace")
    assert content(served) == content(export(second, "fresh", "--replace", *precision))
    assert content(export(served, served, "--apply", "d2", "--replace")) == fresh


def test_a_delta_holds_only_what_changed(work):
    first = work.train(["1 1:1 2:1", "0 3:1"] * 9)
    second = work.inctrain(first, ["1 2:1 4:1", "0 4:1"], servers=3)
    changes = parquet.read_table(export(second, "delta", "--since", first)).to_pylist()
    linear = sorted(row["weights"] for row in changes if row["table"] == "linear")
    assert linear == sorted(by_id(second, "linear.weights", [2, 4]).values())
    assert parquet.read_table(export(first, "none", "--since", first)).num_rows == 0
    assert content(export(first, "same", "--apply", "none")) == content(export(first, "slim"))


def test_a_delta_refuses_any_base_but_its_own(work, days):
    first, second, third = days
    export(second, "d1", "--since", first)
    export(third, "d2", "--since", second)
    halved, other = export(first, "halved", "--float16"), work.train(click_lines(50))
    for base, *deltas in [(first, "d2"), (first, "d2", "d1"), (halved, "d1"), (other, "d1")]:
        with pytest.raises(ShardfmError, match="another float32 base"):
            export(base, "out", "--apply", *deltas)
    with pytest.raises(ShardfmError, match="already has"):
        export(first, "out", "--apply", "d1", "d1")
    with pytest.raises(ShardfmError, match="differ in their tables"):
        export(other, "out", "--since", first)
    assert not Path("out").exists()


def test_a_damaged_delta_never_gives_a_wrong_model(days):
    first, second, _ = days
    whole, fresh = export(second, "delta", "--since", first).read_bytes(), export(second, "fresh")
    refused = 0
    for place in range(0, len(whole), len(whole) // 60):
        for broken in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :],
        ):
            Path("broken").write_bytes(broken)
            try:
                assert content(export(first, "out", "--apply", "broken", "--replace")) == content(
                    fresh
                )
            except ShardfmError as error:
                assert "broken is damaged" in str(error)
                refused += 1
    assert refused > 90


def test_a_damaged_model_is_not_exported(work, clicks):
    model = work.train(clicks)
    file = next(model.rglob("embedding*.weights.npy"))
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ShardfmError, match="fails its checksum"):
        export(model, "slim")


def test_parquet_tables_give_the_scores(work, monkeypatch):
    monkeypatch.setattr(parquet_export, "_FILE_CHUNKS", 2)
    options = {"negative_rate": 0.5, "index_offset": -1, "servers": 2}
    model = work.train(click_lines(900), **options)
    folder = export(model, "tables", "--format", "parquet")
    assert len(list((folder / "linear").iterdir())) > 1
    linear, vectors = (
        {row["id"]: row[column] for row in parquet.read_table(folder / table).to_pylist()}
        for table, column in (("linear", "weight"), ("embedding", "weights"))
    )
    (bias,) = parquet.read_table(folder / "bias")["weight"].to_pylist()
    expected = bias + linear[1] + 2 * linear[41] + 2 * np.dot(vectors[1], vectors[41])
    assert work.scores(model, ["1 1:1 41:2"]) == pytest.approx([expected], abs=1e-5)
    assert json.loads((folder / "_model.json").read_text())["model"]["name"] == "fm"


KINDS = {
    "slim": [],
    "onnx": ["--format", "onnx"],
    "parquet": ["--format", "parquet"],
    "angel": ["--format", "angel"],
    "delta": ["--since", "old"],
}


@pytest.mark.parametrize("kind", KINDS)
def test_output_is_replaced_only_when_asked_and_whole(work, clicks, monkeypatch, kind):
    old, new = work.train(click_lines(50), save=Path("old")), work.train(clicks)
    export(old, "served/out", *KINDS[kind])
    before = files_in(Path("served"))
    with pytest.raises(ShardfmError, match="--replace"):
        export(new, "served/out", *KINDS[kind])

    def failing(original, at):
        def method(*arguments):
            calls.append(original)
            if len(calls) == at:
                raise OSError("no space")
            return original(*arguments)

        return method

    for at in range(1, 100):
        assert files_in(Path("served")) == before
        calls = []
        with monkeypatch.context() as patch:
            for name in ("create", "move_to"):
                patch.setattr(Location, name, failing(getattr(Location, name), at))
            try:
                export(new, "served/out", "--replace", *KINDS[kind])
                break
            except ShardfmError as error:
                assert "no space" in str(error)
                assert str(work.folder / "served") in str(error)
    assert 2 < at < 99
    assert files_in(Path("served")) != before


@pytest.mark.parametrize("kind", KINDS)
def test_a_trained_model_and_other_files_are_never_replaced(work, clicks, kind):
    model = work.train(clicks, save=Path("old"))
    before = files_in(work.folder)
    for out in (model, work.folder):
        with pytest.raises(ShardfmError, match=r"holds|is a folder"):
            export(model, out, "--replace", *KINDS[kind])
    assert files_in(work.folder) == before


def test_one_export_replaces_all_of_another(work, clicks):
    export(work.train(clicks), "out", "--format", "angel")
    out = export(work.train(clicks, model="lr"), "out", "--format", "parquet", "--replace")
    expected = {".shardfm-output.json", "_SUCCESS", "_model.json", "bias", "linear"}
    assert {path.name for path in out.iterdir()} == expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_another_program_wrote_is_never_replaced(work, clicks, kind):
    model = work.train(clicks, save=Path("old"))
    Path("rows.csv").write_text("label,user\n1,a\n")
    Path("empty").touch()
    onnx.save(onnx.ModelProto(ir_version=8, producer_name="pytorch"), "other.onnx")
    Path("table").mkdir()
    Path("table/_SUCCESS").write_text("part-0.parquet\n")
    parquet.write_table(pa.table({"key": [1]}), "table/part-0.parquet")
    before = files_in(work.folder)
    for out in ("rows.csv", "empty", "other.onnx", "table", "table/part-0.parquet"):
        with pytest.raises(ShardfmError, match=r"that shardfm wrote|holds|is a file|is a folder"):
            export(model, out, "--replace", *KINDS[kind])
    assert files_in(work.folder) == before


def test_hidden_files_and_unreferenced_weights_are_kept(work, clicks):
    model, names = work.train(clicks), ["tables/_model.json", "fm.onnx.0123abcd.data"]
    Path("tables").mkdir()
    for name in names:
        Path(name).write_text("mine")
    with pytest.raises(ShardfmError, match=r"holds _model\.json"):
        export(model, "tables", "--format", "parquet", "--replace")
    for _ in range(2):
        export(model, "fm.onnx", "--replace")
    assert [Path(name).read_text() for name in names] == ["mine", "mine"]


@pytest.mark.parametrize("kind", ["parquet", "angel"])
def test_an_export_that_lists_its_files_in_success_is_replaced(work, clicks, kind):
    model = work.train(clicks)
    out = export(model, "out", *KINDS[kind])
    expected, marker = files_in(out), out / ".shardfm-output.json"
    names = [name for name, _ in json.loads(marker.read_text())["files"]]
    (out / "_SUCCESS").write_text("".join(f"{name}\n" for name in names))
    marker.unlink()
    assert files_in(export(model, out, "--replace", *KINDS[kind])) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_the_output_of_an_overlapping_export_is_kept(work, clicks, monkeypatch, kind):
    old, new = work.train(click_lines(50), save=Path("old")), work.train(clicks)
    owner, name = (outputs, "new_model_version") if kind == "slim" else (FileOutput, "stage")
    owner = DirectoryOutput if kind in ("parquet", "angel") else owner
    begin_writing, expected = getattr(owner, name), {}

    def begin_after_another_export(argument):
        monkeypatch.setattr(owner, name, begin_writing)
        export(old, "served/out", *KINDS[kind])
        expected.update(files_in(Path("served")))
        return begin_writing(argument)

    monkeypatch.setattr(owner, name, begin_after_another_export)
    with pytest.raises(ShardfmError, match="another job"):
        export(new, "served/out", "--replace", *KINDS[kind])
    assert expected.items() <= files_in(Path("served")).items()


def test_every_export_works_in_a_bucket(work, clicks, bucket, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_ROWS", 1000)
    old, new = work.train(click_lines(50)), work.train(clicks)
    export(old, f"{bucket}/served")
    export(new, f"{bucket}/delta", "--since", f"{bucket}/served")
    export(f"{bucket}/served", f"{bucket}/served", "--apply", f"{bucket}/delta", "--replace")
    assert content(export(f"{bucket}/served", "back")) == content(export(new, "fresh"))
    for model in (old, new):
        export(model, f"{bucket}/w.parquet", "--replace")
        export(model, f"{bucket}/fm.onnx", "--replace")
    root = Location.of(bucket)
    export(new, "w.parquet")
    for name in ("w.parquet/linear/part-00000.parquet", export(new, "fm.onnx").name):
        assert (root / name).read() == Path(name).read_bytes()
    assert [info.base_name for info in root.children()] == [
        "delta",
        "fm.onnx",
        "served",
        "w.parquet",
    ]


def test_memory_does_not_follow_the_model(work, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_ROWS", 500)
    monkeypatch.setattr("shardfm.core.modelfile.arrays._CHUNK_BYTES", 1 << 16)
    old, new = (work.train(click_lines(20_000, seed, size=10**5), rank=32) for seed in (0, 1))
    for arguments in ([], ["--format", "parquet"], ["--since", old]):
        export(new, work.path("warm"), *arguments)
        tracemalloc.start()
        export(new, work.path("out"), *arguments)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < arrays_of(new)["embedding.weights"].nbytes / 5


@pytest.mark.parametrize(
    "arguments",
    [
        ["model"],
        ["model", ""],
        ["model", "out", "--since", ""],
        ["model", "out", "--since", "a", "--apply", "b"],
        ["model", "out", "--apply", "b", "--float16"],
        ["model", "out.parquet", "--float16"],
    ],
    ids=" ".join,
)
def test_contradictions_are_refused(arguments):
    with pytest.raises(OptionError):
        run(["export", *arguments])


@pytest.mark.parametrize("name", ["export", "inspect"])
def test_help_imports_nothing_heavy(name):
    script = f"""
import atexit, sys
from shardfm.driver.cli import run
atexit.register(lambda: print(*sys.modules))
run([{name!r}, "--help"])"""
    usage, *_, modules = python(script).splitlines()
    assert usage.startswith(f"usage: shardfm {name}")
    assert not set(modules.split()) & {"numpy", "numba", "pyarrow", "onnx"}


def test_the_command_fails_in_one_line():
    done = command("export", "nowhere", "out")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "there is no model" in done.stderr
    assert not Path("out").exists()
