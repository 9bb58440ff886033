"""What each --quantize mode costs a real model: its KL divergence from transformers in f32, on prose, chat and code."""

import argparse
import inspect
import math
import re
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, TypeAlias

import torch
import transformers

import braze

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODES = ["int8", "fp8", "int4:none", "int4", "int4-g32:none", "int4-g32"]
LENGTH, PIECES = 512, 6  # of each kind of text
QUESTIONS = [
    "Why is the sky blue?",
    "Give me a recipe for lentil soup.",
    "Write a short story about a lighthouse keeper.",
    "What is the difference between a virus and a bacterium?",
    "Plan a weekend in Lisbon for two people.",
    "A train goes 120 km in 90 minutes. How fast is it? Explain each step.",
    "Write an email that asks my landlord to fix the heating.",
    "How does compound interest work?",
    "Compare cats and dogs as pets for a small flat.",
    "Write a function that merges two sorted lists.",
    "What caused the First World War?",
    "I can't sleep. What could I try?",
]

Texts: TypeAlias = dict[str, list[list[int]]]


def unwrapped(text: str) -> str:
    """A paragraph to a line, so that the model isn't scored on guessing indentation."""
    return "\n".join(" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text.strip()))


def texts_for(name: str, reference: Any) -> Texts:
    """The chat has the float model's own answers. The rest was written by people."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")

    def pieces(*texts: str) -> list[list[int]]:
        starts = range(0, LENGTH * PIECES // len(texts), LENGTH)
        return [ids[start : start + LENGTH] for ids in tokenizer(list(texts))["input_ids"] for start in starts]

    licence = (Path(__file__).resolve().parents[1] / "LICENSE").read_text(encoding="utf-8")
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    torch.manual_seed(0)
    length = LENGTH * PIECES // len(QUESTIONS)
    answers = reference.generate(**prompts, max_length=length, min_length=length, do_sample=True, temperature=0.7)
    paddings = (prompts["attention_mask"] == 0).sum(dim=1)
    return {
        "prose": pieces(
            unwrapped(licence), unwrapped(topics["execmodel"]), unwrapped(topics["objects"] + topics["types"])
        ),
        "chat": [ids[padding:].tolist() for ids, padding in zip(answers, paddings, strict=True)],
        "code": pieces(inspect.getsource(textwrap), inspect.getsource(argparse)[6000:]),
    }


def row(texts: Texts, wanted: dict[str, list[torch.Tensor]], logits_of: Callable[[list[int]], Any]) -> Iterator[str]:
    """The KL of each kind and of all, the share of equal top tokens, and the change in perplexity."""
    total = torch.zeros(4, dtype=torch.float64)
    for kind, pieces in texts.items():
        sums = torch.zeros(4, dtype=torch.float64)
        for ids, want in zip(pieces, wanted[kind], strict=True):
            got = torch.as_tensor(logits_of(ids)).log_softmax(-1)
            surprise = (want - got)[range(len(ids) - 1), ids[1:]].sum()
            is_same = want.argmax(-1) == got.argmax(-1)
            sums += torch.tensor([len(ids), (want.exp() * (want - got)).sum(), is_same.sum(), surprise])
        total += sums
        yield f"{sums[1] / sums[0]:.4f}"
    kl, same, surprise = (total[1:] / total[0]).tolist()
    yield from (f"{kl:.4f}", f"{same:.1%}", f"{math.expm1(surprise):+.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM, help="a hub id or a folder")
    parser.add_argument("--modes", nargs="*", default=MODES, metavar="QUANTIZE[:CALIBRATE]")
    parser.add_argument("--gguf", nargs="*", default=[], type=Path, help="llama.cpp's files of the same model")
    parser.add_argument("--kv-cache", default="keep")
    parser.add_argument("--target", default="auto")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)

    def in_f32(name: str | Path, **options: Any) -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **options)

    def logits_in(model: Any) -> Callable[[list[int]], torch.Tensor]:
        return lambda ids: model(torch.tensor([ids])).logits[0]

    texts = texts_for(arguments.model, reference := in_f32(arguments.model))
    wanted = {kind: [logits_in(reference)(ids).log_softmax(-1) for ids in pieces] for kind, pieces in texts.items()}
    print(f"{arguments.model} on {sum(len(ids) for pieces in texts.values() for ids in pieces):,} tokens\n")
    print(
        "| weights | MB | prose | chat | code | KL | equal top tokens | perplexity | KL that compile prints | seconds |"
    )
    print("|---" + "|--:" * 9 + "|")
    for mode in arguments.modes:
        quantize, _, calibrate = mode.partition(":")
        start = time.perf_counter()
        model = braze.compile(
            arguments.model,
            arguments.target,
            quantize=quantize,
            calibrate=calibrate or None,
            kv_cache=arguments.kv_cache,
            tune="off",
        )
        report: Any = model.compile_report
        last = [f"{report['kl_divergence']:.4f}", f"{time.perf_counter() - start:.0f}"]
        cells = [mode, f"{model.inspect()['weight_bytes'] / 1e6:.1f}", *row(texts, wanted, model.logits), *last]
        print(f"| {' | '.join(cells)} |", flush=True)
    for file in arguments.gguf:
        scores = row(texts, wanted, logits_in(in_f32(file.parent, gguf_file=file.name)))
        print(f"| {' | '.join([file.name, f'{file.stat().st_size / 1e6:.1f}', *scores])} | | |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except braze.Error as error:
        sys.exit(f"braze: {error}")
