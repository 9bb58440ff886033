"""A functional graph of ATen operators, and the tensors that stand for its values while it is traced."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from braze._core import UnsupportedError


@dataclass(frozen=True, eq=False)
class Type:
    dtype: torch.dtype
    shape: tuple[Any, ...]  # ints and SymInts

    @staticmethod
    def of(tensor: torch.Tensor) -> "Type":
        return Type(tensor.dtype, tuple(tensor.shape))


@dataclass(frozen=True)
class Source:
    """A line of the user's model."""

    name: str
    scope: str = ""  # its module's path


@dataclass(eq=False)
class Node:
    op: str  # an overload such as "add.Tensor", "input" or "constant"
    arguments: dict[str, Any]  # by the schema's names, with a Value for each tensor
    results: list[Type]
    source: Source
    refusal: str | None = None  # why Braze can't run it, which matters only if a result is used


@dataclass(frozen=True)
class Value:
    node: Node
    index: int = 0

    @property
    def type(self) -> Type:
        return self.node.results[self.index]


def leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list | tuple):
        for item in argument:
            yield from leaves(item)
    else:
        yield argument


@dataclass(eq=False)
class Slot:
    """What a tensor holds now. A view's value is that of the time when its root had been written `version` times."""

    fake: torch.Tensor
    value: Value
    parent: "Slot | None" = None
    view: Node | None = None  # how it was first taken from its parent
    version: int = 0
    root: "Slot" = field(init=False)

    def __post_init__(self) -> None:
        self.root = self if self.parent is None else self.parent.root
        self.version = self.root.version


_RESHAPES = {"alias", "detach", "squeeze", "unsqueeze", "view"}


class Program:
    """Writes in place become new values: a write to a view is scattered back to its root, and views are taken anew."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.source = Source("")  # of the nodes that are added next

    def add(self, op: str, arguments: dict[str, Any], *results: Type, refusal: str | None = None) -> Value:
        self.nodes.append(Node(op, arguments, list(results), self.source, refusal))
        return Value(self.nodes[-1])

    def read(self, slot: Slot) -> Value:
        if slot.parent is not None and slot.view is not None and slot.version != slot.root.version:
            slot.value = self.add(slot.view.op, slot.view.arguments | {"self": self.read(slot.parent)}, slot.value.type)
            slot.version = slot.root.version
        return slot.value

    def write(self, slot: Slot, value: Value) -> None:
        if slot.parent is not None and slot.view is not None:
            self.write(slot.parent, self._scattered(slot.view, self.read(slot.parent), value))
            slot.version = slot.root.version
        else:
            slot.version += 1
        slot.value = value

    def _scattered(self, view: Node, whole: Value, part: Value) -> Value:
        """`whole`, with `part` in the place of its `view`."""
        kind, arguments = view.op.partition(".")[0], view.arguments
        if kind in _RESHAPES:
            return self.add("view.default", {"self": part}, whole.type)
        if kind == "permute":
            order = [axis % len(part.type.shape) for axis in arguments["dims"]]
            inverse = [order.index(axis) for axis in range(len(order))]
            return self.add("permute.default", {"self": part, "dims": inverse}, whole.type)
        if kind == "select":
            shape = list(whole.type.shape)
            shape[arguments["dim"]] = 1
            part = self.add("view.default", {"self": part}, Type(part.type.dtype, tuple(shape)))
            kind, arguments = "slice", {"dim": arguments["dim"], "start": arguments["index"], "step": 1}
        if kind == "slice":
            return self.add("slice_scatter.default", arguments | {"self": whole, "src": part}, whole.type)
        # Any other view is written through the offsets that it reads.
        count = torch.Size(whole.type.shape).numel()
        offsets = self.add("arange.start_step", {"start": 0, "step": 1}, Type(torch.int64, (count,)))
        offsets = self.add("view.default", {"self": offsets}, Type(torch.int64, whole.type.shape))
        offsets = self.add(view.op, arguments | {"self": offsets}, Type(torch.int64, part.type.shape))
        flat = self.add("view.default", {"self": whole}, Type(whole.type.dtype, (count,)))
        flat = self.add("index_put.default", {"self": flat, "indices": [offsets], "values": part}, flat.type)
        return self.add("view.default", {"self": flat}, whole.type)

    def needed_by(self, values: Iterable[Value]) -> list[Node]:
        """In order. Fails on the first that Braze can't run."""
        needed = {value.node for value in values}
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(leaf.node for leaf in leaves([*node.arguments.values()]) if isinstance(leaf, Value))
        nodes = [node for node in self.nodes if node in needed]
        for node in nodes:
            if node.refusal:
                raise refusal(node.source, node.refusal)
        return nodes


def refusal(source: Source, reason: str) -> UnsupportedError:
    return UnsupportedError(f"node {source.name!r}{f' of {source.scope}' if source.scope else ''}: {reason}")
