"""Overlapped launches change no bit, and every candidate of the native backend is right."""

import ml_dtypes
import numpy as np
import pytest

import braze
from onnx_sketch import Sketch
from plans import launches


def transformer(dtype=np.float16, width=256, layers=2):
    """Post-norm layers with a padding mask, so that each kind of native kernel follows another."""
    random, sketch = np.random.default_rng(6), Sketch()

    def linear(x, rows, columns):
        weight = (random.standard_normal((rows, columns)) / np.sqrt(rows)).astype(dtype)
        return sketch.step("Add", sketch.step("MatMul", x, weight), random.standard_normal(columns).astype(dtype))

    def norm(x, update):
        return sketch.step("LayerNormalization", sketch.step("Add", x, update), random.random(width).astype(dtype))

    x, keep = (
        sketch.input("x", ["batch", "tokens", width], dtype),
        sketch.input("keep", ["batch", 1, 1, "tokens"], bool),
    )
    for _ in range(layers):
        q, k, v = (linear(x, width, width) for _ in range(3))
        mixed = sketch.step("Attention", q, k, v, keep, q_num_heads=width // 64, kv_num_heads=width // 64)
        x = norm(x, linear(mixed, width, width))
        x = norm(x, linear(sketch.step("Gelu", linear(x, width, 4 * width)), 4 * width, width))
    sketch.show("Identity", x, results=["y"])
    return sketch


@pytest.mark.parametrize(("batch", "tokens"), [(1, 9), (1, 128), (7, 190)])
def test_a_thousand_overlapped_runs_give_the_bits_of_plain_ones(gpu, torch, batch, tokens):
    sketch = transformer()
    overlapped, plain = (sketch.compile(gpu, overlap=overlap) for overlap in (True, False))
    assert all(launch["overlaps"] for launch in launches(overlapped) if launch["backend"] == "native") == (
        gpu in ("sm_90", "sm_100", "sm_120")
    )
    assert not any(launch["overlaps"] for launch in launches(plain))
    first = {name: torch.from_numpy(value).cuda() for name, value in sketch.feed(batch=batch, tokens=tokens).items()}
    feeds = [first, {name: value.flip(-1) for name, value in first.items()}]
    wanted = [plain.run(feed)["y"] for feed in feeds]
    assert wanted[0].isfinite().all()
    assert not torch.equal(*wanted)
    context, got = overlapped.context(), torch.empty_like(wanted[0])
    for run in range(1000):
        context.enqueue(feeds[run % 2], {"y": got}, torch.cuda.current_stream().cuda_stream)
        assert torch.equal(got, wanted[run % 2]), run
        context.poison_arena()
    assert context.counters["graph_replays"] >= 999


def test_only_a_target_with_pdl_overlaps_launches(cuda_build):
    sketch = transformer(layers=1)
    for target, overlap, expected in [("sm_90", True, True), ("sm_90", False, False), ("sm_89", True, False)]:
        model = sketch.compile(target, overlap=overlap, backends=["native"], dims={"batch": 1, "tokens": 32})
        assert {launch["overlaps"] for launch in launches(model)} == {expected}


@pytest.mark.parametrize(
    ("dtype", "width", "batch", "tokens"),
    [(np.float16, 192, 1, 37), (ml_dtypes.bfloat16, 320, 1, 131), (np.float16, 320, 9, 333)],
)
@pytest.mark.kernels
def test_every_native_candidate_agrees_with_the_plain_kernels(gpu, dtype, width, batch, tokens):
    model = braze.compile(
        transformer(dtype, width, layers=1).model,
        gpu,
        tune="full",
        backends=["native"],
        dims={"batch": batch, "tokens": tokens},
    )
    candidates = [candidate for launch in launches(model) for candidate in launch["rivals"]]
    assert [candidate for candidate in candidates if candidate["outcome"] == "dropped"] == []
    measured = [candidate["name"] for candidate in candidates if candidate["outcome"] == "measured"]
    assert any(name.startswith(("flash_attention", "wgmma_attention")) for name in measured)
    if gpu == "sm_90":  # other targets leave matmuls of many rows to cuBLASLt
        assert len(measured) > 20
