"""What the compiler's core can't read by itself: a hub id, and a text to calibrate on."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from braze._core import Error

_HUB_ID = re.compile(r"\w([\w.-]*\w)?/\w([\w.-]*\w)?", re.ASCII)
_PIECE_CHARACTERS = 1024  # about 256 tokens
_MOST_PIECES = 512
_ENOUGH_TOKENS = 32768  # as many as a model ever writes for itself
_MOST_TEXT_BYTES = 1_000_000_000


def is_hub_id(name: str) -> bool:
    """Whether it has the form OWNER/NAME, and is no path here."""
    is_file_name = name.lower().endswith((".braze", ".onnx"))
    return bool(_HUB_ID.fullmatch(name)) and not (is_file_name or "--" in name or ".." in name or os.path.lexists(name))


def model_path(name: str, before_weights: Callable[[Path], None] = lambda _: None) -> str:
    """A hub id's folder, downloaded if it must be. Any other name stays as it is."""
    if not is_hub_id(name):
        return name
    from braze.hub import fetch  # slow to import

    return str(fetch(name, before_weights))


def module_files(checkpoint: Path) -> list[str]:
    """Those that sentence-transformers' modules may have. The compiler says what is wrong with a modules.json."""
    try:
        paths = [module["path"] for module in json.loads((checkpoint / "modules.json").read_bytes())]
    except (OSError, ValueError, TypeError, LookupError, RecursionError):
        return []
    folders = [path for path in paths if isinstance(path, str) and re.fullmatch(r"\w[\w.-]*", path)]
    return [f"{folder}/{name}" for folder in folders for name in ("config.json", "model.safetensors")]


def calibration_text(checkpoint: str, file: str) -> list[list[int]]:
    """Pieces from all over the file, as ids."""
    from braze.text import Tokenizer, json_object

    if not os.path.isdir(checkpoint):
        raise Error("only a language model's checkpoint can be calibrated on text. Give this model sample inputs.")
    try:
        with open(file, "rb") as stream:
            data = stream.read(_MOST_TEXT_BYTES + 1)
        if len(data) > _MOST_TEXT_BYTES:
            raise Error(f"the calibration text {file!r} has over 1 GB, and half a megabyte is used. Give a part of it.")
        text = data.decode("utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise Error(f"can't read the calibration text {file!r}: {error.strerror}. Give self, none or a file.") from None
    except UnicodeDecodeError:
        raise Error(f"the calibration text {file!r} isn't UTF-8. Convert it, with iconv for instance.") from None
    if not text.strip() or "\0" in text:
        raise Error(
            f"the calibration text {file!r} is empty, or isn't UTF-8. Give text like that which the model reads."
        )

    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"]
    files = {name: path.read_bytes() for name in names if (path := Path(checkpoint, name)).is_file()}
    tokenizer = Tokenizer(files, str(next(iter(json_object(files, "config.json").get("architectures") or [""]))))
    starts = range(0, len(text), max(_PIECE_CHARACTERS, -(-len(text) // _MOST_PIECES)))
    pieces = [ids for start in starts if (ids := tokenizer.encode(text[start : start + _PIECE_CHARACTERS]))]
    return pieces[:: max(-(-sum(map(len, pieces)) // _ENOUGH_TOKENS), 1)]
