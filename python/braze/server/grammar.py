"""Writes what an answer may be in llguidance's Lark. A client's text gets in only as JSON."""

import json
import re
from collections.abc import Sequence
from typing import Any

from braze.server.errors import ApiError
from braze.server.protocol import Function, Json, ResponseFormat
from braze.server.vocabulary import Vocabulary
from braze.text import formats
from braze.text.formats import CallFormat, Thinking

MOST_SCHEMA_BYTES = 2**18  # of all that are enforced for a request

_MAYBE_TOKEN = re.compile(r"(<[^<>]+>|\[/?\w+\])")

# With free whitespace, a model may write nothing else.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

# llguidance's dates have a 29th of February in every year.
_LEAP_YEAR = "[0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00"
_REAL_DAY = {"pattern": f"^(({_LEAP_YEAR})-02-29|[0-9]{{4}}-(0[13-9]|1|02-([01]|2[0-8])))"}


def _with_real_days(schema: Any) -> Any:
    if isinstance(schema, list):
        return [*map(_with_real_days, schema)]
    if not isinstance(schema, dict):
        return schema
    result = {}
    for key, value in schema.items():
        if key in ("properties", "patternProperties", "$defs", "definitions") and isinstance(value, dict):
            result[key] = {name: _with_real_days(each) for name, each in value.items()}
        else:
            result[key] = value if key in ("const", "enum") else _with_real_days(value)
    return {"allOf": [result, _REAL_DAY]} if schema.get("format") in ("date", "date-time") else result


def schema_of(form: ResponseFormat) -> Json | None:
    if (form.type == "json_schema") != (form.json_schema is not None):
        raise ApiError("response_format has a json_schema if, and only if, that is its type.", "response_format")
    return form.json_schema.schema_ if form.json_schema else {"type": "object"} if form.type == "json_object" else None


class Grammar:
    """Its methods give expressions, and add the rules that those need."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._rules, self._schema_bytes = vocabulary, ["TEXT: /(?s:.*)/"], 0

    def lark(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._rules])

    def json(self, schema: Json, is_strict: bool = True) -> str:
        """Unless it is strict, a keyword that can't be enforced is passed over."""
        text = json.dumps(_with_real_days(schema) | {"x-guidance": _SPACING | {"lenient": not is_strict}})
        self._schema_bytes += len(text)
        if self._schema_bytes > MOST_SCHEMA_BYTES:
            raise ApiError(f"the request's schemas have over {MOST_SCHEMA_BYTES:,} bytes. Shorten them.")
        return self._rule(f"%json {text}")

    def thought(self, thinking: Thinking | None) -> str:
        if thinking is None:
            return ""
        rest = self._text_until(thinking.closing) + ("" if thinking.before_content else r" /\n\n?/?")
        return rest if thinking.has_begun else f"({self.marker(thinking.opening)} {rest})?"

    def calls(self, form: CallFormat, functions: Sequence[Function], many: bool, after_text: bool = False) -> str:
        """One call, or with `many` any number more, if the format has them."""
        call = self._rule(" | ".join(self._call(form, function) for function in functions))
        space = r'"\n"' if form.layout in ("object", "tags") else ""
        if form.closing:
            call = f"{space} {call} {space} {self.marker(form.closing)}"
        opening = self.marker(form.opening)
        if form.layout == "channel":
            return f"{opening} {call}"
        first = self._text_until(form.opening) if after_text and form.opening else opening
        between = '", "' if form.layout == "list" else f"{space} {opening}"
        calls = f"{call} ({between} {call})*" if many else call
        return f'{first} /[ ]?\\[/ {calls} "]"' if form.layout == "list" else f"{first} {calls}"

    def text_with_no_call(self, form: CallFormat) -> str:
        """As an alternative to `calls`, which takes over at the opening."""
        return "TEXT" if form.opening else r"/\s*[^{\s](?s:.*)/"

    def _call(self, form: CallFormat, function: Function) -> str:
        schema = {"type": "object"} | (function.parameters or {"additionalProperties": False})
        arguments = self.json(schema, bool(function.strict))
        before, after = {
            "name": (function.name + formats.ARGUMENTS, ""),
            "tags": (f"{formats.FUNCTION}{function.name}>\n", f"\n{formats.END_FUNCTION}"),
            "gemma": (formats.GEMMA_CALL + function.name, ""),
            "channel": (f"{function.name} {formats.CONSTRAIN}json{formats.MESSAGE}", ""),
        }.get(form.layout, (f'{{"name": "{function.name}", "{form.arguments_key}": ', "}"))
        return f"{self.marker(before)} {arguments} {self.marker(after)}"

    def marker(self, text: str) -> str:
        expressions = []
        for piece in filter(None, _MAYBE_TOKEN.split(text)):
            token = self._vocabulary.control_id(piece)
            expressions.append(json.dumps(piece) if token is None else f"<[{token}]>")
        return " ".join(expressions)

    def _text_until(self, marker: str) -> str:
        if (expression := self.marker(marker)).startswith("<["):
            return self._rule(f"TEXT {expression}")
        return self._rule(f"TEXT {json.dumps(marker)}", "[lazy]")

    def _rule(self, body: str, options: str = "") -> str:
        self._rules.append(f"rule{len(self._rules)}{options}: {body}")
        return f"rule{len(self._rules) - 1}"
