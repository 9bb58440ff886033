"""From messages to ids and from ids to text, by a model's own tokenizer and chat template."""

import codecs
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import tokenizers

from braze._chat_template import TemplateFailure, render
from braze._core import Error

Message: TypeAlias = dict[str, str]  # "role" and "content"

SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
NO_TOKENIZER = (
    "the model has no tokenizer.json. If it has another tokenizer, such as tokenizer.model, convert that with "
    "transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)."
)


class Tokenizer:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        if "tokenizer.json" not in files:
            raise Error(NO_TOKENIZER)
        try:
            self._tokenizer = tokenizers.Tokenizer.from_buffer(files["tokenizer.json"].removeprefix(codecs.BOM_UTF8))
        except Exception as error:  # the library has no class of its own
            raise Error(f"tokenizer.json can't be read: {error}. Download it again.") from None
        self._tokenizer.no_truncation()  # a file may have kept these from training
        self._tokenizer.no_padding()
        config = _json_object(files, "tokenizer_config.json")
        self._template = _template(files, config)
        # As in transformers, the older file counts only where the config is old too.
        named = config if "added_tokens_decoder" in config else config | _json_object(files, "special_tokens_map.json")
        tokens = {name: _token_text(named.get(name)) for name in SPECIAL_TOKENS}
        self._special_tokens = {name: text for name, text in tokens.items() if text is not None}

    @property
    def has_template(self) -> bool:
        return self._template is not None

    @property
    def end_id(self) -> int | None:
        """Of the token that ends a turn. Some models' configs list only the one that ends a document."""
        token = self._special_tokens.get("eos_token")
        return None if token is None else self._tokenizer.token_to_id(token)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """Up to where the assistant's next answer starts. With no template, the last message as plain text."""
        if self._template is None:
            return self._encode(messages[-1]["content"], add_special_tokens=True)
        variables = {"messages": messages, "tools": None, "documents": None, "add_generation_prompt": True}
        try:
            text = render(self._template, {**self._special_tokens, **variables})
        except TemplateFailure as failure:
            raise Error(f"the model's chat template {failure}") from None
        return self._encode(text, add_special_tokens=False)  # the template has put in those that it wants

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise Error("the message has bytes that aren't UTF-8. Convert it, with iconv for instance.") from None
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)


class TextStream:
    """Turns ids into text as they come. The pieces add up to what decoding them all at once gives.

    A token may hold part of a character, and SentencePiece drops the space from the start of whatever it decodes. So
    new ids are decoded behind those of the piece before, and wait while their text ends in a broken character.
    """

    def __init__(self, tokenizer: Tokenizer, after: Sequence[int] = ()) -> None:
        self._tokenizer = tokenizer
        self._shown = list(after)
        self._waiting: list[int] = []

    def add(self, token: int) -> str:
        self._waiting.append(token)
        piece = self.rest()
        if not piece or piece.endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        self._shown, self._waiting = self._waiting, []
        return piece

    def rest(self) -> str:
        """What `add` is holding back."""
        before, text = self._tokenizer.decode(self._shown), self._tokenizer.decode(self._shown + self._waiting)
        # One bad byte makes SentencePiece give up on the good ones just before it, too.
        return text[len(before) :] if text.startswith(before) else self._tokenizer.decode(self._waiting)


def _json_object(files: Mapping[str, bytes], name: str) -> dict[str, Any]:
    try:
        value = json.loads(files.get(name, b"{}"))
    except (ValueError, RecursionError) as error:
        raise Error(f"{name} isn't valid JSON: {error}. Download it again.") from None
    if not isinstance(value, dict):
        raise Error(f"{name} doesn't hold a JSON object. Download it again.")
    return value


def _token_text(token: object) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def _template(files: Mapping[str, bytes], config: dict[str, Any]) -> str | None:
    if "chat_template.jinja" in files:
        try:
            return files["chat_template.jinja"].decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Error("chat_template.jinja isn't UTF-8. Download it again.") from None
    template = config.get("chat_template") or _json_object(files, "chat_template.json").get("chat_template")
    if isinstance(template, list):
        named = {str(each.get("name")): each.get("template") for each in template if isinstance(each, dict)}
        if (template := named.get("default")) is None:
            raise Error(
                f"the model has the chat templates {sorted(named)}, and none is named 'default'. "
                "Put the one to use in chat_template.jinja."
            )
    if not isinstance(template, str | None):
        raise Error("the model's chat_template isn't text. Put the one to use in chat_template.jinja.")
    return template
