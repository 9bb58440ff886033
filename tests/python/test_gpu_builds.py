"""What no other test builds without a GPU: the kernels of each family, of FP8 and of convolutions."""

import numpy as np
import pytest
import torch

import braze
from encoders import ENCODERS, Encoder
from families import DECODERS, save_decoder
from onnx_sketch import Sketch

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cuda_build")]


def launches(source, **options):
    model = braze.compile(source, "sm_90", tune="off", **options)
    return {launch["name"] for bucket in model.inspect()["buckets"] for launch in bucket["launches"]}


@pytest.mark.parametrize(
    ("name", "quantize"), [*((name, None) for name in DECODERS), ("gpt_oss", "int4"), ("mixtral", "fp8")]
)
def test_a_language_model(name, quantize, tmp_path):
    save_decoder(tmp_path, name, torch.bfloat16)
    assert any(each.startswith("attention") for each in launches(tmp_path, quantize=quantize, calibrate="none"))


@pytest.mark.parametrize("precision", ["f32", "f16", "bf16"])
def test_an_fp8_cache(precision, tmp_path):
    save_decoder(tmp_path, "olmo2")
    assert any(each.startswith("attention") for each in launches(tmp_path, precision=precision, kv_cache="fp8"))


@pytest.mark.parametrize(("precision", "skeleton"), [("bf16", "chunked_delta_rule"), ("f32", "delta_rule")])
def test_a_hybrid_with_heads_of_128(precision, skeleton, tmp_path):
    save_decoder(tmp_path, "qwen3_5_text", linear_key_head_dim=128, linear_value_head_dim=128)
    kernels = braze.compile(tmp_path, "sm_90", tune="off", precision=precision).inspect()["kernels"]
    assert {each["name"].rpartition("_")[0] for each in kernels if "delta_rule" in each["name"]} == {skeleton}


@pytest.mark.parametrize("kind", ENCODERS)
def test_an_encoder(kind, tmp_path):
    Encoder(tmp_path, kind, labels=1)
    assert any(name.startswith("attention") for name in launches(tmp_path, precision="f16"))


def test_windows_and_top_k():
    m = Sketch(opset=21)
    x = m.step("Conv", m.input("x", [1, 3, 8, 8]), np.ones((8, 3, 3, 3), np.float32), pads=[1] * 4)
    x = m.step("Resize", m.step("MaxPool", x, kernel_shape=[2, 2]), None, [1.0, 1.0, 2.0, 2.0], mode="linear")
    m.show("TopK", x, [2], results=2)
    assert any(name.startswith("matmul") for name in launches(m.model, precision="f16"))
