"""Convolutions, pools, Resize, TopK and dynamic quantization: from ONNX, and under torch.compile."""

import numpy as np
import pytest
import torch
import transformers

import braze
from onnx_sketch import Sketch
from oracle import relative_error, run_onnxruntime

F = torch.nn.functional


def weights(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32) / 4


def test_convolutions_of_any_size(target):
    m = Sketch(opset=21)
    image, sound = m.input("image", ["n", 6, "h", "w"]), m.input("sound", ["n", 6, "w"])
    m.show("Conv", image, weights(5, 6, 3, 2), weights(5), strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1])
    m.show("Conv", image, weights(4, 3, 3, 3), group=2, auto_pad="SAME_LOWER", strides=[2, 3])
    m.show("Conv", image, weights(12, 1, 3, 3), weights(12), group=6, pads=[1] * 4)
    m.show("Conv", sound, weights(7, 6, 3), strides=[2], pads=[1, 1])
    m.assert_right(target, m.feed(n=2, h=9, w=8), m.feed(n=1, h=1, w=2))


def test_a_convolution_is_one_matmul_with_its_bias(target):
    m = Sketch(opset=21)
    m.show("Relu", m.step("Conv", m.input("x", ["n", 8, 12, 12]), weights(16, 8, 4, 4), weights(16), strides=[4, 4]))
    for bucket in m.compile(target).inspect()["buckets"]:
        assert [launch["name"] for launch in bucket["launches"]] == ["copy", "matmul+add+max", "copy"]
    m.assert_right(target, m.feed(n=3))


@pytest.mark.parametrize("size", [6, "h"])
def test_a_residual_block_keeps_its_channels_last(target, size):
    m = Sketch(opset=21)
    x = m.step("Relu", m.step("Conv", m.input("x", ["n", 8, size, 5]), weights(16, 8, 1, 1), weights(16)))
    y = m.step("Conv", x, weights(24, 16, 1, 1))
    y = m.step("Relu", m.step("BatchNormalization", y, weights(24), weights(24), weights(24), abs(weights(24)) + 1))
    y = m.step("Add", m.step("Conv", y, weights(16, 24, 1, 1), weights(16)), x)
    m.show("Relu", y)
    for bucket in m.compile(target).inspect()["buckets"]:
        # A tail is the part of its epilogue that cuBLASLt can't do.
        kinds = [launch["name"].split("+")[0] for launch in bucket["launches"] if "(tail)" not in launch["name"]]
        assert kinds == ["copy", "matmul", "matmul", "matmul", "copy"]
    m.assert_right(target, m.feed(n=3, h=7), m.feed(n=1, h=1))


def test_a_window_larger_than_its_input_is_an_error():
    m = Sketch(opset=21)
    m.show("Conv", m.input("x", [1, 1, "w"]), weights(1, 1, 5))
    with pytest.raises(braze.Error, match="slides a window of 5"):
        m.compile().run(m.feed(w=4))


def test_pools_and_norms_of_any_size(target):
    m = Sketch(opset=21)
    x = m.input("x", [2, 6, "h", "w"])
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    m.show("MaxPool", x, **window, results=2)
    m.show("AveragePool", x, **window)
    m.show("LpPool", x, kernel_shape=[2, 2], p=3)
    m.show("GlobalAveragePool", x)
    m.show("GlobalLpPool", x, p=3)
    m.show("InstanceNormalization", x, weights(6), weights(6))
    m.show("GroupNormalization", x, weights(6), weights(6), num_groups=3)
    m.assert_right(target, m.feed(h=8, w=7), m.feed(h=3, w=4))


def test_resize_by_scales_that_f32_does_not_hold(target):
    m = Sketch(opset=12)
    x, no_roi = m.input("x", [1, 1, 30, 10]), np.zeros(0, np.float32)
    for transform, rounding, scales in [
        ("asymmetric", "floor", [0.2, 1.2]),
        ("asymmetric", "floor", [1 / 3, 0.4]),
        ("half_pixel", "round_prefer_ceil", [0.1, 0.6]),
        ("tf_half_pixel_for_nn", "floor", [0.2, 1.2]),
        ("align_corners", "floor", [0.6, 1.2]),
    ]:
        settings = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
        m.show("Resize", x, no_roi, np.float32([1, 1, *scales]), **settings)
    m.assert_right(target, m.feed())


def test_a_pools_index_is_that_of_its_last_nan():
    def pool(x):
        return F.max_pool2d(x, 2, return_indices=True)

    x = torch.tensor([[[np.nan, 1, 5, 5], [2, np.nan, 5, 0]]])
    torch.testing.assert_close(torch.compile(pool, backend="braze")(x), pool(x), equal_nan=True)


