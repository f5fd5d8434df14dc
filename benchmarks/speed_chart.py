"""The README's chart: our lead over the fastest peer at each kind of work."""

from html import escape

_WIDTH, _LABELS, _LINE, _TOP, _LONGEST = 760, 220, 26, 52, 300


def chart(figures: list[dict]) -> str:
    fastest: dict[str, dict] = {}
    for figure in sorted(figures, key=lambda figure: figure["theirs"]):
        fastest[figure["title"]] = figure
    shown = [figure for figure in figures if figure is fastest[figure["title"]]]
    leads = [figure["ours"] / figure["theirs"] for figure in shown]
    unit, height = _LONGEST / max(leads), _TOP + _LINE * len(shown) + 30
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="14" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="16" y="28" font-size="16" font-weight="bold">'
        "Speed as a multiple of the fastest peer's, on two cores</text>",
    ]
    for number, (figure, lead) in enumerate(zip(shown, leads, strict=True)):
        top, length = _TOP + _LINE * number, round(lead * unit)
        parts += [
            f'<text x="{_LABELS - 10}" y="{top + 14}" text-anchor="end">'
            f"{escape(figure['title'])}</text>",
            f'<rect x="{_LABELS}" y="{top}" width="{length}" height="18" fill="#2f6fbf"/>',
            f'<text x="{_LABELS + length + 8}" y="{top + 14}">'
            f"{lead:.1f}x {escape(figure['peer'])}</text>",
        ]
    level = _LABELS + round(unit)
    parts += [
        f'<path d="M{level} {_TOP - 6}V{height - 28}" stroke="#1f2328" stroke-dasharray="3"/>',
        f'<text x="{level}" y="{height - 12}" text-anchor="middle">the peer</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
