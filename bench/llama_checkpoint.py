"""Llama's shapes, and checkpoints of them with seeded random weights."""

import json
import math
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import torch

GROUP = 128
INT4_BITS = 4 + 16 / GROUP  # with its scale, and no zero point
DEVIATION = 0.02  # of a weight: a trained Llama's, near enough, and activations stay far inside f16's range
POSITIONS = 65536  # more than the real models were trained for. It changes no arithmetic
WRITERS = 8

Shard = dict[str, tuple[int, ...]]  # its tensors' shapes, by name


@dataclass(frozen=True)
class Shape:
    name: str
    width: int
    ffn: int
    heads: int
    kv_heads: int
    layers: int
    vocabulary: int
    rope_theta: float

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_size

    @property
    def matrices(self) -> list[tuple[int, int]]:
        """N and K of a layer's matmuls, with Q, K and V as one, and gate and up."""
        width = self.width
        return [(width + 2 * self.kv_width, width), (width, width), (2 * self.ffn, width), (width, self.ffn)]

    def stored_bytes(self, bits: float = 16) -> int:
        """With that many bits to each of the layers' weights, and the embeddings and the head in 16."""
        return int(self.layers * sum(n * k for n, k in self.matrices) * bits / 8) + 4 * self.vocabulary * self.width

    def reads(self, cached: int, bits: float) -> list[int]:
        """The bytes that each launch of one decode step can't avoid reading: five launches a layer, then the head."""
        qkv, *others = (int(n * k * bits / 8) for n, k in self.matrices)
        return [qkv, 2 * cached * self.kv_width * 2, *others] * self.layers + [self.vocabulary * self.width * 2]


LLAMA_2_7B = Shape("Llama-2-7B", 4096, 11008, 32, 32, 32, 32000, 1e4)
LLAMA_3_8B = Shape("Llama-3-8B", 4096, 14336, 32, 8, 32, 128256, 5e5)
LLAMA_3_2_1B = Shape("Llama-3.2-1B", 2048, 8192, 32, 8, 16, 128256, 5e5)
TINY_2 = Shape("tiny-2", 128, 256, 2, 2, 2, 512, 1e4)
TINY_3 = Shape("tiny-3", 128, 256, 2, 1, 2, 512, 5e5)


def write_checkpoint(
    folder: Path, shape: Shape, device: str, turn: Callable[[], AbstractContextManager[object]]
) -> None:
    """In f16, a shard to a layer. The device is used only inside `turn`."""

    def write(seed: int, name: str, shard: Shard) -> None:
        with turn():
            generator = torch.Generator(device).manual_seed(seed)
            tensors = [_random(extents, generator).cpu() for extents in shard.values()]
        with (folder / name).open("wb") as file:
            file.write(_header(shard))
            for tensor in tensors:
                file.write(tensor.numpy().data)

    folder.mkdir()
    shards = _shards(shape)
    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(write, range(len(shards)), shards, shards.values()))
    _describe(folder, shape)


def link_checkpoint(folder: Path, shape: Shape, deeper: Path) -> None:
    """A checkpoint of the first layers of another, which takes no space."""
    folder.mkdir()
    for name in _shards(shape):
        (folder / name).symlink_to((deeper / name).absolute())
    _describe(folder, shape)


def _shards(shape: Shape) -> dict[str, Shard]:
    width, table = shape.width, (shape.vocabulary, shape.width)
    layer: Shard = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (shape.kv_width, width),
        "self_attn.v_proj": (shape.kv_width, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (shape.ffn, width),
        "mlp.up_proj": (shape.ffn, width),
        "mlp.down_proj": (width, shape.ffn),
    }
    shards: dict[str, Shard] = {
        "embeddings.safetensors": {"model.embed_tokens.weight": table},
        "head.safetensors": {"model.norm.weight": (width,), "lm_head.weight": table},
    }
    for i in range(shape.layers):
        shards[f"layer-{i}.safetensors"] = {f"model.layers.{i}.{name}.weight": each for name, each in layer.items()}
    return shards


def _random(extents: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    mean = 1 if len(extents) == 1 else 0  # a norm's gain
    tensor = torch.empty(extents, dtype=torch.float16, device=generator.device)
    return tensor.normal_(mean, DEVIATION, generator=generator)


def _header(shard: Shard) -> bytes:
    entries, offset = {}, 0
    for name, extents in shard.items():
        end = offset + 2 * math.prod(extents)
        entries[name] = {"dtype": "F16", "shape": extents, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def _describe(folder: Path, shape: Shape) -> None:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "float16",
        "hidden_act": "silu",
        "hidden_size": shape.width,
        "intermediate_size": shape.ffn,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "num_hidden_layers": shape.layers,
        "vocab_size": shape.vocabulary,
        "max_position_embeddings": POSITIONS,
        "rms_norm_eps": 1e-5,
        "rope_theta": shape.rope_theta,
        "tie_word_embeddings": False,
    }
    weight_map = {name: file for file, shard in _shards(shape).items() for name in shard}
    index = {"metadata": {"total_size": shape.stored_bytes()}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index), encoding="utf-8")
    words = {"type": "WordLevel", "unk_token": "w0", "vocab": {f"w{i}": i for i in range(shape.vocabulary)}}
    (folder / "tokenizer.json").write_text(json.dumps({"model": words}), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}', encoding="utf-8")
    (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
