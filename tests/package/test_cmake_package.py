"""`cmake --install`, and the C++ examples built against it."""

import os
import re
import shutil
import sys

import pytest

from outside import ROOT, run

NOT_FOR_THE_RUNTIME = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("Protobuf", "Python", "CLI11", "GTest")]


def build(source, folder, *flags):
    run("cmake", "-S", source, "-B", folder, "-G", "Ninja", *flags)
    run("cmake", "--build", folder)
    return folder


def install(source, *flags):
    """The prefix, after it has been moved and the sources and the build have been deleted."""
    first, moved = source.with_suffix(".first"), source.with_name(f"{source.name} moved é")
    run("cmake", "--install", build(source, source / "build", *flags), "--prefix", first)
    shutil.rmtree(source)
    return first.rename(moved)


def build_examples(prefix, folder, *flags):
    source = shutil.copytree(ROOT / "examples/cpp", folder)
    without_json = "-DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON"
    return build(source, source / "build", f"-DCMAKE_PREFIX_PATH={prefix}", without_json, *flags)


@pytest.fixture(scope="module")
def full(clone):
    return install(clone("full"), "-DBRAZE_PYTHON=OFF", "-DBRAZE_TESTS=OFF", f"-DPython_EXECUTABLE={sys.executable}")


@pytest.fixture(scope="module")
def runtime_only(clone):
    return install(clone("runtime"), "-DBRAZE_COMPILER=OFF", *NOT_FOR_THE_RUNTIME)


@pytest.fixture(scope="module")
def examples(full, work):
    return build_examples(full, work / "examples")


@pytest.fixture(scope="module")
def without_python(work):
    """A PATH with a C++ compiler and nothing else."""
    folder = work / "tools"
    folder.mkdir()
    for name in ("g++", "gcc", "as", "ld"):
        (folder / name).symlink_to(shutil.which(name))
    return str(folder)


def test_examples_compile_and_run_a_model_without_python(examples, without_python, tiny):
    said = run(examples / "compile_model", "tiny.onnx", "tiny.braze", env={**os.environ, "PATH": without_python})
    assert re.search("Compiled for cpu|after measuring [1-9]", said), said  # the CPU has nothing to measure
    assert os.access(examples / "braze-worker", os.X_OK)
    assert "y: output0.npy" in run(examples / "run_model", "tiny.braze", "x.npy", env={"PATH": ""})
    tiny.assert_is_output("output0.npy")
    assert "python" not in run("ldd", examples / "compile_model", examples / "run_model")
    assert "absent.braze" in run(examples / "run_model", "absent.braze", succeeds=False)


def test_the_program_finds_its_worker_after_a_move(full):
    assert str(full / "bin/braze-worker") in run(full / "bin/braze", "doctor")


def test_the_installed_headers_need_no_others(full, tmp_path):
    headers = sorted((full / "include").rglob("*.h"))
    assert full / "include/braze/runtime/model.h" in headers
    lines = [f'#include "{header.relative_to(full / "include")}"\n' for header in headers]
    (tmp_path / "all.cpp").write_text("".join(lines))
    run("g++", "-std=c++20", "-fsyntax-only", "-I", full / "include", "all.cpp")


def test_the_runtime_alone_runs_an_artifact(full, runtime_only, tiny, tmp_path):
    programs = build_examples(runtime_only, tmp_path / "examples", *NOT_FOR_THE_RUNTIME)
    assert not (programs / "compile_model").exists()
    assert not (runtime_only / "bin").exists()
    assert not re.search("protobuf|nvrtc|python|cuda", run("ldd", programs / "run_model"))
    assert "nvrtc" not in run("nm", programs / "run_model").lower()

    run(full / "bin/braze", "compile", "tiny.onnx", "-o", "tiny.braze", "--tune", "off")
    run(programs / "run_model", "tiny.braze", "x.npy", env={"PATH": ""})
    tiny.assert_is_output("output0.npy")


@pytest.mark.parametrize(
    ("prefix", "component", "complaint"),
    [
        ("full", "runtime", None),
        ("full", "compiler", "needs protobuf"),
        ("full", "linker", "no component 'linker'"),
        ("runtime_only", "compiler", "-DBRAZE_COMPILER=ON"),
    ],
)
def test_components_where_there_is_no_protobuf(request, tmp_path, prefix, component, complaint):
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.25)\nproject(user CXX)\nfind_package(braze REQUIRED {component})\n"
    )
    flags = [f"-DCMAKE_PREFIX_PATH={request.getfixturevalue(prefix)}", *NOT_FOR_THE_RUNTIME]
    said = run("cmake", "-S", ".", "-B", "build", "-G", "Ninja", *flags, succeeds=complaint is None)
    assert (complaint or "Generating done") in " ".join(said.split())
