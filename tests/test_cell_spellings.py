"""Lists, missing values, ids and Unicode text have the same keys however a tool writes them."""

import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from support import ROOT, entries_of, read_source
from tables import data, roles_in, rows_in, save_csv, save_parquet

import shardfm
from shardfm.core.errors import ShardfmError
from shardfm.core.features.normalization import STABLE_RANGES, clean_cell


def write_column(work, cells, name="a"):
    return save_csv(work, pa.table({"label": np.arange(len(cells)) % 2, name: cells}))


def read_entries(work, cells, **options):
    return entries_of(rows_in(write_column(work, cells), **data(**options)))


def read_typed_entries(work, cells):
    return entries_of(rows_in(save_parquet(work, {"label": [1] * len(cells), "a": cells})))


@pytest.mark.parametrize(
    ("items", "cells"),
    [
        (
            [3, 17],
            ["[3, 17]", "[3,17]", "[ 3 17]", "[3\n 17]", "{3,17}", "(3, 17)", "3,17", "3|17"],
        ),
        ([3, 17], ["[ 3. 17. nan]", "[3.0, None, 17.0]", "[np.int64(3), np.int64(17)]"]),
        ([3, 17], ['["3", "17"]', "{3,NULL,17}", "[3,\u00a017]\u200b"]),
        ([3], ["[3]", "(3,)", "{3}", "3", "3.0"]),
        (["a", "b c"], ["['a', 'b c']", "['a' None 'b c']", '{a,"b c"}', "[a, b c]", "a|b c"]),
        (["it's", "x, y|z"], ["""["it's", 'x, y|z']""", r"""['it\'s', "x, y|z"]"""]),
        (["\u00e9", "\U0001f600"], [r'["\u00e9", "\ud83d\ude00"]', r"['\xe9', '\U0001f600']"]),
        (["[a]", "(b)"], ["[a]|(b)", "['[a]', '(b)']"]),
        ([], ["[]", "{}", "()", "", "NULL", "[None]", "<NA>"]),
    ],
)
def test_a_list_in_text_has_the_keys_of_a_typed_list(work, items, cells):
    assert read_entries(work, cells, multi_cols="a") == read_typed_entries(work, [items]) * len(
        cells
    )


def test_a_map_in_text_is_a_weighted_list(work):
    cells = ["{'a': 2.0, 'b:c': 0.5}", '{"a":2,"b:c":0.5}', "{a -> 2.0, b:c -> 0.5}"]
    cells += ["[('a', 2.0), ('b:c', 0.5)]", '[{"k": "a", "v": 2}, {"k": "b:c", "v": 0.5}]']
    typed = pa.array([[("a", 2.0), ("b:c", 0.5)]], pa.map_(pa.string(), pa.float64()))
    assert read_entries(work, cells) == read_typed_entries(work, typed) * len(cells)


def create_cells(pattern, max_item_count):
    random = np.random.default_rng(0)
    rows = (random.integers(1, 70, 1 + n % max_item_count).tolist() for n in range(400))
    return [pattern(row) for row in rows]


