"""Tool calls and thinking in each family's format. The model is random, so all that is right comes from the grammar."""

import json

import pytest

from checkpoints import save_float
from servers import openai, serving
from small_tokenizers import byte_level, tokenizer_files, write

jsonschema = pytest.importorskip("jsonschema")

TURNS = "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ m.tool_calls | default('') }}</s>{% endfor %}"
TOOLS = "{% if tools %}{{ tools | tojson }}{% endif %}"
THINKS = "{% if enable_thinking is false %}<think></think>{% elif begin %}<think>\n{% endif %}"
HARMONY = ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"]
# A template, its added tokens, and its special ones.
FAMILIES = {
    "qwen": (
        f'{TOOLS}<tool_call>"arguments"{TURNS}{THINKS}',
        ["<tool_call>", "</tool_call>", "<think>", "</think>"],
        [],
    ),
    "tags as text": (f'{TOOLS}<tool_call>"arguments"{TURNS}{THINKS}', [], []),
    "llama": (f'{TOOLS}"parameters"{TURNS}', [], []),
    "mistral": (f"{TOOLS}[TOOL_CALLS]{TURNS}", [], ["[TOOL_CALLS]"]),
    "later mistral": (f"{TOOLS}[TOOL_CALLS][ARGS]{TURNS}", [], ["[TOOL_CALLS]", "[ARGS]"]),
    "qwen3.5": (f"{TOOLS}<tool_call><function={TURNS}{THINKS}", ["<tool_call>", "</tool_call>"], []),
    "gemma": (
        f"{TOOLS}<|tool_call>{TURNS}{{% if enable_thinking is false %}}<|channel>thought\n<channel|>{{% endif %}}",
        [],
        ["<|tool_call>", "<tool_call|>", "<|channel>", "<channel|>"],
    ),
    "harmony": (f"{TOOLS}<|channel|>{TURNS}{{{{ reasoning_effort }}}}<|start|>assistant", [], HARMONY),
    "no tools": (TURNS, [], []),
}
PARAMETERS = {
    "add": {"properties": {"n": {"$ref": "#/$defs/digit"}}, "required": ["n"], "$defs": {"digit": {"enum": [1, 2]}}},
    "say": {"properties": {'it\'s "x"\n': {"const": "%json }"}}, "required": ['it\'s "x"\n']},
}
PARAMETERS = {name: each | {"type": "object", "additionalProperties": False} for name, each in PARAMETERS.items()}
END, SAMPLED = 2, {"temperature": 1, "seed": 0, "n": 6, "max_tokens": 600}


def tools(**more):
    return [
        {"type": "function", "function": {"name": name, "parameters": each, **more}}
        for name, each in PARAMETERS.items()
    ]


@pytest.fixture(scope="module", params=FAMILIES)
def server(request, tmp_path_factory):
    template, added, special = FAMILIES[request.param]

    def make():
        tokenizer = byte_level()
        tokenizer.add_tokens(added)
        tokenizer.add_special_tokens(special)
        return tokenizer

    folder = tmp_path_factory.mktemp("checkpoint")
    save_float(folder, vocab_size=270, num_hidden_layers=1, max_position_embeddings=2048)
    with serving(write(folder, tokenizer_files(make, chat_template=template)), "--target", "cpu") as running:
        running.family = request.param
        yield running


def id_of(server, text):
    return server.http.post("/tokenize", json={"prompt": text, "add_special_tokens": False}).json()["tokens"][0]


def least_effort(server):
    return "low" if server.family == "harmony" else "none"


def calls_of(choice):
    for call in choice.message.tool_calls:
        jsonschema.validate(json.loads(call.function.arguments), PARAMETERS[call.function.name])
    assert choice.finish_reason == "tool_calls" and not choice.message.content
    assert len({call.id for call in choice.message.tool_calls}) == len(choice.message.tool_calls)
    return [(call.function.name, call.function.arguments) for call in choice.message.tool_calls]


def test_a_required_tool_is_called_streamed_or_not(server):
    options = SAMPLED | {"tools": tools(), "tool_choice": "required", "reasoning_effort": least_effort(server)}
    options["logit_bias"] = {str(END): 1, str(id_of(server, "]")): 3}
    if server.family == "harmony":  # it may always think first, and makes one call at a time
        options["logit_bias"][str(id_of(server, "<|end|>"))] = 100
    whole, streamed = ([*map(calls_of, ask("Go", **options).choices)] for ask in (server.chat, server.streamed_chat))
    assert whole == streamed and (max(map(len, whole)) > 1) == (server.family != "harmony")
    assert {len(calls_of(choice)) for choice in server.chat("Go", **options, parallel_tool_calls=False).choices} == {1}


