"""Attention, fused, against float64."""

import re

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import braze
from onnx_sketch import Sketch
from oracle import relative_error
from plans import attention_count, launches

# Twice the rounding of the weights and of the result, which is all that a right kernel adds.
TOLERANCE = {np.float64: 1e-12, np.float32: 2e-6, np.float16: 1e-3, ml_dtypes.bfloat16: 8e-3}
LOWEST = float(np.finfo(np.float32).min)


def plain_softmax(sketch, scores):
    return sketch.step("Softmax", scores, axis=-1)


def masked_softmax(sketch, scores):
    """A row of -inf gives zeros."""
    peak = sketch.step("Max", sketch.step("ReduceMax", scores, [-1]), LOWEST)
    weights = sketch.step("Exp", sketch.step("Sub", scores, peak))
    return sketch.step("Div", weights, sketch.step("Max", sketch.step("ReduceSum", weights, [-1]), 1.0))


def guarded_softmax(sketch, scores):
    weights = plain_softmax(sketch, scores)
    return sketch.step("Where", sketch.step("IsNaN", weights), 0.0, weights)


def attention(dtype, depth, columns=None, heads=3, masking=None, softmax=plain_softmax):
    """Heads split from [batch, tokens, heads x size] and joined again, as a transformer has it."""
    sketch = Sketch()

    def split(name, tokens, size, order):
        flat = sketch.input(name, ["batch", tokens, heads * size], dtype)
        return sketch.step("Transpose", sketch.step("Reshape", flat, [0, 0, heads, size]), perm=order)

    q, k = split("q", "queries", depth, [0, 2, 1, 3]), split("k", "keys", depth, [0, 2, 3, 1])
    v = split("v", "keys", columns or depth, [0, 2, 1, 3])
    scores = sketch.step("Mul", sketch.step("MatMul", q, k), np.array(0.25, dtype))
    if masking:
        scores = masking(sketch, scores)
    mixed = sketch.step("Transpose", sketch.step("MatMul", softmax(sketch, scores), v), perm=[0, 2, 1, 3])
    sketch.output(sketch.step("Reshape", mixed, [0, 0, heads * (columns or depth)], results=["y"]))
    return sketch


def feed(sketch, batch, queries, keys):
    random = np.random.default_rng(1)
    return {
        name: random.standard_normal(value.shape).astype(value.dtype) if name in "qkv" else value
        for name, value in sketch.feed(batch=batch, queries=queries, keys=keys).items()
    }


def reference(inputs, heads=3, change=lambda scores: scores):
    q, k, v = (inputs[name].astype(np.float64) for name in "qkv")
    q, k, v = (x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3) for x in (q, k, v))
    scores = change(q @ k.transpose(0, 1, 3, 2) / 4)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        mixed = (weights / weights.sum(-1, keepdims=True) @ v).transpose(0, 2, 1, 3)
    return mixed.reshape(*mixed.shape[:2], heads * v.shape[3])


@pytest.mark.parametrize(
    ("dtype", "depth", "columns"),
    [
        *((np.float16, depth, None) for depth in (8, 40, 64, 80, 128, 160, 256, 512)),
        (np.float16, 64, 32),
        (np.float16, 20, None),
        (np.float16, 192, 328),
        (ml_dtypes.bfloat16, 64, None),
        (ml_dtypes.bfloat16, 128, None),
        (np.float32, 64, None),
        (np.float32, 136, 24),
        (np.float32, 7, 130),
        (np.float64, 16, None),
    ],
)
@pytest.mark.kernels
def test_every_head_size_is_one_launch_and_right(target, dtype, depth, columns):
    sketch = attention(dtype, depth, columns)
    model = sketch.compile(target)
    assert all(len(bucket["launches"]) == 1 for bucket in model.inspect()["buckets"])
    for shape in [(1, 1, 1), (2, 7, 9), (1, 64, 128), (3, 129, 65), (9, 200, 257), (2, 5, 0)]:
        inputs = feed(sketch, *shape)
        assert relative_error(model.run(inputs)["y"], reference(inputs)) < TOLERANCE[dtype], shape


@pytest.mark.parametrize(
    ("dtype", "depth", "is_plain"),
    [(np.float16, 72, False), (np.float16, 512, False), (np.float32, 64, False), (np.float16, 20, True)],
)
def test_tensor_cores_take_the_head_sizes_that_suit_them(cuda_build, dtype, depth, is_plain):
    for target in ("sm_86", "sm_90"):
        (launch,) = launches(attention(dtype, depth).compile(target, dims={"batch": 1, "queries": 3, "keys": 3}))
        assert launch["reason"].startswith("plain") == is_plain
        assert not any(candidate["outcome"] == "dropped" for candidate in launch["rivals"])


