"""Small random checkpoints, float and quantized, each with the transformers model that it must agree with.

The quantized writers follow the formats' descriptions, and share no code with the reader.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

SMALL = {
    "vocab_size": 211,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": None,
    "eos_token_id": None,
}
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]

transformers.utils.logging.disable_progress_bar()
# If PyTorch's first cosine runs on several threads, one of them now and then errs by 1e-4.
torch.ones(1).cos().sin()


@dataclass
class Saved:
    """A checkpoint folder, and an f32 model with exactly the weights that it stands for."""

    folder: Path
    reference: transformers.PreTrainedModel

    def logits(self, ids):
        """float32 [len(ids), vocabulary]"""
        with torch.no_grad():
            return self.reference(torch.tensor([list(ids)]), use_cache=False).logits[0].numpy()

    def greedy(self, ids, count):
        """The next `count` ids, with no cache and no stop."""
        ids = list(ids)
        for _ in range(count):
            ids.append(int(self.logits(ids)[-1].argmax()))
        return ids[len(ids) - count :]

    def prompt(self, length, seed=0):
        return np.random.default_rng(seed).integers(0, self.reference.config.vocab_size, length).tolist()


def random_model(family="llama", dtype="f32", seed=0, **config):
    """An f32 model whose weights `dtype` holds exactly. `config` overrides SMALL.

    Activations are of order 1 and attention is peaked, so that a wrong position or mask shows in the logits.
    """
    settings = {**SMALL, **({"head_dim": 16} if family == "qwen3" else {}), **config}
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **settings), attn_implementation="eager", dtype=torch.float32
    )
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        values = torch.randn(parameter.shape, generator=generator)
        if "norm" in name:
            values = 1 + 0.2 * values
        elif name.endswith("bias"):
            values *= 0.3
        elif "embed_tokens" in name:
            values *= 0.25
        else:
            values *= (1.4 if "q_proj" in name or "k_proj" in name else 1) / parameter.shape[1] ** 0.5
        parameter.data = values.to(DTYPES[dtype]).float()
    return model.eval()


def stored_tensors(model, dtype):
    return {name: parameter.data.to(DTYPES[dtype]) for name, parameter in model.named_parameters()}


def write_folder(folder, model, tensors, shards=1, **config):
    """Writes config.json, with `config` laid over the model's, and the tensors."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    settings = {**json.loads(model.config.to_json_string()), "architectures": [type(model).__name__], **config}
    (folder / "config.json").write_text(json.dumps(settings, indent=2))
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    if shards == 1:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return Saved(folder, model)
    files = {name: f"model-{i % shards + 1:05}-of-{shards:05}.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensors[name] for name in tensors if files[name] == file}, folder / file, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return Saved(folder, model)


def save_float(folder, family="llama", dtype="f32", seed=0, shards=1, **config):
    """`family` is a model_type: "llama", "mistral", "qwen2" or "qwen3"."""
    model = random_model(family, dtype, seed, **config)
    return write_folder(folder, model, stored_tensors(model, dtype), shards, dtype=str(DTYPES[dtype])[6:])


def edit_config(folder, without=(), file="config.json", **changes):
    path = Path(folder) / file
    settings = {**(json.loads(path.read_text()) if path.exists() else {}), **changes}
    path.write_text(json.dumps({key: value for key, value in settings.items() if key not in without}))


def edit_tensors(folder, changes):
    """Replaces or adds tensors in model.safetensors. None removes one."""
    path = Path(folder) / "model.safetensors"
    tensors = {**load_file(path), **changes}
    save_file({name: tensor.clone() for name, tensor in tensors.items() if tensor is not None}, path, {"format": "pt"})


@dataclass
class Encoded:
    """weight[n, k] = (codes[n, k] - zeros[n, groups[k]]) * scales[n, groups[k]]"""

    codes: np.ndarray
    zeros: np.ndarray
    scales: torch.Tensor
    groups: np.ndarray

    def dequantized(self):
        return torch.from_numpy(self.codes - self.zeros[:, self.groups]).float() * self.scales.float()[:, self.groups]


def encode(weight, bits, group, symmetric, order, dtype):
    """Rounds to nearest. `order` is a permutation of K, whose runs of `group` are the groups."""
    weight = weight.numpy()
    groups = order // (len(order) if group == -1 else group)
    parts = [weight[:, groups == g] for g in range(groups.max() + 1)]
    low = np.stack([np.minimum(part.min(1), 0) for part in parts], 1)
    high = np.stack([np.maximum(part.max(1), 0) for part in parts], 1)
    top = 2**bits - 1
    scales = torch.from_numpy((2 * np.maximum(high, -low) if symmetric else high - low) / top).to(DTYPES[dtype])
    steps = scales.float().numpy()
    zeros = np.full(steps.shape, 2 ** (bits - 1)) if symmetric else np.clip(np.rint(-low / steps), 0, top)
    codes = np.clip(np.rint(weight / steps[:, groups]) + zeros[:, groups], 0, top)
    return Encoded(codes.astype(np.int64), zeros.astype(np.int64), scales, groups)


def pack(values, bits, axis, order=None):
    """int32 words along `axis`, from the low bits up. Field i of a word holds its run's value order[i]."""
    per_word = 32 // bits
    values = np.moveaxis(values, axis, -1)
    runs = np.pad(values, [(0, 0), (0, -values.shape[1] % per_word)]).reshape(len(values), -1, per_word)
    words = (runs[..., order or slice(None)] << (bits * np.arange(per_word))).sum(-1)
    return torch.from_numpy(np.moveaxis(words.astype(np.uint32).view(np.int32), -1, axis).copy())


def _save_quantized(folder, settings, layout, *, bits, group, symmetric, act_order=False, **options):
    """Options: `keep`, the endings of the linear layers that stay float, and those of random_model."""
    keep = tuple(options.pop("keep", ["lm_head"]))
    dtype = options.pop("dtype", "f16")
    model = random_model(dtype=dtype, **{"hidden_size": 128, "intermediate_size": 192, **options})
    tensors = stored_tensors(model, dtype)
    for name, module in model.named_modules():
        if not isinstance(module, torch.nn.Linear) or name.endswith(keep):
            continue
        # Layers that read the same activations have the same order, as they do after calibration.
        depth = module.in_features
        seed = [depth, name.endswith("o_proj"), *name.rpartition(".")[0].encode()]
        order = np.random.default_rng(seed).permutation(depth) if act_order else np.arange(depth)
        encoded = encode(module.weight.data, bits, group, symmetric, order, dtype)
        module.weight.data = encoded.dequantized()
        del tensors[f"{name}.weight"]
        tensors |= {f"{name}.{part}": tensor for part, tensor in layout(encoded).items()}
    return write_folder(folder, model, tensors, quantization_config=settings, dtype=str(DTYPES[dtype])[6:])


def save_gptq(folder, bits=4, group=128, symmetric=False, act_order=False, version=1, **options):
    def layout(encoded):
        zeros = (encoded.zeros - 1) % 2**bits if version == 1 else encoded.zeros
        return {
            "qweight": pack(encoded.codes.T, bits, 0),
            "qzeros": pack(zeros.T, bits, 1),
            "scales": encoded.scales.T,
            "g_idx": torch.from_numpy(encoded.groups.astype(np.int32)),
        }

    settings = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": symmetric, "desc_act": act_order}
    settings["checkpoint_format"] = "gptq" if version == 1 else "gptq_v2"
    return _save_quantized(
        folder, settings, layout, bits=bits, group=group, symmetric=symmetric, act_order=act_order, **options
    )


def save_awq(folder, group=128, **options):
    def layout(encoded):
        return {
            "qweight": pack(encoded.codes.T, 4, 1, AWQ_ORDER),
            "qzeros": pack(encoded.zeros.T, 4, 1, AWQ_ORDER),
            "scales": encoded.scales.T,
        }

    settings = {"quant_method": "awq", "bits": 4, "group_size": group, "zero_point": True, "version": "gemm"}
    return _save_quantized(folder, settings, layout, bits=4, group=group, symmetric=False, **options)


def save_compressed_tensors(folder, bits=4, group=128, symmetric=True, act_order=False, **options):
    # The format stores signed values plus half their range, which is what the unsigned codes are.
    def layout(encoded):
        parts = {
            "weight_packed": pack(encoded.codes, bits, 1),
            "weight_scale": encoded.scales,
            "weight_shape": torch.tensor(encoded.codes.shape),
        }
        if not symmetric:
            parts["weight_zero_point"] = pack(encoded.zeros, bits, 0)
        if act_order:
            parts["weight_g_idx"] = torch.from_numpy(encoded.groups.astype(np.int32))
        return parts

    weights = {
        "num_bits": bits,
        "type": "int",
        "symmetric": symmetric,
        "strategy": "channel" if group == -1 else "group",
        "group_size": None if group == -1 else group,
        "actorder": "group" if act_order else None,
        "dynamic": False,
    }
    settings = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights, "input_activations": None}},
        "ignore": list(options.get("keep", ["lm_head"])),
        "kv_cache_scheme": None,
    }
    return _save_quantized(
        folder, settings, layout, bits=bits, group=group, symmetric=symmetric, act_order=act_order, **options
    )
