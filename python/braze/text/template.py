"""Renders a chat template, which is a stranger's program, as transformers would.

Jinja's sandbox keeps a template from Python's internals, but not from taking all the time and memory that there is.
So this file also runs as a process of its own, within limits. It imports nothing of Braze's, and so starts quickly.
"""

import json
import resource
import subprocess
import sys
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

MOST_SECONDS = 5
MOST_BYTES = 2**30
MOST_ADDED_CHARACTERS = 2**20  # beyond twice what the template is given


class TemplateFailure(Exception):
    """Its text completes "the chat template ..."."""


def render(template: str, variables: Mapping[str, object]) -> str:
    request = json.dumps([template, variables, MOST_SECONDS])
    command = [sys.executable, "-P", __file__]
    result = subprocess.run(command, input=request, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode < 0:
        raise TemplateFailure(f"was stopped, having taken over {MOST_SECONDS} s")
    if result.returncode != 0:
        raise TemplateFailure(result.stderr.strip())
    text: str = json.loads(result.stdout)
    return text


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the assistant's words for training. Here it only has to be accepted."""

    tags = {"generation"}  # noqa: RUF012 (Jinja's attribute)

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Refusal(Exception):
    pass


def _refuse(message: object) -> NoReturn:
    raise _Refusal(message)


def _to_json(
    value: object, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _limit(kind: int, most: int) -> None:
    _, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard),) * 2)


def _serve() -> None:
    request = sys.stdin.read()
    template, variables, seconds = json.loads(request)
    _limit(resource.RLIMIT_CPU, seconds)
    _limit(resource.RLIMIT_AS, MOST_BYTES)
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals.update(raise_exception=_refuse, strftime_now=datetime.now().strftime)
    try:
        text = sandbox.from_string(template).render(variables)
    except _Refusal as refusal:
        sys.exit(f"refuses this conversation: {refusal}")
    except jinja2.exceptions.SecurityError as error:
        sys.exit(f"tried something that the sandbox forbids: {error}")
    except jinja2.TemplateSyntaxError as error:
        sys.exit(f"has an error in line {error.lineno}: {error.message}")
    except MemoryError:
        sys.exit(f"was stopped, having asked for over {MOST_BYTES // 2**20} MiB")
    except Exception as error:
        sys.exit(f"failed with {type(error).__name__}: {error}")
    if len(text) > 2 * len(request) + MOST_ADDED_CHARACTERS:
        sys.exit(f"wrote {len(text):,} characters, far more than the conversation has")
    json.dump(text, sys.stdout)


if __name__ == "__main__":
    _serve()
