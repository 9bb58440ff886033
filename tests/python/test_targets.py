"""Which target a GPU gets, which artifacts it runs, and what `compile` says about them. A stand-in plays the driver."""

import re
import subprocess
import sys
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import braze
from onnx_sketch import Sketch
from plans import kernel_images, launches
from quantized import Format, QuantizedWeight
from small_models import pointwise
from stand_in_driver import TOOLKIT, StandInDriver

pytestmark = pytest.mark.usefixtures("cuda_build")

DRIVER_MISMATCH, UNSUPPORTED_PTX_VERSION = 803, 222  # of CUresult


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    if not (TOOLKIT / "include/cuda.h").exists():
        pytest.skip(f"needs cuda.h in {TOOLKIT}")
    return StandInDriver(tmp_path_factory.mktemp("driver")).machine


@pytest.fixture
def compile_on(braze_cli, tmp_path):
    def run(environment, *flags, model=None):
        onnx.save(model or pointwise("Neg", TensorProto.FLOAT, [8]), tmp_path / "model.onnx")
        return braze_cli("compile", tmp_path / "model.onnx", "-o", tmp_path / "model.braze", *flags, env=environment)

    return run


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    @cache
    def saved(target):
        path = tmp_path_factory.mktemp(target) / "model.braze"
        braze.compile(pointwise("Neg", TensorProto.FLOAT, [8]), target).save(path)
        return path

    return saved


def product(rows, depth, columns, dtype):
    sketch = Sketch()
    sketch.show("MatMul", sketch.input("x", [rows, depth], dtype), np.ones((depth, columns), dtype))
    return sketch


def attention(sketch, tokens, head):
    q, k, v = (sketch.input(name, [1, 2, tokens, head], np.float16) for name in "qkv")
    sketch.show("Attention", q, k, v)
    return sketch


