"""Looks for slow paths: seeded draws of ordinary transformer blocks in Braze, tuned and not, beside eager PyTorch."""

import argparse
import json
import logging
import math
import multiprocessing
import os
import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import torch

import braze
from blocks import ACTIVATIONS, MASKS, OUTPUT, TOLERANCES, TYPES, Block, Make
from contenders import enqueuer, fastest_backend, name_of, relative_error, with_backend
from timing import gpu_turn, race_cpu_us, race_gpu_us

TUNED, UNTUNED, PYTORCH = "Braze", "--tune off", "PyTorch"
TUNE = {TUNED: "fast", UNTUNED: "off"}
LEAST_SPEED_UP = {"f32": 1, "f16": 1, "bf16": 1, "int4": 0.8}
MOST_UNTUNED = 1.25  # of the tuned time
HEAD_SIZES = [32, 40, 48, 64, 64, 72, 80, 96, 128, 128, 160, 192, 256]


@dataclass(frozen=True)
class Draw:
    index: int
    make: Make
    batch: int
    tokens: int

    def __str__(self) -> str:
        return f"{self.make}; {self.batch} x {self.tokens}"


@dataclass
class Result:
    draw: Draw
    microseconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    attention: str = ""  # PyTorch's backend
    kernels: dict[str, list[str]] = field(default_factory=dict)
    failure: str = ""

    @property
    def speed_up(self) -> float:
        return self.microseconds[PYTORCH] / self.microseconds[TUNED] if self.microseconds else 0

    @property
    def untuned_ratio(self) -> float:
        return self.microseconds[UNTUNED] / self.microseconds[TUNED] if self.microseconds else math.inf


