"""Reads a call's arguments where a model doesn't write them as JSON. Each function raises ValueError if it can't."""

import contextlib
import json
import re
from typing import Any

from braze.text.formats import GEMMA_QUOTE

_PARAMETER = re.compile(r"\s*<parameter=([^<>\n]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|\Z))", re.DOTALL)
_BARE_KEY = re.compile(r"(?<=[{,])\s*([^\s{}\[\],:][^{}\[\],:]*):")
_MOST_REFS = 4
_PYTHON = {"True": "true", "False": "false", "None": "null"}  # as a template prints them


def from_tags(text: str, schema: dict[str, Any]) -> dict[str, Any]:
    """<parameter=NAME>, a value, </parameter>. Only the schema tells the text "1" from the number."""
    arguments, at, end = {}, 0, len(text.rstrip())
    properties = schema.get("properties")
    while at < end:
        if (found := _PARAMETER.match(text, at)) is None:
            raise ValueError(text)
        name, value, at = found[1], found[2], found.end()
        types = _types(properties.get(name) if isinstance(properties, dict) else None, schema, set())
        if "string" not in types or ("null" in types and value in ("null", "None")):
            with contextlib.suppress(ValueError):
                value = _loads(_PYTHON.get(value, value))
        arguments[name] = value
    return arguments


def from_gemma(text: str) -> dict[str, Any]:
    """JSON, but that keys have no quotes, and that strings stand raw between two of GEMMA_QUOTE."""
    pieces = text.split(GEMMA_QUOTE)
    pieces[0::2] = [_BARE_KEY.sub(lambda key: json.dumps(key[1]) + ":", piece) for piece in pieces[0::2]]
    pieces[1::2] = map(json.dumps, pieces[1::2])
    return dict(_loads("".join(pieces)))


def _types(schema: Any, root: dict[str, Any], followed: set[str]) -> list[Any]:
    if not isinstance(schema, dict):
        return []
    parts = [each for key in ("anyOf", "oneOf", "allOf") for each in _listed(schema.get(key))]
    if isinstance(reference := schema.get("$ref"), str) and reference not in followed and len(followed) < _MOST_REFS:
        followed.add(reference)
        target: Any = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        parts.append(target)
    has_text = any(isinstance(value, str) for value in [*_listed(schema.get("enum")), schema.get("const")])
    inner = (kind for each in parts for kind in _types(each, root, followed))
    return [*_listed(schema.get("type", [])), *(["string"] if has_text else []), *inner]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _loads(text: str) -> Any:
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except RecursionError:
        raise ValueError(text) from None
    return value
