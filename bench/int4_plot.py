"""Draws the int4 matmuls' speed-up over cuBLAS against M, from what `int4.py --json` wrote."""

import argparse
import csv
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chart import COLORS, Axis, Point, chart

Row = dict[str, float]  # of a table in docs/data


def table_of(report: dict[str, Any]) -> list[Row]:
    """Of the first shapes, as many as a chart has colours."""
    return [
        {
            "N": shape["channels"],
            "K": shape["depth"],
            "M": case["rows"],
            "braze_us": round((us := case["microseconds"])["Braze"], 1),
            "overlap_on_us": round(us["overlap on"], 1),
            "cublas_us": round(us["cuBLAS f16"], 1),
            "speed_up": round(us["cuBLAS f16"] / us["Braze"], 2),
        }
        for shape in report["shapes"][: len(COLORS)]
        for case in shape["cases"]
    ]


def draw_table(table: Sequence[Row], machine: str, title: str = "f16 x int4 matmul") -> str:
    curves: dict[str, list[Point]] = {}
    for row in table:
        curves.setdefault(f"N {row['N']:.0f}, K {row['K']:.0f}", []).append((row["M"], row["speed_up"]))
    powers = [math.log2(row["M"]) / 2 for row in table]
    first = math.floor(min(powers))
    rows = [4**power for power in range(first, max(first + 1, math.ceil(max(powers))) + 1)]
    return chart(
        f"{title}: speed-up over cuBLAS f16",
        f"Groups of 128, no weights in L2, PDL off. {machine}",
        Axis("rows (M)", rows, is_logarithmic=True),
        Axis("speed-up", range(math.ceil(max(1, *(row["speed_up"] for row in table))) + 1), "x"),
        curves,
        baseline=("cuBLAS f16", 1),
    )


def draw(report: dict[str, Any]) -> str:
    return draw_table(table_of(report), report["machine"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="FILE.json")
    parser.add_argument("figure", type=Path, nargs="?", default=Path("build/int4.svg"), metavar="FILE.svg")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write the figures too, as docs/data has them")
    arguments = parser.parse_args()
    report = json.loads(arguments.results.read_text(encoding="utf-8"))
    arguments.figure.write_text(draw(report), encoding="utf-8")
    if arguments.csv:
        table = table_of(report)
        with arguments.csv.open("w", encoding="utf-8") as file:
            writer = csv.DictWriter(file, table[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(table)


if __name__ == "__main__":
    main()
