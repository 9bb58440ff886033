"""Times f16 x int4 matmuls at seeded draws of rows and of published models' weights, beside cuBLAS and Humming."""

import argparse
import json
import math
import random
import statistics
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

import braze
from figures import Figure, Figures, print_table
from int4 import BRAZE, CUBLAS, HUMMING, TOLERANCE, Race, Shape, compile_both
from int4_layers import Layers

# The width, the MLP's width, and the widths of Q and of K.
MODELS = {
    "Llama-2-7B": (4096, 11008, 4096, 4096),
    "Llama-2-13B": (5120, 13824, 5120, 5120),
    "Llama-3.2-3B": (3072, 8192, 3072, 1024),
    "Llama-3-8B": (4096, 14336, 4096, 1024),
    "Llama-3-70B": (8192, 28672, 8192, 1024),
    "Qwen2.5-7B": (3584, 18944, 3584, 512),
    "Qwen3-4B": (2560, 9728, 4096, 1024),
    "Qwen3-32B": (5120, 25600, 8192, 1024),
    "Gemma-3-12B": (3840, 15360, 4096, 2048),
    "Phi-4": (5120, 17920, 5120, 1280),
}
RANGES = [(1, 128), (129, 1024), (1025, 8192)]
LEAST = {CUBLAS: 0.95, HUMMING: 1.0}  # Braze's speed-up at any draw


@dataclass
class Draw:
    channels: int
    depth: int
    rows: int
    microseconds: dict[str, float]

    def speed_up(self, peer: str) -> float:
        return self.microseconds[peer] / self.microseconds[BRAZE]


def draw_cases(seed: int, shapes: int, each: int) -> list[tuple[Shape, list[int]]]:
    """Each shape has so many rows from each range, spread evenly over their logarithm."""
    generator = random.Random(seed)
    weights: set[Shape] = set()
    for width, mlp, q, k in MODELS.values():
        weights |= {(q + 2 * k, width), (width, q), (2 * mlp, width), (width, mlp)}

    def rows() -> list[int]:
        logarithms = (generator.uniform(math.log(low), math.log(high)) for low, high in RANGES for _ in range(each))
        return sorted({round(math.exp(logarithm)) for logarithm in logarithms})

    return [(shape, rows()) for shape in generator.sample(sorted(weights), shapes)]


def measure(shape: Shape, rows: list[int], arguments: argparse.Namespace) -> list[Draw]:
    """One artifact, which isn't told the rows, serves them all."""
    layers = Layers(*shape)
    models = compile_both(layers, [RANGES[0][0], RANGES[-1][1]], arguments)
    race = Race(layers, {BRAZE: models[BRAZE]}, arguments.humming)
    draws = []
    for m in rows:
        times, errors = race.run(m)
        if wrong := [name for name, error in errors.items() if not error <= TOLERANCE[name]]:
            sys.exit(f"At {shape} and {m} rows, these differ from cuBLAS's result: {', '.join(wrong)}.")
        draws.append(Draw(*shape, m, times))
        peers = ", ".join(f"{draws[-1].speed_up(peer):.2f}x {peer}" for peer in LEAST if peer in times)
        print(f"N {shape[0]:5}, K {shape[1]:5}, M {m:4}: {times[BRAZE]:7.1f} us, {peers}", flush=True)
    return draws


def summary(draws: list[Draw]) -> Figures:
    for peer in (peer for peer in LEAST if peer in draws[0].microseconds):
        for low, high in RANGES:
            ratios = [draw.speed_up(peer) for draw in draws if low <= draw.rows <= high]
            name = f"over {peer}, {len(ratios)} draws of {low:,} to {high:,} rows"
            yield Figure(f"{name}: geometric mean", statistics.geometric_mean(ratios), "x", least=1)
            yield Figure("  the worst", min(ratios), "x", least=LEAST[peer])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=8, metavar="N")
    parser.add_argument("--each", type=int, default=3, metavar="N", help="draws of rows, for each shape and range")
    parser.add_argument("--humming", action="store_true", help="time Humming too: pip install humming-kernels")
    parser.add_argument("--tune", default="fast", help="as for braze compile")
    parser.add_argument("--backends", help="as for braze compile")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the draws here too")
    parser.set_defaults(untold=True)
    arguments = parser.parse_args()
    if braze.gpu_target() is None:
        print("No GPU was found, so the int4 matmuls aren't timed.")
        return
    torch.manual_seed(0)
    cases = draw_cases(arguments.seed, arguments.shapes, arguments.each)
    draws = [draw for shape, rows in cases for draw in measure(shape, rows, arguments)]
    if arguments.json:
        arguments.json.write_text(json.dumps([*map(asdict, draws)], indent=2) + "\n", encoding="utf-8")
    print_table(f"\nBraze's speed-up with --overlap off, on {torch.cuda.get_device_name()}", summary(draws))


if __name__ == "__main__":
    main()
