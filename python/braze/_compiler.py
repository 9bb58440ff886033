"""Compiling and checking models."""

import json
import logging
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

from braze import _core
from braze._model import Model, PathLike

_log = logging.getLogger("braze")


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Source: TypeAlias = PathLike | ModelProto | _core.AtenProgram
Dims: TypeAlias = Mapping[str, int | tuple[int, int]]


def compile(
    source: Source,
    target: str = "auto",
    precision: str = "keep",
    quantize: str | None = None,
    dims: Dims | None = None,
    tune: str = "fast",
    backends: str | Iterable[str] | None = None,
    *,
    fusion: str = "all",
    gpu: str | None = None,
    require_tuned: bool = False,
    overlap: bool = True,
    opt_shape: Mapping[str, int] | Iterable[Mapping[str, int]] | None = None,
    keep_f32: str | None = None,
    jobs: int | None = None,
    dump: PathLike | None = None,
    max_context: int | None = None,
    max_sequences: int | None = None,
) -> Model:
    """Compiles an .onnx file, a checkpoint folder or an onnx.ModelProto. The options are those of `braze compile`.

    `dims` pins or bounds dimensions: {"seq": 128, "batch": (1, 32)}. `opt_shape` is one shape to tune on, or several.
    Notes go to the logger "braze". No GPU is needed until the model runs.
    """
    if not isinstance(quantize, str | None):
        raise _core.Error(f"quantize can't be {quantize!r}. Give the name of a mode, such as 'int4', or None.")
    shapes = [opt_shape] if isinstance(opt_shape, Mapping) else list(opt_shape or [])
    if not all(isinstance(shape, Mapping) for shape in shapes):
        raise _core.Error(f"opt_shape can't be {opt_shape!r}. Give a dict such as {{'batch': 8}}, or a list of them.")
    settings = {
        "target": target,
        "precision": precision,
        "quantize": quantize or "",
        "dims": _bounds(dims),
        "fusion": fusion,
        "tune": tune,
        "gpu": gpu or "",
        "require_tuned": _flag("require_tuned", require_tuned),
        "overlap": _flag("overlap", overlap),
        "backends": backends.split(",") if isinstance(backends, str) else list(backends or []),
        "opt_shapes": [{name: _size(f"opt_shape[{name!r}]", size) for name, size in shape.items()} for shape in shapes],
        "keep_f32": keep_f32 or "",
        "jobs": _size("jobs", jobs or 0, bits=32),
        "dump": os.fsdecode(dump or ""),
        "max_context": _capacity("max_context", max_context),
        "max_sequences": _capacity("max_sequences", max_sequences),
    }
    # The artifact outlives the file's name, so nothing is left to clean up.
    with _core.TemporaryFolder() as folder:
        path = os.path.join(folder, "model.braze")
        report = _core.compile(_for_core(source), path, settings, _log.warning)
        return Model(_core.Artifact.open(path), compile_report=json.loads(report))


def check(source: Source, *, dims: Dims | None = None) -> list[str]:
    """One line for each thing in the model that Braze doesn't support. Compiles nothing."""
    return _core.check(_for_core(source), _bounds(dims))


def _for_core(source: Source) -> Any:
    if isinstance(source, _core.AtenProgram):
        return source
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    if not hasattr(source, "SerializeToString"):
        raise _core.Error(f"the model is a {type(source).__name__}. Give a path or an onnx.ModelProto.")
    return source.SerializeToString()


def _bounds(dims: Dims | None) -> dict[str, tuple[int, int]]:
    bounds = {}
    for name, value in (dims or {}).items():
        lowest, highest = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
        bounds[name] = (_size(f"dims[{name!r}]", lowest), _size(f"dims[{name!r}]", highest))
    return bounds


def _flag(what: str, value: Any) -> bool:
    if value not in (True, False):  # "off" is true to Python
        raise _core.Error(f"{what} is {value!r}. Give True or False.")
    return bool(value)


def _capacity(what: str, value: Any) -> int:
    if value is None:
        return 0
    if not hasattr(value, "__index__") or not 1 <= operator.index(value) < 2**31:
        raise _core.Error(f"{what} is {value!r}. Give a whole number from 1 to 2**31 - 1, or None.")
    return operator.index(value)


def _size(what: str, value: Any, bits: int = 64) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 2 ** (bits - 1):
        raise _core.Error(f"{what} has {value!r}. Give a whole number from 0 to 2**{bits - 1} - 1.")
    return operator.index(value)
