"""Hands a Trace to the compiler, with one call's numbers and frozen weights as its constants."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from braze import _core, _torch
from braze._tensors import SHORT_NAMES
from braze.torch_backend import scalars
from braze.torch_backend.program import Node, Type, Value, refusal
from braze.torch_backend.recorder import DATA_SHAPE_REFUSAL
from braze.torch_backend.scalars import Expression, Symbolic
from braze.torch_backend.trace import Trace

_MAX_EXTENT = 2**31 - 1


@dataclass(frozen=True)
class Exported:
    program: _core.AtenProgram
    inputs: dict[str, int]  # the position among the arguments of each of the program's
    dimensions: dict[str, int]  # the dynamic ones, at their sizes in the call


def export(trace: Trace, arguments: Sequence[Any], frozen: Collection[int]) -> Exported:
    return _Exporter(trace, arguments, set(frozen)).run()


class _Exporter:
    def __init__(self, trace: Trace, arguments: Sequence[Any], frozen: set[int]) -> None:
        self._trace, self._arguments, self._frozen = trace, arguments, frozen
        self._numbers = trace.numbers_in(arguments)
        self._program = _core.AtenProgram()
        self._first_results: dict[Node, int] = {}
        self._inputs: dict[str, int] = {}

    def run(self) -> Exported:
        dimensions = {}
        for symbol, size in self._trace.sizes_in(self._arguments).items():
            bounds = self._trace.shape_env.var_to_range[symbol]
            # PyTorch reasons as if no size were 0 or 1, and lets those through where it has no example to go by.
            lowest = int(bounds.lower) if symbol in self._trace.shape_env.backed_var_to_val else 0
            self._program.add_symbol(str(symbol), min(lowest, size), int(min(bounds.upper, _MAX_EXTENT)))
            dimensions[str(symbol)] = size
        for node in self._trace.nodes:
            self._add(node)
        # An input that gives only its size must still be there to give it.
        for symbol, (position, _) in self._trace.sizes.items():
            if position not in self._inputs.values():
                self._add(self._trace.inputs[position].node, f"size of {symbol}")
        for name, value in self._trace.results.items():
            self._program.add_output(name, self._first_results[value.node] + value.index)
        return Exported(self._program, self._inputs, dimensions)

    def _add(self, node: Node, input_name: str | None = None) -> None:
        op, name, arguments = node.op, node.source.name, node.arguments
        results = [self._type(node, result) for result in node.results]
        if op == "input" and arguments["position"] in self._frozen and input_name is None:
            op, arguments = "constant", {"data": self._arguments[arguments["position"]]}
        elif op == "input":
            position = arguments["position"]
            name = input_name or (f"{name} #{position}" if name in self._inputs else name)
            self._inputs[name], arguments = position, {}
        converted = {key: self._argument(node, argument) for key, argument in arguments.items()}
        self._first_results[node] = self._program.add_node(op, name, node.source.scope, converted, results)

    def _type(self, node: Node, result: Type) -> tuple[str, list[Any]]:
        if result.dtype.is_complex:
            raise refusal(node.source, "it is complex, and Braze has no complex types. Use torch.view_as_real.")
        if (dtype := SHORT_NAMES.get(str(result.dtype).removeprefix("torch."))) is None:
            raise refusal(node.source, f"it has the type {result.dtype}, which Braze lacks. Convert it beforehand.")
        return dtype, [self._argument(node, size) for size in result.shape]

    def _argument(self, node: Node, argument: Any) -> Any:
        """As _core.AtenProgram takes it."""
        if isinstance(argument, list):
            return [self._argument(node, item) for item in argument]
        if isinstance(argument, Value):
            return "result", self._first_results[argument.node] + argument.index
        if isinstance(argument, Type):
            return self._type(node, argument)[0]
        if isinstance(argument, torch.Tensor):
            dense = _torch.dense(argument.detach().cpu())
            return "data", dense, _torch.describe(node.source.name, dense)
        if isinstance(argument, complex):
            return self._type(node, Type(torch.complex128, ()))
        return self._number(node, argument.node.expr) if isinstance(argument, Symbolic) else argument

    def _number(self, node: Node, expression: Expression) -> Any:
        if expression.free_symbols <= self._numbers.keys():
            return scalars.evaluate(expression, self._numbers)
        if not expression.free_symbols <= {*self._numbers, *self._trace.sizes}:
            raise refusal(node.source, DATA_SHAPE_REFUSAL)
        if not scalars.is_dim(expression, self._trace.sizes, self._numbers):
            raise refusal(node.source, f"it has the size {expression}. Compute that with //, or use dynamic=False.")
        if expression.is_Symbol:
            return "symbol", str(expression)
        factors = scalars.factors_of(expression)
        operator = "*" if factors else scalars.DIM_OPERATORS[type(expression).__name__]
        parts = [self._number(node, part) for part in factors or expression.args]
        return functools.reduce(lambda left, right: (operator, left, right), parts)
