"""Random quantized weights: as operands of a model's matmul, and as the float64 values that they stand for."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Format:
    bits: int = 4
    group: int | None = 128  # None is the whole channel
    zeros: str = "none"  # or "whole", or "fractional"
    act_order: bool = False

    def __str__(self):
        order = "-act_order" if self.act_order else ""
        return f"int{self.bits}-g{self.group or 'channel'}-{self.zeros}_zeros{order}"


class QuantizedWeight:
    """[channels, depth], with any code, scales of either sign, and a channel of zeros. It keeps an input's variance."""

    def __init__(self, form, channels, depth, dtype, random):
        self.form, self.channels, self.depth = form, channels, depth
        levels, size = 1 << form.bits, form.group or depth
        per_group = (channels, -(-depth // size))
        self.codes = random.integers(0, levels, (channels, per_group[1] * size), np.uint8)
        scales = random.uniform(0.5, 1.5, per_group) * random.choice([-3, 3], per_group) / (levels * np.sqrt(depth))
        scales[channels // 2] = 0
        self.scales = scales.astype(dtype)
        self.zeros = {
            "none": np.full(per_group, levels // 2, np.uint8),
            "whole": random.integers(0, levels, per_group, np.uint8),
            "fractional": random.uniform(0, levels - 1, per_group).astype(dtype),
        }[form.zeros]
        self.groups = (random.permutation(depth) if form.act_order else np.arange(depth)).astype(np.int32) // size

    def dequantized(self, channels=slice(None)):
        zeros, scales = (each[channels].astype(np.float64)[:, self.groups] for each in (self.zeros, self.scales))
        return (self.codes[channels, : self.depth] - zeros) * scales

    def multiply(self, sketch, x):
        """Adds x times the weight's transpose to the sketch. MatMulNBits has no form for a scale a channel."""
        return self._in_matmul_n_bits(sketch, x) if self.form.group else self._in_dequantize_linear(sketch, x)

    def _in_matmul_n_bits(self, sketch, x):
        form = self.form
        codes = packed(self.codes.reshape(self.channels, -1, form.group), form.bits)
        zeros = packed(self.zeros, form.bits) if form.zeros == "whole" else None if form.zeros == "none" else self.zeros
        groups = self.groups if form.act_order else None
        sizes = {"N": self.channels, "K": self.depth, "bits": form.bits, "block_size": form.group}
        return sketch.step("MatMulNBits", x, codes, self.scales, zeros, groups, domain="com.microsoft", **sizes)

    def _in_dequantize_linear(self, sketch, x):
        assert self.form.zeros != "fractional" and not self.form.act_order
        unsigned, signed = (ml_dtypes.uint4, ml_dtypes.int4) if self.form.bits == 4 else (np.uint8, np.int8)
        if self.form.zeros == "none":
            codes, zeros = (self.codes.astype(np.int16) - self.zeros).astype(signed), None
        else:
            codes, zeros = self.codes.astype(unsigned), self.zeros.ravel().astype(unsigned)
        return sketch.step("MatMul", x, sketch.step("DequantizeLinear", codes.T, self.scales.ravel(), zeros, axis=1))


def packed(codes, bits):
    """In bytes. Each row starts on one, low nibbles first."""
    if bits == 8:
        return codes.astype(np.uint8)
    even = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
    return (even[..., ::2] | even[..., 1::2] << 4).astype(np.uint8)
