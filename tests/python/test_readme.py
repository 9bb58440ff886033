"""The commands and the Python of the README and of the pages for tasks, run as they are written."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from checkpoints import save_float
from hub import MINILM, hub_file
from oracle import relative_error, run_onnxruntime
from small_tokenizers import TEMPLATE, tokenizer_files, write

ROOT = Path(__file__).resolve().parents[2]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"


def blocks(language, page="README.md"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def options(braze_program):
    path = os.pathsep.join([str(braze_program.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    # On a GPU, tuning the models would take minutes.
    return {"env": os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}, "text": True}


def test_the_readme_works_as_written(options, tmp_path):
    source = hub_file(*MINILM)
    hub_file(*SMOLLM)
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    [commands] = [block for block in blocks("sh") if not block.startswith(("make", "braze serve"))]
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


def test_the_page_on_chat_works_as_written(options, tmp_path):
    hub_file(*SMOLLM)
    folder = tmp_path / "my-checkpoint"
    save_float(folder, vocab_size=259, num_hidden_layers=1)
    write(folder, tokenizer_files(chat_template=TEMPLATE))
    [commands] = blocks("sh", "docs/chat.md")
    published, *own = (
        subprocess.check_output(["bash", "-ec", command], cwd=tmp_path, input="Hi\n", **options)
        for command in commands.splitlines()
    )
    assert "force" in published and all(answer.strip() for answer in own)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_page_on_serving_works_as_written_but_for_its_port(options):
    from servers import serving  # which skips without OpenAI's client

    hub_file(*SMOLLM)
    commands = blocks("sh", "docs/serving.md")[0]
    start, request = commands.split("\n", 1)
    program, verb, model, *flags = shlex.split(start)
    with serving(model, *flags, program=(program, verb), **options["env"]) as server:
        request = request.replace("localhost:8000", server.url)
        answer = json.loads(subprocess.check_output(["bash", "-ec", request], env=options["env"] | {"no_proxy": "*"}))
    assert "force" in answer["choices"][0]["message"]["content"]


def test_the_page_on_search_works_as_written_and_without_pytorch(options, tmp_path):
    hub_file("cross-encoder/ms-marco-MiniLM-L6-v2", "model.safetensors")
    [program] = blocks("python", "docs/search.md")
    program = "import sys; sys.modules.update(torch=None, transformers=None)\n" + program
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, **options)
    assert printed == "The cat is asleep on the sofa.\n"


def test_the_page_on_exporting_works_as_written(options, tmp_path):
    [program], [commands] = (blocks(language, "docs/exporting.md") for language in ("python", "sh"))
    program += "np.save('y.npy', model(example).detach())"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, **options)
    subprocess.run(["bash", "-ec", commands], cwd=tmp_path, check=True, **options)
    assert relative_error(np.load(tmp_path / "out/y.npy"), np.load(tmp_path / "y.npy")) < 1e-2
