"""Each family with transformers' default heads and width, which are full size, but few layers, words and experts.

Heads, pages and groups of those sizes take paths that the small models' don't.
"""

import numpy as np
import pytest
import torch
import transformers

import braze
from checkpoints import Saved

pytestmark = pytest.mark.slow

BOTH_KINDS = {"layer_types": ["sliding_attention", "full_attention"]}
HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
FEW = {"num_hidden_layers": 2, "vocab_size": 512, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
NARROW = {"intermediate_size": 512}
FAMILIES = {
    "gemma2": NARROW | BOTH_KINDS,
    "gemma3_text": NARROW | BOTH_KINDS,
    "gemma4_text": NARROW | BOTH_KINDS | {"vocab_size_per_layer_input": 512},
    "gemma4_unified_text": NARROW | BOTH_KINDS,
    "gpt_oss": NARROW | BOTH_KINDS | {"num_local_experts": 8},
    "granite": NARROW,
    "ministral3": NARROW,
    "mistral": NARROW,
    "mixtral": NARROW,
    "olmo2": NARROW,
    "phi3": NARROW,
    "qwen2": NARROW,
    "qwen3": NARROW,
    "qwen3_5_moe_text": HYBRID | {"num_experts": 12},
    "qwen3_5_text": NARROW | HYBRID,
    "qwen3_moe": {"num_experts": 12},
    "smollm3": NARROW,
}


@pytest.fixture(scope="module", params=FAMILIES)
def saved(request, tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(request.param, **FEW | FAMILIES[request.param])
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager", dtype=torch.float32)
    model.eval().save_pretrained(folder := tmp_path_factory.mktemp(request.param))
    yield Saved(folder, model)
    (folder / "model.safetensors").unlink()


def test_logits_and_greedy_tokens_past_the_longest_page(saved, target):
    model, ids = braze.compile(saved.folder, target, tune="off"), saved.prompt(530)
    want = saved.logits(ids)
    errors = np.linalg.norm(model.logits(ids) - want, axis=1) / np.linalg.norm(want, axis=1)
    assert errors.max() < 1e-4
    assert model.generate(ids[:510], 4) == saved.greedy(ids[:510], 4)


@pytest.mark.usefixtures("cuda_build")
@pytest.mark.parametrize("gpu_target", ["sm_86", "sm_90"])
def test_no_plain_kernel_takes_real_work_on_a_gpu(saved, gpu_target, caplog):
    braze.compile(saved.folder, gpu_target, tune="off", precision="bf16")
    assert "plain_" not in caplog.text
