"""Each family, small and random, with the settings that set it apart. transformers itself writes the files."""

import torch
import transformers

from checkpoints import Saved

ODD = {
    "vocab_size": 211,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1536,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
LOCAL_THEN_GLOBAL = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
LONG_ROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1.0, 2.0, 3.0, 5.0, 8.0, 13.0],
}
GEMMA4 = {
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 7,
    "vocab_size_per_layer_input": 211,
    "final_logit_softcapping": 5.0,
}
HYBRID = {
    "rms_norm_eps": 0.1,  # or the gated norm magnifies the rounding of a head that nearly cancels
    "head_dim": 16,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 8,
    "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]},
}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
TINY_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 96}

# The part of a name before any space is the model_type.
DECODERS = {
    "gemma2": {
        **LOCAL_THEN_GLOBAL,
        "head_dim": 32,
        "query_pre_attn_scalar": 20,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
    },
    "gemma3_text": {
        **LOCAL_THEN_GLOBAL,
        "head_dim": 32,
        "query_pre_attn_scalar": 20,
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4},
        },
    },
    "gemma4_text": {
        **GEMMA4,
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
    },
    "gemma4_text with experts": {
        **GEMMA4,
        **LOCAL_THEN_GLOBAL,
        "hidden_size_per_layer_input": 0,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 5,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
    },
    "gemma4_unified_text": {
        **LOCAL_THEN_GLOBAL,
        "head_dim": 16,
        "global_head_dim": 32,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
    },
    "phi3": {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 24, "sliding_window": 30},
    "granite": {
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.5,
        "attention_multiplier": 0.125,
        "logits_scaling": 2.0,
        "attention_bias": True,
    },
    "olmo2": {},
    "smollm3": {"no_rope_layers": [1, 0], "tie_word_embeddings": True},
    "ministral3": {
        "head_dim": 32,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e4,
            "factor": 96.0,
            "original_max_position_embeddings": 16,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "llama_4_scaling_beta": 0.3,
        },
    },
    "gpt2": {"n_inner": 160, "scale_attn_by_inverse_layer_idx": True},
    "mixtral": {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 32, "sliding_window": 9},
    "qwen3_moe": {**EXPERTS, "head_dim": 16, "norm_topk_prob": True, "mlp_only_layers": [0]},
    "gpt_oss": {
        **LOCAL_THEN_GLOBAL,
        "head_dim": 16,
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "intermediate_size": 32,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 24.0,
            "truncate": False,
            "original_max_position_embeddings": 64,
        },
    },
    "qwen3_5_text": HYBRID,
    "qwen3_5_moe_text": HYBRID | EXPERTS | {"shared_expert_intermediate_size": 64},
}


def config_of(name, **changes):
    kind = name.split()[0]
    settings = ODD | DECODERS.get(name, {}) | changes
    if kind == "gpt2":
        settings = {
            key: value for key, value in settings.items() if key not in ("num_key_value_heads", "intermediate_size")
        }
    return transformers.AutoConfig.for_model(kind, **settings)


def randomize(model, seed=0):
    """Activations are of order 1, and bf16 holds each weight. So does int4, in groups along either axis."""
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        noise = torch.randn(tensor.shape, generator=generator)
        if tensor.ndim > 1 and min(tensor.shape[-2:]) > 1 and "bias" not in name:
            codes = (3 * noise).round().clamp(-8, 7)
            diagonals = (torch.arange(tensor.shape[-2])[:, None] + torch.arange(tensor.shape[-1])) % 8
            codes = codes.masked_fill(diagonals == 0, -8).masked_fill(diagonals == 4, 7)
            signs = torch.randint(2, (*tensor.shape[:-2], 1, 1), generator=generator) * 2 - 1
            values = signs * codes / 64
        elif "bias" in name or "sinks" in name or "A_log" in name or "conv" in name or tensor.ndim > 1:
            values = 0.3 * noise
        else:  # a norm's, or a scale. It starts at 0 where the norm adds 1 to it
            values = float(tensor.abs().max() > 0) + 0.2 * noise
        tensor.copy_(values.bfloat16())
    return model.eval()


def save_decoder(folder, name, dtype=torch.float32, seed=0, **changes):
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    model = randomize(transformers.AutoModelForCausalLM.from_config(config_of(name, **changes), **options), seed)
    model.to(dtype).save_pretrained(folder)
    return Saved(folder, transformers.AutoModelForCausalLM.from_pretrained(folder, **options))
