"""From MODEL to a loaded model, and the defaults that its files give it."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import braze
from braze._model import for_running
from braze._sources import is_hub_id, model_path
from braze.commands.cache import compile_cached
from braze.text import NO_TOKENIZER, Tokenizer, json_object


def open_model(name: str, compiling: Mapping[str, Any], loading: Mapping[str, Any]) -> braze.Model:
    """`name` is an artifact, a folder or a hub id. The others have options of braze.compile and of braze.load."""
    device = {"device": loading["device"]} if "device" in loading else {}
    model = _compiled(name, {**compiling, **device})
    if not model.is_language_model and not model.is_encoder:
        raise braze.Error(f"{name!r} is no language model. Give an artifact that was compiled from a checkpoint.")
    if (draft := loading.get("draft", "lookup")) != "lookup":
        # The flags that say what the weights are belong to the larger model.
        shared = {key: value for key, value in compiling.items() if key in ("tune", "gpu", "jobs")}
        loading = {**loading, "draft": _compiled(draft, {**shared, **device, "target": model.target})}
    return for_running(model._artifact, **loading)


def _compiled(name: str, options: Mapping[str, Any]) -> braze.Model:
    if os.path.isfile(name):
        return braze.load(name, device=options.get("device", 0))
    if not os.path.isdir(name) and not is_hub_id(name):
        raise braze.Error(f"{name!r} doesn't exist. Give a checkpoint folder, an artifact or a hub id: OWNER/NAME.")
    folder = Path(model_path(name, before_weights=_require_tokenizer))
    _require_tokenizer(folder)
    return compile_cached(folder, options)


def generation_config(model: braze.Model) -> dict[str, Any]:
    """An artifact with the first release's sampler still answers, though its own file asks for more."""
    config, neutral = json_object(model.files, "generation_config.json"), {"repetition_penalty": 1, "min_p": 0}
    asked = [key for key in neutral if config.get(key) not in (None, neutral[key])]
    if not asked or "forward" in model.inspect()["entry_points"]:
        return config
    logging.getLogger("braze").warning(
        "this artifact is too old for the %s of its generation_config.json; compile it again", " and ".join(asked)
    )
    return config | dict.fromkeys(asked)


def stop_ids(model: braze.Model, tokenizer: Tokenizer) -> set[int]:
    """Some models' configs list only the token that ends a document, and not the one that ends a turn."""
    end = tokenizer.end_id
    return {*model.stop_ids, *([end] if end is not None and end < model.vocabulary else [])}


def _require_tokenizer(folder: Path) -> None:
    """Sooner than after a download or a compile."""
    if (folder / "config.json").exists() and not (folder / "tokenizer.json").exists():
        raise braze.Error(NO_TOKENIZER)