def draw(seed: int, index: int, is_tiny: bool) -> Draw:
    """It doesn't depend on how many others there are."""
    dice = random.Random(f"{seed} {index}")
    widest, longest, most_rows = (96, 40, 80) if is_tiny else (4096, 4096, 16384)

    def size(least: float, most: float, multiples: list[int]) -> int:
        multiple = dice.choice(multiples)
        return multiple * max(1, round(least * (most / least) ** dice.random() / multiple))

    head_size = dice.choice([each for each in HEAD_SIZES if 2 * each <= widest])
    group = dice.choice([1, 1, 2, 4])
    heads = group * max(1, size(widest / 12, widest, [1]) // (group * head_size))
    width = heads * head_size + dice.choice([0, 0, 0, 0, 8, 4, 1]) * dice.choice([-3, -1, 1, 3])
    ffn = size(2 * width, 4 * width, [128, 128, 64, 8, 2, 1])
    weights = list(TYPES)[index % len(TYPES)]
    make = Make(weights, width, ffn, heads, heads // group, head_size, dice.choice([*ACTIVATIONS]), dice.choice(MASKS))
    tokens = size(8, longest, [1, 1, 8, 64])
    return Draw(index, make, size(1, min(64, max(1, most_rows // tokens)), [1]), tokens)


def build(draw: Draw, target: str, folder: Path) -> None:
    """In a process of its own. Leaves the weights and an artifact for each contender."""
    block, source = Block(draw.make).randomize("cpu"), folder / "block.onnx"
    torch.save(block.state_dict(), folder / "weights")
    block.export(source)
    del block
    for name, tune in TUNE.items():
        braze.compile(
            source,
            target,
            quantize=draw.make.quantize,
            dims={"batch": draw.batch, "tokens": draw.tokens},
            tune=tune,
            backends=None if target == "cpu" else "native,cublaslt",
            jobs=4,
        ).save(folder / name)
    source.unlink()


def measure(draw: Draw, device: str, folder: Path, lock: Path) -> Result:
    models = {name: braze.load(folder / name) for name in TUNE}
    result = Result(draw, kernels={name: kernels_of(model) for name, model in models.items()})
    with gpu_turn(lock):
        block = Block(draw.make).load(folder / "weights", device)
        inputs = block.make_inputs(draw.batch, draw.tokens)
        calls = {name: enqueuer(model, inputs, OUTPUT, inputs["x"]) for name, model in models.items()}
        want = block.forward(inputs)
        result.errors = {name: relative_error(call(), want) for name, call in calls.items()}
        if device == "cuda":
            backend = fastest_backend(partial(block.forward, inputs))
            result.attention = name_of(backend)
            times = race_gpu_us([*calls.values(), with_backend(backend, partial(block.forward, inputs))], budget_ms=25)
        else:
            times = race_cpu_us([*calls.values(), partial(block.forward, inputs)], budget_ms=25)
    result.microseconds = dict(zip([*calls, PYTORCH], times, strict=True))
    if not all(error <= TOLERANCES[draw.make.weights] for error in result.errors.values()):
        result.failure = f"the output is too far from PyTorch's: {result.errors}"
    return result


def kernels_of(model: braze.Model) -> list[str]:
    """Each region's choice, with the tuner's time for it or its estimate."""
    (bucket,) = model.inspect()["buckets"]
    choices = [(launch["name"], launch["rivals"][0]) for launch in bucket["launches"] if launch["rivals"]]
    return [f"{region}: {best['name']}, {best['microseconds']:.1f} us" for region, best in choices]


def print_header() -> None:
    columns = ["draw", TUNED, UNTUNED, PYTORCH, "speed-up", "untuned / tuned", "error", "PyTorch's attention", "block"]
    print(f"\n| {' | '.join(columns)} |\n|{'---:|' * (len(columns) - 2)}---|---|", flush=True)


def print_row(result: Result) -> None:
    cells = [f"{us:7.0f}" for us in result.microseconds.values()]
    if cells:
        cells += [f"{result.speed_up:5.2f}x", f"{result.untuned_ratio:5.2f}", f"{max(result.errors.values()):.0e}"]
    cells = [f"{result.draw.index:2}", *(cells or ["failed"] * 6), f"{result.attention:9}", str(result.draw)]
    print(f"| {' | '.join(cells)} |", flush=True)


def conclude(results: list[Result]) -> None:
    print("\nWorst first:")
    print_header()
    for result in sorted(results, key=lambda result: result.speed_up):
        print_row(result)
    behind = [each.draw.index for each in results if each.speed_up < LEAST_SPEED_UP[each.draw.make.weights]]
    misjudged = [each.draw.index for each in results if each.untuned_ratio > MOST_UNTUNED]
    print(f"\nBehind PyTorch, or in int4 under {LEAST_SPEED_UP['int4']}x: {sorted(behind) or 'none'}")
    print(f"With --tune off, over {MOST_UNTUNED}x the tuned time: {sorted(misjudged) or 'none'}")
    if failures := [f"Draw {result.draw.index}: {result.failure}" for result in results if result.failure]:
        sys.exit("\n".join(failures))


def become_builder() -> None:
    os.nice(10)  # the process that times must not wait for a core
    torch.set_num_threads(1)
    logging.getLogger("braze").addFilter(lambda note: not note.getMessage().startswith("quantized"))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=40, metavar="N")
    parser.add_argument("--only", nargs="+", type=int, metavar="DRAW", help="just these draws")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="draws to compile at once")
    parser.add_argument("--tiny", action="store_true", help="tiny blocks, as with no GPU")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results, with each one's kernels, here")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    target = braze.gpu_target() or "cpu"
    device, machine = ("cpu", "the CPU") if target == "cpu" else ("cuda", torch.cuda.get_device_name())
    is_tiny = arguments.tiny or target == "cpu"
    draws = [draw(arguments.seed, index, is_tiny) for index in arguments.only or range(arguments.draws)]
    print(f"{'Tiny blocks' if is_tiny else 'Blocks'} of seed {arguments.seed}, in microseconds, on {machine}")
    print_header()
    results: list[Result] = []
    report = {"machine": machine, "braze": braze.__version__, "torch": str(torch.__version__), "seed": arguments.seed}
    with (
        tempfile.TemporaryDirectory() as root,
        ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn"), become_builder) as builders,
    ):
        # The builders' tuners take turns with each other, and with this.
        lock = Path(os.environ.setdefault("BRAZE_TUNING_LOCK", f"{root}/lock"))
        folders = {each: tempfile.TemporaryDirectory(dir=root) for each in draws}
        builds = {builders.submit(build, each, target, Path(folder.name)): each for each, folder in folders.items()}
        for done in as_completed(builds):
            with folders[builds[done]] as folder:
                try:
                    done.result()
                    results.append(measure(builds[done], device, Path(folder), lock))
                except braze.Error as error:
                    results.append(Result(builds[done], failure=str(error)))
            print_row(results[-1])
            if arguments.json:  # after each, so that a run that is cut short leaves what it has
                text = json.dumps(report | {"draws": [*map(asdict, results)]}, indent=2)
                arguments.json.write_text(text + "\n", encoding="utf-8")
    conclude(results)


if __name__ == "__main__":
    main()
