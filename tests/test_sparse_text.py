"""Reading libsvm, dummy, libffm and dense text, and finding the files."""

import numpy as np
import pytest
from support import (
    arrays_of,
    assert_same_model,
    by_id,
    click_lines,
    entries_of,
    keys_of,
    read_source,
)

from shardfm.core.errors import ShardfmError
from shardfm.driver.options.model import MODELS


def refusal(work, data, **options):
    with pytest.raises(ShardfmError) as caught:
        work.train(data, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    "token",
    ["4:abc", "4:nan", "4:inf", "4:-inf", "4:1e39", "4:", ":1", "4", "-4:1", "4:1:1", "4.5:1"]
    + [f"{id_}:1" for id_ in (2**64, 10**25)],
)
def test_a_bad_token_is_named_with_its_file_and_line(work, token):
    data = work.write(["1 3:1", f"0 {token}"])
    message = refusal(work, data)
    assert f"{data}, line 2" in message
    assert repr(token) in message


@pytest.mark.parametrize("label", ["nan", "inf", "yes", "1,0", "3:1"])
def test_a_bad_label_is_named(work, label):
    message = refusal(work, ["1 3:1", f"{label} 4:1"], loss="squared")
    assert "line 2" in message
    assert repr(label) in message


def test_line_numbers_count_blank_lines_and_comments_within_the_right_file(work):
    good = work.write(click_lines(500))
    bad = work.write(["# header", "", *click_lines(4000), "", "1 4:abc", *click_lines(700)])
    assert f"{bad}, line 4004:" in refusal(work, f"{good},{bad}")


def test_a_bad_row_that_the_survey_misses_stops_training(work):
    lines = click_lines(1000) * 80
    lines[700] = "1 4:abc"
    assert "line 701:" in refusal(work, lines, save=work.folder / "model")
    assert not (work.folder / "model").exists()


def test_messages_do_not_pass_on_terminal_escapes(work):
    message = refusal(work, ["1 3:1", "0 4:\x1b[2J" + "x" * 5000])
    assert "\x1b" not in message
    assert len(message) < 1000


@pytest.mark.parametrize("workers", [1, 3])
def test_skipping_bad_rows_is_counted_and_capped(work, capsys, workers):
    lines = click_lines(300)
    lines[5], lines[150], lines[299] = "1 777:1 4:abc", "7 777:1", "x 777:1"
    model = work.train(lines, max_bad=3, epochs=3, workers=workers)
    said = capsys.readouterr()
    assert said.err.count("Skipped 3 bad") == 1
    assert said.out.count("rows=297") == 3
    assert by_id(model, "linear.weights", [777]) == {}
    assert work.evaluate(model, lines, max_bad=3)["rows"] == 297
    assert "ml.data.max.bad.rows=2" in refusal(work, lines, max_bad=2, workers=workers)


def test_predict_never_skips_a_row(work, clicks):
    with pytest.raises(ShardfmError, match="line 2"):
        work.predict(work.train(clicks), ["1 3:1", "0 4:abc"], max_bad=5)


def test_label_7_is_not_a_class(work):
    assert "line 3: label 7" in refusal(work, ["1 3:1", "0 4:1", "7 5:1"])


def test_three_labels_are_not_two_classes(work):
    assert "-1 and 0" in refusal(work, ["1 3:1", "0 4:1", "-1 5:1"])


@pytest.mark.parametrize("rows", [1, 40_000])
@pytest.mark.parametrize("label", [1, 0, -1])
def test_one_class_is_an_error(work, label, rows):
    assert "both classes" in refusal(work, [f"{label} 3:1"] * rows)


def test_a_threshold_turns_ratings_into_classes(work):
    transform = {"ml.data.label.trans.class": "PosNegTrans", "ml.data.label.trans.threshold": 3}
    rated = work.train(["5 1:1", "3 2:1", "4 3:1", "1 4:1"], **transform)
    assert_same_model(rated, work.train(["1 1:1", "0 2:1", "1 3:1", "0 4:1"]))


