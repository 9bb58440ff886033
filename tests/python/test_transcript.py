"""`braze chat` shows a model's thinking in one form, and keeps it out of the history."""

import pytest

from braze.chat.transcript import Transcript
from braze.text import Tokenizer
from small_tokenizers import byte_level, tokenizer_files


@pytest.mark.parametrize(
    ("markers", "answer"),
    [
        (
            ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"],
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
        ),
        (["<|channel>", "<channel|>"], "<|channel>thought\nHm.\n<channel|>Yes."),
        (["[THINK]", "[/THINK]"], "[THINK]Hm.[/THINK]Yes."),
    ],
)
def test_thinking_in_special_tokens(markers, answer):
    def make():
        tokenizer = byte_level()
        tokenizer.add_special_tokens(markers)
        return tokenizer

    tokenizer, shown = Tokenizer(tokenizer_files(make, chat_template="".join(markers)), ""), []
    transcript = Transcript(tokenizer, tokenizer.encode("Well?"), shown.append)
    for token in tokenizer.encode(answer, add_special_tokens=False):
        transcript.add(token)
    transcript.finish()
    assert ("".join(shown), transcript.text) == ("<think>\nHm.\n</think>\n\nYes.", "Yes.")
