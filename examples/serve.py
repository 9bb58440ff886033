"""Serves a sentence encoder's artifact over HTTP from several Ray Serve replicas, each of which batches its requests.

    serve run examples.serve:build artifact=model.braze replicas=4

docs/serving.md is the manual.
"""

import asyncio
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import braze

MAX_BATCH = 32
BATCH_WAIT_SECONDS = 0.005

Reply = tuple[int, dict[str, Any]]  # an HTTP status, and the body


class Encoder:
    """One replica. It takes a BERT-like model: input_ids, attention_mask and maybe token_type_ids."""

    def __init__(self, artifact: str) -> None:
        self.model = braze.load(artifact)
        self.takes_token_types = any(port["name"] == "token_type_ids" for port in self.model.inspect()["inputs"])
        self.replica = serve.get_replica_context().replica_id.unique_id
        self.embed([[0]])  # so that an artifact that can't run here fails the deployment, and not a request

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            ids = (await request.json())["input_ids"]
        except (ValueError, TypeError, KeyError):
            ids = None
        if not isinstance(ids, list) or not ids or not all(type(each) is int and 0 <= each < 2**63 for each in ids):
            return JSONResponse({"error": 'send JSON with one or more token ids: {"input_ids": [101, 102]}'}, 400)
        status, body = await self.batched(ids)
        return JSONResponse(body, status)

    @serve.batch(max_batch_size=MAX_BATCH, batch_wait_timeout_s=BATCH_WAIT_SECONDS)  # type: ignore[untyped-decorator]
    async def batched(self, sentences: list[list[int]]) -> list[Reply]:
        # Braze releases the GIL, so the next batch gathers meanwhile.
        return await asyncio.to_thread(self.answer, sentences)

    def answer(self, sentences: list[list[int]]) -> list[Reply]:
        try:
            vectors = self.embed(sentences)
        except braze.Error as error:
            if len(sentences) == 1:
                return [(400, {"error": str(error)})]
            # One request's bad id or length mustn't fail those that came with it.
            return [reply for ids in sentences for reply in self.answer([ids])]
        facts = {"replica": self.replica, "batch_size": len(sentences)}
        return [(200, {"embedding": vector.tolist(), **facts}) for vector in vectors]

    def embed(self, sentences: list[list[int]]) -> NDArray[np.float64]:
        """The mean of each sentence's vectors. Padding is only to the longest: one artifact takes every shape."""
        lengths = np.array([[len(ids)] for ids in sentences])
        mask = np.arange(lengths.max()) < lengths
        padded = np.zeros(mask.shape, np.int64)
        padded[mask] = np.concatenate(sentences)
        inputs = {"input_ids": padded, "attention_mask": mask.astype(np.int64)}
        if self.takes_token_types:
            inputs["token_type_ids"] = np.zeros_like(padded)
        tokens = next(iter(self.model.run(inputs).values()))
        return np.asarray(tokens.sum(axis=1, where=mask[:, :, None], dtype=np.float64) / lengths)


def build(arguments: dict[str, str]) -> serve.Application:
    """`artifact` must be at the same path on every node. `cpus` and `gpus` are each replica's share."""
    if "artifact" not in arguments or arguments.keys() - {"artifact", "replicas", "cpus", "gpus"}:
        raise ValueError(f"give artifact=FILE, and any of replicas, cpus and gpus. These were given: {arguments}")
    artifact = os.path.abspath(arguments["artifact"])
    cpus = int(arguments.get("cpus", 1))
    deployment = serve.deployment(
        Encoder,
        num_replicas=int(arguments.get("replicas", 2)),
        max_ongoing_requests=2 * MAX_BATCH,  # one batch that runs, and one that gathers
        ray_actor_options={
            "num_cpus": cpus,
            "num_gpus": float(arguments.get("gpus", 0 if braze.load(artifact).target == "cpu" else 1)),
            "runtime_env": {"env_vars": {"BRAZE_NUM_THREADS": str(cpus)}},
        },
    )
    return deployment.bind(artifact)
