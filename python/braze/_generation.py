"""Generating tokens: sessions, streams, and the checks that Python's types need. docs/generation.md is the manual."""

import numbers
import operator
from collections.abc import Iterable, Iterator
from typing import Any, Literal, SupportsIndex, TypeAlias, TypedDict, Unpack

import numpy as np
import numpy.typing as npt

from braze import _core
from braze._core import Error

# A list, or a NumPy or PyTorch array of integers.
Ids: TypeAlias = Iterable[SupportsIndex]
FinishReason: TypeAlias = Literal["stop_id", "max_new_tokens", "context_full", "cancelled"]


class Sampling(TypedDict, total=False):
    """How a token is chosen. None is as good as leaving one out."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    seed: int | None
    repetition_penalty: float | None


class Tokens(list[int]):
    """The new ids, as a list that also says why they end."""

    def __init__(self, ids: Iterable[int] = (), finish_reason: FinishReason | None = None) -> None:
        super().__init__(ids)
        self.finish_reason = finish_reason


class Stream(Iterator[int]):
    """New ids as they come. `finish_reason` is None until the last has come."""

    def __init__(self, session: _core.Session, settings: dict[str, Any]) -> None:
        self.finish_reason: FinishReason | None = None
        self._number = session.start(settings)
        self._session: _core.Session | None = session

    def __next__(self) -> int:
        if self._session is None:
            raise StopIteration
        token, self.finish_reason = self._session.next(self._number)
        if self.finish_reason is not None:
            self._session = None  # if it was the stream's own, the next call can have its cache
        if token is None:
            raise StopIteration
        return token

    def close(self) -> None:
        """Ends it early, as dropping it does."""
        self.finish_reason = self.finish_reason or "cancelled"
        self._session = None


class Session:
    """One sequence whose KV cache lasts between calls, from `Model.session`.

    Any call that runs the model or changes the ids cancels a stream that hasn't finished.
    """

    def __init__(self, session: _core.Session) -> None:
        self._session = session

    @property
    def ids(self) -> list[int]:
        """A copy of all that were appended or generated."""
        return self._session.ids()

    def __len__(self) -> int:
        return self._session.length()

    def append(self, ids: Ids) -> None:
        """Runs the model on `ids`, and waits. If that fails, the session is as it was."""
        self._session.append(id_list(ids))

    def truncate(self, length: int) -> None:
        """Keeps the first `length` tokens."""
        self._session.truncate(_integer("length", length))

    def logits(self) -> npt.NDArray[np.float32]:
        """For the token after the last: [vocabulary]."""
        return self._session.logits()

    def step(self, **sampling: Unpack[Sampling]) -> int:
        """Chooses one token, appends it and returns it."""
        return self._session.step(settings(1, None, **sampling))

    def generate(
        self, max_new_tokens: int = 32, *, stop_ids: Ids | None = None, **sampling: Unpack[Sampling]
    ) -> Tokens:
        """As `Model.generate` on the session's ids, to which it appends the new ones."""
        stream = Stream(self._session, settings(max_new_tokens, stop_ids, **sampling))
        return Tokens(list(stream), stream.finish_reason)

    def stream(self, max_new_tokens: int = 32, *, stop_ids: Ids | None = None, **sampling: Unpack[Sampling]) -> Stream:
        """The same, one id at a time. The session holds just those that have been taken from the stream."""
        return Stream(self._session, settings(max_new_tokens, stop_ids, **sampling))

    @property
    def counters(self) -> dict[str, int]:
        """As a Context's."""
        return self._session.counters()

    def __repr__(self) -> str:
        return f"<braze.Session of {len(self)} tokens>"


def settings(
    max_new_tokens: int,
    stop_ids: Ids | None,
    *,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    seed: int | None = None,
    repetition_penalty: float | None = None,
) -> dict[str, Any]:
    """In the types that the runtime takes. It checks their values."""
    return {
        "max_new_tokens": _integer("max_new_tokens", max_new_tokens),
        "temperature": None if temperature is None else _real("temperature", temperature),
        "top_k": None if top_k is None else _integer("top_k", top_k),
        "top_p": None if top_p is None else _real("top_p", top_p),
        "min_p": None if min_p is None else _real("min_p", min_p),
        "repetition_penalty": None if repetition_penalty is None else _real("repetition_penalty", repetition_penalty),
        "seed": None if seed is None else _integer("seed", seed, 0, 2**64 - 1),
        "stop_ids": None if stop_ids is None else id_list(stop_ids, "stop_ids"),
    }


def prompts_of(ids: Any) -> tuple[list[list[int]], bool]:
    """The prompts, and whether they came as a batch."""
    items = _items(ids, "the prompt")
    if items and isinstance(_plain(items[0]), Iterable):
        return [id_list(item, f"prompt {i}") for i, item in enumerate(items)], True
    return [id_list(items)], False


def id_list(ids: Any, what: str = "the prompt") -> list[int]:
    name = f"an id in {what}"
    return [_integer(name, item) for item in _items(ids, what)]


def _items(value: Any, what: str) -> list[Any]:
    value = _plain(value)
    if isinstance(value, str | bytes):
        raise Error(f"{what} is text. Give its token ids, from the model's tokenizer.")
    if not isinstance(value, Iterable):
        raise Error(f"{what} is {value!r}. Give a list of token ids.")
    return list(value)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _integer(what: str, value: Any, lowest: int = -(2**63), highest: int = 2**63 - 1) -> int:
    value = _plain(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise Error(f"{what} is {value!r:.60}. Give a whole number.")
    if not lowest <= operator.index(value) <= highest:
        raise Error(f"{what} is {value}. Give a whole number from 0 to {highest}.")
    return operator.index(value)


def _real(what: str, value: Any) -> float:
    value = _plain(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise Error(f"{what} is {value!r:.60}. Give a number.")
    return float(value)
