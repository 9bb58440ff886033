"""Reads the files that an artifact carries, as `Model.files` gives them."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from braze._core import Error

Files: TypeAlias = Mapping[str, bytes]

NO_TOKENIZER = (
    "the model has no tokenizer.json. If it has another tokenizer, such as tokenizer.model, convert that with "
    "transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)."
)


def json_object(files: Files, name: str) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        value = json.loads(files.get(name, b"{}"))
    except (ValueError, RecursionError) as error:
        raise Error(f"{name} isn't valid JSON: {error}. Download it again.") from None
    if not isinstance(value, dict):
        raise Error(f"{name} doesn't hold a JSON object. Download it again.")
    return value


def chat_template(files: Files) -> str | None:
    if "chat_template.jinja" in files:
        try:
            return files["chat_template.jinja"].decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Error("chat_template.jinja isn't UTF-8. Download it again.") from None
    config = json_object(files, "tokenizer_config.json")
    template = config.get("chat_template") or json_object(files, "chat_template.json").get("chat_template")
    if isinstance(template, list):
        named = {str(each.get("name")): each.get("template") for each in template if isinstance(each, dict)}
        if (template := named.get("default")) is None:
            raise Error(
                f"the model has the chat templates {sorted(named)}, and none is named 'default'. "
                "Put the one to use in chat_template.jinja."
            )
    if not isinstance(template, str | None):
        raise Error("the model's chat_template isn't text. Put the one to use in chat_template.jinja.")
    return template
