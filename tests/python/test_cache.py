"""The cache of binaries and `braze cache`. The timings' keys are tested in tests/cpp/tuner, and on a GPU in tuning."""

import json
import os
import stat
import subprocess

import numpy as np
import onnx
import pytest

import braze
from onnx_sketch import Sketch
from small_models import assert_encodes, encoder, encoder_inputs

pytestmark = pytest.mark.usefixtures("empty_cache")


def layer(dtype=np.float32, transposed=False, activation="Relu", seed=0, name="layer", rows="rows"):
    m = Sketch()
    x = m.input("x", [16, rows] if transposed else [rows, 16], dtype)
    weight = m.constant(np.random.default_rng(seed).standard_normal((16, 8)).astype(dtype), f"{name}.weight")
    product = m.step("MatMul", m.step("Transpose", x) if transposed else x, weight, name=f"{name}/product")
    m.show(activation, product, name=f"{name}/activation")
    return m


def kernels_built(m):
    return m.compile().compile_report["kernels_compiled"]


def test_weights_and_names_hit_and_other_work_misses():
    assert kernels_built(layer()) == 1
    again = layer(seed=1, name="other", rows="tokens")
    report = again.compile().compile_report
    assert (report["kernels_compiled"], report["cache_hits"]) == (0, 1)
    again.assert_right("cpu", again.feed(tokens=3))
    for change in ({"dtype": np.float64}, {"transposed": True}, {"activation": "Tanh"}):
        assert kernels_built(layer(**change)) > 0, change


def test_another_compiler_misses(tmp_path, monkeypatch):
    assert kernels_built(layer()) == 1
    wrapper = tmp_path / "other-c++"
    wrapper.write_text('#!/bin/sh\n[ "$1" = --version ] && echo other 1.0 || exec c++ "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("BRAZE_CXX", str(wrapper))
    assert [kernels_built(layer()), kernels_built(layer())] == [1, 0]


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:999] + bytes([b[999] ^ 1]) + b[1000:]]
)
def test_a_damaged_entry_is_rebuilt(empty_cache, damage):
    m = layer()
    m.compile()
    [entry] = (empty_cache / "binaries").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [kernels_built(m), kernels_built(m)] == [1, 0]
    m.assert_right("cpu", m.feed(rows=3))


def test_four_compiles_at_once_with_one_killed_leave_a_sound_cache(braze_program, target, tmp_path):
    onnx.save(encoder(), tmp_path / "model.onnx")
    command = [braze_program, "compile", tmp_path / "model.onnx", "--target", target, "--jobs", "1", "-o"]
    doomed, *others = (subprocess.Popen([*command, tmp_path / f"{i}.braze"]) for i in range(4))
    while doomed.poll() is None and not any(tmp_path.glob("cache/binaries/[0-9a-f]*")):
        with pytest.raises(subprocess.TimeoutExpired):
            doomed.wait(0.005)
    doomed.kill()
    assert [process.wait() for process in (doomed, *others)] == [-9, 0, 0, 0]

    warm = braze.compile(tmp_path / "model.onnx", target=target)
    assert (warm.compile_report["kernels_compiled"], warm.compile_report["candidates_measured"]) == (0, 0)
    inputs = encoder_inputs(2, 5)
    for model in (warm, braze.load(tmp_path / "3.braze")):
        assert_encodes(inputs, model.run(inputs))


def test_an_unwritable_cache_is_one_note(empty_cache, caplog):
    empty_cache.write_text("a file, where the folder should be")
    inputs = encoder_inputs(1, 3)
    assert_encodes(inputs, braze.compile(encoder(), target="cpu").run(inputs))
    [note] = caplog.messages
    assert "the cache can't keep" in note and str(empty_cache) in note


def test_the_size_is_capped(empty_cache, monkeypatch):
    layer().compile()
    stale = empty_cache / "binaries" / ("0" * 64)
    stale.write_bytes(bytes(1_000_000))
    monkeypatch.setenv("BRAZE_CACHE_MAX_MB", "1")
    layer(activation="Tanh").compile()
    assert not stale.exists()
    assert kernels_built(layer(activation="Tanh")) == 0
    monkeypatch.setenv("BRAZE_CACHE_MAX_MB", "2G")
    with pytest.raises(braze.Error, match="BRAZE_CACHE_MAX_MB is '2G'"):
        layer().compile()


