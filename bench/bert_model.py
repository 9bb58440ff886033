"""The benchmarks' BERT, with seeded random weights: as PyTorch runs it, and as an ONNX file."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

OUTPUT = "last_hidden_state"


@dataclass(frozen=True)
class Size:
    layers: int
    hidden: int
    heads: int
    vocabulary: int = 30522


SIZES = {"large": Size(24, 1024, 16), "base": Size(12, 768, 12), "small": Size(6, 384, 12)}


class Bert:
    """Without a padding mask this is PyTorch's fastest case: any attention backend takes it."""

    def __init__(self, size: Size, device: str, dtype: torch.dtype, masked: bool = False) -> None:
        self.size, self.device, self.masked = size, device, masked
        config = transformers.BertConfig(
            vocab_size=size.vocabulary,
            hidden_size=size.hidden,
            num_hidden_layers=size.layers,
            num_attention_heads=size.heads,
            intermediate_size=4 * size.hidden,
            attn_implementation="sdpa",
        )
        torch.manual_seed(0)
        with torch.device(device):
            self.module = transformers.BertModel(config, add_pooling_layer=False).to(dtype).eval()
        self.module.requires_grad_(False)
        # Biases start at 0 and gains at 1, which a compiler could fold away.
        for parameter in self.module.parameters():
            if parameter.ndim == 1:
                parameter.add_(torch.randn_like(parameter), alpha=0.02)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None) -> torch.Tensor:
        """BertModel.forward, less its looks at the mask from the host, which a CUDA graph can't hold."""
        mask = None if attention_mask is None else attention_mask.bool()[:, None, None, :]
        hidden = self.module.embeddings(input_ids)
        for layer in self.module.encoder.layer:
            hidden = layer(hidden, mask)
        return hidden

    def make_inputs(self, batch: int, tokens: int) -> dict[str, torch.Tensor]:
        inputs = {"input_ids": torch.randint(self.size.vocabulary, (batch, tokens))}
        if self.masked:
            lengths = torch.randint(tokens // 2, tokens, (batch, 1))
            inputs["attention_mask"] = (torch.arange(tokens) < lengths).long()
        return {name: tensor.to(self.device) for name, tensor in inputs.items()}

    def export(self, folder: Path) -> Path:
        """The ONNX file in `folder`, with open batch and sequence dimensions. One that is already there is reused."""
        size, dtype = self.size, str(self.module.dtype).removeprefix("torch.")
        # One seed gives other weights on another kind of device.
        name = f"bert-{size.layers}x{size.hidden}-{dtype}-{self.device}{'-masked' if self.masked else ''}.onnx"
        path = folder / name
        if path.exists():
            return path
        folder.mkdir(parents=True, exist_ok=True)
        inputs = self.make_inputs(2, 16)
        unfinished = path.with_suffix(".partial")
        # In f16 the exporter gives sdpa an f32 mask, which makes the file invalid.
        self.module.set_attn_implementation("eager" if self.masked else "sdpa")
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _Exported(self).eval(),
                tuple(inputs.values()),
                unfinished,
                input_names=list(inputs),
                output_names=[OUTPUT],
                dynamic_axes={name: {0: "batch", 1: "sequence"} for name in [*inputs, OUTPUT]},
                opset_version=17,
                dynamo=False,  # the quicker exporter
            )
        self.module.set_attn_implementation("sdpa")
        return unfinished.replace(path)


class _Exported(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, bert: Bert) -> None:
        super().__init__()
        self.module = bert.module
        self.unmasked = bert.forward

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None) -> torch.Tensor:
        if attention_mask is None:
            return self.unmasked(input_ids)
        # The mask as users' exports spell it.
        return self.module(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
