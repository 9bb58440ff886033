"""Tensors in host memory, as NumPy arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from braze import _torch
from braze._core import Error
from braze._tensors import LONG_NAMES, SHORT_NAMES, Description, refuse_layout, refuse_type

Array: TypeAlias = npt.NDArray[Any]


def dense(name: str, value: Any, type_of_input: Callable[[str], str | None]) -> Any:
    """`value` in a form that `describe` takes, copied only if it must be."""
    if _torch.is_tensor(value):
        return _torch.dense(value)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise Error(f"input {name!r} can't be made an array ({error}). Pass a NumPy array.") from error
    if isinstance(value, list | tuple | float) and array.dtype == np.float64 and not isinstance(value, np.generic):
        array = _rounded(name, array, type_of_input(name))
    if _is_dense(array):
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def describe(name: str, value: Any, *, is_output: bool = False) -> Description:
    if _torch.is_tensor(value):
        return _torch.describe(name, value)
    if not isinstance(value, np.ndarray):
        raise Error(f"tensor {name!r} is a {type(value).__name__}. Pass a NumPy array.")
    if not _is_dense(value):
        refuse_layout(name)
    if is_output and not value.flags.writeable:
        raise Error(f"output {name!r} is read-only. Pass a writable array.")
    return value.ctypes.data, _short_name(value.dtype) or refuse_type(name, value.dtype), value.shape


def from_bytes(data: Any, dtype: str, shape: Sequence[int]) -> Array:
    return np.ndarray(shape, _numpy_type(dtype), data)


def _rounded(name: str, floats: Array, dtype: str | None) -> Array:
    """Python's floats have no type that their user chose, so they take that of a float input."""
    if dtype not in ("f32", "f16", "bf16"):
        return floats
    with np.errstate(over="ignore"):
        rounded = floats.astype(_numpy_type(dtype))
    if (lost := floats[np.isfinite(floats) & ~np.isfinite(rounded)]).size:
        raise Error(f"input {name!r} holds {lost[0]}, which is too large for the model's {dtype}. Scale it down.")
    return rounded


def _is_dense(array: Array) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


@functools.lru_cache(maxsize=64)  # NumPy works out a type's name each time, in microseconds
def _short_name(dtype: np.dtype[Any]) -> str | None:
    return SHORT_NAMES.get(dtype.name)


@functools.cache
def _numpy_type(dtype: str) -> Any:
    if dtype != "bf16":
        return np.dtype(LONG_NAMES[dtype])
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error("a tensor is bf16, which NumPy gets from ml_dtypes. Run `pip install ml_dtypes`.") from error
    return np.dtype(ml_dtypes.bfloat16)
