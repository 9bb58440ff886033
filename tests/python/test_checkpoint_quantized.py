"""Quantized checkpoints, against transformers on the dequantized weights.

Their MLP is 192 wide, so with groups of 128 down_proj has a short last group.
"""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import braze
from checkpoints import edit_config, edit_tensors, pack, save_awq, save_compressed_tensors, save_gptq

# Logits have a deviation of about 1. In 16 bits, each of some 20 stored tensors adds a rounding to them.
EXACT = 1e-4
F16 = 30 * 2**-10
QUERY = "model.layers.0.self_attn.q_proj"

FORMATS = {
    "gptq": (save_gptq, {}),
    "gptq-v2": (save_gptq, {"version": 2}),
    "gptq-act-order": (save_gptq, {"group": 32, "act_order": True}),
    "gptq-8-bit-channels": (save_gptq, {"bits": 8, "group": -1}),
    "awq": (save_awq, {}),
    "compressed-tensors": (save_compressed_tensors, {}),
    "compressed-tensors-zeros": (save_compressed_tensors, {"symmetric": False}),
    "compressed-tensors-act-order": (save_compressed_tensors, {"group": 32, "symmetric": False, "act_order": True}),
    "compressed-tensors-8-bit": (save_compressed_tensors, {"bits": 8, "group": -1, "symmetric": False}),
}


def assert_agrees(saved, tolerance=EXACT, target="cpu", precision="f32"):
    model = braze.compile(saved.folder, target=target, precision=precision, tune="off")
    ids = saved.prompt(24)
    np.testing.assert_allclose(model.logits(ids), saved.logits(ids), rtol=0, atol=tolerance)
    return model


