"""How answers are generated: by the flags, then by the model's generation_config.json, then as in transformers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from braze._core import Error


class Range(NamedTuple):
    kind: type[int] | type[float]
    text: str
    holds: Callable[[Any], bool]


COUNT = Range(int, "a whole number from 1 to 2**31 - 1", lambda n: 0 < n < 2**31)
# Each is a flag, and a key of the file but for the seed.
RANGES = {
    "max_new_tokens": COUNT,
    "temperature": Range(float, "a number from 0 up", lambda t: 0 <= t < math.inf),
    "top_k": Range(int, "a whole number from 0 to 2**31 - 1", lambda k: 0 <= k < 2**31),
    "top_p": Range(float, "above 0 and at most 1", lambda p: 0 < p <= 1),
    "min_p": Range(float, "from 0 to 1", lambda p: 0 <= p <= 1),
    "seed": Range(int, "a whole number from 0 to 2**63 - 1", lambda n: 0 <= n < 2**63),
    "repetition_penalty": Range(float, "a number above 0", lambda p: 0 < p < math.inf),
}
MAX_NEW_TOKENS = 1024

_FILTERS = ("temperature", "top_k", "top_p", "min_p")
_TOP_K, _MAX_LENGTH = 50, 20  # transformers' defaults

# The keys that change transformers' answer and that Braze lacks, with the values at which they change nothing.
_EMPTY: tuple[object, ...] = ([], {})
_LACKING: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(["num_beams", "num_return_sequences", "guidance_scale", "encoder_repetition_penalty"], (1,)),
    **dict.fromkeys(["no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_new_tokens", "token_healing"], (0,)),
    **dict.fromkeys(["bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias"], _EMPTY),
    **dict.fromkeys(["stop_strings", "force_words_ids", "constraints"], _EMPTY),
    **dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"], ()),
    **dict.fromkeys(["max_time", "dola_layers", "watermarking_config"], ()),
    "min_length": (0, 1),  # it counts the prompt
}
_LACKING_IF_SAMPLED = {"typical_p": (1,), "epsilon_cutoff": (0,), "eta_cutoff": (0,), "top_h": ()}
_LACKING_IF_GREEDY = {"penalty_alpha": (0,)}


@dataclass(frozen=True)
class Settings:
    max_new_tokens: int = MAX_NEW_TOKENS
    sampling: Mapping[str, Any] = field(default_factory=dict)  # as `Session.stream` takes them
    max_length: int | None = None  # of a prompt and its answer together


def choose(flags: Mapping[str, Any], config: Mapping[str, Any]) -> Settings:
    """`flags` has those of RANGES that were given, and `config` is generation_config.json."""
    config = {key: value for key, value in config.items() if value is not None}
    if config.get("do_sample") not in (None, True, False):
        raise _refusal(config, "do_sample", "which isn't true or false")

    def value_of(key: str) -> Any:
        if key in flags or key not in config:
            return flags.get(key)
        kind, text, holds = RANGES.get(key, COUNT)
        if type(config[key]) not in (int, kind) or not holds(config[key]):
            raise _refusal(config, key, f"which isn't {text}")
        return config[key]

    is_asked = config.get("do_sample") or any(key in flags for key in (*_FILTERS, "seed"))
    is_sampled = is_asked and value_of("temperature") != 0
    for key, harmless in (_LACKING | (_LACKING_IF_SAMPLED if is_sampled else _LACKING_IF_GREEDY)).items():
        if key in config and config[key] not in harmless:
            raise _refusal(config, key, "which Braze lacks")
    if config.get("cache_implementation") == "quantized":
        raise _refusal(config, "cache_implementation", "which Braze lacks")

    sampling = {"repetition_penalty": value_of("repetition_penalty")}
    if is_sampled:
        sampling |= {"temperature": 1.0, "top_k": _TOP_K if config.get("do_sample") else 0, "seed": flags.get("seed")}
        sampling |= {key: value for key in _FILTERS if (value := value_of(key)) is not None}
    if max_new_tokens := value_of("max_new_tokens"):
        return Settings(max_new_tokens, sampling)
    if config.get("max_length", _MAX_LENGTH) == _MAX_LENGTH:  # older versions saved their default
        return Settings(MAX_NEW_TOKENS, sampling)
    return Settings(value_of("max_length"), sampling, value_of("max_length"))


def _refusal(config: Mapping[str, Any], key: str, why: str) -> Error:
    return Error(
        f"generation_config.json sets {key} to {config[key]!r:.60}, {why}. Remove it there, or give "
        "--no-generation-config."
    )
