"""Keeps the artifacts that braze-chat compiles, so that a model is compiled once."""

import contextlib
import hashlib
import json
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import braze
from braze import _core

# Of the files that a compile may read. Whatever else is in the folder, such as an artifact or a log, may change freely.
CHECKPOINT_SUFFIXES = (".json", ".jinja", ".safetensors")

_log = logging.getLogger("braze")


def compile_cached(checkpoint: Path, options: Mapping[str, Any]) -> braze.Model:
    """`options` are braze.compile's. A change to the checkpoint or to Braze replaces the artifact."""
    target = options.get("target", "auto")
    options = {**options, "target": (braze.gpu_target() or "cpu") if target == "auto" else target}
    slot = _digest(str(checkpoint.resolve()), options)
    sources = sorted(each for each in checkpoint.iterdir() if each.suffix in CHECKPOINT_SUFFIXES and each.is_file())
    files = [Path(_core.__file__), *sources]
    path = _folder() / f"{slot}-{_digest(braze.__version__, *map(_identity, files))}.braze"
    if os.path.exists(path):
        with contextlib.suppress(OSError):  # a cache that can only be read still serves
            _make_private(path.parent)
            os.utime(path)  # the cache drops the oldest first
        try:
            return braze.load(path)
        except braze.Error as error:
            _log.warning("compiling again, since the cached artifact is unusable: %s", error)

    start = time.perf_counter()
    _log.warning("compiling for %s; this is needed only once", options["target"])
    model = braze.compile(checkpoint, **options)
    try:
        _make_private(path.parent)
        for outdated in path.parent.glob(f"{slot}-*.braze"):
            outdated.unlink(missing_ok=True)
        model.save(path)
    except (OSError, braze.Error) as error:
        _log.warning("the artifact can't be cached, so the next run will compile again: %s", error)
    else:
        _log.warning("compiled in %.0f s, and kept in %s", time.perf_counter() - start, path.parent)
    return model


def _folder() -> Path:
    """Inside the cache of kernels and timings."""
    if named := os.environ.get("BRAZE_CACHE_DIR"):
        return Path(named, "chat")
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if base.startswith("/") else os.path.expanduser("~/.cache"), "braze", "chat")


def _make_private(folder: Path) -> None:
    """The artifacts hold weights, and their owner never asked for the copies."""
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    folder.chmod(0o700)


def _identity(file: Path) -> tuple[str, str, int, int]:
    """Hashing the contents would take as long as compiling. In the hub's cache, a link's target is named by them."""
    status = file.stat()
    return file.name, str(file.resolve()), status.st_size, status.st_ctime_ns


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
