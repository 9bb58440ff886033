"""No command loses a file, and no change to a file reaches a model that has read it."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import braze
import checkpoints
from onnx_sketch import Sketch

NOTES = b"a year of notes\n"


def table(rows, first=0):
    """y = table[ids]. A row is 4 kB, and holds its own number, counted from `first`."""
    m = Sketch()
    values = np.arange(first, first + rows, dtype=np.float32).repeat(1024).reshape(rows, -1)
    m.show("Gather", m.constant(values, "table"), m.input("ids", ["n"], np.int64), results=["y"])
    return m


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The working folder, with model.onnx, a.braze, ids.npy and notes.txt."""
    monkeypatch.chdir(tmp_path)
    onnx.save(table(4).model, "model.onnx")
    table(4).compile().save("a.braze")
    np.save("ids.npy", [1, 2])
    (tmp_path / "notes.txt").write_bytes(NOTES)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


COMPILE = "compile model.onnx --target cpu"


@pytest.mark.parametrize("place", [shutil.copy, os.symlink, os.link], ids=["file", "symlink", "hard link"])
@pytest.mark.parametrize(
    ("command", "output"),
    [
        (f"{COMPILE} -o x", "x"),
        (f"{COMPILE} -o new.braze --dump .", "00_import.txt"),
        (f"{COMPILE} -o new.braze --dump .", "kernels/pointwise_0.cpp"),
        ("run a.braze --input ids=ids.npy --output-dir .", "y.npy"),
        ("profile a.braze --html x", "x"),
        ("profile a.braze --trace x", "x"),
        ("cache export x", "x"),
    ],
)
def test_no_command_writes_over_another_kind(braze_cli, here, command, output, place):
    (here / "kernels").mkdir()
    place(here / "notes.txt", output)
    before = contents(here)
    result = braze_cli(*command.split())
    assert result.returncode == 1 and f"{output}' exists, and is not" in result.stderr
    assert contents(here) == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_command_writes_over_an_input_of_the_same_kind(braze_cli, here, link):
    link("ids.npy", "y.npy")
    result = braze_cli("run", "a.braze", "--input", "ids=ids.npy", "--output-dir", here)
    assert result.returncode == 1 and "is the input 'ids' itself" in result.stderr
    assert np.load("y.npy").tolist() == [1, 2]


def test_no_two_outputs_share_a_file(braze_cli, here):
    os.symlink(".", "again")
    for command in ("profile a.braze --html x --trace again/x", f"{COMPILE} -o 00_import.txt --dump again"):
        result = braze_cli(*command.split())
        assert result.returncode == 1 and "would get two outputs" in result.stderr
    assert not {"x", "00_import.txt"} & set(os.listdir())
    with open("report.json", "w") as report:
        command = f"{COMPILE} --json -o report.json".split()
        result = braze_cli(*command, capture_output=False, stdout=report, stderr=subprocess.PIPE)
    assert result.returncode == 1 and "is standard output itself" in result.stderr


def test_python_has_the_same_guard(here):
    model, before = braze.load("a.braze"), contents(here)
    for call, message in [
        (lambda: model.save("model.onnx"), "is not a Braze artifact"),
        (lambda: braze._core.check_artifact_output("notes.txt"), "is not a Braze artifact"),
        (lambda: braze._core.check_artifact_output("absent/a.braze"), "can't write"),
        (lambda: model.profile({"ids": [1]}, html="a.braze"), "is not a profile page"),
        (lambda: model.profile({"ids": [1]}, html="x", trace="./x"), "two outputs"),
    ]:
        with pytest.raises(braze.Error, match=message):
            call()
    braze._core.check_artifact_output("new.braze")
    assert contents(here) == before


def test_a_command_replaces_its_own_kind_and_keeps_the_mode(braze_cli, here):
    commands = [
        f"{COMPILE} -o b.braze --dump dump",
        "run b.braze --input ids=ids.npy --output-dir .",
        "profile b.braze --html page.html --trace trace.json",
        "cache export timings.json",
    ]
    outputs = ["b.braze", "y.npy", "page.html", "trace.json", "timings.json"]
    modes = dict(zip(outputs, [0o600, 0o640, 0o664, 0o444, 0o700], strict=True))
    for name, bits in modes.items():
        (here / name).touch()
        os.chmod(name, bits)
    for command in commands * 2:  # over empty files, and then over their own
        braze_cli(*command.split(), check=True)
    braze.load("b.braze").save("b.braze")
    assert {name: mode(name) for name in outputs} == modes
    assert np.load("y.npy")[:, 0].tolist() == [1, 2]