@pytest.mark.parametrize("servers", [1, 3])
def test_ids_from_0_to_the_largest_uint64_stay_apart(work, servers):
    ids = [0, 1, 2**31, 2**32, 2**32 + 1, 2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1]
    labels = np.arange(len(ids)) % 2
    lines = [f"{label} {id_}:1" for label, id_ in zip(labels, ids, strict=True)]
    model = work.train(lines * 20, servers=servers)
    assert by_id(model, "linear.counts", ids) == dict.fromkeys(ids, 20)
    *scores, bias = work.scores(model, [*lines, "0"])
    assert (np.array(scores) > bias).tolist() == (labels == 1).tolist()


def test_a_declared_range_admits_0_to_the_range(work):
    model = work.train(["1 0:1", "0 10:1"], index_range=10)
    assert by_id(model, "linear.counts", [0, 10]) == {0: 1, 10: 1}
    data = work.write(["1 0:1", "0 11:1"])
    message = refusal(work, data, index_range=10)
    assert f"{data}, line 2" in message
    assert "ml.feature.index.range" in message


@pytest.mark.parametrize(("trained", "other", "offset"), [(0, 1, 1), (1, 0, -1)])
def test_libsvm_and_dummy_need_their_offset_stated(work, trained, other, offset):
    files = [work.write(["1 1:1 3:1", "0 2:1 4:1"]), work.write(["1 0 2", "0 1 3"], ".dummy")]
    model = work.train(files[trained])
    with pytest.raises(ShardfmError, match=rf"ml\.data\.index\.offset to {offset} "):
        work.predict(model, files[other])
    expected = work.predict(model, files[trained])
    assert work.predict(model, files[other], index_offset=offset) == expected
    assert work.predict(model, files[other], index_offset=0) != expected


@pytest.mark.parametrize(("id_", "offset"), [(0, -1), (2**64 - 1, 1)])
def test_an_offset_never_wraps_an_id(work, id_, offset):
    assert "line 2" in refusal(work, ["1 5:1", f"0 {id_}:1"], index_offset=offset)


@pytest.mark.parametrize("model", MODELS)
def test_fields_may_hold_two_values_or_none(work, model):
    data = work.write(["1 0:5:1 0:6:1 2:9:1", "0 0:4:1 1:7:1 2:8:1"] * 10, ".libffm")
    assert work.evaluate(work.train(data, model=model), data)["auc"] == 1


def test_all_four_formats_give_one_model(work):
    spellings = {
        ".libsvm": ["1 1:1 2:1", "0 1:1 2:1", "1 1:1 2:1"],
        ".dummy": ["1 1 2", "0 1 2", "1 1 2"],
        ".libffm": ["1 0:1:1 1:2:1", "0 0:1:1 1:2:1", "1 0:1:1 1:2:1"],
        ".dense": ["1 1 1", "0 1.0 1", "1 1 1e0"],
    }
    first, *others = (work.train(work.write(lines, kind)) for kind, lines in spellings.items())
    for other in others:
        assert_same_model(first, other)


@pytest.mark.parametrize("first", ["1 1 2 3", "1"], ids=["longer first row", "empty first row"])
def test_dense_rows_must_have_one_length(work, first):
    assert ", line " in refusal(work, work.write([first, "0 1 2"], ".dense"))


def test_svmlight_comments_exponents_and_empty_rows(work):
    lines = [
        "# a header",
        "5 2:0.25   40:-7.5\t41:3 # a remark, with 9:9",
        "2.5 8:1.5e9#touching",
        "-3",
        "4 6:0",
        "1 9:2 3:1 7:4",  # Ids may come in any order.
    ]
    expected = [{2: 0.25, 40: -7.5, 41: 3}, {8: 1.5e9}, {}, {6: 0}, {9: 2, 3: 1, 7: 4}]
    rows = read_source(work.write(lines)).read(0, 10).rows
    assert rows.labels.tolist() == [5, 2.5, -3, 4, 1]
    assert [dict(row) for row in entries_of(rows)] == [
        dict(zip(keys_of(list(row)).tolist(), row.values(), strict=True)) for row in expected
    ]


