"""Turns texts, and pairs of them, into an encoder's rows of ids, as sentence-transformers does."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tokenizers import normalizers

from braze._core import Error
from braze.text import loading
from braze.text.files import Files, json_object
from braze.text.tokenizer import encodings


class Row(NamedTuple):
    ids: list[int]
    types: list[int]
    unpooled: int = 0  # how many of the first tokens the pooling leaves out


class Rows:
    def __init__(self, files: Files, architecture: str) -> None:
        """From a model's `files` and `architecture`."""
        self._tokenizer, _, self._gives_types = loading.load(files, architecture)
        if json_object(files, "sentence_bert_config.json").get("do_lower_case"):
            own = self._tokenizer.normalizer
            self._tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *([own] if own else [])])
        self._cuts_left = json_object(files, "tokenizer_config.json").get("truncation_side") == "left"
        self._pools_prompt = json_object(files, "pooling_config.json").get("include_prompt", True)
        settings = json_object(files, "config_sentence_transformers.json")
        self._prompts = {"query": "", "document": ""} | (settings.get("prompts") or {})
        self._usual_prompt = settings.get("default_prompt_name")
        self._frames = [self._frame(None), self._frame("a")]

    def prompt(self, text: str | None = None, name: str | None = None) -> str:
        """The one that is given, else that of the name, else the model's default."""
        if text is not None and name is not None:
            raise Error("give a prompt or a prompt_name, and not both.")
        if text is not None or (name := self._usual_prompt if name is None else name) is None:
            return text or ""
        if name not in self._prompts:
            raise Error(f"the model has no prompt named {name!r:.100}. It has {', '.join(map(repr, self._prompts))}.")
        return str(self._prompts[name] or "")

    def of_texts(self, texts: Sequence[str], prompt: str, limit: int | None) -> list[Row]:
        """Each cut to `limit` tokens."""
        unpooled = 0
        if prompt and not self._pools_prompt:
            ids = self._row(self._ids([prompt]), None).ids
            special = {id_ for id_, token in self._tokenizer.get_added_tokens_decoder().items() if token.special}
            unpooled = len(ids) - (ids[-1] in special)
        all_ids = self._ids([prompt + text for text in texts])
        return [self._row([ids], limit)._replace(unpooled=unpooled) for ids in all_ids]

    def of_pairs(self, query: str, texts: Sequence[str], prompt: str, limit: int | None) -> list[Row]:
        first, *others = self._ids([prompt + query, *texts])
        return [self._row([first, other], limit) for other in others]

    def pair_lengths(self, query: str, texts: Sequence[str], prompt: str) -> list[int]:
        """Uncut, and without a copy of the query for each."""
        first, *others = map(len, self._ids([prompt + query, *texts]))
        return [first + other + len(self._frames[1]) - 2 for other in others]

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [each.ids for each in encodings(self._tokenizer, texts, add_special_tokens=False)]

    def _frame(self, second: str | None) -> list[tuple[int | None, int, int]]:
        """What the tokenizer puts around its parts: (which part, or else the id, and the type)."""
        probe = self._tokenizer.encode("a", second)
        tokens = zip(probe.sequence_ids, probe.ids, probe.type_ids, strict=True)
        places = ((part, id_ if part is None else 0, kind if self._gives_types else 0) for part, id_, kind in tokens)
        return [place for place, run in itertools.groupby(places) for _ in (run if place[0] is None else [0])]

    def _row(self, parts: list[list[int]], limit: int | None) -> Row:
        """The library's own cut would keep every piece of one part with every piece of the other."""
        frame, lengths = self._frames[len(parts) - 1], [len(part) for part in parts]
        if limit is not None:
            if (room := limit - len(frame) + len(parts)) < len(parts):
                raise Error(f"{limit} tokens leave no room for text beside the special tokens. Allow more.")
            lengths = _longest_first(lengths, room)
        row = Row([], [])
        for part, id_, kind in frame:
            if part is None:
                ids = [id_]
            else:
                ids = (
                    parts[part][len(parts[part]) - lengths[part] :] if self._cuts_left else parts[part][: lengths[part]]
                )
            row.ids.extend(ids)
            row.types.extend([kind] * len(ids))
        return row


def _longest_first(lengths: list[int], room: int) -> list[int]:
    if sum(lengths) <= room or len(lengths) == 1:
        return [min(length, room) for length in lengths]
    shorter = min(*lengths, room // 2)
    return [shorter, room - shorter] if lengths[0] <= lengths[1] else [room - shorter, shorter]
