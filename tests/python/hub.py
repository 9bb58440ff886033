"""Real models' files, from huggingface.co or from a folder."""

import os
from functools import cache
from pathlib import Path

import httpx
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import OfflineModeIsEnabled

from require_gpu import skip_on_any_machine

MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@cache
def _hub_is_reachable():
    """Asked once and without retries: a download takes over 20 s to give up."""
    try:
        get_hf_file_metadata(hf_hub_url(*MINILM), timeout=30)
    except (httpx.TransportError, OfflineModeIsEnabled):
        return False
    return True


def hub_file(repository, name):
    """The path of a model's file: $BRAZE_TEST_MODELS/repository/name if that exists, else a cached download.

    Skips the test if the hub is needed and can't be reached. If it answers with a refusal, the test fails.
    """
    if (folder := os.environ.get("BRAZE_TEST_MODELS")) and (path := Path(folder, repository, name)).exists():
        return path
    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    if not _hub_is_reachable():
        skip_on_any_machine(f"huggingface.co can't be reached, and $BRAZE_TEST_MODELS has no {repository}/{name}")
    return Path(hf_hub_download(repository, name))


def smollm_folder():
    names = ["generation_config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors", "config.json"]
    return [hub_file("HuggingFaceTB/SmolLM2-135M-Instruct", name) for name in names][-1].parent
