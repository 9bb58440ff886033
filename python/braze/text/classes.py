"""What transformers' tokenizer classes make of tokenizer.json.

The generic class takes the file as it is. Each of the others takes only its vocabulary, merges and post-processor, and
has its own normalizer, pre-tokenizer and decoder, which tokenizer_config.json sets up.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from braze._core import Error

Json: TypeAlias = dict[str, Any]

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's
_QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN3_5_WORDS = _QWEN2_WORDS.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class TokenizerClass:
    # From tokenizer_config.json, what replaces parts of tokenizer.json. "model" has only the model's options.
    stages: Callable[[Json], Json] | None = None
    tokens: Mapping[str, str] = field(default_factory=dict)  # the special tokens that the config needn't name
    frames: tuple[str, str] | None = None  # around a text, and a pair. None leaves them to the file's post-processor
    resets_special_tokens: bool = False  # to plain ones, which strip no space beside them
    model: str = "BPE"
    gives_types: bool = False


def _split(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _bytes(adds_space: object = False, splits: bool = True) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": bool(adds_space), "trim_offsets": True, "use_regex": splits}


def _sentence_piece(config: Json, legacy: object, strips: bool = False, unknown: str | None = None) -> Json:
    adds_space = config.get("add_prefix_space") in (None, True)
    scheme = "never" if not adds_space else "always" if legacy else "first"
    decoders: list[Json] = [{"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}]
    decoders += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    decoders += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if adds_space or strips else []
    return {
        "model": {"byte_fallback": True, "fuse_unk": True, "unk_token": unknown},
        "normalizer": None,
        "pre_tokenizer": {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": scheme, "split": False},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _llama(config: Json) -> Json:
    return _sentence_piece(config, config.get("legacy"))


def _code_llama(config: Json) -> Json:
    return _sentence_piece(config, legacy=False, strips=True, unknown="<unk>")


def _gpt2(config: Json) -> Json:
    pre_tokenizer = _bytes(config.get("add_prefix_space"))
    return {"model": {}, "normalizer": None, "pre_tokenizer": pre_tokenizer, "decoder": _bytes()}


def _gpt_neox(config: Json) -> Json:
    return _gpt2(config) | {"normalizer": {"type": "NFC"}}


def _qwen(words: str, config: Json) -> Json:
    steps = [_split(words), _bytes(config.get("add_prefix_space"), splits=False)]
    return _gpt_neox(config) | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def _gemma(config: Json) -> Json:
    return _sentence_piece({"add_prefix_space": False}, legacy=False, unknown=_unknown(config, "<unk>")) | {
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE},
        "pre_tokenizer": None,
    }


def _bert(config: Json) -> Json:
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
        "strip_accents": config.get("strip_accents"),
        "lowercase": config.get("do_lower_case", True),
    }
    return {
        "model": {
            "unk_token": _unknown(config, "[UNK]"),
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }


def _xlm_roberta(config: Json) -> Json:
    scheme = "always" if config.get("add_prefix_space", True) else "never"
    spaces = {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": scheme, "split": True}
    pre_tokenizer = {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]}
    return {"model": {"unk_id": 3}, "pre_tokenizer": pre_tokenizer, "decoder": spaces}


def _unknown(config: Json, usual: str) -> str:
    token = config.get("unk_token") or usual
    return str(token["content"] if isinstance(token, dict) else token)


_LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_INFILL_TOKENS = {
    "prefix_token": f"{_SPACE}<PRE>",
    "middle_token": f"{_SPACE}<MID>",
    "suffix_token": f"{_SPACE}<SUF>",
    "eot_token": f"{_SPACE}<EOT>",
    "fill_token": "<FILL_ME>",
}
_GPT2_TOKENS = dict.fromkeys(["bos_token", "eos_token", "unk_token"], "<|endoftext|>")
_QWEN2_TOKENS = dict.fromkeys(["eos_token", "unk_token", "pad_token"], "<|endoftext|>")
_GEMMA_TOKENS = {f"{role}_token": f"<{role}>" for role in ("unk", "bos", "eos", "pad", "mask")}
_BERT_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_ROBERTA_TOKENS = _LLAMA_TOKENS | {
    "sep_token": "</s>",
    "cls_token": "<s>",
    "pad_token": "<pad>",
    "mask_token": "<mask>",
}

_BARE = ("$A", "$A $B:1")
_AFTER_BOS = ("bos_token $A", "bos_token $A bos_token:1 $B:1")
_BERT_FRAMES = ("cls_token $A sep_token", "cls_token $A sep_token $B:1 sep_token:1")
_ROBERTA_FRAMES = ("cls_token $A sep_token", "cls_token $A sep_token sep_token $B:0 sep_token")
_XLM_FRAMES = ("bos_token $A eos_token", "bos_token $A eos_token eos_token $B:0 eos_token")

_GENERIC = TokenizerClass()
_CLASSES = {
    **dict.fromkeys(["TokenizersBackend", "PreTrainedTokenizer", "PythonBackend", "BloomTokenizer"], _GENERIC),
    "LlamaTokenizer": TokenizerClass(_llama, _LLAMA_TOKENS),
    "CodeLlamaTokenizer": TokenizerClass(_code_llama, _LLAMA_TOKENS | _INFILL_TOKENS, _AFTER_BOS),
    "GPT2Tokenizer": TokenizerClass(_gpt2, _GPT2_TOKENS),
    "GPTNeoXTokenizer": TokenizerClass(_gpt_neox, _GPT2_TOKENS | {"pad_token": "<|padding|>"}, _BARE),
    "Qwen2Tokenizer": TokenizerClass(partial(_qwen, _QWEN2_WORDS), _QWEN2_TOKENS, resets_special_tokens=True),
    "Qwen3_5Tokenizer": TokenizerClass(partial(_qwen, _QWEN3_5_WORDS), _QWEN2_TOKENS),
    "GemmaTokenizer": TokenizerClass(_gemma, _GEMMA_TOKENS),
    "BertTokenizer": TokenizerClass(_bert, _BERT_TOKENS, _BERT_FRAMES, model="WordPiece", gives_types=True),
    "DistilBertTokenizer": TokenizerClass(_bert, _BERT_TOKENS, _BERT_FRAMES, model="WordPiece"),
    "MPNetTokenizer": TokenizerClass(
        _bert, _ROBERTA_TOKENS | {"unk_token": "[UNK]"}, _ROBERTA_FRAMES, model="WordPiece"
    ),
    "RobertaTokenizer": TokenizerClass(_gpt2, _ROBERTA_TOKENS, _ROBERTA_FRAMES),
    "XLMRobertaTokenizer": TokenizerClass(_xlm_roberta, _ROBERTA_TOKENS, _XLM_FRAMES, model="Unigram"),
}

# By how an architecture's name begins, the class of a config that names none. The first that fits counts.
_USUAL_CLASSES = {
    **dict.fromkeys(["Mistral", "Mixtral", "Ministral", "Granite", "Olmo2", "Phi3", "ModernBert"], "TokenizersBackend"),
    **dict.fromkeys(["Bert", "DistilBert"], "BertTokenizer"),
    **dict.fromkeys(["Gemma2", "Gemma3"], "GemmaTokenizer"),
    **{name: f"{name}Tokenizer" for name in ("GPT2", "MPNet", "Roberta", "XLMRoberta", "Qwen3_5")},
    "Qwen": "Qwen2Tokenizer",
}


def class_for(architecture: str, config: Json, file: Json) -> TokenizerClass:
    """As AutoTokenizer chooses it. `file` is tokenizer.json."""
    name = str(config.get("tokenizer_class") or "").removesuffix("Fast")
    usual = next((each for start, each in _USUAL_CLASSES.items() if architecture.startswith(start)), "")
    # For some families it distrusts the config, unless that comes with code of its own.
    if not name or ((usual == "TokenizersBackend" or architecture.startswith("Qwen2")) and not config.get("auto_map")):
        name = usual
    # DeepSeek's byte-level tokenizers claim Llama's class, which would lose their spaces. It knows them by hub id.
    is_byte_level = "ByteLevel" in str(file.get("decoder"))
    kind = _CLASSES.get(name, _GENERIC)
    if not name or file["model"].get("type", kind.model) != kind.model or (name == "LlamaTokenizer" and is_byte_level):
        return _GENERIC
    if name not in _CLASSES:
        raise Error(
            f"tokenizer_config.json has the tokenizer_class {name!r}, which Braze lacks. If tokenizer.json alone "
            "describes the tokenizer, change it to 'PreTrainedTokenizerFast'."
        )
    return kind


def rebuild(kind: TokenizerClass, architecture: str, config: Json, file: Json) -> Json:
    """tokenizer.json as that class would save it, before it adds its tokens."""
    if kind.stages is not None:
        stages = kind.stages(config)
        model = {"type": kind.model, "vocab": file["model"]["vocab"], "merges": file["model"].get("merges", [])}
        file = file | stages | {"model": model | stages["model"], "added_tokens": []}
    steps = (file.get("pre_tokenizer") or {}).get("pretokenizers", [])
    is_tekken = architecture.startswith("Mistral") and len(file["model"]["vocab"]) > 100_000 and steps
    if config.get("fix_mistral_regex") and is_tekken:
        file = file | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [_split(_TEKKEN_WORDS), *steps[1:]]}}
    return file | {"truncation": None, "padding": None}  # a file may have kept these from training
