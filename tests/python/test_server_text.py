"""Stop strings, thinking and tool calls come out the same however the text is cut into tokens."""

import calendar
import json
import random
from dataclasses import replace

import pytest

pytest.importorskip("fastapi")
pytest.importorskip("llguidance")

import llguidance

from braze.server.choice import Choice
from braze.server.engine import Event
from braze.server.grammar import Grammar
from braze.server.protocol import StopRule
from braze.text.arguments import from_tags
from braze.text.formats import (
    CHANNELS,
    GEMMA,
    HARMONY,
    HERMES,
    LLAMA,
    MISTRAL,
    MISTRAL_BY_NAME,
    TAGS,
    THINK,
    own_thinking,
)
from braze.text.parser import Parser

ARGUMENTS = r'{"a": [1, {"b": "} \" \\"}], "c": "</tool_call>"}'
CALL = f'{{"name": "f", "arguments": {ARGUMENTS}}}'
F, G = [("call", "f"), ("arguments", ARGUMENTS)], [("call", "g"), ("arguments", "{}")]
BEGUN, THOUGHT = replace(THINK, has_begun=True), own_thinking("<channel|>")
SCHEMAS = {"f": {"properties": {"text": {"type": "string"}, "n": {"type": "integer"}}}, "g": {}}
PARAMETERS = {"text": "12", "n": "12", "flag": "True", "code": "if a:\n  </parameter> b", "list": '[1, "x"]'}
IN_TAGS = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in PARAMETERS.items())
TYPED = [("call", "f"), ("arguments", json.dumps(PARAMETERS | {"n": 12, "flag": True, "list": [1, "x"]}))]
THOUGHT_FIRST = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"


def cuts(text):
    dice = random.Random(0)
    yield [text]
    yield list(text)
    for _ in range(30):
        ends = sorted(dice.sample(range(len(text)), min(len(text), dice.randint(1, 9))))
        yield [text[a:b] for a, b in zip([0, *ends], [*ends, None], strict=True)]


def parse(pieces, thinking, form, many_calls=True):
    parser, parts = Parser(thinking, form, SCHEMAS, many_calls), []
    for piece in [*pieces, None]:
        for kind, text in parser.add(piece or "", piece is None):
            before = parts.pop()[1] if parts and parts[-1][0] == kind != "call" else ""
            parts.append((kind, before + text))
    return parts


@pytest.mark.parametrize(
    ("thinking", "form", "text", "parts"),
    [
        (None, None, " <think>a</think> <tool_call> ", None),
        (THINK, None, " <thin ice ", None),
        (THINK, None, "<think>\nA < b.\n</think>\n\nYes.\n", [("reasoning", "A < b."), ("content", "Yes.\n")]),
        (BEGUN, None, "Hm.</think>No</think>", [("reasoning", "Hm."), ("content", "No</think>")]),
        (BEGUN, HERMES, "Cut <tool_call></thi", [("reasoning", "Cut <tool_call></thi")]),
        (None, HERMES, f"I will.\n<tool_call>\n{CALL}\n</tool_call>\n", [("content", "I will."), *F]),
        (THINK, HERMES, f'<think></think><tool_call>{CALL}</tool_call>\n<tool_call>{{"name": "g"}}', F + G),
        (None, HERMES, f'<tool_call>{{"arguments": {ARGUMENTS}, "name": "f"}}</tool_call>', F),
        (None, HERMES, '<tool_call>{"name": "f", "arguments": {"a": "cut', [F[0], ("arguments", '{"a": "cut')]),
        (None, HERMES, "<tool_call> is a tag. <tool_call>\n{oops} </tool_call> <tool_ca", None),
        (None, LLAMA, f'{{"type": "function", "name": "f", "parameters": {ARGUMENTS}}}; {{"name": "g"}}', F + G),
        (None, LLAMA, ' {"name": "Ann", "parameters": {"age": 3}} and {"name": "f"}', None),
        (None, LLAMA, f"Write {CALL}", None),
        (None, MISTRAL, f'[TOOL_CALLS] [{CALL}, {{"name": "g", "arguments": {{}}, "id": "abcdefghi"}}]', F + G),
        (None, MISTRAL_BY_NAME, f"[TOOL_CALLS]f[ARGS]{ARGUMENTS}[TOOL_CALLS]g[CALL_ID]abcdefghi[ARGS]{{}}", F + G),
        (None, TAGS, f"<tool_call>\n<function=f>\n{IN_TAGS}</function>\n</tool_call>\n", TYPED),
        (
            None,
            TAGS,
            f"<tool_call>\n<function=f>\n{ARGUMENTS}\n</function>\n</tool_call><tool_call><function=g></function></tool_call>",
            F + G,
        ),
        (None, TAGS, "<tool_call><function=f>oops</function></tool_call> <tool_call><function=f><parameter=n>", None),
        (
            THOUGHT,
            GEMMA,
            '<|channel>thought\nHm.\n<channel|><|tool_call>call:f{a b:[1,{c:true}],d:<|"|>x,y:"\\<|"|>}<tool_call|>',
            [("reasoning", "Hm."), F[0], ("arguments", json.dumps({"a b": [1, {"c": True}], "d": 'x,y:"\\'}))],
        ),
        (None, GEMMA, f"<|tool_call>call:f{ARGUMENTS}<tool_call|><|tool_call>call:g{{}}<tool_call|>", F + G),
        (None, GEMMA, "<|tool_call>call:f{a:NaN}<tool_call|>", None),
        (
            CHANNELS,
            None,
            f"{THOUGHT_FIRST}<|channel|>final<|message|>Yes.",
            [("reasoning", "Hm."), ("content", "Yes.")],
        ),
        (CHANNELS, None, f"{THOUGHT_FIRST}<|channel|>fi", [("reasoning", "Hm.")]),
        (CHANNELS, None, "No header at all.", None),
        (
            CHANNELS,
            HARMONY,
            f"{THOUGHT_FIRST}<|channel|>commentary to=functions.f <|constrain|>json<|message|>{ARGUMENTS}",
            [("reasoning", "Hm."), *F],
        ),
        (CHANNELS, HARMONY, " to=functions.g<|channel|>commentary json<|message|>{}", G),
    ],
)
def test_an_answer_comes_apart(thinking, form, text, parts):
    json.loads(ARGUMENTS)
    for pieces in cuts(text):
        assert parse(pieces, thinking, form) == (parts or [("content", text)]), pieces


