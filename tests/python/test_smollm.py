"""SmolLM2-135M-Instruct, with its real weights and tokenizer, against transformers."""

import numpy as np
import pytest
import torch
import transformers

import braze
from braze import chat
from braze.text import Tokenizer
from hub import smollm_folder

QUESTION = "Explain how a rainbow forms."


@pytest.fixture(scope="module")
def folder():
    return smollm_folder()


@pytest.fixture(scope="module")
def tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def model(folder, target):
    return braze.compile(folder, target=target, precision="f32", tune="off", max_context=256)


@pytest.fixture(scope="module")
def prompt(tokenizer):
    messages = [{"role": "user", "content": QUESTION}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@pytest.fixture(scope="module")
def answer(model, prompt):
    return list(model.generate(prompt, max_new_tokens=64))


@pytest.fixture(scope="module")
def their_logits(folder, prompt, answer):
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return reference(torch.tensor([prompt + answer])).logits[0].numpy()


def test_logits_are_within_a_thousandth(model, prompt, answer, their_logits):
    np.testing.assert_allclose(model.logits(prompt + answer), their_logits, rtol=0, atol=1e-3)


def test_64_greedy_tokens_are_the_same(prompt, answer, their_logits):
    # If each is transformers' choice after those before it, they are what it generates. That takes one pass, not 64.
    assert len(answer) == 64
    assert answer == their_logits[len(prompt) - 1 : -1].argmax(1).tolist()


def test_the_artifact_alone_gives_the_ids_of_a_conversation(model, tokenizer):
    turns = ["Grüße, 世界 🙂", " Hello!\n\n", "What is 12345 + 1?"]
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
    want = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert Tokenizer(model.files, model.architecture).encode_chat(messages) == want


def test_braze_chat_answers_from_the_artifact(model, tokenizer, answer, tmp_path, capsys):
    model.save(tmp_path / "model.braze")
    assert chat.main([str(tmp_path / "model.braze"), "--prompt", QUESTION, "--max-new-tokens", "12"]) == 0
    (tmp_path / "model.braze").unlink()  # half a gigabyte
    assert capsys.readouterr().out == tokenizer.decode(answer[:12]) + "\n"
