"""Measures how long `braze compile` takes on BERT, and how much it builds and measures, cold and warm."""

import argparse
import dataclasses
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import braze
from bert_model import SIZES, Bert
from program import PROGRAM

Report = dict[str, Any]
Rows = Iterator[tuple[str, Report]]

COLUMNS = {
    "seconds": "seconds",
    "kernels_compiled": "builds",
    "slow_kernels_compiled": "by nvcc",
    "candidates_measured": "measured",
    "cache_hits": "cache hits",
}
SHALLOW = 2  # layers


class Compiles:
    """Each part of the benchmark yields its rows, and adds to `misses` the limits that they break."""

    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.scratch = arguments, scratch
        self.size = SIZES[arguments.size]
        self.misses: list[str] = []

    def model(self, layers: int) -> Path:
        device, dtype = ("cuda", torch.float16) if braze.gpu_target() else ("cpu", torch.float32)
        return Bert(dataclasses.replace(self.size, layers=layers), device, dtype).export(self.arguments.models)

    def compile(self, model: Path, cache: Path, *options: str) -> Report:
        """The time is the whole process's, as a user sees it."""
        command = [str(PROGRAM), "compile", str(model), "-o", f"{self.scratch}/model.braze", "--json", *options]
        command += ["--tune", self.arguments.tune]
        environment = os.environ | {"BRAZE_CACHE_DIR": str(cache)}
        start = time.perf_counter()
        result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
        return {**json.loads(result.stdout), "seconds": round(time.perf_counter() - start, 1)}

    def expect(self, report: Report, case: str, **limits: float) -> None:
        self.misses += [f"{case}: {COLUMNS[key]} over {most}" for key, most in limits.items() if report[key] > most]

    @functools.cached_property
    def cache(self) -> Path:
        cache: Path = self.arguments.cache or self.scratch / "cache"
        if any(cache.glob("*/*")):
            sys.exit(f"A cold compile needs an empty cache, and {cache} isn't. Give --cache a new folder.")
        return cache

    @functools.cached_property
    def first(self) -> Report:
        return self.compile(self.model(self.size.layers), self.cache)

    def cold(self) -> Rows:
        if self.arguments.tune == "fast":
            seconds = min(45 * max(16 / len(os.sched_getaffinity(0)), 1), 120)
            self.expect(self.first, "cold", seconds=seconds, slow_kernels_compiled=24)
        yield f"cold, {self.size.layers} layers", self.first

    def warm(self) -> Rows:
        _ = self.first
        report = self.compile(self.model(self.size.layers), self.cache)
        self.expect(report, "warm", seconds=10, kernels_compiled=0, candidates_measured=0)
        yield f"warm, {self.size.layers} layers", report

    def layers(self) -> Rows:
        """The binaries are kept, since only the number of candidates measured is in question."""
        deep, cache = self.first, self.scratch / "binaries-only"
        cache.mkdir()
        (cache / "binaries").symlink_to(self.cache.absolute() / "binaries")
        shallow = self.compile(self.model(SHALLOW), cache)
        self.expect(deep, f"{self.size.layers} layers", candidates_measured=shallow["candidates_measured"])
        yield f"no timings, {SHALLOW} layers", shallow

    def jobs(self) -> Rows:
        """On one shape, and by default without CUTLASS, whose builds would take minutes one at a time."""
        options = ["--dim", "batch=8", "--dim", "sequence=128"]
        if braze.gpu_target():
            options += ["--backends", self.arguments.jobs_backends]
        model = self.model(SHALLOW)
        for case, jobs in {"--jobs 1": ["--jobs", "1"], "default jobs": []}.items():
            yield f"cold, one shape, {case}", self.compile(model, self.scratch / case, *options, *jobs)


PARTS: dict[str, Callable[[Compiles], Rows]] = {
    "cold": Compiles.cold,
    "warm": Compiles.warm,
    "layers": Compiles.layers,
    "jobs": Compiles.jobs,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=list(PARTS), help="all but jobs compile cold first"
    )
    parser.add_argument("--size", choices=SIZES, default="large")
    parser.add_argument("--tune", default="fast", help="as for braze compile")
    parser.add_argument("--jobs-backends", default="native,cublaslt", help="the backends of the jobs part")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="keeps the exports")
    parser.add_argument("--cache", type=Path, help="a new folder that keeps the cold compile's cache")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    arguments = parser.parse_args()

    machine = torch.cuda.get_device_name() if braze.gpu_target() else "no GPU"
    print(f"BERT-{arguments.size}, --tune {arguments.tune}, on {len(os.sched_getaffinity(0))} cores and {machine}\n")
    print(f"| {'compile':29} | " + " | ".join(f"{title:>10}" for title in COLUMNS.values()) + " |")
    print("|" + "-" * 31 + "|" + "-----------:|" * len(COLUMNS), flush=True)
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        compiles = Compiles(arguments, Path(scratch))
        for part in dict.fromkeys(arguments.parts):
            for case, report in PARTS[part](compiles):
                print(f"| {case:29} | " + " | ".join(f"{report[key]:10}" for key in COLUMNS) + " |", flush=True)
                results[case] = report
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine, "compiles": results}, indent=2) + "\n")
    if compiles.misses:
        sys.exit("Over the limits: " + "; ".join(compiles.misses))


if __name__ == "__main__":
    main()
