"""/v1/chat/completions"""

from braze.server.choice import Choice, Token
from braze.server.errors import ApiError
from braze.server.grammar import Grammar, schema_of
from braze.server.prompts import Prompt
from braze.server.protocol import ChatRequest, Function, Json, NamedTool
from braze.server.reply import LEAST_LOGPROB
from braze.server.service import Service
from braze.server.vocabulary import Guide
from braze.text import formats
from braze.text.parser import Parser, Part

_TEXT_FIELDS = {
    "content": ["content"],
    "reasoning": ["reasoning", "reasoning_content"],
}  # clients read one or the other


class ChatCompletion:
    id_prefix, whole_object, chunk_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(self, service: Service, body: ChatRequest) -> None:
        if body.top_logprobs and not body.logprobs:
            raise ApiError("top_logprobs needs logprobs to be true.", "top_logprobs")
        functions, prompt, tokenizer = _callable_functions(body), Prompt(service, body), service.tokenizer
        asked = body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
        length = service.new_tokens(prompt.ids, asked, service.usual_tokens(prompt.ids), "messages")
        self._vocabulary = service.vocabulary() if body.logprobs else None
        self._form = form = prompt.call_format

        many = body.parallel_tool_calls and not isinstance(body.tool_choice, NamedTool)
        guide = _guide(service, body, prompt, functions, many)
        schemas = {function.name: function.parameters or {} for function in functions}
        self._parsers = [Parser(prompt.thinking, form if schemas else None, schemas, many) for _ in range(body.n)]
        spelt = [*(form.markers if schemas else []), *(prompt.thinking.markers if prompt.thinking else [])]
        markers = formats.spelt_tokens(tokenizer, spelt)
        choices = [
            Choice(prompt.ids, tokenizer.stream(), body.stop_rule(), markers, guide and guide.copy(), prompt.thinking)
            for _ in self._parsers
        ]
        self.work = service.work(body, choices, [length], logprobs=body.top_logprobs if body.logprobs else None)
        self._begun: set[int] = set()

    def chunk(self, index: int) -> Json | None:
        choice, parser = self.work.choices[index], self._parsers[index]
        (text, tokens), calls = choice.take(), parser.calls
        delta = self._delta(parser.add(text, choice.finish_reason is not None), calls)
        if not parser.is_cut and (parser.is_done or (parser.calls and choice.finish_reason == "stop")):
            choice.finish_reason = "tool_calls"
        if index not in self._begun:
            self._begun.add(index)
            delta = {"role": "assistant", "content": ""} | delta
        if not (delta or tokens or choice.finish_reason):
            return None
        logprobs = self._vocabulary and {"content": [*map(self._logprobs, tokens)], "refusal": None}
        return {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": choice.finish_reason}

    def whole(self, index: int, chunks: list[Json]) -> Json:
        deltas = [chunk["delta"] for chunk in chunks]
        message: Json = {"role": "assistant", "content": "", "refusal": None}
        for field in (field for fields in _TEXT_FIELDS.values() for field in fields):
            if text := "".join(delta.get(field, "") for delta in deltas):
                message[field] = text
        calls: list[Json] = []
        for piece in (piece for delta in deltas for piece in delta.get("tool_calls", [])):
            if piece.pop("index") == len(calls):
                calls.append(piece)
            else:
                calls[-1]["function"]["arguments"] += piece["function"]["arguments"]
        if calls:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        if logprobs := chunks[-1]["logprobs"]:
            logprobs = logprobs | {"content": [token for chunk in chunks for token in chunk["logprobs"]["content"]]}
        return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": chunks[-1]["finish_reason"]}

    def _delta(self, parts: list[Part], calls: int) -> Json:
        """After so many calls have begun."""
        delta: Json = {}
        for kind, text in parts:
            if kind == "call":
                call = {"index": calls, "id": self._form.new_id(), "type": "function"}
                delta.setdefault("tool_calls", []).append(call | {"function": {"name": text, "arguments": ""}})
                calls += 1
            elif kind == "arguments":
                pieces = delta.setdefault("tool_calls", [{"index": calls - 1, "function": {"arguments": ""}}])
                pieces[-1]["function"]["arguments"] += text
            else:
                delta |= {field: delta.get(field, "") + text for field in _TEXT_FIELDS[kind]}
        return delta

    def _logprobs(self, token: Token) -> Json:
        def entry(id_: int, logprob: float) -> Json:
            assert self._vocabulary is not None
            data = self._vocabulary.bytes_of(id_)
            return {"token": data.decode(errors="replace"), "logprob": max(logprob, LEAST_LOGPROB), "bytes": [*data]}

        return entry(token.id, token.logprob) | {"top_logprobs": [entry(*pair) for pair in token.top]}


def _callable_functions(body: ChatRequest) -> list[Function]:
    functions, choice = {tool.function.name: tool.function for tool in body.tools}, body.tool_choice
    if len(functions) < len(body.tools):
        raise ApiError("two tools have the same name.", "tools")
    if isinstance(choice, NamedTool):
        if choice.function.name not in functions:
            raise ApiError(f"tool_choice names {choice.function.name!r:.200}, which isn't in tools.", "tool_choice")
        return [functions[choice.function.name]]
    if choice == "required" and not functions:
        raise ApiError("tool_choice is 'required', and there are no tools.", "tool_choice")
    return [] if choice == "none" else list(functions.values())


def _guide(service: Service, body: ChatRequest, prompt: Prompt, functions: list[Function], many: bool) -> Guide | None:
    schema, must_call = schema_of(body.response_format), body.tool_choice not in ("auto", "none")
    if schema is None and not must_call and not any(function.strict for function in functions):
        return None
    grammar, form, answers = Grammar(service.vocabulary()), prompt.call_format, []
    if functions:
        answers.append(grammar.calls(form, functions, many, after_text=schema is None and not must_call))
    if not must_call:
        start = grammar.marker(prompt.thinking.before_content if prompt.thinking else "")
        answers.append(f"{start} {grammar.text_with_no_call(form) if schema is None else grammar.json(schema)}")
    return service.vocabulary().guide(grammar.lark(f"{grammar.thought(prompt.thinking)} ({' | '.join(answers)})"))
