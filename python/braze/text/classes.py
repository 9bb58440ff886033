"""What transformers' tokenizer classes make of tokenizer.json.

The generic class takes the file as it is. Each of the others takes only its vocabulary, merges and post-processor, and
has its own normalizer, pre-tokenizer and decoder, which tokenizer_config.json sets up.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from braze._core import Error

Json: TypeAlias = dict[str, Any]

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's
_QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class TokenizerClass:
    # From tokenizer_config.json, what replaces parts of tokenizer.json. "model" has only the options of BPE.
    stages: Callable[[Json], Json] | None = None
    tokens: Mapping[str, str] = field(default_factory=dict)  # the special tokens that the config needn't name
    adds_bos: bool | None = None  # to a plain text. None leaves it to the file's post-processor
    resets_special_tokens: bool = False  # to plain ones, which strip no space beside them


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


def _qwen2(config: Json) -> Json:
    steps = [_split(_QWEN2_WORDS), _bytes(config.get("add_prefix_space"), splits=False)]
    return _gpt_neox(config) | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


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

_GENERIC = TokenizerClass()
_CLASSES = {
    **dict.fromkeys(["TokenizersBackend", "PreTrainedTokenizer", "PythonBackend", "BloomTokenizer"], _GENERIC),
    "LlamaTokenizer": TokenizerClass(_llama, _LLAMA_TOKENS),
    "CodeLlamaTokenizer": TokenizerClass(_code_llama, _LLAMA_TOKENS | _INFILL_TOKENS, adds_bos=True),
    "GPT2Tokenizer": TokenizerClass(_gpt2, _GPT2_TOKENS),
    "GPTNeoXTokenizer": TokenizerClass(_gpt_neox, _GPT2_TOKENS | {"pad_token": "<|padding|>"}, adds_bos=False),
    "Qwen2Tokenizer": TokenizerClass(_qwen2, _QWEN2_TOKENS, resets_special_tokens=True),
}


def class_for(architecture: str, config: Json, file: Json) -> TokenizerClass:
    """As AutoTokenizer chooses it. `file` is tokenizer.json."""
    name = str(config.get("tokenizer_class") or "").removesuffix("Fast")
    # For these two families it distrusts the config, unless that comes with code of its own.
    if architecture.startswith("Mistral") and not config.get("auto_map"):
        return _GENERIC
    if (architecture.startswith("Qwen2") and not config.get("auto_map")) or (
        architecture.startswith("Qwen") and not name
    ):
        name = "Qwen2Tokenizer"
    # DeepSeek's byte-level tokenizers claim Llama's class, which would lose their spaces. It knows them by hub id.
    is_byte_level = "ByteLevel" in str(file.get("decoder"))
    if not name or file["model"].get("type", "BPE") != "BPE" or (name == "LlamaTokenizer" and is_byte_level):
        return _GENERIC
    if name not in _CLASSES:
        raise Error(
            f"tokenizer_config.json has the tokenizer_class {name!r}, which Braze lacks. If tokenizer.json alone "
            "describes the tokenizer, change it to 'PreTrainedTokenizerFast'."
        )
    return _CLASSES[name]


def rebuild(kind: TokenizerClass, architecture: str, config: Json, file: Json) -> Json:
    """tokenizer.json as that class would save it, before it adds its tokens."""
    if kind.stages is not None:
        stages = kind.stages(config)
        model = {"type": "BPE", "vocab": file["model"]["vocab"], "merges": file["model"].get("merges", [])}
        file = file | stages | {"model": model | stages["model"], "added_tokens": []}
    steps = (file.get("pre_tokenizer") or {}).get("pretokenizers", [])
    is_tekken = architecture.startswith("Mistral") and len(file["model"]["vocab"]) > 100_000 and steps
    if config.get("fix_mistral_regex") and is_tekken:
        file = file | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [_split(_TEKKEN_WORDS), *steps[1:]]}}
    return file | {"truncation": None, "padding": None}  # a file may have kept these from training
