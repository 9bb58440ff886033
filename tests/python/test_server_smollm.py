"""OpenAI's client against `braze serve` on SmolLM2-135M-Instruct. transformers is the oracle."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydantic
import pytest
import torch
import transformers

from hub import smollm_folder
from servers import NAME, serving

jsonschema = pytest.importorskip("jsonschema")

QUESTION = [{"role": "user", "content": "Explain how a rainbow forms."}]
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Today's weather in a city",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "maxLength": 12}},
            "required": ["city"],
            "additionalProperties": False,
        },
    },
}


@pytest.fixture(scope="module")
def server():
    with serving(smollm_folder(), "--target", "cpu", "--precision", "f32", "--tune", "off") as running:
        yield running


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(smollm_folder())


@pytest.fixture(scope="module")
def their_logprobs():
    reference = transformers.AutoModelForCausalLM.from_pretrained(smollm_folder(), dtype=torch.float32)
    return torch.no_grad()(lambda ids: reference(torch.tensor([ids])).logits[0].log_softmax(-1).numpy())


@pytest.fixture(scope="module")
def greedy(server):
    return server.chat(QUESTION, max_tokens=24, logprobs=True, top_logprobs=3)


def test_chat_gives_transformers_text_and_logprobs(greedy, tokenizer, their_logprobs):
    (choice,) = greedy.choices
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    new = tokenizer.encode(choice.message.content)
    rows = their_logprobs(prompt + new)[len(prompt) - 1 : -1]
    assert new == rows.argmax(1).tolist() and len(new) == 24
    assert (choice.finish_reason, greedy.usage.prompt_tokens, greedy.usage.completion_tokens) == (
        "length",
        len(prompt),
        24,
    )
    for entry, row in zip(choice.logprobs.content, rows, strict=True):
        best = np.argsort(-row)[:3]
        assert [each.token for each in entry.top_logprobs] == [tokenizer.decode([id_]) for id_ in best]
        np.testing.assert_allclose(
            [entry.logprob, *(each.logprob for each in entry.top_logprobs)], row[[best[0], *best]], atol=1e-3
        )
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content).decode() == choice.message.content


def test_a_stream_adds_up_to_the_same_and_finds_the_prefix_cached(server, greedy):
    parts = [{"role": "user", "content": [{"type": "text", "text": QUESTION[0]["content"]}]}]
    streamed = server.streamed_chat(parts, max_tokens=24, logprobs=True, stream_options={"include_usage": True})
    assert streamed.choices[0].message.content == greedy.choices[0].message.content
    assert len(streamed.choices[0].logprobs.content) == streamed.usage.completion_tokens == 24
    assert streamed.usage.prompt_tokens_details.cached_tokens == 32


def test_a_stop_string_across_tokens_is_never_sent(server, greedy):
    whole = greedy.choices[0].message.content
    stop = whole[13:31]
    chunks = [chunk.choices[0] for chunk in server.chat(QUESTION, max_tokens=24, stop=[stop, "zebra"], stream=True)]
    assert "".join(chunk.delta.content or "" for chunk in chunks) == whole[:13]
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]


def test_an_answer_ends_at_its_stop_id(server):
    (choice,) = server.chat("What is the capital of France? Answer in one word.").choices
    assert choice.finish_reason == "stop" and "Paris" in choice.message.content and "<|" not in choice.message.content


def test_echo_scores_the_prompt_as_transformers_does(server, tokenizer, their_logprobs):
    texts = ["The cat sat on the mat.", "<|im_start|>Café 😀 au lait"]
    for text, choice in zip(texts, server.complete(texts, max_tokens=2, echo=True, logprobs=1).choices, strict=True):
        ids, logprobs = tokenizer.encode(text), choice.logprobs
        rows = their_logprobs(ids)
        assert choice.text.startswith(text) and len(logprobs.tokens) == len(ids) + 2
        assert logprobs.token_logprobs[0] is None
        want = [*rows[range(len(ids) - 1), ids[1:]], rows[-1].max()]
        np.testing.assert_allclose(logprobs.token_logprobs[1:-1], want, atol=1e-3)
        np.testing.assert_allclose([max(top.values()) for top in logprobs.top_logprobs[1:-1]], rows.max(1), atol=1e-3)
        assert logprobs.text_offset[len(ids)] == len(text)
        assert choice.text[logprobs.text_offset[len(ids) - 1] :].startswith(logprobs.tokens[len(ids) - 1])


def test_seeds_repeat_and_choices_differ(server):
    def answers(seed):
        reply = server.chat("Tell me a story.", max_tokens=8, n=3, temperature=1.2, seed=seed)
        assert [choice.index for choice in reply.choices] == [0, 1, 2]
        return [choice.message.content for choice in reply.choices]

    first = answers(-7)
    assert first == answers(-7) != answers(100) and len(set(first)) == 3


def test_biases_and_penalties_act_as_openai_defines_them(server, tokenizer, their_logprobs):
    prompt, (ha,) = tokenizer.encode("ha ha ha ha ha"), tokenizer.encode(" ha")
    options = {"frequency_penalty": 1.5, "presence_penalty": 1, "logit_bias": {str(ha): 2}}
    new = tokenizer.encode(server.complete(prompt, max_tokens=10, **options).choices[0].text)
    rows = their_logprobs(prompt + new)[len(prompt) - 1 : -1]
    for i, row in enumerate(rows):
        counts = np.bincount(new[:i], minlength=len(row))
        row[ha] += 2
        assert new[i] == (row - 1.5 * counts - (counts > 0)).argmax()
    assert new[0] == ha and set(new) != {ha}


def test_tokenize_is_transformers(server, tokenizer):
    ids = server.http.post("/tokenize", json={"messages": QUESTION}).json()["tokens"]
    assert ids == tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    text = server.http.post("/detokenize", json={"tokens": ids}).json()["prompt"]
    assert text == tokenizer.decode(ids)
    assert server.http.post("/tokenize", json={"model": NAME, "prompt": text}).json()["tokens"] == ids


def closed(**properties):
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


WORD = {"type": "string", "maxLength": 6}
SCHEMAS = [
    closed(name=WORD, age={"type": "integer", "minimum": 1, "maximum": 99}),
    closed(mood={"enum": ["glad", "sad", 'so "so"']}, sure={"type": "boolean"}),
    {"type": "array", "items": {"type": "string", "pattern": "^[A-Z]{2}[0-9]$"}, "minItems": 1, "maxItems": 2},
    closed(at={"$ref": "#/$defs/day"}) | {"$defs": {"day": {"type": "string", "format": "date"}}},
    {"anyOf": [closed(a={"type": "null"}), closed(b={"type": "array", "items": WORD, "maxItems": 1})]},
]


def test_100_sampled_answers_fit_their_schemas(server):
    def answers(schema):
        form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}
        return server.complete(
            "JSON:", n=20, temperature=1.3, seed=0, max_tokens=99, extra_body={"response_format": form}
        )

    with ThreadPoolExecutor(len(SCHEMAS)) as pool:
        for schema, reply in zip(SCHEMAS, pool.map(answers, SCHEMAS), strict=True):
            assert len(reply.choices) == 20 and len({choice.text for choice in reply.choices}) > 2
            for choice in reply.choices:
                assert choice.finish_reason == "stop"
                jsonschema.validate(json.loads(choice.text), schema, format_checker=jsonschema.FormatChecker())


def test_the_client_parses_into_its_own_class(server):
    class Capital(pydantic.BaseModel):
        city: str = pydantic.Field(max_length=8)

    messages = [{"role": "user", "content": "What is the capital of France?"}]
    reply = server.client.chat.completions.parse(model=NAME, messages=messages, response_format=Capital)
    assert reply.choices[0].message.parsed == Capital(city="Paris")


def test_a_tool_is_called_though_the_template_has_no_place_for_one(server):
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    named = {"type": "function", "function": {"name": "get_weather"}}
    (choice,) = server.streamed_chat(messages, tools=[WEATHER], tool_choice=named).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert json.loads(call.function.arguments) == {"city": "Paris"}

    messages += [choice.message.model_dump(), {"role": "tool", "tool_call_id": call.id, "content": "Snow"}]
    ids = server.http.post("/tokenize", json={"messages": messages, "tools": [WEATHER]}).json()["tokens"]
    prompt = server.http.post("/detokenize", json={"tokens": ids}).json()["prompt"]
    assert all(
        part in prompt for part in ("Today's weather", '"arguments": {"city": "Paris"}', "<tool_response>\nSnow")
    )
