"""braze-chat: talks with a language model, given its hub id, its checkpoint folder or an artifact."""

from collections.abc import Sequence

from braze.commands import start


def main(argv: Sequence[str] | None = None) -> int:
    return start("braze-chat", "braze.chat.cli", argv)
