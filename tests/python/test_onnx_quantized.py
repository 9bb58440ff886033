"""Models that come quantized: ONNX Runtime's MatMulNBits, and DequantizeLinear."""

import copy

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnxruntime.quantization import QuantFormat
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import braze
from onnx_sketch import Sketch
from oracle import relative_error, run_onnxruntime
from plans import launches
from quantized import packed

N, K, BLOCK, GROUPS = 10, 80, 32, 3  # the last group is short
INT4, UINT4 = ml_dtypes.int4, ml_dtypes.uint4


def new_sketch(depth=K):
    sketch = Sketch(opset=21)
    sketch.input("x", ["rows", depth])
    return sketch


def packed_weights(model):
    """The shapes of the buffers of codes."""
    buffers = model.inspect()["buckets"][-1]["buffers"]
    return [buffer["shape"] for buffer in buffers if (buffer["space"], buffer["dtype"]) == ("weight", "u32")]


def add_n_bits(sketch, result, bits=4, block=BLOCK, **operands):
    names = [
        None if operands.get(role) is None else sketch.constant(operands[role], f"{result}.{role}")
        for role in ("codes", "scales", "zeros", "groups", "bias")
    ]
    attributes = {"N": N, "K": K, "bits": bits, "block_size": block}
    sketch.show("MatMulNBits", "x", *names, domain="com.microsoft", **attributes, results=[result])


