"""PyTorch's tensors, read directly: DLPack costs several microseconds for each, and refuses some while capturing.

PyTorch is never imported here. Whoever has one of its tensors has imported it.
"""

import functools
import sys
from typing import Any

from braze._tensors import LONG_NAMES, SHORT_NAMES, Description, refuse_layout, refuse_type


def is_tensor(value: object) -> bool:
    # No tensor is an instance of (), which stands in until the import has ended.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def dense(tensor: Any) -> Any:
    return (tensor.resolve_neg() if tensor.is_neg() else tensor).contiguous()


def describe(name: str, tensor: Any) -> Description:
    if not tensor.is_contiguous() or tensor.is_neg():
        refuse_layout(name)
    return tensor.data_ptr(), _type_name(name, tensor.dtype), tensor.shape


def current_stream(device: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


class Placement:
    """What _core.TorchRunner needs of PyTorch for tensors on one GPU, or with None, on the CPU."""

    def __init__(self, gpu: int | None) -> None:
        torch = sys.modules["torch"]
        self.tensor_class, self.empty, self.type_name = torch.Tensor, torch.empty, _type_name
        self.device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
        # The public function builds a Stream, in microseconds. This is the one that Triton's launches use.
        self.current_stream = (lambda: 0) if gpu is None else functools.partial(torch._C._cuda_getCurrentRawStream, gpu)
        # What Inductor allocates with. It skips the dispatcher, and takes under half of torch.empty's time.
        guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
        self.empty_strided = getattr(guards, f"_empty_strided_{self.device.type}", None)
        self.gpu = gpu
        self.current_gpu = (lambda: None) if gpu is None else torch._C._cuda_getDevice

    @staticmethod
    def dtype_named(short_name: str) -> object:
        return getattr(sys.modules["torch"], LONG_NAMES[short_name])


def _type_name(name: str, dtype: object) -> str:
    return _short_name(dtype) or refuse_type(name, dtype)


@functools.cache
def _short_name(dtype: object) -> str | None:
    return SHORT_NAMES.get(str(dtype).removeprefix("torch."))
