"""The C++ engine on an asyncio loop. A step's tokens cross in one call, and are dealt to the requests that wait."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import braze
from braze import _core
from braze.server.errors import ApiError


class Event(NamedTuple):
    request: int
    id: int | None
    is_of_prompt: bool
    logprobs: tuple[float, list[tuple[int, float]]] | None
    cached_tokens: int
    reason: str | None
    error: str
    has_lost_device: bool


class Batch:
    """Requests that were submitted together. Events number them from `first`."""

    def __init__(self, first: int) -> None:
        self.first = first
        self._events: list[Event] = []
        self._has_events = asyncio.Event()

    def put(self, event: Event) -> None:
        self._events.append(event)
        self._has_events.set()

    async def take(self) -> list[Event]:
        """All that have come, so a reader that falls behind catches up at once."""
        await self._has_events.wait()
        self._has_events.clear()
        events, self._events = self._events, []
        return events


class Engine:
    def __init__(self, model: braze.Model, on_failure: Callable[[str], None]) -> None:
        """`on_failure` is for when the device runs nothing any more."""
        self._on_failure = on_failure
        self._failure: str | None = None
        self._client = _core.Client.open(model._on(model._device))
        self._batches: dict[int, Batch] = {}  # by request
        self._loop: asyncio.AbstractEventLoop | None = None

    @contextlib.contextmanager
    def running(self, requests: list[dict[str, Any]]) -> Iterator[Batch]:
        """Whatever has not ended by its exit is cancelled."""
        if self._failure is not None:
            raise ApiError(self._failure, status=503)
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
            self._loop.add_reader(self._client.descriptor(), self._deal)
        batch = Batch(self._client.submit(requests))
        numbers = range(batch.first, batch.first + len(requests))
        self._batches.update(dict.fromkeys(numbers, batch))
        try:
            yield batch
        finally:
            for number in numbers:
                self.cancel(number)

    def guide(self, request: int, mask: bytes) -> None:
        self._client.guide(request, mask)

    def cancel(self, request: int) -> None:
        if self._batches.pop(request, None) is not None:
            self._client.cancel(request)

    def _deal(self) -> None:
        for event in map(Event._make, self._client.take()):
            if event.has_lost_device and self._failure is None:
                self._failure = event.error
                self._on_failure(event.error)
            if (batch := self._batches.get(event.request)) is not None:
                batch.put(event)
                if event.reason is not None:
                    del self._batches[event.request]
