"""The paths, as an ASGI application."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import from_json
from starlette.exceptions import HTTPException

import braze
from braze.server.chat import ChatCompletion
from braze.server.completions import Completion, prompts_of
from braze.server.encoding import EncoderService
from braze.server.errors import ApiError
from braze.server.guard import Access, Guard
from braze.server.prompts import Prompt
from braze.server.protocol import (
    ChatRequest,
    CompletionRequest,
    DetokenizeRequest,
    EmbeddingRequest,
    Json,
    RerankRequest,
    TokenizeChat,
    TokenizeText,
)
from braze.server.reply import JsonReply, Reply
from braze.server.served import MAX_QUEUE
from braze.server.service import Service


def service_of(
    model: braze.Model, name: str, max_queue: int = MAX_QUEUE, use_generation_config: bool = True
) -> Service | EncoderService:
    if model.is_encoder:
        return EncoderService(model, name, max_queue)
    return Service(model, name, max_queue, use_generation_config)


def make_app(service: Service | EncoderService, access: Access) -> FastAPI:
    # Its pages of docs would load scripts from elsewhere.
    app = FastAPI(title="Braze", version=braze.__version__, docs_url=None, redoc_url=None)
    app.router.route_class = _StrictJsonRoute
    app.add_middleware(Guard, access=access)
    for kind in (ApiError, braze.Error, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    model = {"id": service.name, "object": "model", "created": service.created, "owned_by": "braze"}
    model["max_model_len"] = service.max_context

    @app.get("/v1/models")
    async def models() -> Json:
        return {"object": "list", "data": [model]}

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Json:
        service.check_name(name)
        return model

    @app.get("/health")
    async def health() -> Response:
        return Response(status_code=200 if service.failure is None else 503)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    if isinstance(service, Service):
        _add_generation(app, service)
        _refuse(app, ["/v1/embeddings", "/v1/rerank"], "is a language model. Serve an embedder or a reranker for this")
    else:
        _add_encoding(app, service)
        paths = ["/v1/chat/completions", "/v1/completions", "/tokenize", "/detokenize"]
        _refuse(app, paths, "is an encoder. Use /v1/embeddings or /v1/rerank")
    return app


def _add_generation(app: FastAPI, service: Service) -> None:
    @app.post("/v1/chat/completions")
    async def chat_completions(body: ChatRequest) -> Response:
        return Reply(service, body, body.n, partial(ChatCompletion, service, body))

    @app.post("/v1/completions")
    async def completions(body: CompletionRequest) -> Response:
        return Reply(service, body, body.n * len(prompts_of(body)), partial(Completion, service, body))

    @app.post("/tokenize")
    async def tokenize(body: TokenizeText | TokenizeChat) -> Json:
        def encode() -> list[int]:
            if isinstance(body, TokenizeChat):
                return Prompt(service, body).ids
            return service.tokenizer.encode(body.prompt, body.add_special_tokens)

        with service.admitted(body, 1):
            ids = await service.prepared(encode)
        return {"count": len(ids), "max_model_len": service.max_context, "tokens": ids}

    @app.post("/detokenize")
    async def detokenize(body: DetokenizeRequest) -> Json:
        if (highest := max(body.tokens, default=0)) >= (size := max(service.model.vocabulary, service.tokenizer.size)):
            raise ApiError(f"tokens has the id {highest}, and the vocabulary has ids 0 to {size - 1}.", "tokens")
        with service.admitted(body, 1):
            return {"prompt": await service.prepared(partial(service.tokenizer.decode, body.tokens))}


def _add_encoding(app: FastAPI, service: EncoderService) -> None:
    @app.post("/v1/embeddings")
    async def embeddings(body: EmbeddingRequest) -> Response:
        return JsonReply(partial(service.embeddings, body))

    @app.post("/v1/rerank")
    async def rerank(body: RerankRequest) -> Response:
        return JsonReply(partial(service.rerank, body))


def _refuse(app: FastAPI, paths: list[str], why: str) -> None:
    async def refuse() -> None:
        raise ApiError(f"this server's model {why}.", "model")

    for path in paths:
        app.post(path, include_in_schema=False)(refuse)


class _StrictJsonRequest(Request):
    async def json(self) -> Any:
        """Python's own parser takes NaN, half a surrogate pair and any depth, which later steps don't."""
        try:
            return from_json(await self.body(), allow_inf_nan=False)
        except ValueError as error:
            raise HTTPException(400, f"the body isn't valid JSON: {error}.") from None


class _StrictJsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_strictly(request: Request) -> Response:
            return await handle(_StrictJsonRequest(request.scope, request.receive))

        return handle_strictly


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = ApiError(error.detail, status=error.status_code).response()
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        return _invalid(error).response()
    return (error if isinstance(error, ApiError) else ApiError(str(error))).response()


def _invalid(error: RequestValidationError) -> ApiError:
    if isinstance(error.body, bytes):
        return ApiError("send the body as JSON, with 'Content-Type: application/json'.", status=415)
    # Of a union's failures, the one that got furthest says most. Its path has the names of the union's members too.
    fault = max(error.errors(), key=lambda each: len(each["loc"]))
    path = [str(part) for part in fault["loc"][1:] if "[" not in str(part) and part not in ("str", "constrained-str")]
    param = ".".join(path)[:200] or None
    problem = "Braze doesn't support this field" if fault["type"] == "extra_forbidden" else fault["msg"]
    return ApiError(f"{param or 'the body'}: {problem}.", param)
