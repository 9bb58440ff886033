"""braze-chat: talks with a language model, given its hub id, its checkpoint folder or an artifact."""

import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    try:
        from braze.chat.cli import run
    except ModuleNotFoundError as missing:  # a build with no network goes without them
        sys.exit(
            f"braze-chat: the Python package '{missing.name}' is missing. Install it with pip, or run `make build`."
        )
    return run(argv)
