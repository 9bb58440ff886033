"""ViT-base, ResNet-50 and Whisper-tiny's encoder from ONNX, in f16 with random weights, beside torch.compile."""

import argparse
import copy
import tempfile
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

import braze
from contenders import enqueuer, fastest_backend, relative_error, with_backend
from figures import Figure, Figures, print_table
from random_models import DEVICE, TARGET, machine, random_model
from timing import race_cpu_us, race_gpu_us

DTYPE = torch.float16 if DEVICE == "cuda" else torch.float32


@dataclass(frozen=True)
class Subject:
    model_type: str  # whose defaults in transformers are this model's sizes
    sample: tuple[int, ...]
    least_speed_up: float | None


MODELS = {
    "ViT-base": Subject("vit", (3, 224, 224), 1.2),
    "ResNet-50": Subject("resnet", (3, 224, 224), None),
    "Whisper-tiny": Subject("whisper", (80, 3000), 1.2),
}


class Features(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.encoder if model.config.model_type == "whisper" else model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.model.config.model_type != "vit":
            return self.model(x).last_hidden_state
        # When it is traced, ViTModel makes up a mask, which no fused attention takes.
        hidden = self.model.embeddings(x)
        for layer in self.model.layers:
            hidden = layer(hidden)
        return self.model.layernorm(hidden)


def measure(name: str, path: Path, arguments: argparse.Namespace) -> Figures:
    subject = MODELS[name]
    module = Features(random_model({"model_type": subject.model_type}, DTYPE, transformers.AutoModel)).eval()
    samples = [torch.randn(batch, *subject.sample, dtype=DTYPE, device=DEVICE) for batch in arguments.batches]
    exported = copy.deepcopy(module)
    exported.model.set_attn_implementation("eager")  # this exporter gives SDPA's mask, and all after it, the type f32
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}}}
        torch.onnx.export(exported, (samples[0],), path, dynamo=False, opset_version=17, **names)
    model = braze.compile(path, TARGET, tune=arguments.tune, opt_shape=[{"batch": len(x)} for x in samples])
    if name == "ResNet-50":
        module.to(memory_format=torch.channels_last)  # which cuDNN is faster in
    for x in samples:
        want = module(x)
        ours = enqueuer(model, {"x": x}, "y", want)
        error = relative_error(ours(), want)
        if DEVICE == "cuda":
            compiled = partial(torch.compile(module, dynamic=False), x)
            us, peer_us = race_gpu_us([ours, with_backend(fastest_backend(partial(module, x)), compiled)])
        else:
            us, peer_us = race_cpu_us([ours, partial(module, x)])
        yield Figure(f"{name}, batch {len(x)}", us, "us")
        yield Figure("  Braze's speed-up", peer_us / us, "x", least=subject.least_speed_up)
        yield Figure("  its output from PyTorch's", error, "", most=1e-2, is_check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32] if DEVICE == "cuda" else [1])
    parser.add_argument("--tune", default="fast", help="as for braze compile")
    arguments = parser.parse_args()
    peer = "In f16, beside torch.compile" if DEVICE == "cuda" else "In f32, beside eager PyTorch"
    with tempfile.TemporaryDirectory() as folder:
        figures = (each for name in arguments.models for each in measure(name, Path(folder, "model.onnx"), arguments))
        print_table(f"{peer}, on {machine()}", figures)


if __name__ == "__main__":
    main()
