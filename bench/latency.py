"""Measures the host's share of running a small BERT: loading it, the first call at a shape, and a repeated call."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import torch

import braze
from bert_model import OUTPUT, Bert, Size

SIZE = Size(layers=2, hidden=128, heads=2, vocabulary=1000)
TOKENS = 16
HOST_COST_LIMIT_US = 20
BURST = 20  # calls between waits: too few to fill the driver's queue, which would make the host wait for the GPU
LABELS = {
    "load": "braze.load, which opens and checks the file",
    "first_call": "the first call, which loads the kernels and weights",
    "new_shape": "the first call at a new shape, until it is done",
    "second_call": "the second, which records a GPU's graph",
    "repeated_call": "a later call, until it is done",
    "host_cost": "the host's time in a call, in a stream of calls",
    "host_cost_moving": "the same, with each call's tensors at new addresses",
}


def microseconds(*steps: Callable[[], object]) -> float:
    start = time.perf_counter()
    for step in steps:
        step()
    return (time.perf_counter() - start) * 1e6


def host_cost_us(model: braze.Model, feeds: list[dict[str, torch.Tensor]], kept: int) -> float:
    """The latest `kept` outputs stay alive. With none, PyTorch gives each the address of the one before."""
    outputs: deque[object] = deque(maxlen=kept)

    def burst() -> None:
        for inputs in feeds:
            outputs.append(model.run(inputs))

    times = []
    for _ in range(200):
        model.synchronize()
        times.append(microseconds(burst) / BURST)
    model.synchronize()
    return statistics.median(times)


def measure(bert: Bert, path: Path) -> dict[str, float]:
    """Medians, in microseconds."""

    def call_us(model: braze.Model, inputs: dict[str, torch.Tensor]) -> float:
        return microseconds(lambda: model.run(inputs), model.synchronize)

    inputs = bert.make_inputs(1, TOKENS)
    times = {
        "load": [microseconds(lambda: braze.load(path)) for _ in range(5)],
        "first_call": [call_us(braze.load(path), inputs) for _ in range(5)],
    }
    model = braze.load(path)
    # The largest shape first, so that the arena never has to grow.
    model.run(bert.make_inputs(1, 2 * TOKENS))
    for tokens in range(1, 2 * TOKENS):
        fresh = bert.make_inputs(1, tokens)
        for name in ("new_shape", "second_call", "repeated_call"):
            times.setdefault(name, []).append(call_us(model, fresh))
    results = {name: statistics.median(values) for name, values in times.items()}
    if model.target != "cpu":
        results["host_cost"] = host_cost_us(model, [inputs] * BURST, kept=0)
        results["host_cost_moving"] = host_cost_us(model, [bert.make_inputs(1, TOKENS) for _ in range(BURST)], kept=1)

    got, want = torch.as_tensor(model.run(inputs)[OUTPUT]).float(), bert.forward(**inputs).float()
    if not (got - want).norm() <= 1e-2 * want.norm():
        sys.exit("Braze's output is more than 1e-2 from PyTorch's.")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", default="off", help="as for braze compile")
    parser.add_argument("--backends", help="as for braze compile; on a GPU the default is native,cublaslt")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    arguments = parser.parse_args()

    has_gpu = braze.gpu_target() is not None
    bert = Bert(SIZE, *(("cuda", torch.float16) if has_gpu else ("cpu", torch.float32)))
    backends = arguments.backends or ("native,cublaslt" if has_gpu else None)  # CUTLASS's builds are slow
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "bert.braze")
        dims: dict[str, int | tuple[int, int]] = {"batch": 1, "sequence": (1, 2 * TOKENS)}
        braze.compile(bert.export(Path(scratch)), dims=dims, tune=arguments.tune, backends=backends).save(path)
        results = measure(bert, path)
        megabytes = path.stat().st_size / 1e6

    machine = torch.cuda.get_device_name() if has_gpu else f"{len(os.sched_getaffinity(0))} CPU cores"
    print(f"BERT of {SIZE.layers} layers, {megabytes:.1f} MB, on PyTorch's tensors and {machine}\n")
    print(f"| {'what':52} | microseconds |\n|{'-' * 54}|-------------:|")
    for name, value in results.items():
        print(f"| {LABELS[name]:52} | {value:12,.1f} |")
    if has_gpu:
        verdict = "met" if max(results["host_cost"], results["host_cost_moving"]) <= HOST_COST_LIMIT_US else "MISSED"
        print(f"\nThe host's time should be at most {HOST_COST_LIMIT_US} microseconds: {verdict}.")
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine, "microseconds": results}, indent=2) + "\n")


if __name__ == "__main__":
    main()
