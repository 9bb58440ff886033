"""torch.compile(model, backend="braze"). PyTorch finds `backend` through an entry point; docs/pytorch.md is the manual.

Dynamo hands over a graph whose arguments are the weights, the inputs and their sizes alike, and reuses it for every
module of the same class. So nothing is compiled until a call shows which weights are meant. That also keeps Braze's
errors out of Dynamo's hands, which may be set to swallow them and run eagerly.
"""

import inspect
import logging
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from braze import _compiler
from braze._core import Error, UnsupportedError
from braze._dynamo_export import Exported, export
from braze._dynamo_graph import Graph
from braze._model import Model, gpu_target

_log = logging.getLogger("braze")

# The tensors say what the target is, and the rest are for checkpoints.
_OPTIONS = sorted(
    {*inspect.signature(_compiler.compile).parameters, "allow_graph_breaks"}
    - {"source", "target", "max_context", "max_sequences"}
)
_TUNE_OF_MODE = {"default": "fast", "reduce-overhead": "fast", "max-autotune": "full"}


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
) -> "CompiledGraph":
    return CompiledGraph(Graph(module, example_inputs), dict(options or {}), mode)


@dataclass(frozen=True)
class _Compiled:
    """A graph with one set of weights, as they were when `stamps` was taken."""

    model: Model
    exported: Exported
    stamps: list[tuple[int, int]]
    watchers: list[weakref.ref[Any]]


class CompiledGraph:
    """Stands in for one of Dynamo's graphs."""

    def __init__(self, graph: Graph, options: dict[str, Any], mode: str) -> None:
        self._graph, self._options, self._mode = graph, options, mode
        self._compiled: dict[tuple[object, ...], _Compiled] = {}  # by the weights' ids and the numbers

    def __call__(self, *arguments: Any) -> list[Any]:
        graph = self._graph
        weights = [arguments[position] for position in graph.weights]
        key = (*map(id, weights), *map(repr, graph.numbers_in(arguments).values()))  # -0.0 == 0.0, and nan != nan
        stamps = list(map(_stamp, weights))
        compiled = self._compiled.get(key)
        if compiled is None or compiled.stamps != stamps:
            with _compiling:
                compiled = self._compile(key, stamps, arguments)
        names = compiled.exported
        inputs = {name: arguments[at].to(graph.device) for name, at in zip(names.inputs, graph.inputs, strict=True)}
        outputs = compiled.model.run(inputs)
        return [_like(example, outputs[name]) for name, example in zip(names.outputs, graph.outputs, strict=True)]

    def _compile(self, key: tuple[object, ...], stamps: list[tuple[int, int]], arguments: Sequence[Any]) -> _Compiled:
        if key in self._compiled:
            if self._compiled[key].stamps == stamps:  # another thread was first
                return self._compiled[key]
            _log.warning("A parameter or buffer has changed since the model was compiled, so it is compiled again.")
            del self._compiled[key]
        options = self._checked_options()
        with export(self._graph, arguments) as (path, exported):
            model = _compiler.compile(path, **{"opt_shape": exported.dimensions or None, **options})
        # An id is only a weight's name while it lives, and its model is of no use afterwards.
        compiled = self._compiled
        watchers = [weakref.ref(arguments[at], lambda _: compiled.pop(key, None)) for at in self._graph.weights]
        compiled[key] = _Compiled(model, exported, stamps, watchers)
        return compiled[key]

    def _checked_options(self) -> dict[str, Any]:
        """The arguments of braze.compile. Fails if the graph is one that it mustn't be given."""
        if unknown := [name for name in self._options if name not in _OPTIONS]:
            raise Error(f"the braze backend has no option {unknown[0]!r}. Its options are: {', '.join(_OPTIONS)}.")
        if self._mode not in _TUNE_OF_MODE:
            raise Error(f"the braze backend has no mode {self._mode!r}. Its modes are: {', '.join(_TUNE_OF_MODE)}.")
        options = {"tune": _TUNE_OF_MODE[self._mode], **self._options}
        options["target"] = _target_of(self._graph.device)
        self._graph.check(_compiler._flag("allow_graph_breaks", options.pop("allow_graph_breaks", False)))
        return options


_compiling = threading.Lock()  # PyTorch's exporter keeps its state in globals


def _stamp(weight: torch.Tensor) -> tuple[int, int]:
    """Changes when `weight` does, as far as PyTorch knows: it counts no writes to an inference tensor."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


def _target_of(device: torch.device) -> str:
    if device.type == "cpu":
        return "cpu"
    if device.type == "cuda" and (target := gpu_target(device.index)):
        return target
    raise UnsupportedError(f"Braze can't run on the device {device}. Use the CPU, or a GPU that `braze doctor` finds.")


def _like(example: Any, output: Any) -> Any:
    """`output` as what the graph returns: a tensor on its device, or a number."""
    if not isinstance(example, torch.Tensor):
        return output.item()
    if isinstance(output, np.ndarray):  # PyTorch takes no bf16 from NumPy
        is_bf16 = example.dtype == torch.bfloat16
        output = torch.from_numpy(output.view(np.int16)).view(torch.bfloat16) if is_bf16 else torch.from_numpy(output)
    return output.to(example.device)
