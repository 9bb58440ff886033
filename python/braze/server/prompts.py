"""From a conversation, as the API has it, to the prompt that the model's template makes of it."""

import contextlib

from pydantic_core import from_json

from braze.server.errors import ApiError
from braze.server.protocol import Conversation, Json, Message, ToolCall
from braze.server.service import Service
from braze.text import formats


class Prompt:
    def __init__(self, service: Service, body: Conversation) -> None:
        tokenizer = service.tokenizer
        if (template := tokenizer.template) is None:
            raise ApiError("the model has no chat template. Use /v1/completions.", "messages")
        own = formats.own_format(template)
        self.call_format = own or formats.HERMES

        messages = [_message(each, template) for each in body.messages]
        service.check_length(sum(len(each["content"]) for each in messages), "messages")
        tools = [] if body.tool_choice == "none" else [tool.model_dump(exclude_none=True) for tool in body.tools]
        if own is formats.HARMONY:  # its template needs a description
            tools = [tool | {"function": {"description": ""} | tool["function"]} for tool in tools]
        variables = _variables(body, template, tokenizer.variable_names)
        if own is None:
            self.ids = tokenizer.encode_chat(formats.in_plain_turns(messages, tools), variables)
        else:
            self.ids = tokenizer.encode_chat(messages, variables | {"tools": tools or None})
        self.thinking = formats.thinking_after(tokenizer, self.ids)


def _variables(body: Conversation, template: str, reserved: set[str]) -> Json:
    variables = dict(body.chat_template_kwargs)
    if taken := reserved & variables.keys():
        raise ApiError(f"chat_template_kwargs can't set {min(taken)}.", "chat_template_kwargs")
    if (effort := body.reasoning_effort) is None or (effort == "none" and formats.own_thinking(template) is None):
        return variables
    if effort == "none" and formats.reads(template, "enable_thinking"):
        return variables | {"enable_thinking": False}
    always_thinks = formats.own_thinking(template) is formats.CHANNELS
    if formats.reads(template, "reasoning_effort") and not (effort == "none" and always_thinks):
        return variables | {"reasoning_effort": effort}
    raise ApiError(f"the model's template has no place for a reasoning_effort of {effort!r}.", "reasoning_effort")


def _message(message: Message, template: str) -> Json:
    content = message.content if isinstance(message.content, str) else "\n".join(part.text for part in message.content)
    role = "system" if message.role == "developer" and "developer" not in template else message.role
    rest = {
        "name": message.name,
        "tool_calls": [*map(_call, message.tool_calls)],
        "tool_call_id": message.tool_call_id,
        "reasoning_content": message.reasoning or message.reasoning_content,
    }
    if formats.CHANNEL in template and not content:  # Harmony takes a call's text or its thinking, and not both
        rest["thinking"] = rest["reasoning_content"]
    return {"role": role, "content": content} | {key: value for key, value in rest.items() if value}


def _call(call: ToolCall) -> Json:
    """Templates take the arguments as an object. Those of a call that was cut short stay text."""
    arguments = call.function.arguments or "{}"
    with contextlib.suppress(ValueError):
        arguments = from_json(arguments)
    return {"id": call.id, "type": "function", "function": {"name": call.function.name, "arguments": arguments}}
