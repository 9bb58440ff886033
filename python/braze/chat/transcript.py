"""An answer's tokens, as text for the terminal and for the history."""

from collections.abc import Callable

from braze.text import Tokenizer, formats
from braze.text.parser import Parser


class Transcript:
    """Thinking is shown between <think> and </think>, whatever marks it. A template with those drops it itself."""

    def __init__(self, tokenizer: Tokenizer, prompt: list[int], show: Callable[[str], None]) -> None:
        self.text = ""  # for the history
        # A completion goes on from its prompt, maybe with a space. An answer starts afresh.
        self._stream, self._show = tokenizer.stream(after=[] if tokenizer.has_template else prompt), show
        self._parser, self._markers, self._is_thinking = None, {}, False
        thinking = formats.thinking_after(tokenizer, prompt)
        if thinking is not None and thinking != formats.THINK:
            self._parser = Parser(thinking, None, {}, many_calls=False)
            self._markers = formats.spelt_tokens(tokenizer, thinking.markers)

    def add(self, token: int) -> None:
        self._add(self._markers.get(token) or self._stream.add(token), has_ended=False)

    def finish(self) -> None:
        self._add(self._stream.rest(), has_ended=True)

    def _add(self, piece: str, has_ended: bool) -> None:
        for kind, text in self._parser.add(piece, has_ended) if self._parser else [("content", piece)]:
            if (kind == "reasoning") != self._is_thinking:
                self._is_thinking = not self._is_thinking
                self._show(f"{formats.THINK.opening}\n" if self._is_thinking else f"\n{formats.THINK.closing}\n\n")
            self.text += text if kind == "content" else ""
            self._show(text)