@pytest.mark.parametrize(
    ("target", "later"), [("sm_80", "sm_90"), ("sm_87", "sm_89"), ("sm_100", "sm_110"), ("sm_120", "sm_121")]
)
def test_a_target_has_tuned_kernels_whose_ptx_builds_for_a_later_gpu(target, later, tmp_path):
    sketch = attention(product(32, 512, 512, np.float16), 4096, 64)
    weight = QuantizedWeight(Format(4, 64), 256, 1024, np.float16, np.random.default_rng(0))
    sketch.output(weight.multiply(sketch, sketch.input("row", [1, 1024], np.float16)))
    model = sketch.compile(target, backends="native")
    assert len(launches(model)) >= 3 and not any(
        "plain" in launch["reason"].split(":")[0] for launch in launches(model)
    )
    model.save(tmp_path / "model.braze")
    for image in kernel_images((tmp_path / "model.braze").read_bytes()):
        assert image.startswith(b"\x7fELF") and image.endswith(b"BRAZEPTX")
        ptx = image[-16 - int.from_bytes(image[-16:-8], "little") : -17]
        assert f".target {target}\n".encode() in ptx
        (tmp_path / "kernel.ptx").write_bytes(ptx)
        subprocess.run([TOOLKIT / "bin/ptxas", "-O0", f"-arch={later}", "kernel.ptx"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("card", "target", "through_ptx"),
    [
        *((card, card, False) for card in (80, 86, 87, 89, 90, 100, 120)),
        *((88, 86, False), (103, 100, False), (121, 120, False), (110, 100, True), (130, 120, True)),
    ],
)
def test_each_gpu_has_a_target(machine, braze_cli, card, target, through_ptx):
    [line] = re.findall(r".* GPU .*Card.*", braze_cli("doctor", env=machine(card) | {"NVCC_CCBIN": "absent"}).stdout)
    assert line.startswith("ok") and line.endswith(f"target sm_{target}" + ", through PTX" * through_ptx)


@pytest.mark.parametrize(
    ("card", "settings", "why"),
    [
        (75, {}, "the Card 75 is sm_75, and Braze needs sm_80 or later"),
        (90, {"version": 12080}, "driver is for CUDA 12.8, and must be upgraded"),
        (90, {"start": DRIVER_MISMATCH}, "driver doesn't start (error 803)"),
    ],
)
def test_an_unusable_gpu_is_never_passed_over_for_the_cpu(
    machine, compile_on, braze_cli, tmp_path, card, settings, why
):
    environment = machine(card, **settings)
    result = compile_on(environment)
    assert result.returncode == 1 and why in result.stderr and "--target cpu" in result.stderr
    assert not (tmp_path / "model.braze").exists()
    assert re.search(f"unusable GPU .*{re.escape(why)}", braze_cli("doctor", env=environment).stdout)
    assert compile_on(environment, "--target", "cpu").returncode == 0


def test_python_and_chat_refuse_an_unusable_gpu_too(machine, tmp_path):
    onnx.save(pointwise("Neg", TensorProto.FLOAT, [8]), tmp_path / "model.onnx")
    script = """
import pathlib, braze
from braze.commands.cache import compile_cached
print(braze.gpu_target(), braze.gpu_target(1), braze.compile("model.onnx", device=1, tune="off").target)
for attempt in (lambda: braze.compile("model.onnx"), lambda: compile_cached(pathlib.Path("."), {})):
    try:
        attempt()
    except braze.Error as error:
        print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=machine(75, 120), text=True)
    facts, *errors = output.splitlines()
    assert facts == "None sm_120 sm_120"
    assert len(errors) == 2 and all("GPU 0 can't be used: the Card 75 is sm_75" in error for error in errors)


def test_hiding_every_gpu_gives_the_cpu_even_with_an_old_driver(machine, compile_on):
    assert "compiling for the CPU: the NVIDIA driver finds no GPU" in compile_on(machine(version=12080)).stderr


@pytest.mark.parametrize(
    ("target", "card", "loaded"),
    [
        ("sm_80", 80, "a cubin"),
        ("sm_80", 89, "a cubin"),
        ("sm_80", 87, "PTX with .target sm_80"),
        ("sm_80", 90, "PTX with .target sm_80"),
        ("sm_90", 90, "a cubin"),
        ("sm_100", 103, "a cubin"),
        ("sm_100", 120, "PTX with .target sm_100"),
    ],
)
def test_a_gpu_loads_machine_code_where_it_can_and_else_ptx(machine, artifact, braze_cli, target, card, loaded):
    result = braze_cli("doctor", artifact(target), env=machine(card), check=True)
    assert re.findall("driver: loads (.*)", result.stderr) == [loaded]


@pytest.mark.parametrize(
    ("target", "card", "remedy"),
    [
        ("sm_90", 80, "--target sm_80"),
        ("sm_90", 100, "--target sm_100"),
        ("sm_90", 121, "--target sm_120"),
        ("sm_100", 90, "--target sm_90"),
        ("sm_80", 75, "a newer one, or --target cpu"),
    ],
)
def test_a_refusal_names_the_target_to_use(machine, artifact, braze_cli, target, card, remedy):
    result = braze_cli("doctor", artifact(target), env=machine(card))
    assert result.returncode == 1 and "driver:" not in result.stderr
    assert re.search(
        rf"compiled for {target}, which GPU 0 \(Card {card}, sm_{card}\) can't run.*{remedy}", result.stderr
    )


def test_ptx_is_refused_where_it_cannot_work(machine, artifact, braze_cli, tmp_path):
    old_jit = braze_cli("doctor", artifact("sm_80"), env=machine(90, jit=UNSUPPORTED_PTX_VERSION))
    assert old_jit.returncode == 1 and "Upgrade the driver" in old_jit.stderr

    product(32, 512, 512, np.float16).compile("sm_80", backends="native").save(tmp_path / "model.braze")
    small = braze_cli("doctor", tmp_path / "model.braze", env=machine(120, shared=1000))
    assert re.search("shared memory, and the GPU has 1.0 kB. Compile it with --target sm_120", small.stderr)


def test_compile_tunes_on_the_device_that_is_named(machine, compile_on, empty_cache):
    def compiled(*flags, **variables):
        """The target, and the GPUs that a worker started on."""
        sketch = Sketch()
        sketch.show("ReduceSum", sketch.input("x", [64, 64]), [1])
        result = compile_on(machine(86, 90) | variables, "--backends", "native", *flags, model=sketch.model)
        return re.search(r"wrote .* for (\w+)", result.stderr)[1], set(re.findall(r"starts GPU (\d)", result.stderr))

    assert compiled() == ("sm_86", {"0"})
    assert compiled("--device", 1) == ("sm_90", {"1"})
    assert compiled("--device", 1, "--target", "sm_86") == ("sm_86", {"1"})
    # A later generation measures for an earlier one only when asked to.
    assert compiled("--target", "sm_86", STAND_IN_GPUS="90") == ("sm_86", set())
    assert compiled(STAND_IN_GPUS="90", BRAZE_GPU_TARGET="sm_86") == ("sm_86", {"0"})


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        (["--device", 2], {}, "there is no GPU 2 among the 2"),
        (["--device", -1], {}, "there is no GPU -1"),
        (["--device", 0, "--target", "sm_90"], {}, "is the Card 86 (sm_86), which can't run --target sm_90"),
        (["--device", 0, "--target", "cpu"], {}, "--device names a GPU, and --target is cpu"),
        ([], {"BRAZE_GPU_TARGET": "sm_90"}, "BRAZE_GPU_TARGET is 'sm_90', which is no target that an sm_86 GPU runs"),
    ],
)
def test_a_device_that_does_not_suit_is_an_error(machine, compile_on, flags, variables, message):
    result = compile_on(machine(86, 90) | variables, *flags)
    assert result.returncode == 1 and message in result.stderr


def test_an_f32_model_hears_once_what_f16_is_for(compile_on):
    def notes(dtype, *flags):
        result = compile_on(None, "--tune", "off", *flags, model=product(512, 512, 512, dtype).model)
        assert result.returncode == 0
        return result.stderr.count("--precision f16")

    on_gpu = ["--target", "sm_80", "--backends", "cublaslt"]
    assert notes(np.float32, *on_gpu) == 1
    assert notes(np.float32, *on_gpu, "--precision", "f32") == 0
    assert notes(np.float16, *on_gpu) == 0
    assert notes(np.float32, "--target", "cpu") == 0


@pytest.mark.parametrize(
    ("sketch", "backends", "note"),
    [
        (product(2048, 512, 512, np.int32), None, "plain_matmul, since no tuned kernel takes i32"),
        (product(2048, 512, 512, np.float64), "native", "plain_matmul, since .* Name cublaslt in --backends"),
        (attention(Sketch(), 2048, 20), None, "plain_attention, since its heads' size, 20, isn't a multiple of 8"),
        (product(2048, 512, 512, np.float64), None, None),
        (product(4, 8, 8, np.int32), None, None),
    ],
    ids=["integers", "no library", "odd heads", "a library", "little work"],
)
def test_real_work_in_a_plain_kernel_is_reported_with_the_reason(caplog, sketch, backends, note):
    sketch.compile("sm_80", backends=backends)
    assert [bool(re.search(note or "", message)) for message in caplog.messages] == [True] * (note is not None)
