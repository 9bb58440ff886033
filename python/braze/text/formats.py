"""How a model writes its thinking and its tool calls, as its chat template shows."""

import json
import re
import secrets
import string
from dataclasses import dataclass, replace
from typing import Literal

from braze.text.classes import Json
from braze.text.tokenizer import Message, Tokenizer

CALL_ID, ARGUMENTS = "[CALL_ID]", "[ARGS]"
FUNCTION, END_FUNCTION = "<function=", "</function>"
GEMMA_CALL, GEMMA_QUOTE = "call:", '<|"|>'
# Harmony's. An answer is a row of messages, each on a channel.
START, CHANNEL, CONSTRAIN, MESSAGE, END = "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"

_ENDING = 8  # tokens, in which a template may begin or end the thinking


@dataclass(frozen=True)
class Thinking:
    opening: str
    closing: str
    has_begun: bool = False  # in the prompt
    before_content: str = ""  # what must open the answer itself

    @property
    def markers(self) -> list[str]:
        return [self.opening, self.closing, self.before_content]


THINK = Thinking("<think>", "</think>")
CHANNELS = Thinking(f"{CHANNEL}analysis{MESSAGE}", f"{END}{START}assistant", before_content=f"{CHANNEL}final{MESSAGE}")
_THINKINGS = {
    CHANNEL: CHANNELS,
    "<channel|>": Thinking("<|channel>thought", "<channel|>"),
    "[/THINK]": Thinking("[THINK]", "[/THINK]"),
    THINK.closing: THINK,
}


def own_thinking(template: str) -> Thinking | None:
    return next((thinking for sign, thinking in _THINKINGS.items() if sign in template), None)


def thinking_after(tokenizer: Tokenizer, prompt: list[int]) -> Thinking | None:
    """None if the model doesn't think, or if the prompt has ruled it out."""
    thinking, ending = own_thinking(tokenizer.template or ""), tokenizer.decode(prompt[-_ENDING:]).rstrip()
    if thinking is None or thinking is CHANNELS:
        return thinking
    return None if ending.endswith(thinking.closing) else replace(thinking, has_begun=ending.endswith(thinking.opening))


def spelt_tokens(tokenizer: Tokenizer, markers: list[str]) -> dict[int, str]:
    """Those that the markers are made of, which a text must keep even if they are special."""
    joined = "\0".join(markers)
    return (
        {id_: name for id_, name in tokenizer.added_tokens.items() if name in joined and name.strip()}
        if markers
        else {}
    )


@dataclass(frozen=True)
class CallFormat:
    """`layout` says what follows `opening`.

    object: {"name": ..., "arguments": ...}, then `closing`. With no opening, an answer is such objects or has no call.
    list: a list of those objects.
    name: the name, ARGUMENTS, and the arguments.
    tags: FUNCTION, the name, ">", a pair of tags for each argument, END_FUNCTION, and `closing`.
    gemma: GEMMA_CALL, the name, the arguments in braces, and `closing`.
    channel: the name, MESSAGE, and the arguments.
    """

    layout: Literal["object", "list", "name", "tags", "gemma", "channel"]
    opening: str = ""
    closing: str = ""
    arguments_key: str = "arguments"

    @property
    def markers(self) -> list[str]:
        own = {
            "name": [CALL_ID, ARGUMENTS],
            "list": [CALL_ID, ARGUMENTS],
            "gemma": [GEMMA_QUOTE],
            "channel": [CONSTRAIN],
        }
        return [self.opening, self.closing, *own.get(self.layout, [])]

    def new_id(self) -> str:
        """Mistral's templates take nine letters and digits, and nothing else."""
        prefix, length = ("", 9) if self.opening == MISTRAL.opening else ("call_", 24)
        return prefix + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(length))


HERMES = CallFormat("object", "<tool_call>", "</tool_call>")
LLAMA = CallFormat("object", arguments_key="parameters")
MISTRAL = CallFormat("list", "[TOOL_CALLS]")
MISTRAL_BY_NAME = CallFormat("name", "[TOOL_CALLS]")
TAGS = CallFormat("tags", HERMES.opening, HERMES.closing)
GEMMA = CallFormat("gemma", "<|tool_call>", "<tool_call|>")
HARMONY = CallFormat("channel", f"{CHANNEL}commentary to=functions.")


def reads(template: str, variable: str) -> bool:
    """Whether any of its tags names it."""
    return re.search(rf"\{{[{{%](?:(?![%}}]\}}).)*\b{variable}\b", template, re.DOTALL) is not None


def own_format(template: str) -> CallFormat | None:
    """None if it has no place for tools, or a format that isn't one of these."""
    if not reads(template, "tools"):
        return None
    if MISTRAL.opening in template:
        return MISTRAL_BY_NAME if ARGUMENTS in template else MISTRAL
    if CHANNEL in template:
        return HARMONY
    if GEMMA.opening in template:
        return GEMMA
    if HERMES.opening in template:
        return TAGS if FUNCTION in template else HERMES if '"arguments' in template else None
    return LLAMA if '"parameters' in template else None


def in_plain_turns(messages: list[Message], tools: list[Json]) -> list[Message]:
    """For a template with no format of its own: the tools, the calls and their results, as text in HERMES."""
    turns: list[Message] = []
    for before, message in zip([None, *messages], messages, strict=False):
        calls = (_dumps(call["function"]) for call in message.get("tool_calls", []))
        text = "\n".join(
            filter(None, [message["content"], *(f"{HERMES.opening}\n{c}\n{HERMES.closing}" for c in calls)])
        )
        if message["role"] != "tool":
            turns.append({key: value for key, value in message.items() if key != "tool_calls"} | {"content": text})
        elif before is not None and before["role"] == "tool":
            turns[-1]["content"] += f"\n<tool_response>\n{text}\n</tool_response>"
        else:
            turns.append({"role": "user", "content": f"<tool_response>\n{text}\n</tool_response>"})
    if tools:
        # In the first turn, whichever that is: some templates refuse a system message, and others have their own.
        example = '{"name": "the name", "arguments": {"a parameter": "its value"}}'
        lines = ["You can call these functions:", *(_dumps(tool["function"]) for tool in tools), "To call one, write:"]
        turns[0]["content"] = "\n".join([*lines, HERMES.opening, example, HERMES.closing, "", turns[0]["content"]])
    return turns


def _dumps(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)
