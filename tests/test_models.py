"""Every model and loss against a brute-force formula and its finite differences."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from formulas import Formulas, total_loss
from msgspec.structs import replace
from networks import NETWORKS, network_spec

from shardfm.core import passes, ranking
from shardfm.core.batch import make_batch
from shardfm.core.errors import ShardfmError
from shardfm.core.keys import mix
from shardfm.core.layers import field_pairs, first_layer
from shardfm.core.losses import LOSSES, loss_of
from shardfm.core.models import MODELS, table_shapes
from shardfm.core.pairing import with_pair_keys
from shardfm.core.rows import Rows, offsets_of
from shardfm.core.specs import ModelSpec
from shardfm.core.tape import Tape

NUMERIC = tuple(mix(np.array([4, 99, 1], np.uint64)).tolist())  # No row has id 99.
DEEP = {"fields": 3, "hidden": (5, 3), "numeric": NUMERIC}
SHAPES = {
    "lr": {},
    "poly2": {},
    "fm": {},
    "ffm": {"fields": 3},
    "hofm": {},
    "deepfm": DEEP,
    "widedeep": DEEP,
    "nfm": {"hidden": (5,), "numeric": NUMERIC},
    "afm": {"attention": 4},
    "deepcross": DEEP,
    "pnn": DEEP,
    "dcn": DEEP | {"cross_layers": 2},
    "xdeepfm": DEEP | {"cin": (4, 2)},
}
REGULARISED = {"batch_norm": True, "dropout": 0.25, "pair_dropout": 0.25}
# (id, field, value). Field 3 is past the models' three, as a cross of Wide&Deep is.
RAGGED = [
    [(1, 0, 1.0), (4, 1, 0.5), (7, 2, -1.5)],
    [],
    [(5, 0, 1.0), (6, 0, 1.0), (9, 2, 1.0)],
    [(2, 1, 2.0)],
    [(4, 1, 1.0), (4, 1, 0.5), (1, 0, -1.0), (8, 2, 1.0), (3, 3, 1.0)],
    [(7, 2, 1.0), (1, 0, 0.0)],
    [(9, 2, 0.7), (2, 1, -0.4), (5, 0, 1.2), (6, 0, 0.3)],
    [(6, 0, 1.0), (2, 1, 1.0), (8, 2, 1.0)],
]
PLAIN = [[(1 + 3 * f + n * (f + 1) // 2 % 3, f, 1.0) for f in range(3)] for n in range(8)]
# Rows past one and two sets of lanes, whose fields run on, repeat and skip.
LONG = [
    [(j + n, (j - j // 7 + j // 11 * 2) % 20, 0.3 - j % 3 * 0.2) for j in range(length)]
    for n, length in enumerate([35, 2, 17, 16, 0, 5, 1, 3])
]
# Rows that end in each of FFM's first three spans, and at their edges.
LONGER = [
    [((j * 7 + n) % 60, (j - j // 13) % 70, 0.2 - j % 3 * 0.15) for j in range(length)]
    for n, length in enumerate([101, 48, 0, 49, 96, 7, 97, 60])
]
# Lists past FFM's pairwise limit, beside short rows. Keys repeat, and fields are in any order.
LISTS = [
    [((j * 7 + n) % 40, j * j % 7, 0.2 - j % 3 * 0.15) for j in range(length)]
    for n, length in enumerate([3, 140, 0, 1, 5, 2, 150, 4])
]
LONG_SHAPES = {"ffm": {"fields": 19}, "afm": {"attention": 5}}
LABELS = np.array([1, 0, 0, 1, 0, 1, 1, 0.0])
WEIGHTS = np.array([1, 2, 0.5, 1.5, 1, 0, 1, 3])
GROUPS = np.array([7, 7, 7, 7, 7, 2, 9, 9], np.uint64)
STREAM = (0, 1, 2)


def spec_of(name, rank=3, **more):
    return ModelSpec(name, rank=rank, huber_delta=0.6, margin=0.8, **SHAPES[name] | more)


def rows_in_any_fields(seed):
    """Ids and fields repeat. Half of the rows have their fields in order."""
    random, rows = np.random.default_rng(seed), []
    for number, length in enumerate(random.integers(0, 10, len(LABELS))):
        ids, fields = random.integers(0, 9, (2, length)).tolist()
        values = random.normal(0, 0.5, length).round(2)
        rows.append(list(zip(ids, sorted(fields) if number % 2 else fields, values, strict=True)))
    return rows


def batch_of(rows, plain=False):
    """With `plain`, values, fields and weights are left to their defaults."""
    ids, fields, values = np.reshape([entry for row in rows for entry in row], (-1, 3)).T
    count = len(rows)
    made = Rows(
        offsets_of(np.array([len(row) for row in rows])),
        mix(ids.astype(np.uint64)),
        np.resize(LABELS, count).astype(np.float32),
        groups=np.resize(GROUPS, count),
    )
    if not plain:
        made.values, made.fields = values.astype(np.float32), fields.astype(np.uint16)
        made.weights = np.resize(WEIGHTS, count).astype(np.float32)
    return make_batch(made)


class Case:
    """A model with random weights on some rows, as the product and as formulas."""

    def __init__(self, spec, rows=RAGGED):
        self.spec, self.raw = spec, batch_of(rows, plain=rows is PLAIN)
        self.batch = passes.prepare(spec, self.raw)
        self.row_weights = np.ones(len(rows)) if rows is PLAIN else np.resize(WEIGHTS, len(rows))
        random, self.tables = np.random.default_rng(5), {}
        for name, shape in table_shapes(spec).items():
            size = shape.dense_rows or len(self.batch.keys), shape.width
            table = random.normal(0, 0.8 / max(size[0] * bool(shape.dense_rows), 3) ** 0.5, size)
            self.tables[name] = (abs(table) + 0.5 if "statistics" in name else table).astype("f4")
        self.rows = [[(self.place(mix(np.array([i], "u8"))), f, x) for i, f, x in r] for r in rows]

    def place(self, keys):
        return int(self.batch.keys.searchsorted(keys)[0])

    def pair_key(self, first, second):
        keys = self.batch.keys[sorted([first, second])]
        paired = with_pair_keys(make_batch(Rows(np.array([0, 2], "u4"), keys, np.ones(1, "f4"))))
        return self.place(np.setdiff1d(paired.keys, keys))

    def pull(self, keys):
        places, shapes = self.batch.keys.searchsorted(keys), table_shapes(self.spec)
        return {n: t if shapes[n].dense_rows else t[places] for n, t in self.tables.items()}

    def score(self):
        return passes.score(self.spec, self, self.raw)

    def learn(self, stream=STREAM):
        return passes.learn(self.spec, loss_of(self.spec), self.batch, self.tables, stream)

    def formulas(self, changed=(), **training):
        tables = {name: table.astype(float) for name, table in self.tables.items()} | dict(changed)
        places = {key: place for place, key in enumerate(self.batch.keys.tolist())}
        numeric = [places.get(key) for key in self.spec.numeric]
        return Formulas(
            self.spec, tables, self.rows, pair_key=self.pair_key, numeric=numeric, **training
        )


@pytest.fixture
def masks(monkeypatch):
    """The dropout masks that the product draws, in order."""
    drawn, draw = [], Tape.dropout_mask
    monkeypatch.setattr(Tape, "dropout_mask", lambda *a: drawn.append(draw(*a)) or drawn[-1])
    return drawn


CASES = {
    **{f"{m}-{loss}": (spec_of(m, loss=loss), RAGGED) for m in SHAPES for loss in LOSSES},
    **{f"{m}-rank{k}": (spec_of(m, k), RAGGED) for m in SHAPES for k in (1, 4, 19)},
    **{f"{m}-plain": (spec_of(m), PLAIN) for m in SHAPES},
    **{f"{m}-regularised": (spec_of(m, **REGULARISED), RAGGED) for m in SHAPES},
    **{f"json-{name}": (network_spec(layers), RAGGED) for name, layers in NETWORKS.items()},
    **{f"json-{name}-plain": (network_spec(layers), PLAIN) for name, layers in NETWORKS.items()},
    **{
        f"{m}-long{k}": (spec_of(m, k, **LONG_SHAPES[m]), LONG) for m in LONG_SHAPES for k in (4, 6)
    },
    **{
        f"ffm-seated{k}": (spec_of("ffm", k, fields=2 + k % 7), rows_in_any_fields(k))
        for k in (1, 2, 3, 4, 5, 7, 8, 10, 16, 33)
    },
    **{f"ffm-tiled{k}": (spec_of("ffm", k, fields=66), LONGER) for k in (4, 19)},
    "ffm-lists": (spec_of("ffm", fields=4), LISTS),
    "widedeep-no-hidden": (spec_of("widedeep", hidden=()), RAGGED),
    "nfm-no-hidden": (spec_of("nfm", hidden=()), RAGGED),
    "pnn-one-field": (spec_of("pnn", fields=1), RAGGED),
}


def test_the_table_has_every_model():
    assert SHAPES.keys() == MODELS.keys()


@pytest.mark.parametrize("name", CASES)
def test_scores_losses_and_gradients_match_the_formulas(name, masks):
    case = Case(*CASES[name])
    np.testing.assert_allclose(case.score(), case.formulas().scores(), rtol=1e-4, atol=1e-5)
    assert not masks

    losses, gradients = case.learn()
    training = {"row_weights": case.row_weights, "masks": masks}

    def cost(changed=()):
        scores = case.formulas(changed, **training).scores()
        return total_loss(case.spec, scores, LABELS, case.row_weights, GROUPS)

    assert losses @ case.row_weights == pytest.approx(cost(), rel=1e-4)
    assert gradients.keys() == case.tables.keys()
    formulas = case.formulas(**training)
    formulas.scores()
    random = np.random.default_rng(1)
    for table, weights in case.tables.items():
        gradient = gradients[table]
        assert gradient.dtype == np.float32
        if table in formulas.statistics:
            moved = weights - gradient / case.row_weights.sum()
            np.testing.assert_allclose(moved, formulas.statistics[table], atol=1e-5)
            continue
        for _ in range(2):  # A random direction shows an error in any one weight.
            step = random.normal(0, 1, weights.shape)
            rise = cost({table: weights + 1e-6 * step}) - cost({table: weights - 1e-6 * step})
            slack = 1e-4 * (1 + float(np.linalg.norm(gradient)))
            assert (gradient * step).sum() == pytest.approx(rise / 2e-6, abs=slack), table


def test_ffm_visits_no_pairs_of_long_lists_and_every_pair_of_other_rows(monkeypatch):
    tiles, list_tiles = [], field_pairs._tiles
    monkeypatch.setattr(field_pairs, "_tiles", lambda a: tiles.extend(list_tiles(a)) or ())
    long_list = [(j, min(j, 2), 0.01) for j in range(2000)]
    mostly_crosses = [(j, j, 1.0) for j in range(100)]
    Case(spec_of("ffm", 4, fields=4), [long_list, mostly_crosses, RAGGED[0]]).learn()
    assert {row for rows, _, _ in tiles for row in rows.tolist()} == {1, 2}


def test_an_ffm_rows_score_does_not_depend_on_its_neighbours():
    case = Case(spec_of("ffm", 4, fields=4), LISTS)
    separately = [passes.score(case.spec, case, batch_of([row]))[0] for row in LISTS]
    np.testing.assert_array_equal(case.score(), separately)


def test_fm_scores_the_worked_example_and_an_empty_row_scores_the_bias():
    batch = batch_of([[(1, 0, 1), (2, 1, 2)], []])
    order = np.argsort(mix(np.array([1, 2], np.uint64)))
    tables = {
        "bias": np.array([[0.1]], "f4"),
        "linear": np.array([[0.2], [-0.3]], "f4")[order],
        "embedding": np.array([[1, 2], [0.5, -1]], "f4")[order],
    }
    scores = passes.score(ModelSpec("fm", rank=2), SimpleNamespace(pull=lambda _: tables), batch)
    assert scores.tolist() == pytest.approx([-3.3, 0.1])


@pytest.mark.parametrize(
    "spec", [spec_of("nfm", hidden=(), numeric=()), spec_of("afm")], ids=["nfm", "afm"]
)
def test_nfm_without_hidden_layers_and_afm_with_even_attention_are_fm(spec):
    case, fm = Case(spec), Case(spec_of("fm"))
    case.tables |= fm.tables
    case.tables["output"][:] = table_shapes(spec)["output"].first_mean
    if spec.attention:
        assert not np.allclose(case.score(), fm.score(), atol=1e-4)
        case.tables["attention_output"][:] = 0
    np.testing.assert_allclose(case.score(), fm.score(), atol=1e-5)
    for name, gradient in fm.learn()[1].items():
        np.testing.assert_allclose(case.learn()[1][name], gradient, atol=1e-5)


@pytest.mark.parametrize("loss", ["logistic", "bpr"])
@pytest.mark.parametrize("name", [*SHAPES, "json-afm", "json-pnn", "json-shared-table"])
def test_pieces_change_nothing(name, loss, monkeypatch):
    case = Case(replace(CASES[f"{name}-plain"][0], loss=loss))
    scores, (losses, gradients) = case.score(), case.learn()
    monkeypatch.setattr(passes, "PIECE_FLOATS", 20)
    monkeypatch.setattr(passes, "PULL_FLOATS", 10)
    monkeypatch.setattr(ranking, "_PAIRS_AT_ONCE", 2)
    np.testing.assert_allclose(case.score(), scores, atol=1e-5)
    np.testing.assert_allclose(case.learn()[0], losses, atol=1e-5)
    for table, gradient in case.learn()[1].items():
        np.testing.assert_allclose(gradient, gradients[table], atol=1e-5)


SHARING = [*RAGGED[:7], [(1, 2, 1.0), (7, 1, 2.0)]]  # Two keys are in two fields each.


@pytest.mark.parametrize(
    ("rows", "repeats", "tabled"),
    [(PLAIN, 0, [0, 1, 2]), (PLAIN, 3, [2]), (RAGGED, 3, [1]), (SHARING, 0, [0, 1])],
)
@pytest.mark.parametrize("piece_floats", [20, 1000])
def test_products_by_value_change_nothing(rows, repeats, tabled, piece_floats, monkeypatch):
    case, made = Case(spec_of("deepfm", loss="bpr", hidden=(70, 3)), rows), []
    scores, (losses, gradients) = case.score(), case.learn()
    tabulate = first_layer._tabulate
    monkeypatch.setattr(first_layer, "_tabulate", lambda *a: made.append(tabulate(*a)) or made[-1])
    monkeypatch.setattr(first_layer, "FEWEST_ROWS", 1)
    monkeypatch.setattr(first_layer, "REPEATS", repeats)
    monkeypatch.setattr(passes, "PIECE_FLOATS", piece_floats)
    np.testing.assert_allclose(case.score(), scores, atol=1e-5)
    np.testing.assert_allclose(case.learn()[0], losses, atol=1e-5)
    for table, gradient in case.learn()[1].items():
        np.testing.assert_allclose(gradient, gradients[table], atol=1e-5)
    assert list(made[-1].spans) == tabled


def test_only_small_fields_with_few_entries_get_products_by_value(monkeypatch):
    rows = [
        [(n % 2, 0, 1), (10 + n % 5, 1, 1), (20 + n % 3, 2, 1), *[(30, 3, 1)] * 3]
        for n in range(600)
    ]
    monkeypatch.setattr(first_layer, "MOST_FLOATS", (2 + 3) * 7)
    batch, weights = batch_of(rows), np.ones((4, 2, 7), "f4")
    vectors = np.ones((len(batch.keys), 2), "f4")
    assert list(first_layer._tabulate(batch, vectors, weights.reshape(8, 7), weights).spans) == [
        0,
        2,
    ]


@pytest.mark.parametrize("name", ["ffm", "afm", "xdeepfm", "pnn", "json-afm", "json-pnn"])
def test_memory_stays_bounded_with_many_fields(name):
    """All the pairs of these rows at once would take 163 MB."""
    if name.startswith("json-"):
        spec = network_spec(NETWORKS[name.removeprefix("json-")], fields=160)
    else:
        spec = spec_of(name, 8, **{} if name == "afm" else {"fields": 160})
    case = Case(spec, [[(field, field, 1.0) for field in range(160)]])
    case.learn()
    case.batch = make_batch(case.batch.rows(), np.zeros(400, int))
    tracemalloc.start()
    try:
        case.learn()
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", SHAPES)
def test_rows_without_any_feature_train(name):
    case = Case(spec_of(name, **REGULARISED), [[], []])
    assert np.isfinite(case.score()).all()
    assert all(np.isfinite(gradient).all() for gradient in case.learn()[1].values())


def test_dropout_follows_its_stream_and_keeps_the_mean():
    def mask(*stream):
        return Tape(spec_of("fm"), batch_of([[]]), {}, stream).dropout_mask((301, 99), 0.3)

    assert (mask(1, 2) == mask(1, 2)).all()
    assert (mask(1, 2) != mask(1, 3)).mean() == pytest.approx(2 * 0.3 * 0.7, abs=0.01)
    assert (mask(1, 2) == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert mask(1, 2).mean() == pytest.approx(1, abs=0.015)


def test_each_layer_and_piece_draws_its_own_mask(masks, monkeypatch):
    monkeypatch.setattr(passes, "PIECE_FLOATS", 4 * 40)
    Case(spec_of("widedeep", hidden=(40, 40), dropout=0.5)).learn()
    assert len({mask.tobytes() for mask in masks}) == 4


def test_poly2_has_one_key_for_each_unordered_pair():
    rows = [[(1, 0, 1), (2, 1, 1), (3, 2, 1)], [(2, 0, 1), (1, 1, 1)], [(0, 0, 1), (0, 0, 1)]]
    counts = with_pair_keys(batch_of(rows)).counts
    assert sorted(counts) == [1, 1, 1, 1, 2, 2, 2, 2]


@pytest.mark.parametrize("name", ["poly2", "afm"])
def test_a_row_with_too_many_pairs_is_refused(name):
    with pytest.raises(ShardfmError, match="2,049 features"):
        Case(spec_of(name), [[(number, 0, 1) for number in range(2049)]]).score()


def test_clipping_bounds_predictions_but_not_training():
    free = Case(spec_of("fm", loss="squared"))
    clipped = Case(replace(free.spec, clip=(-0.25, 0.25)))
    assert abs(free.score()).max() > 0.25
    np.testing.assert_array_equal(clipped.score(), free.score().clip(-0.25, 0.25))
    np.testing.assert_array_equal(clipped.learn()[0], free.learn()[0])
