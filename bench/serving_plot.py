"""Draws the wait for a token against throughput."""

import math
from dataclasses import dataclass

from chart import Axis, chart


@dataclass
class Load:
    """What some callers saw, each of which starts a stream as its last one ends. Times are in milliseconds."""

    callers: int
    tokens_per_second: float
    first_median: float
    first_p99: float
    between_median: float
    between_p99: float


def plot(loads: dict[str, list[Load]], method: str) -> str:
    def axis(title: str, values: list[float]) -> Axis:
        powers = range(math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 2)
        return Axis(title, [10.0**power for power in powers], is_logarithmic=True)

    curves = {}
    for weights, each in loads.items():
        curves[f"{weights}, median"] = [(load.tokens_per_second, load.between_median) for load in each]
        curves[f"{weights}, 99th percentile"] = [(load.tokens_per_second, load.between_p99) for load in each]
    rates, waits = ([point[i] for curve in curves.values() for point in curve] for i in (0, 1))
    x_axis, y_axis = axis("output tokens a second, of all callers", rates), axis("ms between a caller's tokens", waits)
    return chart("The wait for a token against throughput", method, x_axis, y_axis, curves)
