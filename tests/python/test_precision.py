"""What --precision must leave alone, and what must be exact on every target."""

import numpy as np
import pytest
from onnx import TensorProto

from onnx_sketch import Sketch
from oracle import relative_error, run_onnxruntime


def weight(*shape):
    return np.random.default_rng(7).standard_normal(shape, np.float32)


def positions(sketch, like):
    return sketch.step("Range", 0, sketch.step("Gather", sketch.step("Shape", like), 0), 1)


def assert_close_in_f16(sketch, target, inputs, tolerance=2e-3):
    got = sketch.compile(target, precision="f16").run(inputs)
    for name, want in run_onnxruntime(sketch.model, inputs).items():
        assert relative_error(got[name], want) < tolerance, name


def test_floats_that_decide_an_integer_keep_their_precision(target):
    sketch = Sketch()
    distance = sketch.step("Cast", sketch.input("n", [3000], np.int64), to=TensorProto.FLOAT)
    sketch.show("Cast", sketch.step("Div", distance, 49.0), to=TensorProto.INT64)
    (got,) = sketch.compile(target, precision="f16").run({"n": np.arange(3000)}).values()
    np.testing.assert_array_equal(got, np.arange(3000) // 49)


def test_keep_f32_saves_a_product_that_overflows_f16(target):
    sketch = Sketch()
    product = sketch.step("MatMul", sketch.input("x", [4, 8]), np.full((8, 8), 500, np.float32), name="/big/MatMul")
    sketch.show("MatMul", product, np.full((8, 8), 1e-3, np.float32), name="/big/Next")
    inputs = {"x": np.full((4, 8), 100, np.float32)}
    assert np.isinf(*sketch.compile(target, precision="f16").run(inputs).values()).all()
    np.testing.assert_allclose(
        *sketch.compile(target, precision="f16", keep_f32="^/big/").run(inputs).values(), 3200, 1e-6
    )


def test_rotary_angles_keep_their_precision_through_a_matmul(target):
    sketch = Sketch()
    row = sketch.step("Unsqueeze", sketch.step("Cast", positions(sketch, sketch.input("x", ["n"])), to=1), [0])
    sketch.show("Cos", sketch.step("MatMul", 1e4 ** -np.linspace(0, 1, 32, dtype=np.float32)[:, None], row))
    assert_close_in_f16(sketch, target, sketch.feed(n=4096), 1e-5)


def test_counts_stay_exact_through_a_matmul(target):
    sketch = Sketch()
    total = sketch.step("MatMul", sketch.input("x", [2, 3]), np.ones((3, 300), np.float32))
    sketch.show("Cast", total, to=TensorProto.INT64)
    (got,) = sketch.compile(target, precision="f16").run({"x": np.array([[2349, 1, 1]] * 2, np.float32)}).values()
    assert (got == 2351).all()


def test_products_on_their_way_to_a_sum_do_not_overflow(target):
    sketch = Sketch()
    a, b = (sketch.step("MatMul", sketch.input(name, [4, 64]), 40 * weight(64, 64)) for name in "xy")
    sketch.show("ReduceMean", sketch.step("Mul", a, b), [1])
    sketch.show("ReduceSum", sketch.step("Pow", sketch.step("Abs", a), 3.0), [1])
    assert_close_in_f16(sketch, target, sketch.feed())


def test_tiny_constants_are_not_flushed(target):
    sketch = Sketch()
    hidden = sketch.step("Relu", sketch.step("MatMul", sketch.input("x", [4, 8]), weight(8, 8)))
    sketch.show("Log", sketch.step("Add", hidden, np.full(8, 1e-9, np.float32)))
    sketch.show("Div", hidden, np.full(8, 1e-9, np.float32))
    assert_close_in_f16(sketch, target, sketch.feed())


@pytest.mark.parametrize("source", ["table", "input", "product"])
def test_masks_stay_finite_wherever_they_come_from(target, source):
    sketch = Sketch()
    scores = sketch.step("MatMul", sketch.input("x", [2, 8]), weight(8, 256))
    masks = np.where([np.arange(256) < 9, np.zeros(256, bool)], 0, -1e9).astype(np.float32)
    if source == "table":
        mask = sketch.step("Gather", np.tile(masks, (128, 1)), sketch.input("m", [2], np.int64))
        given = np.array([0, 1])
    elif source == "input":
        mask, given = sketch.input("m", [2, 256]), masks
    else:
        mask = sketch.step("MatMul", np.eye(2, dtype=np.float32), sketch.step("Mul", sketch.input("m", [2, 256]), -1e9))
        given = masks / np.float32(-1e9)
    with_sink = sketch.step("Concat", sketch.step("Add", scores, mask), np.full((2, 1), -1e9, np.float32), axis=1)
    sketch.show("Softmax", with_sink)
    assert_close_in_f16(sketch, target, sketch.feed() | {"m": given}, 1e-2)


def test_floats_that_decide_an_integer_are_rounded_at_each_step(target):
    sketch = Sketch()
    x = sketch.input("x", [600])
    sketch.show("Floor", sketch.step("Sub", sketch.step("Mul", x, 0.7), 7.0), results=["floor"])
    sketch.show("Mod", sketch.step("Div", x, 55.0), 1.0, fmod=1, results=["fraction"])
    sketch.show("Cast", sketch.step("Pow", x, 0.5), to=TensorProto.INT32, results=["root"])
    values = np.arange(600, dtype=np.float32)
    got = sketch.compile(target).run({"x": values})
    np.testing.assert_array_equal(got["floor"], np.floor(values * np.float32(0.7) - np.float32(7)))
    assert (got["fraction"][::55] == 0).all()
    np.testing.assert_array_equal(got["root"], np.sqrt(np.arange(600)).astype(np.int32))


def test_integers_wrap(target):
    sketch = Sketch()
    i = sketch.input("i", ["n"], np.int32)
    sketch.show("Greater", sketch.step("Add", i, np.int32(1)), i)
    sketch.show("Div", sketch.step("Mul", i, np.int32(4)), np.int32(4))
    narrow = sketch.step("Cast", positions(sketch, i), to=TensorProto.INT32)
    sketch.show("Mod", sketch.step("Mul", narrow, np.int32(1103515245)), np.int32(1000))
    sketch.show("Max", sketch.step("Mul", positions(sketch, i), 6364136223846793005), 0)
    sketch.assert_right(target, {"i": np.array([2**31 - 1, 5, -(2**31), 2**30, 0, 1, 2], np.int32)})


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_folds_and_matmuls_wrap(target, dtype):
    sketch = Sketch()
    x = sketch.input("x", ["n", 70], dtype)
    sketch.show("ReduceSum", x, [1], keepdims=0)
    sketch.show("ReduceSum", x, [0], keepdims=0)
    sketch.show("ReduceProd", x, [1], keepdims=0)
    sketch.show("CumSum", x, 1)
    sketch.show("MatMul", x, sketch.step("Transpose", x))
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min, limits.max, (5, 70), dtype) | 1  # odd: no product is 0
    wanted = [
        values.sum(1, dtype),
        values.sum(0, dtype),
        values.prod(1, dtype),
        values.cumsum(1, dtype),
        values @ values.T,
    ]
    for got, want in zip(sketch.compile(target).run({"x": values}).values(), wanted, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
