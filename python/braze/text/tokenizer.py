"""Turns a conversation into the ids that transformers gives it, but that only the template can write a special token.

To tell the template's special tokens from their names in a message, the names are hidden while the template runs. Each
special token that is then found gets a suffix, and the names are put back. A second tokenizer knows the suffixed
tokens, and takes bare names as text. So it still sees the whole text, and spaces and merges come out as they should.
"""

import copy
import functools
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import tokenizers

from braze._core import Error
from braze.text import loading
from braze.text.files import Files, chat_template
from braze.text.stream import TextStream
from braze.text.template import TemplateFailure, render

Message: TypeAlias = dict[str, Any]  # "role", "content", and whatever else the template reads


class Tokenizer:
    def __init__(self, files: Files, architecture: str) -> None:
        """From a model's `files` and `architecture`."""
        self._tokenizer, self._roles, _ = loading.load(files, architecture)
        self.template = chat_template(files)
        added = self._tokenizer.get_added_tokens_decoder()
        self._special = {id_: token for id_, token in added.items() if token.special}
        self._ids = {token.content: id_ for id_, token in self._special.items()}
        initials = sorted({name[0] for name in self._ids} & set("<["))
        self._names, self._initials = _any_of(self._ids), _any_of(initials)
        self._hideable = [*self._ids, *initials]
        self._places = {text: place for place, text in enumerate(self._hideable)}
        # No text has them, and no filter of a template's or normalizer changes digits. A template sees only the first.
        self._mark, self._suffix = (str(10**24 + secrets.randbelow(10**24)) for _ in range(2))

    @property
    def has_template(self) -> bool:
        return self.template is not None

    @property
    def end_id(self) -> int | None:
        """Of the token that ends a turn."""
        token = self._roles.get("eos_token")
        return None if token is None else self._tokenizer.token_to_id(token)

    @functools.cached_property
    def size(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    @property
    def variable_names(self) -> set[str]:
        """Of those that a template gets from here, whatever its caller adds."""
        return {"messages", "tools", "add_generation_prompt", "raise_exception", "strftime_now", *self._roles}

    @functools.cached_property
    def added_tokens(self) -> dict[int, str]:
        """Those that are matched whole in a text, special or not."""
        return {id_: token.content for id_, token in self._tokenizer.get_added_tokens_decoder().items()}

    @functools.cached_property
    def longest_token(self) -> int:
        """In characters, of which a byte-level vocabulary counts more than the text has."""
        return max(map(len, self._tokenizer.get_vocab()))

    def to_json(self) -> str:
        return str(self._tokenizer.to_str())

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """For a prompt that its author has laid out: a special token's name is that token."""
        return list(encodings(self._tokenizer, [text], add_special_tokens)[0].ids)

    def decode(self, ids: Sequence[int]) -> str:
        """With the special tokens' names."""
        return str(self._tokenizer.decode_batch([list(ids)], skip_special_tokens=False)[0])

    def encode_chat(self, messages: Sequence[Message], variables: Mapping[str, Any] | None = None) -> list[int]:
        """Up to where the assistant's next answer starts. With no template, the last message as plain text.

        `variables` are more of the template's, such as "tools".
        """
        hidden = self._hide({"tools": None, "documents": None, **(variables or {}), "messages": messages}, self._names)
        if self.template is None:
            return self._encode(hidden["messages"][-1]["content"], add_special_tokens=True)
        text = self._render(self.template, hidden)
        # A template that removes a word from a message might join the rest into a name, unless its start is hidden too.
        if "replace" in self.template and (wary := self._hide(hidden, self._initials)) != hidden:
            other = self._render(self.template, wary)
            text = text if self._names.findall(text) == self._names.findall(other) else other
        return self._encode(text, add_special_tokens=False)  # the template has put in those that it wants

    def stream(self, after: Sequence[int] = ()) -> TextStream:
        """For the ids that follow those of `after`."""
        return TextStream(self._tokenizer, after)

    def _render(self, template: str, variables: dict[str, Any]) -> str:
        try:
            return render(template, variables | self._roles | {"add_generation_prompt": True})
        except TemplateFailure as failure:
            raise Error(f"the model's chat template {self._reveal(str(failure))}") from None

    def _hide(self, value: Any, what: re.Pattern[str]) -> Any:
        """In every string of a JSON value."""
        if isinstance(value, str):
            return what.sub(lambda found: f"{self._mark}{self._places[found[0]]:06}", value)
        if isinstance(value, dict):
            return {self._hide(key, what): self._hide(item, what) for key, item in value.items()}
        return [self._hide(item, what) for item in value] if isinstance(value, list | tuple) else value

    def _reveal(self, text: str) -> str:
        return re.sub(self._mark + "([0-9]{6})", lambda found: self._hideable[int(found[1])], text)

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        (encoding,) = encodings(self._tokenizer, [text], add_special_tokens)
        spans = zip(encoding.ids, encoding.offsets, encoding.special_tokens_mask, strict=True)
        found = [(self._special[id_].content, span) for id_, span, added in spans if id_ in self._special and not added]
        # A normalizer may have made a name of something else, which is text as well.
        ends = [start + len(name) for name, span in found if (start := text.find(name, *span)) >= 0]
        if self._mark not in text and len(ends) == len(found):
            return list(encoding.ids)

        pieces = (text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))
        text = self._suffix.join(map(self._reveal, pieces))
        tokenizer, originals = self._suffixed
        (encoding,) = encodings(tokenizer, [text], add_special_tokens)
        ids = []
        for id_, added in zip(encoding.ids, encoding.special_tokens_mask, strict=True):
            # A name may be a piece of the vocabulary too. But the unknown token also stands for what has no piece.
            if id_ in self._special and not added and self._special[id_].content != self._roles.get("unk_token"):
                ids += [token.id for letter in self._special[id_].content for token in tokenizer.model.tokenize(letter)]
            else:
                ids.append(originals.get(id_, id_))
        return ids

    @functools.cached_property
    def _suffixed(self) -> tuple[tokenizers.Tokenizer, dict[int, int]]:
        """The second tokenizer, and the id that each of its new tokens stands for."""
        tokenizer = copy.deepcopy(self._tokenizer)
        tokenizer.encode_special_tokens = True  # as text
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        tokenizer.add_tokens(
            [
                tokenizers.AddedToken(token.content + self._suffix, **{flag: getattr(token, flag) for flag in flags})
                for token in self._special.values()
            ]
        )
        new_ids = {token.content: id_ for id_, token in tokenizer.get_added_tokens_decoder().items()}
        return tokenizer, {new_ids[name + self._suffix]: id_ for name, id_ in self._ids.items()}


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, texts)) or "(?!)")


def encodings(
    tokenizer: tokenizers.Tokenizer, texts: Sequence[str], add_special_tokens: bool
) -> list[tokenizers.Encoding]:
    try:
        for text in texts:
            text.encode()
    except UnicodeEncodeError:
        raise Error("the text has bytes that aren't UTF-8. Convert it, with iconv for instance.") from None
    return list(tokenizer.encode_batch(list(texts), add_special_tokens=add_special_tokens))  # a batch releases the GIL
