"""Times an int4 compile of Llama-3-8B's shape with an empty cache, and watches the GPU's memory."""

import argparse
import json
import os
import shlex
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from figures import Figure, Figures, print_table
from llama_artifacts import Store, run_braze
from llama_checkpoint import LLAMA_3_8B, TINY_3
from random_models import DEVICE, machine

MOST_SECONDS = {"self": 300, "none": 45}


def measure(folder: Path, scratch: Path, arguments: argparse.Namespace) -> Figures:
    shape = LLAMA_3_8B if DEVICE == "cuda" else TINY_3
    source = Store(folder, DEVICE, []).checkpoint(replace(shape, layers=arguments.layers or shape.layers))
    os.environ["BRAZE_CACHE_DIR"] = str(scratch / "cache")
    free: list[int] = []

    def watch(_pid: int) -> None:
        if DEVICE == "cuda":
            free.append(torch.cuda.mem_get_info()[0])
        time.sleep(0.02)

    watch(0)
    flags = ["--quantize", "int4", "--calibrate", arguments.calibrate, "--json", *shlex.split(arguments.compile_flags)]
    start = time.perf_counter()
    report = json.loads(run_braze("compile", source, "-o", scratch / "model.braze", *flags, watch=watch))
    seconds = time.perf_counter() - start
    yield Figure(f"{shape.name}'s shape: the whole compile", seconds, "s", most=MOST_SECONDS[arguments.calibrate])
    yield Figure("  kernels built for the artifact", report["kernels_compiled"], "")
    yield Figure("  candidates measured", report["candidates_measured"], "")
    if free:
        yield Figure("  its peak device memory, with CUDA's contexts", (free[0] - min(free)) / 1e9, "GB", most=16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibrate", choices=MOST_SECONDS, default="self", help="as for braze compile")
    parser.add_argument("--layers", type=int, metavar="N", help="fewer layers, for a quick run")
    parser.add_argument("--compile-flags", default="", metavar="FLAGS", help="as in --compile-flags='--tune off'")
    parser.add_argument("--folder", type=Path, help="keeps the checkpoint for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(arguments.folder or Path(scratch), Path(scratch), arguments)
        print_table(f"Quantizing on {len(os.sched_getaffinity(0))} cores and {machine()}", figures)


if __name__ == "__main__":
    main()
