"""torch.compile(model, backend="braze"). PyTorch finds `backend` by an entry point; docs/pytorch.md is the manual.

The graph is traced while Dynamo waits, so that what the trace assumes about sizes becomes its guards. All else is left
to the first call: only that shows which weights are meant, and it keeps Braze's errors out of Dynamo's hands, which may
be set to swallow them and run eagerly.
"""

import inspect
import logging
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from braze import _compiler, _core
from braze._core import Error, UnsupportedError
from braze.torch_backend.export import export
from braze.torch_backend.runner import Runner
from braze.torch_backend.trace import Trace

_log = logging.getLogger("braze")

# The tensors say what the device and the dimensions are, and the rest are for checkpoints.
_OPTIONS = sorted(
    {*inspect.signature(_compiler.compile).parameters, "allow_graph_breaks", "freeze"}
    - {"source", "target", "device", "dims", "calibrate", "kv_cache", "max_context", "max_sequences"}
)
_TUNE_OF_MODE = {"default": "fast", "reduce-overhead": "fast", "max-autotune": "full"}


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
) -> Callable[..., list[Any]]:
    try:
        return CompiledGraph(module, example_inputs, dict(options or {}), mode)
    except Error as error:
        kind, message, cause = type(error), str(error), error.__cause__

    def refuse(*_: Any) -> list[Any]:
        raise kind(message) from cause

    return refuse


@dataclass(frozen=True)
class _Compiled:
    """The graph for some values of its numbers, and for frozen weights as they were when `stamps` was taken."""

    runner: Runner
    stamps: list[tuple[int, int]]
    watchers: list[weakref.ref[Any]]


class CompiledGraph:
    """Stands in for one of Dynamo's graphs."""

    def __init__(
        self, module: torch.fx.GraphModule, example_inputs: Sequence[Any], options: dict[str, Any], mode: str
    ) -> None:
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise Error(f"the braze backend has no option {unknown[0]!r}. Its options are: {', '.join(_OPTIONS)}.")
        if mode not in _TUNE_OF_MODE:
            raise Error(f"the braze backend has no mode {mode!r}. Its modes are: {', '.join(_TUNE_OF_MODE)}.")
        if not _compiler._flag("allow_graph_breaks", options.pop("allow_graph_breaks", False)):
            _refuse_graph_break(module)
        quantizes = options.get("quantize") is not None
        freezes = _compiler._flag("freeze", options.pop("freeze", quantizes))
        if quantizes and not freezes:
            raise Error("quantize works on frozen weights, so freeze can't be False with it. Leave one of them out.")

        self._trace = Trace(module, example_inputs)
        self._options = {"tune": _TUNE_OF_MODE[mode], **options, **_placement(self._trace.device)}
        self._frozen = self._trace.weights if freezes else []
        self._compiled: dict[tuple[object, ...], _Compiled] = {}  # by the frozen weights' ids and the numbers
        self._compiling = threading.Lock()

    def __call__(self, *arguments: Any) -> list[Any]:
        weights = [arguments[position] for position in self._frozen]
        numbers = self._trace.numbers_in(arguments).values()
        key = (*map(id, weights), *map(repr, numbers))  # -0.0 == 0.0, and nan != nan
        stamps = list(map(_stamp, weights))
        compiled = self._compiled.get(key)
        if compiled is None or compiled.stamps != stamps:
            with self._compiling:
                compiled = self._compile(key, stamps, arguments)
        return compiled.runner(arguments)

    def _compile(self, key: tuple[object, ...], stamps: list[tuple[int, int]], arguments: Sequence[Any]) -> _Compiled:
        if key in self._compiled:
            if self._compiled[key].stamps == stamps:  # another thread was first
                return self._compiled[key]
            _log.warning("A frozen weight has changed since the model was compiled, so it is compiled again.")
            del self._compiled[key]
        exported = export(self._trace, arguments, self._frozen)
        model = _compiler.compile(exported.program, **{"opt_shape": exported.dimensions or None, **self._options})
        # An id is only a weight's name while it lives, and its model is of no use afterwards.
        compiled = self._compiled
        watchers = [weakref.ref(arguments[at], lambda _: compiled.pop(key, None)) for at in self._frozen]
        compiled[key] = _Compiled(Runner(model, self._trace, exported.inputs), stamps, watchers)
        return compiled[key]


def _stamp(weight: torch.Tensor) -> tuple[int, int]:
    """Changes when `weight` does, as far as PyTorch knows: it counts no writes to an inference tensor."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


def _refuse_graph_break(module: torch.fx.GraphModule) -> None:
    reason = getattr(module, "compile_subgraph_reason", None)
    if reason is not None and reason.graph_break:
        place = "".join(f" at {frame.filename}:{frame.lineno}" for frame in reason.user_stack[-1:])
        raise UnsupportedError(
            f"PyTorch breaks the graph{place} ({reason.reason.strip().splitlines()[0]}), and would run that part "
            "itself. Rewrite it, or give torch.compile options={'allow_graph_breaks': True}."
        )


def _placement(device: torch.device) -> dict[str, Any]:
    if device.type == "cpu":
        return {"target": "cpu"}
    try:
        target = _core.automatic_target(device.index) if device.type == "cuda" else "cpu"
    except Error as error:
        raise UnsupportedError(f"{error} Or in PyTorch, move the model and its inputs to the CPU.") from None
    if target != "cpu":
        return {"target": target, "device": device.index}
    raise UnsupportedError(f"Braze can't run on the device {device}. Use the CPU, or a GPU that `braze doctor` finds.")
