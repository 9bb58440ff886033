"""The `braze` program."""

import json
import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import braze
from onnx_sketch import Sketch
from small_models import assert_encodes, encoder, encoder_inputs, pointwise, unsupported_model


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "encoder.onnx"
    onnx.save(encoder(), path)
    return path


@pytest.fixture(scope="module")
def artifact(braze_cli, source, target):
    path = source.with_name(f"{target}.braze")
    braze_cli("compile", source, "-o", path, "--target", target, check=True)
    return path


def input_flags(folder, inputs):
    flags = []
    for name, array in inputs.items():
        np.save(path := folder / f"in={name}.npy", array)
        flags += ["--input", f"{name}={path}"]
    return flags


def assert_fails(result, *parts, status=1):
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert result.stderr.count("braze: error: " if status == 1 else "braze: ") == 1
    for part in parts:
        assert part in result.stderr


def test_run_writes_each_output(braze_cli, artifact, tmp_path):
    inputs = encoder_inputs(3, 5)
    flags = input_flags(tmp_path, inputs)
    braze_cli("run", *flags, artifact, "--output-dir", tmp_path / "new/out", check=True)
    assert_encodes(inputs, {name: np.load(tmp_path / f"new/out/{name}.npy") for name in ("hidden", "pooled")})


def test_output_names_neither_escape_nor_collide(braze_cli, tmp_path):
    names = ["a/b", "a_b", "A_B", "../up", "\x1b[2J", "x" * 300]
    braze.compile(pointwise("Neg", TensorProto.FLOAT, [1], names), target="cpu").save(tmp_path / "model.braze")
    flags = input_flags(tmp_path, {"x": np.ones(1, np.float32)})
    result = braze_cli("run", "model.braze", *flags, "--output-dir", "out", cwd=tmp_path, check=True)
    files = {path.stem: np.load(path) for path in (tmp_path / "out").iterdir()}
    assert files == dict.fromkeys(["a_b-2", "a_b", "A_B-3", "_._up", "__2J", "x" * 200], -1)
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("change", "parts"),
    [
        ({"id": np.zeros((2, 4), int)}, ["no input 'id'", "'ids', 'scale'"]),
        ({"ids": np.zeros(4, int)}, ["'ids'", "[batch, seq]", "Reshape"]),
        (encoder_inputs(1, 513), ["513", "512"]),
        ({"scale": np.full((2, 4, 1), 0.1)}, ["'scale' is f64", "0.1", "Cast it to f32"]),
        ({"ids": np.full((2, 4), -51)}, ["index -51", "'embed'", "50 entries", "'ids'"]),
        ({"ids": np.zeros((2, 4), complex)}, ["in=ids.npy", "'<c16'"]),
    ],
    ids=["name", "rank", "limit", "type", "token", "file"],
)
def test_run_names_a_bad_input(braze_cli, artifact, tmp_path, change, parts):
    flags = input_flags(tmp_path, encoder_inputs(2, 4) | change)
    assert_fails(braze_cli("run", artifact, *flags, "--output-dir", tmp_path / "out"), *parts)
    assert not (tmp_path / "out").exists()


def test_missing_and_truncated_files_are_named(braze_cli, source, artifact, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(source.read_bytes()[:1000])
    (tmp_path / "cut.braze").write_bytes(artifact.read_bytes()[:1000])
    assert_fails(braze_cli("compile", "none.onnx", "-o", "out.braze", cwd=tmp_path), "'none.onnx'", "No such file")
    assert_fails(braze_cli("compile", "cut.onnx", "-o", "out.braze", cwd=tmp_path), "'cut.onnx'", "truncated")
    assert_fails(braze_cli("inspect", "none.braze", cwd=tmp_path), "'none.braze'", "No such file")
    assert_fails(braze_cli("bench", "cut.braze", cwd=tmp_path), "'cut.braze' is truncated", "compile the model again")


def test_a_failed_compile_leaves_the_old_output(braze_cli, tmp_path):
    onnx.save(unsupported_model(), tmp_path / "model.onnx")
    (tmp_path / "out.braze").write_bytes(old := b"\x89BRAZE\r\n, the old one")
    assert_fails(braze_cli("compile", "model.onnx", "-o", "out.braze", cwd=tmp_path), "Det")
    assert_fails(braze_cli("compile", "model.onnx", "-o", "./model.onnx", cwd=tmp_path), "the model itself")
    assert (tmp_path / "out.braze").read_bytes() == old
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "out.braze"]


def test_no_output_overwrites_an_input(braze_cli, tmp_path):
    onnx.save(encoder(), tmp_path / "model.onnx", save_as_external_data=True, location="model.data", size_threshold=0)
    weights = (tmp_path / "model.data").read_bytes()
    assert_fails(braze_cli("compile", "model.onnx", "-o", "model.data", cwd=tmp_path), "is not a Braze artifact")
    assert (tmp_path / "model.data").read_bytes() == weights
    braze_cli("compile", "model.onnx", "-o", "a.braze", "--target", "cpu", cwd=tmp_path, check=True)
    assert_fails(braze_cli("profile", "a.braze", "--html", "a.braze", cwd=tmp_path), "the artifact itself")
    assert braze.load(tmp_path / "a.braze").target == "cpu"


