"""The Python interface, on host arrays."""

import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

import braze
from small_models import VOCABULARY, WIDTH, assert_encodes, encoder, encoder_inputs, pointwise, unsupported_model


@pytest.fixture(scope="module")
def model(target):
    return braze.compile(encoder(), target=target)


@pytest.fixture(scope="module")
def cpu_model():
    return braze.compile(encoder(), target="cpu")


@pytest.mark.parametrize(("batch", "seq"), [(1, 1), (3, 17), (2, 512), (0, 5)])
def test_one_model_takes_any_shape(model, batch, seq):
    inputs = encoder_inputs(batch, seq)
    assert_encodes(inputs, model.run(dict(reversed(inputs.items()))))
    shapes = model.output_shapes({name: array.shape for name, array in inputs.items()})
    assert shapes == {"hidden": (batch, seq, WIDTH), "pooled": (batch, WIDTH)}


def misaligned(array, offset):
    copy = np.empty(array.nbytes + offset, np.uint8)[offset:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "read-only": lambda array: np.broadcast_to(array, array.shape),
    "off by a byte": lambda array: misaligned(array, 1),
    "off by an element": lambda array: misaligned(array, array.itemsize),
    "float64": lambda array: array.astype(np.float64),
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("form", FORMS)
def test_arrays_may_come_in_any_form(model, form):
    inputs = encoder_inputs(3, 5)
    assert_encodes(inputs, model.run({name: FORMS[form](array) for name, array in inputs.items()}))


@pytest.mark.parametrize(
    ("operator", "x", "want"),
    [
        ("Not", np.array([True, False]), np.array([False, True])),
        ("Neg", np.array(2.5, np.float16), np.array(-2.5, np.float16)),
        ("Neg", np.array([3, -1], ml_dtypes.bfloat16), np.array([-3, 1], ml_dtypes.bfloat16)),
    ],
    ids=["bool", "0-d f16", "bf16"],
)
def test_element_types_go_in_and_come_out(target, operator, x, want):
    source = pointwise(operator, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    y = braze.compile(source, target=target).run({"x": x})["y"]
    assert (y.dtype, y.shape, y.tobytes()) == (want.dtype, want.shape, want.tobytes())


def test_outputs_belong_to_the_caller(model):
    inputs = encoder_inputs(2, 4)
    first = model.run(inputs)
    model.run(encoder_inputs(2, 4, seed=1))["hidden"][...] = 0
    assert_encodes(inputs, first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": [[1]]}, "no input 'id'. Its inputs are: 'ids', 'scale'"),
        ({"ids": np.zeros(4, int)}, r"'ids' has shape \[4\], of rank 1, but the model takes \[batch, seq\]"),
        ({"ids": np.zeros((2, 5), int)}, "axis 1 of input 'scale' is 4, but axis 1 of input 'ids' is 5"),
        ({"scale": np.zeros((2, 4, 3), np.float32)}, "axis 2 of input 'scale' is 3, but must be 1"),
        (encoder_inputs(1, 513), "513.*512"),
        ({"ids": np.full((2, 4), 0.5)}, "'ids' is f64, but the model takes i64, and element 0, 0.5, doesn't convert"),
        ({"ids": np.full((2, 4), "a")}, "'ids' has the element type <U1"),
        ({"ids": np.full((2, 4), VOCABULARY)}, "index 50 is out of range for .*'embed'.* 50 entries.* input 'ids'"),
    ],
)
def test_a_bad_input_is_named_and_the_model_lives_on(model, change, message):
    inputs = encoder_inputs(2, 4)
    with pytest.raises(braze.Error, match=message):
        model.run(inputs | change)
    assert_encodes(inputs, model.run(inputs))


def test_a_missing_input_is_named(cpu_model):
    with pytest.raises(braze.Error, match=r"input 'scale' is missing: pass it as f32\[batch, seq, 1\]"):
        cpu_model.run({"ids": [[1]]})


def test_threads_share_a_model_and_keep_their_errors(model):
    def work(seed):
        inputs = encoder_inputs(1 + seed % 3, 1 + seed % 7, seed)
        if seed % 5 == 0:
            with pytest.raises(braze.Error, match=f"index {1000 + seed} "):
                model.run(inputs | {"ids": np.full_like(inputs["ids"], 1000 + seed)})
        assert_encodes(inputs, model.run(inputs))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(200)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_run(cpu_model):
    inputs = encoder_inputs(4, 512)
    want = cpu_model.run(inputs)["hidden"]
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if np.array_equal(cpu_model.run(inputs)["hidden"], want) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_context_writes_into_the_callers_arrays(cpu_model):
    inputs = encoder_inputs(2, 3)
    outputs = {"hidden": np.empty((2, 3, WIDTH), np.float32), "pooled": misaligned(np.zeros((2, WIDTH), np.float32), 4)}
    context = cpu_model.context()
    context.enqueue(inputs, outputs)
    context.synchronize()
    assert_encodes(inputs, outputs)
    with pytest.raises(braze.Error, match=r"output 'pooled' is f64\[2, 32\], but must be f32\[2, 32\]"):
        context.enqueue(inputs, outputs | {"pooled": np.empty((2, WIDTH))})
    with pytest.raises(braze.Error, match="'pooled' isn't dense"):
        context.enqueue(inputs, outputs | {"pooled": np.empty((WIDTH, 2), np.float32).T})
    with pytest.raises(braze.Error, match="'pooled' is read-only"):
        context.enqueue(inputs, outputs | {"pooled": np.broadcast_to(outputs["pooled"], (2, WIDTH))})


def test_dims_pin_and_bound():
    model = braze.compile(encoder(), target="cpu", dims={"seq": 8, "batch": (1, 4)})
    assert model.inspect()["inputs"][0]["shape"] == ["batch", 8]
    assert_encodes(inputs := encoder_inputs(4, 8), model.run(inputs))
    with pytest.raises(braze.Error, match="axis 0 of input 'ids' is 5, but 'batch' must be at most 4"):
        model.run(encoder_inputs(5, 8))
    with pytest.raises(braze.Error, match="axis 1 of input 'ids' is 7, but .*must be .*8"):
        model.run(encoder_inputs(1, 7))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tpu"}, "'tpu'.*sm_90"),
        ({"precision": "f8"}, "'f8'.*bf16"),
        ({"dims": {"seq": 1.5}}, "whole number"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(braze.Error, match=message):
        braze.compile(encoder(), **options)


def test_unsupported_operators_are_listed_at_once():
    problems = "\n".join(braze.check(unsupported_model()))
    assert "Det" in problems and "NonZero" in problems
    assert braze.check(encoder()) == []
    with pytest.raises(braze.UnsupportedError, match="Det"):
        braze.compile(unsupported_model(), target="cpu")
    assert issubclass(braze.UnsupportedError, braze.Error)


def test_the_chosen_target_is_logged(caplog):
    with caplog.at_level(logging.INFO, "braze"):
        model = braze.compile(pointwise("Neg", TensorProto.FLOAT, [1]))
    assert model.target == (braze.gpu_target() or "cpu")
    assert model.target in caplog.text.lower()


def test_ctrl_c_ends_a_compile_and_leaves_no_files(tmp_path, monkeypatch, caplog, press_ctrl_c):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    # The note of the chosen target comes from within the compile.
    monkeypatch.setattr(caplog.handler, "emit", lambda _: press_ctrl_c())
    with pytest.raises(KeyboardInterrupt):
        braze.compile(encoder())
    assert list(tmp_path.iterdir()) == []


def test_running_imports_no_framework(cpu_model, tmp_path):
    cpu_model.save(tmp_path / "model.braze")
    script = (
        "import sys, braze; braze.load('model.braze').run({'ids': [[1]], 'scale': [[[1]]]});"
        "print(sorted({'torch', 'onnx', 'ml_dtypes'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[]\n"
