"""From messages to ids and from ids to text, by a model's own tokenizer and chat template."""

from braze.text.files import NO_TOKENIZER, json_object
from braze.text.stream import TextStream
from braze.text.tokenizer import Message, Tokenizer

__all__ = ["NO_TOKENIZER", "Message", "TextStream", "Tokenizer", "json_object"]
