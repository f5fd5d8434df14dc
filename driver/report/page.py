"""A run as one HTML page that needs no script and no network."""

import math
from collections.abc import Callable, Iterable, Sequence
from html import escape

import numpy as np

from shardfm.core.losses import Loss, sigmoid
from shardfm.core.metrics import Metrics, Tally
from shardfm.driver.report import charts
from shardfm.driver.report.charts import Line

_MAX_BINS = 20
_BIN_ROWS = 50  # With fewer, a bin's rate is mostly noise.
_CURVES = {
    "validate.auc": "AUC",
    "validate.gauc": "Group AUC",
    "validate.rmse": "Root mean squared error",
    "validate.mae": "Mean absolute error",
    "validate.r2": "R squared",
}
_STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --soft: #596577; --rule: #dfe3e9;
  --paper: #fff; --first: #c2570c; --second: #1d63c9; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #9ba7b8; --rule: #333b47;
  --paper: #15191f; --first: #f59a56; --second: #6ea8fe; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 980px; margin: 0 auto; padding: 16px 16px 48px; }
h1 { font-size: 1.5em; margin: .5em 0 .2em; overflow-wrap: anywhere; }
h2 { font-size: 1.15em; margin: 1.6em 0 .5em; }
p, dt, .legend, summary { color: var(--soft); }
dl, .charts { display: grid; gap: 12px; }
dl { grid-template-columns: repeat(auto-fill, minmax(148px, 1fr)); }
dl div, figure { border: 1px solid var(--rule); border-radius: 6px; padding: 8px 12px; margin: 0; }
dt, .legend { font-size: 13px; }
dd { margin: 0; font-size: 1.25em; }
.charts { grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr)); }
figcaption { font-weight: 600; }
svg { display: block; width: 100%; max-width: 480px; margin: auto; }
text { font-size: 12px; fill: var(--soft); text-anchor: middle; }
text.y { text-anchor: end; }
.grid { stroke: var(--rule); }
polyline { fill: none; stroke: currentColor; stroke-width: 1.8; stroke-linejoin: round; }
circle { fill: currentColor; }
.first { color: var(--first); }
.second { color: var(--second); }
.guide { color: var(--soft); stroke-width: 1; stroke-dasharray: 4 3; }
.legend { display: flex; flex-wrap: wrap; gap: 0 14px; justify-content: center; }
i { display: inline-block; width: 16px; margin: 0 5px 4px 0; border-top: 2px solid; }
i.guide { border-top: 1px dashed; }
.epochs { overflow: auto; max-height: 420px; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 10px; border-bottom: 1px solid var(--rule); }
.epochs th, .epochs td { text-align: right; white-space: nowrap; }
.epochs th { position: sticky; top: 0; background: var(--paper); }
.saved { font-weight: 700; }
.options { width: 100%; table-layout: fixed; }
.options td { overflow-wrap: anywhere; vertical-align: top; }
"""


def calibration(tally: Tally, loss: Loss) -> list[tuple[float, float, float]]:
    """Mean prediction, observed rate and weight, in bins of about equal weight."""
    if not loss.classifies or loss.ranks or not tally.sums["weight"]:
        return []
    histogram = tally.histogram
    chances = sigmoid(loss.log_odds(histogram.scores().astype(np.float64)))
    weights = histogram.positives + histogram.negatives
    count = min(_MAX_BINS, max(tally.rows // _BIN_ROWS, 1))
    shares = (np.cumsum(weights) - weights / 2) / weights.sum()
    bins = np.minimum(shares * count, count - 1).astype(np.int64)
    sums = [
        np.bincount(bins, x).tolist() for x in (chances * weights, histogram.positives, weights)
    ]
    return [
        (predicted / weight, observed / weight, weight)
        for predicted, observed, weight in zip(*sums, strict=True)
        if weight
    ]


def render(
    title: str,
    history: list[Metrics],
    best_epoch: int,
    calibration: list[tuple[float, float, float]],
    options: dict[str, str],
) -> str:
    """`history` has each epoch's line of results. Cross-validation ignores `best_epoch`."""
    folds = len({line["fold"] for line in history if "fold" in line})
    saved = 0 if folds else best_epoch
    rows = sum(line.get("rows") or 0 for line in history)
    seconds = sum(line.get("seconds") or 0 for line in history)
    summary = f"{len(history):,} epoch(s), {rows:,.0f} rows in {seconds:,.2f} s. "
    if folds:
        summary += f"Cross-validation on {folds} folds, each with its own curve."
    elif saved:
        summary += f"Epoch {saved} was saved, with these figures."
    settings = "".join(
        f"<tr><td>{escape(key).replace('.', '.<wbr>')}</td><td>{escape(value)}</td></tr>\n"
        for key, value in sorted(options.items())
    )
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(title)}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{escape(title)}</h1>
<p>{summary}</p>
{_headline(next((line for line in history if line["epoch"] == saved), {}))}
<div class="charts">
{_charts(history, saved, calibration)}</div>
<h2>Epochs</h2>
<div class="epochs" tabindex="0">{_epoch_table(history, saved)}</div>
<h2>Options</h2>
<table class="options">
{settings}</table>
</body>
</html>
"""
    return page.encode(errors="backslashreplace").decode()  # A path need not be UTF-8.


def _shown(figure: float | None) -> str:
    if figure is None or math.isnan(figure):
        return "undefined"
    return f"{figure:,}" if isinstance(figure, int) else f"{figure:#.5g}".removesuffix(".")


def _cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _headline(line: Metrics) -> str:
    cards = [
        f"<div><dt>{escape(name)}</dt><dd>{_shown(figure)}</dd></div>"
        for name, figure in line.items()
        if name.startswith(("train.", "validate."))
    ]
    return f"<dl>{''.join(cards)}</dl>"


def _speed(line: Metrics) -> float | None:
    rows, seconds = line.get("rows"), line.get("seconds")
    return rows / seconds if rows and seconds else None


def _charts(
    history: Sequence[Metrics], saved: int, calibration: Sequence[tuple[float, float, float]]
) -> str:
    def curves(name: str, figure: Callable[[Metrics], float | None] | None = None) -> list[Line]:
        by_fold: dict[float | None, list[charts.Point]] = {}
        for line in history:
            number = figure(line) if figure else line.get(name)
            if number is not None and math.isfinite(number):
                by_fold.setdefault(line.get("fold"), []).append((line["epoch"] or 0, number))
        style = "second" if name.startswith("validat") else "first"
        return [Line(name, style, points) for points in by_fold.values()]

    losses = curves("train.loss") + curves("validate.logloss") + curves("validate.loss")
    figures = [charts.by_epoch("Loss", losses, saved)]
    figures += [charts.by_epoch(title, curves(name), saved) for name, title in _CURVES.items()]
    if calibration:
        bins = Line("validation rows, in bins", "second", [bin_[:2] for bin_ in calibration])
        figures += [
            charts.against_diagonal("Calibration", bins, "mean prediction", "observed rate")
        ]
    speeds = curves("training rows a second", _speed)
    return "".join([*figures, charts.by_epoch("Throughput", speeds, 0, from_zero=True)])


def _epoch_table(history: Sequence[Metrics], saved: int) -> str:
    names = list(dict.fromkeys(name for line in history for name in line))
    rows = [f"<tr>{_cells('th', (name.removeprefix('validate.') for name in names))}</tr>"]
    for line in history:
        start = '<tr class="saved">' if line["epoch"] == saved else "<tr>"
        rows.append(f"{start}{_cells('td', (_shown(line.get(name)) for name in names))}</tr>")
    return "<table>" + "\n".join(rows) + "</table>"
