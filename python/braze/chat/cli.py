"""braze-chat's flags, and its reading and printing."""

import argparse
import contextlib
import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import braze
from braze import _core
from braze.chat.conversation import Answer, Conversation
from braze.commands.cache import CHECKPOINT_SUFFIXES
from braze.commands.console import INTERRUPTED, Console, printable
from braze.commands.flags import flag, given, number, parse_with_model
from braze.commands.opening import generation_config, open_model
from braze.text import Tokenizer, settings

_console = Console("braze-chat")
_note = _console.note


def run(argv: Sequence[str] | None) -> int:
    arguments = _parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return _console.run(lambda: _chat(arguments))


def _chat(arguments: argparse.Namespace) -> int:
    if arguments.output is not None:
        _check_output(Path(arguments.output), Path(arguments.model))
    model = open_model(arguments.model, arguments.compiling, arguments.loading)
    if model.is_encoder:
        raise braze.Error(f"{arguments.model!r} is an encoder, and can't chat. Serve it with `braze serve`.")
    if arguments.output:
        model.save(arguments.output)
    tokenizer = Tokenizer(model.files, model.architecture)
    config = {} if arguments.no_generation_config else generation_config(model)
    chosen = settings.choose(given(arguments, settings.RANGES), config)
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


def _check_output(output: Path, model: Path) -> None:
    """Before a download or a compile, so that a slip costs neither."""
    refusal = f"can't write '{output}':"
    if output.suffix in CHECKPOINT_SUFFIXES:
        raise braze.Error(f"{refusal} it would pass for a file of a checkpoint. Give a name that ends in .braze.")
    if output.exists() and model.exists() and output.samefile(model):
        raise braze.Error(f"{refusal} it is the model. Give another path.")
    _core.check_artifact_output(str(output))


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
        print(printable(piece), end="", flush=True)

    answer = conversation.ask(text, show)
    print(flush=True)
    if answer.forgotten_turns:
        _note(f"the context was full, so the model no longer sees the oldest {_count(answer.forgotten_turns, 'turn')}")
    if answer.ending == "max_new_tokens":
        _note(f"the answer was cut at {_count(answer.new_tokens, 'token')}; --max-new-tokens allows more")
    if answer.ending == "context_full":
        _note("the answer was cut where the context ends; a larger --max-context allows more")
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


def _text(text: str) -> str:
    return text.removeprefix("\N{BYTE ORDER MARK}")  # as in --prompt "$(cat FILE)"


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="braze-chat", description="Talks with a language model.")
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
        add(flag(name), type=number(valid), metavar="N" if valid.kind is int else "X", help=valid.text)
    add("--no-generation-config", action="store_true", help="take only the stop ids from that file")
    return parse_with_model(parser, argv)