def test_arguments_come_before_their_call_ends():
    parser = Parser(None, HERMES, SCHEMAS, many_calls=False)
    assert parser.add('<tool_call>{"name": "f", "arguments": {"a"', False) == [
        F[0],
        ("arguments", "{"),
        ("arguments", '"a"'),
    ]
    assert parser.add(f": 1}}}}</tool_call><tool_call>{CALL}", False) == [("arguments", ": 1}")]
    assert parser.is_done


class Pieces:
    def __init__(self, pieces):
        self.add, self.rest = pieces.__getitem__, lambda: ""


@pytest.mark.parametrize(
    ("thinking", "min_tokens", "pieces", "sent"),
    [
        (None, 2, ["a\n", "\n", "b", "\n", "c"], "a\n\nb"),
        (THINK, 0, ["<think>", "\n", "a\n", "</think>", "\n\n", "b", "\n", "c"], "<think>\na\n</think>\n\nb"),
        (BEGUN, 0, ["a\n</think>\nb\nc"], "a\n</think>\nb"),
        (THINK, 0, ["b", "\n", "c"], "b"),
    ],
)
def test_a_stop_string_waits_for_min_tokens_and_for_the_answer(thinking, min_tokens, pieces, sent):
    choice, text = Choice([0], Pieces(pieces), StopRule(["\n"], min_tokens), {}, None, thinking), ""
    for i in range(len(pieces)):
        choice.add(Event(0, i, False, None, 0, None, "", False))
        text += choice.take()[0]
        if choice.finish_reason:
            break
    assert (text, choice.finish_reason) == (sent, "stop")


@pytest.mark.parametrize(("form", "recipient"), [(None, "functions.f"), (HARMONY, "python")])
def test_harmony_calls_only_the_functions_that_it_may(form, recipient):
    text = f"<|channel|>commentary to={recipient}<|message|>print([1])"
    assert parse([text], CHANNELS, form) == [("reasoning", "print([1])")]


def test_a_tags_type_is_found_behind_references():
    schema = {
        "properties": {"zip": {"allOf": [{"$ref": "#/$defs/Zip"}]}, "n": {"$ref": "#/properties/n"}},
        "$defs": {"Zip": {"type": "string"}},
    }
    assert from_tags("<parameter=zip>10115</parameter><parameter=n>1</parameter>", schema) == {"zip": "10115", "n": 1}


def test_no_part_of_a_stop_string_is_sent():
    dice = random.Random(0)

    def word(most):
        return "".join(dice.choices("ab", k=dice.randint(1, most)))

    for _ in range(500):
        pieces, stops = [word(3) for _ in range(6)], [word(4) + "ab" for _ in range(2)]
        choice, sent, tokens = Choice([0], Pieces(pieces), StopRule(stops), {}, None), "", []
        for i in range(len(pieces)):
            choice.add(Event(0, i, False, (0.0, []), 0, "max_new_tokens" if i == 5 else None, "", False))
            text, taken = choice.take()
            sent, tokens = sent + text, tokens + taken
            assert all(token.offset < len(sent) for token in tokens)
            if choice.finish_reason:
                break
        text = "".join(pieces[: i + 1])
        ends = [text.find(stop) for stop in stops if stop in text]
        assert not any(stop in "".join(pieces[:i]) for stop in stops)
        assert (sent, choice.finish_reason) == (text[: min(ends, default=None)], "stop" if ends else "length")
        assert [token.id for token in tokens] == [k for k in range(i + 1) if len("".join(pieces[:k])) < len(sent)]


@pytest.mark.parametrize(("form", "time"), [("date", ""), ("date-time", "T10:00:00Z")])
def test_a_schema_allows_only_days_of_the_calendar(form, time):
    grammar, as_bytes = Grammar(None), llguidance.LLTokenizer("byte")
    schema = {"properties": {"const": {"type": "string", "format": form}, "b": {"const": {"format": form}}}}
    matcher = llguidance.LLMatcher(as_bytes, llguidance.LLMatcher.grammar_from_lark(grammar.lark(grammar.json(schema))))
    for year in (1900, 2000, 2008, 2021, 2024):
        for month in range(1, 13):
            for day in (1, 19, 28, 29, 30, 31):
                text = json.dumps({"const": f"{year}-{month:02}-{day:02}{time}", "b": {"format": form}}).encode()
                is_allowed = matcher.validate_tokens(list(text)) == len(text)
                assert is_allowed == (day <= calendar.monthrange(year, month)[1]), text
