"""Compiling and checking models."""

import json
import logging
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

from braze import _core, _numpy, _sources
from braze._generation import capacity
from braze._model import Model, PathLike, Tensors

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
    calibrate: PathLike | Tensors | Iterable[Tensors] | None = None,
    kv_cache: str = "keep",
    device: int | None = None,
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
    progress: bool = False,
) -> Model:
    """Compiles an .onnx file, a checkpoint folder, a hub id or an onnx.ModelProto, with `braze compile`'s options.

    `calibrate` is "self", "none" or a text file, or for an ONNX model a dict of sample inputs, or a list of them.
    `dims` pins or bounds dimensions: {"seq": 128, "batch": (1, 32)}. `opt_shape` is one shape to tune on, or several.
    `device` is the GPU to compile for, to tune on, and to run host arrays on. Without it, no GPU is needed until the
    model runs. Notes go to the logger "braze". With `progress`, standard error shows how far it has come.
    """
    if not isinstance(quantize, str | None):
        raise _core.Error(f"quantize can't be {quantize!r}. Give the name of a mode, such as 'int4', or None.")
    shapes = [opt_shape] if isinstance(opt_shape, Mapping) else list(opt_shape or [])
    if not all(isinstance(shape, Mapping) for shape in shapes):
        raise _core.Error(f"opt_shape can't be {opt_shape!r}. Give a dict such as {{'batch': 8}}, or a list of them.")
    settings: dict[str, Any] = {
        "target": target,
        "device": None if device is None else _size("device", device, bits=32),
        "precision": precision,
        "kv_cache": kv_cache,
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
        "progress": _flag("progress", progress),
        "jobs": _size("jobs", jobs or 0, bits=32),
        "dump": os.fsdecode(dump or ""),
        "max_context": capacity("max_context", max_context),
        "max_sequences": capacity("max_sequences", max_sequences),
    }
    model = _for_core(source)
    samples = _samples(calibrate)
    is_mode = isinstance(calibrate, str) and calibrate in ("self", "none")
    file = os.fsdecode(calibrate) if isinstance(calibrate, str | os.PathLike) and not is_mode else None
    settings |= {
        "calibrate": calibrate if is_mode else "",
        "calibration_text": []
        if file is None
        else _sources.calibration_text(model if isinstance(model, str) else "", file),
        "calibration_inputs": [
            {name: _numpy.describe(name, array) for name, array in each.items()} for each in samples
        ],
    }
    # The artifact outlives the file's name, so nothing is left to clean up.
    with _core.TemporaryFolder() as folder:
        path = os.path.join(folder, "model.braze")
        report = _core.compile(model, path, settings, _log.warning)
        return Model(_core.Artifact.open(path), device=operator.index(device or 0), compile_report=json.loads(report))


def check(source: Source, *, dims: Dims | None = None) -> list[str]:
    """One line for each thing in the model that Braze doesn't support. Compiles nothing."""
    return _core.check(_for_core(source), _bounds(dims))


def _for_core(source: Source) -> Any:
    if isinstance(source, _core.AtenProgram):
        return source
    if isinstance(source, str | os.PathLike):
        return _sources.model_path(source) if isinstance(source, str) else os.fsdecode(source)
    if not hasattr(source, "SerializeToString"):
        raise _core.Error(f"the model is a {type(source).__name__}. Give a path or an onnx.ModelProto.")
    return source.SerializeToString()


def _samples(calibrate: Any) -> list[dict[str, Any]]:
    if calibrate is None or isinstance(calibrate, str | os.PathLike):
        return []
    samples = list(calibrate) if isinstance(calibrate, Iterable) and not isinstance(calibrate, Mapping) else [calibrate]
    if not samples or not all(isinstance(each, Mapping) for each in samples):
        raise _core.Error("calibrate takes 'self', 'none', a text file, a dict of inputs, or a list of such dicts.")
    if any(getattr(value, "is_cuda", False) for each in samples for value in each.values()):
        raise _core.Error("calibrate has a tensor on the GPU. Move it to the CPU.")
    return [{name: _numpy.dense(name, value, lambda _: None) for name, value in each.items()} for each in samples]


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


def _size(what: str, value: Any, bits: int = 64) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 2 ** (bits - 1):
        raise _core.Error(f"{what} has {value!r}. Give a whole number from 0 to 2**{bits - 1} - 1.")
    return operator.index(value)
