"""Checkpoints that GPTQModel and llm-compressor wrote. uv gives each tool an environment, with its own PyTorch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import braze
from checkpoints import edit_config, random_model, stored_tensors, write_folder
from oracle import relative_error
from small_tokenizers import tokenizer_files, write

pytestmark = pytest.mark.slow

WRITERS = Path(__file__).resolve().parents[1] / "writers"
VERSIONS = {"gptqmodel": "7.7.0", "llmcompressor": "0.15.0"}
CASES = {
    "gptq": ("gptqmodel", {"bits": 4, "group_size": 128}),
    "gptq, act-order and zeros": ("gptqmodel", {"bits": 4, "group_size": 32, "sym": False, "desc_act": True}),
    "gptq_v2, 8 bits": (
        "gptqmodel",
        {"bits": 8, "group_size": -1, "act_group_aware": False, "sym": False, "format": "gptq_v2"},
    ),
    "awq": ("gptqmodel", {"bits": 4, "group_size": 64, "sym": False, "quant_method": "awq", "format": "gemm"}),
    "w4a16": ("llmcompressor", {"scheme": "W4A16", "gptq": True}),
    "w4a16, zeros": ("llmcompressor", {"scheme": "W4A16_ASYM"}),
    "w8a16": ("llmcompressor", {"scheme": "W8A16"}),
    "fp8": ("llmcompressor", {"scheme": "FP8"}),
    "fp8 by channel": ("llmcompressor", {"scheme": "FP8_DYNAMIC"}),
    "fp8 in blocks": ("llmcompressor", {"scheme": "FP8_BLOCK"}),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    model = random_model(dtype="f16", hidden_size=256, intermediate_size=384, vocab_size=270)
    saved = write_folder(tmp_path_factory.mktemp("float"), model, stored_tensors(model, "f16"))
    edit_config(saved.folder, dtype="float16")
    write(saved.folder, tokenizer_files())
    return saved


@pytest.mark.parametrize("case", CASES)
def test_it_gives_the_writers_own_logits(case, source, tmp_path):
    (tool, settings), ids, folder = CASES[case], source.prompt(40), tmp_path / "quantized"
    uv = [Path(sys.executable).with_name("uv"), "run", "--no-project", "--isolated", f"--with={tool}=={VERSIONS[tool]}"]
    command = [*uv, WRITERS / f"with_{tool}.py", source.folder, folder, json.dumps(ids), json.dumps(settings)]
    subprocess.run(command, check=True, cwd=tmp_path, env={"UV_SYSTEM_CERTS": "1"} | os.environ)
    want = np.load(folder / "logits.npy")
    model = braze.compile(folder, "cpu", tune="off")
    # Both run in f16. The float model is several times further off, even from 8 bits.
    assert relative_error(model.logits(ids), want) < 4e-3 < relative_error(source.logits(ids), want) / 2
    assert model.inspect()["weight_bytes"] < 0.7 * (source.folder / "model.safetensors").stat().st_size
