"""Generating tokens: sessions, streams, and the checks that Python's types need. docs/generation.md is the manual."""

import contextlib
import numbers
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias, TypedDict, Unpack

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
    frequency_penalty: float | None
    presence_penalty: float | None
    logit_bias: Mapping[int, float] | None
    allowed_ids: Ids | None


class Options(Sampling, total=False):
    """With those that ask for logprobs, and for how many of the likeliest tokens beside each."""

    logprobs: int | None
    prompt_logprobs: int | None


class Logprobs(NamedTuple):
    """A token's logprob by the model's own logits, and those of the likeliest ids at its place, the likeliest first."""

    logprob: float
    top: dict[int, float]


class Tokens(list[int]):
    """The new ids, as a list that also says why they end."""

    def __init__(self, ids: Iterable[int] = (), finish_reason: FinishReason | None = None) -> None:
        super().__init__(ids)
        self.finish_reason = finish_reason
        self.logprobs: list[Logprobs] = []  # for each of them, if asked for
        self.prompt_logprobs: list[Logprobs] = []  # for each of the prompt's but the first
        self.cached_tokens = 0  # of the prompt, which the prefix cache had

    def _add(self, part: "_core._Completion") -> "Tokens":
        ids, self.finish_reason, logprobs, prompt_logprobs, cached_tokens = part
        self.extend(ids)
        self.logprobs += [Logprobs(logprob, dict(top)) for logprob, top in logprobs]
        self.prompt_logprobs += [Logprobs(logprob, dict(top)) for logprob, top in prompt_logprobs]
        self.cached_tokens = max(self.cached_tokens, cached_tokens)
        return self


class Stream(Iterator[int]):
    """New ids as they come. `tokens` has those taken so far, and `finish_reason` is None until the last has come."""

    _session: _core.Session | None = None

    def __init__(self, session: _core.Session, settings: dict[str, Any], prompt: list[int] | None = None) -> None:
        self.tokens = Tokens()
        self._number = session.start(settings, prompt or [])
        self._session = session

    @property
    def finish_reason(self) -> FinishReason | None:
        return self.tokens.finish_reason

    def __next__(self) -> int:
        if self._session is None:
            raise StopIteration
        taken = len(self.tokens)
        if self.tokens._add(self._session.next(self._number)).finish_reason is not None:
            self._session = None  # if it was the stream's own, that frees its pages
        if len(self.tokens) == taken:
            raise StopIteration
        return self.tokens[-1]

    def close(self) -> None:
        """Ends it early, as dropping it does."""
        session, self._session = self._session, None
        if session is not None:
            self.tokens.finish_reason = "cancelled"
            session.cancel(self._number)

    def __del__(self) -> None:
        self.close()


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
        if unknown := sampling.keys() - Sampling.__annotations__.keys():
            raise TypeError(f"step() got an unexpected keyword argument {min(unknown)!r}")
        return self._session.step(settings(1, None, **sampling))

    def generate(self, max_new_tokens: int = 32, *, stop_ids: Ids | None = None, **options: Unpack[Options]) -> Tokens:
        """As `Model.generate` on the session's ids, to which it appends the new ones."""
        with contextlib.closing(self.stream(max_new_tokens, stop_ids=stop_ids, **options)) as stream:
            for _ in stream:
                pass
        return stream.tokens

    def stream(self, max_new_tokens: int = 32, *, stop_ids: Ids | None = None, **options: Unpack[Options]) -> Stream:
        """The same, one id at a time. The session holds just those that have been taken from the stream."""
        return Stream(self._session, settings(max_new_tokens, stop_ids, **options))

    @property
    def counters(self) -> dict[str, int]:
        """As a Context's, of the model's steps since the session began."""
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
    frequency_penalty: float | None = None,
    presence_penalty: float | None = None,
    logit_bias: Mapping[int, float] | None = None,
    allowed_ids: Ids | None = None,
    logprobs: int | None = None,
    prompt_logprobs: int | None = None,
) -> dict[str, Any]:
    """In the types that the runtime takes. It checks their values."""
    return {
        "max_new_tokens": _integer("max_new_tokens", max_new_tokens),
        "temperature": None if temperature is None else _real("temperature", temperature),
        "top_k": None if top_k is None else _integer("top_k", top_k),
        "top_p": None if top_p is None else _real("top_p", top_p),
        "min_p": None if min_p is None else _real("min_p", min_p),
        "repetition_penalty": None if repetition_penalty is None else _real("repetition_penalty", repetition_penalty),
        "frequency_penalty": None if frequency_penalty is None else _real("frequency_penalty", frequency_penalty),
        "presence_penalty": None if presence_penalty is None else _real("presence_penalty", presence_penalty),
        "logit_bias": {} if logit_bias is None else _biases(logit_bias),
        "allowed_ids": None if allowed_ids is None else id_list(allowed_ids, "allowed_ids"),
        "logprobs": None if logprobs is None else _integer("logprobs", logprobs),
        "prompt_logprobs": None if prompt_logprobs is None else _integer("prompt_logprobs", prompt_logprobs),
        "seed": None if seed is None else _integer("seed", seed, 0, 2**64 - 1),
        "stop_ids": None if stop_ids is None else id_list(stop_ids, "stop_ids"),
    }


def salt(cache_salt: Any) -> str:
    if not isinstance(cache_salt, str | None):
        raise Error(f"cache_salt is a {type(cache_salt).__name__}. Give a string, or None.")
    return cache_salt or ""


def capacity(what: str, value: Any) -> int:
    """0 for None."""
    if value is None:
        return 0
    if not hasattr(value, "__index__") or not 1 <= operator.index(value) < 2**31:
        raise Error(f"{what} is {value!r}. Give a whole number from 1 to 2**31 - 1, or None.")
    return operator.index(value)


def prompts_of(ids: Any) -> tuple[list[list[int]], bool]:
    """The prompts, and whether they came as a batch."""
    items = _items(ids, "the prompt")
    if items and isinstance(_plain(items[0]), Iterable):
        return [id_list(item, f"prompt {i}") for i, item in enumerate(items)], True
    return [id_list(items)], False


def id_list(ids: Any, what: str = "the prompt") -> list[int]:
    name = f"an id in {what}"
    return [_integer(name, item) for item in _items(ids, what)]


def _biases(logit_bias: Any) -> dict[int, float]:
    if not isinstance(logit_bias, Mapping):
        raise Error(f"logit_bias is {logit_bias!r:.60}. Give a dict from id to number.")
    return {
        _integer("an id in logit_bias", id_): _real("a bias in logit_bias", bias) for id_, bias in logit_bias.items()
    }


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
