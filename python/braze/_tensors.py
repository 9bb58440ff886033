"""What all kinds of tensors have in common: element types, and the description that the runtime takes."""

from collections.abc import Sequence
from typing import NoReturn, TypeAlias

from braze._core import Error

# A dense tensor: its address, its element type and its shape. Whoever made it keeps the memory alive.
Description: TypeAlias = tuple[int, str, Sequence[int]]

# Braze's name for each element type, by NumPy's and PyTorch's.
SHORT_NAMES = {
    "bool": "bool",
    "bfloat16": "bf16",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}
LONG_NAMES = {short: long for long, short in SHORT_NAMES.items()}


def refuse_type(name: str, dtype: object) -> NoReturn:
    raise Error(f"tensor {name!r} has the element type {dtype}. Give it one of: {', '.join(SHORT_NAMES)}.")


def refuse_layout(name: str) -> NoReturn:
    raise Error(f"tensor {name!r} isn't dense and in row-major order. Pass a contiguous copy.")
