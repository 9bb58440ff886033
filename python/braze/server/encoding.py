"""/v1/embeddings and /v1/rerank"""

import base64
import json
import secrets
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import numpy.typing as npt

import braze
from braze.server.batcher import Batcher
from braze.server.errors import ApiError
from braze.server.metrics import Metrics
from braze.server.protocol import EmbeddingRequest, Encoding, Json, RerankRequest
from braze.server.served import MAX_QUEUE, MOST_PROMPT_TOKENS, Served
from braze.text import json_object
from braze.text.rows import Row

_HOW_TO_CUT = " Shorten it, or allow a cut with truncate_prompt_tokens: -1."


class EncoderService(Served):
    def __init__(self, model: braze.Model, name: str, max_queue: int = MAX_QUEUE) -> None:
        self._encoder = encoder = model._encoder
        super().__init__(name, encoder.max_tokens, max_queue)
        if not encoder.embeds:
            encoder.check_reranks()
        self._rows, self._activation = encoder.rows, _activation(model)
        encode = partial(encoder.encode, model._run_on_host)
        self._batcher = batcher = Batcher(encode, encoder.batch_tokens, self.lose_device)
        self.metrics = Metrics(
            name,
            lambda: {"requests_running": batcher.running, "requests_waiting": batcher.waiting, "steps": batcher.steps},
        )

    async def embeddings(self, body: EmbeddingRequest) -> str:
        self._encoder.check_embeds()
        if body.dimensions not in (None, self._encoder.width):
            raise ApiError(f"this model's embeddings have {self._encoder.width} dimensions.", "dimensions")
        is_one = isinstance(body.input, str) or isinstance(body.input[0], int)
        inputs: list[str | list[int]] = [body.input] if is_one else body.input  # type: ignore[assignment, list-item]

        def reply(vectors: npt.NDArray[np.float32]) -> Json:
            is_text = body.encoding_format == "base64"
            values = (base64.b64encode(each.astype("<f4")).decode() if is_text else each.tolist() for each in vectors)
            data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(values)]
            return {"id": f"embd-{secrets.token_hex(16)}", "object": "list", "data": data}

        return await self._answer(body, len(inputs), "input", partial(self._embedded_rows, body, inputs), reply)

    async def rerank(self, body: RerankRequest) -> str:
        self._encoder.check_reranks()
        if body.use_activation and self._activation not in ("Sigmoid", "Identity"):
            raise ApiError(
                f"Braze lacks this model's {self._activation}. Set use_activation to false.", "use_activation"
            )

        def reply(logits: npt.NDArray[np.float32]) -> Json:
            scores = logits[:, 0].astype(np.float64)
            if body.use_activation and self._activation == "Sigmoid":
                scores = np.exp(-np.logaddexp(0, -scores))
            results = [
                {"index": index, "document": {"text": body.documents[index]}, "relevance_score": scores[index].item()}
                for index in np.argsort(-logits[:, 0], kind="stable")[: body.top_n or None].tolist()
            ]
            return {"id": f"rerank-{secrets.token_hex(16)}", "results": results}

        return await self._answer(body, len(body.documents), "documents", partial(self._paired_rows, body), reply)

    async def _answer(
        self,
        body: Encoding,
        count: int,
        param: str,
        make_rows: Callable[[], list[Row]],
        reply: Callable[[npt.NDArray[np.float32]], Json],
    ) -> str:
        arrival = time.perf_counter()
        with self.admitted(body, count, param):
            rows = await self.prepared(make_rows)
            await self.prepared(partial(self._encoder.check, rows))
            try:
                results = await self._batcher.encode(rows)
            except braze.Error as failure:
                raise ApiError(str(failure), status=500 if self.failure is None else 503) from None
            if not np.isfinite(results).all():
                raise ApiError("the model's result isn't finite. Compile it with a wider --precision.", status=500)
            tokens = sum(len(row.ids) for row in rows)
            rest = {"model": self.name, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}
            text = await self.prepared(lambda: json.dumps(reply(results) | rest, separators=(",", ":")))
        self.metrics.prompt_tokens.inc(tokens)
        self.metrics.whole_request.observe(time.perf_counter() - arrival)
        return text

    def _embedded_rows(self, body: EmbeddingRequest, inputs: list[str | list[int]]) -> list[Row]:
        limit = self._limit(body)
        if texts := [each for each in inputs if isinstance(each, str)]:
            rows = self._rows.of_texts(texts, self._rows.prompt(name=body.prompt_name), limit)
        elif body.prompt_name is not None:
            raise ApiError("ids are taken as they are, so they can't have a prompt_name.", "prompt_name")
        else:
            rows = [Row(ids[:limit], [0] * len(ids[:limit])) for ids in inputs if isinstance(ids, list)]
        for index, row in enumerate(rows):
            if len(row.ids) > self.max_context:
                raise self.too_long(f"input {index} has {len(row.ids):,} tokens", "input", _HOW_TO_CUT)
        return rows

    def _paired_rows(self, body: RerankRequest) -> list[Row]:
        pairs = (body.query, body.documents, self._rows.prompt(name=body.prompt_name))
        limit, lengths = self._limit(body), self._rows.pair_lengths(*pairs)
        if limit is None and (tokens := max(lengths)) > self.max_context:
            what = f"with the query, document {lengths.index(tokens)} has {tokens:,} tokens"
            raise self.too_long(what, "documents", _HOW_TO_CUT)
        if (tokens := sum(min(length, limit or length) for length in lengths)) > MOST_PROMPT_TOKENS:
            raise ApiError(f"the pairs have {tokens:,} tokens. The most is {MOST_PROMPT_TOKENS:,}.", "documents")
        return self._rows.of_pairs(*pairs, limit)

    def _limit(self, body: Encoding) -> int | None:
        if (asked := body.truncate_prompt_tokens) is not None and asked > self.max_context:
            raise self.too_long(f"truncate_prompt_tokens is {asked}", "truncate_prompt_tokens")
        return self.max_context if asked == -1 else asked


def _activation(model: braze.Model) -> str:
    """Of a reranker's score. Each version of sentence-transformers has kept it in another place."""
    config, own = json_object(model.files, "config.json"), json_object(model.files, "config_sentence_transformers.json")
    name = own.get("activation_fn") or (config.get("sentence_transformers") or {}).get("activation_fn")
    return str(name or config.get("sbert_ce_default_activation_function") or "Sigmoid").rpartition(".")[2]
