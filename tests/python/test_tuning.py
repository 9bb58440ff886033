"""Tuning whole models. Candidates that are wrong, fault or hang are planted in tests/cpp/tuner."""

import json
import os

import numpy as np
import onnx
import pytest

import braze
from onnx_sketch import Sketch
from plans import candidates_in, launches

WIDTH = 256
QUICK = "native,cublaslt"  # to build
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

pytestmark = pytest.mark.usefixtures("empty_cache")


class Layers(Sketch):
    """Each is a matmul, a bias, an activation and a norm, in f16."""

    def __init__(self, count=2, seed=0, rows="rows", activation="Relu"):
        super().__init__()
        self.weights = np.random.default_rng(seed).standard_normal((count, WIDTH + 1, WIDTH)).astype(np.float16)
        x = self.input("x", [rows, WIDTH], np.float16)
        for i, weight in enumerate(self.weights):
            product = self.step("MatMul", x, weight[1:], name=f"{seed}/{i}")
            activated = self.step(activation, self.step("Add", product, weight[0]))
            x = self.step("LayerNormalization", activated, np.ones(WIDTH, np.float16))
        self.output(x)

    def assert_computed_by(self, model, rows):
        x = np.random.default_rng(1).random((rows, WIDTH)).astype(np.float16) / 16
        [got] = model.run({"x": x}).values()
        for weight in self.weights.astype(np.float64):
            x = np.maximum(x @ weight[1:] + weight[0], 0)
            x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        np.testing.assert_allclose(got, x, atol=0.02)


@pytest.fixture
def compile_with_cli(braze_cli, tmp_path):
    """Compiles to tmp_path/model.braze. Keyword arguments are environment variables."""

    def run(m, *options, **variables):
        onnx.save(m.model, tmp_path / "model.onnx")
        arguments = ["compile", tmp_path / "model.onnx", "-o", tmp_path / "model.braze", "--json", *options]
        return braze_cli(*arguments, env=os.environ | variables)

    return run


def candidates_of(model):
    return [candidate for bucket in model.inspect()["buckets"] for candidate in candidates_in(bucket)]


@pytest.mark.usefixtures("cuda_build")
def test_with_no_gpu_estimates_decide_and_that_is_said_once(compile_with_cli, braze_cli, tmp_path):
    options = ["--target", "sm_80", "--dim", "rows=1:64"]
    result = compile_with_cli(Layers(), *options, **NO_GPU)
    assert result.stderr.count("chosen by estimate, since this machine has no GPU for sm_80") == 1
    report = json.loads(result.stdout)
    assert (report["candidates_measured"], report["slow_kernels_compiled"]) == (0, 0)
    assert {candidate["outcome"] for candidate in candidates_of(braze.load(tmp_path / "model.braze"))} == {"estimated"}
    text = braze_cli("inspect", tmp_path / "model.braze").stdout
    assert " us estimated  gemm to f16 and a tail, algorithm 2 [cublaslt]" in text
    assert "rivals  as for launch 0" in text

    assert "by estimate" not in compile_with_cli(Layers(), *options, "--tune", "off", **NO_GPU).stderr
    strict = compile_with_cli(Layers(), *options, "--require-tuned", **NO_GPU)
    assert strict.returncode == 1 and "--require-tuned" in strict.stderr and "braze cache import" in strict.stderr


def test_the_cpu_has_nothing_to_measure(compile_with_cli, tmp_path):
    result = compile_with_cli(Layers(), "--target", "cpu", "--require-tuned", BRAZE_WORKER="/no/such/worker")
    Layers().assert_computed_by(braze.load(tmp_path / "model.braze"), 100)
    assert json.loads(result.stdout)["candidates_measured"] == 0 and "by estimate" not in result.stderr


@pytest.mark.usefixtures("cuda_build")
def test_overlap_can_be_turned_off(compile_with_cli, tmp_path):
    m = Sketch()
    m.show("Neg", m.input("x", ["n"]))
    assert [launches(m.compile("sm_90", overlap=on))[0]["overlaps"] for on in (True, False)] == [True, False]
    assert compile_with_cli(m, "--target", "sm_90", "--overlap", "off").returncode == 0
    assert not launches(braze.load(tmp_path / "model.braze"))[0]["overlaps"]
    assert compile_with_cli(m, "--overlap", "maybe").returncode == 2
    with pytest.raises(braze.Error, match="True or False"):
        m.compile(overlap="off")


