"""Published models' shapes with seeded random weights, which transformers makes and writes."""

from typing import Any

import torch
import transformers

import braze

TARGET = braze.gpu_target() or "cpu"
DEVICE = "cpu" if TARGET == "cpu" else "cuda"

QWEN3_30B_A3B = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
}


def machine() -> str:
    return f"{torch.cuda.get_device_name() if DEVICE == 'cuda' else 'the CPU'} (torch {torch.__version__})"


def random_model(settings: dict[str, Any], dtype: torch.dtype, kind: Any = transformers.AutoModelForCausalLM) -> Any:
    """What `settings` leaves out has transformers' default. It is made on the GPU, which takes seconds."""
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = kind.from_config(transformers.AutoConfig.for_model(**settings), dtype=dtype)
    return model.eval().requires_grad_(False)