def add_random_n_bits(sketch, result, bits=4, block=BLOCK, zero_points="packed", groups=None):
    """Returns what the layer computes, in float64."""
    random = np.random.default_rng(len(sketch.graph.node))
    count = -(-K // block)
    codes = random.integers(0, 1 << bits, (N, count, block))
    scales, bias = random.standard_normal((N, count), np.float32), random.standard_normal(N, np.float32)
    scales[0] = 0
    zeros = random.integers(0, 1 << bits, (N, count))
    zeros, stored_zeros = {
        "none": (np.full_like(zeros, 1 << (bits - 1)), None),
        "packed": (zeros, packed(zeros, bits).ravel()),
        "float": (zeros + 0.5, (zeros + 0.5).astype(np.float32)),
    }[zero_points]
    operands = {"codes": packed(codes, bits), "scales": scales.ravel(), "zeros": stored_zeros, "bias": bias}
    add_n_bits(sketch, result, bits, block, **operands, groups=None if groups is None else groups.astype(np.int32))
    groups = np.arange(K) // block if groups is None else groups
    weight = (codes.reshape(N, -1)[:, :K] - zeros[:, groups]) * scales[:, groups].astype(np.float64)
    return lambda x: x @ weight.T + bias


def assert_layers_match(model, sketch, layers):
    inputs = sketch.feed(rows=7)
    outputs = model.run(inputs)
    for name, layer in layers.items():
        assert relative_error(outputs[name], layer(inputs["x"])) < 1e-6, name


def test_each_form_of_zero_point_matches_float64(target, caplog):
    sketch = new_sketch()
    layers = {
        f"{bits}-{zeros}": add_random_n_bits(sketch, f"{bits}-{zeros}", bits, zero_points=zeros)
        for bits in (4, 8)
        for zeros in ("none", "packed", "float")
    }
    model = sketch.compile(target)
    assert_layers_match(model, sketch, layers)
    assert len(packed_weights(model)) == len(layers)
    assert "floats" not in caplog.text


def test_scattered_uneven_and_odd_sized_groups_stay_quantized(target, caplog):
    sketch, random = new_sketch(), np.random.default_rng(1)
    cases = {
        "act-order": {"groups": random.permutation(K) // BLOCK},
        "uneven": {"groups": random.choice([0, 2], K, p=[0.8, 0.2]), "zero_points": "float", "bits": 8},
        "of 24": {"block": 24, "zero_points": "none"},
        "of 15": {"block": 15},
    }
    layers = {name: add_random_n_bits(sketch, name, **case) for name, case in cases.items()}
    model = sketch.compile(target)
    assert_layers_match(model, sketch, layers)
    assert len(packed_weights(model)) == len(layers)
    assert "floats" not in caplog.text


def test_uneven_groups_keep_the_tensor_cores(cuda_build):
    sketch = new_sketch()
    add_random_n_bits(sketch, "y", groups=np.random.default_rng(3).permutation(np.repeat([0, 1], [29, K - 29])))
    model = sketch.compile("sm_86", precision="f16", backends="native", dims={"rows": 16})
    assert launches(model)[-1]["rivals"][0]["name"].startswith("mma_packed_matmul")


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_siblings_with_equal_group_indices_are_one_product(is_shuffled):
    sketch = new_sketch()
    groups = (np.random.default_rng(2).permutation(K) if is_shuffled else np.arange(K)) // BLOCK
    layers = {name: add_random_n_bits(sketch, name, groups=groups) for name in "qkv"}
    model = sketch.compile()
    assert_layers_match(model, sketch, layers)
    assert len(packed_weights(model)) == 1
    weights = [buffer for buffer in model.inspect()["buckets"][-1]["buffers"] if buffer["space"] == "weight"]
    assert sum(buffer["dtype"] == "i32" for buffer in weights) == is_shuffled


def add_dequantize(sketch, name, dtype, shape, axis=None, block=0, has_zeros=True):
    """Returns the result's name, and its value in float64."""
    random = np.random.default_rng(len(sketch.graph.node))
    limits = ml_dtypes.iinfo(dtype)
    each = () if axis is None else (shape[axis],)
    if block:
        each = tuple(-(-extent // block) if i == axis else extent for i, extent in enumerate(shape))
    codes, zeros = (random.integers(limits.min, limits.max + 1, size) for size in (shape, each))
    scales = np.asarray(random.standard_normal(each), np.float32)
    operands = [sketch.constant(codes.astype(dtype), name), sketch.constant(scales, f"{name}.scales")]
    operands += [sketch.constant(zeros.astype(dtype), f"{name}.zeros")] * has_zeros

    def spread(values):
        if block:
            return np.take(values, np.arange(shape[axis]) // block, axis)
        return values if axis is None else values.reshape([-1 if i == axis else 1 for i in range(len(shape))])

    result = sketch.step("DequantizeLinear", *operands, axis=axis or 0, block_size=block)
    return result, (codes - spread(zeros) * has_zeros) * spread(scales).astype(np.float64)


def test_dequantize_linear_stays_quantized_however_a_product_reads_it(target, caplog):
    sketch, layers = new_sketch(), {}

    def expect(weight, op_type, *operands, **attributes):
        name = sketch.show(op_type, *operands, **attributes)
        layers[name] = lambda x: x @ weight

    w, value = add_dequantize(sketch, "blocked", INT4, (K, 11), axis=0, block=32, has_zeros=False)
    expect(value, "MatMul", "x", w)
    w, value = add_dequantize(sketch, "transposed", UINT4, (11, K), axis=1, block=16)
    expect(value.T, "MatMul", "x", sketch.step("Transpose", w))
    w, value = add_dequantize(sketch, "per channel", np.int8, (N, K), axis=0)
    expect(value.T, "Gemm", "x", w, transB=1)
    w, value = add_dequantize(sketch, "per tensor", np.uint8, (K, N), has_zeros=False)
    expect(value, "Gemm", "x", w)
    w, value = add_dequantize(sketch, "reshaped", INT4, (N * 2, K // 2), axis=0)
    expect(value.reshape(N, K).T, "Gemm", "x", sketch.step("Reshape", w, [N, K]), transB=1)
    w, value = add_dequantize(sketch, "on the left", INT4, (N, K), axis=1, block=64)
    expect(value.T, "Transpose", sketch.step("MatMul", w, sketch.step("Transpose", "x")))

    model = sketch.compile(target)
    assert_layers_match(model, sketch, layers)
    assert sum(strips for _, strips, _ in packed_weights(model)) == len(layers)  # the two of 8 bits are one product
    assert "floats" not in caplog.text


def test_nibbles_in_a_typed_field_are_read():
    sketch, codes = new_sketch(3), np.array([[-8, 7, 1], [0, -1, 3], [5, -4, 2]])
    sketch.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, codes.shape, codes.ravel()))
    sketch.show("MatMul", "x", sketch.step("DequantizeLinear", "w", 0.5), results=["y"])
    assert_layers_match(sketch.compile(), sketch, {"y": lambda x: x @ (codes * 0.5)})


def test_a_weight_that_two_layers_share_is_stored_once():
    sketch = new_sketch()
    w, value = add_dequantize(sketch, "w", INT4, (K, K), axis=0, block=16)
    again = sketch.step("DequantizeLinear", "w", "w.scales", "w.zeros", axis=0, block_size=16)
    sketch.show("MatMul", sketch.step("MatMul", "x", w), again, results=["y"])
    model = sketch.compile()
    assert_layers_match(model, sketch, {"y": lambda x: x @ value @ value})
    assert len(packed_weights(model)) == 1
    assert len(packed_weights(sketch.compile(precision="f16"))) == 1


def test_what_cannot_stay_quantized_is_named_with_the_reason(caplog):
    sketch = new_sketch()
    layers = {"tiny": add_random_n_bits(sketch, "tiny", block=2, groups=np.arange(K)[::-1] // 2)}
    for name, dtype, axis in [("across", np.int8, 0), ("wide", np.int16, 1)]:
        w, value = add_dequantize(sketch, name, dtype, (K, N), axis)
        layers[sketch.show("MatMul", "x", w)] = lambda x, value=value: x @ value
    w, addend = add_dequantize(sketch, "addend", UINT4, (1, K))
    layers[sketch.show("Add", "x", w)] = lambda x: x + addend
    model = sketch.compile()
    assert_layers_match(model, sketch, layers)
    assert not packed_weights(model)
    reasons = {"tiny.codes": "its groups of", "across": "its groups of 1", "wide": "its codes have 16 bits"}
    for name, reason in (reasons | {"addend": "it is read other than"}).items():
        assert f"weight '{name}' is expanded to floats: {reason}" in caplog.text


def test_scales_too_small_for_the_models_own_f16_expand_the_weight(caplog):
    sketch, codes = Sketch(), np.random.default_rng(4).integers(-128, 128, (K, N), np.int8)
    operands = sketch.constant(codes, "w"), sketch.constant(2e-6, "scale")
    weight = sketch.step("DequantizeLinear", *operands, output_dtype=TensorProto.FLOAT16)
    sketch.show("MatMul", sketch.input("x", [K, K], np.float16), weight, results=["y"])
    got = sketch.compile().run({"x": np.eye(K, dtype=np.float16)})["y"]
    np.testing.assert_array_equal(got, (codes * np.float32(2e-6)).astype(np.float16))
    assert "'w' is expanded to floats: the largest value in 'scale' is 2e-06, which is too small" in caplog.text


def test_a_weight_that_overflows_f16_only_far_from_its_zero_point_is_refused():
    sketch = new_sketch()
    operands = sketch.constant(np.full((K, N), 255, np.uint8), "w"), sketch.constant(400.0, "scale")
    sketch.show("MatMul", "x", sketch.step("DequantizeLinear", *operands))
    with pytest.raises(braze.Error, match="'scale' is 400, which is too large"):
        sketch.compile(precision="f16")


@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ], ids=str)
@pytest.mark.parametrize("symmetric", [False, True])
def test_a_model_from_onnxruntimes_quantizer_matches_it_in_one_launch(target, form, symmetric):
    sketch, random = Sketch(opset=21), np.random.default_rng(9)
    x, residual = sketch.input("x", ["batch", "tokens", 192]), sketch.input("residual", ["batch", "tokens", 48])
    product = sketch.step("MatMul", x, random.standard_normal((192, 48), np.float32), name="product")
    sketch.show("Add", sketch.step("Add", product, random.standard_normal(48, np.float32)), residual, results=["y"])
    quantizer = MatMulNBitsQuantizer(
        copy.deepcopy(sketch.model), block_size=128, is_symmetric=symmetric, quant_format=form
    )
    quantizer.process()
    quantizer.model.topological_sort()
    source = quantizer.model.model
    assert source.graph.node[0].op_type == ("DequantizeLinear" if form == QuantFormat.QDQ else "MatMulNBits")

    model = braze.compile(source, target, tune="off")
    for inputs in (sketch.feed(batch=1, tokens=1), sketch.feed(batch=2, tokens=37)):
        assert relative_error(model.run(inputs)["y"], run_onnxruntime(source, inputs)["y"]) < 1e-5
    assert len(packed_weights(model)) == 1
    assert len(launches(model)) == 1


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"bits": 3}, braze.UnsupportedError, "'y.codes' has 3 bits"),
        ({"codes": np.zeros((N, GROUPS, BLOCK), np.uint8)}, braze.Error, "codes 'y.codes' .* call for 480 elements"),
        ({"scales": np.ones((N, 2), np.float32)}, braze.Error, "scales 'y.scales' .* call for 30 elements"),
        ({"scales": np.ones((GROUPS, N), np.float32)}, braze.Error, r"scales 'y.scales' .* as \[10, 3\]"),
        ({"codes": np.zeros((GROUPS, N, 16), np.uint8)}, braze.Error, r"codes 'y.codes' .* as \[10, 3, 16\]"),
        ({"zeros": np.ones((2, N), np.uint8)}, braze.Error, r"zero points 'y.zeros' .* as \[10, 2\]"),
        ({"scales": np.ones((N, GROUPS), np.int32)}, braze.Error, "scales 'y.scales' .* must be floats"),
        ({"zeros": np.ones((N, GROUPS), np.uint8)}, braze.Error, "zero points 'y.zeros' .* call for 20 elements"),
        ({"groups": np.full(K, 3, np.int32)}, braze.Error, "'y.groups' hold 3 at position 0, but there are 3 groups"),
        ({"groups": np.full(K, -1, np.int32)}, braze.Error, "'y.groups' hold -1"),
        ({"groups": np.zeros(K, np.float32)}, braze.Error, "'y.groups' .* must be 80 integers"),
    ],
)
def test_matmul_n_bits_that_does_not_fit_is_refused_by_name(change, error, message):
    good = {"codes": np.zeros((N, GROUPS, BLOCK // 2), np.uint8), "scales": np.ones((N, GROUPS), np.float32)}
    sketch = new_sketch()
    add_n_bits(sketch, "y", **good | change)
    with pytest.raises(error, match=message):
        sketch.compile()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"codes": np.zeros((K, N), ml_dtypes.int2)}, braze.UnsupportedError, "'codes'.* INT2 is not supported"),
        ({"scales": np.ones((2, N), np.float32)}, braze.Error, r"scales 'scales' .* call for \[3, 10\]"),
        ({"scales": np.ones((1, N), np.float32)}, braze.Error, r"scales 'scales' .* call for \[3, 10\]"),
        ({"zeros": np.zeros((N, GROUPS), INT4)}, braze.Error, r"zero points 'zeros' .* call for \[3, 10\]"),
        ({"zeros": np.full((GROUPS, N), 99, np.int8)}, braze.Error, "zero points 'zeros' don't fit codes of 4 bits"),
    ],
)
def test_dequantize_linear_that_does_not_fit_is_refused_by_name(change, error, message):
    good = {"codes": np.zeros((K, N), INT4), "scales": np.ones((GROUPS, N), np.float32)}
    sketch = new_sketch()
    operands = [sketch.constant(value, name) for name, value in (good | change).items()]
    sketch.show("MatMul", "x", sketch.step("DequantizeLinear", *operands, axis=0, block_size=BLOCK))
    with pytest.raises(error, match=message):
        sketch.compile()


def test_only_dequantize_linear_reads_four_bit_tensors():
    sketch = new_sketch()
    sketch.show("CastLike", "x", sketch.constant(np.zeros(2, INT4), "like"))
    sketch.output(sketch.constant(np.zeros(2, UINT4), "shown"))
    cast, output = braze.check(sketch.model)
    assert "'like' has 4 bits" in cast
    assert "output 'shown': it has 4 bits" in output
