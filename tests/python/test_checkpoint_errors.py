"""A checkpoint that is damaged, or beyond Braze, gives a message that names the cause."""

import json
import pickle
import shutil

import pytest
import torch

import braze
from checkpoints import edit_config, edit_tensors, save_float

INDEX = "model.safetensors.index.json"
SHARD = "model-00002-of-00002.safetensors"
KEY = "model.layers.1.self_attn.k_proj"


@pytest.fixture
def folder(tmp_path):
    return save_float(tmp_path / "model").folder


@pytest.fixture
def sharded(tmp_path):
    return save_float(tmp_path / "sharded", shards=2).folder


def assert_fails(folder, cause, kind=braze.Error, **options):
    with pytest.raises(braze.Error, match=cause) as raised:
        braze.compile(folder, target="cpu", **options)
    assert isinstance(raised.value, braze.UnsupportedError) == (kind is braze.UnsupportedError)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "falcon", "architectures": ["FalconForCausalLM"]}, "FalconForCausalLM.*llama"),
        ({"model_type": "cohere", "architectures": None}, "cohere"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"hidden_act": "relu2"}, 'hidden_act .* "relu2"'),
        ({"rope_parameters": {"rope_type": "spiral"}}, 'rope_parameters.rope_type .* "spiral"'),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, 'rope_scaling.type .* "dynamic"'),
        ({"rope_parameters": {"full_attention": {"rope_theta": 1e6}}}, "rope_parameters.full_attention"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"rope_parameters": {"llama_4_scaling_beta": 0.1}}, "rope_parameters.llama_4_scaling_beta"),
        ({"num_kv_shared_layers": 1}, "num_kv_shared_layers"),
        ({"configuration_files": ["config.4.0.0.json"]}, "configuration_files"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"layer_types": ["full_attention", "linear_attention"]}, r'layer_types\[1\] .* "linear_attention"'),
        ({"sliding_window": 8}, "sliding_window"),
        ({"is_causal": False}, "is_causal"),
        ({"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ({"num_hidden_layers": 1}, "no use for 'model.layers.1.* and 6 more"),
    ],
)
def test_unsupported_settings(settings, cause, folder):
    edit_config(folder, **settings)
    assert_fails(folder, cause, braze.UnsupportedError)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"hidden_size": "64"}, 'hidden_size in config.json is "64", and must be an integer'),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_hidden_layers": 2**62}, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, "num_key_value_heads .* divisor"),
        ({"head_dim": 15}, "head_dim .* even"),
        ({"rope_scaling": {"type": "linear"}}, "rope_scaling.factor .* missing"),
        (
            {"rope_parameters": {"rope_theta": 1e6}, "rope_scaling": {"type": "linear", "factor": 2}},
            "rope_parameters.rope_theta .* rope_scaling replaces",
        ),
        ({"rope_parameters": {"rope_theta": 1e-300}}, "not finite"),
        ({"layer_types": ["full_attention"]}, "one for each layer"),
        ({"eos_token_id": "</s>"}, "eos_token_id"),
        ({"attention_bias": True}, "no tensor 'model.layers.0.self_attn.q_proj.bias'"),
        ({"num_hidden_layers": 3}, "no tensor 'model.layers.2."),
    ],
)
def test_wrong_settings(settings, cause, folder):
    edit_config(folder, **settings)
    assert_fails(folder, cause)


@pytest.mark.parametrize(
    ("changes", "cause", "kind"),
    [
        ({"lm_head.weight": None}, "lm_head.weight.*tie_word_embeddings", braze.Error),
        ({f"{KEY}.weight": torch.ones(64, 32)}, r"k_proj.weight' has the shape \[64, 32\].*\[32, 64\]", braze.Error),
        ({f"{KEY}.weight": torch.ones(32, 64).to(torch.float8_e4m3fn)}, "k_proj.*F8_E4M3", braze.UnsupportedError),
        ({f"{KEY}.bias": torch.ones(32)}, "no use for .*k_proj.bias", braze.UnsupportedError),
        ({f"{KEY}.lora_A\x1b": torch.ones(4, 64)}, r"no use for .*lora_A\\x1b", braze.UnsupportedError),
    ],
)
def test_wrong_tensors(changes, cause, kind, folder):
    edit_tensors(folder, changes)
    assert_fails(folder, cause, kind)


def test_check_lists_everything_at_once(folder, braze_cli):
    assert braze_cli("check", folder).returncode == 0
    edit_config(folder, hidden_act="relu2", partial_rotary_factor=0.25, quantization_config={"quant_method": "hqq"})
    result = braze_cli("check", folder)
    assert result.returncode == 1
    assert all(name in result.stdout + result.stderr for name in ("hidden_act", "partial_rotary_factor", "hqq"))


def test_a_context_beyond_the_models(folder):
    assert_fails(folder, "--max-context is 257.* 256", max_context=257)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_git_lfs_pointer(file, folder):
    (folder / file).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 269060552\n")
    assert_fails(folder, f"{file}' is a Git LFS pointer.*git lfs pull")


@pytest.mark.parametrize("size", [0, 100, 50_000])
def test_a_half_downloaded_shard(size, sharded):
    (sharded / SHARD).write_bytes((sharded / SHARD).read_bytes()[:size])
    assert_fails(sharded, f"{SHARD}' is truncated.*Download it again")


def test_a_missing_shard(sharded):
    (sharded / SHARD).unlink()
    assert_fails(sharded, f"{SHARD}' is missing")
    (sharded / SHARD).symlink_to("../blobs/gone")
    assert_fails(sharded, f"{SHARD}' is a symlink to a file that is missing")


def test_a_missing_index(sharded):
    (sharded / INDEX).unlink()
    assert_fails(sharded, f"no model.safetensors or {INDEX}, though it has 'model-00001")


def test_shards_of_another_save(sharded, folder):
    shutil.copy(folder / "model.safetensors", sharded / SHARD)
    assert_fails(sharded, "in another shard too")


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_shard_outside_the_folder(is_absolute, sharded, folder):
    outside = str(folder / "model.safetensors") if is_absolute else "../model/model.safetensors"
    names = json.loads((sharded / INDEX).read_text())["weight_map"]
    edit_config(sharded, file=INDEX, weight_map=dict.fromkeys(names, outside))
    assert_fails(sharded, "outside its folder")


def test_pickles_and_code_are_never_run(folder, tmp_path):
    trace = tmp_path / "it ran"

    class Payload:
        def __reduce__(self):
            return open, (str(trace), "w")

    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Payload()))
    (folder / "modeling.py").write_text(f"open({str(trace)!r}, 'w')")
    edit_config(folder, auto_map={"AutoModelForCausalLM": "modeling.Model"})
    assert_fails(folder, "pickled.*pytorch_model.bin.*save_pretrained", braze.UnsupportedError)
    assert not trace.exists()


def test_a_folder_without_a_sound_config(folder):
    (folder / "config.json").write_text('{"model_type": "llama",\n')
    assert_fails(folder, "config.json is not valid JSON.*line 2")
    (folder / "config.json").unlink()
    assert_fails(folder, "has no config.json")
    (folder / "adapter_config.json").write_text("{}")
    assert_fails(folder, "an adapter.*merge_and_unload", braze.UnsupportedError)


def test_an_adapter_beside_the_model_is_not_passed_over(folder):
    (folder / "adapter_config.json").write_text("{}")
    (folder / "adapter_model.safetensors").write_text("not read")
    assert_fails(folder, "adapter_config.json.*merge_and_unload", braze.UnsupportedError)
