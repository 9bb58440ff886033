"""What `braze chat` and `braze serve` share: their notes, their flags, and opening a model by name."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module


def start(program: str, module: str, argv: Sequence[str] | None) -> int:
    try:
        run: Callable[[Sequence[str] | None], int] = import_module(module).run
    except ModuleNotFoundError as missing:  # a build with no network goes without them
        sys.exit(
            f"{program}: the Python package '{missing.name}' is missing. Install it with pip, or run `make build`."
        )
    return run(argv)
