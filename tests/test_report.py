"""The page that describes a run."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest

from shardfm.core.losses import LOSSES, sigmoid
from shardfm.core.metrics import Tally
from shardfm.driver.report.page import calibration, render


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def curves(self, style):
        return [
            np.array([point.split(",") for point in attributes["points"].split()], float)
            for tag, attributes in self.tags
            if tag == "polyline" and attributes["class"] == style
        ]


def epochs(count, **figures):
    return [
        {"epoch": n, "train.loss": 1 / n, **figures, "rows": 1000, "seconds": 0.5}
        for n in range(1, count + 1)
    ]


def tally_of(loss, scores, labels, weights=()):
    tally = Tally()
    tally.observe(LOSSES[loss], np.array(scores), np.array(labels), np.array(weights))
    return tally


@pytest.mark.parametrize(("loss", "rows"), [("logistic", 2000), ("hinge", 200_000)])
def test_calibration_equals_sorting_the_rows_into_equal_bins(loss, rows):
    random = np.random.default_rng(0)
    scores = np.sort(random.normal(-1, 1, rows).astype(np.float32))
    chances = sigmoid(LOSSES[loss].log_odds(scores))
    labels = random.random(rows) < chances / 2
    found = np.array(calibration(tally_of(loss, scores, labels), LOSSES[loss]))
    assert found[:, 0] == pytest.approx(chances.reshape(20, -1).mean(axis=1), abs=1e-3)
    assert found[:, 1] == pytest.approx(labels.reshape(20, -1).mean(axis=1), abs=1e-3)
    assert found[:, 2].sum() == rows


def test_calibration_counts_weights_and_needs_probabilities():
    weighted = tally_of("logistic", [0.0, 0.0, 9.0], [1, 0, 1], [3.0, 1.0, 0.0])
    assert calibration(weighted, LOSSES["logistic"]) == [(0.5, 0.75, 4.0)]
    assert calibration(weighted, LOSSES["bpr"]) == []
    assert calibration(tally_of("squared", [1.0], [2.0]), LOSSES["squared"]) == []
    assert calibration(Tally(), LOSSES["logistic"]) == []


def test_users_text_stays_text_and_nothing_is_fetched():
    hostile = '</title><script src="//x">&amp;'
    text = render(hostile, epochs(2), 2, [], {hostile: hostile, "path": "caf\udce9"})
    page = Page(text.encode().decode())
    assert page.texts.count(hostile) == 4
    assert not [tag for tag, given in page.tags if tag == "script" or {"src", "href"} & set(given)]


@pytest.mark.parametrize("count", [1, 2, 1000])
@pytest.mark.parametrize("figure", [0.0, -3.0, 0.7, 1e-30, 1e30])
def test_every_epoch_is_drawn_inside_its_chart(count, figure):
    page = Page(render("run", epochs(count, **{"validate.r2": figure}), 1, [], {}))
    (loss, speed), (r2,) = page.curves("first"), page.curves("second")
    for curve in (loss, speed, r2):
        assert len(curve) == count
        assert ((curve > 0) & (curve < (380, 240))).all()
    assert (np.diff(loss[:20], axis=0) > 0).all()  # A falling loss runs right and down.


@pytest.mark.parametrize("figure", [None, float("nan")])
def test_an_undefined_figure_is_named_and_not_drawn(figure):
    text = render("run", epochs(3, **{"validate.auc": figure}), 3, [], {})
    assert "undefined" in text
    assert not re.search(r"\b(nan|None|AUC)\b", text)


def test_each_fold_has_its_own_curve():
    history = [{"fold": fold, **line} for fold in (1, 2, 3) for line in epochs(fold + 1)]
    page = Page(render("run", history, 2, [], {}))
    assert [len(curve) for curve in page.curves("first")] == [2, 3, 4] * 2
    assert page.curves("guide") == []