def padding(value):
    def masking(sketch, scores):
        keep = sketch.input("keep", ["batch", 1, 1, "keys"], np.bool_)
        return sketch.step("Add", scores, sketch.step("Where", keep, np.float32(0), np.float32(value)))

    return masking


@pytest.mark.parametrize("precision", ["f32", "f16", "bf16"])
@pytest.mark.parametrize(("value", "nan_guard"), [(LOWEST, False), (-1e4, False), (-np.inf, False), (-np.inf, True)])
def test_a_fully_masked_row_gives_what_the_source_graph_gives(target, precision, value, nan_guard):
    sketch = attention(np.float32, 32, masking=padding(value), softmax=guarded_softmax if nan_guard else plain_softmax)
    inputs = feed(sketch, 3, 70, 150)
    inputs["keep"][1] = False
    inputs["keep"][2, ..., :100] = False  # whole tiles are masked before the first key that counts
    want = reference(inputs, change=lambda scores: scores + np.where(inputs["keep"], 0, value))
    got = sketch.compile(target, precision=precision).run(inputs)["y"]
    assert np.isnan(want[1]).all() == (value == -np.inf)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want) & (not nan_guard))
    # Beside -10,000 an f32 score keeps only three decimals.
    tolerance = {"f32": 1e-3 if value == -1e4 else 2e-6, "f16": 2e-3, "bf16": 1.6e-2}[precision]
    assert relative_error(np.nan_to_num(got), np.nan_to_num(want)) < tolerance


def selection(sketch, scores):
    return sketch.step("Where", sketch.input("keep", ["batch", 1, 1, "keys"], np.bool_), scores, -np.inf)


