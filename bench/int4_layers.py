"""The int4 benchmark's weights, in the form that each contender takes."""

import math

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from timing import COLD_BYTES

GROUP = 128
MIDDLE = 8  # the code of 0


class Layers:
    """Independent layers of one shape, enough that the L2 cache has lost each before its turn comes again.

    The weights are normal, and rounded to the nearest code with a scale for each group.
    """

    def __init__(self, channels: int, depth: int, device: str = "cuda") -> None:
        self.channels, self.depth = channels, depth
        self.bytes_each = channels * depth // 2 + channels * depth // GROUP * 2
        self.count = max(2, math.ceil(COLD_BYTES / self.bytes_each))
        weights = 0.02 * torch.randn(self.count, channels, depth // GROUP, GROUP, device=device)
        self._scales = (weights.abs().amax(-1, keepdim=True) / (MIDDLE - 0.5)).half()
        self._codes = weights.div_(self._scales).round_().add_(MIDDLE).clamp_(0, 15).to(torch.uint8)

    def dequantized(self) -> list[torch.Tensor]:
        """In f16, [channels, depth]."""
        return list(((self._codes.half() - MIDDLE) * self._scales).flatten(2))

    def for_pytorch(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """The codes, and the scales and offsets, that torch._weight_int4pack_mm takes."""
        pairs = (self._codes[..., ::2] << 4 | self._codes[..., 1::2]).flatten(2)
        scales = torch.cat([self._scales, torch.zeros_like(self._scales)], -1).transpose(1, 2).bfloat16().contiguous()
        return [(torch._convert_weight_to_int4pack(pairs[i], 8), scales[i]) for i in range(self.count)]

    def as_onnx(self) -> onnx.ModelProto:
        """Layer i takes x{i} to y{i}. Layers with one input would be merged into one wide matmul."""
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(helper.make_graph([], "layers", [], []), opset_imports=opsets)
        graph = model.graph
        pairs = (self._codes[..., ::2] | self._codes[..., 1::2] << 4).cpu().numpy()
        scales = self._scales.squeeze(-1).cpu().numpy()
        for i in range(self.count):
            graph.input.append(helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT16, ["rows", self.depth]))
            graph.output.append(helper.make_tensor_value_info(f"y{i}", TensorProto.FLOAT16, ["rows", self.channels]))
            graph.initializer.append(numpy_helper.from_array(pairs[i], f"codes{i}"))
            graph.initializer.append(numpy_helper.from_array(scales[i], f"scales{i}"))
            node = helper.make_node(
                "MatMulNBits",
                [f"x{i}", f"codes{i}", f"scales{i}"],
                [f"y{i}"],
                domain="com.microsoft",
                N=self.channels,
                K=self.depth,
                bits=4,
                block_size=GROUP,
            )
            graph.node.append(node)
        return model
