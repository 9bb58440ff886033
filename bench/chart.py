"""Line charts as SVG, on white, so that they can be read on a dark page too."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 760, 420
LEFT, RIGHT, TOP, BOTTOM = 64, 728, 96, 364  # of the plot
COLORS = ["#0072b2", "#009e73", "#d55e00", "#cc79a7"]  # which the colour-blind can tell apart
INK, FAINT, GRID = "#1f2328", "#59636e", "#e4e7eb"

Point = tuple[float, float]


@dataclass
class Axis:
    """It runs from its first tick to its last."""

    title: str
    ticks: Sequence[float]
    unit: str = ""
    is_logarithmic: bool = False

    def share(self, value: float) -> float:
        low, at, high = (math.log(v) if self.is_logarithmic else v for v in (self.ticks[0], value, self.ticks[-1]))
        return (at - low) / (high - low)

    def label(self, tick: float) -> str:
        return f"{tick:,g}{self.unit}"


def text(x: float, y: float, words: str, anchor: str = "start", color: str = FAINT, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{color}" {style}>{escape(words)}</text>'


def line(points: Sequence[Point], color: str, style: str = "") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{color}" {style}/>'


def chart(
    title: str,
    method: str,
    x_axis: Axis,
    y_axis: Axis,
    curves: Mapping[str, Sequence[Point]],
    baseline: tuple[str, float] | None = None,
) -> str:
    def x_of(value: float) -> float:
        return LEFT + (RIGHT - LEFT) * x_axis.share(value)

    def y_of(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * y_axis.share(value)

    middle = (TOP + BOTTOM) / 2
    parts = [
        f'<rect width="{WIDTH}" height="{HEIGHT}" rx="6" fill="white"/>',
        text(20, 30, title, color=INK, style='font-size="17" font-weight="600"'),
        text(20, 50, method),
        text((LEFT + RIGHT) / 2, HEIGHT - 14, x_axis.title, "middle"),
        text(16, middle, y_axis.title, "middle", style=f'transform="rotate(-90 16 {middle})"'),
    ]
    for tick in y_axis.ticks:
        parts.append(line([(LEFT, y_of(tick)), (RIGHT, y_of(tick))], GRID))
        parts.append(text(LEFT - 8, y_of(tick) + 4, y_axis.label(tick), "end"))
    parts += [text(x_of(tick), BOTTOM + 20, x_axis.label(tick), "middle") for tick in x_axis.ticks]
    if baseline:
        name, level = baseline
        parts.append(line([(LEFT, y_of(level)), (RIGHT, y_of(level))], INK, 'stroke-dasharray="5 4"'))
        parts.append(text(LEFT + 4, y_of(level) + 16, name, color=INK))
    for i, (name, curve) in enumerate(curves.items()):
        points = [(x_of(x), y_of(y)) for x, y in curve]
        parts.append(line(points, COLORS[i], 'stroke-width="2" stroke-linejoin="round"'))
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{COLORS[i]}"/>' for x, y in points]
        key = LEFT + (RIGHT - LEFT) * i / len(COLORS)
        parts.append(line([(key, TOP - 22), (key + 22, TOP - 22)], COLORS[i], 'stroke-width="3"'))
        parts.append(text(key + 30, TOP - 18, name, color=INK))
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *parts, "</svg>\n"])