@pytest.mark.parametrize("precision", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("softmax", [plain_softmax, masked_softmax, guarded_softmax])
def test_nan_and_infinity_give_zeros_only_where_the_source_does(target, precision, softmax):
    sketch = attention(np.float32, 32, heads=1, masking=selection, softmax=softmax)
    inputs = feed(sketch, 5, 70, 300)
    inputs["keep"][:] = (np.arange(300) >= 130) & (np.arange(300) < 200)
    inputs["keep"][1] = False
    inputs["q"][0, 9, 3] = inputs["q"][1, 9, 3] = np.nan
    inputs["k"][2, 199, 5] = np.nan
    inputs["k"][3, [0, 129, 299], 5] = np.nan  # all masked
    if precision != "f16":  # there it can't be told from an overflow
        inputs["k"][4, 130, 0] = np.inf
    model = sketch.compile(target, precision=precision)
    assert attention_count(model) == 1
    got = model.run(inputs)["y"]

    want = reference(inputs, 1, lambda scores: np.where(inputs["keep"], scores, -np.inf))
    if softmax is not plain_softmax:
        want[1] = 0
    if softmax is guarded_softmax:
        want = np.nan_to_num(want)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    np.testing.assert_array_equal((got == 0).all(-1), (want == 0).all(-1))
    assert relative_error(np.nan_to_num(got), np.nan_to_num(want)) < {"f32": 2e-6, "f16": 2e-3, "bf16": 2e-2}[precision]


@pytest.mark.parametrize("softmax", [masked_softmax, guarded_softmax])
def test_an_overflow_of_f16_is_not_taken_for_a_mask(target, softmax):
    sketch = attention(np.float32, 32, heads=1, masking=selection, softmax=softmax)
    inputs = feed(sketch, 3, 70, 300)
    inputs["keep"][:] = np.arange(300) == 201
    inputs["keep"][2] = False
    inputs["k"][..., 0] = 1
    inputs["q"][:, 41, 0] = 1e5, -1e5, 1e5
    got = sketch.compile(target, precision="f16").run(inputs)["y"]
    assert np.isnan(got[:2, 41]).all() and np.isnan(got).sum() == 2 * 32
    assert not got[2].any()


def test_huge_scores_in_f16_give_the_right_row_or_none(target):
    sketch = attention(np.float16, 32, heads=1)
    inputs = feed(sketch, 1, 200, 70)
    inputs["q"][0, :, :4] = np.linspace(3e4, 6e4, 800).reshape(200, 4)
    inputs["k"][0, 33, :4] = 6e4
    (got,) = sketch.compile(target).run(inputs)["y"]
    for row in got[np.isfinite(got).all(-1)]:
        assert relative_error(row, inputs["v"][0, 33]) < 2e-3


def test_causal_masks_biases_and_soft_caps_are_computed_in_place(target):
    def masking(sketch, scores):
        queries, keys = (sketch.step("Gather", sketch.step("Shape", scores), axis) for axis in (2, 3))
        row = sketch.step("Unsqueeze", sketch.step("Range", sketch.step("Sub", keys, queries), keys, 1), [1])
        column = sketch.step("Range", 0, keys, 1)
        distance = sketch.step("Cast", sketch.step("Sub", row, column), to=TensorProto.FLOAT)
        biased = sketch.step("Sub", sketch.step("Tanh", scores), sketch.step("Mul", distance, slopes))
        return sketch.step("Where", sketch.step("LessOrEqual", column, row), biased, np.float32(-np.inf))

    slopes = np.array([0.5, 0.1, 0.01], np.float32).reshape(3, 1, 1)
    sketch = attention(np.float32, 64, masking=masking)
    for precision, tolerance in [("f32", 2e-6), ("f16", 2e-3)]:
        model = sketch.compile(target, precision=precision)
        shapes = [buffer["shape"] for bucket in model.inspect()["buckets"] for buffer in bucket["buffers"]]
        assert not any("queries" in shape and "keys" in shape for shape in shapes)
        for queries, keys in [(1, 33), (130, 130), (70, 200)]:
            inputs = feed(sketch, 2, queries, keys)
            distance = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
            want = reference(inputs, change=lambda s, d=distance: np.where(d >= 0, np.tanh(s) - d * slopes, -np.inf))
            assert relative_error(model.run(inputs)["y"], want) < tolerance


def band(before, after, value, adds, from_the_top):
    """Masks the keys more than `before` behind a query's position, or more than `after` ahead of it."""

    def masking(sketch, scores):
        queries, keys = (sketch.step("Gather", sketch.step("Shape", scores), axis) for axis in (2, 3))
        first = 0 if from_the_top else sketch.step("Sub", keys, queries)
        row = sketch.step("Unsqueeze", sketch.step("Range", first, queries if from_the_top else keys, 1), [1])
        column = sketch.step("Range", 0, keys, 1)
        tests = [sketch.step("Greater", column, sketch.step("Add", row, after))] if after is not None else []
        tests += [sketch.step("Less", column, sketch.step("Sub", row, before))] if before is not None else []
        is_hidden = sketch.step("Or", *tests) if len(tests) == 2 else tests[0]
        if adds:
            return sketch.step("Add", scores, sketch.step("Where", is_hidden, np.float32(value), np.float32(0)))
        return sketch.step("Where", sketch.step("Not", is_hidden), scores, np.float32(value))

    return masking


def heading_in(dump):
    """Of the one attention region."""
    (heading,) = re.findall("^attention over.*", next(dump.glob("*_regions.txt")).read_text(), re.MULTILINE)
    return heading


@pytest.mark.parametrize(
    ("before", "after", "value", "adds", "from_the_top", "found"),
    [
        (None, 0, -np.inf, False, False, "keys to 0 after"),
        (70, 0, -np.inf, True, False, "keys from 70 before to 0 after"),
        (3, -2, -np.inf, False, False, "keys from 3 before to -2 after"),
        (40, None, LOWEST, True, False, "keys from 40 before"),
        (None, 0, -np.inf, True, True, "keys to "),
        (None, 0, LOWEST, True, False, None),  # with more queries than keys, the first see all keys alike
        (None, 0, -1e4, True, True, None),
    ],
)
@pytest.mark.kernels
def test_masks_of_positions_become_a_band(target, tmp_path, before, after, value, adds, from_the_top, found):
    sketch = attention(np.float32, 32, masking=band(before, after, value, adds, from_the_top))
    model = sketch.compile(target, dump=tmp_path)
    assert found in heading_in(tmp_path) if found else "keys," not in heading_in(tmp_path)
    for queries, keys in [(1, 1), (1, 200), (200, 200), (70, 333), (150, 20)]:
        inputs = feed(sketch, 2, queries, keys)
        ahead = np.arange(keys) - (np.arange(queries)[:, None] + (0 if from_the_top else keys - queries))
        seen = (ahead <= (np.inf if after is None else after)) & (-ahead <= (np.inf if before is None else before))
        want = reference(inputs, change=lambda scores, seen=seen: scores + np.where(seen, 0, value))
        got = model.run(inputs)["y"]
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
        assert relative_error(np.nan_to_num(got), np.nan_to_num(want)) < 2e-6


@pytest.mark.parametrize(("window", "hole", "found"), [(50, False, "from 49 before to 0 after"), (50, True, None)])
@pytest.mark.parametrize("as_bools", [False, True])
def test_a_constant_mask_becomes_a_band_only_if_it_is_one(target, tmp_path, window, hole, found, as_bools):
    behind = np.arange(90)[:, None] - np.arange(90)
    seen = (behind >= 0) & (behind < window)
    seen[80, 70] = not hole
    addend = np.where(seen, 0, LOWEST).astype(np.float32)

    def masking(sketch, scores):
        return (
            sketch.step("Where", seen, scores, np.float32(LOWEST)) if as_bools else sketch.step("Add", scores, addend)
        )

    sketch = attention(np.float32, 32, masking=masking)
    model = sketch.compile(target, dims={"queries": 90, "keys": 90}, dump=tmp_path)
    assert found in heading_in(tmp_path) if found else "keys," not in heading_in(tmp_path)
    inputs = feed(sketch, 2, 90, 90)
    assert relative_error(model.run(inputs)["y"], reference(inputs, change=lambda scores: scores + addend)) < 2e-6


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_torchscript_exporters_causal_attention_in_f16_is_one_launch_with_a_band(target, tmp_path):
    torch = pytest.importorskip("torch")

    class Causal(torch.nn.Module):
        def forward(self, q, k, v):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    qkv = tuple(torch.randn(3, 2, 2, 70, 32, generator=torch.Generator().manual_seed(0)).half())
    axes = {name: {2: "tokens"} for name in "qkv"}
    torch.onnx.export(Causal(), qkv, tmp_path / "m.onnx", dynamo=False, input_names=[*"qkv"], dynamic_axes=axes)
    model = braze.compile(tmp_path / "m.onnx", target, dump=tmp_path / "dump")
    assert len(launches(model)) == 1 and "as f16, tokens keys, keys to 0 after" in heading_in(tmp_path / "dump")
    (got,) = model.run({name: x.numpy() for name, x in zip("qkv", qkv, strict=True)}).values()
    assert relative_error(got, Causal()(*(x.double() for x in qkv)).numpy()) < 1e-3


def window_and_padding(sketch, scores):
    """Each query sees itself and the 100 keys before it, less the padding. Masked scores get a finite number added."""
    positions = sketch.step("Range", 0, sketch.step("Gather", sketch.step("Shape", scores), 3), 1)
    row = sketch.step("Unsqueeze", positions, [1])
    is_near = sketch.step("Not", sketch.step("Less", positions, sketch.step("Sub", row, 100)))
    in_window = sketch.step("And", sketch.step("LessOrEqual", positions, row), is_near)
    keep = sketch.step("And", in_window, sketch.input("keep", ["batch", 1, 1, "keys"], np.bool_))
    return sketch.step("Add", scores, sketch.step("Where", keep, np.float32(0), np.float32(LOWEST)))


@pytest.mark.kernels
def test_skipping_masked_tiles_changes_nothing(target):
    sketch = attention(np.float32, 64, masking=window_and_padding)
    inputs = feed(sketch, 3, 700, 700)
    inputs["keep"][0] = True
    inputs["keep"][1, ..., :300] = False  # these rows see no key, and so attend to all 700 alike
    inputs["keep"][2, ..., 450:] = False
    distance = np.arange(700)[:, None] - np.arange(700)
    visible = (distance >= 0) & (distance <= 100) & inputs["keep"]
    want = reference(inputs, change=lambda scores: scores + np.where(visible, 0, LOWEST))
    got = sketch.compile(target, precision="f16").run(inputs)["y"]
    for rows in (slice(0, 300), slice(300, 550), slice(550, 700)):
        for sequence in range(3):
            assert relative_error(got[sequence, rows], want[sequence, rows]) < 2e-3


@pytest.mark.kernels
def test_masked_tiles_are_not_read(gpu):
    sketch = attention(np.float32, 64, masking=padding(-np.inf))
    inputs = feed(sketch, 1, 40, 1024)
    inputs["keep"][:] = np.arange(1024) // 128 == 3
    model = sketch.compile(gpu, precision="f16")
    want = model.run(inputs)["y"]
    inputs["v"][:, :128] = inputs["v"][:, 768:] = np.nan  # more than any tile away
    np.testing.assert_array_equal(model.run(inputs)["y"], want)
    assert np.isfinite(want).all()


@pytest.mark.parametrize(
    ("masking", "softmax", "hides"),
    [
        (None, plain_softmax, False),
        (padding(LOWEST), plain_softmax, True),
        (window_and_padding, plain_softmax, True),
        (window_and_padding, masked_softmax, True),
        (selection, masked_softmax, True),
    ],
)
def test_masks_are_seen_through(cuda_build, tmp_path, masking, softmax, hides):
    sketch = attention(np.float32, 64, masking=masking, softmax=softmax)
    sketch.compile("sm_80", precision="f16", dims={"batch": 1, "queries": 256, "keys": 256}, dump=tmp_path)
    (kernel,) = tmp_path.glob("kernels/flash_attention*")
    assert f"kHidesKeys = {str(hides).lower()}" in kernel.read_text()
