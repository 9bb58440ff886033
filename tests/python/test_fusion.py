"""What is fused, what isn't, and that random graphs give ONNX Runtime's results."""

import numpy as np
import pytest
from onnx import TensorProto

from onnx_sketch import Sketch
from oracle import Oracle, relative_error
from plans import launch_names, launches
from random_graphs import random_graph


def test_views_concats_gathers_and_arithmetic_are_one_launch(target):
    sketch = Sketch()
    x, past, ids = sketch.input("x", ["n", 16]), sketch.input("past", ["p", 16]), sketch.input("ids", [16], np.int64)
    joined = sketch.step("Concat", past, sketch.step("Tanh", x), axis=0)
    picked = sketch.step("Gather", joined, ids, axis=1)
    sketch.show("Mul", sketch.step("Transpose", picked), 3.0)
    assert len(launches(sketch.compile(target))) == 1
    sketch.assert_right(target, sketch.feed(n=5, p=3), sketch.feed(n=300, p=0), sketch.feed(n=0, p=2))


def test_a_launch_names_the_nodes_that_it_covers(target):
    sketch = Sketch()
    product = sketch.step("MatMul", sketch.input("x", ["n", 8]), np.ones((8, 8), np.float32), name="product")
    sketch.show("Softmax", sketch.step("Relu", product, name="relu"), name="softmax")
    assert [launch["nodes"] for launch in launches(sketch.compile(target))] == [["product", "relu"], ["softmax"]]


def test_a_product_read_transposed_is_stored_first(target, tmp_path):
    sketch = Sketch()
    product = sketch.step("MatMul", sketch.input("x", [8, 8]), sketch.input("y", [8, 8]))
    sketch.show("Add", product, sketch.step("Transpose", product), name="symmetrize")
    assert launch_names(sketch.compile(target, dump=tmp_path)) == ["matmul", "add"]
    (regions,) = tmp_path.glob("*regions.txt")
    assert "node 'symmetrize' (Add): it reads the region before it at other positions" in regions.read_text()
    sketch.assert_right(target)


def test_work_behind_a_broadcast_is_done_once(target):
    sketch = Sketch()
    sketch.show("Mul", sketch.input("x", ["n", 64]), sketch.step("Erf", sketch.input("y", [64])))
    assert launch_names(sketch.compile(target)) == ["erf", "mul"]


def test_a_long_chain_is_cut_into_regions(target):
    sketch = Sketch()
    value = sketch.input("x", [10])
    for _ in range(700):
        value = sketch.step("Neg", value)
    sketch.output(value)
    assert len(launches(sketch.compile(target))) == 3
    sketch.assert_right(target)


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


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(target, seed):
    sketch = random_graph(seed)
    model, oracle = sketch.compile(target), Oracle(sketch.model)
    for n in (1, 6, 35):
        inputs = sketch.feed(n=n)
        got = model.run(inputs)
        for name, want in oracle(inputs).items():
            assert relative_error(got[name], want) < 1e-4, name
