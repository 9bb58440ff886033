"""A real model's perplexity in f32 and in each --quantize mode, beside transformers on the same dequantized weights."""

import argparse
import math
import re
import sys
from pathlib import Path

import torch
from tokenizers import Tokenizer

import braze
from braze.hub import fetch
from llama_reference import MODES, load_reference

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).resolve().parents[1] / "LICENSE"  # the Apache License 2.0, which will never change
FROM_TRANSFORMERS, INT8_FROM_F32 = 0.01, 0.02  # at most


def unwrapped(text: str) -> str:
    """A paragraph to a line, so that the model isn't scored on guessing indentation."""
    return "\n".join(" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text.strip()))


def perplexity(logits: torch.Tensor, ids: list[int]) -> float:
    """Each token but the first is predicted from all those before it."""
    return math.exp(torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(ids[1:])))


def measure(folder: Path, ids: list[int], mode: str | None, target: str) -> tuple[float, float]:
    """Braze's, and transformers'."""
    model = braze.compile(folder, target=target, precision="f32", quantize=mode, tune="off", max_context=len(ids))
    ours = perplexity(torch.from_numpy(model.logits(ids)), ids)
    reference = load_reference(folder, mode, torch.float32)
    return ours, perplexity(reference(torch.tensor([ids])).logits[0], ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM, help="a hub id or a folder")
    parser.add_argument("--text", type=Path, default=TEXT, metavar="FILE")
    parser.add_argument("--tokens", type=int, default=2048, help="how much of the text, at most")
    parser.add_argument("--modes", nargs="*", choices=MODES, default=MODES)
    parser.add_argument("--target", default=braze.gpu_target() or "cpu")
    arguments = parser.parse_args()

    folder = Path(arguments.model) if Path(arguments.model).is_dir() else fetch(arguments.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = tokenizer.encode(unwrapped(arguments.text.read_text(encoding="utf-8"))).ids[: arguments.tokens]
    print(f"{arguments.model} on {len(ids):,} tokens of {arguments.text.name}, f32 activations, {arguments.target}\n")
    print("| weights      |    Braze | transformers | difference | from f32 |")
    print("|--------------|---------:|-------------:|-----------:|---------:|", flush=True)
    exact, failures = math.nan, []
    for mode in [None, *arguments.modes]:
        ours, theirs = measure(folder, ids, mode, arguments.target)
        exact = exact if mode else ours
        name, difference, loss = mode or "f32", ours / theirs - 1, ours / exact - 1
        print(f"| {name:12} | {ours:8.4f} | {theirs:12.4f} | {difference:+10.4%} | {loss:+8.2%} |", flush=True)
        if not abs(difference) <= FROM_TRANSFORMERS:
            failures.append(f"{name} is more than {FROM_TRANSFORMERS:.0%} from transformers.")
        if mode == "int8" and not abs(loss) <= INT8_FROM_F32:
            failures.append(f"int8 is more than {INT8_FROM_F32:.0%} from f32.")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    try:
        main()
    except braze.Error as error:
        sys.exit(f"braze: {error}")