def test_tuning_is_right_and_is_not_repeated(gpu, caplog, monkeypatch):
    def tuned(m, rows="rows"):
        return braze.compile(m.model, target=gpu, backends=QUICK, dims={rows: (1, 256)}, require_tuned=True)

    m = Layers()
    cold = tuned(m)
    assert not caplog.messages
    assert all(each["rivals"][0]["outcome"] == "measured" for each in launches(cold) if len(each["rivals"]) > 1)
    assert "cublaslt" in {
        candidate["backend"] for candidate in candidates_of(cold) if candidate["outcome"] == "measured"
    }
    for rows in (1, 16, 17, 100, 256):
        m.assert_computed_by(cold, rows)
    assert tuned(Layers(activation="Tanh")).compile_report["candidates_measured"] > 0

    monkeypatch.setenv("BRAZE_WORKER", "/no/such/worker")
    report = tuned(Layers(24, seed=1, rows="tokens"), "tokens").compile_report
    assert (report["kernels_compiled"], report["candidates_measured"]) == (0, 0)


def test_a_stored_algorithm_serves_its_whole_bucket(gpu, caplog):
    m = Layers(1)
    model = braze.compile(m.model, target=gpu, backends="cublaslt", dims={"rows": (257, 1024)})
    assert not caplog.messages and "measured" in launches(model)[0]["reason"]
    for rows in (257, 901, 1024):
        m.assert_computed_by(model, rows)


def test_exported_timings_tune_a_build_with_no_gpu(gpu, compile_with_cli, braze_cli, tmp_path):
    m, options = Layers(), ["--dim", "rows=1:64", "--backends", QUICK]
    cold = json.loads(compile_with_cli(m, "--target", gpu, *options).stdout)
    artifact = (tmp_path / "model.braze").read_bytes()
    file = tmp_path / "timings.json"
    for command in (["export", file], ["clear"], ["import", file]):
        braze_cli("cache", *command, check=True)
    name = json.loads(file.read_text())["races"][0]["gpu"]
    report = json.loads(compile_with_cli(m, "--gpu", name, "--require-tuned", *options, **NO_GPU).stdout)
    assert (tmp_path / "model.braze").read_bytes() == artifact
    kernels = braze.load(tmp_path / "model.braze").inspect()["kernels"]
    assert report["kernels_compiled"] == len(kernels) < cold["kernels_compiled"]


def test_another_version_of_cublaslt_is_said_once(gpu, compile_with_cli, braze_cli, tmp_path):
    m, options = Layers(), ["--target", gpu, "--dim", "rows=64", "--backends", "cublaslt"]
    file = tmp_path / "timings.json"
    compile_with_cli(m, *options)
    braze_cli("cache", "export", file, check=True)
    timings = json.loads(file.read_text())
    for entry in timings["races"]:
        for candidate in entry["candidates"].values():
            for algorithm in candidate.get("algorithms", []):
                algorithm["library_version"] = 120304
    file.write_text(json.dumps(timings))
    braze_cli("cache", "import", file, check=True)
    compile_with_cli(m, *options, **NO_GPU)
    assert braze_cli("bench", tmp_path / "model.braze", check=True).stderr.count("tuned with cuBLASLt 12.3.4") == 1
    m.assert_computed_by(braze.load(tmp_path / "model.braze"), 64)


@pytest.mark.usefixtures("cuda_build")
def test_a_typical_shape_that_fails_a_check_gets_estimates(caplog):
    m = Sketch()
    pairs = m.step("Reshape", m.input("x", ["rows", 100]), [-1, 700])
    m.show("Softmax", m.step("Add", pairs, m.input("y", ["others", 700])))
    model = braze.compile(m.model, target=braze.gpu_target() or "sm_80", backends=QUICK)
    assert any("typical shape" in note and "--opt-shape" in note for note in caplog.messages)
    assert "not measured" in launches(model)[0]["reason"]
