"""Quantized weights too large for the workspace that cuBLASLt reads them from."""

import numpy as np
import pytest

from bounded import Bounded
from onnx_sketch import Sketch
from plans import launches
from quantized import Format, QuantizedWeight


@pytest.mark.kernels
def test_each_slice_reaches_its_own_columns(gpu):
    form, channels = Format(4, 64, "whole"), 8392
    rows, depth, random = 17, 8136, np.random.default_rng(0)
    weight, sketch = QuantizedWeight(form, channels, depth, np.float16, random), Sketch()
    x, skip, bias = (
        random.standard_normal(shape).astype(np.float16) for shape in [(rows, depth), (rows, channels), channels]
    )
    y = sketch.step("Add", weight.multiply(sketch, sketch.input("x", x.shape, np.float16)), bias)
    y = sketch.show("Add", y, sketch.input("skip", skip.shape, np.float16))
    model = sketch.compile(gpu, backends=["cublaslt"])
    assert [launch["backend"] for launch in launches(model)] == ["native", "cublaslt"] * 2

    some = slice(None, None, -13)  # at least one of every strip
    product = Bounded.product(x.astype(np.float64), weight.dequantized(some), np.float16, roundings=1)
    got = model.run({"x": x, "skip": skip})[y][:, some]
    assert (product + bias[some] + skip[:, some]).flaw_in(got.astype(np.float64)) is None
