"""braze-chat's flags, and its reading and printing."""

import argparse
import contextlib
import io
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import braze
from braze import _core
from braze.chat import settings
from braze.chat.cache import CHECKPOINT_SUFFIXES, compile_cached
from braze.chat.conversation import Answer, Conversation
from braze.text import NO_TOKENIZER, Tokenizer, json_object

COMPILE_OPTIONS = ("target", "precision", "quantize", "max_context", "tune", "backends")
INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports those signals

_HUB_ID = re.compile(r"\w([\w.-]*\w)?/\w([\w.-]*\w)?", re.ASCII)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tabs and newlines


def run(argv: Sequence[str] | None) -> int:
    arguments = _parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    notes = _Notes()
    logging.getLogger("braze").addHandler(notes)
    try:
        return _chat(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails too
        return PIPE_CLOSED
    except (braze.Error, OSError, UnicodeError) as error:
        _note(str(error))
        return 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return INTERRUPTED
    finally:
        logging.getLogger("braze").removeHandler(notes)


def _chat(arguments: argparse.Namespace) -> int:
    if arguments.output is not None:
        _check_output(Path(arguments.output), Path(arguments.model))
    model = _open(arguments.model, _given(arguments, COMPILE_OPTIONS))
    if arguments.output:
        model.save(arguments.output)
    files = model.files
    tokenizer = Tokenizer(files, model.architecture)
    config = {} if arguments.no_generation_config else json_object(files, "generation_config.json")
    chosen = settings.choose(_given(arguments, settings.RANGES), _within_reach(model, config))
    conversation = Conversation(model, tokenizer, chosen, arguments.system)
    if not tokenizer.has_template:
        _note("the model has no chat template, so it will continue each text that it is given")
    if arguments.prompt is not None:
        return INTERRUPTED if _answer(conversation, arguments.prompt).ending == "cancelled" else 0
    for line in _lines():
        if line.strip() == "/clear":
            conversation.clear()
        elif line.strip():
            try:
                if _answer(conversation, line).ending == "cancelled" and not sys.stdin.isatty():
                    return INTERRUPTED
            except braze.Error as error:
                if not sys.stdin.isatty():
                    raise
                _note(str(error))  # someone is there to try again
    return 0


def _within_reach(model: braze.Model, config: dict[str, Any]) -> dict[str, Any]:
    """An artifact with the first release's sampler still answers, though its own file asks for more."""
    neutral = {"repetition_penalty": 1, "min_p": 0}
    asked = [key for key in neutral if config.get(key) not in (None, neutral[key])]
    if not asked or any(port["name"] == "seen" for port in model.inspect()["entries"]["sample"]["inputs"]):
        return config
    _note(f"this artifact is too old for the {' and '.join(asked)} of its generation_config.json; compile it again")
    return config | dict.fromkeys(asked)


def _check_output(output: Path, model: Path) -> None:
    """Before a download or a compile, so that a slip costs neither."""
    refusal = f"can't write '{output}':"
    if output.suffix in CHECKPOINT_SUFFIXES:
        raise braze.Error(f"{refusal} it would pass for a file of a checkpoint. Give a name that ends in .braze.")
    if output.exists() and model.exists() and output.samefile(model):
        raise braze.Error(f"{refusal} it is the model. Give another path.")
    _core.check_artifact_output(str(output))


def _open(name: str, options: dict[str, Any]) -> braze.Model:
    if os.path.isfile(name):
        if not (model := braze.load(name)).is_language_model:
            raise braze.Error(f"{name!r} is no language model. Give an artifact that was compiled from a checkpoint.")
        return model
    if os.path.isdir(name):
        folder = Path(name)
    elif _HUB_ID.fullmatch(name) and "--" not in name and ".." not in name and not name.lower().endswith(".braze"):
        from braze.hub import fetch  # slow to import

        folder = fetch(name, before_weights=_require_tokenizer)
    else:
        raise braze.Error(f"{name!r} doesn't exist. Give a checkpoint folder, an artifact or a hub id: OWNER/NAME.")
    _require_tokenizer(folder)
    return compile_cached(folder, options)


def _require_tokenizer(folder: Path) -> None:
    """Sooner than after a download or a compile."""
    if (folder / "config.json").exists() and not (folder / "tokenizer.json").exists():
        raise braze.Error(NO_TOKENIZER)


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
        yield from (line.rstrip("\n") for line in sys.stdin)
        return
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (gives input() editing and history)
    _note("Ctrl-C ends an answer, /clear starts afresh, and Ctrl-D quits")
    while True:
        try:
            yield input("> " if sys.stdout.isatty() else "")
        except EOFError:
            print(file=sys.stderr)
            return


def _answer(conversation: Conversation, text: str) -> Answer:
    def show(piece: str) -> None:
        print(_printable(piece), end="", flush=True)

    answer = conversation.ask(text, show)
    print(flush=True)
    if answer.forgotten_turns:
        _note(f"the context was full, so the model no longer sees the oldest {_count(answer.forgotten_turns, 'turn')}")
    if answer.ending == "max_new_tokens":
        _note(f"the answer was cut at {_count(answer.new_tokens, 'token')}; --max-new-tokens allows more")
    if answer.ending == "context_full":
        _note("the answer was cut where the context ends; compile with a larger --max-context for more")
    if answer.new_tokens:
        print(f"[{_speed(answer)}]", file=sys.stderr, flush=True)
    return answer


def _speed(answer: Answer) -> str:
    rate = f", {(answer.new_tokens - 1) / answer.later_seconds:.1f} tokens/s" if answer.later_seconds else ""
    reused = f" ({answer.reused_tokens} cached)" if answer.reused_tokens else ""
    prompt = f"prompt of {answer.prompt_tokens}{reused}, first token in {answer.first_token_seconds * 1e3:,.0f} ms"
    return f"{_count(answer.new_tokens, 'token')}{rate}; {prompt}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _printable(text: str) -> str:
    """A terminal obeys control characters, and what goes down a pipe may end at one too."""
    return _CONTROLS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def _note(message: str) -> None:
    print("braze-chat:", _printable(" ".join(message.splitlines())), file=sys.stderr, flush=True)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _note(record.getMessage())


def _given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _number(valid: settings.Range) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if valid.holds(value := valid.kind(text)):
                return value
        raise argparse.ArgumentTypeError(f"{text!r} isn't {valid.text}")

    return parse


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _text(text: str) -> str:
    return text.removeprefix("\N{BYTE ORDER MARK}")  # as in --prompt "$(cat FILE)"


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="braze-chat", description="Talks with a language model.")
    parser.add_argument(
        "model", metavar="MODEL", help="a hub id such as OWNER/NAME, a checkpoint folder or an artifact"
    )
    parser.add_argument(
        "--prompt", type=_text, metavar="TEXT", help="answer this and end; otherwise each line of input is a turn"
    )
    parser.add_argument("--system", type=_text, metavar="TEXT", help="the system message")
    parser.add_argument("-o", "--output", metavar="OUT.braze", help="save the artifact there too")

    add = parser.add_argument_group(
        "generating",
        "As for `braze generate`. The defaults are those of the model's generation_config.json. Without it, an answer "
        f"is greedy, and has at most {settings.MAX_NEW_TOKENS} tokens.",
    ).add_argument
    for name, valid in settings.RANGES.items():
        add(_flag(name), type=_number(valid), metavar="N" if valid.kind is int else "X", help=valid.text)
    add("--no-generation-config", action="store_true", help="take only the stop ids from that file")

    add = parser.add_argument_group("compiling", "As for `braze compile`. The artifact is cached.").add_argument
    add("--target", choices=["auto", *_core.TARGETS])
    add("--precision", choices=["keep", "f32", "f16", "bf16"])
    add("--quantize", choices=["int4", "int4-g32", "int4-g64", "int4-channel", "int8"])
    add("--max-context", type=_number(settings.COUNT), metavar="N")
    add("--tune", choices=["off", "fast", "full"])
    add("--backends", metavar="NAME,...")

    arguments = parser.parse_args(argv)
    if os.path.isfile(arguments.model) and (options := _given(arguments, COMPILE_OPTIONS)):
        flag = _flag(next(iter(options)))
        parser.error(f"{flag} is for compiling, and an artifact is compiled already. Give its checkpoint instead.")
    return arguments