def test_resize_of_any_size(target):
    m = Sketch(opset=21)
    x = m.input("x", [1, 2, "h", "w"])
    m.show("Resize", x, None, [1.0, 1.0, 2.0, 0.5], coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    m.show("Resize", x, None, None, [1, 2, 7, 3], mode="cubic")
    m.show("Resize", x, None, [1.0, 1.0, 3.0, 2.0], mode="linear", coordinate_transformation_mode="align_corners")
    m.assert_right(target, m.feed(h=4, w=9), m.feed(h=1, w=2))


@pytest.mark.parametrize("largest", [True, False])
def test_top_k_orders_ties_infinities_and_nans_as_a_stable_sort_does(largest, target):
    m = Sketch(opset=21)
    x, whole = m.input("x", [70, "n"]), m.input("whole", [70, "n"], np.int64)
    counts = [(x, 12), (x, 66), (whole, 3)]
    names = [m.show("TopK", name, [k], axis=0, largest=largest, results=2) for name, k in counts]
    dice = np.random.default_rng(0)
    values = np.float32([np.nan, np.inf, -np.inf, 0, 1, 2])
    feed = {
        x: np.stack([dice.choice(values, 70, p=dice.dirichlet([0.2] * 6)) for _ in range(40)], 1),
        whole: m.feed(n=40)[whole],
    }
    got = m.compile(target).run(feed)
    for (name, k), results in zip(counts, names, strict=True):
        for result, want in zip(
            results, torch.from_numpy(feed[name]).sort(dim=0, descending=largest, stable=True), strict=True
        ):
            np.testing.assert_array_equal(got[result], want[:k])


def test_dynamic_quantization_is_exact(target):
    m = Sketch(opset=21)
    codes, _, zero = m.show("DynamicQuantizeLinear", m.input("x", [2, "s", 700]), results=3)
    dice = np.random.default_rng(0)
    m.show("MatMulInteger", codes, dice.integers(0, 256, (700, 5), np.uint8), zero, dice.integers(0, 9, 5, np.uint8))
    m.assert_right(target, m.feed(s=3), {"x": np.zeros((2, 1, 700), np.float32)})


SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
SPEECH = {
    "d_model": 32,
    "encoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_layers": 1,
    "decoder_attention_heads": 2,
}
MODELS = {
    "vit": ("google/vit-base-patch16-224", SMALL | {"image_size": 32}),
    "resnet": (
        "microsoft/resnet-50",
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1], "image_size": 45},
    ),
    "whisper": ("openai/whisper-tiny", SPEECH | {"max_source_positions": 20, "encoder_ffn_dim": 48}),
}


class Features(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        config = model.config
        self.model = model.encoder if config.model_type == "whisper" else model
        side = getattr(config, "image_size", 224)
        self.shape = (80, 2 * config.max_source_positions) if config.model_type == "whisper" else (3, side, side)

    def forward(self, x):
        return self.model(x).last_hidden_state


def assert_matches_pytorch(model, target, folder):
    model = Features(model).eval().requires_grad_(False)
    x = torch.randn(2, *model.shape, generator=torch.manual_seed(0))
    want = model(x).numpy()
    options = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": 17}
    torch.onnx.export(model, (x[:1],), folder / "model.onnx", dynamo=False, **options)
    assert (
        relative_error(braze.compile(folder / "model.onnx", target, tune="off").run({"x": x.numpy()})["y"], want) < 1e-4
    )
    device = "cpu" if target == "cpu" else "cuda"
    compiled = torch.compile(model.to(device), backend="braze", fullgraph=True, dynamic=False, options={"tune": "off"})
    assert relative_error(compiled(x.to(device)).cpu().numpy(), want) < 1e-4


@pytest.mark.parametrize("kind", MODELS)
def test_a_small_model_from_onnx_and_under_torch_compile(kind, target, tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **MODELS[kind][1])
    assert_matches_pytorch(transformers.AutoModel.from_config(config), target, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_a_published_model_from_onnx_and_under_torch_compile(kind, target, tmp_path):
    assert_matches_pytorch(transformers.AutoModel.from_pretrained(MODELS[kind][0]), target, tmp_path)


def test_windows_under_torch_compile(target):
    def windows(x, filters):
        return (
            F.conv1d(x[:, :, 0], filters[:, :, 0], padding="same", groups=2),
            F.conv2d(x[0], filters, stride=2, padding=1, dilation=(1, 2), groups=2),
            *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.adaptive_avg_pool2d(x, (2, 3)),
            F.group_norm(x, 2),
            F.instance_norm(x),
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (5, 9), mode="bicubic"),
            *x.topk(3, dim=2),
        )

    generator = torch.manual_seed(0)
    inputs = [torch.randn(shape, generator=generator) for shape in ((2, 4, 8, 7), (6, 2, 3, 3))]
    compiled = torch.compile(windows, backend="braze", fullgraph=True, dynamic=False, options={"tune": "off"})
    got = compiled(*(each.to("cpu" if target == "cpu" else "cuda") for each in inputs))
    torch.testing.assert_close([each.cpu() for each in got], list(windows(*inputs)))


@pytest.mark.slow
def test_a_published_model_with_dynamic_quantization():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ids = np.array([[101, 1996, 4937, 2003, 6680, 1012, 102]])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    got, want = braze.compile(path, "cpu", tune="off").run(feed), run_onnxruntime(path, feed)
    # A last bit can move an activation to the next of its 255 steps.
    assert relative_error(got["last_hidden_state"], want["last_hidden_state"]) < 0.05
