"""Each family, option and file layout of float checkpoints, against transformers."""

import json
import struct

import numpy as np
import pytest
import torch
import transformers

import braze
from checkpoints import Saved, edit_config, edit_tensors, random_model, save_float, stored_tensors, write_folder

# Logits have a deviation of about 1. In 16 bits, each of some 20 stored tensors adds a rounding to them.
TOLERANCE = {"f32": 1e-4, "f16": 30 * 2**-10, "bf16": 30 * 2**-7}

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
SLIDING = {"use_sliding_window": True, "sliding_window": 5}

FAMILIES = {
    "llama": {"rope_parameters": {**LLAMA3, "original_max_position_embeddings": 64}, "tie_word_embeddings": True},
    "mistral": {"sliding_window": 7},
    "qwen2": {**SLIDING, "max_window_layers": 1},
    "qwen3": {"head_dim": 32, "rope_parameters": YARN},
}


def assert_agrees(saved, target="cpu", dtype="f32", length=40, **options):
    model = braze.compile(saved.folder, target=target, tune="off", **options)
    ids = saved.prompt(length)
    np.testing.assert_allclose(model.logits(ids), saved.logits(ids), rtol=0, atol=TOLERANCE[dtype])
    return model


def as_transformers_reads_it(folder):
    return Saved(folder, transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32))


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, target, tmp_path):
    saved = save_float(tmp_path, family, **FAMILIES[family])
    model = assert_agrees(saved, target)
    prompt = saved.prompt(9)
    assert model.generate(prompt, max_new_tokens=12) == saved.greedy(prompt, 12)


def test_bf16_weights_and_biases(target, tmp_path):
    assert_agrees(save_float(tmp_path, dtype="bf16", attention_bias=True, mlp_bias=True), target, "bf16")


def test_bf16_weights_lose_nothing_in_f32(tmp_path):
    assert_agrees(save_float(tmp_path, dtype="bf16", attention_bias=True, mlp_bias=True), precision="f32")


def test_a_tied_model_in_f16_has_each_weight_once_and_unrounded_logits(tmp_path):
    saved = save_float(tmp_path, tie_word_embeddings=True, vocab_size=1024)
    (tmp_path / "tokenizer.model").write_bytes(b"\n\xff")  # SentencePiece's, of no use for ids
    model = assert_agrees(saved, dtype="f16", precision="f16")
    assert model.inspect()["weight_bytes"] == pytest.approx((tmp_path / "model.safetensors").stat().st_size / 2, 0.02)
    session = model.session()
    for ids in saved.prompt(5), saved.prompt(1):  # by the head, then by decode
        session.append(ids)
        assert np.mean(session.logits() == session.logits().astype(np.float16)) < 0.01


def test_mixed_types_in_one_file(tmp_path):
    model = random_model(dtype="f16")
    tensors = stored_tensors(model, "f16")
    wide = [name for name in tensors if "norm" in name or "lm_head" in name or "1.self_attn.k_proj" in name]
    assert_agrees(write_folder(tmp_path, model, tensors | {name: tensors[name].float() for name in wide}), dtype="f16")


def test_multi_head_attention_of_an_odd_size(tmp_path):
    """The oldest configs name no num_key_value_heads, head_dim or rope_theta, and their files hold inv_freq."""
    saved = save_float(tmp_path, hidden_size=60, num_attention_heads=3, num_key_value_heads=3, intermediate_size=77)
    edit_config(tmp_path, without=["num_key_value_heads", "head_dim", "rope_parameters"], rope_scaling=None)
    edit_config(tmp_path, architectures=["LLaMAForCausalLM"])
    edit_tensors(tmp_path, {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(10)})
    assert_agrees(saved)


@pytest.mark.parametrize(
    "settings",
    [
        {"rope_theta": 500.0},
        {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}, "rope_theta": 1e6},
        {"rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 4}},
        {"rope_theta": 5e5, "rope_scaling": LLAMA3},
        {"rope_scaling": {**YARN, "beta_fast": 4, "beta_slow": 0.5, "truncate": False}},
        {"rope_parameters": {**YARN, "attention_factor": 0.8}},
        {"rope_parameters": {**YARN, "mscale": 2.0, "mscale_all_dim": 0.5}},
    ],
    ids=["top-level", "nested", "linear", "llama3", "yarn-ramp", "yarn-attention-factor", "yarn-mscale"],
)
def test_rope_settings(settings, tmp_path):
    plain = save_float(tmp_path)
    edit_config(tmp_path, without=["rope_parameters"])
    edit_config(tmp_path, **settings)
    saved = as_transformers_reads_it(tmp_path)
    assert np.abs(saved.logits(saved.prompt(40)) - plain.logits(saved.prompt(40))).max() > 0.1
    assert_agrees(saved)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen2", {"use_sliding_window": False, "sliding_window": 5, "max_window_layers": 0, "layer_types": None}),
        ("qwen2", {**SLIDING, "max_window_layers": 1, "layer_types": None}),
        ("qwen2", {**SLIDING, "max_window_layers": 1, "layer_types": ["sliding_attention", "full_attention"]}),
        ("mistral", {"sliding_window": 7, "layer_types": ["full_attention", "sliding_attention"]}),
    ],
    ids=["switched-off", "later-layers", "listed", "listed-in-mistral"],
)
def test_window_settings(family, settings, tmp_path):
    save_float(tmp_path, family)
    edit_config(tmp_path, **settings)
    assert_agrees(as_transformers_reads_it(tmp_path))


