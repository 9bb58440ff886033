"""Gets Braze and PyTorch ready to race. PyTorch's default attention backend is often not its fastest."""

import math
import sys
import warnings
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import braze
from timing import Call, capture, race_gpu_us

FUSED = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]


def enqueuer(
    model: braze.Model, inputs: dict[str, torch.Tensor], name: str, like: torch.Tensor
) -> Callable[[], torch.Tensor]:
    """A call that runs the model on PyTorch's current stream, and returns its one output."""
    context, output = model.context(), torch.full_like(like, math.nan, memory_format=torch.contiguous_format)

    def call() -> torch.Tensor:
        context.enqueue(inputs, {name: output}, torch.cuda.current_stream().cuda_stream if output.is_cuda else 0)
        return output

    return call


def relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    """In the L2 norm."""
    return float((got.float() - want.float()).norm() / want.float().norm())


def fastest_backend(call: Call) -> SDPBackend:
    """Times `call`, which is eager, on the GPU with each backend that takes it."""
    usable = [backend for backend in FUSED if _takes(backend, call)]
    if not usable:
        print("No fused attention of PyTorch's takes this work, so it runs unfused.", file=sys.stderr)
        return SDPBackend.MATH
    if len(usable) == 1:
        return usable[0]
    times = race_gpu_us([with_backend(backend, call) for backend in usable], budget_ms=10)
    return usable[times.index(min(times))]


def with_backend(backend: SDPBackend, call: Call) -> Call:
    """torch.compile keeps the backend that it was traced with."""

    def forced() -> object:
        with sdpa_kernel(backend):
            return call()

    return forced


def name_of(backend: SDPBackend) -> str:
    return str(backend.name).removesuffix("_ATTENTION").lower()


def _takes(backend: SDPBackend, call: Call) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):  # which say why not
            capture(with_backend(backend, call))  # under which transformers passes a mask that it otherwise leaves out
    except RuntimeError:
        torch.cuda.synchronize()  # raises again if it was a fault, and no refusal
        return False
    return True
