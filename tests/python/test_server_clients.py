"""Outside programs against `braze serve`, as their own manuals run them. `make test-serve` installs and runs them."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from hub import smollm_folder
from servers import NAME, serving

pytestmark = pytest.mark.slow

QUESTIONS = [
    ("The capital of France is", ["Paris", "a banana", "Berlin"]),
    ("Water freezes at zero degrees", ["Celsius", "Fahrenheit", "of freedom"]),
    ("Der Kaffee ist", ["heiß ☕", "blau", "gestern"]),
    ("Seventeen times three is", ["51", "41", "34"]),
]


@pytest.fixture(scope="module")
def server():
    with serving(smollm_folder(), "--target", "cpu", "--precision", "f32", "--tune", "off") as running:
        yield running


def run(folder, module, *arguments):
    variables = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder / "datasets"), "NO_PROXY": "127.0.0.1"}
    command = [sys.executable, "-m", module, *map(str, arguments)]
    result = subprocess.run(
        command, check=False, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]


def test_lm_eval_scores_as_with_transformers(server, tmp_path):
    pytest.importorskip("lm_eval")
    data = tmp_path / "questions.jsonl"
    data.write_text("".join(json.dumps({"text": a, "choices": b, "first": b[0]}) + "\n" for a, b in QUESTIONS))
    shared = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}, "test_split": "test"}
    tasks = {
        "choose": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": 0},
        "write": {"doc_to_target": "first", "generation_kwargs": {"until": ["."], "max_gen_toks": 12}},
    }
    for name, task in tasks.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps(shared | task | {"task": name, "doc_to_text": "text"}))

    def evaluate(backend, options):
        flags = ["--tasks", ",".join(tasks), "--include_path", tmp_path, "--output_path", backend, "--log_samples"]
        run(tmp_path, "lm_eval", "--model", backend, "--model_args", options, "--device", "cpu", *flags)
        (report,) = (tmp_path / backend).rglob("results*.json")
        samples = (next(report.parent.glob(f"samples_{name}*")).read_text().splitlines() for name in tasks)
        return json.loads(report.read_text())["results"], *(
            [json.loads(line)["filtered_resps"] for line in lines] for lines in samples
        )

    folder = smollm_folder()
    ours = evaluate("local-completions", f"model={NAME},base_url={server.url}/v1/completions,tokenizer={folder}")
    theirs = evaluate("hf", f"pretrained={folder},dtype=float32")
    assert ours[0] == theirs[0] and ours[2] == theirs[2] and len(ours[2]) == len(QUESTIONS)
    our_choices, their_choices = np.array(ours[1]), np.array(theirs[1])
    np.testing.assert_allclose(our_choices[..., 0].astype(float), their_choices[..., 0].astype(float), atol=1e-3)
    assert (our_choices[..., 1] == their_choices[..., 1]).all()


def test_guidellm_completes_a_sweep(server, tmp_path):
    pytest.importorskip("guidellm")
    options = {
        "backend": f"kind=openai_http,target={server.url}",
        "profile": "kind=sweep,sweep_size=3",
        "constraint": "kind=max_requests,count=6",
        "tokenizer": f"kind=huggingface_auto,model={smollm_folder()}",
        "data": "kind=synthetic_text,prompt_tokens=24,output_tokens=8",
        "output": "kind=json,path=sweep.json",
    }
    run(tmp_path, "guidellm", "run", *(f"--{name}={value}" for name, value in options.items()))
    stages = json.loads((tmp_path / "sweep.json").read_text())["benchmarks"]
    totals = [stage["metrics"]["request_totals"] for stage in stages]
    assert [(each["successful"], each["errored"]) for each in totals] == [(6, 0)] * 3
    assert {stage["metrics"]["output_token_count"]["successful"]["mean"] for stage in stages} == {8}