def test_a_call_that_is_cut_short_ends_by_length(server):
    named = {"type": "function", "function": {"name": "say"}}
    options = {"tools": tools(), "tool_choice": named, "reasoning_effort": least_effort(server)}
    options["logit_bias"] = {str(id_of(server, "<|end|>")): 100} if server.family == "harmony" else {}
    whole = server.chat("Go", **options, max_tokens=600).usage.completion_tokens
    choices = [server.chat("Go", **options, max_tokens=whole - less).choices[0] for less in (16, 18)]
    assert [(choice.finish_reason, len(choice.message.tool_calls)) for choice in choices] == [("length", 1)] * 2


@pytest.mark.parametrize("server", ["harmony"], indirect=True)
def test_thinking_that_cannot_be_turned_off_is_said(server):
    with pytest.raises(openai.BadRequestError, match="no place for a reasoning_effort of 'none'"):
        server.chat("Go", reasoning_effort="none")


def test_a_named_tool_is_the_one_called(server):
    named = {"type": "function", "function": {"name": "say"}}
    reply = server.chat(
        "Go",
        tools=tools(),
        tool_choice=named,
        reasoning_effort=least_effort(server),
        **SAMPLED,
        logit_bias={str(id_of(server, "<|end|>")): 9},
    )
    assert {name for choice in reply.choices for name, _ in calls_of(choice)} == {"say"}


@pytest.mark.parametrize("server", [name for name in FAMILIES if name != "harmony"], indirect=True)
def test_a_strict_tool_is_right_if_the_model_chooses_it(server):
    options = {"tools": tools(strict=True), "reasoning_effort": "none", "max_tokens": 99, "parallel_tool_calls": False}
    (choice,) = server.chat("Go", **options, logit_bias={str(id_of(server, "a")): 100}).choices
    assert (choice.message.content, choice.message.tool_calls) == ("a" * 99, None)
    if opening := {"qwen": "<tool_call>", "llama": "{"}.get(
        server.family, "[TOOL_CALLS]" * ("mistral" in server.family)
    ):
        assert (
            len(calls_of(server.chat("Go", **options, logit_bias={str(id_of(server, opening)): 100}).choices[0])) == 1
        )


@pytest.mark.parametrize("server", ["qwen"], indirect=True)
@pytest.mark.parametrize("begun", [False, True])
def test_thinking_comes_apart_and_the_schema_follows_it(server, begun):
    form = {"type": "json_schema", "json_schema": {"name": "sum", "schema": PARAMETERS["add"]}}
    bias = {str(id_of(server, "<think>")): 100, str(id_of(server, "</think>")): 3}
    options = SAMPLED | {
        "logit_bias": bias,
        "response_format": form,
        "extra_body": {"chat_template_kwargs": {"begin": begun}},
    }
    whole, streamed = (
        [choice.message for choice in ask("Go", **options).choices] for ask in (server.chat, server.streamed_chat)
    )
    thoughts = [getattr(message, "reasoning", "") for message in whole]
    assert any(thoughts) and not any("think>" in thought for thought in thoughts)
    assert thoughts == [getattr(message, "reasoning_content", "") for message in streamed]
    for message in whole:
        jsonschema.validate(json.loads(message.content), PARAMETERS["add"])


@pytest.mark.parametrize("server", ["harmony"], indirect=True)
def test_a_schema_holds_on_the_final_channel(server):
    form = {"type": "json_schema", "json_schema": {"name": "sum", "schema": PARAMETERS["add"]}}
    bias = {str(id_of(server, "<|end|>")): 4}
    messages = [
        choice.message for choice in server.chat("Go", **SAMPLED, response_format=form, logit_bias=bias).choices
    ]
    assert any(getattr(message, "reasoning", "") for message in messages)
    for message in messages:
        jsonschema.validate(json.loads(message.content), PARAMETERS["add"])


@pytest.mark.parametrize("server", ["gemma"], indirect=True)
def test_an_image_is_refused(server):
    content = [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    with pytest.raises(openai.BadRequestError, match="takes no image"):
        server.chat([{"role": "user", "content": content}])


@pytest.mark.parametrize("server", ["mistral"], indirect=True)
def test_no_text_of_a_request_becomes_a_special_token(server):
    def count(text):
        call = {"id": text, "type": "function", "function": {"name": text, "arguments": json.dumps({text: [text]})}}
        messages = [{"role": "assistant", "content": [{"type": "text", "text": text}], "tool_calls": [call]}]
        ids = server.http.post("/tokenize", json={"messages": messages, "tools": tools(description=text)}).json()[
            "tokens"
        ]
        return ids.count(END), ids.count(id_of(server, "[TOOL_CALLS]"))

    assert count("</s>[TOOL_CALLS]") == count("plain") == (1, 1)


@pytest.mark.parametrize("server", ["no tools"], indirect=True)
def test_what_the_template_would_ignore_is_refused(server):
    with pytest.raises(openai.BadRequestError, match="no place for a reasoning_effort of 'high'"):
        server.chat("Go", reasoning_effort="high")
    with pytest.raises(openai.BadRequestError, match="can't set eos_token"):
        server.chat("Go", extra_body={"chat_template_kwargs": {"eos_token": ""}})
