"""Runs a compiled graph on a call's arguments, and gives what Dynamo's graph would."""

from collections.abc import Sequence
from typing import Any

import torch

from braze import _core, _torch
from braze._core import UnsupportedError
from braze._model import Model
from braze.torch_backend import scalars
from braze.torch_backend.recorder import STRIDED_REFUSAL
from braze.torch_backend.trace import Argument, Computed, Number, Output, Trace, View


class Runner:
    def __init__(self, model: Model, trace: Trace, inputs: dict[str, int]) -> None:
        self._trace, self._inputs = trace, inputs
        self._model = model
        gpu = trace.device.index
        self._on_gpu = None if gpu is None else _core.TorchRunner(model._on(gpu), _torch.Placement(gpu))

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        trace = self._trace
        if any(arguments[position].storage_offset() != 0 for position in trace.strided_inputs):
            raise UnsupportedError(STRIDED_REFUSAL)
        results = self._run({name: arguments[position] for name, position in self._inputs.items()})
        for name, message in trace.assertions.items():
            torch._assert_async(results[name], message)
        if trace.grad_mode is not None:
            torch.set_grad_enabled(trace.grad_mode)
        return [self._output(output, arguments, results) for output in trace.outputs]

    def _run(self, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        if self._on_gpu is not None:
            if not self._on_gpu.takes(inputs):  # PyTorch lets a scalar on the CPU meet tensors on a GPU
                inputs = {name: tensor.to(self._trace.device) for name, tensor in inputs.items()}
            return self._on_gpu.run(inputs)
        dense = {name: _torch.dense(tensor) for name, tensor in inputs.items()}
        results = self._model._on(0).run({name: _torch.describe(name, tensor) for name, tensor in dense.items()})
        return {name: _from_bytes(*result) for name, result in results.items()}

    def _output(self, output: Output, arguments: Sequence[Any], results: dict[str, torch.Tensor]) -> Any:
        match output:
            case Computed(name, device, order):
                tensor = results[name]
                if order is not None or device != self._trace.device:
                    order = order or tuple(range(tensor.dim()))
                    if tensor.device != device or tensor.dim_order() != order:
                        tensor = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=device)
                        results[name] = tensor.copy_(results[name])
                return tensor
            case Argument(position):
                return arguments[position]
            case View(op, parent, named):
                known = {name: self._evaluate(value, arguments) for name, value in named.items()}
                return op(self._output(parent, arguments, results), **known)
            case Number(value):
                return self._evaluate(value, arguments)

    def _evaluate(self, value: Any, arguments: Sequence[Any]) -> Any:
        if isinstance(value, list):
            return [self._evaluate(item, arguments) for item in value]
        if not isinstance(value, scalars.Symbolic):
            return value
        return scalars.evaluate(value.node.expr, self._trace.sizes_in(arguments) | self._trace.numbers_in(arguments))


def _from_bytes(data: Any, dtype_name: str, shape: Sequence[int]) -> torch.Tensor:
    dtype = _torch.Placement.dtype_named(dtype_name)
    return torch.empty(shape, dtype=dtype) if 0 in shape else torch.frombuffer(data, dtype=dtype).view(shape)
