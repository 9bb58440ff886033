"""--quantize, against the formulas of docs/internals/frontends.md."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch

import braze
from llama_reference import dequantized
from onnx_sketch import Sketch
from oracle import relative_error
from plans import launches

N, K = 70, 200  # neither is a multiple of a strip or a group
TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}


def rounded(weight, mode, precision):
    """The value of `weight` [K, N] once it is quantized, in float64."""
    activations = getattr(torch, np.dtype(TYPES[precision]).name)
    return dequantized(torch.from_numpy(weight.T.astype(np.float32)), mode, activations).double().numpy().T


def random_weight(seed=0, shape=(K, N), dtype=np.float32):
    return (0.05 * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def linear(weight):
    sketch = Sketch()
    x = sketch.input("x", ["rows", len(weight)], weight.dtype)
    sketch.show("MatMul", x, sketch.constant(weight, "w"), results=["y"], name="layer")
    return sketch


@pytest.mark.parametrize(
    ("mode", "stored", "precision"),
    [
        ("int4", "f32", "f32"),
        ("int4", "f16", "f16"),
        ("int4-g32", "bf16", "bf16"),
        ("int4-g64", "f32", "f16"),
        ("int4-g64", "f16", "bf16"),
        ("int4-channel", "f32", "f32"),
        ("int4-channel", "f16", "f16"),
        ("int8", "f32", "f32"),
    ],
)
def test_each_mode_follows_its_formula_and_reports_its_error(target, mode, stored, precision):
    weight = random_weight(dtype=TYPES[stored])
    weight[:, 0], weight[:, 1], weight[:, 2] = 0, 0.3, -0.3
    weight[:, 3] = np.abs(weight[:, 3]) + 1
    sketch = linear(weight)
    sketch.show("Gemm", "x", sketch.constant(weight.T, "transposed"), transB=1, results=["z"])
    model = sketch.compile(target, quantize=mode, precision="keep" if precision == stored else precision)

    # The identity reads the weight back, rounded at most by the types that it passes through.
    want = rounded(weight, mode, precision)
    bound = max(float(ml_dtypes.finfo(TYPES[name]).eps) for name in (stored, precision))
    for got in model.run({"x": np.eye(K, dtype=weight.dtype)}).values():
        np.testing.assert_allclose(got.astype(np.float64), want, rtol=bound, atol=0)
    layers = model.compile_report["quantized"]
    assert [(x["weight"], x["channels"], x["depth"]) for x in layers] == [("w", N, K), ("transposed", N, K)]
    assert [x["error"] for x in layers] == pytest.approx([relative_error(want, weight)] * 2, rel=1e-4)


def test_slices_and_shuffles_of_a_tensor_are_quantized_as_read_and_shared_ones_once():
    sketch, big, square = Sketch(), random_weight(1, (K, 2 * N)), random_weight(2, (N, N))
    x, whole, twice = sketch.input("x", ["rows", K]), sketch.constant(big, "big"), sketch.constant(square, "twice")
    heads = sketch.step("Transpose", sketch.step("Reshape", whole, [K, 2, N]), perm=[0, 2, 1])
    sketch.show("MatMul", x, sketch.step("Reshape", heads, [K, 2 * N]), results=["shuffled"])
    odd = sketch.step("MatMul", x, sketch.step("Slice", whole, [-1], [0], [1], [-2]))
    sketch.show("MatMul", sketch.step("MatMul", odd, twice), twice, results=["chained"])
    model, inputs = sketch.compile(quantize="int4"), sketch.feed(rows=3)

    outputs, value = model.run(inputs), rounded(big, "int4", "f32")
    shuffled = value.reshape(K, 2, N).transpose(0, 2, 1).reshape(K, -1)
    chained = value[:, :0:-2] @ np.linalg.matrix_power(rounded(square, "int4", "f32"), 2)
    assert relative_error(outputs["shuffled"], inputs["x"] @ shuffled) < 1e-6
    assert relative_error(outputs["chained"], inputs["x"] @ chained) < 1e-6
    assert [layer["weight"] for layer in model.compile_report["quantized"]] == ["big", "big", "twice"]
    assert [buffer["dtype"] for buffer in model.inspect()["buckets"][-1]["buffers"]].count("u32") == 2


def test_what_is_left_alone_is_reported_with_the_reason(braze_cli, tmp_path):
    sketch = linear(random_weight())
    weights = {name: sketch.constant(random_weight(), name) for name in ("tied", "kept")}
    sketch.show("MatMul", "x", weights["tied"])
    sketch.show("Gather", weights["tied"], sketch.input("ids", ["rows"], np.int64))
    sketch.show("MatMul", "x", weights["kept"], name="head")
    sketch.show("MatMul", "x", sketch.constant(random_weight(shape=(K, 1)), "narrow"))
    sketch.show("MatMul", "x", sketch.input("other", [K, N]), name="of inputs")
    sketch.show("MatMul", "x", sketch.constant(random_weight(shape=(2, K, N)), "experts"))
    sketch.show("MatMul", "x", sketch.step("DequantizeLinear", sketch.constant(np.ones((K, N), np.int8), "codes"), 0.5))
    onnx.save(sketch.model, tmp_path / "model.onnx")

    flags = ["--target", "cpu", "--tune", "off", "--quantize", "int4", "--keep-f32", "^head$", "--json"]
    result = braze_cli("compile", tmp_path / "model.onnx", "-o", tmp_path / "model.braze", *flags, check=True)
    report = json.loads(result.stdout)
    assert {layer["weight"] or layer["node"]: layer["reason"] for layer in report["left_alone"]} == {
        "tied": "shared with a gather",
        "kept": "named by --keep-f32",
        "narrow": "too small",
        "of inputs": "not constant",
        "experts": "batched",
        "codes": "already quantized",
    }
    [layer] = report["quantized"]
    assert (layer["node"], layer["format"]) == ("layer", "int4 in groups of 128, with zero points")
    assert f"{layer['error']:.2%} error  'w' [{N}, {K}]: int4 in groups of 128" in result.stderr
    assert "left alone  'tied': shared with a gather" in result.stderr
    assert "left alone  node 'of inputs': not constant" in result.stderr
    assert f"quantized 1 weight; the largest error is {layer['error']:.2%}, in 'w'. Left alone: " in result.stderr


def test_a_weight_of_zeros_has_no_error():
    sketch = linear(np.zeros((K, N), np.float32))
    model = sketch.compile(quantize="int8")
    assert model.compile_report["quantized"][0]["error"] == 0
    assert not model.run(sketch.feed(rows=2))["y"].any()


@pytest.mark.parametrize("stored", TYPES)
@pytest.mark.parametrize(("value", "message"), [(np.nan, "a NaN"), (-np.nan, "a NaN"), (-np.inf, "an infinity")])
def test_a_weight_that_is_not_finite_is_refused_by_name(stored, value, message):
    weight = random_weight(dtype=TYPES[stored])
    weight[-1, -1] = value
    with pytest.raises(braze.Error, match=f"the weight 'w' holds {message}"):
        linear(weight).compile(quantize="int4")


def test_a_weight_that_overflows_the_precision_is_refused_by_name():
    with pytest.raises(braze.Error, match="the weight 'w' holds 100000, which overflows f16"):
        linear(np.full((K, N), 1e5, np.float32)).compile(quantize="int8", precision="f16")


@pytest.mark.parametrize(("precision", "extreme"), [("f16", 65000), ("keep", 3.3e38)])
def test_a_weight_that_overflows_only_once_it_is_rounded_is_refused_by_name(precision, extreme):
    with pytest.raises(braze.Error, match=r"the weight 'w' holds .* once it is quantized"):
        linear(np.sign(random_weight()) * np.float32(extreme)).compile(quantize="int4", precision=precision)


def test_the_weight_in_a_constant_node_is_named_after_its_result():
    sketch = Sketch()
    sketch.step("Constant", value=onnx.numpy_helper.from_array(np.full((K, N), np.nan, np.float32)), results=["w"])
    sketch.show("MatMul", sketch.input("x", ["rows", K]), "w")
    with pytest.raises(braze.Error, match="the weight 'w' holds a NaN"):
        sketch.compile(quantize="int4")


@pytest.mark.parametrize(("mode", "message"), [("int3", "Choose one of int4, int4-g32"), (4, "such as 'int4'")])
def test_an_unknown_mode_is_refused(mode, message):
    with pytest.raises(braze.Error, match=message):
        linear(random_weight()).compile(quantize=mode)


def layer_with_bias_and_residual(channels, depth):
    sketch = linear(random_weight(shape=(depth, channels), dtype=np.float16))
    biased = sketch.step("Add", "y", random_weight(1, channels, np.float16))
    del sketch.graph.output[:]
    sketch.show("Add", biased, sketch.input("residual", ["rows", channels], np.float16), results=["sum"])
    return sketch


def assert_one_small_copy(model, count):
    assert 4 * count < 8 * model.inspect()["weight_bytes"] <= 4.3 * count
    kernel_bytes = sum(kernel["bytes"] for kernel in model.inspect()["kernels"])
    assert 8 * (model.compile_report["artifact_bytes"] - kernel_bytes) <= 4.3 * count


def test_int4_takes_at_most_4_3_bits_a_weight_and_one_launch(target):
    channels, depth = 4096, 4096
    sketch = layer_with_bias_and_residual(channels, depth)
    model = sketch.compile(target, quantize="int4")
    assert_one_small_copy(model, channels * depth)
    assert len(launches(model)) == 1

    weight = rounded(random_weight(shape=(depth, channels), dtype=np.float16), "int4", "f16")
    for rows in (1, 33):
        inputs = sketch.feed(rows=rows)
        want = inputs["x"] @ weight + random_weight(1, channels, np.float16) + inputs["residual"]
        assert relative_error(model.run(inputs)["sum"], want) < 2**-10


def test_a_build_for_sm_90_needs_no_gpu(cuda_build, braze_cli, tmp_path, monkeypatch):
    channels, depth = 1024, 4096
    onnx.save(layer_with_bias_and_residual(channels, depth).model, tmp_path / "model.onnx")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    flags = ["--target", "sm_90", "--tune", "off", "--quantize", "int4"]
    braze_cli("compile", tmp_path / "model.onnx", "-o", tmp_path / "model.braze", *flags, check=True)
    monkeypatch.undo()

    model = braze.load(tmp_path / "model.braze")
    assert 8 * model.inspect()["weight_bytes"] <= 4.3 * channels * depth
    assert {len(bucket["launches"]) for bucket in model.inspect()["buckets"]} == {1}
    if braze.gpu_target() == "sm_90":
        sketch = layer_with_bias_and_residual(channels, depth)
        inputs = sketch.feed(rows=5)
        assert relative_error(model.run(inputs)["sum"], sketch.compile(quantize="int4").run(inputs)["sum"]) < 2**-9
