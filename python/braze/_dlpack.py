"""Tensors in GPU memory from any library, and back to it, through DLPack."""

from collections.abc import Sequence
from typing import Any

from braze import _core
from braze._tensors import LONG_NAMES, Description, refuse_layout, refuse_type

_CUDA = 2
_CUDA_MANAGED = 13
LEGACY_STREAM = 1  # the default stream, to both DLPack and CUDA


class CudaArray:
    """A finished output in GPU memory. Pass it to a library's `from_dlpack`, or to another model."""

    def __init__(self, model: _core.Model, device: int, dtype: str, shape: Sequence[int]) -> None:
        self.device = device
        self.dtype = LONG_NAMES[dtype]
        self.shape = tuple(shape)
        self._tensor = _core.DeviceTensor.allocate(model, device, dtype, shape)

    def __dlpack__(self, *, dl_device: tuple[int, int] | None = None, copy: bool | None = None, **_: object) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a CudaArray can only be shared where it is. Copy it after from_dlpack.")
        return self._tensor.to_capsule()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.device

    def __repr__(self) -> str:
        return f"braze.CudaArray(dtype={self.dtype}, shape={self.shape}, device={self.device})"


def gpu_of(value: Any) -> int | None:
    """The CUDA ordinal of the GPU that holds `value`, if one does."""
    if not hasattr(value, "__dlpack_device__"):
        return None
    kind, ordinal = value.__dlpack_device__()
    return int(ordinal) if kind in (_CUDA, _CUDA_MANAGED) else None


def describe(name: str, value: Any, stream: int, keep: list[object]) -> Description:
    """Makes `stream` wait for `value` to be ready. The description holds for as long as `keep` lives."""
    owner, is_contiguous, address, dtype, shape = _core.import_tensor(value.__dlpack__(stream=stream or LEGACY_STREAM))
    keep.append(owner)
    if not is_contiguous:
        refuse_layout(name)
    return address, dtype or refuse_type(name, getattr(value, "dtype", "unknown")), shape
