"""Small random models of transformers' architectures."""

import torch
import transformers

VOCABULARY = 120
SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
PLAIN = SMALL | {"intermediate_size": 96}
SPECIAL_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = PLAIN | SPECIAL_IDS | {"num_key_value_heads": 2, "head_dim": 16}
# Windows and position buckets are small enough for the longest feed to pass them.
ARCHITECTURES = {
    "albert": PLAIN | {"embedding_size": 32},
    "bart": SMALL | {"decoder_layers": 2, "decoder_attention_heads": 4, "encoder_ffn_dim": 96, "decoder_ffn_dim": 96},
    "bloom": SMALL,
    "clip_text_model": PLAIN | SPECIAL_IDS,
    "deberta-v2": PLAIN | {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]},
    "electra": PLAIN | {"embedding_size": 32},
    "falcon": SMALL,
    "gemma2": GROUPED | {"sliding_window": 6},
    "gpt_neox": PLAIN,
    "gptj": SMALL | {"rotary_dim": 8},
    "llama": GROUPED,
    "modernbert": PLAIN | SPECIAL_IDS | {"cls_token_id": 1, "sep_token_id": 2, "local_attention": 8},
    "mpnet": PLAIN,
    "opt": SMALL | {"ffn_dim": 96},
    "phi": PLAIN,
    "phi3": GROUPED,
    "roformer": PLAIN,
    "t5": {"d_model": 64, "num_layers": 2, "num_heads": 4, "d_kv": 16, "d_ff": 96, "feed_forward_proj": "gated-gelu"},
}


def random_model(architecture):
    """The model, a function of it, the ids and the mask, and how many attentions that runs."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, vocab_size=VOCABULARY, **ARCHITECTURES[architecture])
    model = transformers.AutoModel.from_config(config, attn_implementation="eager" if architecture == "t5" else None)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))  # biases start as zeros, and norms' gains as ones

    def call(model, input_ids, attention_mask):
        options = {"use_cache": False} if hasattr(config, "use_cache") else {}
        if config.is_encoder_decoder:
            options["decoder_input_ids"] = input_ids
        return model(input_ids=input_ids, attention_mask=attention_mask, **options)[0]

    return model.eval(), call, config.num_hidden_layers * (3 if config.is_encoder_decoder else 1)
