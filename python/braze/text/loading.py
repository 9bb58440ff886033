"""Builds the tokenizer that transformers' AutoTokenizer builds from a model's files, without transformers."""

import json
from typing import Any, NamedTuple

import tokenizers
from tokenizers import AddedToken

from braze._core import Error
from braze.text.classes import Json, class_for, rebuild
from braze.text.files import NO_TOKENIZER, Files, json_object

# In the order in which those that the vocabulary lacks get their ids.
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class Loaded(NamedTuple):
    tokenizer: tokenizers.Tokenizer
    roles: dict[str, str]  # its special tokens, by keys such as "eos_token"
    gives_types: bool  # whether the model is told which text of a pair a token is in


def load(files: Files, architecture: str) -> Loaded:
    if "tokenizer.json" not in files:
        raise Error(NO_TOKENIZER)
    try:
        return _load(files, architecture)
    except Error:
        raise
    except Exception as error:  # the library has no class of its own
        raise Error(
            f"tokenizer.json can't be read with the settings beside it ({type(error).__name__}: {error}). "
            "Download the tokenizer's files again."
        ) from None


def _load(files: Files, architecture: str) -> Loaded:
    file, config = json_object(files, "tokenizer.json"), json_object(files, "tokenizer_config.json")
    kind = class_for(architecture, config, file)
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(rebuild(kind, architecture, config, file)))

    named, extra = _special_tokens(files, dict(kind.tokens) | config)
    special = [*named.values(), *extra]
    added = _added_tokens(files, config, file, {token.content for token in special})
    known = {token.content for token in [*added, *tokenizer.get_added_tokens_decoder().values()]}
    added += [token for token in special if token.content not in known]
    roles = {role: token.content for role, token in named.items()}
    for token in added:
        if token.content in roles.values():
            token.special = True
    tokenizer.add_tokens(added)
    if kind.resets_special_tokens:
        tokenizer.add_tokens([AddedToken(token.content, special=True) for token in special])

    if kind.frames is not None:
        ids = [(role, tokenizer.token_to_id(roles[role])) for role in _ROLES if role in roles]
        single, pair = (
            [each for each in frame.split() if "$" in each or each.partition(":")[0] in roles] for frame in kind.frames
        )
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(single, pair, special_tokens=ids)
    tokenizer.encode_special_tokens = bool(config.get("split_special_tokens"))
    names = config.get("model_input_names")
    return Loaded(tokenizer, roles, kind.gives_types if names is None else "token_type_ids" in names)


def _special_tokens(files: Files, config: Json) -> tuple[dict[str, AddedToken], list[AddedToken]]:
    """Those that have a role, and the rest."""
    extra = config.get("extra_special_tokens", config.get("additional_special_tokens")) or []
    # The older files count only where the config is old too.
    older = {} if "added_tokens_decoder" in config else json_object(files, "special_tokens_map.json")
    named = dict.fromkeys(_ROLES) | {key: value for key, value in (config | older).items() if key.endswith("_token")}
    listed: list[str | Json] = []
    for group in (
        extra,
        older.get("extra_special_tokens") or [],
        extra or older.get("additional_special_tokens") or [],
    ):
        if isinstance(group, dict):
            named |= group
        else:
            listed += group
    tokens = {role: _token(value, special=True) for role, value in named.items() if isinstance(value, str | dict)}
    return tokens, [_token(value, special=True) for value in listed]


def _added_tokens(files: Files, config: Json, file: Json, special: set[str]) -> list[AddedToken]:
    """In the order of their ids."""
    if "added_tokens_decoder" in config:
        by_id = {int(key): _token(entry) for key, entry in config["added_tokens_decoder"].items()}
    else:
        names = json_object(files, "added_tokens.json")
        by_id = {key: _token(name, special=name in special) for name, key in names.items()}
        by_id |= {entry["id"]: _token(entry) for entry in file.get("added_tokens", [])}
    return [by_id[key] for key in sorted(by_id)]


def _token(entry: str | Json, **flags: Any) -> AddedToken:
    if isinstance(entry, str):
        return AddedToken(entry, **flags)
    return AddedToken(entry["content"], **{flag: entry[flag] for flag in _FLAGS if flag in entry} | flags)
