"""Times this build beside an earlier one, in one run: BERT-large, int4 matmuls, norms and Llama steps.

Each build compiles and tunes its own artifacts. Those of ONNX models race in CUDA graphs, and a language model's steps
are timed by each build's own `braze bench`, in turns.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
import torch

import braze
from bert_model import OUTPUT, SIZES, Bert
from contenders import enqueuer
from figures import Figure, Figures, print_table
from int4 import LLAMA_7B, LLAMA_70B, in_laps, laps_for
from int4_layers import Layers
from llama_artifacts import Recipe, Store
from llama_checkpoint import LLAMA_2_7B, LLAMA_3_8B
from norms import SHAPES, apply_to_each, cold_inputs, in_braze, rms_norm_model
from program import PROGRAM
from timing import Call, race_gpu_us

MOST_RATIO = 1.02
BERT_SHAPES = [(1, 128), (8, 128), (8, 384), (32, 384)]
INT4_ROWS = [1, 16, 128, 1024, 4096]
STEPS = {
    "decode, 512 cached": ["--cached=512"],
    "decode, 4,096 cached": ["--cached=4096"],
    "prefill of 2,048": ["--entry=prefill", "--dim=tokens=2048"],
}

Builds = list[tuple[Path, Path]]  # each one's program and artifact, the earlier first
random = partial(torch.randn, dtype=torch.float16, device="cuda")


@dataclass(frozen=True)
class Subject:
    source: Path
    flags: list[str]
    compare: Callable[[Builds], Figures]


def ratio(name: str, old_us: float, new_us: float) -> Figure:
    return Figure(f"{name}: {old_us:,.2f} to {new_us:,.2f} us", 100 * new_us / old_us, "%", most=100 * MOST_RATIO)


def race(name: str, calls: list[Call], runs: int = 1) -> Figure:
    """In both orders, since the second of a pair finds the card warmer."""
    old, new, new_again, old_again = race_gpu_us([*calls, *reversed(calls)], budget_ms=60)
    return ratio(name, (old + old_again) / 2 / runs, (new + new_again) / 2 / runs)


def models_of(builds: Builds) -> list[braze.Model]:
    return [braze.load(artifact) for _, artifact in builds]


def bert(folder: Path) -> list[Subject]:
    module = Bert(SIZES["large"], "cuda", torch.float16)

    def compare(builds: Builds) -> Figures:
        models = models_of(builds)
        for batch, tokens in BERT_SHAPES:
            inputs, like = module.make_inputs(batch, tokens), random(batch, tokens, module.size.hidden)
            yield race(f"BERT-large, {batch} x {tokens}", [enqueuer(model, inputs, OUTPUT, like) for model in models])

    return [Subject(module.export(folder), [f"--opt-shape=batch={b},sequence={t}" for b, t in BERT_SHAPES], compare)]


def int4(folder: Path) -> list[Subject]:
    def compare(channels: int, depth: int, layers: int, builds: Builds) -> Figures:
        def run(context: braze.Context) -> list[torch.Tensor]:
            context.enqueue(inputs, outputs, stream=torch.cuda.current_stream().cuda_stream)
            return []

        contexts = [model.context() for model in models_of(builds)]
        for rows in INT4_ROWS:
            inputs = dict.fromkeys((f"x{i}" for i in range(layers)), random(rows, depth))
            outputs = {f"y{i}": random(rows, channels) for i in range(layers)}
            laps = laps_for(layers, rows)
            calls = [in_laps(partial(run, context), laps) for context in contexts]
            yield race(f"int4, {channels} x {depth}, {rows} rows", [*calls], laps * layers)

    flags = ["--overlap=off", f"--dim=rows=1:{INT4_ROWS[-1]}", *(f"--opt-shape=rows={rows}" for rows in INT4_ROWS)]
    subjects = []
    for shape in LLAMA_7B + LLAMA_70B:
        layers, source = Layers(*shape), folder / "int4-{}x{}.onnx".format(*shape)
        onnx.save(layers.as_onnx(), source)
        subjects.append(Subject(source, flags, partial(compare, *shape, layers.count)))
    return subjects


def norms(folder: Path) -> list[Subject]:
    def compare(rows: int, width: int, builds: Builds) -> Figures:
        inputs = cold_inputs(rows, width, torch.float16)
        calls = [partial(apply_to_each, in_braze(model, random(width)), inputs) for model in models_of(builds)]
        yield race(f"RMSNorm, {rows} x {width}", [*calls], len(inputs))

    subjects = []
    for shape in SHAPES:
        source = folder / "norm-{}x{}.onnx".format(*shape)
        onnx.save(rms_norm_model("f16", *shape), source)
        subjects.append(Subject(source, ["--overlap=off"], partial(compare, *shape)))
    return subjects


def llama(folder: Path) -> list[Subject]:
    def step_us(program: Path, artifact: Path, flags: list[str]) -> float:
        return float(json.loads(subprocess.check_output([program, "bench", artifact, "--json", *flags]))["median_us"])

    def compare(name: str, builds: Builds) -> Figures:
        for step, flags in STEPS.items():
            old, new, new_again, old_again = (step_us(*build, flags) for build in [*builds, *reversed(builds)])
            yield ratio(f"{name} in int4, {step}", statistics.mean([old, old_again]), statistics.mean([new, new_again]))

    store = Store(folder, "cuda", [])
    flags = Recipe(LLAMA_2_7B, "int4", 4224).flags
    return [Subject(store.checkpoint(shape), flags, partial(compare, shape.name)) for shape in (LLAMA_2_7B, LLAMA_3_8B)]


PARTS = {part.__name__: part for part in (bert, int4, norms, llama)}


def compile_with(program: Path, name: str, subject: Subject) -> tuple[Path, Path]:
    artifact = subject.source.with_name(f"{subject.source.name}.{name}.braze")
    flags = subject.flags
    if b"--calibrate" not in subprocess.check_output([program, "compile", "--help"]):
        flags = [flag for flag in flags if flag not in ("--calibrate", "none")]  # which was all that it did
    subprocess.run(
        [program, "compile", subject.source, "-o", artifact, "--backends=native,cublaslt", *flags], check=True
    )
    return program, artifact


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, help="the other build's `braze` program")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    programs = {"old": arguments.earlier, "new": PROGRAM}
    with tempfile.TemporaryDirectory() as folder:
        figures = (
            figure
            for part in arguments.parts
            for subject in PARTS[part](Path(folder))
            for figure in subject.compare([compile_with(program, name, subject) for name, program in programs.items()])
        )
        print_table(f"This build's time, of the earlier one's, on {torch.cuda.get_device_name()}", figures)


if __name__ == "__main__":
    main()
