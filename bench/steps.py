"""Looks for steps between buckets: what a tenth more tokens cost BERT-large and an int4 Llama layer."""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

import bert_model
import blocks
import braze
from contenders import enqueuer, relative_error
from timing import race_cpu_us, race_gpu_us

MORE_TOKENS, MOST_TIME = 1.1, 1.25
FEWEST_ROWS = 16
LONGEST = 512  # BERT's positions. More rows are a batch
TOLERANCE = 1e-2
LLAMA = blocks.Make("int4", 4096, 11008, 32, 32, 128, "swiglu", "causal")
TINY_LLAMA = blocks.Make("int4", 128, 256, 2, 2, 64, "swiglu", "causal")


@dataclass(frozen=True)
class Subject:
    model: braze.Model
    output: str
    make_inputs: Callable[[int, int], blocks.Inputs]
    reference: Callable[[blocks.Inputs], torch.Tensor]


@dataclass(frozen=True)
class Step:
    batch: int
    tokens: list[int]  # before and after
    microseconds: list[float]
    error: float

    @property
    def ratio(self) -> float:
        return self.microseconds[1] / self.microseconds[0]

    def __str__(self) -> str:
        cells = [f"{self.batch} x {tokens}".rjust(7) for tokens in self.tokens]
        cells += [f"{us:7.0f}" for us in self.microseconds]
        return f"| {' | '.join(cells)} | {self.ratio:.2f} | {self.error:.0e} |"


def bert(device: str, folder: Path, compile: Callable[..., braze.Model]) -> Subject:
    size, dtype = ("large", torch.float16) if device == "cuda" else ("small", torch.float32)
    module = bert_model.Bert(bert_model.SIZES[size], device, dtype)
    model = compile(module.export(folder))
    return Subject(model, bert_model.OUTPUT, module.make_inputs, lambda inputs: module.forward(**inputs))


def llama(device: str, folder: Path, compile: Callable[..., braze.Model]) -> Subject:
    block = blocks.Block(LLAMA if device == "cuda" else TINY_LLAMA).randomize(device)
    block.export(folder / "llama.onnx")
    return Subject(compile(folder / "llama.onnx", quantize="int4"), blocks.OUTPUT, block.make_inputs, block)


SUBJECTS = {"bert": bert, "llama": llama}


def starting_rows(model: braze.Model, most: int) -> list[int]:
    """A ladder of tenths, and the end of each bucket, where a step would be."""
    rungs = int(math.log(most / FEWEST_ROWS, MORE_TOKENS)) + 1
    ladder = {round(FEWEST_ROWS * MORE_TOKENS**rung) for rung in range(rungs)}
    ends = {bucket["max_rows"] or 0 for bucket in model.inspect()["buckets"]}
    return sorted(rows for rows in ladder | ends if FEWEST_ROWS <= rows <= most)


def measure(subject: Subject, rows: int, device: str) -> Step:
    batch = 2 ** max(0, math.ceil(math.log2(rows * MORE_TOKENS / LONGEST)))
    lengths = [rows // batch, round(rows // batch * MORE_TOKENS)]
    calls, errors = [], []
    for tokens in lengths:
        inputs = subject.make_inputs(batch, tokens)
        want = subject.reference(inputs)
        calls.append(enqueuer(subject.model, inputs, subject.output, want))
        errors.append(relative_error(calls[-1](), want))
    race_us = race_gpu_us if device == "cuda" else race_cpu_us
    return Step(batch, lengths, race_us([*calls], budget_ms=10), float(torch.tensor(errors).max()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--tune", default="fast", help="as for braze compile")
    parser.add_argument("--backends", help="as for braze compile")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    target = braze.gpu_target() or "cpu"
    device, machine = ("cpu", "the CPU") if target == "cpu" else ("cuda", torch.cuda.get_device_name())
    most_rows = 4096 if device == "cuda" else 2 * FEWEST_ROWS

    def compile(source: Path, quantize: str | None = None) -> braze.Model:
        return braze.compile(source, target, quantize=quantize, tune=arguments.tune, backends=arguments.backends)

    results: dict[str, list[Step]] = {}
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            subject = SUBJECTS[name](device, Path(folder), compile)
        print(f"\n{name if device == 'cuda' else 'a tiny ' + name}, in microseconds, on {machine}\n")
        print("| shape | a tenth more | time | time after | ratio | error |\n|" + "---:|" * 6)
        steps = results[name] = []
        for rows in starting_rows(subject.model, most_rows):
            steps.append(measure(subject, rows, device))
            print(steps[-1], flush=True)
        steep = sum(step.ratio > MOST_TIME for step in steps)
        print(f"\n{steep} of {len(steps)} are over {MOST_TIME}x. The steepest:\n{max(steps, key=lambda s: s.ratio)}")
        if arguments.json:
            report = {"machine": machine, **{model: [*map(asdict, each)] for model, each in results.items()}}
            arguments.json.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
    if not all(step.error <= TOLERANCE for steps in results.values() for step in steps):
        sys.exit(f"Braze's output is more than {TOLERANCE:.0e} from PyTorch's, so its times don't count.")


if __name__ == "__main__":
    main()
