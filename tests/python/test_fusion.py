"""What is fused, what isn't, and that random graphs give ONNX Runtime's results."""

import os

import numpy as np
import pytest
from onnx import TensorProto

import braze
from onnx_sketch import Sketch, assert_same
from oracle import Oracle, relative_error
from plans import launch_names, launches
from quantized import Format, QuantizedWeight
from random_graphs import random_graph
from scaling import FORMS, WIDTH, make_model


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
    model = sketch.compile(target, backends=None if target == "cpu" else "native")  # cuBLASLt leaves ReLU to a tail
    assert [launch["nodes"] for launch in launches(model)] == [["product", "relu"], ["softmax"]]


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


@pytest.mark.parametrize(("width", "names"), [(1, ["cast+mul+cos", "cast+mul+sin"]), (64, ["cast+mul+cos", "sin"])])
def test_only_an_outer_product_is_computed_for_each_reader(target, width, names):
    sketch = Sketch()
    positions = sketch.step("Cast", sketch.input("positions", ["n", width], np.int32), to=TensorProto.FLOAT)
    angles = sketch.step("Mul", positions, np.linspace(0, 1, 64, dtype=np.float32))
    sketch.show("Cos", angles)
    sketch.show("Sin", angles)
    assert launch_names(sketch.compile(target, fusion="vertical")) == names
    sketch.assert_right(target, sketch.feed(n=5))


def test_a_long_chain_is_cut_into_regions(target):
    sketch = Sketch()
    value = sketch.input("x", [10])
    for _ in range(700):
        value = sketch.step("Neg", value)
    sketch.output(value)
    assert len(launches(sketch.compile(target))) == 3
    sketch.assert_right(target)


@pytest.mark.parametrize("name", ["a + b", "8"])
def test_a_dimension_is_not_taken_for_the_size_that_its_name_spells(name):
    sketch = Sketch()
    joined = sketch.step("Concat", sketch.input("a", ["a"]), sketch.input("b", ["b"]), axis=0)
    for value in (joined, sketch.input("fixed", [8]), sketch.input("named", [name])):
        sketch.show("ReduceSum", sketch.step("CumSum", value, 0), [0])
    feed = sketch.feed(a=2, b=3, **{name: 40})
    assert_same(sketch.compile(fusion="vertical").run(feed), Oracle(sketch.model)(feed))


def test_a_gate_takes_a_bias_that_the_shape_picks():
    sketch, random = Sketch(), np.random.default_rng(0)
    x = sketch.input("x", ["n", 8])
    bias = sketch.step("Gather", random.random((10, 12), np.float32), sketch.step("Gather", sketch.step("Shape", x), 0))
    product = sketch.step("Add", sketch.step("MatMul", x, random.random((8, 12), np.float32)), bias)
    gate, up = sketch.step("Split", product, results=2, axis=1, num_outputs=2)
    sketch.show("Mul", sketch.step("Sigmoid", gate), up)
    assert launch_names(sketch.compile()) == ["matmul+add+sigmoid+mul"]
    sketch.assert_right("cpu", sketch.feed(n=3), sketch.feed(n=5))


def test_without_fusion_every_computed_value_is_stored(target):
    sketch = Sketch()
    product = sketch.step("MatMul", sketch.step("Tanh", sketch.input("x", ["n", 8])), sketch.input("y", [8, 8]))
    sketch.show("ReduceSum", sketch.step("Abs", sketch.step("Transpose", sketch.step("Neg", product))), [1])
    assert launch_names(sketch.compile(target, fusion="none")) == ["tanh", "matmul", "neg", "abs", "reduce_sum"]


def llama_layer(form, shape):
    """From attention's result to the next layer's Q, K and V. With no `form`, the weights are floats."""
    sketch, random, hidden = Sketch(), np.random.default_rng(0), shape[-1]

    def linear(x, channels, depth=hidden):
        weight = QuantizedWeight(form or Format(), channels, depth, np.float32, random)
        return weight.multiply(sketch, x) if form else sketch.step("MatMul", x, weight.dequantized().T.astype("f"))

    def norm(x):
        mean = sketch.step("ReduceMean", sketch.step("Pow", x, 2.0), [-1])
        normal = sketch.step("Div", x, sketch.step("Sqrt", sketch.step("Add", mean, 1e-5)))
        return sketch.step("Mul", random.uniform(0.5, 1.5, hidden).astype("f"), normal)

    x = sketch.step("Add", sketch.input("x", shape), linear(sketch.input("attended", shape), hidden))
    normal = norm(x)
    gate, up = (sketch.step("Add", linear(normal, 384), random.standard_normal(384, "f")) for _ in range(2))
    gated = sketch.step("Mul", sketch.step("Mul", gate, sketch.step("Sigmoid", gate)), up)
    normal = norm(sketch.show("Add", x, linear(gated, hidden, 384)))
    sketch.show("Sum", *(sketch.step("Tanh", linear(normal, 64)) for _ in range(3)))
    return sketch


def has_mean(launch):
    return any("ReduceMean" in node for node in launch["nodes"])


@pytest.mark.parametrize("form", [None, Format(4, 64, "whole")], ids=["dense", "packed"])
def test_a_llama_layer_with_paired_gates_matches_onnx_runtime(target, form):
    sketch = llama_layer(form, ["batch", "tokens", 256])
    oracle = Oracle(sketch.model)
    for precision, bound in [("f32", 1e-5)] + [("f16", 4e-3)] * (target != "cpu"):
        model = sketch.compile(target, precision=precision)
        assert target != "cpu" or launch_names(model)[2:4] == ["matmul+add+sigmoid+mul", "matmul+add"]
        for batch, tokens in [(1, 1), (2, 3), (1, 9), (3, 50)]:
            inputs = sketch.feed(batch=batch, tokens=tokens)
            got = model.run(inputs)
            assert all(relative_error(got[name], want) < bound for name, want in oracle(inputs).items())


