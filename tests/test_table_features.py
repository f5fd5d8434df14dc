"""From a table's columns to features, in training and again at scoring."""

import numpy as np
import pyarrow as pa
import pytest
from support import arrays_of, assert_same_model, click_lines, entries_of, read_source
from tables import click_table, data, roles_in, rows_in, save_csv, save_parquet

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.worker import feed

TABLE = click_table()


def table_file(work, **columns):
    rows = len(next(iter(columns.values())))
    return save_csv(work, pa.table({"label": np.arange(rows) % 2} | columns))


def keys_for(work, cells, role="categorical", **options):
    path = table_file(work, a=cells)
    return rows_in(path, **data(**{f"{role}_cols": "a"}, **options)).keys.tolist()


def test_keys_never_change(work):
    """Saved models hold them."""
    cells = ["260", "-7", "", "68fd1e64", "São Paulo, the city", "True"]
    assert keys_for(work, cells) == [
        0x217BAFDCD5C332AB,
        0xE96D5A936EFAAEE9,
        0x7C8CC6BB4CD0CDEC,
        0x202BF15599C08769,
        0x412DA220A33DAE09,
        0x06C22177E91AC5FC,
    ]
    assert keys_for(work, [0, 100], "numeric") == [0x93CC77E6D960B302, 0x17B8E49A626974A9]
    crossed = rows_in(table_file(work, a=["x"], b=["y"]), **data(crosses="a*b"))
    assert crossed.keys[2] == 0x4AEB0C42986151B6


def test_categories_are_text_but_a_whole_number_has_one_key(work):
    assert len(set(keys_for(work, ["260", "260.0", "260.000", " 260 "]))) == 1
    apart = ["1e3", "1000", "1000.5", "01000", "-1000", "12345e10", "123450e9", "a", "A", ""]
    apart += [str(number + step) for number in (2**53, 2**63, 2**64, 10**30) for step in (-1, 0, 1)]
    assert len(set(keys_for(work, apart))) == len(apart)


def test_a_key_depends_on_its_column_and_not_on_other_rows(work):
    assert len(set(rows_in(table_file(work, a=["x"], b=["x"])).keys.tolist())) == 2
    late_text = keys_for(work, ["7"] * 40_000 + ["x", "7.0"])
    assert late_text[-3:] == keys_for(work, ["7", "x", "7"])


def test_ids_that_a_float_column_has_rounded_are_refused(work):
    path = save_parquet(work, {"label": [0, 1], "user_id": [1.0, 2.0**60]})
    with pytest.raises(ShardfmError, match=r"row 2: .* column 'user_id' .* kept its digits"):
        rows_in(path)


def test_roles_are_inferred_printed_and_can_be_given(work, capsys):
    path = save_csv(work, TABLE)
    inferred = dict.fromkeys(["user_id", "slot", "city", "mobile", "day:weekday"], "category")
    inferred |= {"price": "real", "views": "count", "tags": "multi"}
    assert roles_in(path) == inferred
    assert "numeric, in log buckets: views\n" in capsys.readouterr().out
    given = data(categorical_cols="Views, tags", numeric_cols="slot", ignore_cols="*y")
    del inferred["city"], inferred["day:weekday"]
    changed = {"views": "category", "tags": "category", "slot": "real"}
    assert roles_in(path, **given) == inferred | changed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_col": "clicked"}, "no header has a column named clicked"),
        ({"weight_col": "w"}, "has no column 'w', only label, user_id"),
        ({"ignore_cols": "z*"}, r"has no column 'z\*'"),
        ({"numeric_cols": "slot", "multi_cols": "slot"}, "two roles"),
        ({"categorical_cols": "label"}, "cannot be a feature"),
        ({"numeric_cols": "day"}, r"line \d+: '2024-03-1.' in column 'day' is not a finite number"),
        ({"ignore_cols": "*"}, "no column of features"),
        ({"crosses": "city*tags"}, r"city\*tags must join"),
        ({"crosses": "city"}, "city must join"),
        ({"weight_col": "label"}, "ml.data.weight.col: label is the label"),
        ({"negative_col": "label"}, "ml.data.negative.col: label is the label"),
        ({"negative_num": 3}, "needs ml.data.negative.col"),
        ({"index_offset": 1}, "does not apply to csv"),
    ],
)
def test_roles_that_cannot_hold_are_refused(work, options, message):
    with pytest.raises(ShardfmError, match=message):
        rows_in(save_csv(work, TABLE), **data(**options))


@pytest.mark.parametrize("options", [{"crosses": "a*b"}, {"numeric_encoding": "values"}])
def test_table_options_are_refused_for_sparse_text(work, options):
    with pytest.raises(OptionError, match="does not apply to libsvm"):
        rows_in(work.write(click_lines(5)), **data(**options))


