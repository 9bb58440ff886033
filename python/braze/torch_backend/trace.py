"""One of Dynamo's graphs as a Program: what each of its arguments is, and how each of its outputs comes about."""

import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import TracingContext

from braze._core import Error, UnsupportedError
from braze.torch_backend.program import Slot, Source, Type, Value, leaves, refusal
from braze.torch_backend.recorder import Recorder
from braze.torch_backend.scalars import Expression, Symbolic

# They teach PyTorch their condition, which would then fold away the assertion that follows them.
_CHECKS = {torch._check, torch._check_index, torch._check_value}


@dataclass(frozen=True)
class Computed:
    """An output of the compiled model."""

    name: str
    device: torch.device
    order: tuple[int, ...] | None = None  # of its axes in memory, if views rely on another than the usual


@dataclass(frozen=True)
class Argument:
    position: int


@dataclass(frozen=True)
class View:
    """Taken by PyTorch after the run, so that outputs share memory with inputs and each other as eager ones do."""

    op: Any
    parent: "Output"
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Number:
    value: Any  # maybe symbolic, in the sizes and the numbers


Output = Computed | Argument | View | Number


class Trace:
    """Arguments are named by position. Each is a tensor, a tensor's size, or a number that is compiled in."""

    def __init__(self, module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> None:
        examples = [_example(result) for result in module.graph.output_node().args[0]]
        if any(getattr(example, "requires_grad", False) for example in examples):
            raise UnsupportedError(
                "an output needs gradients, and Braze only does inference. Call the model under torch.no_grad() or "
                "torch.inference_mode()."
            )
        self.device = _device_of(module)
        self.sizes: dict[Expression, tuple[int, int]] = {}  # for each symbol, a tensor and an axis that has it
        self.numbers: dict[Expression, int] = {}
        self.inputs: dict[int, Value] = {}  # every tensor
        self.weights: list[int] = []  # the tensors that are parameters or buffers
        self.results: dict[str, Value] = {}  # what the compiled model gives
        self.outputs: list[Output] = []
        self.assertions: dict[str, str] = {}  # a message for each result that must be true

        recorder, had_gradients = Recorder(), torch.is_grad_enabled()
        fake_mode = TracingContext.get().fake_mode
        self.shape_env = fake_mode.shape_env
        try:
            with (
                torch.set_grad_enabled(had_gradients),
                torch._C._AutoDispatchBelowAutograd(),  # or else it would decompose attention
                enable_python_dispatcher(),
                self.shape_env.ignore_fresh_unbacked_symbols(),
                fake_mode,
            ):
                fakes = self._bind_arguments(recorder, module, example_inputs)
                with recorder:
                    results = _Interpreter(module, recorder).run(*fakes)
                    self._bind_outputs(recorder, results, examples)
                # A graph may switch gradients off for good.
                self.grad_mode = None if torch.is_grad_enabled() == had_gradients else not had_gradients
        except Error:
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            reason = f"Braze can't trace it ({cause}). Rewrite that part, or compile only the modules around it."
            raise refusal(recorder.program.source, reason) from error

        self.nodes = recorder.program.needed_by(self.results.values())
        self.strided_inputs = recorder.strided_inputs
        self._drop_unused_arguments()

    def numbers_in(self, arguments: Sequence[Any]) -> dict[Expression, Any]:
        values = ((symbol, arguments[position]) for symbol, position in self.numbers.items())
        return {symbol: value.item() if isinstance(value, Tensor) else value for symbol, value in values}

    def sizes_in(self, arguments: Sequence[Any]) -> dict[Expression, int]:
        return {symbol: arguments[position].shape[axis] for symbol, (position, axis) in self.sizes.items()}

    def _bind_arguments(self, recorder: Recorder, module: torch.fx.GraphModule, values: Sequence[Any]) -> list[Any]:
        context, fakes, numbers = TracingContext.get(), [], []
        for position, (node, value) in enumerate(zip(module.graph.find_nodes(op="placeholder"), values, strict=True)):
            origin = node.meta["grapharg"].source
            if isinstance(value, Tensor):
                symbolic = context.tensor_to_context.get(value)
                value = context.fake_mode.from_tensor(value, symbolic_context=symbolic, source=origin)  # noqa: PLW2901
            fakes.append(value)
            if not isinstance(value, Tensor) or _is_wrapped_float(node):
                numbers.append((position, value.item() if isinstance(value, Tensor) else value))
                continue
            recorder.program.source = Source(_path(origin.name) or node.name)
            self.inputs[position] = recorder.program.add("input", {"position": position, "fake": value}, Type.of(value))
            recorder.bind(value, self.inputs[position])
            if isinstance(values[position], torch.nn.Parameter) or _is_buffer(node):
                self.weights.append(position)
            for axis, size in enumerate(value.shape):
                if (symbol := _symbol(size)) is not None and symbol not in self.sizes:
                    self.sizes[symbol], recorder.sizes[symbol] = (position, axis), size
        for position, number in numbers:
            if (symbol := _symbol(number)) is not None and symbol not in self.sizes:
                self.numbers[symbol], recorder.numbers[symbol] = position, number
        return fakes

    def _bind_outputs(self, recorder: Recorder, results: Sequence[Any], examples: Sequence[Any]) -> None:
        def computed(tensor: Tensor, value: Value, order: tuple[int, ...] | None = None) -> Computed:
            name = f"output_{len(self.results)}"
            self.results[name] = value
            return Computed(name, tensor.device, order)

        def shared(slot: Slot) -> Output:
            if slot.parent is not None and slot.view is not None:
                packet, overload = slot.view.op.split(".")
                arguments = {name: value for name, value in slot.view.arguments.items() if name != "self"}
                return View(getattr(getattr(torch.ops.aten, packet), overload), shared(slot.parent), arguments)
            if slot not in roots:
                is_input = recorder.is_input(slot)
                roots[slot] = (
                    Argument(slot.value.node.arguments["position"])
                    if is_input
                    else computed(slot.fake, slot.value, _memory_order(slot.fake))
                )
            return roots[slot]

        roots: dict[Slot, Output] = {}
        users = collections.Counter(recorder.slot(each).root for each in results if isinstance(each, Tensor))
        for result, example in zip(results, examples, strict=True):
            if isinstance(result, Tensor):
                if result.dtype != example.dtype or result.dim() != example.dim():
                    raise UnsupportedError(f"an output is traced as {result}, where PyTorch has {example}.")
                slot = recorder.slot(result)
                is_shared = (users[slot.root] > 1 or recorder.is_input(slot.root)) and not _depends_on_data(slot)
                self.outputs.append(shared(slot) if is_shared else computed(result, recorder.read(result)))
            elif isinstance(result, Symbolic) and not _symbols(result) <= {*self.sizes, *self.numbers}:
                tensor = recorder.as_tensor(result)
                item = View(torch.ops.aten.item.default, computed(tensor, recorder.read(tensor)), {})
                self.outputs.append(item)
            else:
                self.outputs.append(Number(result))
        for message, holds in recorder.assertions.items():
            self.assertions[computed(holds, recorder.read(holds)).name] = message

    def _drop_unused_arguments(self) -> None:
        """A number that nothing reads, or that Dynamo has since made a constant, needn't be read on each call."""
        read = [[*node.arguments.values(), *(each.shape for each in node.results)] for node in self.nodes]
        for output in self.outputs:
            while isinstance(output, View):
                read.append([*output.arguments.values()])
                output = output.parent  # noqa: PLW2901
            read.append([output.value] if isinstance(output, Number) else [])
        symbols = set().union(*map(_symbols, leaves(read)))
        self.numbers = {symbol: position for symbol, position in self.numbers.items() if symbol in symbols}
        self.sizes = {symbol: place for symbol, place in self.sizes.items() if symbol in symbols}
        inputs = {node.arguments["position"] for node in self.nodes if node.op == "input"}
        self.weights = [position for position in self.weights if position in inputs]


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: torch.fx.GraphModule, recorder: Recorder) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._recorder = recorder

    def run_node(self, node: torch.fx.Node) -> Any:
        modules = list(node.meta.get("nn_module_stack", {}).values())
        self._recorder.program.source = Source(node.name, _path(modules[-1][0]) if modules else "")
        if node.op == "call_function" and node.target in _CHECKS:
            self._recorder.require("a torch._check has failed", self.fetch_args_kwargs_from_env(node)[0][0])
        result = super().run_node(node)
        if node.op == "get_attr" and isinstance(result, Tensor):
            return torch.ops.aten.lift_fresh(result)
        return result


