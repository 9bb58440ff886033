"""Matmul and its epilogues, in each backend, against float64."""

import ml_dtypes
import numpy as np
import pytest

from activations import gelu, gelu_tanh
from candidates import Candidates
from onnx_sketch import Sketch
from oracle import relative_error
from plans import launches, winners_in

# The result's rounding, and that of a product handed from a library's GEMM to a second launch.
TOLERANCE = {np.float64: 1e-13, np.float32: 2e-6, np.float16: 1e-3, ml_dtypes.bfloat16: 8e-3}

QUICK = ["--backends", "native,cublaslt"]  # to build

# Each is the steps after x @ weight + bias, the same in NumPy, and whether cuBLASLt can do them all.
EPILOGUES = {
    "bias": (lambda s, y: y, lambda y, r: y, True),
    "residual": (lambda s, y: s.step("Add", "r", y), lambda y, r: y + r, True),
    "relu": (lambda s, y: s.step("Relu", y), lambda y, r: np.maximum(y, 0), False),
    "gelu_tanh": (lambda s, y: s.step("Gelu", y, approximate="tanh"), lambda y, r: gelu_tanh(y), True),
    "gelu": (lambda s, y: s.step("Gelu", y), lambda y, r: gelu(y), False),
    "gate": (lambda s, y: s.step("Mul", s.step("Sigmoid", y), "r"), lambda y, r: r / (1 + np.exp(-y)), False),
}


def linear(dtype, depth, columns, epilogue):
    random = np.random.default_rng(2)
    weight = (random.standard_normal((depth, columns)) / np.sqrt(depth)).astype(dtype)
    bias = random.standard_normal(columns).astype(dtype)
    sketch = Sketch()
    x, _ = sketch.input("x", ["rows", depth], dtype), sketch.input("r", ["rows", columns], dtype)
    steps, in_numpy, _ = EPILOGUES[epilogue]
    sketch.show("Identity", steps(sketch, sketch.step("Add", sketch.step("MatMul", x, weight), bias)), results=["y"])

    def check(model, rows):
        inputs = {"x": random.standard_normal((rows, depth)), "r": random.standard_normal((rows, columns))}
        inputs = {name: value.astype(dtype) for name, value in inputs.items()}
        x, r, w, b = (value.astype(np.float64) for value in (*inputs.values(), weight, bias))
        assert relative_error(model.run(inputs)["y"], in_numpy(x @ w + b, r)) < TOLERANCE[dtype], rows

    return sketch, check


def each_backend(target):
    return [None] if target == "cpu" else [["native"], ["cublaslt"]]


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_epilogues(target, epilogue):
    sketch, check = linear(np.float16, 136, 200, epilogue)
    for backends in each_backend(target):
        model = sketch.compile(target, backends=backends)
        for rows in (0, 1, 17, 129, 300, 1100, 4200):
            check(model, rows)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (37, 5), (768, 512)])
