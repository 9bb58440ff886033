"""Sends an answer, whole or as server-sent events, and drops the work as soon as its client has gone."""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Protocol

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

import braze
from braze.server.errors import ApiError
from braze.server.protocol import Generating, Json
from braze.server.service import Service, Work

LEAST_LOGPROB = -9999.0  # for -inf, which JSON lacks

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # for a proxy
]


class Answer(Protocol):
    """An endpoint's way of writing its choices."""

    work: Work
    id_prefix: str
    whole_object: str
    chunk_object: str

    def chunk(self, index: int) -> Json | None:
        """What is new of a choice, if anything."""

    def whole(self, index: int, chunks: list[Json]) -> Json: ...


class _WhileWanted(Response):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The body has been read, so the next message says that the client has gone.
        answering, leaving = asyncio.create_task(self._answer(scope, receive, send)), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            answering.cancel()
        if answering.done():
            answering.result()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        raise NotImplementedError


class JsonReply(_WhileWanted):
    def __init__(self, make: Callable[[], Awaitable[str]]) -> None:
        super().__init__()
        self._make = make

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Response(await self._make(), media_type="application/json")(scope, receive, send)


class Reply(_WhileWanted):
    def __init__(self, service: Service, body: Generating, sequences: int, prepare: Callable[[], Answer]) -> None:
        super().__init__()
        self._service, self._body, self._sequences, self._prepare = service, body, sequences, prepare
        self._has_begun = False

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, arrival = self._service, time.perf_counter()
        try:
            with service.admitted(self._body, self._sequences):
                answer = await service.prepared(self._prepare)
                head = {
                    "id": answer.id_prefix + secrets.token_hex(16),
                    "object": answer.chunk_object if self._body.stream else answer.whole_object,
                    "created": int(time.time()),
                    "model": service.name,
                }
                async with contextlib.aclosing(service.run(answer.work, arrival)) as steps:
                    if self._body.stream:
                        last = await self._stream(answer, head, steps, send)
                    else:
                        last = await self._gather(answer, head, steps)
        except (ApiError, braze.Error) as failure:
            error = failure if isinstance(failure, ApiError) else ApiError(str(failure))
            if not self._has_begun:
                return await error.response()(scope, receive, send)
            last = _event(error.body())
        if not self._has_begun:
            return await Response(last, media_type="application/json")(scope, receive, send)
        return await send({"type": "http.response.body", "body": (last + "data: [DONE]\n\n").encode()})

    async def _gather(self, answer: Answer, head: Json, steps: AsyncGenerator[list[int], None]) -> str:
        chunks: list[list[Json]] = [[] for _ in answer.work.choices]
        async for moved in steps:
            for index in moved:
                if (chunk := answer.chunk(index)) is not None:
                    chunks[index].append(chunk)
        choices = [answer.whole(index, each) for index, each in enumerate(chunks)]
        return _encode(head | {"choices": choices, "usage": answer.work.usage()})

    async def _stream(self, answer: Answer, head: Json, steps: AsyncGenerator[list[int], None], send: Send) -> str:
        """Returns the last event. The status waits for the first token, so that it can tell of an early failure."""
        options, usage = self._body.stream_options, answer.work.usage
        if options.include_usage:
            head["usage"] = None
        async for moved in steps:
            if not self._has_begun:
                self._has_begun = True
                await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
            chunks = [chunk for index in moved if (chunk := answer.chunk(index)) is not None]
            if options.continuous_usage_stats:
                head["usage"] = usage()
            if text := "".join(_event(head | {"choices": [chunk]}) for chunk in chunks):
                await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
        return _event(head | {"choices": [], "usage": usage()}) if options.include_usage else ""


def _event(data: Json) -> str:
    return f"data: {_encode(data)}\n\n"
