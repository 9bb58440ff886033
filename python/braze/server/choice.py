"""One sequence's answer: from the engine's events to text that is safe to send."""

from collections.abc import Mapping
from typing import NamedTuple

from braze.server.engine import Event
from braze.server.protocol import StopRule
from braze.server.vocabulary import Guide
from braze.text import TextStream
from braze.text.formats import Thinking
from braze.text.parser import Parser
from braze.text.stream import held_back


class Token(NamedTuple):
    id: int
    offset: int  # of its text, in the answer
    logprob: float
    top: list[tuple[int, float]]


class Choice:
    def __init__(
        self,
        prompt: list[int],
        stream: TextStream,
        stops: StopRule,
        markers: Mapping[int, str],
        guide: Guide | None,
        thinking: Thinking | None = None,
    ) -> None:
        """`markers` are tokens to spell out, even if they are special."""
        self.prompt, self.guide = prompt, guide
        self.prompt_tokens: list[Token] = []  # but the first, if their logprobs were asked for
        self.new_tokens = self.cached_tokens = 0
        self.finish_reason: str | None = None
        self.stop_token: Token | None = None
        self._stream, self._stops, self._markers = stream, stops, markers
        self._text, self._offset = "", 0  # what hasn't been taken, and where it starts
        self._tokens: list[Token] = []
        # Stop strings are for what follows the thinking.
        self._thought = Parser(thinking, None, {}, False) if thinking and stops.strings else None
        self._answer_offset = 0

    def add(self, event: Event) -> None:
        self.cached_tokens = event.cached_tokens
        if event.id is not None:
            token = event.logprobs and Token(event.id, self._offset + len(self._text), *event.logprobs)
            if event.is_of_prompt:
                assert token is not None
                self.prompt_tokens.append(token)
            elif event.reason == "stop_id":
                self.new_tokens += 1
                self.stop_token = token
            else:
                self.new_tokens += 1
                self._tokens += [token] if token else []
                self._add_text(self._markers.get(event.id) or self._stream.add(event.id))
        if event.reason is not None:
            self.finish("stop" if event.reason == "stop_id" else "length")

    def finish(self, reason: str) -> None:
        if self.finish_reason is None:
            self._add_text(self._stream.rest())
            self.finish_reason = self.finish_reason or reason

    def take(self) -> tuple[str, list[Token]]:
        """The text that can't be the start of a stop string, and the tokens that begin in it."""
        length = len(self._text) - (0 if self.finish_reason else held_back(self._text, self._stops.strings))
        text, self._text, self._offset = self._text[:length], self._text[length:], self._offset + length
        count = len(self._tokens) if self.finish_reason else sum(token.offset < self._offset for token in self._tokens)
        tokens, self._tokens = self._tokens[:count], self._tokens[count:]
        return text, tokens

    def _add_text(self, piece: str) -> None:
        known = len(self._text)
        self._text += piece
        if self._thought is not None:
            if not (content := "".join(text for kind, text in self._thought.add(piece, False) if kind == "content")):
                return
            known = max(self._text.rfind(content), 0)
            self._thought, self._answer_offset = None, self._offset + known
        first = max(self._answer_offset - self._offset, 0)
        places = (self._text.find(stop, max(known - len(stop) + 1, first)) for stop in self._stops.strings)
        if self.new_tokens > self._stops.min_tokens and (starts := [at for at in places if at >= 0]):
            self._text, self.finish_reason, self.stop_token = self._text[: min(starts)], "stop", None
            self._tokens = [token for token in self._tokens if token.offset < self._offset + len(self._text)]