@pytest.mark.kernels
def test_types_and_ragged_sizes(target, dtype, depth, columns):
    sketch, check = linear(dtype, depth, columns, "residual")
    for backends in each_backend(target):
        model = sketch.compile(target, backends=backends)
        for rows in (3, 70, 515):
            check(model, rows)


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_cublaslt_takes_the_epilogues_that_it_has(cuda_build, epilogue):
    sketch, _ = linear(np.float16, 64, 64, epilogue)
    backends = [launch["backend"] for launch in launches(sketch.compile("sm_80", backends=["cublaslt"]))]
    assert backends == (["cublaslt"] if EPILOGUES[epilogue][2] else ["cublaslt", "native"])


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_no_epilogue_loses_a_nan(target, epilogue):
    sketch, _ = linear(np.float16, 136, 200, epilogue)
    for backends in each_backend(target):
        model = sketch.compile(target, backends=backends)
        for rows in (3, 300):
            inputs = sketch.feed(rows=rows)
            inputs["x"][1, 7] = np.nan
            is_nan = np.isnan(model.run(inputs)["y"])
            assert is_nan[1].all() and is_nan.sum() == 200


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.int64])
@pytest.mark.kernels
def test_batched_transposed_and_broadcast_operands(target, dtype):
    sketch = Sketch()
    a, b = sketch.input("a", [2, 3, "k", "m"], dtype), sketch.input("b", [3, "n", "k"], dtype)
    sketch.show("MatMul", sketch.step("Transpose", a, perm=[0, 1, 3, 2]), sketch.step("Transpose", b, perm=[0, 2, 1]))
    model = sketch.compile(target)
    for m, n, k in [(1, 1, 1), (5, 1, 3), (1, 4, 9), (70, 66, 33), (4, 4, 0)]:
        inputs = sketch.feed(m=m, n=n, k=k)
        want = inputs["a"].astype(np.float64).swapaxes(2, 3) @ inputs["b"].astype(np.float64).swapaxes(1, 2)
        (got,) = model.run(inputs).values()
        assert relative_error(got, want) <= TOLERANCE.get(dtype, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.kernels
def test_every_candidate_for_batches_in_any_layout(gpu, braze_cli, tmp_path, dtype, transposes):
    """Transposed, both operands are staged and the right one is broadcast. Otherwise neither is."""
    sketch, (m, n, k) = Sketch(), (70, 67, 133) if transposes else (70, 72, 136)
    a = sketch.input("a", [3, k, m] if transposes else [3, m, k], dtype)
    b = sketch.input("b", [1, k, n] if transposes else [3, n, k], dtype)
    swapped = sketch.step("Transpose", a if transposes else b, perm=[0, 2, 1])
    sketch.show("MatMul", *((swapped, b) if transposes else (a, swapped)), results=["y"])
    inputs = sketch.feed()
    a, b = (value.astype(np.float64) for value in inputs.values())
    want = a.swapaxes(1, 2) @ b if transposes else a @ b.swapaxes(1, 2)
    for model in Candidates(braze_cli, tmp_path, sketch.model, ["--target", gpu, *QUICK]).winning_in_turn():
        assert relative_error(model.run(inputs)["y"], want) < TOLERANCE[dtype], winners_in(
            model.inspect()["buckets"][0]
        )


def product_of_inputs(rows, channels, depth):
    sketch = Sketch()
    a, b = sketch.input("a", [rows, depth]), sketch.input("b", [channels, depth])
    sketch.show("MatMul", a, sketch.step("Transpose", b), results=["y"])
    return sketch


@pytest.mark.kernels
def test_f32_is_as_accurate_as_sums_in_f32(target):
    """Positive terms show a sum that truncates: TF32 is 1e-4 off, and the tensor cores' own f32 sums 4e-5."""
    random = np.random.default_rng(4)
    a, b = random.random((2, 256, 8192), np.float32)
    model = product_of_inputs(256, 256, 8192).compile(target, backends=each_backend(target)[0])
    assert relative_error(model.run({"a": a, "b": b})["y"], a.astype(np.float64) @ b.T) < TOLERANCE[np.float32]


@pytest.mark.kernels
def test_f32_keeps_every_bit_and_every_special_value(target):
    model = product_of_inputs(64, 64, 64).compile(target, backends=each_backend(target)[0])
    random, identity = np.random.default_rng(4), np.eye(64, dtype=np.float32)
    a = np.ldexp(random.uniform(1, 2, (64, 64)), random.integers(-100, 127, (64, 64))).astype(np.float32)
    a[0, 0] = np.finfo(np.float32).max
    np.testing.assert_array_equal(model.run({"a": a, "b": identity})["y"], a)
    np.testing.assert_array_equal(model.run({"a": identity, "b": -a})["y"], -a.T)
    a = np.zeros((64, 64), np.float32)
    a[:, 37] = np.resize([np.inf, -np.inf, np.nan, 0, 1, -1.2345678, 3e-10, 7.7e10], 64)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(model.run({"a": a, "b": a})["y"], np.outer(a[:, 37], a[:, 37]), rtol=3e-7)


@pytest.mark.parametrize(("depth", "pitch", "columns", "rows"), [(301, 304, 200, 300), (1736, 1744, 8192, 4096)])
def test_a_weight_whose_rows_are_misaligned_is_padded_once(cuda_build, depth, pitch, columns, rows):
    """TMA takes rows of 1,736, but slowly."""
    sketch, _ = linear(np.float16, depth, columns, "bias")
    model = sketch.compile("sm_90", backends="native", dims={"rows": rows})
    assert [launch["name"] for launch in launches(model)] == ["matmul+add (left operand)", "matmul+add"]
    assert model.inspect()["weight_bytes"] == 2 * columns * (pitch + 1)


def test_products_of_one_input_are_one_launch(target):
    random = np.random.default_rng(3)
    sketch = Sketch()
    x = sketch.input("x", ["batch", "tokens", 24])
    parts = [sketch.step("MatMul", x, random.standard_normal((24, 16), np.float32)) for _ in range(3)]
    parts[0] = sketch.step("Add", parts[0], random.standard_normal(16, np.float32))
    parts[2] = sketch.step("Add", random.standard_normal(16, np.float32), parts[2])
    sketch.show("Sum", *parts)
    assert [launch["name"] for launch in launches(sketch.compile(target))] == ["matmul+add", "add"]
    sketch.assert_right(target, sketch.feed(batch=2, tokens=5))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_few_rows_on_the_cpu_read_every_weight_exactly(dtype):
    """They take no BLAS. Each column has one value, at a place that moves through the vectors and their tail."""
    depth = 19
    values = np.arange(2**16, dtype=np.uint16).view(dtype)[:-1]
    weight = np.zeros((depth, values.size), dtype)
    weight[np.arange(values.size) % depth, np.arange(values.size)] = values
    sketch = Sketch()
    sketch.show("MatMul", sketch.input("x", ["rows", depth], dtype), weight, results=["y"])
    model = sketch.compile("cpu")
    for rows in 1, 4, 5:
        y = model.run({"x": np.ones((rows, depth), dtype)})["y"]
        np.testing.assert_array_equal(y.astype(np.float32), np.tile(values.astype(np.float32), (rows, 1)))