def test_svmlight_qid_names_a_group_and_is_no_feature(work):
    data = work.write(["4 qid:8 1:0.5", "1 qid:8 2:0.25", "6 qid:9 1:2"])
    rows = read_source(data).read(0, 3).rows
    assert rows.labels.tolist() == [4, 1, 6]
    assert rows.groups[0] == rows.groups[1] != rows.groups[2]
    keys = arrays_of(work.train(data, loss="squared"))["linear.keys"]
    assert keys.tolist() == sorted(keys_of([1, 2]).tolist())


@pytest.mark.parametrize("line", ['"', '""', '"# 3:1'])
def test_a_line_of_quotes_is_not_taken_for_blank(work, line):
    assert "line 2" in refusal(work, ["1 3:1", line, "0 4:1"])


@pytest.mark.parametrize("content", ["", "\n\n", "# only a comment\n", "\ufeff"])
def test_an_input_without_rows_is_an_error(work, content):
    assert "no rows" in refusal(work, work.write(content))


def test_a_missing_input_is_named(work, clicks):
    assert "absent.libsvm" in refusal(work, f"{clicks},absent.libsvm")


@pytest.mark.parametrize(
    ("path", "labels"),
    [
        ("logs", [1, 2, 3]),
        ("logs/*", [1, 2, 3]),
        ("logs/part-?", [1, 2]),
        ("logs/part-{1,0}", [2, 1]),
        ("logs/z,logs/part-0", [3, 1]),
    ],
)
def test_folders_globs_and_lists_skip_hidden_files(work, path, labels):
    (work.folder / "logs/z").mkdir(parents=True)
    files = {"part-1": "2 1:1", "part-0": "1 1:1", "z/more": "3 1:1", "part-2": ""}
    for name, text in (files | {"_SUCCESS": "junk", ".part-0.crc": "junk"}).items():
        (work.folder / "logs" / name).write_text(text)
    assert read_source(path).read(0, 10).rows.labels.tolist() == labels


@pytest.mark.parametrize("separator", [" ", ",", "\t", ":"])
@pytest.mark.parametrize("kind", ["libsvm", "dummy", "libffm"])
def test_runs_of_flags_parse_like_any_other_token(work, kind, separator):
    random, lines, expected = np.random.default_rng(0), [], []
    for _ in range(200):
        size, tokens = random.integers(1, 30), ["1"]
        ids = random.integers(0, 2**64, size, np.uint64) >> random.integers(0, 64, size, np.uint64)
        values = random.choice([1, 1, 1, 1, 1, 1, 1.5, 10], size) if kind != "dummy" else [1] * size
        for name, value in zip(ids.tolist(), values, strict=True):
            token = str(name) if kind == "dummy" else f"{name}:{value:g}"
            tokens.append(f"{name % 1234}:{token}" if kind == "libffm" else token)
        lines.append("".join(t + separator * random.choice([1, 1, 1, 1, 2]) for t in tokens))
        expected.append((ids, values))
    options = {"ml.data.separator": {" ": "space", "\t": "tab"}.get(separator, separator)}
    rows = read_source(work.write(lines, f".{kind}"), **options).read(0, 200).rows
    ids, values = map(np.concatenate, zip(*expected, strict=True))
    assert np.diff(rows.offsets).tolist() == [len(own) for own, _ in expected]
    assert rows.keys.tolist() == list(keys_of(ids.tolist()))
    assert rows.spelt_out().values.tolist() == values.tolist()
    assert rows.fields.tolist() == (ids % 1234).tolist() * (kind == "libffm")
