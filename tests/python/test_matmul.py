"""Matmul and its epilogues, in each backend, against float64."""

import ml_dtypes
import numpy as np
import pytest

from activations import gelu, gelu_tanh
from onnx_sketch import Sketch
from oracle import relative_error
from plans import launches

# The result's rounding, and that of a product handed from a library's GEMM to a second launch.
TOLERANCE = {np.float64: 1e-13, np.float32: 2e-6, np.float16: 1e-3, ml_dtypes.bfloat16: 8e-3}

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
