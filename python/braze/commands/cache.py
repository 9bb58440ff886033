"""Keeps the artifacts that `braze chat` and `braze serve` compile, so that a model is compiled once."""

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
from braze._sources import module_files

# Of the files that a compile may read. Whatever else is in the folder, such as an artifact or a log, may change freely.
CHECKPOINT_SUFFIXES = (".json", ".jinja", ".safetensors")

_NOT_KEPT = "the artifact can't be cached, so the next run will compile again: %s"

_log = logging.getLogger("braze")


def compile_cached(checkpoint: Path, options: Mapping[str, Any]) -> braze.Model:
    """`options` are braze.compile's. A change to the checkpoint or to Braze replaces the artifact."""
    target = options.get("target", "auto")
    options = {**options, "target": _core.automatic_target(options.get("device", 0)) if target == "auto" else target}
    try:
        folder = Path(_core.chat_cache_folder())
    except braze.Error as error:
        _log.warning(_NOT_KEPT, error)
        return braze.compile(checkpoint, **options, progress=True)
    slot = _digest(str(checkpoint.resolve()), {**options, "device": None, "jobs": None})
    sources = sorted(each for each in _files_of(checkpoint) if each.suffix in CHECKPOINT_SUFFIXES and each.is_file())
    text = [Path(options["calibrate"])] if options.get("calibrate", "self") not in ("self", "none") else []
    files = [Path(_core.__file__), *sources, *filter(Path.exists, text)]
    path = folder / f"{slot}-{_digest(braze.__version__, *map(_identity, files))}.braze"
    if os.path.exists(path):
        with contextlib.suppress(OSError):  # a cache that can only be read still serves
            os.utime(path)  # the cache drops the oldest first
        try:
            return braze.load(path)
        except braze.Error as error:
            _log.warning("compiling again, since the cached artifact is unusable: %s", error)

    start = time.perf_counter()
    _log.warning("compiling for %s; this is needed only once", options["target"])
    model = braze.compile(checkpoint, **options, progress=True)
    try:
        for outdated in folder.glob(f"{slot}-*.braze"):
            outdated.unlink(missing_ok=True)
        _keep(model, path)
    except (OSError, braze.Error) as error:
        _log.warning(_NOT_KEPT, error)
    else:
        _log.warning("compiled in %.0f s, and kept in %s", time.perf_counter() - start, folder)
    return model


def _files_of(checkpoint: Path) -> list[Path]:
    return [*checkpoint.iterdir(), *(checkpoint / name for name in module_files(checkpoint))]


def _keep(model: braze.Model, path: Path) -> None:
    assert model.compile_report is not None
    if (size := model.compile_report["artifact_bytes"]) > _core.cache_max_bytes():
        raise braze.Error(f"it has {size / 1e6:,.1f} MB. Raise BRAZE_CACHE_MAX_MB, or make one with `braze compile`.")
    model.save(path)
    path.chmod(0o600)  # its folder stays open if the user has files there too
    _core.trim_cache()


def _identity(file: Path) -> tuple[str, str, int, int]:
    """Hashing the contents would take as long as compiling. In the hub's cache, a link's target is named by them."""
    status = file.stat()
    return file.name, str(file.resolve()), status.st_size, status.st_ctime_ns


def _digest(*parts: object) -> str:
    """The core knows the cache's artifacts by their names: two of these."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
