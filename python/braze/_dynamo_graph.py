"""One of Dynamo's graphs: what each of its arguments is, and whether Braze may run it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from braze._core import UnsupportedError

Axis: TypeAlias = tuple[int, int]  # an argument's position, and one of its axes


class Graph:
    """Arguments are named by position. Each is a weight, an input, a size or a number."""

    def __init__(self, module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> None:
        self.module = module
        self.weights: list[int] = []  # parameters and buffers, which become constants
        self.inputs: list[int] = []
        self.open_axes: dict[Axis, Axis] = {}  # for each dynamic axis of an input, the first that has its size
        self.sizes: dict[int, Axis] = {}  # integers that are such an axis's size
        self.numbers: list[int] = []  # other integers and floats, which are compiled in
        results = module.graph.output_node().args[0]
        self.outputs = [_example(result) for result in results]

        placeholders = module.graph.find_nodes(op="placeholder")
        first_axis: dict[object, Axis] = {}
        for position, (node, value) in enumerate(zip(placeholders, example_inputs, strict=True)):
            if not isinstance(value, torch.Tensor) or _is_wrapped_float(node):
                self.numbers.append(position)
            elif isinstance(value, torch.nn.Parameter) or _is_buffer(node):
                self.weights.append(position)
            else:
                self.inputs.append(position)
                for axis, size in enumerate(_example(node).shape):
                    if (symbol := _symbol(size)) is not None:
                        self.open_axes[position, axis] = first_axis.setdefault(symbol, (position, axis))
        for position in list(self.numbers):
            if (symbol := _symbol(_example(placeholders[position]))) in first_axis:
                self.sizes[position] = first_axis[symbol]
                self.numbers.remove(position)

        examples = map(_example, module.graph.nodes)
        devices = {example.device for example in examples if isinstance(example, torch.Tensor)}
        self._accelerators = sorted(devices - {torch.device("cpu")}, key=str)
        self.device = self._accelerators[0] if self._accelerators else torch.device("cpu")

    def numbers_in(self, arguments: Sequence[Any]) -> dict[int, Any]:
        values = ((position, arguments[position]) for position in self.numbers)
        return {position: value.item() if isinstance(value, torch.Tensor) else value for position, value in values}

    def check(self, allow_graph_breaks: bool) -> None:
        if any(getattr(output, "requires_grad", False) for output in self.outputs):
            raise UnsupportedError(
                "an output needs gradients, and Braze only does inference. Call the model under torch.no_grad() or "
                "torch.inference_mode()."
            )
        if len(self._accelerators) > 1:
            names = " and ".join(map(str, self._accelerators))
            raise UnsupportedError(f"the model is on {names}, and Braze runs it on one device. Compile each part.")
        if torch.is_autocast_enabled(self.device.type):
            raise UnsupportedError(
                "Braze doesn't follow torch.autocast. Call the model outside it, and give torch.compile "
                "options={'precision': 'f16'} or 'bf16'."
            )
        self._check_operators()
        reason = getattr(self.module, "compile_subgraph_reason", None)
        if reason is not None and reason.graph_break and not allow_graph_breaks:
            place = "".join(f" at {frame.filename}:{frame.lineno}" for frame in reason.user_stack[-1:])
            raise UnsupportedError(
                f"PyTorch breaks the graph{place} ({reason.reason.strip().splitlines()[0]}), and would run that part "
                "itself. Rewrite it, or give torch.compile options={'allow_graph_breaks': True}."
            )

    def _check_operators(self) -> None:
        """What the exporter would take and get wrong, or refuse with no remedy."""
        placeholders = self.module.graph.find_nodes(op="placeholder")
        tensors = [_example(placeholders[position]) for position in self.inputs + self.weights]
        ports = [example for example in tensors + self.outputs if isinstance(example, torch.Tensor)]
        if any(port.is_complex() for port in ports):
            raise UnsupportedError(
                "an input, a weight or an output is complex, and Braze has no complex types. Pass it through "
                "torch.view_as_real."
            )
        called = {getattr(node.target, "__name__", node.target) for node in self.module.graph.nodes}
        if "as_strided" in called and not all(each.is_contiguous() and each.storage_offset() == 0 for each in tensors):
            raise UnsupportedError(
                "as_strided depends on where elements lie in memory, and Braze reads a dense copy of each input and "
                "weight. Pass copies from clone(memory_format=torch.contiguous_format)."
            )
        if "_transformer_encoder_layer_fwd" in called:
            raise UnsupportedError(
                "PyTorch runs nn.TransformerEncoderLayer as one operator, which it can't export. Call "
                "torch.backends.mha.set_fastpath_enabled(False) before the model."
            )


def _example(node: Any) -> Any:
    """A fake tensor or a symbolic number that stands for the node's value."""
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def _symbol(size: Any) -> object:
    return size.node.expr if isinstance(size, torch.SymInt) and size.node.expr.free_symbols else None


def _is_buffer(node: torch.fx.Node) -> bool:
    """Dynamo marks a tensor's address as static if it is a module's, or if the caller asks for that."""
    source = getattr(node.meta.get("grapharg"), "source", None)
    is_static = "_dynamo_static_input_type" in node.meta.get("tensor_dict", {})
    return is_static and source is not None and bool(source.guard_source.is_unspecialized_nn_module())


def _is_wrapped_float(node: torch.fx.Node) -> bool:
    """With dynamic shapes, Dynamo passes a float such as LayerNorm's epsilon in a tensor, and calls `item` on it."""
    is_wrapped = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
    return is_wrapped and all(user.target == "item" for user in node.users)
