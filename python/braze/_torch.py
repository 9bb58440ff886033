"""PyTorch's tensors, read directly: DLPack costs several microseconds for each, and refuses some while capturing.

PyTorch is never imported here. Whoever has one of its tensors has imported it.
"""

import functools
import sys
from collections.abc import Sequence
from typing import Any

from braze._tensors import LONG_NAMES, SHORT_NAMES, Description, refuse_layout, refuse_type


def is_tensor(value: object) -> bool:
    # No tensor is an instance of (), which stands in until the import has ended.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def dense(tensor: Any) -> Any:
    return tensor.contiguous()


def describe(name: str, tensor: Any) -> Description:
    if not tensor.is_contiguous():
        refuse_layout(name)
    return tensor.data_ptr(), _short_name(tensor.dtype) or refuse_type(name, tensor.dtype), tensor.shape


def empty(dtype: str, shape: Sequence[int], device: int) -> Any:
    torch = sys.modules["torch"]
    return torch.empty(shape, dtype=getattr(torch, LONG_NAMES[dtype]), device=torch.device("cuda", device))


def current_stream(device: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


@functools.cache
def _short_name(dtype: object) -> str | None:
    return SHORT_NAMES.get(str(dtype).removeprefix("torch."))
