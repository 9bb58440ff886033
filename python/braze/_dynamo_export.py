"""Writes one of Dynamo's graphs as ONNX, with one call's weights as its constants."""

import contextlib
import importlib.util
import tempfile
import types
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from braze._core import Error, UnsupportedError
from braze._dynamo_graph import Graph


@dataclass(frozen=True)
class Exported:
    inputs: list[str]  # the names of Graph.inputs
    outputs: list[str]
    dimensions: dict[str, int]  # the dynamic ones, at their sizes in the call


@contextlib.contextmanager
def export(graph: Graph, arguments: Sequence[Any]) -> Iterator[tuple[Path, Exported]]:
    """The file lasts as long as the context."""
    if importlib.util.find_spec("onnxscript") is None:
        raise Error(
            "the braze backend uses PyTorch's ONNX exporter, which needs onnxscript. Run `pip install onnxscript`."
        )
    # Copies, since the exporter takes inputs that share memory for one, and Braze is only given dense ones.
    inputs = [arguments[position].detach().clone(memory_format=torch.contiguous_format) for position in graph.inputs]
    program = _trace(graph, arguments, inputs)
    for output in program.exported_program.graph_signature.output_specs:
        if output.kind != torch.export.graph_signature.OutputKind.USER_OUTPUT:
            raise UnsupportedError(
                f"the model changes an input or a buffer in place ({output.target}), and Braze only computes outputs. "
                "Return the new value instead, and call model.eval() if you haven't."
            )
    ports = program.model.graph
    dimensions = {
        str(dimension): size
        for port, tensor in zip(ports.inputs, inputs, strict=True)
        for dimension, size in zip(port.shape, tensor.shape, strict=True)
        if str(dimension).isidentifier()
    }
    with tempfile.TemporaryDirectory(prefix="braze-") as folder:
        path = Path(folder, "model.onnx")
        program.save(path, external_data=True)
        yield path, Exported([port.name for port in ports.inputs], [port.name for port in ports.outputs], dimensions)


def _trace(graph: Graph, arguments: Sequence[Any], inputs: list[torch.Tensor]) -> Any:
    open_axes = [
        {axis: torch.export.Dim.DYNAMIC for at, axis in graph.open_axes if at == position} for position in graph.inputs
    ]
    try:
        with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
            shapes = (tuple(open_axes),) if graph.open_axes else None
            program = torch.export.export(_Closed(graph, arguments), tuple(inputs), dynamic_shapes=shapes, strict=False)
            return torch.onnx.export(program, verbose=False)
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise UnsupportedError(
            f"PyTorch can't export the model to ONNX, which is how Braze reads it: {_first_line(cause)} "
            "Rewrite that part, or compile only the modules around it."
        ) from error


class _Closed(torch.nn.Module):  # type: ignore[misc]
    """The graph as a function of its inputs alone."""

    def __init__(self, graph: Graph, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.graph, self.module = graph, graph.module
        self.training = False  # the graph has the model's own mode written in
        names = [node.name for node in graph.module.graph.find_nodes(op="placeholder")]
        self.weight_names = {position: names[position] for position in graph.weights}
        for position, name in self.weight_names.items():
            self.register_buffer(name, arguments[position].detach())
        self.numbers = {
            position: _wrapped(number) if isinstance(arguments[position], torch.Tensor) else number
            for position, number in graph.numbers_in(arguments).items()
        }

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        values = dict(zip(self.graph.inputs, inputs, strict=True))
        for (position, axis), (first, first_axis) in self.graph.open_axes.items():
            torch._check(values[position].shape[axis] == values[first].shape[first_axis])
        values |= {position: values[at].shape[axis] for position, (at, axis) in self.graph.sizes.items()}
        values |= {position: getattr(self, name) for position, name in self.weight_names.items()}
        values |= self.numbers
        return tuple(map(_as_tensor, self.module(*(values[position] for position in range(len(values))))))


def _wrapped(number: float) -> object:
    """Answers `item` as a tensor would, but with a value that the exporter can see."""
    return types.SimpleNamespace(item=lambda: number)


def _as_tensor(result: Any) -> torch.Tensor:
    if isinstance(result, torch.Tensor):
        return result
    if isinstance(result, bool | torch.SymBool):
        return torch.scalar_tensor(result, dtype=torch.bool)
    return torch.scalar_tensor(result, dtype=torch.int64 if isinstance(result, int | torch.SymInt) else torch.float64)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."
