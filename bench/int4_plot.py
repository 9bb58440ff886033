"""Draws the int4 matmuls' speed-up over cuBLAS against M, from what `int4.py --json` wrote."""

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import Any

WIDTH, HEIGHT = 760, 420
LEFT, RIGHT, TOP, BOTTOM = 56, 728, 76, 364  # of the plot
COLORS = ["#0072b2", "#009e73", "#d55e00", "#cc79a7"]  # which the colour-blind can tell apart
INK, FAINT, GRID = "#1f2328", "#59636e", "#e4e7eb"


def text(x: float, y: float, words: str, anchor: str = "start", color: str = FAINT, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{color}" {style}>{escape(words)}</text>'


def line(points: list[tuple[float, float]], color: str, style: str = "") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{color}" {style}/>'


def speed_ups(shape: dict[str, Any]) -> dict[int, float]:
    return {case["rows"]: case["microseconds"]["cuBLAS f16"] / case["microseconds"]["Braze"] for case in shape["cases"]}


def draw(report: dict[str, Any]) -> str:
    """As SVG, on white, so that it can be read on a dark page too."""
    curves = {
        f"N {shape['channels']}, K {shape['depth']}": speed_ups(shape) for shape in report["shapes"][: len(COLORS)]
    }
    octaves = max(1, *(math.ceil(math.log2(max(curve))) for curve in curves.values()))
    highest = math.ceil(max(max(curve.values()) for curve in curves.values()))

    def x_of(rows: int) -> float:
        return LEFT + (RIGHT - LEFT) * math.log2(rows) / octaves

    def y_of(speed_up: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * speed_up / highest

    parts = [
        f'<rect width="{WIDTH}" height="{HEIGHT}" rx="6" fill="white"/>',
        text(
            20, 30, "f16 x int4 matmul: speed-up over cuBLAS f16", color=INK, style='font-size="17" font-weight="600"'
        ),
        text(20, 50, f"Groups of 128, no weights in L2, launch overlap off. {report['machine']}"),
        text((LEFT + RIGHT) / 2, HEIGHT - 14, "rows (M)", "middle"),
    ]
    for level in range(highest + 1):
        parts.append(line([(LEFT, y_of(level)), (RIGHT, y_of(level))], GRID))
        parts.append(text(LEFT - 10, y_of(level) + 4, f"{level}x", "end"))
    parts += [text(x_of(2**octave), BOTTOM + 20, f"{2**octave:,}", "middle") for octave in range(0, octaves + 1, 2)]
    parts.append(line([(LEFT, y_of(1)), (RIGHT, y_of(1))], INK, 'stroke-dasharray="5 4"'))
    parts.append(text(LEFT + 4, y_of(1) + 16, "cuBLAS f16", color=INK))
    for i, (name, curve) in enumerate(curves.items()):
        points = [(x_of(rows), y_of(speed_up)) for rows, speed_up in curve.items()]
        parts.append(line(points, COLORS[i], 'stroke-width="2" stroke-linejoin="round"'))
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{COLORS[i]}"/>' for x, y in points]
        key = TOP + 14 + 15 * i
        parts.append(line([(RIGHT - 150, key - 4), (RIGHT - 128, key - 4)], COLORS[i], 'stroke-width="3"'))
        parts.append(text(RIGHT - 120, key, name, color=INK))
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="FILE.json")
    parser.add_argument("figure", type=Path, nargs="?", default=Path("docs/int4.svg"), metavar="FILE.svg")
    arguments = parser.parse_args()
    arguments.figure.write_text(draw(json.loads(arguments.results.read_text(encoding="utf-8"))), encoding="utf-8")


if __name__ == "__main__":
    main()