def test_a_unique_column_is_pointed_out(work, capsys):
    work.train(table_file(work, request=[f"r{n}" for n in range(200)], site=["a", "b"] * 100))
    notes = capsys.readouterr().err
    assert "'request' is unique per row" in notes
    assert "'site' is unique" not in notes


@pytest.mark.parametrize("cell", ["oops", "1,234.50", "inf"])
def test_a_word_among_numbers_is_not_taken_for_a_category(work, cell):
    path = table_file(work, price=[f"{n}.25" for n in range(50)] + [cell])
    with pytest.raises(ShardfmError, match=r"line 52: column 'price' looks numeric"):
        rows_in(path)


def test_counts_go_in_log_buckets_and_missing_is_not_zero(work):
    keys = keys_for(work, ["0"] * 9 + ["1", "2", "3", "-3", "1000", "", "1001", "NA"], "numeric")
    assert len(set(keys)) == 7
    assert keys[-2:] == keys[-4:-2]


def test_reals_go_in_buckets_of_equal_share(work):
    keys = keys_for(work, np.arange(400) ** 3 + 0.5, "numeric", numeric_buckets=4)
    assert np.flatnonzero(np.diff(np.array(keys, object))).tolist() == [99, 199, 299]


def test_values_are_standardised_and_rows_normalised(work):
    path = table_file(work, a=[1.5, 5.5, None], b=["x"] * 3)
    low, high, missing = entries_of(rows_in(path, **data(numeric_encoding="values")))
    assert (low[0], high[0][1], missing[0][1]) == ((high[0][0], -1), 1, 1)
    assert missing[0][0] != low[0][0]
    unit = rows_in(path, **data(numeric_encoding="values", normalize=True)).values
    np.testing.assert_allclose(unit, np.array([-1, 1, 1, 1, 1, 1]) / 2**0.5, rtol=1e-6)


def test_a_cell_of_several_categories_gives_each_its_key(work):
    x, y, missing = keys_for(work, ["x", "y", ""])
    cells = ["x; y", "", "y;;x;", ";"]
    assert keys_for(work, cells, "multi", multi_separator=";") == [x, y, missing, y, x, missing]
    rows = rows_in(table_file(work, tags=["x|y", "z"], b=["p", "q"]))
    assert (rows.offsets.tolist(), rows.fields.tolist()) == ([0, 3, 5], [0, 1, 1, 0, 1])
    with pytest.raises(ShardfmError, match=r"line 3: 'y:z' .* weight that is not a number"):
        keys_for(work, ["x:1", "y:z"], "multi_weighted")


def test_crosses_differ_by_both_parts_and_get_no_embedding(work):
    path = table_file(work, a=["ab", "a", "c", "ab"] * 200, b=["c", "bc", "ab", "bc"] * 200)
    keys = rows_in(path, **data(crosses="a*b")).keys.reshape(-1, 3)
    assert len(set(keys[:, 2].tolist())) == 4
    arrays = arrays_of(work.train(path, epochs=2, **data(crosses="a*b")))
    assert set(arrays["linear.keys"].tolist()) == set(keys.ravel().tolist())
    assert set(arrays["embedding.keys"].tolist()) == set(keys[:, :2].ravel().tolist())


def test_a_cross_lets_a_linear_model_learn_xor(work):
    path = table_file(work, a=list("xxyy") * 100, b=list("pqqp") * 100)
    assert work.evaluate(work.train(path, model="lr", **data(crosses="a*b")), path)["auc"] == 1


def test_weight_2_is_the_row_twice(work):
    rows = TABLE.select(["label", "city", "slot"])[:40]
    weighted = save_csv(work, rows.append_column("w", [[2] * 10 + [1] * 30]))
    repeated = save_csv(work, pa.concat_tables([rows, rows[:10]]))
    start = work.train(repeated)  # So that both runs begin at one bias.
    options = {"epochs": 3, "workers": 1, "l2": 0.01}
    first = work.inctrain(start, weighted, **options, **data(weight_col="w"))
    second = work.inctrain(start, repeated, **options)
    for name in ("bias.weights", "linear.weights", "embedding.weights"):
        np.testing.assert_allclose(arrays_of(first)[name], arrays_of(second)[name], atol=1e-6)
    expected = work.evaluate(second, repeated) | {"rows": 40}
    assert work.evaluate(first, weighted) == pytest.approx(expected, abs=1e-5)


def test_groups_stay_whole_in_batches_and_in_the_validation_split(work, monkeypatch):
    sizes = np.random.default_rng(0).integers(1, 60, 400)
    sizes[7] = 3000
    session = np.repeat(np.arange(400), sizes)
    path, seen = table_file(work, session=session, a=np.arange(len(session)) % 7), []

    def make_batch(*arguments, make=feed.make_batch):
        batch = make(*arguments)
        seen.extend(np.unique(batch.groups, return_counts=True)[1].tolist())
        return batch

    monkeypatch.setattr(feed, "make_batch", make_batch)
    work.train(path, ratio=0.2, workers=3, **data(group_col="session"))
    assert sorted(seen) == sorted(sizes.tolist())


