"""What a request must pass before it is parsed: its key, its host and its size."""

import asyncio
import hashlib
import hmac
import ipaddress
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from braze.server.errors import ApiError

MAX_BODY_BYTES = 4 * 2**20
STALL_SECONDS = 60  # for which a client may leave its request unsent, or its answer unread
KEY_RULE = "the API key must be printable ASCII, not empty, and with no space at either end"


@dataclass(frozen=True, repr=False)
class Access:
    api_key: str | None = None
    # A web page can reach a loopback server through a name of its own that it points there. A key stops that too.
    is_for_localhost: bool = False
    max_body_bytes: int = MAX_BODY_BYTES

    def __post_init__(self) -> None:
        if (key := self.api_key) is not None and not is_key(key):
            raise ValueError(KEY_RULE)


def is_key(text: str) -> bool:
    return text != "" and text.isascii() and text.isprintable() and text == text.strip()


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if path != "/health" and (refusal := self._refusal(Headers(scope=scope))):
            return await refusal.response()(scope, receive, send)
        received, has_body = 0, False

        async def receive_within_limit() -> Message:
            nonlocal received, has_body
            try:
                message = await asyncio.wait_for(receive(), None if has_body else STALL_SECONDS)
            except TimeoutError:
                reason = f"the body stopped coming for {STALL_SECONDS} s."
                raise HTTPException(408, reason, {"Connection": "close"}) from None
            has_body = not message.get("more_body")
            if (received := received + len(message.get("body", b""))) > self._access.max_body_bytes:
                raise HTTPException(413, str(self._too_large()))
            return message

        return await self._app(scope, receive_within_limit, send)

    def _refusal(self, headers: Headers) -> ApiError | None:
        if (key := self._access.api_key) is not None:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            # Digests have one length, so the time doesn't tell the key's either.
            digests = (hashlib.sha256(each).digest() for each in (given.strip().encode("latin-1"), key.encode()))
            if not hmac.compare_digest(*digests) or scheme.lower() != "bearer":
                message = "the API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
                return ApiError(message, status=401, code="invalid_api_key")
        if self._access.is_for_localhost and not _is_local(headers.get("host", "localhost")):
            message = "with no key, this server answers only to localhost. Start it with --api-key or --no-api-key."
            return ApiError(message, status=403)
        return self._too_large() if int(headers.get("content-length", 0)) > self._access.max_body_bytes else None

    def _too_large(self) -> ApiError:
        return ApiError(f"the body has over {self._access.max_body_bytes:,} bytes (--max-body-bytes).", status=413)


def _is_local(host: str) -> bool:
    """No page can point an address elsewhere."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].lower()
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
    return True
