"""config.json with the keys that published checkpoints have, old spellings and stray ones too, at small sizes.

transformers writes only its newest spelling, so the other tests never meet these. The values are from the hub for
SmolLM3, and for the rest from copies in MLC LLM, tt-metal, aiconfigurator and other public repositories.
"""

import json

import numpy as np
import pytest
import torch
import transformers

import braze
from families import QWEN_VISION, TINY_VISION, randomize

pytestmark = pytest.mark.slow

SMALL = {
    "vocab_size": 211,
    "hidden_size": 96,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
SILU = SMALL | {"hidden_act": "silu", "rms_norm_eps": 1e-6, "attention_dropout": 0.0, "use_cache": True}
GEMMA = SMALL | {"hidden_activation": "gelu_pytorch_tanh", "attention_bias": False, "head_dim": 256}
PHI = SILU | {
    "model_type": "phi3",
    "auto_map": {"AutoConfig": "configuration_phi3.Phi3Config"},
    "original_max_position_embeddings": 4096,
    "max_position_embeddings": 131072,
    "sliding_window": 262144,
    "rope_theta": 1e4,
    "attention_bias": False,
    "embd_pdrop": 0.0,
    "resid_pdrop": 0.0,
    "pad_token_id": 0,
}
ROUTED = {"output_router_logits": False, "router_aux_loss_coef": 0.001, "num_experts_per_tok": 2}
QWEN3_5 = SILU | {
    "head_dim": 256,
    "attention_bias": False,
    "attn_output_gate": True,
    "full_attention_interval": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 3,
    "mamba_ssm_dtype": "float32",
    "max_position_embeddings": 262144,
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
    "rope_parameters": {
        "mrope_interleaved": True,
        "mrope_section": [11, 11, 10],
        "partial_rotary_factor": 0.25,
        "rope_theta": 10000000,
        "rope_type": "default",
    },
}
QWEN_IMAGES = {"vision_config": QWEN_VISION, "image_token_id": 248056, "tie_word_embeddings": False}


def long_rope(pairs):
    return {"type": "longrope", "long_factor": [1, *range(2, pairs + 1)], "short_factor": [1.0] * pairs}


PUBLISHED = {
    "gemma-2-9b": GEMMA
    | {
        "model_type": "gemma2",
        "hidden_act": "gelu_pytorch_tanh",
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
        "cache_implementation": "hybrid",
        "query_pre_attn_scalar": 256,
        "rope_theta": 1e4,
        "sliding_window": 7,
        "sliding_window_size": 7,
    },
    "gemma-3-1b": GEMMA
    | {
        "model_type": "gemma3_text",
        "attn_logit_softcapping": None,
        "final_logit_softcapping": None,
        "cache_implementation": "hybrid",
        "rope_local_base_freq": 10000,
        "rope_theta": 1000000,
        "rope_scaling": None,
        "sliding_window": 7,
        "sliding_window_pattern": 2,
        "eos_token_id": [1, 106],
    },
    "gemma-3-4b": {
        "model_type": "gemma3",
        "boi_token_index": 255999,
        "eoi_token_index": 256000,
        "image_token_index": 262144,
        "mm_tokens_per_image": 256,
        "eos_token_id": [1, 106],
        "vision_config": TINY_VISION,
        "text_config": {
            "model_type": "gemma3_text",
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_hidden_layers": 6,
            "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
            "sliding_window": 7,
        },
    },
    "gemma-4-31B": {
        "model_type": "gemma4",
        "audio_config": None,
        "tie_word_embeddings": True,
        "vision_config": TINY_VISION | {"num_key_value_heads": 2, "head_dim": 8},
        "text_config": GEMMA
        | dict.fromkeys(["expert_intermediate_size", "moe_intermediate_size", "num_experts", "top_k_experts"])
        | {
            "model_type": "gemma4_text",
            "global_head_dim": 512,
            "num_global_key_value_heads": 1,
            "attention_k_eq_v": True,
            "enable_moe_block": False,
            "final_logit_softcapping": 30.0,
            "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 262144,
            "num_kv_shared_layers": 0,
            "use_double_wide_mlp": False,
            "use_bidirectional_attention": "vision",
            "sliding_window": 7,
            "layer_types": ["sliding_attention", "full_attention"],
            "rope_parameters": {
                "full_attention": {"partial_rotary_factor": 0.25, "rope_theta": 1e6, "rope_type": "proportional"},
                "sliding_attention": {"rope_theta": 1e4, "rope_type": "default"},
            },
        },
    },
    "Phi-3.5-mini": PHI | {"rope_scaling": long_rope(24), "tie_word_embeddings": False},
    "Phi-4-mini": PHI
    | {
        "rope_scaling": long_rope(18),
        "partial_rotary_factor": 0.75,
        "tie_word_embeddings": True,
        "mlp_bias": False,
        "lm_head_bias": False,
        "full_attn_mod": 1,
        "interpolate_factor": 1,
    },
    "granite-3.3-2b": SILU
    | {
        "model_type": "granite",
        "attention_multiplier": 0.015625,
        "embedding_multiplier": 12.0,
        "residual_multiplier": 0.22,
        "logits_scaling": 8.0,
        "mlp_bias": False,
        "rope_theta": 1e7,
        "rope_scaling": None,
        "tie_word_embeddings": True,
    },
    "OLMo-2-7B": SILU | {"model_type": "olmo2", "attention_bias": False, "rope_theta": 500000, "rope_scaling": None},
    "SmolLM3-3B": SILU
    | {
        "model_type": "smollm3",
        "layer_types": ["full_attention"] * 2,
        "max_window_layers": 28,
        "no_rope_layer_interval": 2,
        "no_rope_layers": [1, 0],
        "pretraining_tp": 2,
        "rope_theta": 5e6,
        "rope_scaling": None,
        "sliding_window": None,
        "use_sliding_window": False,
        "pad_token_id": 0,
    },
    "Ministral-3-3B": {
        "model_type": "mistral3",
        "image_token_index": 10,
        "multimodal_projector_bias": False,
        "projector_hidden_act": "gelu",
        "spatial_merge_size": 2,
        "vision_feature_layer": -1,
        "vision_config": TINY_VISION | {"model_type": "pixtral", "head_dim": 8},
        "text_config": SILU
        | {
            "model_type": "ministral3",
            "head_dim": 128,
            "max_position_embeddings": 262144,
            "sliding_window": None,
            "tie_word_embeddings": True,
            "rope_parameters": {
                "beta_fast": 32.0,
                "beta_slow": 1.0,
                "factor": 16.0,
                "llama_4_scaling_beta": 0.1,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
                "original_max_position_embeddings": 16384,
                "rope_theta": 1e6,
                "rope_type": "yarn",
                "type": "yarn",
            },
        },
    },
    "Mixtral-8x7B": SILU
    | ROUTED
    | {"model_type": "mixtral", "num_local_experts": 8, "rope_theta": 1e6, "sliding_window": None},
    "Qwen3-235B-A22B": SILU
    | ROUTED
    | {
        "model_type": "qwen3_moe",
        "head_dim": 128,
        "decoder_sparse_step": 1,
        "max_window_layers": 2,
        "mlp_only_layers": [],
        "moe_intermediate_size": 32,
        "norm_topk_prob": True,
        "num_experts": 128,
        "rope_theta": 1e6,
        "rope_scaling": None,
        "sliding_window": None,
        "use_sliding_window": False,
    },
    "gpt-oss-20b": SILU
    | ROUTED
    | {
        "model_type": "gpt_oss",
        "head_dim": 64,
        "attention_bias": True,
        "experts_per_token": 2,
        "num_local_experts": 32,
        "initial_context_length": 4096,
        "max_position_embeddings": 131072,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 7,
        "swiglu_limit": 7.0,
        "rope_theta": 150000,
        "rope_scaling": {
            "rope_type": "yarn",
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "factor": 32.0,
            "original_max_position_embeddings": 4096,
            "truncate": False,
        },
    },
    "Qwen3.6-27B": QWEN_IMAGES
    | {
        "model_type": "qwen3_5",
        "language_model_only": False,
        "text_config": QWEN3_5
        | {"model_type": "qwen3_5_text", "output_gate_type": "swish", "partial_rotary_factor": 0.25},
    },
    "Qwen3.5-122B-A10B": QWEN_IMAGES
    | {
        "model_type": "qwen3_5_moe",
        "text_config": {key: value for key, value in (QWEN3_5 | ROUTED).items() if key != "intermediate_size"}
        | {
            "model_type": "qwen3_5_moe_text",
            "mlp_only_layers": [],
            "moe_intermediate_size": 32,
            "shared_expert_intermediate_size": 32,
            "num_experts": 256,
        },
    },
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_they_mean_what_they_do_to_transformers(name, tmp_path):
    written = json.dumps(PUBLISHED[name])
    (tmp_path / "config.json").write_text(written)
    kind = "ImageTextToText" if "text_config" in PUBLISHED[name] else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(
        transformers.AutoConfig.from_pretrained(tmp_path, trust_remote_code=False),
        attn_implementation="eager",
        dtype=torch.float32,
        trust_remote_code=False,
    )
    randomize(model).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(written)
    ids = [*range(204, 10, -7)]
    want = model(torch.tensor([ids])).logits[0].detach()
    np.testing.assert_allclose(braze.compile(tmp_path, "cpu", tune="off").logits(ids), want, rtol=0, atol=1e-4)
