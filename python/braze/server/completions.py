"""/v1/completions"""

from typing import cast

from braze.server.choice import Choice, Token
from braze.server.errors import ApiError
from braze.server.grammar import Grammar, schema_of
from braze.server.protocol import CompletionRequest, Json
from braze.server.reply import LEAST_LOGPROB
from braze.server.service import MOST_HELD_LOGPROBS, Service

USUAL_TOKENS = 16  # OpenAI's default
_CONTEXT = 8  # the prompt's last tokens, which decide how the answer's first is spelt


def prompts_of(body: CompletionRequest) -> list[str] | list[list[int]]:
    is_one = isinstance(body.prompt, str) or isinstance(body.prompt[0], int)
    return cast(list[str] | list[list[int]], [body.prompt] if is_one else body.prompt)


class Completion:
    id_prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"

    def __init__(self, service: Service, body: CompletionRequest) -> None:
        if body.best_of not in (None, body.n):
            raise ApiError("best_of isn't supported. Leave it out, and choose among n answers.", "best_of")
        self._body, self._tokenizer = body, service.tokenizer
        self._vocabulary = None if body.logprobs is None else service.vocabulary()
        guide = None
        if (schema := schema_of(body.response_format)) is not None:
            grammar = Grammar(service.vocabulary())
            guide = service.vocabulary().guide(grammar.lark(grammar.json(schema)))
        stops, choices, lengths = body.stop_rule(), [], []
        self._echoes: list[str] = []
        for given in prompts_of(body):
            if isinstance(given, str):
                service.check_length(len(given), "prompt")
            ids = self._tokenizer.encode(given, body.add_special_tokens) if isinstance(given, str) else given
            lengths.append(service.new_tokens(ids, body.max_tokens, USUAL_TOKENS, "prompt"))
            echo = "" if not body.echo else given if isinstance(given, str) else self._tokenizer.decode(ids)
            for _ in range(body.n):
                choices.append(Choice(ids, self._tokenizer.stream(ids[-_CONTEXT:]), stops, {}, guide and guide.copy()))
                self._echoes.append(echo)
        scored = body.logprobs if body.echo else None
        if scored is not None and sum(len(each.prompt) for each in choices) * (scored + 1) > MOST_HELD_LOGPROBS:
            raise ApiError(f"echo would give over {MOST_HELD_LOGPROBS:,} logprobs. Send fewer prompts.", "echo")
        self.work = service.work(body, choices, lengths, logprobs=body.logprobs, prompt_logprobs=scored)
        self._begun: set[int] = set()

    def chunk(self, index: int) -> Json | None:
        choice, echo = self.work.choices[index], self._echoes[index]
        text, tokens = choice.take()
        echoes = self._body.echo and index not in self._begun
        self._begun.add(index)
        if not (text or tokens or echoes or choice.finish_reason):
            return None
        logprobs = None
        if self._vocabulary is not None:
            tokens += [choice.stop_token] if choice.stop_token else []
            tokens = [token._replace(offset=len(echo) + token.offset) for token in tokens]
            logprobs = self._logprobs([*self._echoed_tokens(choice, echo), *tokens] if echoes else tokens)
            if echoes:
                logprobs["token_logprobs"][0] = logprobs["top_logprobs"][0] = None
        text = echo + text if echoes else text
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": choice.finish_reason}

    def whole(self, index: int, chunks: list[Json]) -> Json:
        whole = chunks[-1] | {"text": "".join(chunk["text"] for chunk in chunks)}
        if keys := whole["logprobs"]:
            whole["logprobs"] = {key: [item for chunk in chunks for item in chunk["logprobs"][key]] for key in keys}
        return whole

    def _echoed_tokens(self, choice: Choice, echo: str) -> list[Token]:
        tokens, offset, stream = [], 0, self._tokenizer.stream()
        for token in [Token(choice.prompt[0], 0, 0, []), *choice.prompt_tokens]:
            tokens.append(token._replace(offset=offset))
            # A special token that the tokenizer added isn't in the text.
            name = self._tokenizer.added_tokens.get(token.id, "")
            offset += len(stream.add(token.id)) or len(name) * echo.startswith(name, offset)
        return tokens

    def _logprobs(self, tokens: list[Token]) -> Json:
        def top(token: Token) -> dict[str, float]:
            pairs = [*token.top, (token.id, token.logprob)]
            return {self._spelt(id_): max(logprob, LEAST_LOGPROB) for id_, logprob in pairs}

        return {
            "tokens": [self._spelt(token.id) for token in tokens],
            "token_logprobs": [max(token.logprob, LEAST_LOGPROB) for token in tokens],
            "top_logprobs": [*map(top, tokens)],
            "text_offset": [token.offset for token in tokens],
        }

    def _spelt(self, token: int) -> str:
        """No two alike, since they are keys."""
        assert self._vocabulary is not None
        data = self._vocabulary.bytes_of(token)
        try:
            return data.decode() or f"token_id:{token}"
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)
