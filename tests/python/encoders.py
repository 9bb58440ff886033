"""Small random encoders with tokenizers, and what transformers gives for a text."""

import json
import string

import numpy as np
import torch
import transformers
from tokenizers import pre_tokenizers

from families import randomize

TEXTS = [
    "The cat is asleep.",
    "a",
    "Crème BRÛLÉE, 你好 and  so on; " * 2,
    "no [MASK] <mask> here",
    "far too long " * 40,
]
SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 130}
LETTERS = [*string.ascii_letters, *".,;"]


def word_pieces(*special):
    return {piece: i for i, piece in enumerate([*special, *LETTERS, *(f"##{each}" for each in LETTERS), "cat", "long"])}


def byte_pieces(*special):
    return {piece: i for i, piece in enumerate([*special, *sorted(pre_tokenizers.ByteLevel.alphabet())])}


BERT_SPECIAL, ROBERTA_SPECIAL = (
    ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
    ["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
)
WIDE = {"intermediate_size": 77}
# A tokenizer, and the config.
ENCODERS = {
    "bert": (lambda: transformers.BertTokenizer(word_pieces(*BERT_SPECIAL)), WIDE),
    "distilbert": (
        lambda: transformers.DistilBertTokenizer(word_pieces(*BERT_SPECIAL), do_lower_case=False),
        {"hidden_dim": 77},
    ),
    "roberta": (lambda: transformers.RobertaTokenizer(byte_pieces(*ROBERTA_SPECIAL), []), WIDE),
    "xlm-roberta": (
        lambda: transformers.XLMRobertaTokenizer(
            [(piece, -1.0) for piece in [*ROBERTA_SPECIAL, "▁", "▁cat", *LETTERS]]
        ),
        WIDE,
    ),
    "mpnet": (lambda: transformers.MPNetTokenizer(word_pieces(*ROBERTA_SPECIAL, "[UNK]")), WIDE),
    "modernbert": (
        lambda: transformers.BertTokenizer(
            word_pieces(*BERT_SPECIAL), model_input_names=["input_ids", "attention_mask"]
        ),
        WIDE | {"local_attention": 8, "global_attn_every_n_layers": 2, "classifier_pooling": "mean"},
    ),
    "qwen3": (
        lambda: transformers.Qwen2Tokenizer(byte_pieces("<|endoftext|>"), []),
        WIDE | {"num_key_value_heads": 2, "head_dim": 16},
    ),
}


class Encoder:
    def __init__(self, folder, kind="bert", labels=None):
        make_tokenizer, settings = ENCODERS[kind]
        self.folder, self.tokenizer = folder, make_tokenizer()
        self.tokenizer.model_max_length = 100
        ids = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"] * (kind == "modernbert"))
        sizes = {
            "vocab_size": len(self.tokenizer),
            "pad_token_id": self.tokenizer.pad_token_id,
            "num_labels": labels or 2,
        }
        config = transformers.AutoConfig.for_model(kind, **SMALL | settings | sizes | ids)
        auto = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
        self.model = randomize(auto.from_config(config, attn_implementation="eager")).requires_grad_(False)
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def outputs(self, *texts):
        return self.model(**self.tokenizer(*texts, truncation=True, return_tensors="pt"))

    def tokens(self, text):
        """[tokens, width]"""
        return self.outputs(text).last_hidden_state[0].numpy()

    def means(self, texts):
        return np.stack([self.tokens(text).mean(axis=0) for text in texts])

    def scores(self, query, texts):
        return torch.cat([self.outputs([query], [text]).logits[0] for text in texts]).numpy()

    def add_modules(self, **modules):
        """sentence-transformers' files, from each module's config by its class."""
        listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
        for name, config in modules.items():
            listed.append({"path": f"{len(listed)}_{name}", "type": f"sentence_transformers.models.{name}"})
            if config is not None:
                (self.folder / listed[-1]["path"]).mkdir()
                (self.folder / listed[-1]["path"] / "config.json").write_text(json.dumps(config))
        (self.folder / "modules.json").write_text(json.dumps(listed))
