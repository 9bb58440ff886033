"""Measures the peak host memory of `braze compile` on BERT, against twice the model's size plus 1 GB."""

import argparse
import sys
import tempfile
from pathlib import Path

import onnx
import torch

from bert_model import SIZES, Bert
from program import PROGRAM, cost_of


def peak_bytes(program: Path, model: Path, *options: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(program), "compile", str(model), "-o", f"{folder}/model.braze", "--tune", "off", *options]
        return cost_of(command).peak_bytes


def with_external_data(model: Path) -> Path:
    """A copy of `model`, beside it, that has its weights in a second file."""
    path = model.with_stem(f"{model.stem}-external")
    if not path.exists():
        onnx.save(onnx.load(model), path, save_as_external_data=True, location=f"{path.name}.data")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="large")
    parser.add_argument("--targets", nargs="+", default=["auto"])
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="keeps the exports")
    arguments = parser.parse_args()

    inline = Bert(SIZES[arguments.size], "cpu", torch.float32, masked=True).export(arguments.models)
    size = inline.stat().st_size
    limit = 2 * size + 10**9
    print(f"BERT-{arguments.size} in f32 is {size / 1e6:.0f} MB, so the limit is {limit / 1e6:.0f} MB.\n")
    print("| weights  | target | precision | peak (MB) |\n|----------|--------|-----------|----------:|")
    worst = 0
    for storage, model in {"inline": inline, "external": with_external_data(inline)}.items():
        for target in arguments.targets:
            for precision in ("keep", "f16"):
                peak = peak_bytes(PROGRAM, model, "--target", target, "--precision", precision)
                print(f"| {storage:8} | {target:6} | {precision:9} | {peak / 1e6:9.0f} |", flush=True)
                worst = max(worst, peak)
    if worst > limit:
        sys.exit("A compile went over the limit.")


if __name__ == "__main__":
    main()
