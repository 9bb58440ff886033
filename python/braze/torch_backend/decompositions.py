"""How the operators that Braze lacks become ones that it has, and the checks that eager PyTorch makes on data.

PyTorch's own decompositions do most of it. Those here stand in where it has none, or one that drops a check or ends in
a primitive. Each may give NotImplemented.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

aten, prims = torch.ops.aten, torch.ops.prims


def _split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    starts = itertools.accumulate(sizes, initial=0)
    return [aten.slice(x, dim, start, end) for start, end in itertools.pairwise(starts)]


def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


def _assign_by_mask(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Any:
    """x[mask] = number, whose shapes don't depend on data."""
    *whole_axes, mask = indices
    if mask is None or mask.dtype != torch.bool or any(index is not None for index in whole_axes):
        return NotImplemented
    trailing = x.dim() - len(whole_axes) - mask.dim()
    if values.dim() > trailing and values.numel() != 1:
        return NotImplemented
    values = values.reshape(()) if values.dim() > trailing else values
    return torch.where(mask.reshape(*mask.shape, *[1] * trailing), x + values if accumulate else values, x)


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    rows = x if x.dim() else x[None]
    filling = value if isinstance(value, Tensor) else x.new_full((), value)
    return aten.index_put(rows, [*[None] * (dim % rows.dim()), index], filling.to(x.dtype)).reshape(x.shape)


def _batch_norm(x: Tensor, gain: Any, bias: Any, mean: Tensor, variance: Tensor, training: bool, *rest: float) -> Any:
    """PyTorch's own hides that training writes to the running statistics."""
    results = aten._native_batch_norm_legit_functional(x, gain, bias, mean, variance, training, *rest)
    if training:
        mean.copy_(results[3])
        variance.copy_(results[4])
    return results[:3]


def _addbmm(x: Tensor, left: Tensor, right: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(x, left.transpose(0, 1).flatten(1), right.flatten(0, 1), **factors)


def _bilinear(left: Tensor, right: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    wide = torch.promote_types(left.dtype, torch.float32) if left.is_floating_point() else left.dtype
    pairs = (left[..., :, None].to(wide) * right[..., None, :]).flatten(-2)
    products = torch.nn.functional.linear(pairs, weight.flatten(1).to(wide))
    return (products if bias is None else products + bias).to(left.dtype)


def _diagonal_scatter(x: Tensor, source: Tensor, *place: int) -> Tensor:
    result = x.clone()
    result.diagonal(*place).copy_(source)
    return result


def _one_hot(x: Tensor, classes: int = -1) -> Any:
    return NotImplemented if classes == -1 else (x[..., None] == torch.arange(classes, device=x.device)).long()


def _broadcast_in_dim(x: Tensor, shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    for axis in range(len(shape)):
        if axis not in axes:
            x = x.unsqueeze(axis)
    return x.expand(shape)


def _iota(length: int, *, start: int, step: int, dtype: torch.dtype, device: torch.device, **_: Any) -> Tensor:
    return torch.arange(start, start + length * step, step, dtype=dtype, device=device)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._native_batch_norm_legit.default: _batch_norm,
    aten.addbmm.default: _addbmm,
    aten.bilinear.default: _bilinear,
    aten.diagonal_scatter.default: _diagonal_scatter,
    aten.index_fill.int_Scalar: _index_fill,
    aten.index_fill.int_Tensor: _index_fill,
    aten.index_put.default: _assign_by_mask,
    aten.one_hot.default: _one_hot,
    aten.split_with_sizes.default: _split_with_sizes,
    aten.unbind.int: _unbind,
    prims.broadcast_in_dim.default: _broadcast_in_dim,
    prims.convert_element_type.default: Tensor.to,
    prims.div.default: lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    prims.fmax.default: lambda a, b: torch.where((a > b) | b.isnan(), a, b),
    prims.fmin.default: lambda a, b: torch.where((a < b) | b.isnan(), a, b),
    prims.iota.default: _iota,
    prims.mul.default: torch.mul,
    prims.round.default: torch.round,
    prims.view_of.default: aten.alias,
}

_INDEXED_ALONG_DIM = {aten.gather, aten.index_copy, aten.index_select, aten.scatter}
_DIVISIONS = {aten.div, aten.floor_divide, aten.fmod, aten.remainder}


def conditions(op: Any, arguments: dict[str, Any]) -> Iterator[tuple[str, Tensor]]:
    """What must be true everywhere for eager PyTorch not to raise, each with its message."""
    within = functools.partial(_within, "an index is out of range")
    family, x = op.overloadpacket, arguments.get("self")
    if family is aten.embedding:
        yield within(arguments["indices"], 0, arguments["weight"].shape[0])
    elif family is aten.one_hot and arguments["num_classes"] != -1:
        yield within(x, 0, arguments["num_classes"])
    elif family in _INDEXED_ALONG_DIM and isinstance(x, Tensor):
        yield within(arguments["index"], 0, x.shape[arguments["dim"]] if x.dim() else 1)
    elif family in (aten.index, aten.index_put) and isinstance(x, Tensor):
        for index, size in zip(arguments["indices"], x.shape, strict=False):
            if index is not None and index.dtype in (torch.bool, torch.uint8):
                return
            if index is not None:
                yield within(index, -size, size)
    elif family in _DIVISIONS and arguments.get("rounding_mode", "floor") is not None:
        other = arguments["other"]
        is_whole = not torch.result_type(x, other).is_floating_point
        is_rounded = family is not aten.div or "rounding_mode" in arguments
        if is_whole and is_rounded and (isinstance(other, Tensor) or other == 0):
            divisor = torch.as_tensor(other)
            if divisor.is_cpu:  # on a GPU, eager PyTorch doesn't look either
                yield "ZeroDivisionError", torch.broadcast_tensors(divisor != 0, torch.as_tensor(x))[0]


def _within(message: str, index: Any, lowest: int, size: int) -> tuple[str, Tensor]:
    return message, (index.long() >= lowest) & (index.long() < size)
