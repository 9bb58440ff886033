"""Runs an embedder or a reranker on rows of ids, in ragged batches."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from braze import _core
from braze._core import Error

if TYPE_CHECKING:
    from braze.text.rows import Row, Rows

_TEXTS_AT_ONCE = 64  # enough for the tokenizer's threads
_CPU_BATCH_TOKENS = 1024  # more would only leave the caches


class Encoder:
    def __init__(self, artifact: _core.Artifact) -> None:
        if (facts := artifact.text_encoder()) is None:
            raise Error(
                "this model is no embedder or reranker. Compile one from its hub id or its checkpoint folder, such as "
                "sentence-transformers/all-MiniLM-L6-v2."
            )
        self._artifact, self._architecture, self._inputs = artifact, facts["architecture"], facts["inputs"]
        self.max_tokens: int = facts["max_tokens"]
        self.vocabulary: int = facts["vocabulary"]
        self.width: int = facts["width"]
        self.embeds: bool = facts["output"] == "embeddings"
        most = min(facts["batch_tokens"], _CPU_BATCH_TOKENS) if artifact.target == "cpu" else facts["batch_tokens"]
        self.batch_tokens: int = max(most, self.max_tokens)

    @functools.cached_property
    def rows(self) -> "Rows":
        from braze.text.rows import Rows  # slow to import

        return Rows(self._artifact.files(), self._architecture)

    def check_embeds(self) -> None:
        if not self.embeds:
            raise Error("this model is a classifier, and gives no embeddings. Rerank with it.")

    def check_reranks(self) -> None:
        if self.embeds:
            raise Error("this model is an embedder. Rerank with a cross-encoder, or compare its embeddings.")
        if self.width != 1:
            raise Error(f"this classifier has {self.width} labels, and a reranker has one.")

    def check(self, rows: Sequence["Row"], first: int = 0) -> None:
        for index, row in enumerate(rows, first):
            if len(row.ids) <= row.unpooled:
                raise Error(f"text {index} has no tokens, so the model has no result for it. Leave it out.")
            if (highest := max(row.ids)) >= self.vocabulary:
                raise Error(f"text {index} has the id {highest}, and the model has ids 0 to {self.vocabulary - 1}.")

    def checked(self, texts: list[str], rows_of: Callable[[list[str]], list["Row"]]) -> Iterator["Row"]:
        """Tokenizes them as they are needed."""
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            rows = rows_of(texts[first : first + _TEXTS_AT_ONCE])
            self.check(rows, first)
            yield from rows

    def encode(self, run: Callable[[dict[str, Any]], dict[str, Any]], rows: Iterable["Row"]) -> npt.NDArray[np.float32]:
        """[rows, width], for rows that passed `check`. The next batch is made while one runs."""
        results = [np.empty((0, self.width), np.float32)]
        running: deque[Future[dict[str, Any]]] = deque()
        with ThreadPoolExecutor(1) as device:
            for batch, is_last in self._batches(rows):
                inputs = self._inputs_of(batch)
                if is_last and not running:  # a lone batch isn't worth a thread
                    results.extend(run(inputs).values())
                    break
                running.append(device.submit(run, inputs))
                while len(running) > (0 if is_last else 1):
                    results.extend(running.popleft().result().values())
        return np.concatenate(results, dtype=np.float32)

    def _batches(self, rows: Iterable["Row"]) -> Iterator[tuple[list["Row"], bool]]:
        """Each, and whether it is the last. Pooling visits as many places in each text as the longest has."""
        batch: list[Row] = []
        tokens = longest = 0
        for row in rows:
            length = len(row.ids)
            if tokens + length > self.batch_tokens or len(batch) * max(longest, length) > 8 * self.batch_tokens:
                yield batch, False
                batch, tokens, longest = [], 0, 0
            batch.append(row)
            tokens, longest = tokens + length, max(longest, length)
        if batch:
            yield batch, True

    def _inputs_of(self, rows: list["Row"]) -> dict[str, npt.NDArray[np.int32]]:
        lengths, unpooled = np.array([(len(row.ids), row.unpooled) for row in rows]).T
        starts = np.concatenate([[0], np.cumsum(lengths)])
        places = unpooled[:, None] + np.arange((lengths - unpooled).max())
        inputs = {
            "ids": [*itertools.chain.from_iterable(row.ids for row in rows)],
            "token_types": [*itertools.chain.from_iterable(row.types for row in rows)],
            "positions": np.arange(starts[-1]) - np.repeat(starts[:-1], lengths),
            "cu_seqlens": starts,
            "pooled": np.where(places < lengths[:, None], starts[:-1, None] + places, -1),
        }
        return {name: np.asarray(inputs[name], np.int32) for name in self._inputs}


def text_list(texts: Iterable[str], name: str) -> list[str]:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise Error(f"{name} is a {type(texts).__name__}. Give a list of strings.")
    items = list(texts)
    for index, item in enumerate(items):
        if not isinstance(item, str):
            raise Error(f"item {index} of {name} is a {type(item).__name__}. Give strings.")
    return items