def quantization_of(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def assert_decodes(saved, model, tolerance):
    """Each new token is the reference's best, within rounding."""
    prompt = saved.prompt(5)
    new = model.generate(prompt, max_new_tokens=8)
    logits = saved.logits(prompt + new)[len(prompt) - 1 : -1]
    assert (logits.max(axis=1) - logits[range(8), new]).max() < 2 * tolerance


@pytest.mark.parametrize("name", FORMATS)
def test_format(name, target, tmp_path):
    """The CPU shows that no value changes. A GPU runs the 16-bit kernels, as it will for users."""
    save, options = FORMATS[name]
    saved = save(tmp_path, **options)
    precision, tolerance = ("f32", EXACT) if target == "cpu" else ("keep", F16)
    assert_decodes(saved, assert_agrees(saved, tolerance, target, precision), tolerance)


def test_a_float_layer_and_a_quantized_head(target, tmp_path):
    saved = save_gptq(tmp_path, keep=["k_proj"], symmetric=True, num_hidden_layers=1)
    model = assert_agrees(saved, F16, target, "keep")
    assert_decodes(saved, model, F16)
    # The weights stay encoded, and are stored once.
    assert model.inspect()["weight_bytes"] < 1.25 * (tmp_path / "model.safetensors").stat().st_size


def test_sizes_that_fill_no_word_or_group(tmp_path):
    """576 is four and a half groups. 100 codes, and 100 zero points, are twelve and a half words."""
    sizes = {"hidden_size": 576, "intermediate_size": 100, "head_dim": 16, "num_hidden_layers": 1}
    assert_agrees(save_compressed_tensors(tmp_path, symmetric=False, dtype="bf16", **sizes))


def test_gptq_as_autogptq_wrote_it(tmp_path):
    """Its settings are in a file of their own, every layer has a bias of zeros, and a zero point of 0 wraps."""
    saved = save_gptq(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    scales = tensors[f"{QUERY}.scales"].float()
    zeros = torch.stack([tensors[f"{QUERY}.qzeros"][0, 0] >> 4 * i & 15 for i in range(8)]) + 1
    saved.reference.get_submodule(QUERY).weight.data[:8] += (zeros * scales[0, :8])[:, None]
    tensors[f"{QUERY}.qzeros"][0, 0] = -1
    edit_tensors(tmp_path, {**tensors, f"{QUERY}.bias": torch.zeros(128).half(), f"{QUERY}.g_idx": None})
    edit_config(tmp_path, without=["quantization_config"])
    edit_config(tmp_path, file="quantize_config.json", bits=4, group_size=128, desc_act=False)
    assert_agrees(saved)


@pytest.mark.parametrize(
    ("bits", "writer", "file"),
    [(4, "gptqmodel:2.2.0", "quantize_config.json"), (8, "gptqmodel:7.7.0", None), (4, "gptqmodel:7.10.0", None)],
)
def test_zero_points_of_0_as_gptqmodel_stores_them(bits, writer, file, tmp_path):
    """Up to 7.7 it takes 1 from every field with one subtraction, so a 0 borrows from its neighbour."""
    saved = save_gptq(tmp_path, bits, symmetric=True, num_hidden_layers=1)
    zeros = np.random.default_rng(0).choice([0, 0, 1, 5, 2**bits - 1], (1, 128))
    scales = load_file(tmp_path / "model.safetensors")[f"{QUERY}.scales"].float()
    saved.reference.get_submodule(QUERY).weight.data += ((2 ** (bits - 1) - torch.tensor(zeros)) * scales).T
    if writer == "gptqmodel:7.10.0":
        words = pack((zeros - 1) % 2**bits, bits, 1)
    else:
        words = pack(zeros, bits, 1) - pack(np.ones_like(zeros), bits, 1)
    edit_tensors(tmp_path, {f"{QUERY}.qzeros": words})
    plain = quantization_of(tmp_path) | {"sym": False}
    signed = plain | {"meta": {"quantizer": ["optimum:1.24.0", writer]}}
    edit_config(tmp_path, quantization_config=plain if file else signed)
    if file:
        edit_config(tmp_path, file=file, **signed)
    assert_agrees(saved)


OBSERVED_WEIGHTS = {"num_bits": 4, "group_size": 128, "observer": "mse", "actorder": "weight"}
# What each program writes beside the keys that matter.
WRITERS = {
    "autogptq": (save_gptq, {"damp_percent": 0.01, "static_groups": False, "model_file_base_name": "model"}),
    "optimum": (
        save_gptq,
        {"dataset": "c4", "use_cuda_fp16": False, "exllama_config": {"version": 1}, "batch_size": 1},
    ),
    "gptqmodel": (
        save_gptq,
        {"method": "gptq", "format": "gptq", "lm_head": False, "pack_dtype": "int32", "meta": {"hessian": {"a": 1}}}
        | {"dynamic": {"-:.*lm_head": {}, "+:.*mlp.*": {"bits": 4, "mse": 2.0}}},
    ),
    "autoround": (
        save_gptq,
        {"act_bits": 16, "act_dynamic": True, "data_type": "int", "iters": 200, "super_bits": None, "lr": 0.005}
        | {"autoround_version": "0.5.1", "extra_config": {"lm_head": {"bits": 16, "data_type": "float"}}},
    ),
    "autoawq": (save_awq, {"version": "GEMM", "format": "gemm", "zero_point": False, "do_fuse": False, "w_bit": 4}),
    "llm-compressor": (
        save_compressed_tensors,
        {"version": "0.12.0", "global_compression_ratio": 1.9, "transform_config": {}}
        | {"sparsity_config": {"format": "dense", "global_sparsity": 0.1, "registry_requires_subclass": False}}
        | {"config_groups": {"g": {"weights": OBSERVED_WEIGHTS}}},
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_keys_that_change_nothing_are_accepted(writer, tmp_path):
    save, keys = WRITERS[writer]
    save(tmp_path, num_hidden_layers=1)
    edit_config(tmp_path, quantization_config=quantization_of(tmp_path) | keys)
    assert braze.check(tmp_path) == []


@pytest.mark.parametrize("file", ["quantize_config.json", "quantization_config.json"])
def test_a_file_of_settings_counts_beside_config_json(file, tmp_path):
    save_gptq(tmp_path, num_hidden_layers=1)
    edit_config(tmp_path, file=file, **quantization_of(tmp_path), rotation="hadamard")
    (line,) = braze.check(tmp_path)
    assert f"rotation in {file}" in line
    edit_config(tmp_path, file=file, rotation=None, checkpoint_format="gptq_v2")
    with pytest.raises(braze.Error, match=f"{file} differ in .*checkpoint_format"):
        braze.check(tmp_path)


@pytest.mark.parametrize(("version", "named", "right"), [(1, "gptq_v2", "gptq"), (2, "gptq", "gptq_v2")])
def test_symmetric_zero_points_under_the_wrong_format(version, named, right, tmp_path):
    save_gptq(tmp_path, symmetric=True, version=version, num_hidden_layers=1)
    edit_config(tmp_path, quantization_config=quantization_of(tmp_path) | {"checkpoint_format": named})
    with pytest.raises(braze.Error, match=f'Set checkpoint_format to "{right}"'):
        braze.check(tmp_path)


def test_layers_with_different_schemes_and_unpacked_zero_points(tmp_path):
    saved = save_compressed_tensors(tmp_path / "model", symmetric=False)
    other = save_compressed_tensors(tmp_path / "other", bits=8, group=-1, symmetric=False)
    saved.reference.get_submodule(QUERY).weight.data = other.reference.get_submodule(QUERY).weight.data
    tensors = {name: t for name, t in load_file(other.folder / "model.safetensors").items() if name.startswith(QUERY)}
    zeros = f"{QUERY}.weight_zero_point"
    tensors[zeros] = (tensors[zeros].flatten().view(torch.uint8).int() - 128).to(torch.int8)[:, None]
    edit_tensors(saved.folder, tensors)
    settings = quantization_of(saved.folder)
    settings["config_groups"]["wide"] = {
        **quantization_of(other.folder)["config_groups"]["group_0"],
        "targets": [QUERY],
    }
    edit_config(saved.folder, quantization_config=settings)
    assert_agrees(saved)


def weights(**settings):
    return {"config_groups": {"group_0": {"weights": {"num_bits": 4, "group_size": 128, **settings}}}}


@pytest.mark.parametrize(
    ("save", "changes", "cause"),
    [
        (save_gptq, {"quant_method": "bitsandbytes"}, 'quant_method .* "bitsandbytes"'),
        (save_gptq, {"bits": 3}, "bits .* 3"),
        (save_gptq, {"checkpoint_format": "marlin"}, 'checkpoint_format .* "marlin"'),
        (save_gptq, {"dynamic": {"+:.*mlp.*": {"bits": 2}}}, "bits .* 2"),
        (save_awq, {"version": "GEMV"}, 'version .* "GEMV"'),
        (save_gptq, {"rotation": "hadamard"}, 'rotation .* "hadamard"'),
        (save_gptq, {"act_bits": 8}, "act_bits .* 8"),
        (save_gptq, {"data_type": "mx_fp"}, "data_type"),
        (save_gptq, {"packing_format": "auto_round"}, "packing_format"),
        (save_gptq, {"extra_config": {"lm_head": {"bits": 16, "act_bits": 8}}}, "lm_head.act_bits"),
        (save_gptq, {"twist": False}, "twist .* doesn't know"),
        (save_gptq, {"dynamic": {"mlp": {"twist": 1}}}, "dynamic.mlp.twist"),
        (save_awq, {"twist": 1}, "twist"),
        (save_compressed_tensors, {"twist": 1}, "twist"),
        (save_compressed_tensors, {"config_groups": {"g": {"twist": 1}}}, "config_groups.g.twist"),
        (save_compressed_tensors, weights(twist=1), "weights.twist"),
        (save_compressed_tensors, weights(actorder="twisted"), "actorder"),
        (save_compressed_tensors, {"format": "float-quantized"}, "float-quantized"),
        (save_compressed_tensors, {"kv_cache_scheme": {"num_bits": 8}}, "kv_cache_scheme"),
        (save_compressed_tensors, {"transform_config": {"config_groups": {"u": {}}}}, "transform_config"),
        (save_compressed_tensors, {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        (
            save_compressed_tensors,
            {"config_groups": {"g": {"input_activations": {"num_bits": 8}}}},
            "input_activations",
        ),
        (save_compressed_tensors, weights(type="float"), "floats must have 8 bits"),
        (save_compressed_tensors, weights(strategy="block"), 'strategy .* "block"'),
    ],
)
def test_unsupported_settings_are_named(save, changes, cause, tmp_path):
    save(tmp_path, num_hidden_layers=1)
    edit_config(tmp_path, quantization_config=quantization_of(tmp_path) | changes)
    with pytest.raises(braze.UnsupportedError, match=cause):
        braze.compile(tmp_path, target="cpu")


@pytest.mark.parametrize(
    ("save", "changes", "tensors", "cause"),
    [
        (save_gptq, {"group_size": 64}, {}, r"q_proj.scales' has the shape \[1, 128\].* \[2, 128\]"),
        (save_gptq, {"quant_method": "awq", "checkpoint_format": "gemm"}, {}, "q_proj.qweight' has the shape"),
        (save_gptq, {"format": "gptq_v2"}, {}, 'checkpoint_format .* "gptq", but .*format .* "gptq_v2"'),
        (save_gptq, {"desc_act": True}, {"g_idx": None}, "no tensor .*q_proj.g_idx"),
        (save_gptq, {}, {"g_idx": torch.full([128], 9, dtype=torch.int32)}, "q_proj.g_idx' hold 9"),
        (save_awq, {}, {"qzeros": None}, "no tensor .*q_proj.qzeros"),
        (save_awq, None, {}, "qweight' is quantized, but config.json has no quantization_config"),
        (save_compressed_tensors, weights(symmetric=False), {}, "no tensor .*weight_zero_point"),
        (save_compressed_tensors, {}, {"weight_shape": torch.tensor([128, 125])}, r"weight_shape.*\[128, 125\]"),
    ],
)
def test_tensors_that_contradict_the_settings(save, changes, tensors, cause, tmp_path):
    save(tmp_path, num_hidden_layers=1)
    edit_config(tmp_path, quantization_config=None if changes is None else quantization_of(tmp_path) | changes)
    edit_tensors(tmp_path, {f"{QUERY}.{name}": tensor for name, tensor in tensors.items()})
    with pytest.raises(braze.Error, match=cause):
        braze.compile(tmp_path, target="cpu")