@pytest.mark.parametrize("sizes", ["600", "600:700", "1:700"])
def test_a_dim_past_the_models_limit_is_named(braze_cli, tmp_path, sizes):
    sketch = Sketch()
    x = sketch.input("x", ["seq"])
    sketch.show("Add", x, sketch.step("Slice", np.ones(512, np.float32), [0], sketch.step("Shape", x)))
    onnx.save(sketch.model, tmp_path / "model.onnx")
    result = braze_cli("check", tmp_path / "model.onnx", "--dim", f"seq={sizes}")
    assert_fails(result, "'seq' must be at most 512", f"--dim seq={sizes}")


def test_an_inputs_name_may_hold_an_equals_sign(braze_cli, tmp_path):
    sketch = Sketch()
    sketch.show("Neg", sketch.input("a=b", [2]), results=["y"])
    sketch.compile().save(tmp_path / "a.braze")
    flags = input_flags(tmp_path, {"a=b": np.array([1, 2], np.float32)})
    braze_cli("run", tmp_path / "a.braze", *flags, "--output-dir", tmp_path, check=True)
    assert np.load(tmp_path / "y.npy").tolist() == [-1, -2]


def test_check_lists_all_that_is_unsupported(braze_cli, source, tmp_path):
    onnx.save(unsupported_model(), tmp_path / "model.onnx")
    assert_fails(braze_cli("check", tmp_path / "model.onnx"), "Det", "NonZero")
    assert "supports everything" in braze_cli("check", source, check=True).stdout


def test_a_gpu_artifact_without_a_gpu(braze_cli, gpu_artifact, tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    flags = input_flags(tmp_path, {"x": np.ones(1, np.float32)})
    assert_fails(braze_cli("run", gpu_artifact, *flags, "--output-dir", tmp_path, env=hidden), "sm_80", "--target cpu")
    assert "sm_80" in braze_cli("inspect", gpu_artifact, env=hidden, check=True).stdout
    doctor = braze_cli("doctor", gpu_artifact, env=hidden)
    assert doctor.returncode == 1 and "missing  GPU" in doctor.stdout


def test_compile_takes_dims_and_reports_json(braze_cli, source, tmp_path):
    flags = ["--dim", "seq=8", "--dim", "batch=1:4", "--opt-shape", "batch=2,seq=8", "--backends", "cpu"]
    result = braze_cli("compile", *flags, source, "-o", tmp_path / "out.braze", "--target", "cpu", "--json", check=True)
    report = json.loads(result.stdout)
    assert report["seconds"] > 0 and report["candidates_measured"] == 0
    assert report["kernels_compiled"] + report["cache_hits"] > 0
    assert report["artifact_bytes"] == (tmp_path / "out.braze").stat().st_size
    symbols = braze.load(tmp_path / "out.braze").inspect()["symbols"]
    assert {symbol["name"]: (symbol["min"], symbol["max"]) for symbol in symbols} == {"batch": (1, 4), "seq": (8, 8)}


def test_inspect_agrees_with_python(braze_cli, artifact):
    report = braze.load(artifact).inspect()
    assert json.loads(braze_cli("inspect", artifact, "--json", check=True).stdout) == report
    text = braze_cli("inspect", artifact, check=True).stdout
    assert "ids: i64[batch, seq]" in text
    assert all(launch["name"] in text and launch["reason"] in text for launch in report["buckets"][0]["launches"])


def test_bench_takes_dims_or_inputs(braze_cli, artifact, tmp_path):
    launches = len(braze.load(artifact).inspect()["buckets"][0]["launches"])
    for flags in (["--dim", "batch=1", "--dim", "seq=3"], input_flags(tmp_path, encoder_inputs(1, 3))):
        report = json.loads(braze_cli("bench", artifact, *flags, "--json", check=True).stdout)
        assert (report["dims"], report["launches"]) == ({"batch": 1, "seq": 3}, launches)
        assert 0 < report["min_us"] <= report["median_us"] <= report["max_us"]
    assert_fails(braze_cli("bench", artifact, "--dim", "sec=3"), "no dimension 'sec'", "'seq'")


def test_doctor_loads_an_artifact(braze_cli, artifact):
    lines = braze_cli("doctor", artifact, check=True).stdout.splitlines()
    assert lines[0].split() == ["ok", "braze", braze.__version__]
    assert lines[-1].split()[:2] == ["ok", "artifact"]


def test_a_bad_thread_count_is_named(braze_cli):
    assert "BRAZE_NUM_THREADS is 'many'" in braze_cli("doctor", env=os.environ | {"BRAZE_NUM_THREADS": "many"}).stdout
    assert "3 threads" in braze_cli("doctor", env=os.environ | {"BRAZE_NUM_THREADS": "3"}).stdout


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        ("", "subcommand"),
        ("compiel", "compiel"),
        ("compile m.onnx", "--output"),
        ("compile m.onnx -o m.braze --dim seq", "NAME=N"),
        ("compile m.onnx -o m.braze --dim seq=1:x", "'seq=1:x'"),
        ("compile m.onnx -o m.braze --dim seq=1 --dim seq=2", "'seq' twice"),
        ("run m.braze --input x.npy --output-dir out", "NAME=FILE.npy"),
        ("bench m.braze --dim n=1 --input x=x.npy", "excludes"),
    ],
)
def test_wrong_usage_exits_with_2(braze_cli, arguments, part):
    assert_fails(braze_cli(*arguments.split()), part, "--help", status=2)


def test_version_and_help(braze_cli):
    assert braze_cli("--version", check=True).stdout == f"braze {braze.__version__}\n"
    assert "--opt-shape" in braze_cli("compile", "--help", check=True).stdout
