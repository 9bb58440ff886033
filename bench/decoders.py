"""Mixtures, hybrids and Gemma: a decode step beside one read of its bytes, and the engine's throughput."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

import braze
from figures import Figure, Figures, print_table
from llama_artifacts import WEIGHT_FLAGS, bench, run_braze
from llama_checkpoint import INT4_BITS
from random_models import DEVICE, QWEN3_30B_A3B, TARGET, machine, random_model
from read_floor import ReadFloor

CACHED = 512
CHECKED = (16, 32)  # prompts, and the tokens of each
REQUESTS, LENGTH = (512, 128) if DEVICE == "cuda" else (4, 8)

# The mixtures have some of their layers, so that a checkpoint and its artifact fit a disk of 64 GB.
MODELS: dict[str, dict[str, Any]] = {
    "Qwen3-30B-A3B": QWEN3_30B_A3B | {"num_hidden_layers": 12},
    "Gemma-3-12B": {
        "model_type": "gemma3_text",
        "hidden_size": 3840,
        "intermediate_size": 15360,
        "num_hidden_layers": 48,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "sliding_window": 1024,
    },
    "Qwen3.5-9B": {"model_type": "qwen3_5_text", "hidden_size": 4096, "num_hidden_layers": 32},
    "gpt-oss-20b": {"model_type": "gpt_oss", "num_hidden_layers": 12, "num_local_experts": 32},
}
TINY = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 4, "vocab_size": 512}
# Of the floor's speed, in percent.
LEAST = {
    ("Qwen3-30B-A3B", "bf16"): 65,
    ("Qwen3-30B-A3B", "int4"): 45,
    ("Gemma-3-12B", "bf16"): 80,
    ("Qwen3.5-9B", "bf16"): 80,
}


def step_bytes(model: Any, weights: str) -> int:
    """The weights that one token meets, the keys and values, and the recurrent states."""
    config, bits = model.config, 16.0 * model.lm_head.weight.numel()
    for name, tensor in model.model.layers.named_parameters():
        is_quantized = weights == "int4" and "proj" in name and "bias" not in name
        share = config.num_experts_per_tok / len(tensor) if ".experts." in name else 1
        bits += (INT4_BITS if is_quantized else 16) * share * tensor.numel()
    for kind in getattr(config, "layer_types", None) or ["full_attention"] * config.num_hidden_layers:
        if kind == "linear_attention":
            bits += 32 * config.linear_num_value_heads * config.linear_key_head_dim * config.linear_value_head_dim
        else:
            tokens = min(CACHED, config.sliding_window) if kind == "sliding_attention" else CACHED
            bits += 16 * 2 * tokens * config.num_key_value_heads * config.head_dim
    return int(bits / 8)


def throughput(model: braze.Model, vocabulary: int) -> float:
    warming, prompts = np.random.default_rng(1).integers(vocabulary, size=(2, REQUESTS, LENGTH)).tolist()
    model.generate(warming, 4, stop_ids=[])
    start = time.perf_counter()
    return sum(map(len, model.generate(prompts, LENGTH, stop_ids=[]))) / (time.perf_counter() - start)


def logits_of(reference: Any, prompts: list[list[int]]) -> npt.NDArray[np.float32]:
    return np.stack([reference(torch.tensor([ids], device=DEVICE)).logits[0].float().cpu().numpy() for ids in prompts])


def distance(logits: npt.NDArray[np.float32], want: npt.NDArray[np.float32]) -> float:
    """Of the median row, since a near tie may give a token other experts."""
    return float(np.median(np.linalg.norm(logits - want, axis=-1) / np.linalg.norm(want, axis=-1)))


def measure(name: str, folder: Path, arguments: argparse.Namespace) -> Figures:
    settings = MODELS[name] | (TINY if DEVICE == "cpu" else {})
    reference = random_model(
        settings | {"num_hidden_layers": arguments.layers or settings["num_hidden_layers"]}, torch.bfloat16
    )
    reference.save_pretrained(folder)
    config, artifact = reference.config, folder / "model.braze"
    prompts = np.random.default_rng(0).integers(config.vocab_size, size=CHECKED).tolist()
    rounded = logits_of(reference, prompts)
    want = logits_of(reference.float(), prompts)
    sizes = {weights: step_bytes(reference, weights) for weights in arguments.weights}
    del reference
    torch.cuda.empty_cache()

    for weights, size in sizes.items():
        flags = ["--target", TARGET, "--tune", arguments.tune, "--max-context", 2 * CACHED]
        flags += ["--backends", arguments.backends] if arguments.backends else []
        flags += WEIGHT_FLAGS[weights].split() if weights == "int4" else []
        run_braze("compile", folder, "-o", artifact, *flags)  # Model.save would need the disk for a second copy
        report = bench(artifact, "decode", CACHED)
        yield Figure(f"{name}, {config.num_hidden_layers} layers in {weights}: a step", report["median_us"], "us")
        yield Figure("  its launches", report["launches"], "")
        yield Figure("  its bytes", size / 1e6, "MB")
        if DEVICE == "cuda":
            floor = ReadFloor(TARGET).chain_microseconds([size])
            share = 100 * floor / report["median_us"]
            yield Figure("  its speed, of one read's", share, "%", least=LEAST.get((name, weights)))
        model = braze.load(artifact)
        if weights == "bf16":
            error = distance(np.stack([model.logits(ids) for ids in prompts]), want)
            yield Figure("  its logits from transformers' in f32", error, "", most=0.1, is_check=True)
            yield Figure("  transformers' own in bf16, from the same", distance(rounded, want), "")
        rate = throughput(model, config.vocab_size)
        yield Figure(f"  {REQUESTS} requests at once, {LENGTH} tokens in and as many out", rate, "tokens/s")
        del model
        artifact.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--weights", nargs="+", choices=["bf16", "int4"], default=["bf16"])
    parser.add_argument("--layers", type=int, metavar="N", help="fewer layers, for a quick run")
    parser.add_argument("--tune", default="fast", help="as for braze compile")
    parser.add_argument("--backends", help="as for braze compile")
    arguments = parser.parse_args()

    def figures() -> Figures:
        for name in arguments.models:
            with tempfile.TemporaryDirectory() as folder:
                yield from measure(name, Path(folder), arguments)

    print_table(
        f"{'Tiny models' if DEVICE == 'cpu' else 'Decoding'}, {CACHED} tokens cached, on {machine()}", figures()
    )


if __name__ == "__main__":
    main()
