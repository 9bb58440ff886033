"""Qwen3-30B-A3B's expert layer, with its router, beside the same on PyTorch's grouped matmul."""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import braze
from contenders import relative_error
from figures import Figure, Figures, print_table
from llama_artifacts import run_braze
from random_models import DEVICE, QWEN3_30B_A3B, TARGET, machine, random_model
from timing import race_cpu_us, race_gpu_us

LAYER = QWEN3_30B_A3B | {"num_hidden_layers": 1, "vocab_size": 8192}
TINY = {"hidden_size": 128, "moe_intermediate_size": 64}
TOKENS = [1, 8, 64, 512, 2048, 8192] if DEVICE == "cuda" else [1, 64]
STEP_TOKENS = 2048
# The last expert's logits are this many times the first's, so that the last few are chosen most.
ROUTINGS = {"even": 1, "skewed": 30}


def mixture(block: Any, x: torch.Tensor) -> torch.Tensor:
    """With no step on the host, so that a CUDA graph holds it."""
    choices, experts = block.gate.top_k, block.experts
    logits, chosen = F.linear(x, block.gate.weight).topk(choices)
    in_order, order = chosen.flatten().sort()
    ends = torch.searchsorted(in_order, torch.arange(len(experts.down_proj), device=x.device), right=True).int()
    gate, up = torch._grouped_mm(x[order // choices], experts.gate_up_proj.mT, ends).chunk(2, dim=1)
    rows = torch._grouped_mm(F.silu(gate) * up, experts.down_proj.mT, ends)
    unsorted = torch.empty_like(rows).index_copy_(0, order, rows).unflatten(0, (-1, choices))
    return (logits.softmax(1)[:, None] @ unsorted)[:, 0]


def input_of(block: Any, model: Any, tokens: int) -> torch.Tensor:
    """For random ids, as a profile's are."""
    seen: list[torch.Tensor] = []
    with block.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0])):
        model(torch.randint(model.config.vocab_size, (1, tokens), device=DEVICE))
    return seen[0]


def braze_microseconds(artifact: Path, tokens: int) -> float:
    """More tokens than a step has take several steps, as they would in the engine."""
    if tokens > STEP_TOKENS:
        steps, rest = divmod(tokens, STEP_TOKENS)
        return steps * braze_microseconds(artifact, STEP_TOKENS) + (braze_microseconds(artifact, rest) if rest else 0)
    flags = ["--entry", "prefill", f"--dim=tokens={tokens}", "--dim=rows=1", "--json"]
    launches = json.loads(run_braze("profile", artifact, *flags))["launches"]
    return float(sum(each["time_us"] for each in launches if any(".mlp" in node for node in each["nodes"])))


def measure(routing: str, folder: Path, arguments: argparse.Namespace) -> Figures:
    model = random_model(LAYER | (TINY if DEVICE == "cpu" else {}), torch.bfloat16)
    block, artifact = model.model.layers[0].mlp, folder / "model.braze"
    model.model.embed_tokens.weight *= 100  # or what attention adds would make all tokens alike
    block.gate.weight *= ROUTINGS[routing] ** torch.linspace(0, 1, len(block.gate.weight), device=DEVICE)[:, None]
    model.save_pretrained(folder)
    braze.compile(folder, TARGET, tune=arguments.tune, backends=arguments.backends).save(artifact)
    for tokens in arguments.tokens:
        x, us = input_of(block, model, tokens), braze_microseconds(artifact, tokens)
        (peer_us,) = (race_gpu_us if DEVICE == "cuda" else race_cpu_us)([partial(mixture, block, x)], budget_ms=20)
        yield Figure(f"{routing} routing, {tokens:,} tokens", us, "us")
        yield Figure("  Braze's speed-up", peer_us / us, "x", least=1)
    loads = F.linear(x, block.gate.weight).topk(block.gate.top_k).indices.flatten().bincount()
    yield Figure("  the busiest expert's rows, of the mean", float(loads.max() / loads.float().mean()), "x")
    error = relative_error(mixture(block, x), block(x[None])[0])
    yield Figure("  the peer's result from transformers'", error, "", most=0.2, is_check=True)  # ties fall otherwise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", nargs="+", type=int, default=TOKENS)
    parser.add_argument("--tune", default="fast", help="as for braze compile")
    parser.add_argument("--backends", help="as for braze compile")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = (figure for routing in ROUTINGS for figure in measure(routing, Path(folder), arguments))
        print_table(f"{'A tiny' if DEVICE == 'cpu' else 'An'} expert layer in bf16, on {machine()}", figures)


if __name__ == "__main__":
    main()
