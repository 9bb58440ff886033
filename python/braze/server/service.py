"""A language model and all that its requests share."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import braze
from braze import _generation
from braze.commands.opening import generation_config, stop_ids
from braze.server.choice import Choice
from braze.server.engine import Engine
from braze.server.errors import ApiError
from braze.server.metrics import Metrics
from braze.server.protocol import Generating
from braze.server.served import MAX_QUEUE, MOST_PROMPT_TOKENS, THREADS, Served
from braze.server.vocabulary import Vocabulary
from braze.text import Tokenizer, settings

MOST_HELD_LOGPROBS = 2**20  # in one piece of a reply, counting the likeliest tokens at each place
_NEUTRAL = {"top_k": 0, "top_p": 1, "min_p": 0}


@dataclass(frozen=True)
class Work:
    """A request that is ready for the engine."""

    choices: list[Choice]
    requests: list[dict[str, Any]]
    prompts: int  # the choices of each are neighbours

    def usage(self) -> dict[str, Any]:
        firsts = self.choices[:: len(self.choices) // self.prompts]
        prompt, new = sum(len(each.prompt) for each in firsts), sum(each.new_tokens for each in self.choices)
        details = {"cached_tokens": sum(each.cached_tokens for each in firsts)}
        counts = {"prompt_tokens": prompt, "completion_tokens": new, "total_tokens": prompt + new}
        return counts | {"prompt_tokens_details": details}


class Service(Served):
    def __init__(
        self, model: braze.Model, name: str, max_queue: int = MAX_QUEUE, use_generation_config: bool = True
    ) -> None:
        super().__init__(name, model.max_context, model.max_sequences + max_queue)
        self.model = model
        self._config = generation_config(model) if use_generation_config else {}
        self.defaults = settings.choose({}, self._config)
        self._guides = ThreadPoolExecutor(THREADS)  # masks mustn't queue behind prompts
        # The weights load meanwhile, and what can't run fails here and not in a request.
        first_step = self._preparers.submit(model.generate, [0], 1)
        self.tokenizer = Tokenizer(model.files, model.architecture)
        first_step.result()
        self.engine, self.metrics = Engine(model, self.lose_device), Metrics(name, lambda: model.generation_counters)
        self._stop_ids = stop_ids(model, self.tokenizer)
        self._vocabulary: Vocabulary | None = None
        self._making_vocabulary = threading.Lock()

    def vocabulary(self) -> Vocabulary:
        """The first call takes up to a second, so it must come from `prepared`."""
        if self._vocabulary is None:
            with self._making_vocabulary:
                self._vocabulary = self._vocabulary or Vocabulary(self.tokenizer, self.model.vocabulary, self._stop_ids)
        return self._vocabulary

    def check_length(self, characters: int, param: str) -> None:
        """Sooner than by tokenizing. Normalizing a text shortens it at most fourfold."""
        if characters > 4 * self.max_context and characters > 4 * self.max_context * self.tokenizer.longest_token:
            raise self.too_long(f"the prompt has {characters:,} characters", param)

    def new_tokens(self, prompt: Sequence[int], asked: int | None, usual: int, param: str) -> int:
        """What is asked for must fit. A default is cut to the room that is left."""
        if len(prompt) + (1 if asked is None else asked) > self.max_context:
            raise self.too_long(f"the prompt has {len(prompt)} tokens, and {asked or 1} more are wanted", param)
        return min(usual, self.max_context - len(prompt)) if asked is None else asked

    def usual_tokens(self, prompt: Sequence[int]) -> int:
        """The longest answer that generation_config.json allows."""
        if self.defaults.max_length is not None:
            return max(self.defaults.max_length - len(prompt), 1)
        return self._config.get("max_new_tokens") or self.max_context

    def work(self, body: Generating, choices: list[Choice], lengths: list[int], **logprobs: int | None) -> Work:
        """Each prompt has `body.n` of the choices, and one of the lengths."""
        if (tokens := sum(len(choice.prompt) for choice in choices)) > MOST_PROMPT_TOKENS:
            raise ApiError(f"the prompts, times n, have {tokens:,} tokens. The most is {MOST_PROMPT_TOKENS:,}.", "n")
        if (top := logprobs["logprobs"]) is not None and not body.stream:
            most = MOST_HELD_LOGPROBS // (len(choices) * (top + 1))
            if max(lengths) > most and body.model_fields_set & {"max_tokens", "max_completion_tokens"}:
                raise ApiError(f"the reply could have over {MOST_HELD_LOGPROBS:,} logprobs. Stream it.", "logprobs")
            lengths = [min(length, most) for length in lengths]
        if body.min_tokens > min(lengths):
            raise ApiError(f"min_tokens is {body.min_tokens}, and at most {min(lengths)} may come.", "min_tokens")
        for name in ("min_tokens", "ignore_eos", "stop", "stop_token_ids") if choices[0].guide else ():
            if getattr(body, name):
                raise ApiError(f"{name} can't go with a schema or an enforced tool, which say when to stop.", name)
        stops = [*body.stop_token_ids, *([] if body.ignore_eos else self._stop_ids)]
        shared = _generation.settings(0, stops, **self._sampling(body), **logprobs)  # type: ignore[arg-type]
        shared |= {"min_new_tokens": body.min_tokens, "cache_salt": body.cache_salt}
        if choices[0].guide:
            shared["guide"] = choices[0].guide.mask()
        requests = []
        for i, choice in enumerate(choices):
            seed = None if shared["seed"] is None else (shared["seed"] + i % body.n) % 2**64
            requests.append(shared | {"prompt": choice.prompt, "max_new_tokens": lengths[i // body.n], "seed": seed})
        return Work(choices, requests, len(lengths))

    async def run(self, work: Work, arrival: float) -> AsyncGenerator[list[int], None]:
        """Yields the indices of the choices that have moved on. Its caller may finish those."""
        choices, metrics, loop = work.choices, self.metrics, asyncio.get_running_loop()
        unfinished, latest = set(range(len(choices))), [arrival] * len(choices)
        metrics.prompt_tokens.inc(sum(len(choice.prompt) for choice in choices))
        try:
            with self.engine.running(work.requests) as batch:
                while unfinished:
                    events, now = await batch.take(), time.perf_counter()
                    moved = {}
                    for event in events:
                        choice = choices[i := event.request - batch.first]
                        if choice.finish_reason is not None:
                            continue
                        if event.reason == "failed":
                            raise ApiError(event.error, status=503 if event.has_lost_device else 500)
                        choice.add(event)
                        if event.id is not None and not event.is_of_prompt:
                            waits = metrics.first_token if choice.new_tokens == 1 else metrics.between_tokens
                            waits.observe(now - latest[i])
                            latest[i] = now
                            if choice.guide and choice.finish_reason is None:
                                mask = await loop.run_in_executor(self._guides, choice.guide.mask_after, event.id)
                                choice.finish("stop") if mask is None else self.engine.guide(event.request, mask)
                        if choice.finish_reason is not None:
                            self.engine.cancel(event.request)
                        if choice.new_tokens or choice.finish_reason:
                            moved[i] = choice
                    if moved:
                        yield list(moved)
                    for i, choice in moved.items():
                        if choice.finish_reason is not None:
                            self.engine.cancel(batch.first + i)
                            unfinished.remove(i)
            metrics.whole_request.observe(time.perf_counter() - arrival)
        finally:
            metrics.new_tokens.inc(sum(choice.new_tokens for choice in choices))
            for choice in choices:
                metrics.add_ending(choice.finish_reason or "abort")

    def _sampling(self, body: Generating) -> dict[str, Any]:
        given = {key: getattr(body, key) for key in ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")}
        given["seed"] = None if body.seed is None else body.seed % 2**64
        if body.top_k == -1:
            given["top_k"] = 0
        if body.top_p == 0:
            given |= {"top_p": 1, "top_k": 1}
        given = {key: value for key, value in given.items() if value is not None}
        # Clients send a seed and neutral filters by habit, which is no wish for sampling.
        if (
            not self._config.get("do_sample")
            and "temperature" not in given
            and (_NEUTRAL | given).items() >= _NEUTRAL.items()
        ):
            given = {key: value for key, value in given.items() if key == "repetition_penalty"}
        chosen = settings.choose(given, self._config)
        penalties = {"frequency_penalty": body.frequency_penalty, "presence_penalty": body.presence_penalty}
        return {**chosen.sampling, **penalties, "logit_bias": {int(key): bias for key, bias in body.logit_bias.items()}}
