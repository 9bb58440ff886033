"""Saving, loading and inspecting artifacts."""

import os
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto

import braze
from small_models import LAYERS, PLACES, TOKENS, WEIGHTS, WIDTH, assert_encodes, encoder, encoder_inputs, pointwise


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "mödel one.braze"
    braze.compile(encoder(), target="cpu").save(path)
    return path


def test_a_loaded_model_survives_its_file_being_replaced(saved, tmp_path):
    braze.load(saved).save(path := tmp_path / "copy.braze")
    assert path.read_bytes() == saved.read_bytes()
    model = braze.load(path)
    braze.compile(pointwise("Neg", TensorProto.FLOAT, [1]), target="cpu").save(path)
    assert_encodes(inputs := encoder_inputs(2, 9), model.run(inputs))


def flip(data, at):
    data = bytearray(data)
    data[at] ^= 0x10
    return data


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:-1], r"truncated: it has \d+ bytes, and should have \d+"),
        (lambda data: flip(data, 20), "damaged: its header"),
        (lambda data: flip(data, 100), "damaged: its plan"),
        (lambda data: flip(data, -1), "damaged: its weights"),
        (lambda data: encoder().SerializeToString(), "not a Braze artifact.*braze compile"),
    ],
)
def test_a_bad_file_is_refused(saved, tmp_path, damage, message):
    (path := tmp_path / "bad.braze").write_bytes(damage(saved.read_bytes()))
    with pytest.raises(braze.Error, match=f"bad.braze' is {message}"):
        braze.load(path)


def test_inspect_describes_the_model(saved):
    report = braze.load(saved).inspect()
    assert (report["target"], report["precision"]) == ("cpu", "keep")
    assert report["requires"] == {"driver": None, "libraries": ["libopenblas.so.0"], "machine": os.uname().machine}
    assert report["weight_bytes"] == TOKENS.nbytes + PLACES.nbytes + WEIGHTS.nbytes
    assert report["inputs"][0] == {"name": "ids", "dtype": "i64", "shape": ["batch", "seq"]}
    assert report["outputs"][1] == {"name": "pooled", "dtype": "f32", "shape": ["batch", WIDTH]}
    assert {symbol["name"]: symbol["max"] for symbol in report["symbols"]}["seq"] == 512

    *limits, last = (bucket["max_rows"] for bucket in report["buckets"])
    assert limits == sorted(limits) and last is None
    for bucket in report["buckets"]:
        launches = bucket["launches"]
        covered = {node for launch in launches for node in launch["nodes"]}
        assert covered >= {"embed", "pool", *(f"{op}{i}" for op in ("matmul", "tanh") for i in range(LAYERS))}
        assert all(launch["name"] and launch["backend"] == "cpu" and launch["reason"] for launch in launches)
        assert bucket["arena_bytes"] >= bucket["typical"]["batch"] * bucket["typical"]["seq"] * WIDTH * 4
        assert {"space": "input", "dtype": "i64", "shape": ["batch", "seq"]} in bucket["buffers"]


def test_names_need_not_be_utf8(tmp_path):
    source = pointwise("Neg", TensorProto.FLOAT, [1], outputs=["out??"], node_name="node??")
    (path := tmp_path / "model.onnx").write_bytes(source.SerializeToString().replace(b"??", b"\xff!"))
    model = braze.compile(path, target="cpu")
    assert model.run({"x": np.ones(1, np.float32)}) == {"out\udcff!": -1}
    assert model.inspect()["buckets"][0]["launches"][0]["nodes"] == ["node\ufffd!"]
    with pytest.raises(braze.Error, match=r"no input '\\xff'"):
        model.run({"\udcff": [1]})


def test_a_gpu_artifact_needs_its_gpu_only_to_run(gpu_artifact):
    script = """
import sys, braze
model = braze.load(sys.argv[1])
print(braze.gpu_target(), model.inspect()["target"], model.output_shapes({"x": [3]}))
try:
    model.run({"x": [1, 2, 3]})
except braze.Error as error:
    print(error)
"""
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    facts, error = subprocess.check_output(
        [sys.executable, "-c", script, gpu_artifact], env=hidden, text=True
    ).splitlines()
    assert facts == "None sm_80 {'y': (3,)}"
    assert "compiled for an NVIDIA GPU (sm_80)" in error and "--target cpu" in error


def test_the_wrong_gpu_is_named(gpu):
    other = "sm_90" if gpu in ("sm_100", "sm_120") else "sm_120"
    model = braze.compile(pointwise("Neg", TensorProto.FLOAT, [1]), target=other)
    with pytest.raises(braze.Error, match=f"compiled for {other}, which GPU 0 .* can't run.* --target {gpu}"):
        model.run({"x": [1]})
