"""Fixtures that all the Python tests share."""

import ctypes
import functools
import gc
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from onnx import TensorProto

import braze
from small_models import pointwise

ROOT = Path(__file__).resolve().parents[2]
GPU_TARGET = braze.gpu_target()
NO_GPU = "needs an NVIDIA GPU, and none was found"


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(config, items):
    if "slow" not in config.option.markexpr:  # not in addopts, which `-m gpu` would replace
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    for item in items:
        if "gpu" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.gpu)
        if GPU_TARGET is None and item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason=NO_GPU))


def compile_natively(compile_model, model, target="auto", **options):
    return compile_model(
        model, target, **({"tune": "off", "backends": None if target == "cpu" else "native"} | options)
    )


def pytest_configure(config):
    if "EMULATOR" in os.environ:  # it has no cuBLASLt, and its times mean nothing
        ctypes.CDLL("libnvrtc.so.13")  # before PyTorch loads the real one
        braze.compile = functools.partial(compile_natively, braze.compile)
    for name in ("require_gpu", "scheduling"):
        config.pluginmanager.import_plugin(name)
    # A shell's background job starts with SIGINT ignored, which the tests of Ctrl-C and their children would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """The folder of a kernel cache for this test alone. It doesn't exist yet."""
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def press_ctrl_c():
    """Sends this process SIGINT, from any thread.

    The collector is off meanwhile: Python drops a KeyboardInterrupt that lands in a finalizer or a weakref's callback.
    """
    gc.disable()
    yield lambda: os.kill(os.getpid(), signal.SIGINT)
    gc.enable()


@pytest.fixture(scope="session", params=["cpu", pytest.param(GPU_TARGET, id="gpu", marks=pytest.mark.gpu)])
def target(request):
    """Each target that can run here: "cpu", then this machine's GPU, such as "sm_90"."""
    return request.param


@pytest.fixture(scope="session")
def gpu():
    """This machine's GPU target. A test that asks for it is marked `gpu`, and skipped where there is none."""
    if GPU_TARGET is None:
        pytest.skip(NO_GPU)
    return GPU_TARGET


@pytest.fixture(scope="session")
def braze_program():
    """The path of the `braze` program under test."""
    if named := os.environ.get("BRAZE_BIN"):
        return Path(named).absolute()
    for path in (Path(sys.executable).with_name("braze"), ROOT / "build/bin/braze"):
        if path.exists():
            return path
    pytest.fail("The braze program was not found. Run `make build`, or name it in BRAZE_BIN.")


@pytest.fixture(scope="session")
def braze_cli(braze_program):
    """Runs `braze` with the given arguments, and returns the CompletedProcess with its output as text.

    Keyword arguments (cwd, env) go to subprocess.run.
    """

    def run(*arguments, check=False, **options):
        options = {"capture_output": True, "text": True, **options}
        return subprocess.run([braze_program, *map(str, arguments)], check=check, **options)

    return run


@pytest.fixture(scope="session")
def cuda_build(braze_cli):
    """For tests that compile for a GPU without running on one. Skips where there is no CUDA toolkit."""
    if "NVRTC 13" not in braze_cli("doctor").stdout:
        pytest.skip("needs a CUDA toolkit, and none was found")


@pytest.fixture(scope="session")
def gpu_artifact(cuda_build, tmp_path_factory):
    """The path of y = -x for sm_80, which takes no GPU to compile."""
    path = tmp_path_factory.mktemp("gpu") / "gpu.braze"
    braze.compile(pointwise("Neg", TensorProto.FLOAT, ["n"]), target="sm_80").save(path)
    return path


@pytest.fixture(scope="session")
def cutlass_tools(cuda_build, braze_cli):
    """For tests that really build CUTLASS's kernels. Skips where that can't be done."""
    if not re.search(r"CUTLASS \d", braze_cli("doctor").stdout):
        pytest.skip("needs nvcc and CUTLASS's headers; see `braze doctor`")


def _torch_with_cuda():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs a PyTorch that was built with CUDA")
    return module


@pytest.fixture(scope="session")
def torch(gpu):
    """PyTorch, for tests of CUDA tensors."""
    return _torch_with_cuda()


@pytest.fixture(scope="session")
def device(target):
    """PyTorch's name for `target`."""
    if target == "cpu":
        return "cpu"
    _torch_with_cuda()
    return "cuda"
