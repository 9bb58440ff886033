"""Fills a folder with the demo's two models, and inputs for the first, to try the README's commands on."""

import argparse
from pathlib import Path

import numpy as np
from embed import SENTENCES
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
CHAT_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="files that it already has are left as they are")
    folder = parser.parse_args().folder
    (folder / "smollm").mkdir(parents=True, exist_ok=True)

    def is_missing(name: str) -> bool:
        return not (folder / name).exists() and not (folder / name).is_symlink()

    links = {"model.onnx": (REPOSITORY, "onnx/model.onnx")}
    links |= {f"smollm/{name}": (CHAT_REPOSITORY, name) for name in CHAT_FILES}
    for name, source in links.items():
        if is_missing(name):
            (folder / name).symlink_to(Path(hf_hub_download(*source)).absolute())

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(SENTENCES)
    for name, field in {"ids.npy": "ids", "mask.npy": "attention_mask", "types.npy": "type_ids"}.items():
        if is_missing(name):
            np.save(folder / name, [getattr(encoding, field) for encoding in encodings])


if __name__ == "__main__":
    main()
