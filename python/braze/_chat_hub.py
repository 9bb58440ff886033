"""Fetches a checkpoint from the Hugging Face hub: only the files that Braze reads, and so no pickles and no code."""

import json
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from braze._chat_text import NO_TOKENIZER
from braze._core import Error

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
OPTIONAL = (
    "generation_config.json",
    "quantize_config.json",
    "quant_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)


def fetch(repository: str) -> Path:
    """Its folder in the hub's cache. One that is whole already is used with no network."""
    cached = huggingface_hub.try_to_load_from_cache(repository, "config.json")
    if isinstance(cached, str) and _is_whole(Path(cached).parent):
        return Path(cached).parent
    try:
        return _download(repository)
    except errors.GatedRepoError:
        raise Error(f"'{repository}' is gated. Accept its terms on the hub, and run `hf auth login`.") from None
    except errors.RepositoryNotFoundError:
        raise Error(
            f"'{repository}' is neither a path here nor a model on the hub. If it is private, run `hf auth login`."
        ) from None
    except errors.LocalEntryNotFoundError:
        raise Error(
            f"'{repository}' is neither a path here nor whole in the hub's cache, and the hub didn't give it. "
            "Check the name and the network."
        ) from None
    except Error:
        raise
    except Exception as error:  # each of the hub's transports has errors of its own
        raise Error(f"downloading '{repository}' failed: {error}") from None


def _download(repository: str) -> Path:
    def get(name: str, revision: str | None) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
        except errors.LocalEntryNotFoundError as error:
            # A mirror's bare 404 comes as this, as does a failure of the network, when the file may well exist.
            cause = error.__cause__
            if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND:
                return None
            raise
        except errors.EntryNotFoundError:
            return None

    if (config := get("config.json", None)) is None:
        raise Error(f"'{repository}' is neither a path here nor a model on the hub with a config.json. Check the name.")
    folder = config.parent
    commit = folder.name  # so that all the files are of one version
    for name in OPTIONAL:
        get(name, commit)
    if not get("tokenizer.json", commit):
        raise Error(NO_TOKENIZER)
    if get(WEIGHTS, commit):
        return folder
    if not get(INDEX, commit):
        raise Error(
            f"'{repository}' has no {WEIGHTS}. Pickles can run code, so Braze reads none. If you trust it, convert it "
            "with transformers: AutoModelForCausalLM.from_pretrained(NAME).save_pretrained(FOLDER)."
        )
    for shard in _shards(folder):
        if not get(shard, commit):
            raise Error(f"'{repository}' lacks '{shard}', which its {INDEX} lists.")
    return folder


def _is_whole(folder: Path) -> bool:
    """The weights are fetched last, so where they are the optional files have been looked for."""
    weights = [WEIGHTS] if (folder / WEIGHTS).exists() or not (folder / INDEX).exists() else _shards(folder)
    return all((folder / name).exists() for name in ["tokenizer.json", *weights])


def _shards(folder: Path) -> list[str]:
    try:
        names: list[str] = sorted(set(json.loads((folder / INDEX).read_bytes())["weight_map"].values()))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Error(f"'{folder / INDEX}' has no valid weight_map. Delete it, and try again.") from None
    for name in names:
        if not isinstance(name, str) or "/" in name or not name.endswith(".safetensors"):
            raise Error(f"{INDEX} lists {name!r}, which isn't a .safetensors file beside it.")
    return names