def test_a_profile_charges_attention_only_for_its_window(tmp_path, braze_cli):
    saved = save_float(tmp_path / "model", "qwen2", **SLIDING, max_window_layers=1)
    braze.compile(saved.folder, "cpu").save(tmp_path / "model.braze")
    profile = json.loads(braze_cli("profile", tmp_path / "model.braze", "--cached=39", "--json", check=True).stdout)
    whole, sliding = (launch for launch in profile["launches"] if launch["name"] == "attention")
    assert whole["flops"] / sliding["flops"] == pytest.approx(40 / 5)
    token_bytes = 2 * 2 * 16 * 4
    assert whole["bytes"] - sliding["bytes"] == (40 - 5) * token_bytes


def test_a_tied_matrix_under_either_name_or_both(tmp_path):
    saved = save_float(tmp_path, tie_word_embeddings=True)
    once = assert_agrees(saved).inspect()["weight_bytes"]
    table = saved.reference.lm_head.weight.data
    assert once < 1.1 * (tmp_path / "model.safetensors").stat().st_size
    for changes in ({"lm_head.weight": table}, {"model.embed_tokens.weight": None}):
        edit_tensors(tmp_path, changes)
        assert assert_agrees(saved).inspect()["weight_bytes"] == once


def test_a_body_saved_alone_with_rope_tables_in_a_file_that_the_config_names(tmp_path):
    model = random_model(tie_word_embeddings=True)
    tensors = {name.removeprefix("model."): tensor for name, tensor in stored_tensors(model, "f32").items()}
    tensors |= {f"layers.0.self_attn.rotary_emb.{wave}_cached": torch.ones(256, 16) for wave in ("cos", "sin")}
    saved = write_folder(tmp_path, model, tensors, transformers_weights="body.safetensors")
    (tmp_path / "model.safetensors").rename(tmp_path / "body.safetensors")
    (tmp_path / "model.safetensors").write_text("not read")
    assert_agrees(saved)


def test_a_head_of_its_own_overrules_tying(tmp_path):
    save_float(tmp_path)
    edit_config(tmp_path, tie_word_embeddings=True)
    assert_agrees(as_transformers_reads_it(tmp_path))


def test_shards_as_symlinks_in_a_hub_cache_beside_a_stray_file(tmp_path):
    saved = save_float(tmp_path / "snapshots/main", shards=3)
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(sorted(saved.folder.iterdir())):
        path.rename(tmp_path / f"blobs/{number}")
        path.symlink_to(f"../../blobs/{number}")
    (saved.folder / "consolidated.safetensors").write_text("not read")
    (saved.folder / "pytorch_model.bin").write_text("not read")
    assert_agrees(saved)


def test_unaligned_tensors_and_a_config_from_windows(tmp_path):
    saved = save_float(tmp_path / "naïve 'model'")
    path = saved.folder / "model.safetensors"
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    path.write_bytes(struct.pack("<Q", length + 1) + data[8 : 8 + length] + b" " + data[8 + length :])
    config = saved.folder / "config.json"
    config.write_text(config.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert_agrees(saved)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_stops_on_the_eos_tokens_of_generation_config_or_else_of_config(file, tmp_path):
    saved = save_float(tmp_path)
    prompt = saved.prompt(9)
    unstopped = saved.greedy(prompt, 12)
    stop = next(token for token in unstopped[3:] if token != unstopped[0])
    unused = min(set(range(13)) - set(unstopped))
    edit_config(tmp_path, eos_token_id=unstopped[0])
    edit_config(tmp_path, file="generation_config.json")
    edit_config(tmp_path, file=file, eos_token_id=[unused, stop])
    model = braze.compile(tmp_path, target="cpu", tune="off")
    assert model.generate(prompt, max_new_tokens=12) == unstopped[: unstopped.index(stop) + 1]
