"""braze serve: a model behind OpenAI's API. docs/serving.md is the manual."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import braze
from braze.commands import start

if TYPE_CHECKING:
    from starlette.types import ASGIApp


def main(argv: Sequence[str] | None = None) -> int:
    return start("braze-serve", "braze.server.cli", argv)


def create_app(model: braze.Model, name: str, api_key: str | None = None) -> "ASGIApp":
    """The server's paths, for an ASGI server of your own. All its requests must come on one event loop."""
    # Not at the top, so that `main` can say which package is missing.
    from braze.server.app import make_app, service_of
    from braze.server.guard import Access

    access = Access(api_key, is_for_localhost=api_key is None)
    return make_app(service_of(model, name), access)
