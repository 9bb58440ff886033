"""The wheel, and `pip install git+file://...`, each in a new virtual environment."""

import os
import re
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from outside import ROOT, run

DEMO = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["The cat is asleep.", "A kitten naps on the couch.", "Rates rose."]
BUILD_IN_PLACE = "--config-settings=build-dir=build"  # for ccache's sake


def new_environment(folder):
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


def pip(programs, *arguments):
    return run(programs / "python", "-m", "pip", *arguments)


@pytest.fixture(scope="module")
def wheel(clone, work):
    source = clone("wheel")
    pip(new_environment(work / "builder"), "wheel", "--no-deps", BUILD_IN_PLACE, "--wheel-dir", work / "dist", source)
    shutil.rmtree(source)
    (path,) = (work / "dist").iterdir()
    return path


@pytest.fixture(scope="module")
def from_wheel(wheel, work):
    programs = new_environment(work / "from wheel é")
    pip(programs, "install", "--no-compile", wheel)
    return programs


@pytest.fixture(scope="module")
def from_git(work):
    programs = new_environment(work / "from-git")
    pip(programs, "install", "--no-compile", BUILD_IN_PLACE, f"git+{ROOT.as_uri()}")
    return programs


@pytest.fixture(scope="module", params=["from_wheel", "from_git"])
def programs(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def similarities():
    """What the demo should print, from ONNX Runtime."""
    tokenizer = Tokenizer.from_file(hf_hub_download(DEMO, "tokenizer.json"))
    tokenizer.no_padding()
    session = onnxruntime.InferenceSession(hf_hub_download(DEMO, "onnx/model.onnx"))
    vectors = []
    for sentence in SENTENCES:
        ids = np.array([tokenizer.encode(sentence).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(["last_hidden_state"], inputs)[0][0].mean(axis=0)
        vectors.append(mean / np.linalg.norm(mean))
    return np.array(vectors) @ np.array(vectors).T


def test_the_wheel_has_the_programs_and_stubs_and_no_cpp_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {re.sub(r"^braze-[\d.]+\.", "", name) for name in archive.namelist()}
    assert {"data/scripts/braze", "data/scripts/braze-worker", "braze/braze-worker"} <= names
    assert {"braze/_core.pyi", "braze/py.typed", "dist-info/licenses/LICENSE"} <= names
    assert not [name for name in names if name.endswith((".a", ".cmake", ".pyc"))]


def test_nothing_but_the_c_and_cpp_runtimes_comes_from_the_machine(programs):
    prefix = programs.parent
    (package,) = prefix.glob("lib/*/site-packages/braze")
    for binary in [programs / "braze", programs / "braze-worker", package / "braze-worker", *package.glob("_core.*so")]:
        found = dict(re.findall(r"(\S+) => (.*?)(?: \(0x\w+\))?$", run("ldd", binary), re.MULTILINE))
        outside = {name.split(".")[0] for name, path in found.items() if not Path(path).is_relative_to(prefix)}
        assert "libc" in outside
        assert outside <= {"libc", "libm", "libgcc_s", "libstdc++"}, binary


def test_the_demo_model_compiles_and_runs(programs, similarities, tmp_path):
    said = run(programs / "python", shutil.copy(ROOT / "examples/embed.py", tmp_path), *SENTENCES)
    assert "braze-worker" not in said
    rows = [line.split()[1:4] for line in said.splitlines() if line.endswith(tuple(SENTENCES))]
    np.testing.assert_allclose(np.array(rows, float), similarities, atol=0.006)  # it prints two decimals


def test_the_command_line_compiles_and_runs(programs, tiny):
    run(programs / "braze", "compile", "tiny.onnx", "-o", "tiny.braze", "--require-tuned")
    run(programs / "braze", "run", "tiny.braze", "--input", "x=x.npy", "--output-dir", "out")
    tiny.assert_is_output("out/y.npy")


def test_chat_answers_on_the_packages_that_pip_picks_today(programs):
    question = ["--prompt", "What is the capital of France?", "--max-new-tokens", 16, "--temperature", 0]
    assert "Paris" in run(programs / "braze-chat", "HuggingFaceTB/SmolLM2-135M-Instruct", "--tune", "off", *question)


def test_the_program_and_the_module_each_have_a_worker(programs):
    assert str(programs / "braze-worker") in run(programs / "braze", "doctor")
    module = Path(run(programs / "python", "-c", "import braze._core as core; print(core.__file__)").strip())
    assert module.is_relative_to(programs.parent)
    assert os.access(module.with_name("braze-worker"), os.X_OK)


def test_a_type_checker_sees_the_stubs(from_wheel):
    script = "import braze; reveal_type(braze.load('m')); reveal_type(braze.__version__)"
    said = run(sys.executable, "-m", "mypy", "--python-executable", from_wheel / "python", "-c", script)
    assert re.findall(r'Revealed type is "(?:[\w.]+\.)?(\w+)"', said) == ["Model", "str"]


def test_gpu_kernels_build_and_the_cutlass_extra_is_found(from_wheel, tiny):
    before = run(from_wheel / "braze", "doctor")
    if "NVRTC 13" not in before:
        pytest.skip("needs a CUDA toolkit, and none was found")
    run(from_wheel / "braze", "compile", "tiny.onnx", "-o", "gpu.braze", "--target", "sm_90", "--tune", "off")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (requirement,) = project["optional-dependencies"]["cutlass"]
    assert requirement in (ROOT / "requirements/cutlass.txt").read_text().splitlines()
    pip(from_wheel, "install", "--no-deps", "--no-compile", requirement)
    (headers,) = from_wheel.parent.glob("lib/*/site-packages/cutlass_library/source/include")
    assert str(headers) in run(from_wheel / "braze", "doctor")

    # The module has no `doctor`, but it names the copy that it refuses.
    (headers / "cutlass/version.h").write_text("#define CUTLASS_MAJOR 1\n#define CUTLASS_MINOR 0\n")
    script = "import braze; braze.compile('tiny.onnx', target='sm_90', tune='off', backends=['cutlass', 'native'])"
    assert str(headers) in run(from_wheel / "python", "-c", script, succeeds=False)
    pip(from_wheel, "uninstall", "--yes", "nvidia-cutlass")
