"""Braze: an ahead-of-time inference compiler for transformer models. docs/api.md is the manual."""

from braze._compiler import check, compile
from braze._core import Error, UnsupportedError, __version__
from braze._dlpack import CudaArray
from braze._generation import Logprobs, Session, Stream, Tokens
from braze._model import Context, Model, gpu_target, load

__all__ = [
    "Context",
    "CudaArray",
    "Error",
    "Logprobs",
    "Model",
    "Session",
    "Stream",
    "Tokens",
    "UnsupportedError",
    "__version__",
    "check",
    "compile",
    "gpu_target",
    "load",
]
