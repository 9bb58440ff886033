"""The README's commands and its Python, run as they are written, on the demo's models."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from hub import MINILM, hub_file
from oracle import relative_error, run_onnxruntime

ROOT = Path(__file__).resolve().parents[2]


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)


def test_the_readme_works_as_written(braze_program, tmp_path):
    source = hub_file(*MINILM)
    hub_file("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(braze_program.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    # On a GPU, tuning both models would take minutes.
    options = {"env": os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}, "text": True}

    [commands] = [block for block in blocks("sh") if not block.startswith("make")]
    question = "Name the capital of France in one word.\n"
    printed = subprocess.check_output(["bash", "-ec", commands], cwd=tmp_path, input=question, **options)
    assert "input   token_type_ids: i64[batch_size, sequence_length]" in printed and "Paris" in printed
    folder = tmp_path / "build/demo"
    assert "Braze profile" in (folder / "profile.html").read_text()
    files = {"input_ids": "ids", "attention_mask": "mask", "token_type_ids": "types"}
    expected = run_onnxruntime(source, {name: np.load(folder / f"{file}.npy") for name, file in files.items()})
    assert relative_error(np.load(folder / "out/last_hidden_state.npy"), expected["last_hidden_state"]) < 1e-2

    [program] = blocks("python")
    program += "np.savez('results', new_ids=new_ids, **outputs)"
    subprocess.run([sys.executable, "-c", program], cwd=folder, check=True, **options)
    results = np.load(folder / "results.npz")
    assert relative_error(results["last_hidden_state"], expected["last_hidden_state"]) < 1e-2
    assert len(results["new_ids"]) > 0
