"""Renders a chat template, which is a stranger's program, as transformers would.

Jinja's sandbox keeps a template from Python's internals, but not from taking all the time and memory that there is.
So this file also runs as a process of its own, within limits, which renders one template after another until it breaks
one. It imports nothing of Braze's, and so starts quickly.
"""

import atexit
import contextlib
import functools
import json
import math
import os
import resource
import subprocess
import sys
import time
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
    """Calls that overlap each have a process."""
    request = json.dumps([template, variables, MOST_SECONDS])
    worker = _take_worker()
    assert worker.stdin is not None and worker.stdout is not None
    try:
        print(request, file=worker.stdin, flush=True)
        if not (reply := worker.stdout.readline()):
            raise TemplateFailure(f"was stopped, having taken over {MOST_SECONDS} s")
    except BaseException:
        _end(worker)
        raise
    _idle.append(worker)
    text, failure = json.loads(reply)
    if failure:
        raise TemplateFailure(failure)
    return str(text)


_idle: list["subprocess.Popen[str]"] = []
os.register_at_fork(after_in_child=_idle.clear)


def _take_worker() -> "subprocess.Popen[str]":
    with contextlib.suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _end(worker)
        return worker
    # In a session of its own, it outlasts a Ctrl-C that only ends an answer.
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, text=True, start_new_session=True
    )


def _end(worker: "subprocess.Popen[str]") -> None:
    with contextlib.suppress(BrokenPipeError), worker:
        worker.kill()


@atexit.register
def _end_idle_workers() -> None:
    while _idle:
        _end(_idle.pop())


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
    resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))


@functools.lru_cache(8)
def _compiled(template: str) -> jinja2.Template:
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    return sandbox.from_string(template)


def _answer(request: str) -> tuple[str, str]:
    """The text, or the failure."""
    template, variables, seconds = json.loads(request)
    _limit(resource.RLIMIT_CPU, math.ceil(time.process_time()) + seconds)
    try:
        text = _compiled(template).render(variables)
    except _Refusal as refusal:
        return "", f"refuses this conversation: {refusal}"
    except jinja2.exceptions.SecurityError as error:
        return "", f"tried something that the sandbox forbids: {error}"
    except jinja2.TemplateSyntaxError as error:
        return "", f"has an error in line {error.lineno}: {error.message}"
    except MemoryError:
        return "", f"was stopped, having asked for over {MOST_BYTES // 2**20} MiB"
    except Exception as error:
        return "", f"failed with {type(error).__name__}: {error}"
    if len(text) > 2 * len(request) + MOST_ADDED_CHARACTERS:
        return "", f"wrote {len(text):,} characters, far more than the conversation has"
    return text, ""


def _serve() -> None:
    _limit(resource.RLIMIT_AS, MOST_BYTES)
    _limit(resource.RLIMIT_CORE, 0)  # which would hold the conversation
    for request in sys.stdin:
        print(json.dumps(_answer(request)), flush=True)


if __name__ == "__main__":
    _serve()
