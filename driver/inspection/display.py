"""Summaries and explanations as text for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

_WIDEST = 60  # of a name or cell in a table


def _safe(text: str) -> str:
    """Control characters are spelt out, so that users' text cannot act on a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is text, and the others are figures. Nothing without rows."""
    lines = [[_safe(cell) for cell in row] for row in (heads, *rows)]
    if len(lines) == 1:
        return ""
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, figures, others, strict=True)]).rstrip()
        for name, *figures in lines
    )


def _short(text: str) -> str:
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."


def _size(size: float) -> str:
    for unit, power in ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if size >= power:
            return f"{size / power:.1f} {unit}"
    return f"{size} B"


def _figure(figure: float | None, otherwise: str = "-") -> str:
    return otherwise if figure is None else f"{figure:.4f}"


def _lines(*lines: str) -> str:
    return "\n".join(map(_safe, filter(None, lines)))


def summary_text(found: dict[str, Any]) -> str:
    metrics = (f"{name}={_figure(x, 'undefined')}" for name, x in found["metrics"].items())
    head = _lines(
        found["path"],
        f"{'Slim ' * found['slim']}{found['model']} with the {found['loss']} loss, "
        f"on {found['data']} data: {found['keys']:,} keys, {_size(found['bytes'])}",
        f"Epoch {found['epochs']}, after {found['rows_seen']:,} rows in all",
        " ".join(metrics),
        "Every file passes its checksum" * found["verified"],
    )
    tables = _table(
        ("Table", "Rows", "Width", "Type", "On disk"),
        (
            (t["name"], f"{t['rows']:,}", str(t["width"]), t["type"], _size(t["bytes"]))
            for t in found["tables"]
        ),
    )
    fields = _table(
        ("Field", "Keys", "Importance"),
        (
            (
                _short(field["name"]),
                f"{'' if field['all_keys'] else 'at least '}{field['keys']:,}",
                _figure(field["importance"]),
            )
            for field in found["fields"]
        ),
    )
    pairs = _table(
        ("Pair of fields", "Importance"),
        ((" x ".join(map(_short, p["fields"])), _figure(p["importance"])) for p in found["pairs"]),
    )
    options = _lines("Options", *(f"  {key}={x}" for key, x in sorted(found["options"].items())))
    blocks = head, tables, fields, pairs, _lines(*found["notes"]), options
    return "\n\n".join(filter(None, blocks))


def explanation_text(found: dict[str, Any]) -> str:
    figures = [f"{n} {found[n]:.6f}" for n in ("score", "unclipped", "probability") if n in found]
    features = [
        (
            _short(feature["feature"]) + ("" if feature["known"] else " (no weights)"),
            f"{feature['value']:.6g}",
            f"{feature['contribution']:+.6f}",
        )
        for feature in found["features"]
    ]
    pairs = (
        (
            " x ".join(map(_short, p["features"])),
            f"{p['attention']:.4f}",
            f"{p['contribution']:+.6f}",
        )
        for p in found.get("pairs", ())
    )
    blocks = (
        _lines(f"{found['source']}: {', '.join(figures)}"),
        _table(
            ("Feature", "Value", "Contribution"),
            [("(bias)", "", f"{found['bias']:+.6f}"), *features],
        ),
        _table(("Pair", "Attention", "Contribution"), pairs),
    )
    return "\n".join(filter(None, blocks)) + "\n"
