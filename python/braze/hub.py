"""Fetches a checkpoint from the Hugging Face hub: only the files that Braze reads, and so no pickles and no code."""

import contextlib
import glob
import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from braze._core import Error
from braze._sources import module_files

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "quantize_config.json",
    "quant_config.json",
    "quantization_config.json",
    "hf_quant_config.json",
    "adapter_config.json",
    "modules.json",
    *(f"sentence_{family}_config.json" for family in ("bert", "roberta", "distilbert", "xlm-roberta")),
    "config_sentence_transformers.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    INDEX,
)

_log = logging.getLogger("braze")


class _NoProgressBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]


def fetch(repository: str, before_weights: Callable[[Path], None] = lambda _: None) -> Path:
    """Its folder in the hub's cache, completed at the commit that is there. `before_weights` may refuse the folder."""
    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, "config.json")
    except errors.HFValidationError as error:
        raise Error(f"'{repository}' is neither a path here nor a hub id. {error}") from None
    commit = Path(cached).parent.name if isinstance(cached, str) else None
    folder = _download(repository, commit, SMALL_FILES, tqdm_class=_NoProgressBar)
    if not (folder / "config.json").exists():
        raise Error(f"'{repository}' is neither a path here nor a model on the hub with a config.json. Check the name.")
    if (folder / "adapter_config.json").exists():
        raise Error(
            f"'{repository}' has an adapter_config.json, and Braze applies no adapter. Download it to a folder, and "
            "merge it with PEFT's merge_and_unload(), or if it is merged already, remove that file."
        )
    before_weights(folder)
    if modules := module_files(folder):
        _download(repository, folder.name, modules, tqdm_class=_NoProgressBar)

    def has(names: Sequence[str]) -> bool:
        return all((folder / name).exists() for name in names)

    # A repository may have both: a quantized model often keeps the index of the one that it was made from.
    choices = [[WEIGHTS], _shards(folder)] if has([INDEX]) and not has([WEIGHTS]) else [[WEIGHTS]]
    for names in choices:
        if not any(map(has, choices)):
            _download(repository, folder.name, names, needed=True)
    if any(map(has, choices)):
        return folder
    if has([INDEX]):
        missing = next(name for name in choices[-1] if not has([name]))
        raise Error(f"'{repository}' lacks '{missing}', which its {INDEX} lists.")
    raise Error(
        f"'{repository}' has no {WEIGHTS}. Pickles can run code, so Braze reads none. If you trust it, convert it "
        "with transformers: AutoModelForCausalLM.from_pretrained(NAME).save_pretrained(FOLDER)."
    )


def _download(repository: str, commit: str | None, names: Sequence[str], needed: bool = False, **options: Any) -> Path:
    """Those of `names` that the repository has. Unless they are `needed`, the cache may stand in for the hub."""
    options |= {"revision": commit, "allow_patterns": [glob.escape(name) for name in names]}
    try:
        return Path(huggingface_hub.snapshot_download(repository, **options))
    except Exception as error:  # each of the hub's transports has errors of its own
        if commit is not None and not needed:
            # This fails if the cache lacks a file that the hub was ever seen to have.
            with contextlib.suppress(errors.LocalEntryNotFoundError):
                folder = Path(huggingface_hub.snapshot_download(repository, local_files_only=True, **options))
                _log.warning("the hub can't be asked whether '%s' has more files, so using those cached", repository)
                return folder
        raise Error(_explain(repository, error)) from None


def _explain(repository: str, error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return f"'{repository}' is gated. Accept its terms on the hub, and run `hf auth login`."
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"'{repository}' is neither a path here nor a model on the hub. If it is private, run `hf auth login`."
    return (
        f"'{repository}' is neither a path here nor whole in the hub's cache, and downloading it failed. "
        f"Check the name and the network. ({error.__cause__ or error})"
    )


def _shards(folder: Path) -> list[str]:
    try:
        names: list[str] = sorted(set(json.loads((folder / INDEX).read_bytes())["weight_map"].values()))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Error(f"'{folder / INDEX}' has no valid weight_map. Delete it, and try again.") from None
    for name in names:
        if not isinstance(name, str) or "/" in name or not name.endswith(".safetensors"):
            raise Error(f"{INDEX} lists {name!r}, which isn't a .safetensors file beside it.")
    return names
