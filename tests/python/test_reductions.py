"""Reductions, norms and softmax, against float64."""

import ml_dtypes
import numpy as np
import pytest

from onnx_sketch import Sketch
from oracle import relative_error
from plans import launch_names, launches

TOLERANCE = {np.float32: 1e-6, np.float16: 5e-4, ml_dtypes.bfloat16: 4e-3}  # the result's rounding


def normalized(x, centre=True):
    x = x - x.mean(-1, keepdims=True) * centre
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("dtype", "width"),
    [
        *((np.float16, width) for width in (3, 24, 100, 768, 4096, 40_000, 70_001, "width")),
        (np.float32, 1000),
        (ml_dtypes.bfloat16, 1024),
    ],
)
@pytest.mark.kernels
def test_norms_and_softmax_are_a_launch_each_at_any_width(target, dtype, width):
    sketch = Sketch()
    x, y, z = (sketch.input(name, ["rows", width], dtype) for name in "xyz")
    gain = sketch.input("gain", [width], dtype)
    sketch.show("LayerNormalization", x, gain, results=["layer_norm"])
    sketch.show("RMSNormalization", y, gain, results=["rms_norm"])
    sketch.show("Softmax", z, results=["softmax"])
    model = sketch.compile(target, fusion="vertical")
    assert launch_names(model) == ["layer_norm", "rms_norm", "softmax"]
    random = np.random.default_rng(4)
    for rows in (1, 5, 67) if width in (40_000, 70_001) else (1, 5, 67, 300, 1030):
        size = rows + 2 if width == "width" else width
        inputs = {name: random.standard_normal((rows, size)).astype(dtype) for name in "xyz"}
        inputs["gain"] = random.standard_normal(size).astype(dtype)
        got = model.run(inputs)
        x, y, z, gain = (value.astype(np.float64) for value in inputs.values())
        assert relative_error(got["layer_norm"], normalized(x) * gain) < TOLERANCE[dtype]
        assert relative_error(got["rms_norm"], normalized(y, centre=False) * gain) < TOLERANCE[dtype]
        # A wide row's weights are subnormal in f16, so the bound is the rounding of the true ones.
        floor = relative_error(softmax(z).astype(dtype), softmax(z))
        assert relative_error(got["softmax"], softmax(z)) < floor + TOLERANCE[np.float32] + floor / 10


def test_layer_norm_is_accurate_when_the_mean_is_a_thousand_deviations(target):
    sketch = Sketch()
    sketch.show("LayerNormalization", sketch.input("x", ["rows", 4096]), np.ones(4096, np.float32))
    x = (1000 + np.random.default_rng(5).standard_normal((33, 4096))).astype(np.float32)
    (got,) = sketch.compile(target).run({"x": x}).values()
    # The mean is rounded to f32's spacing at 1,000, which is 6e-5. E[x^2] - E[x]^2 would be off by 10%.
    assert relative_error(got, normalized(x.astype(np.float64))) < 2e-4


def test_a_spelled_out_norm_takes_its_residual_in_and_writes_it_out(target):
    sketch = Sketch(opset=13)
    x, update = (
        sketch.input("x", ["batch", "tokens", 96], np.float16),
        sketch.input("u", ["batch", "tokens", 96], np.float16),
    )
    total = sketch.show("Add", sketch.step("Add", x, update), np.arange(96).astype(np.float16), results=["total"])
    variance = sketch.step("ReduceMean", sketch.step("Pow", total, np.float16(2)), axes=[-1])
    sketch.show("Div", total, sketch.step("Sqrt", sketch.step("Add", variance, np.float16(1e-5))), results=["y"])
    model = sketch.compile(target)
    assert launch_names(model) == ["rms_norm"]
    inputs = {name: 200 * value for name, value in sketch.feed(batch=2, tokens=9).items()}  # squares overflow f16
    want = inputs["x"].astype(np.float64) + inputs["u"] + np.arange(96)
    got = model.run(inputs)
    assert relative_error(got["total"], want) < TOLERANCE[np.float16]
    assert relative_error(got["y"], normalized(want, centre=False)) < TOLERANCE[np.float16]


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("fusion", ["vertical", "all"])
@pytest.mark.kernels
def test_reductions_and_scans_over_each_axis(target, dtype, fusion):
    sketch = Sketch()
    x = sketch.input("x", ["a", "b", "c"], dtype)
    for axes in ([0], [1], [2], [0, 2], [0, 1, 2]):
        sketch.show("ReduceSum", x, axes, keepdims=0, results=[f"sum {axes}"])
        sketch.show("ReduceMax", x, axes, keepdims=0, results=[f"max {axes}"])
    for axis in range(3):
        sketch.show("CumSum", x, axis, results=[f"scan {axis}"])
    model = sketch.compile(target, fusion=fusion)
    for a, b, c in [(1, 1, 1), (3, 70, 33), (300, 2, 129)]:
        inputs = sketch.feed(a=a, b=b, c=c)
        exact = inputs["x"].astype(np.float64)
        for name, got in model.run(inputs).items():
            kind, axes = name.split(" ", 1)
            axes = tuple(map(int, axes.strip("[]").split(",")))
            want = exact.cumsum(*axes) if kind == "scan" else getattr(exact, kind)(axes)
            magnitude = np.abs(exact).cumsum(*axes) if kind == "scan" else np.abs(exact).sum(axes)
            assert (np.abs(got - want) <= (1e-6 * magnitude if dtype is np.float32 else 0)).all(), name


def test_a_reduction_across_rows_reads_them_side_by_side(cuda_build):
    sketch = Sketch()
    sketch.show("ReduceSum", sketch.input("x", [4096, 4096]), [0])
    assert launches(sketch.compile("sm_90"))[0]["reason"].startswith("column_reduce")
