"""Records the ATen operators that PyTorch dispatches on fake tensors, decomposing those that Braze doesn't have."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from braze import _core
from braze.torch_backend import scalars
from braze.torch_backend.decompositions import DECOMPOSITIONS, conditions
from braze.torch_backend.program import Program, Slot, Type, Value, leaves, refusal
from braze.torch_backend.scalars import Expression, Symbolic

aten = torch.ops.aten

_LOWERED = {getattr(getattr(aten, name.split(".")[0]), name.split(".")[1]) for name in _core.aten_operators()}
_COMPARISONS = {aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge}
_WITHOUT_EFFECT = {aten._assert_tensor_metadata, aten.sym_constrain_range, aten.sym_constrain_range_for_size}
_REMEDIES = {
    aten._native_multi_head_attention: "Call torch.backends.mha.set_fastpath_enabled(False) before the model.",
    aten._transformer_encoder_layer_fwd: "Call torch.backends.mha.set_fastpath_enabled(False) before the model.",
}
# The result's type says all that these do.
_IMPLIED = (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Generator)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.program = Program()
        self.sizes: dict[Expression, Any] = {}  # the SymInt of each symbol that is an input's extent
        self.numbers: dict[Expression, Any] = {}  # and of each that is a Python number
        self.assertions: dict[str, Tensor] = {}  # for each message, a bool that must be true
        self.strided_inputs: set[int] = set()  # positions of those whose memory as_strided reads
        self._items: dict[Expression, Tensor] = {}  # the tensor behind each symbol that `item` gave
        self._slots: dict[int, tuple[Tensor, Slot]] = {}  # by id, which holding the tensor keeps unique
        self._stack: list[Any] = []  # the operators being decomposed

    def bind(self, tensor: Tensor, value: Value, parent: Slot | None = None) -> None:
        self._slots[id(tensor)] = tensor, Slot(tensor, value, parent, None if parent is None else value.node)

    def slot(self, tensor: Tensor) -> Slot:
        if id(tensor) not in self._slots and not isinstance(tensor, FakeTensor):
            self.bind(tensor, self.program.add("constant", {"data": tensor}, Type.of(tensor)))
        return self._slots[id(tensor)][1]

    def is_input(self, slot: Slot) -> bool:
        """Whether it is the caller's own tensor, and no copy or view of it."""
        return slot.value.node.op == "input" and slot.fake is slot.value.node.arguments["fake"]

    def read(self, tensor: Tensor) -> Value:
        return self.program.read(self.slot(tensor))

    def require(self, message: str, condition: Any) -> None:
        """`condition` is a tensor, a SymBool or a bool."""
        if condition is True:
            return
        holds = condition if isinstance(condition, Tensor) else self.as_tensor(condition)
        holds = holds.bool().all()
        self.assertions[message] = holds & self.assertions[message] if message in self.assertions else holds

    def as_tensor(self, number: Any) -> Tensor:
        if not isinstance(number, Symbolic):
            return _scalar_tensor(number)
        known, expression = self.sizes | self.numbers, number.node.expr
        if not expression.free_symbols <= {*known, *self._items}:
            raise refusal(self.program.source, DATA_SHAPE_REFUSAL)
        tensors = {s: _scalar_tensor(known[s]) if s in known else self._items[s] for s in expression.free_symbols}
        return scalars.as_tensor(expression, tensors)

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op.overloadpacket in _WITHOUT_EFFECT:  # such as asking for the device
            return op(*args, **kwargs)
        arguments = _by_name(op, args, kwargs)
        with self._inside(op):
            if op.overloadpacket in (aten._assert_async, aten._assert_scalar):
                return self.require(arguments.get("assert_msg", "an assertion has failed"), arguments["self"])
            for message, condition in conditions(op, arguments):
                self.require(message, condition)
        if op is aten._local_scalar_dense.default:
            return self._item(args[0])
        if op is aten.lift_fresh.default:
            return self._bind_copies(op(*args), [self.read(args[0])])
        if op in DECOMPOSITIONS and (result := self._decomposed(op, DECOMPOSITIONS[op], args, kwargs)) is not None:
            return result
        if op in _LOWERED:
            return self._record(op, op(*args, **kwargs), arguments)
        # Eager PyTorch runs these as other operators too, so aliases and strides come out as they do there.
        if op._can_decompose():
            with self._inside(op):
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if op._schema.is_mutable:
            return self._mutate(op, args, kwargs)
        theirs = None if op in self._stack else decomposition_table.get(op)
        if theirs is not None and (result := self._decomposed(op, theirs, args, kwargs)) is not None:
            return result
        return self._refuse(op, op(*args, **kwargs))

    @contextlib.contextmanager
    def _inside(self, op: Any) -> Iterator[None]:
        """Operators that are called in this context are recorded."""
        self._stack.append(op)
        try:
            with self:
                yield
        finally:
            self._stack.pop()

    def _record(self, op: Any, result: Any, arguments: dict[str, Any]) -> Any:
        parent = self.slot(arguments["self"]) if op.is_view else None
        if op.overloadpacket in _COMPARISONS:
            common = torch.result_type(arguments["self"], arguments["other"])
            arguments["common_dtype"] = Type(common, ())
        converted = {name: self._argument(op, argument) for name, argument in arguments.items()}
        if op is aten.as_strided.default and parent is not None:
            parent = self._memory_of(parent.root)
            converted |= {"self": self.program.read(parent), "storage_offset": result.storage_offset()}
        tensors = list(leaves(result))
        node = self.program.add(op.__name__, converted, *map(Type.of, tensors)).node
        for index, tensor in enumerate(tensors):
            self.bind(tensor, Value(node, index), parent)
        return result

    def _argument(self, op: Any, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._argument(op, item) for item in argument]
        if isinstance(argument, Symbolic):
            expression = argument.node.expr
            is_known = all(symbol in self.numbers for symbol in expression.free_symbols)
            if not is_known and not scalars.is_dim(expression, self.sizes, self.numbers):
                with self._inside(op):
                    argument = self.as_tensor(argument)
        if isinstance(argument, Tensor):
            return self.read(argument)
        return None if isinstance(argument, _IMPLIED) else argument

    def _memory_of(self, root: Slot) -> Slot:
        if not root.fake.is_contiguous() or root.fake.storage_offset() != 0:
            raise refusal(self.program.source, STRIDED_REFUSAL)
        if self.is_input(root):
            self.strided_inputs.add(root.value.node.arguments["position"])
        return root

    def _decomposed(self, op: Any, decomposition: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        """None if it doesn't apply."""
        with self._inside(op):
            parts = decomposition(*args, **kwargs)
        if parts is NotImplemented:
            return None
        if op.is_view:
            return parts
        # The operator's own results go on, since later views rely on their strides.
        result = op(*args, **kwargs)
        values = []
        for part, tensor in zip(leaves(parts), leaves(result), strict=True):
            value = None if part is None else self.read(part)
            if value is not None and (part.dtype != tensor.dtype or part.shape != tensor.shape):
                reason = f"PyTorch's decomposition of {op} gives another type or shape than the operator does."
                value = self.program.add(op.__name__, {}, Type.of(tensor), refusal=reason)
            values.append(value)
        return self._bind_copies(result, values)

    def _bind_copies(self, result: Any, values: Sequence[Value | None]) -> Any:
        for tensor, value in zip(leaves(result), values, strict=True):
            if value is not None:
                self.bind(tensor, value)
        return result

    def _item(self, tensor: Tensor) -> Any:
        number = aten._local_scalar_dense(tensor)
        for symbol in number.node.expr.free_symbols if isinstance(number, Symbolic) else ():
            if symbol not in self.numbers and symbol not in self._items:
                with self._inside(aten._local_scalar_dense.default):
                    wide = torch.float64 if tensor.is_floating_point() else torch.int64
                    self._items[symbol] = tensor.reshape(()).to(wide, copy=True)
        return number

    def _mutate(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """`x.add_(y)` and `torch.add(x, y, out=z)` compute what `x.add(y)` does."""
        name = op.overloadpacket.__name__
        outs = [argument.name for argument in op._schema.arguments if argument.is_out]
        functional = getattr(aten, name.removesuffix("_"), None)
        if op.namespace != "aten" or functional is None or name.endswith("_") == bool(outs):
            raise refusal(self.program.source, self._reason(op))
        targets = [kwargs[out] for out in outs] or list(leaves(args[0]))
        if torch.Tag.inplace_view in op.tags:
            return self._change_view(op, functional, args, kwargs)

        with self._inside(op):
            results = list(leaves(functional(*args, **{key: kwargs[key] for key in kwargs if key not in outs})))
            if any(result.shape != target.shape for result, target in zip(results, targets, strict=True)):
                raise refusal(self.program.source, f"{op} resizes its `out`. Use its result instead.")
            # With `out`, reductions and factories compute in its type, where the result alone would have another.
            if outs and any(result.dtype != target.dtype for result, target in zip(results, targets, strict=True)):
                raise refusal(self.program.source, f"{op} has an `out` of another type. Use its result instead.")
            values = [self.read(result.to(target.dtype)) for result, target in zip(results, targets, strict=True)]
        for target, value in zip(targets, values, strict=True):
            self._refuse_input(self.slot(target).root)
            self.program.write(self.slot(target), value)
        return op(*args, **kwargs)

    def _change_view(self, op: Any, functional: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        """`x.squeeze_()` makes the tensor a view of what it was."""
        tensor, before = args[0], self.slot(args[0])
        self._refuse_input(before)
        with self._inside(op):
            after = self.slot(functional(*args, **kwargs))
        if after.root is not before.root:
            raise refusal(self.program.source, self._reason(op))
        before.fake = tensor.detach()
        self._slots[id(tensor)] = tensor, after
        return op(*args, **kwargs)

    def _refuse_input(self, slot: Slot) -> None:
        if self.is_input(slot):
            raise refusal(
                self.program.source,
                f"the model changes an input or a buffer in place ({slot.value.node.source.name}), and Braze only "
                "computes outputs. Return the new value instead, and call model.eval() if you haven't.",
            )

    def _refuse(self, op: Any, result: Any) -> Any:
        """An operator that only computes tensors is no obstacle until one of them is used."""
        tensors = [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]
        if not tensors or op.is_view:
            if op.overloadpacket.__name__.startswith(("sym_", "is_")):
                return result
            raise refusal(self.program.source, self._reason(op))
        node = self.program.add(op.__name__, {}, *map(Type.of, tensors), refusal=self._reason(op)).node
        for index, tensor in enumerate(tensors):
            self.bind(tensor, Value(node, index))
        return result

    def _reason(self, op: Any) -> str:
        ops = [*self._stack, op]
        if any(torch.Tag.nondeterministic_seeded in each.tags for each in ops):
            return f"{ops[0]} draws random numbers, and Braze doesn't. Call model.eval(), or pass them as an input."
        needs = "" if len(ops) == 1 else f", which {ops[0]} needs,"
        remedy = _REMEDIES.get(op.overloadpacket, "Rewrite that part, or compile only the modules around it.")
        return f"the operator {op}{needs} is not supported. {remedy}"


DATA_SHAPE_REFUSAL = "a shape depends on data. Use torch.where, or pad to a fixed size."
STRIDED_REFUSAL = (
    "as_strided depends on where elements lie in memory, and Braze keeps tensors dense. Give it a copy from "
    "clone(memory_format=torch.contiguous_format)."
)


def _by_name(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    parameters = op._schema.arguments
    defaults = {each.name: each.default_value for each in parameters[len(args) :]}
    return {each.name: value for each, value in zip(parameters, args, strict=False)} | defaults | kwargs


def _scalar_tensor(number: Any) -> Tensor:
    is_bool, is_int = isinstance(number, bool | torch.SymBool), isinstance(number, int | torch.SymInt)
    return aten.scalar_tensor(number, dtype=torch.bool if is_bool else torch.int64 if is_int else torch.float64)