@pytest.mark.parametrize("rows", [4, 5000], ids=["small", "large"])
@pytest.mark.parametrize("change", ["overwrite", "truncate"])
def test_a_change_to_its_file_never_reaches_a_model(target, tmp_path, rows, change):
    table(rows).compile(target).save(path := tmp_path / "model.braze")
    feed = {"ids": np.arange(rows)}
    running, waiting = braze.load(path), braze.load(path)
    assert (running.run(feed)["y"] == feed["ids"][:, None]).all()
    if change == "truncate":
        os.truncate(path, 0)
    else:
        table(rows, first=7).compile(target).save(tmp_path / "other.braze")
        shutil.copyfile(tmp_path / "other.braze", path)
    assert (running.run(feed)["y"] == feed["ids"][:, None]).all()
    if rows == 4:
        assert (waiting.run(feed)["y"] == feed["ids"][:, None]).all()
        return
    for call in (lambda: waiting.run(feed), lambda: running.save(tmp_path / "copy.braze")):
        with pytest.raises(braze.Error, match="model.braze' has changed since it was opened"):
            call()
    assert not (tmp_path / "copy.braze").exists()


def test_a_large_artifact_outlives_its_name(tmp_path):
    table(5000).compile().save(path := tmp_path / "model.braze")
    model = braze.load(path)
    os.utime(path)
    table(4, first=7).compile().save(path)
    assert model.run({"ids": [4999]})["y"][0, 0] == 4999


def test_small_models_hold_no_descriptors(here):
    before = len(os.listdir("/proc/self/fd"))
    models = [braze.load("a.braze") for _ in range(20)]
    assert len(os.listdir("/proc/self/fd")) < before + len(models) // 2


def use_compiler(folder, monkeypatch, script):
    """One that runs `script` before it builds a kernel."""
    wrapper = folder / "wrapped-c++"
    wrapper.write_text(f'#!/bin/sh\nif [ "$1" = -I ]; then {script}; fi\nexec c++ "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("BRAZE_CXX", str(wrapper))


@pytest.mark.parametrize("change", [": > model.onnx", "cp other.onnx model.onnx"])
def test_a_model_that_changes_during_its_compile_is_an_error(braze_cli, here, monkeypatch, change):
    onnx.save(table(4, first=7).model, "other.onnx")
    os.utime("model.onnx", (0, 0))
    monkeypatch.setenv("BRAZE_CACHE_DIR", "cache")
    use_compiler(here, monkeypatch, change)
    result = braze_cli(*COMPILE.split(), "-o", "new.braze")
    assert result.returncode == 1 and "model.onnx' has changed since it was opened" in result.stderr
    assert not os.path.exists("new.braze")


def test_a_failure_while_measuring_the_loss_leaves_the_older_artifact(braze_cli, here, monkeypatch):
    braze_cli(*COMPILE.split(), "-o", "old.braze", check=True)
    before = (here / "old.braze").read_bytes()
    checkpoints.save_float(here / "llama", hidden_size=128, intermediate_size=128, num_hidden_layers=1)
    monkeypatch.setenv("BRAZE_CACHE_DIR", "cache")
    # The sampler is the last of the artifact's kernels, so the next is of the float model.
    use_compiler(here, monkeypatch, '[ -e sampler ] && exit 1; grep -qs kernels/sample.h -- "$@" && touch sampler')
    flags = ["--target", "cpu", "--tune", "off", "--quantize", "int4", "--calibrate", "none"]
    result = braze_cli("compile", "llama", *flags, "-o", "old.braze")
    assert result.returncode != 0 and (here / "sampler").exists(), result.stderr
    assert (here / "old.braze").read_bytes() == before


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name)
@pytest.mark.parametrize("caller", ["braze", "python"])
def test_a_signal_leaves_no_temporary_files(braze_program, here, monkeypatch, caller, signal_number):
    (scratch := here / "tmp 'a' $b").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("BRAZE_CACHE_DIR", "cache")
    use_compiler(here, monkeypatch, "mktemp; touch started; exec sleep 60")
    command = {
        "braze": [braze_program, *COMPILE.split(), "-o", "new.braze"],
        "python": [sys.executable, "-c", "import braze; braze.compile('model.onnx', target='cpu')"],
    }[caller]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not os.path.exists("started"):
            time.sleep(0.01)
        assert os.listdir(scratch)
        os.killpg(process.pid, signal_number)
    deadline = time.monotonic() + 60
    while os.listdir(scratch) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert os.listdir(scratch) == []
    assert process.returncode != 0 and not os.path.exists("new.braze")
