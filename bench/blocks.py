"""One transformer block of any ordinary make, with seeded random weights: as PyTorch runs it, and as an ONNX file."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F

OUTPUT = "y"
GROUP = 128  # of --quantize int4
WINDOW = 256
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "int4": torch.float16}
TOLERANCES = {"f32": 1e-5, "f16": 5e-3, "bf16": 3e-2, "int4": 5e-3}  # of the relative L2 error against PyTorch
MASKS = ["none", "padding", "causal", "window"]
ACTIVATIONS = {"gelu": F.gelu, "relu": F.relu, "swiglu": F.silu}

Inputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Make:
    """With "swiglu" it is a Llama's layer: RMSNorm, RoPE and no biases. Otherwise it has LayerNorm and biases."""

    weights: str
    width: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    activation: str
    mask: str

    @property
    def is_llama(self) -> bool:
        return self.activation == "swiglu"

    @property
    def quantize(self) -> str | None:
        return "int4" if self.weights == "int4" else None

    def __str__(self) -> str:
        heads = f"{self.heads}/{self.kv_heads}" if self.kv_heads < self.heads else self.heads
        return f"{self.weights} {self.width}, {self.activation} {self.ffn}, {heads} x {self.head_size}, {self.mask}"


class Block(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, make: Make) -> None:
        """The weights have no storage until `randomize` or `load`."""
        super().__init__()
        self.make, self.dtype = make, TYPES[make.weights]

        def linear(depth: int, channels: int) -> torch.nn.Linear:
            return torch.nn.Linear(depth, channels, bias=not make.is_llama)

        with torch.device("meta"):
            self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(make.width, bias=not make.is_llama) for _ in range(2))
            self.q = linear(make.width, make.heads * make.head_size)
            self.k, self.v = (linear(make.width, make.kv_heads * make.head_size) for _ in range(2))
            self.out = linear(make.heads * make.head_size, make.width)
            self.gate = linear(make.width, make.ffn) if make.is_llama else None
            self.up, self.down = linear(make.width, make.ffn), linear(make.ffn, make.width)
        self.to(self.dtype).requires_grad_(False).eval()

    def randomize(self, device: str) -> "Block":
        torch.manual_seed(0)
        for name, parameter in self.to_empty(device=device).named_parameters():
            if parameter.ndim == 1:
                parameter.normal_(float(name.startswith("norms") and name.endswith("weight")), 0.1)
            elif self.make.quantize:
                parameter.copy_(_on_int4_grid(parameter))
            else:
                parameter.normal_(0, parameter.shape[1] ** -0.5)
        return self

    def load(self, path: Path, device: str) -> "Block":
        self.load_state_dict(torch.load(path, map_location=device), assign=True)
        return self

    def make_inputs(self, batch: int, tokens: int) -> Inputs:
        make, device = self.make, self.q.weight.device
        inputs = {"x": torch.randn(batch, tokens, make.width, dtype=self.dtype, device=device)}
        if make.is_llama:
            angles = torch.randn(tokens, make.head_size, dtype=self.dtype, device=device)
            inputs |= {"cos": angles.cos(), "sin": angles.sin()}
        if make.mask == "padding":
            lengths = torch.randint(tokens // 2 + 1, tokens + 1, (batch, 1), device=device)
            inputs["is_token"] = torch.arange(tokens, device=device) < lengths
        return inputs

    def forward(self, inputs: Inputs) -> torch.Tensor:
        x = inputs["x"]
        normed = self._norm(0, x)
        q, k, v = (self._heads(linear(normed)) for linear in (self.q, self.k, self.v))
        if self.make.is_llama:
            q, k = (rotate(each, inputs["cos"], inputs["sin"]) for each in (q, k))
        x = x + self.out(self._attend(q, k, v, inputs.get("is_token")).transpose(1, 2).flatten(2))
        normed, activation = self._norm(1, x), ACTIVATIONS[self.make.activation]
        hidden = activation(self.gate(normed)) * self.up(normed) if self.gate else activation(self.up(normed))
        return x + self.down(hidden)

    def export(self, path: Path) -> None:
        """With open dimensions named batch and tokens."""
        inputs, whole = self.make_inputs(2, 3), {0: "batch", 1: "tokens"}
        axes = {name: {0: "tokens"} if name in ("cos", "sin") else whole for name in [*inputs, OUTPUT]}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self,
                (inputs, {}),
                path,
                input_names=list(inputs),
                output_names=[OUTPUT],
                dynamic_axes=axes,
                opset_version=20,
                dynamo=False,  # the quicker exporter. It lacks RMSNorm, and gives attention's mask the wrong type
            )

    def _heads(self, x: torch.Tensor) -> torch.Tensor:
        return x.view(x.shape[0], x.shape[1], -1, self.make.head_size).transpose(1, 2)

    def _norm(self, which: int, x: torch.Tensor) -> torch.Tensor:
        norm = self.norms[which]
        if not self.make.is_llama:
            return norm(x)
        if not torch.onnx.is_in_onnx_export():
            return F.rms_norm(x, norm.normalized_shape, norm.weight, norm.eps)
        wide = x.float()
        return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + norm.eps)).to(x.dtype) * norm.weight

    def _attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, is_token: torch.Tensor | None) -> torch.Tensor:
        make, is_export = self.make, torch.onnx.is_in_onnx_export()
        sees = None if is_token is None else is_token[:, None, None, :]
        if make.mask == "window" or (make.mask == "causal" and is_export):
            positions = torch.arange(q.shape[2], device=q.device)
            behind = positions[:, None] - positions
            sees = (behind >= 0) & (behind < WINDOW) if make.mask == "window" else behind >= 0
        # Of PyTorch's fused kernels, only those for 16 bits take grouped heads.
        group = make.heads // make.kv_heads
        if group > 1 and (is_export or self.dtype == torch.float32 or sees is not None):
            k, v = (each[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for each in (k, v))
        if not is_export:
            is_causal, is_grouped = make.mask == "causal", k.shape[1] < make.heads
            return F.scaled_dot_product_attention(q, k, v, sees, is_causal=is_causal, enable_gqa=is_grouped)
        scores = q @ k.transpose(2, 3) * make.head_size**-0.5
        return (scores if sees is None else scores.masked_fill(~sees, -math.inf)).softmax(-1) @ v


def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def _on_int4_grid(like: torch.Tensor) -> torch.Tensor:
    """Each group spans 16 evenly spaced values, so quantizing changes nothing and PyTorch's f16 is the reference."""
    codes = torch.randint(-7, 8, like.shape, dtype=torch.int8, device=like.device)
    codes[:, ::GROUP], codes[:, 1::GROUP] = -8, 7
    return codes.to(like.dtype) * 2.0 ** -round(math.log2(4 * like.shape[1] ** 0.5))
