"""Serves a language model behind OpenAI's API from several Ray Serve replicas. A shared prefix goes to one of them.

    serve run examples.replicas:build artifact=model.braze replicas=4

docs/serving.md is the manual.
"""

import asyncio
import hashlib
import json
import os
from collections.abc import AsyncIterator
from typing import Any

from ray import serve
from ray.serve.config import RequestRouterConfig
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Message, Scope

import braze
from braze.server import create_app
from braze.server.guard import MAX_BODY_BYTES

PREFIX_CHARACTERS = 256
ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
DEFAULTS = {"replicas": "2", "cpus": "1", "requests": "256"}


class Replica:
    def __init__(self, artifact: str, name: str, api_key: str | None) -> None:
        self.app = create_app(braze.load(artifact), name, api_key)
        self.header = (b"x-replica", serve.get_replica_context().replica_id.unique_id.encode())

    async def answer(self, scope: Scope, body: bytes) -> AsyncIterator[Message]:
        """The app's ASGI messages. Cancelling this frees the request's pages."""
        received: asyncio.Queue[Message] = asyncio.Queue()
        sent: asyncio.Queue[Message] = asyncio.Queue(1)
        received.put_nowait({"type": "http.request", "body": body})
        running = asyncio.ensure_future(self.app(scope, received.get, sent.put))
        try:
            start = await sent.get()
            yield {**start, "headers": [*start["headers"], self.header]}
            while (message := await sent.get()).get("more_body"):
                yield message
            yield message
        finally:
            running.cancel()

    async def check_health(self) -> None:
        """Ray replaces a replica whose device has failed."""
        scope = {"type": "http", "method": "GET", "path": "/health", "query_string": b"", "headers": []}
        start, *_ = [message async for message in self.answer(scope, b"")]
        if start["status"] != 200:
            raise RuntimeError("the device has failed")


class Gateway:
    """It only names a request's prefix. Ray's router picks the replica, and the replica checks the request."""

    def __init__(self, replicas: DeploymentHandle[Any]) -> None:
        self.replicas = replicas

    async def __call__(self, request: Request) -> StreamingResponse:
        body = bytearray()
        async for part in request.stream():
            body += part
            if len(body) > MAX_BODY_BYTES:  # enough for the replica to refuse
                break
        scope = {key: request.scope[key] for key in ("type", "method", "path", "query_string", "headers")}
        handle: Any = self.replicas.options(stream=True, session_id=prefix_key(body))
        messages = handle.answer.remote(scope, bytes(body))
        start = await anext(messages)

        async def parts() -> AsyncIterator[bytes]:
            try:
                async for message in messages:
                    yield message["body"]
            finally:
                messages.cancel()

        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in start["headers"]}
        return StreamingResponse(parts(), start["status"], headers)


def prefix_key(body: bytearray) -> str:
    """Only the first message counts, so a conversation keeps its key as it grows. With none, any replica serves."""
    try:
        request = json.loads(body)
        start = request.get("prompt_cache_key") or request.get("prompt") or request["messages"][0]["content"]
        key = repr(request.get("cache_salt")) + str(start)[:PREFIX_CHARACTERS]
        return hashlib.sha256(key.encode()).hexdigest()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return ""


def build(arguments: dict[str, str]) -> serve.Application:
    """`artifact` must be at the same path on every node. `cpus`, `gpus` and `requests` are each replica's."""
    if "artifact" not in arguments or arguments.keys() - {"artifact", "name", "gpus", *DEFAULTS}:
        raise ValueError(
            f"give artifact=FILE, and any of name, gpus, {', '.join(DEFAULTS)}; not {', '.join(arguments)}"
        )
    artifact, given = os.path.abspath(arguments["artifact"]), DEFAULTS | arguments
    replicas, cpus, requests = (int(given[name]) for name in DEFAULTS)
    replica = serve.deployment(
        Replica,
        num_replicas=replicas,
        max_ongoing_requests=requests,  # past these, a prefix spills over to the next replica
        request_router_config=RequestRouterConfig(
            request_router_class=ROUTER, request_router_kwargs={"num_fallback_replicas": replicas - 1}
        ),
        ray_actor_options={
            "num_cpus": cpus,
            "num_gpus": float(given.get("gpus", 0 if braze.load(artifact).target == "cpu" else 1)),
            "runtime_env": {"env_vars": {"BRAZE_NUM_THREADS": str(cpus)}},
        },
    )
    gateway = serve.deployment(
        Gateway, num_replicas=replicas, max_ongoing_requests=2 * requests, ray_actor_options={"num_cpus": 0}
    )
    return gateway.bind(replica.bind(artifact, given.get("name", given["artifact"]), os.environ.get("BRAZE_API_KEY")))
