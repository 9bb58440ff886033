"""PyTorch's symbolic numbers, which are SymPy expressions over sizes, Python numbers and tensors' items."""

from collections.abc import Container, Mapping
from typing import Any, TypeAlias

import torch
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis, TensorReferenceAnalysis

Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool
Expression: TypeAlias = Any

# The SymPy functions that a Dim has too, with their names in the bindings.
DIM_OPERATORS = {
    "Add": "+",
    "Mul": "*",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Mod": "%",
    "PythonMod": "%",
    "Min": "min",
    "Max": "max",
}


def factors_of(expression: Expression) -> list[Expression] | None:
    """Of a power that is a repeated product."""
    if type(expression).__name__ not in ("Pow", "PowByNatural"):
        return None
    base, exponent = expression.args
    return [base] * int(exponent) if exponent.is_Integer and exponent > 0 else None


def is_dim(expression: Expression, sizes: Container[Expression], numbers: Container[Expression]) -> bool:
    """Whether it can be an extent, once the `numbers` have values."""
    if all(symbol in numbers for symbol in expression.free_symbols):
        return bool(expression.is_integer)
    if expression.is_Symbol:
        return expression in sizes
    parts = expression.args if type(expression).__name__ in DIM_OPERATORS else factors_of(expression)
    return parts is not None and all(is_dim(part, sizes, numbers) for part in parts)


def evaluate(expression: Expression, values: Mapping[Expression, Any]) -> Any:
    return sympy_interp(PythonReferenceAnalysis, values, expression)


def as_tensor(expression: Expression, tensors: Mapping[Expression, torch.Tensor]) -> torch.Tensor:
    return sympy_interp(_OnTensors, tensors, expression)


class _OnTensors(TensorReferenceAnalysis):  # type: ignore[misc]
    mod = python_mod = staticmethod(torch.remainder)

    @staticmethod
    def to_dtype(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return x.to(dtype)

    @staticmethod
    def int_truediv(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a.double() / b.double()

    @staticmethod
    def round_to_int(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return x.round().to(dtype)
