"""MODEL, and the flags for compiling it."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from braze import _core
from braze.text.settings import COUNT, Range

INDEX = Range(int, "a whole number from 0 to 65535", lambda n: 0 <= n < 2**16)


def number(valid: Range) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if valid.holds(value := valid.kind(text)):
                return value
        raise argparse.ArgumentTypeError(f"{text!r} isn't {valid.text}")

    return parse


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _shape(text: str) -> dict[str, int]:
    name, _, size = text.partition("=")
    return {name: int(number(COUNT)(size))}


def _is_on(text: str) -> bool:
    if text not in ("on", "off"):
        raise argparse.ArgumentTypeError(f"{text!r} isn't on or off")
    return text == "on"


_COMPILING: dict[str, dict[str, Any]] = {
    "target": {"choices": ["auto", *_core.TARGETS]},
    "precision": {"choices": ["keep", "f32", "f16", "bf16"]},
    "quantize": {"choices": ["int4", "int4-g32", "int4-g64", "int4-channel", "int8", "fp8"]},
    "calibrate": {"metavar": "self|none|FILE.txt"},
    "kv_cache": {"choices": ["keep", "fp8"]},
    "keep_f32": {"metavar": "REGEX"},
    "opt_shape": {"type": _shape, "action": "append", "metavar": "batch=N|tokens=N"},
    "fusion": {"choices": ["all", "vertical", "none"]},
    "tune": {"choices": ["off", "fast", "full"]},
    "gpu": {"metavar": "NAME"},
    "require_tuned": {"action": "store_const", "const": True},
    "overlap": {"type": _is_on, "metavar": "on|off"},
    "backends": {"metavar": "NAME,..."},
    "jobs": {"type": number(COUNT), "metavar": "N"},
}
_CAPACITY = {
    "max_context": "the most tokens in a sequence (default the model's limit)",
    "max_sequences": "the most sequences in a step (default 512)",
    "kv_cache_tokens": "the KV cache's size (by default it grows as it is needed)",
}


def parse_with_model(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Adds these flags. In the result, `compiling` has braze.compile's options, and `loading` has braze.load's."""
    parser.add_argument(
        "model", metavar="MODEL", help="a hub id such as OWNER/NAME, a checkpoint folder or an artifact"
    )
    add = parser.add_argument_group("running").add_argument
    add("--device", type=number(INDEX), metavar="N", help="the GPU, as a CUDA ordinal (default 0)")
    for name, meaning in _CAPACITY.items():
        add(flag(name), type=number(COUNT), metavar="N", help=meaning)
    add("--draft", metavar="lookup|MODEL", help="guess tokens ahead: from the context, or with a smaller model")
    add("--draft-tokens", type=number(COUNT), metavar="N", help="so many (by default as many as pay)")
    add = parser.add_argument_group("compiling", "As for `braze compile`. The artifact is cached.").add_argument
    for name, options in _COMPILING.items():
        add(flag(name), **options)

    arguments = parser.parse_args(argv)
    arguments.compiling, arguments.loading = (
        given(arguments, _COMPILING),
        given(arguments, ["device", *_CAPACITY, "draft", "draft_tokens"]),
    )
    if os.path.isfile(arguments.model) and arguments.compiling:
        first = flag(next(iter(arguments.compiling)))
        parser.error(f"{first} is for compiling, and an artifact is compiled already. Give its checkpoint instead.")
    return arguments
