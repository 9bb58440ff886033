"""Draws the plots of docs/performance.md, each from the table of its name in docs/data."""

import csv
import math
from pathlib import Path

from chart import Axis, chart
from int4_plot import Row, draw_table
from serving_plot import Load, plot

DOCS = Path(__file__).resolve().parents[1] / "docs"
MACHINE = "NVIDIA H200"
SERVING_MACHINE = "NVIDIA H100"
INT4_TITLES = {
    "int4": "f16 x int4 matmul",
    "int4-7b": "f16 x int4 at Llama-7B's shapes",
}


def read(name: str) -> list[Row]:
    with (DOCS / "data" / f"{name}.csv").open(encoding="utf-8") as file:
        return [{column: float(cell) for column, cell in row.items()} for row in csv.DictReader(file)]


def draw_bert(table: list[Row]) -> str:
    curve = [(row["tokens"], row["braze_us"]) for row in table]
    slowest = max(us for _, us in curve)
    return chart(
        "BERT-large on one sequence, with no --opt-shape",
        f"f16, in CUDA graphs. Lower is better. {MACHINE}",
        Axis("tokens", range(0, 513, 64)),
        Axis("microseconds", [500 * step for step in range(math.ceil(slowest / 500) + 1)]),
        {"Braze": curve},
    )


def plots() -> dict[Path, str]:
    drawn = {name: draw_table(read(name), MACHINE, title) for name, title in INT4_TITLES.items()}
    drawn["bert-lengths"] = draw_bert(read("bert-lengths"))
    loads = [Load(int(row.pop("callers")), **row) for row in read("serving")]
    drawn["serving"] = plot({"int4": loads}, f"Llama-3-8B's shape, 128 tokens in and 128 out. {SERVING_MACHINE}")
    return {DOCS / f"{name}.svg": svg for name, svg in drawn.items()}


if __name__ == "__main__":
    for path, svg in plots().items():
        path.write_text(svg, encoding="utf-8")
