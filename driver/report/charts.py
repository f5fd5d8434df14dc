"""Line charts as inline SVG. The page that holds them styles their classes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

Point = tuple[float, float]

_WIDTH, _HEIGHT = 380, 240
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 362, 12, 198
_MAX_DOTS = 40


@dataclass(frozen=True)
class Line:
    name: str
    style: str  # a CSS class
    points: Sequence[Point]


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    step: float

    @staticmethod
    def around(numbers: Sequence[float]) -> _Axis:
        """From one round number to another."""
        low, high = min(numbers), max(numbers)
        if high - low <= 1e-6 * abs(high):
            margin = abs(high) / 20 or 1
            low, high = low - (margin if low else 0), high + margin
        step = _round_step(high - low)
        return _Axis(math.floor(low / step) * step, math.ceil(high / step) * step, step)

    @staticmethod
    def counting(numbers: Sequence[float]) -> _Axis:
        low, high = min(numbers), max(numbers)
        margin = (high - low) / 30 or 0.5
        return _Axis(low - margin, high + margin, max(_round_step(high - low or 1), 1))

    def scale(self, start: float, stop: float) -> Callable[[float], float]:
        return lambda number: start + (stop - start) * (number - self.low) / (self.high - self.low)

    def ticks(self) -> list[tuple[float, str]]:
        first, last = math.ceil(self.low / self.step - 1e-6), int(self.high / self.step + 1e-6)
        return [(n * self.step, self._label(n * self.step)) for n in range(first, last + 1)]

    def _label(self, number: float) -> str:
        largest = max(abs(self.low), abs(self.high))
        if not 1e-4 <= largest < 1e12:
            return f"{number:.4g}"
        units = [(1e9, "G"), (1e6, "M"), (1e3, "k")] if largest >= 1e4 else []
        size, suffix = next((unit for unit in units if largest >= unit[0]), (1, ""))
        decimals = max(0, -math.floor(math.log10(self.step / size) + 1e-9))
        return f"{number / size:.{decimals}f}{suffix}" if number else "0"


def _round_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 5.001)


def by_epoch(title: str, lines: Sequence[Line], saved: int, *, from_zero: bool = False) -> str:
    """Nothing if no line has a point."""
    points = [point for line in lines for point in line.points]
    if not points:
        return ""
    across = _Axis.counting([x for x, _ in points])
    up = _Axis.around([y for _, y in points] + [0] * from_zero)
    guide = Line("saved epoch", "guide", [(saved, up.low), (saved, up.high)])
    guides = [guide] if saved and len({x for x, _ in points}) > 1 else []
    return _figure(title, (across, "epoch"), (up, ""), [*guides, *lines])


def against_diagonal(title: str, line: Line, across_name: str, up_name: str) -> str:
    axis = _Axis.around([0, *(number for point in line.points for number in point)])
    guide = Line("perfect", "guide", [(axis.low, axis.low), (axis.high, axis.high)])
    return _figure(title, (axis, across_name), (axis, up_name), [guide, line])


def _figure(
    title: str, across: tuple[_Axis, str], up: tuple[_Axis, str], lines: Sequence[Line]
) -> str:
    x_of, y_of = across[0].scale(_LEFT, _RIGHT), up[0].scale(_BOTTOM, _TOP)
    shapes = [
        f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_HEIGHT - 6}">{across[1]}</text>',
        f'<text transform="translate(11 {(_TOP + _BOTTOM) // 2}) rotate(-90)">{up[1]}</text>',
    ]
    for number, label in up[0].ticks():
        shapes += [
            f'<path class="grid" d="M{_LEFT} {y_of(number):.1f}H{_RIGHT}"/>',
            f'<text class="y" x="{_LEFT - 6}" y="{y_of(number) + 4:.1f}">{label}</text>',
        ]
    for number, label in across[0].ticks():
        shapes.append(f'<text x="{x_of(number):.1f}" y="{_BOTTOM + 17}">{label}</text>')
    lines = [line for line in lines if line.points]
    for line in lines:
        path = " ".join(f"{x_of(x):.1f},{y_of(y):.1f}" for x, y in line.points)
        shapes.append(f'<polyline class="{line.style}" points="{path}"/>')
        if line.style != "guide" and len(line.points) <= _MAX_DOTS:
            shapes += [
                f'<circle class="{line.style}" cx="{x_of(x):.1f}" cy="{y_of(y):.1f}" r="3">'
                f"<title>{x:.6g}: {y:.6g}</title></circle>"
                for x, y in line.points
            ]
    styles = {line.name: line.style for line in sorted(lines, key=lambda x: x.style == "guide")}
    legend = "".join(
        f'<span><i class="{s}"></i>{escape(name)}</span>' for name, s in styles.items()
    )
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f'{"".join(shapes)}</svg><div class="legend">{legend}</div></figure>\n'
    )
