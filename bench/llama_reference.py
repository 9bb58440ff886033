"""The oracle for language models: transformers in f32, on the weights that `--quantize` leaves."""

from pathlib import Path
from typing import Any

import torch

GROUPS = {"int4": 128, "int4-g64": 64, "int4-g32": 32}
MODES = ["int8", *GROUPS, "int4-channel"]


def load_reference(folder: Path, mode: str | None, activations: torch.dtype, device: str = "cpu") -> Any:
    """`activations` is the type that Braze computes in, which decides how scales are rounded."""
    import transformers  # slow, so only for those who need it

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
    for parameter in model.parameters():  # not the buffers: RoPE's frequencies are in f32 already
        parameter.data = parameter.data.to(device).float()
    model.to(device).requires_grad_(False)
    for layer in model.model.layers.modules():  # neither the embeddings nor the head
        if mode and isinstance(layer, torch.nn.Linear):
            layer.weight.copy_(dequantized(layer.weight, mode, activations))
    return model


def dequantized(weight: torch.Tensor, mode: str, activations: torch.dtype) -> torch.Tensor:
    """The value of an f32 weight [N, K] once it is quantized, by the rules of docs/internals/frontends.md."""

    def stored(scale: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return scale.float().clamp(min=2.0**-20 if dtype == torch.float16 else 2.0**-126).to(dtype).float()

    if mode not in GROUPS:
        largest = weight.abs().amax(1, keepdim=True).double()
        limit, exact = (128, largest / 127) if mode == "int8" else (8, largest.clamp(min=1e-4) / 8)
        scale = stored(exact, activations)
        return (weight / scale).round().clamp(-limit, limit - 1) * scale
    depth = weight.shape[1]
    # A group's range includes 0, so padding a short one with zeros changes nothing.
    groups = torch.nn.functional.pad(weight, (0, -depth % GROUPS[mode])).unflatten(1, (-1, GROUPS[mode]))
    low, high = groups.amin(2, keepdim=True).clamp(max=0), groups.amax(2, keepdim=True).clamp(min=0)
    scale = stored((high.double() - low) / 15, torch.bfloat16 if activations == torch.float32 else activations)
    zero = (-low / scale).round().clamp(0, 15)
    return ((((groups / scale).round() + zero).clamp(0, 15) - zero) * scale).flatten(1)[:, :depth]