@pytest.mark.parametrize(
    ("cells", "role"),
    [
        (create_cells(str, 3), "multi"),
        (create_cells(lambda row: str(np.array(row)), 3), "multi"),
        (create_cells(lambda row: ",".join(map(str, row)), 2), "multi"),
        (create_cells(lambda row: " ".join(map(str, row)), 5), "multi"),
        (create_cells(lambda row: ", ".join(f"genre {n}" for n in row), 3), "multi"),
        (create_cells(lambda row: ";".join(f"g{n}" for n in row), 3), "multi"),
        ([f"{n / 100:.2f}".replace(".", ",") for n in range(100, 9000, 7)], "real"),
        ([f"{n / 4:g}".replace(".", ",") for n in range(400)], "real"),
        (["Paris, TX", "Austin, TX", "New York, NY", "Remote"] * 20, "category"),
        (["(0, 10]", "[10,100)", "500+"] * 20, "category"),
        (["[deleted]", "ann", "bob"] * 20, "category"),
        (["(direct)", "(not set)"] * 20, "category"),
        (['{"os": "ios"}', '{"os": "android"}'] * 20, "category"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[1],
)
def test_lists_are_told_from_other_text(work, cells, role):
    path = write_column(work, cells)
    assert roles_in(path) == {"a": role}
    if role == "multi":
        assert np.diff(rows_in(path).offsets)[:2].tolist() == [1, 2]


def test_an_abbreviated_numpy_list_is_refused(work):
    with pytest.raises(ShardfmError, match=r"line 3: .* abbreviated"):
        read_entries(work, ["[1 2]", str(np.arange(2000))])


def test_huge_and_tiny_list_weights_are_rescaled(work):
    def read_weighted(factor):
        cells = [f"a:{factor * (n % 4 + 1) / 4}|b:{factor / 2}|c" for n in range(8)]
        return read_entries(work, [*cells, ""], multi_weighted_cols="a")

    assert read_weighted(2.0**20) == read_weighted(2.0**-20) == read_weighted(1)


def test_invisible_differences_change_no_key(work):
    variants = {
        "news": ["news\u00a0", "\ufeffnews", "ne\u200bw\u00ads", "\u200enews\u3000"],
        "caf\u00e9 au lait, large": ["cafe\u0301 au lait, large", "caf\u00e9 au lait,\u00a0large"],
        "\ud55c\uae00": [unicodedata.normalize("NFD", "\ud55c\uae00")],
        "Ab9": ["\uff21\uff42\uff19"],
        "-7": ["\u22127", "-7.0\u00a0"],
        "1234567": ["1\u202f234\u202f567"],
        "": ["\u00a0", "NA\u200b"],
    }
    expected = [clean for clean, cells in variants.items() for _ in cells]
    actual = [cell for cells in variants.values() for cell in cells]
    options = {"categorical_cols": "a"}
    assert read_entries(work, actual, **options) == read_entries(work, expected, **options)
    numbers = [f"{n * 37.25 - 900:,}" for n in range(80)]
    unclean = [f"{n}\u00a0".replace("-", "\u2212").replace(",", "\u00a0") for n in numbers]
    assert read_entries(work, unclean) == read_entries(work, [n.replace(",", "") for n in numbers])


def test_amounts_with_a_trailing_sign_are_not_taken_for_categories(work):
    path = write_column(work, [f"{n}.25{'-' * (n % 2)}" for n in range(80)])
    with pytest.raises(ShardfmError, match=r"line 3: column 'a' looks numeric"):
        rows_in(path)


def test_characters_that_skip_cleaning_need_none():
    characters = [chr(code) for first, last in STABLE_RANGES for code in range(first, last + 1)]
    assert not any(map(unicodedata.combining, characters))
    text = "".join(characters).encode()
    assert clean_cell(text) == text


def test_na_stays_a_code_only_beside_codes_and_one_missing_spelling(work):
    def count_keys(cells):
        return len({row[0][0] for row in read_entries(work, cells)})

    assert count_keys(["US", "EU", "NA", ""]) == 4
    assert count_keys(["US", "EU", "NA", "", "null"]) == 3
    assert count_keys(["news", "sport", "NA", ""]) == 3
    model = shardfm.load(work.train(write_column(work, ["US", "NA", "DE", "NA"] * 50)))
    assert model.score({"a": "NA"}) == model.score({"a": None}) != model.score({"a": "US"})


@pytest.mark.parametrize("cell", ["1.5304589014772853e+19", "1.5304589014772853E19", "1.23457E+11"])
def test_ids_that_lost_digits_in_text_are_refused(work, cell):
    with pytest.raises(ShardfmError, match=r"line 3: .* column 'user_id' .* kept its digits"):
        rows_in(write_column(work, ["17", cell], "user_id"))
    with pytest.raises(ShardfmError, match=r"line 3: .* kept its digits"):
        read_entries(work, ["[17]", f"[17, {cell}]"])


def test_exact_numbers_have_one_key_and_hex_tokens_stay_text(work):
    options = {"categorical_cols": "a"}
    actual = read_entries(work, ["1.2341034E7", "1e+05", "-1.0E-4", "07", "00"], **options)
    assert actual == read_entries(work, ["12341034", "100000", "-0.0001", "7", "0"], **options)
    tokens = ["1e345678", "1e345679", "12e45678", "1e5", "100000", "007", "7"]
    assert len({row[0][0] for row in read_entries(work, tokens, **options)}) == len(tokens)


def test_names_tell_amounts_from_ids_when_users_recur(work):
    random = np.random.default_rng(0)
    users = random.zipf(1.3, 5000) % 300
    counts = random.lognormal(3, 1.5, 300).astype(int)[users]
    table = {"label": users % 2, "fans_num": counts, "segment": counts}
    table |= {"duration_ms": counts * 33 + 5000, "store_num": users * 7 % 300 + 1000}
    assert roles_in(save_parquet(work, table)) == {
        "fans_num": "count",
        "segment": "category",
        "duration_ms": "real",
        "store_num": "category",
    }


def test_a_format_1_model_keeps_its_rules_through_inctrain(work):
    released = ROOT / "tests/released/format-1"
    updated = work.inctrain(released / "deepfm.csv", released / "rows.csv")
    current = work.train(released / "rows.csv")
    row = {"user": 1, "site": "a", "price": 2.3, "tags": "x"}
    pairs = [
        ("site", "NA", None),
        ("site", "a\u00a0", "a"),
        ("site", "2024-03-01T00:00:00", "2024-03-01"),
        ("user", "03", 3),
        ("user", "3.0e+0", 3),
        ("tags", "['x']", "x"),
        ("tags", "3,17", "3|17"),
    ]
    for directory in (released / "deepfm.csv", updated, current):
        model = shardfm.load(directory)
        for name, *cells in pairs:
            first, second = (model.encode(row | {name: cell}).keys.tolist() for cell in cells)
            assert (first == second) == (directory == current), (directory, cells)
    assert read_source(released / "rows.csv").spec.schema.rules_version == 2


@pytest.mark.parametrize(
    ("name", "items", "separator", "max_length", "options"),
    [
        ("tags", [f"t{n}" for n in range(30)], " ", 4, {}),
        ("seen", [f"t{n}" for n in range(30)], " ", 4, data(multi_cols="seen")),
        ("cats", range(1, 10), ",", 2, {}),
        ("tag", range(1, 60), ",", 2, {}),
        ("seen", range(100, 1000), ",", 5, {}),
        ("seen", range(100, 1000), " ", 2, {}),
    ],
)
def test_lists_without_brackets(work, name, items, separator, max_length, options):
    random = np.random.default_rng(0)
    lists = [list(map(str, random.choice(items, n % max_length + 1))) for n in range(100)]
    table = {"label": [0, 1] * 50, "price": [f"{n:.3f}" for n in random.uniform(1, 90, 100)]}
    path = save_csv(work, pa.table(table | {name: list(map(separator.join, lists))}))
    expected = rows_in(save_parquet(work, table | {name: lists}))
    assert entries_of(rows_in(path, **options)) == entries_of(expected)


def test_a_list_does_not_set_the_decimal_mark_of_a_comma_separated_file(work):
    table = {"label": [0, 1], "price": ["12.345", "7.125"], "seen": ["39,43", "5"]}
    path = save_csv(work, pa.table(table))
    assert roles_in(path, **data(categorical_cols="seen"))["price"] == "real"


def test_an_empty_python_set_is_an_empty_list(work):
    lists = [[], [3], [], [3, 17]]
    path = save_csv(work, pa.table({"label": [0, 1] * 2, "seen": [str(set(n)) for n in lists]}))
    expected = rows_in(save_parquet(work, {"label": [0, 1] * 2, "seen": lists}))
    assert list(map(sorted, entries_of(rows_in(path)))) == list(map(sorted, entries_of(expected)))


@pytest.mark.parametrize(
    "cells", [[[3, 17], "3|17", "[5, 3]", 5, None, "NA", []], [{"a": 2.0}, "a:2|b", None, {"b": 1}]]
)
def test_lists_and_text_in_one_column_score_as_they_do_alone(work, cells):
    estimator = shardfm.Classifier().fit(
        [{"seen": cell} for cell in cells * 30], [n % 2 for n in range(len(cells))] * 30
    )
    rows = [{"seen": cell} for cell in cells]
    expected = np.concatenate([estimator.predict_proba([row]) for row in rows])
    assert len(np.unique(expected[:, 1])) > 2
    np.testing.assert_array_equal(estimator.predict_proba(rows), expected)
