"""Each token's bytes, and the masks of a grammar, both by llguidance. It is made only once a request needs it."""

import llguidance

from braze.server.errors import ApiError
from braze.text import Tokenizer


class Guide:
    """One sequence's place in its grammar. Its calls may take milliseconds, and release the GIL."""

    def __init__(self, matcher: llguidance.LLMatcher, mask_bytes: int) -> None:
        self._matcher, self._mask_bytes = matcher, mask_bytes

    def copy(self) -> "Guide":
        return Guide(self._matcher.deep_copy(), self._mask_bytes)

    def mask(self) -> bytes:
        mask = self._matcher.compute_bitmask()
        if self._matcher.is_error():
            raise ApiError(f"the schema can't be enforced: {self._matcher.get_error()}")
        return mask[: self._mask_bytes]

    def mask_after(self, token: int) -> bytes | None:
        """None if the text is whole, and nothing can follow it."""
        self._matcher.consume_token(token)
        return None if self._matcher.is_stopped() and not self._matcher.is_error() else self.mask()


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, size: int, stop_ids: set[int]) -> None:
        self._added, self._mask_bytes = tokenizer.added_tokens, (size + 31) // 32 * 4
        try:
            self._tokens = llguidance.LLTokenizer(
                tokenizer.to_json(), max(size, tokenizer.size), eos_token=sorted(stop_ids) or None
            )
        except ValueError as error:
            raise ApiError(
                f"logprobs and schemas need each token's bytes, which this tokenizer hides: {error}"
            ) from None
        self._control_ids = {name: id_ for id_, name in self._added.items() if self._tokens.is_special_token(id_)}

    def bytes_of(self, token: int) -> bytes:
        return self._added[token].encode() if token in self._added else self._tokens.decode_bytes([token])

    def control_id(self, text: str) -> int | None:
        """Of a token that a grammar has to name by its number, since it matches no text."""
        return self._control_ids.get(text)

    def guide(self, lark: str) -> Guide:
        limits = llguidance.LLParserLimits(verbose_errors=False)
        grammar = llguidance.LLMatcher.grammar_from_lark(lark)
        return Guide(llguidance.LLMatcher(self._tokens, grammar, log_level=0, limits=limits), self._mask_bytes)
