"""braze-helper: does for the `braze` program what takes Python. It prints "ok" or "error", a space, and the rest."""

import logging
import os
import sys
from collections.abc import Sequence

from braze._core import Error
from braze._sources import calibration_text, model_path
from braze.commands.console import INTERRUPTED, Console


def _answer(arguments: Sequence[str]) -> str:
    match arguments:
        case ["fetch", name]:
            return model_path(name)
        case ["tokenize", checkpoint, file]:
            return "\n".join(" ".join(map(str, ids)) for ids in calibration_text(checkpoint, file))
    raise Error("this program is for `braze` to run. See `braze --help`.")


def main() -> int:
    logging.getLogger("braze").addHandler(Console("braze"))
    try:
        reply = "ok " + _answer(sys.argv[1:])
    except (Error, OSError) as error:
        reply = f"error {error}"
    except KeyboardInterrupt:
        return INTERRUPTED
    sys.stdout.buffer.write(os.fsencode(reply))
    return 0


if __name__ == "__main__":
    sys.exit(main())
