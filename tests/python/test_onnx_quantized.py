"""ONNX Runtime's MatMulNBits."""

import numpy as np
import pytest
from onnx import helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import braze
from onnx_sketch import Sketch
from oracle import relative_error, run_onnxruntime
from plans import launches

N, K, BLOCK, GROUPS = 10, 80, 32, 3  # the last group is short


def packed(codes, bits):
    """Each row starts on a byte, low nibbles first."""
    if bits == 8:
        return codes.astype(np.uint8)
    even = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
    return (even[..., ::2] | even[..., 1::2] << 4).astype(np.uint8)


def quantized_layer(bits=4, **operands):
    sketch = Sketch(opset=21)
    sketch.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    names = [
        None if operands.get(name) is None else sketch.constant(operands[name], name)
        for name in ("codes", "scales", "zeros", "groups", "bias")
    ]
    x = sketch.input("x", ["rows", K])
    sketch.show("MatMulNBits", x, *names, domain="com.microsoft", N=N, K=K, bits=bits, block_size=BLOCK, results=["y"])
    return sketch


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zero_points", ["none", "packed", "float"])
@pytest.mark.parametrize("act_order", [False, True])
def test_each_layout_matches_float64(bits, zero_points, act_order):
    random = np.random.default_rng(8)
    codes = random.integers(0, 1 << bits, (N, GROUPS, BLOCK))
    scales, bias = random.standard_normal((N, GROUPS), np.float32), random.standard_normal(N, np.float32)
    scales[0] = 0
    zeros = random.integers(0, 1 << bits, (N, GROUPS))
    zeros, stored_zeros = {
        "none": (np.full_like(zeros, 1 << (bits - 1)), None),
        "packed": (zeros, packed(zeros, bits).ravel()),
        "float": (zeros + 0.5, (zeros + 0.5).astype(np.float32)),
    }[zero_points]
    groups = random.permutation(K).astype(np.int32) // BLOCK if act_order else np.arange(K) // BLOCK
    operands = {"codes": packed(codes, bits), "scales": scales.ravel(), "zeros": stored_zeros, "bias": bias}
    sketch = quantized_layer(bits, **operands, groups=groups if act_order else None)
    model, inputs = sketch.compile(), sketch.feed(rows=7)
    weight = (codes.reshape(N, -1)[:, :K] - zeros[:, groups]) * scales[:, groups].astype(np.float64)
    assert relative_error(model.run(inputs)["y"], inputs["x"] @ weight.T + bias) < 1e-6
    assert len(launches(model)) == 1


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_model_from_onnxruntimes_quantizer_matches_it(caplog, symmetric):
    sketch = Sketch(opset=21)
    weight = np.random.default_rng(9).standard_normal((192, 48), np.float32)
    sketch.show("MatMul", sketch.input("x", ["batch", "tokens", 192]), weight, results=["y"])
    quantizer = MatMulNBitsQuantizer(sketch.model, block_size=128, is_symmetric=symmetric)
    quantizer.process()
    source, inputs = quantizer.model.model, sketch.feed(batch=2, tokens=5)
    assert [node.op_type for node in source.graph.node] == ["MatMulNBits"]
    assert relative_error(braze.compile(source, "cpu").run(inputs)["y"], run_onnxruntime(source, inputs)["y"]) < 1e-5
    assert "stored and multiplied as floats" in caplog.text


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"bits": 3}, braze.UnsupportedError, "'codes' has 3 bits"),
        ({"codes": np.zeros((N, GROUPS, BLOCK), np.uint8)}, braze.Error, "codes 'codes' .* call for 480 elements"),
        ({"scales": np.ones((N, 2), np.float32)}, braze.Error, "scales 'scales' .* call for 30 elements"),
        ({"zeros": np.ones((N, GROUPS), np.uint8)}, braze.Error, "zero points 'zeros' .* call for 20 elements"),
        ({"groups": np.full(K, 3, np.int32)}, braze.Error, "'groups' hold 3 at position 0, but there are 3 groups"),
        ({"groups": np.full(K, -1, np.int32)}, braze.Error, "'groups' hold -1"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(change, error, message):
    good = {"codes": np.zeros((N, GROUPS, BLOCK // 2), np.uint8), "scales": np.ones((N, GROUPS), np.float32)}
    with pytest.raises(error, match=message):
        quantized_layer(**good | change).compile()
