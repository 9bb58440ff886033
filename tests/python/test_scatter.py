"""Scatters, against a loop over the updates."""

import numpy as np
import pytest

import braze
from onnx_sketch import Sketch
from plans import launch_names, launches


def scattering(dtype=np.float32):
    sketch = Sketch()
    x, at = sketch.input("x", ["rows", 3], dtype), sketch.input("at", ["count", 1], np.int64)
    sketch.show("ScatterND", x, at, sketch.input("new", ["count", 3], dtype), results=["y"], name="scatter")
    return sketch


def feed(sketch, rows, count):
    at = np.random.default_rng(0).integers(-rows, max(rows, 1), (count, 1))
    return sketch.feed(rows=rows, count=count) | {"at": at}


def scattered(x, at, new):
    result = x.copy()
    for row, update in zip(at[:, 0], new, strict=True):
        result[row] = update
    return result


@pytest.mark.parametrize("dtype", [np.float16, np.int64])
@pytest.mark.kernels
def test_the_later_of_equal_indices_wins(target, dtype):
    sketch = scattering(dtype)
    model = sketch.compile(target)
    # A shape that recurs is replayed, and must not see the run before it.
    for rows, count in [(0, 0), (5, 0), (1, 1), (7, 60_000), (100_001, 50_000), *[(300, 40)] * 4]:
        inputs = feed(sketch, rows, count)
        for at in (inputs["at"], inputs["at"] // 2):
            inputs["at"] = at
            np.testing.assert_array_equal(model.run(inputs)["y"], scattered(**inputs))


def test_a_bad_index_is_reported_and_harms_no_later_run(target):
    sketch = scattering()
    model = sketch.compile(target)
    for rows, index in [(5, 5), (5, -6), (5, 2**40), (0, 0)]:
        with pytest.raises(braze.Error, match=f"index {index} is out of range for node 'scatter'"):
            model.run(sketch.feed(rows=rows, count=1) | {"at": np.array([[index]])})
    inputs = feed(sketch, 5, 3)
    np.testing.assert_array_equal(model.run(inputs)["y"], scattered(**inputs))


@pytest.mark.parametrize("fusion", ["all", "none"])
def test_scatters_chain_with_the_work_around_them(target, fusion):
    sketch = Sketch()
    x = sketch.step("MatMul", sketch.input("x", ["n", 4]), np.eye(4, dtype=np.float32) * 2)
    at = sketch.step("ArgMax", sketch.input("votes", ["n", "n"]), axis=1)
    first = sketch.show("ScatterND", x, at, sketch.step("Neg", x))
    second = sketch.step("ScatterND", sketch.step("Abs", first), [[0, 1], [-1, 2], [0, 1]], [7.0, 8.0, 9.0])
    sketch.show("ReduceSum", second, [1])
    model = sketch.compile(target, fusion=fusion)
    for n in (1, 50):
        inputs = sketch.feed(n=n)
        want = scattered(2 * inputs["x"], inputs["votes"].argmax(1)[:, None], -2 * inputs["x"])
        got, sums = model.run(inputs).values()
        np.testing.assert_array_equal(got, want)
        want = np.abs(want)
        want[-1, 2], want[0, 1] = 8, 9
        np.testing.assert_allclose(sums[:, 0], want.sum(1), rtol=1e-6)


def check_work_is_linear(target):
    def work(size):
        model = scattering().compile(target, dims={"rows": size, "count": size})
        assert launch_names(model)[:2] == ["scatter (fill)", "scatter"] and len(launches(model)) == 3
        return sum(int(launch["flops"]) + int(launch["bytes"]) for launch in launches(model))

    assert work(10_000) <= 10 * work(1000)


def test_work_grows_with_the_rows_plus_the_updates():
    check_work_is_linear("cpu")


def test_work_grows_with_the_rows_plus_the_updates_on_a_gpu(cuda_build):
    check_work_is_linear("sm_90")