def test_negatives_are_drawn_by_replacing_one_column(work):
    lines = ["user,item", *(f"u{n % 10},i{n % 10}" for n in range(600))]
    path, options = work.write(lines, ".csv"), data(negative_col="item", negative_num=3)
    rows = rows_in(path, "classes", **options, **data(crosses="user*item"))
    assert rows.labels.tolist() == [1, 0, 0, 0] * 600
    user, item, cross = rows.keys.reshape(600, 4, 3).T
    assert (user == user[0]).all()
    assert (item[1:] != item[0]).all() and (cross[1:] != cross[0]).all()
    assert set(item[1:].ravel()) == set(item[0])
    assert len(set(cross.ravel())) == 100

    model = work.train(path, epochs=10, ratio=0.1, **options)
    assert work.evaluate(model, path)["auc"] > 0.99
    liked, other = work.scores(model, work.write(["user,item", "u1,i1", "u1,i2"], ".csv"))
    assert liked > other
    with pytest.raises(ShardfmError, match="only one value"):
        work.train(work.write(lines[:2], ".csv"), **options)


def test_a_label_transform_is_applied_and_saved(work):
    stars = table_file(work, label=[1, 5, 2, 4], a=list("xyxy"))
    with pytest.raises(ShardfmError, match="line 3: label 5 is neither"):
        work.train(stars)
    model = work.train(stars, **data(label_trans_class="ZeroOneTrans", label_trans_threshold=3))
    assert_same_model(model, work.train(table_file(work, label=["no", "Yes"] * 2, a=list("xyxy"))))
    assert work.evaluate(model, stars)["auc"] == 1


def test_scoring_matches_columns_by_name_and_needs_no_label(work):
    path = save_csv(work, TABLE.append_column("w", [[2] * len(TABLE)]))
    model = work.train(path, **data(weight_col="w"))
    other = TABLE.select(range(8, 0, -1)).append_column("new", TABLE["slot"])
    other = other.rename_columns([name.title() for name in other.column_names])
    expected = work.predict(model, path)
    for save in (save_csv, save_parquet):
        assert work.predict(model, save(work, other)) == expected
        assert work.scores(model, save(work, other[:5])) == pytest.approx(
            work.scores(model, path)[:5]
        )
        with pytest.raises(ShardfmError, match="has no column 'city'"):
            work.predict(model, save(work, TABLE.drop_columns("city")))
        with pytest.raises(ShardfmError, match="has no column 'label'"):
            work.evaluate(model, save(work, other))


def test_an_id_column_replaces_the_row_number_and_is_no_feature(work):
    path = table_file(work, key=["007", 'a,"b"', str(2**64)], a=list("xyx"))
    assert roles_in(path, id_column="key") == {"a": "category"}
    lines = work.predict(work.train(path, id_column="key"), path).splitlines()
    assert [line.rsplit(",", 3)[0] for line in lines] == ["007", '"a,""b"""', str(2**64)]


SHAPE = data(crosses="city*slot", ignore_cols="day", numeric_buckets=8, categorical_cols="v*")


def test_the_options_of_training_may_be_repeated_at_scoring(work):
    model = work.train(save_csv(work, TABLE), validate=save_parquet(work, TABLE), **SHAPE)
    path = save_csv(work, TABLE.drop_columns("day"))
    assert work.predict(model, path, **SHAPE) == work.predict(model, path)
    assert_same_model(work.inctrain(model, path, **SHAPE), work.inctrain(model, path))


@pytest.mark.parametrize(
    "change",
    [
        {"crosses": "city*mobile"},
        {"ignore_cols": "city"},
        {"numeric_cols": "views"},
        {"categorical_cols": "p*"},
        {"categorical_cols": "day"},
        {"multi_cols": "city"},
        {"multi_weighted_cols": "tags"},
        {"multi_separator": ";"},
        {"numeric_encoding": "values"},
        {"numeric_buckets": 32},
        {"negative_col": "city"},
        {"label_col": "mobile"},
        {"normalize": True},
    ],
    ids=str,
)
def test_options_that_would_change_a_models_features_are_refused(work, change):
    path = save_csv(work, TABLE[:50])
    model, options = work.train(path, **SHAPE), data(**change)
    for action in (work.predict, work.evaluate, work.inctrain):
        with pytest.raises(OptionError, match=next(iter(options))):
            action(model, path, **options)


def test_a_late_row_that_contradicts_the_sample_names_the_option(work):
    cells = [f"{n % 97}.5" for n in range(60_000)]
    cells[700] = "free"
    source = read_source(table_file(work, price=cells))
    with pytest.raises(ShardfmError, match=r"line 702: 'free' .* ml.data.categorical.cols"):
        source.read(0, 1000)