def _example(node: Any) -> Any:
    """A fake tensor or a symbolic number that stands for the node's value."""
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def _device_of(module: torch.fx.GraphModule) -> torch.device:
    devices = {example.device for example in map(_example, module.graph.nodes) if isinstance(example, Tensor)}
    accelerators = sorted(devices - {torch.device("cpu")}, key=str)
    if len(accelerators) > 1:
        names = " and ".join(map(str, accelerators))
        raise UnsupportedError(f"the model is on {names}, and Braze runs it on one device. Compile each part.")
    return accelerators[0] if accelerators else torch.device("cpu")


def _symbols(number: Any) -> set[Expression]:
    return set(number.node.expr.free_symbols) if isinstance(number, Symbolic) else set()


def _symbol(number: Any) -> Expression | None:
    return number.node.expr if isinstance(number, Symbolic) and number.node.expr.is_Symbol else None


def _depends_on_data(slot: Slot) -> bool:
    if slot.parent is None or slot.view is None:
        return False
    arguments = [value for name, value in slot.view.arguments.items() if name != "self"]
    return any(isinstance(leaf, Value) for leaf in leaves(arguments)) or _depends_on_data(slot.parent)


def _memory_order(tensor: Tensor) -> tuple[int, ...] | None:
    return None if tensor.is_contiguous() else tuple(tensor.dim_order())


def _path(expression: str) -> str:
    """L['self']._modules['layers']._modules['0'].mlp is layers.0.mlp."""
    words = re.findall(r"\w+", expression)
    return ".".join(word for word in words if word not in ("L", "G", "self", "_modules", "_parameters", "_buffers"))


def _is_buffer(node: torch.fx.Node) -> bool:
    """Dynamo marks a tensor's address as static if it is a module's, or if the caller asks for that."""
    is_static = "_dynamo_static_input_type" in node.meta.get("tensor_dict", {})
    return is_static and bool(node.meta["grapharg"].source.guard_source.is_unspecialized_nn_module())


def _is_wrapped_float(node: torch.fx.Node) -> bool:
    """With dynamic shapes, Dynamo passes a float such as LayerNorm's epsilon in a tensor, and calls `item` on it."""
    return bool(node.meta["grapharg"].pass_arg_as_tensor) and all(user.target == "item" for user in node.users)
