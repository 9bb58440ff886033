"""A conversation with a language model, whose KV cache lasts from turn to turn."""

import contextlib
import itertools
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import braze
from braze._generation import FinishReason
from braze.chat.transcript import Transcript
from braze.commands.opening import stop_ids
from braze.text import Message, Tokenizer
from braze.text.settings import Settings


@dataclass
class Answer:
    text: str = ""
    ending: FinishReason | None = None
    forgotten_turns: int = 0  # the oldest, which made room for this one
    prompt_tokens: int = 0
    reused_tokens: int = 0  # of those, the ones that the cache had
    new_tokens: int = 0  # with the one that stopped it
    first_token_seconds: float = 0
    later_seconds: float = 0  # from the first token to the last


class Conversation:
    def __init__(self, model: braze.Model, tokenizer: Tokenizer, settings: Settings, system: str | None = None) -> None:
        if system is not None and not tokenizer.has_template:
            raise braze.Error("the model has no chat template, so it has no place for --system. Leave that out.")
        self._tokenizer = tokenizer
        self._session = model.session()
        self._settings = settings
        self._capacity = min(model.max_context, settings.max_length or model.max_context)
        self._remedy = (
            "give a larger --max-context"
            if self._capacity == model.max_context
            else "give --max-new-tokens, which replaces the max_length of generation_config.json"
        )
        self._stop_ids = stop_ids(model, tokenizer)
        self._system = [] if system is None else [{"role": "system", "content": system}]
        self._history: list[Message] = []  # questions and answers, by turns

    def clear(self) -> None:
        self._history = []

    def ask(self, text: str, show: Callable[[str], None]) -> Answer:
        """Gives `show` the answer piece by piece. A KeyboardInterrupt ends it, and what there is of it stays."""
        question = {"role": "user", "content": text}
        prompt, history = self._fit(question)
        answer = Answer(prompt_tokens=len(prompt), forgotten_turns=(len(self._history) - len(history)) // 2)
        transcript = Transcript(self._tokenizer, prompt, show)
        most = min(self._settings.max_new_tokens, (self._settings.max_length or sys.maxsize) - len(prompt))
        start = time.perf_counter()
        try:
            answer.reused_tokens = self._rewind_to(prompt)
            with contextlib.closing(
                self._session.stream(most, stop_ids=self._stop_ids, **self._settings.sampling)
            ) as tokens:
                for token in tokens:
                    elapsed = time.perf_counter() - start
                    answer.first_token_seconds = answer.first_token_seconds or elapsed
                    answer.later_seconds = elapsed - answer.first_token_seconds
                    answer.new_tokens += 1
                    if token not in self._stop_ids:
                        transcript.add(token)
                answer.ending = tokens.finish_reason
            transcript.finish()
        except KeyboardInterrupt:
            answer.ending = "cancelled"
        answer.text = transcript.text
        if self._tokenizer.has_template:
            self._history = [*history, question, {"role": "assistant", "content": answer.text}]
        return answer

    def _fit(self, question: Message) -> tuple[list[int], list[Message]]:
        """The prompt, and the latest turns, which are in it: as many as leave fair room for an answer."""
        wanted = min(self._settings.max_new_tokens, self._capacity // 4)
        for first in range(0, len(self._history) + 1, 2):
            history = self._history[first:]
            prompt = self._tokenizer.encode_chat([*self._system, *history, question])
            if len(prompt) + max(wanted, 1) <= self._capacity:
                break
        if len(prompt) >= self._capacity:
            raise braze.Error(
                f"the prompt has {len(prompt)} tokens, which leaves no room for an answer in a context of "
                f"{self._capacity}. Shorten it, or {self._remedy}."
            )
        if not prompt:
            raise braze.Error("the prompt has no tokens. Give some text.")
        return prompt, history

    def _rewind_to(self, prompt: list[int]) -> int:
        """Makes the session hold `prompt`, and returns how much of it was there already.

        That needn't be all that was there: templates rewrite past turns, and an answer's text may not tokenize as it
        was generated. The last token is always run, for its logits.
        """
        pairs = zip(self._session.ids, prompt[:-1], strict=False)
        common = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        self._session.truncate(common)
        self._session.append(prompt[common:])
        return common
