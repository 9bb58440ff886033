"""Turns ids into text as they come, in whole characters and without special tokens."""

from collections.abc import Sequence

import tokenizers
from tokenizers.decoders import DecodeStream


class TextStream:
    def __init__(self, tokenizer: tokenizers.Tokenizer, after: Sequence[int] = ()) -> None:
        self._tokenizer = tokenizer
        # The library would take text that ends so for unfinished, and give it all again.
        is_open = tokenizer.decode(list(after)).endswith("\N{REPLACEMENT CHARACTER}")
        self._stream = DecodeStream([] if is_open else list(after), skip_special_tokens=True)
        self._waiting: list[int] = []

    def add(self, token: int) -> str:
        self._waiting.append(token)
        try:
            piece: str | None = self._stream.step(self._tokenizer, token)
        except Exception:  # one bad byte makes SentencePiece take back the good ones before it, which are shown already
            piece = self.rest()
            self._stream = DecodeStream(self._waiting, skip_special_tokens=True)
        if piece:
            self._waiting = []
        return piece or ""

    def rest(self) -> str:
        """What `add` is holding back: a character that isn't whole."""
        return str(self._tokenizer.decode(self._waiting))


def held_back(text: str, markers: Sequence[str]) -> int:
    """The length of the longest end of `text` that one of them starts with."""
    longest = 0
    for marker in markers:
        start = max(len(text) - len(marker) + 1, 0)
        while 0 <= (start := text.find(marker[0], start)) < len(text) - longest:
            if marker.startswith(text[start:]):
                longest = len(text) - start
            start += 1
    return longest
