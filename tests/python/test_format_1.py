"""Files that release b817243 wrote still open and run. tests/fixtures/format-1/make.py made them."""

import json
import lzma
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import braze
from braze import chat
from oracle import relative_error
from require_gpu import require_sm_90

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures/format-1"


def stems(pattern):
    return sorted(path.name.removesuffix(".braze.xz") for path in FIXTURES.glob(f"{pattern}.braze.xz"))


@pytest.fixture
def unpack(tmp_path):
    def unpacked(name):
        path = tmp_path / f"{name}.braze"
        path.write_bytes(lzma.decompress((FIXTURES / f"{name}.braze.xz").read_bytes()))
        return path

    return unpacked


@pytest.fixture
def place(target):
    if (target, platform.machine()) != ("cpu", "x86_64"):
        require_sm_90(target, "the fixtures are for x86-64 and for sm_90")
    return target


@pytest.mark.parametrize("name", stems("*"))
def test_an_artifact_opens_whole(name, unpack, braze_cli, tmp_path):
    path = unpack(name)
    model = braze.load(path)
    kind, target = name.split(".")[:2]
    assert (model.target, model.is_language_model) == (target, kind == "llama")
    covered = {node for launch in model.inspect()["buckets"][-1]["launches"] for node in launch["nodes"]}
    assert covered >= ({"lm_head"} if kind == "llama" else {"attend", "norm", "relu", "down"})
    assert f"target     {target}\n" in braze_cli("inspect", path, check=True).stdout
    model.save(tmp_path / "copy.braze")
    assert (tmp_path / "copy.braze").read_bytes() == path.read_bytes()


def test_an_onnx_model_gives_what_onnx_runtime_gave(place, unpack):
    cases = np.load(FIXTURES / "encoder.npz")
    for name in [f"encoder.{place}", *stems(f"encoder.{place}.*")]:
        model = braze.load(unpack(name))
        for case in ("short", "long"):
            feed = {port: cases[f"{case}_{port}"] for port in ("ids", "seen")}
            assert relative_error(model.run(feed)["y"], cases[f"{case}_y"]) < (1e-5 if place == "cpu" else 5e-3)
        with pytest.raises(braze.Error, match="index 40"):
            model.run(feed | {"ids": np.full_like(feed["ids"], 40)})


def test_an_onnx_model_is_compared_with_its_source(place, unpack, braze_cli, tmp_path):
    cases, flags = np.load(FIXTURES / "encoder.npz"), []
    for port in ("ids", "seen"):
        np.save(tmp_path / f"{port}.npy", cases[f"long_{port}"])
        flags += ["--input", f"{port}={tmp_path / port}.npy"]
    result = braze_cli("compare", FIXTURES / "encoder.onnx", unpack(f"encoder.{place}"), *flags)
    assert result.returncode == 0 and "agrees" in result.stdout, result.stderr


def test_a_language_model_gives_what_transformers_gave(place, unpack):
    expected, path = np.load(FIXTURES / "llama.npz"), unpack(f"llama.{place}")
    prompt, new_ids = expected["prompt"].tolist(), expected["new_ids"].tolist()
    model = braze.load(path)
    assert relative_error(model.logits(prompt + new_ids), expected["logits"]) < 5e-3
    assert model.generate(prompt, len(new_ids)) == new_ids
    assert model.generate([prompt, prompt + new_ids[:2]], 4) == [new_ids[:4], new_ids[2:6]]
    assert model.generate(prompt, len(new_ids), temperature=2, top_k=1, seed=0) == new_ids
    assert model.generate(prompt, 16, temperature=9, seed=0) != model.generate(prompt, 16, temperature=9, seed=1)

    flags = ["--prompt", str(expected["question"]), "--max-new-tokens", str(len(new_ids))]
    answer = subprocess.check_output([sys.executable, "-m", "braze.chat", path, *flags], text=True)
    assert answer == f"{expected['answer']}\n"


def test_a_language_model_says_which_options_its_sampler_lacks(place, unpack, braze_cli):
    path = unpack(f"llama.{place}")
    model = braze.load(path)
    assert model.generate([1], 4, temperature=0, min_p=0, repetition_penalty=1) == model.generate([1], 4)
    numbers = dict.fromkeys(["repetition_penalty", "min_p", "frequency_penalty", "presence_penalty"], 0.5)
    others = {"logit_bias": {1: 2.0}, "allowed_ids": [1], "logprobs": 0, "prompt_logprobs": 0}
    for name, value in (numbers | others).items():
        with pytest.raises(braze.Error, match=f"{name}. Compile the model again"):
            model.generate([1], **{name: value})
    with pytest.raises(braze.Error, match="max_context is 100000.*Compile the model again"):
        braze.load(path, max_context=100_000)
    for entry in ("prefill", "decode", "head", "sample"):
        braze_cli("bench", path, f"--entry={entry}", check=True)


def test_a_language_model_serves_more_callers_than_it_has_sequences(place, unpack):
    model = braze.load(unpack(f"llama.{place}"))
    calls = [([1 + i] * (1 + i), {"temperature": 1 + i % 3, "seed": i}) for i in range(2 * model.max_sequences + 1)]
    alone = [model.generate(prompt, 12, stop_ids=[], **options) for prompt, options in calls]
    sessions = [model.session() for _ in calls]
    for session, (prompt, _) in zip(sessions, calls, strict=True):
        session.append(prompt)
    streams = [
        session.stream(12, stop_ids=[], **options) for session, (_, options) in zip(sessions, calls, strict=True)
    ]
    assert [list(stream) for stream in streams] == alone
    assert model.generation_counters["preemptions"] > 0


def test_chat_goes_without_the_defaults_that_the_sampler_lacks(place, unpack, monkeypatch, capsys):
    expected, path = np.load(FIXTURES / "llama.npz"), unpack(f"llama.{place}")
    files = braze.load(path).files | {"generation_config.json": b'{"repetition_penalty": 1.05}'}  # as Qwen2.5's
    monkeypatch.setattr(braze.Model, "files", files)
    flags = [str(path), "--prompt", str(expected["question"]), "--max-new-tokens", str(len(expected["new_ids"]))]
    assert chat.main(flags) == 0
    answer, notes = capsys.readouterr()
    assert (answer, "too old for the repetition_penalty" in notes) == (f"{expected['answer']}\n", True)
    assert chat.main([*flags, "--repetition-penalty", "1.05"]) == 1


@pytest.mark.usefixtures("empty_cache")
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("timings.*.json")), ids=lambda path: path.stem)
def test_timings_are_imported_whole(path, braze_cli, tmp_path):
    entries = json.loads(path.read_text())["races"]
    assert f"imported {len(entries)} timings" in braze_cli("cache", "import", path, check=True).stdout
    braze_cli("cache", "export", tmp_path / "again.json", check=True)
    again = json.loads((tmp_path / "again.json").read_text())["races"]
    assert sorted(again, key=json.dumps) == sorted(entries, key=json.dumps)