@pytest.mark.parametrize(("form", "batch"), [(None, 1), (Format(4, 64, "whole"), (1, 4))], ids=["dense", "packed"])
def test_with_few_rows_a_norm_runs_inside_the_matmul_after_it(cuda_build, form, batch):
    sketch = llama_layer(form, ["batch", 1, 256])
    names = ["cast+matmul+add", "rms_norm+matmul+add+sigmoid+mul", "matmul+add", "rms_norm+matmul"]
    for bucket in sketch.compile("sm_90", precision="f16", dims={"batch": batch}).inspect()["buckets"]:
        assert [launch["name"] for launch in bucket["launches"][:-1]] == names
        assert [has_mean(launch) for launch in bucket["launches"][:-1]] == [False, True, False, True]


@pytest.mark.kernels
@pytest.mark.parametrize("rows", [1, 3, 8])
def test_a_prologue_stores_what_later_launches_read(gpu, rows):
    m, random = Sketch(), np.random.default_rng(0)
    first, second = (random.standard_normal((256, 256), "f") / 16 for _ in range(2))
    stream = m.show("Add", m.input("x", [rows, 256]), m.input("update", [rows, 256]))
    normal = m.step("LayerNormalization", stream, random.uniform(0.5, 1.5, 256).astype("f"))
    gated = m.step("Mul", m.step("MatMul", normal, first), m.step("Sigmoid", m.input("gate", [1, 256])))
    m.show("Add", m.step("MatMul", gated, second), normal)
    model, inputs = braze.compile(m.model, gpu, precision="f16", tune="full", backends=["native"]), m.feed()
    (product,) = (each for each in launches(model) if "layer_norm+matmul" in each["name"] and each["rivals"])
    outcomes = {each["outcome"] for each in product["rivals"] if "prologue" not in each["name"]}
    assert "measured" in outcomes and "dropped" not in outcomes
    got = model.run(inputs)
    assert all(relative_error(got[name], want) < 4e-3 for name, want in Oracle(m.model)(inputs).items())


def test_a_prologue_that_no_kernel_takes_is_launched_first(cuda_build):
    steps = launches(llama_layer(None, [1, 1, 256]).compile("sm_90", precision="f16", backends=["cublaslt"]))
    norm, product, gate = (launch for launch in steps if launch["name"].startswith("rms_norm+matmul+add"))
    assert gate["name"].endswith(" (tail)")
    assert norm["name"].endswith(" (prologue)") and has_mean(norm)
    assert not set(norm["nodes"]) & set(product["nodes"])
    assert set(norm["writes"]) < set(product["reads"])


def test_an_unknown_degree_of_fusion_is_refused():
    with pytest.raises(braze.Error, match="--fusion can't be 'some'. Choose one of all, vertical, none"):
        random_graph(0).compile(fusion="some")


def test_a_concat_of_more_parts_than_a_kernel_has_arguments(target):
    sketch = Sketch()
    sketch.show(
        "Concat",
        sketch.input("x", [3]),
        *(np.full(2, i, np.float32) for i in range(4200)),
        sketch.input("y", [1]),
        axis=0,
    )
    assert max(len(launch["reads"]) for launch in launches(sketch.compile(target, fusion="vertical"))) < 400
    sketch.assert_right(target)


@pytest.mark.parametrize("between", [[], ["Neg"]])
def test_a_chain_of_shuffles_goes_through_memory_before_its_arithmetic_explodes(target, between):
    sketch = Sketch()
    value = sketch.input("x", ["n", 30])
    for _ in range(25):
        swapped = sketch.step("Transpose", sketch.step("Reshape", value, [0, 2, 3, 5]), perm=[0, 3, 2, 1])
        value = sketch.step("Reshape", swapped, [0, 30])
        for op_type in between:
            value = sketch.step(op_type, value)
    sketch.output(value)
    assert 1 < len(launches(sketch.compile(target))) < 25
    sketch.assert_right(target, sketch.feed(n=3))


@pytest.mark.parametrize("form", FORMS)
def test_graphs_of_20_000_nodes_compile(form):
    model = make_model(form, 20_000)
    outputs = braze.compile(model, "cpu", tune="off").run({"x": np.ones((2, WIDTH), np.float32)})
    assert list(outputs) == [output.name for output in model.graph.output]
    assert all(values.shape[0] == 2 and np.isfinite(values).all() for values in outputs.values())


# BRAZE_TEST_SEEDS=100:400 runs others.
@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("BRAZE_TEST_SEEDS", "12").split(":"))))
def test_random_graphs_agree_fused_unfused_and_in_onnx_runtime(target, seed):
    sketch = random_graph(seed)
    fused, unfused, oracle = sketch.compile(target), sketch.compile(target, fusion="none"), Oracle(sketch.model)
    for n in (1, 6, 35):
        inputs = sketch.feed(n=n)
        got, got_unfused = fused.run(inputs), unfused.run(inputs)
        for name, want in oracle(inputs).items():
            assert relative_error(got[name], want) < 1e-4, name
            assert relative_error(got_unfused[name], want) < 1e-4, name
            assert relative_error(got[name], got_unfused[name]) < 1e-4, name