def test_info_and_clear(braze_cli, empty_cache, monkeypatch):
    layer().compile()
    (empty_cache / "binaries/notes.txt").write_text("not Braze's")
    info = braze_cli("cache", "info", check=True).stdout
    assert str(empty_cache) in info and "binaries  1," in info
    braze_cli("cache", "clear", check=True)
    assert [path.name for path in (empty_cache / "binaries").iterdir()] == ["notes.txt"]
    assert braze_cli("cache").returncode == 2

    monkeypatch.delenv("BRAZE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(empty_cache))
    assert f"{empty_cache}/braze\n" in braze_cli("cache", "info", check=True).stdout


def write_chat_artifacts(cache, *sizes):
    """Their names. The first was used longest ago."""
    (cache / "chat").mkdir(parents=True, exist_ok=True)
    names = [f"{age:024x}-{'f' * 24}.braze" for age in range(len(sizes))]
    for age, size in enumerate(sizes):
        (path := cache / "chat" / names[age]).write_bytes(bytes(size))
        os.utime(path, (age, age))
    return names


def test_chats_artifacts_are_counted_shown_and_cleared(braze_cli, empty_cache, monkeypatch):
    _, older, newer, _ = write_chat_artifacts(empty_cache, 400_000, 400_000, 400_000, 1_000_001)
    (empty_cache / "chat/mine.braze").write_text("not the cache's")
    assert "chat      4, 2.2 MB" in braze_cli("cache", "info", check=True).stdout
    monkeypatch.setenv("BRAZE_CACHE_MAX_MB", "1")
    layer().compile()
    assert sorted(os.listdir(empty_cache / "chat")) == [older, newer, "mine.braze"]
    braze_cli("cache", "clear", check=True)
    assert os.listdir(empty_cache / "chat") == ["mine.braze"]


def open_to_others(cache):
    paths = [cache, *cache.rglob("*")]
    return {str(path.relative_to(cache)) for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077}


@pytest.mark.parametrize(
    ("users_own", "left_open"),
    [([], set()), (["notes"], {".", "notes"}), (["chat/notes"], {".", "chat", "chat/notes"})],
    ids=["alone", "among other files", "among other files in a shelf"],
)
def test_the_cache_is_private_and_a_users_folder_keeps_its_mode(empty_cache, users_own, left_open):
    layer().compile()
    assert open_to_others(empty_cache) == set()
    write_chat_artifacts(empty_cache, 10)
    for name in users_own:
        (empty_cache / name).touch()
    for path in [empty_cache, *empty_cache.rglob("*")]:
        path.chmod(0o755)
    assert kernels_built(layer()) == 0
    assert open_to_others(empty_cache) == left_open


def timings(*gpus, **changes):
    candidate = {"name": "native plain", "tools": "", "microseconds": 1.5, **changes}
    entries = [{"gpu": gpu, "target": "sm_90", "work": "a" * 64, "candidates": {"b" * 64: candidate}} for gpu in gpus]
    return {"format": "braze-timings", "version": 1, "races": entries}


def test_timings_round_trip_through_a_windows_editor(braze_cli, tmp_path):
    file = tmp_path / "timings.json"
    file.write_text(json.dumps(timings("Acme X1"), indent=2), encoding="utf-8-sig", newline="\r\n")
    braze_cli("cache", "import", file, check=True)
    assert "1 on the Acme X1 (sm_90)" in braze_cli("cache", "info").stdout
    braze_cli("cache", "export", file, check=True)
    assert json.loads(file.read_text()) == timings("Acme X1")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "parse error"),
        (json.dumps(timings("A"))[:-9].encode(), "parse error"),
        (json.dumps(timings("A")).encode("utf-16"), "UTF-16"),
        ([1], "not a file of Braze's timings"),
        ({**timings("A"), "version": 2}, "version 2"),
        (timings("A", ""), "in timing 2, the GPU has no name"),
        (timings("A", microseconds=-1), "-1 is not a time"),
        (timings("A", microseconds="1,5"), "is not a time"),
        (timings("A", algorithms=[{"words": [1e30], "library_version": 1}]), "not a whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_flawed_file_is_refused_whole(braze_cli, empty_cache, tmp_path, contents, message):
    file = tmp_path / "timings.json"
    file.write_bytes(contents if isinstance(contents, bytes) else json.dumps(contents).encode())
    result = braze_cli("cache", "import", file)
    assert result.returncode == 1 and message in result.stderr and str(file) in result.stderr
    assert not empty_cache.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpu": "Z9"}, r"names no GPU.*'Acme X1' \(sm_90\), 'Acme X2' \(sm_90\)"),
        ({"gpu": "acme"}, "could be 'Acme X1'"),
        ({"gpu": "x1", "target": "sm_80"}, "names no GPU.* for sm_80"),
        ({"gpu": "x1", "target": "cpu"}, "doesn't go with --target cpu"),
        ({"gpu": "x1", "require_tuned": True}, "--require-tuned.*lacks their timings on the Acme X1"),
        ({"require_tuned": True, "tune": "off"}, "--tune off"),
    ],
)
def test_naming_a_gpu(braze_cli, tmp_path, options, message):
    (tmp_path / "timings.json").write_text(json.dumps(timings("Acme X1", "Acme X2")))
    braze_cli("cache", "import", tmp_path / "timings.json", check=True)
    with pytest.raises(braze.Error, match=message):
        braze.compile(layer().model, **options)
