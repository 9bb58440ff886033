"""What serving any model takes: its name, room for requests, and threads for their text."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from braze.server.errors import ApiError
from braze.server.metrics import Metrics
from braze.server.protocol import ForModel

T = TypeVar("T")

MAX_QUEUE = 4096
MOST_PROMPT_TOKENS = 2**21  # of a request, each prompt counted for each sequence that has it
THREADS = 4  # in a pool


class Served:
    metrics: Metrics

    def __init__(self, name: str, max_context: int, room: int) -> None:
        """`room` is for so many sequences."""
        self.name, self.created, self.max_context = name, int(time.time()), max_context
        self.failure: str | None = None  # that has ended the device
        self.on_failure: Callable[[], None] = lambda: None
        self._room = self._whole_room = room
        self._preparers = ThreadPoolExecutor(THREADS)

    def lose_device(self, failure: str) -> None:
        self.failure = failure
        self.on_failure()

    def check_name(self, name: str | None) -> None:
        if name and name != self.name:
            message = f"this server has the model {self.name!r}, and not {name!r:.200}."
            raise ApiError(message, "model", status=404, code="model_not_found")

    @contextlib.contextmanager
    def admitted(self, body: ForModel, sequences: int, param: str = "n") -> Iterator[None]:
        self.check_name(body.model)
        if sequences > self._whole_room:
            raise ApiError(f"the request has {sequences} sequences, and the server holds {self._whole_room}.", param)
        if sequences > self._room:
            raise ApiError("the queue is full. Try again soon.", status=429, code="rate_limit_exceeded")
        self._room -= sequences
        try:
            yield
        finally:
            self._room += sequences

    async def prepared(self, prepare: Callable[[], T]) -> T:
        """For templates, tokenizing and grammars, which would hold up every other request."""
        return await asyncio.get_running_loop().run_in_executor(self._preparers, prepare)

    def too_long(self, what: str, param: str, advice: str = "") -> ApiError:
        message = f"{what}, but this model's maximum context length is {self.max_context} tokens.{advice}"
        return ApiError(message, param, code="context_length_exceeded")
