"""Takes an answer apart as it comes: the thinking, the content and the tool calls.

How the text is cut into pieces changes nothing but when a part is given, so a stream adds up to the whole answer.
"""

import json
import re
from collections.abc import Callable, Generator, Mapping
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from braze.text import formats
from braze.text.arguments import from_gemma, from_tags
from braze.text.classes import Json
from braze.text.formats import ARGUMENTS, CALL_ID, CallFormat, Thinking
from braze.text.stream import held_back

T = TypeVar("T")
Reading: TypeAlias = Generator[None, None, T]  # it yields for more text
Kind: TypeAlias = Literal["reasoning", "content", "call", "arguments"]

_HEAD = re.compile(
    r'\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"([^"\\]+)"\s*,\s*"(?:arguments|parameters)"\s*:\s*\{'
)
_RECIPIENT = re.compile(r"\bto=(functions\.)?([^\s<]+)")
_NAMED = {
    "tags": re.compile(r"<function=([^\s<>]+)>(.*)</function>", re.DOTALL),
    "gemma": re.compile(r"call:([^\s{}]+)(\{.*\})", re.DOTALL),
}
_NAMED_JSON = re.compile(r'\s*(?:<function=([^\s<>]+)>\s*|call:([^\s{}]+))(?=\{["}])')


class Part(NamedTuple):
    kind: Kind
    text: str  # of a call, its name


class Parser:
    def __init__(
        self, thinking: Thinking | None, form: CallFormat | None, schemas: Mapping[str, Json], many_calls: bool
    ) -> None:
        """With no `form`, there are no calls. `schemas` has the parameters of each function."""
        self.calls = 0
        self.is_done = False  # it has the one call that is wanted
        self.is_cut = False  # the text ended within a call's arguments
        self._form, self._schemas, self._many_calls = form, schemas, many_calls
        self._text, self._has_ended = "", False
        self._parts: list[Part] = []
        self._space = ""  # that is given only if more text follows, and not a marker
        self._reading = self._channels() if thinking == formats.CHANNELS else self._answer(thinking)

    def add(self, text: str, has_ended: bool) -> list[Part]:
        self._text += text
        self._has_ended = has_ended
        next(self._reading, None)
        parts, self._parts = self._parts, []
        return parts

    def _answer(self, thinking: Thinking | None) -> Reading[None]:
        if thinking is not None and (thinking.has_begun or (yield from self._takes(thinking.opening))):
            yield from self._skip()
            yield from self._give_until("reasoning", thinking.closing)
            self._space = ""
            yield from self._skip()
        form = self._form
        if form is not None and not form.opening:
            while not self.is_done and (yield from self._is_next("{")) and (yield from self._object("")):
                yield from self._skip(";,")
        while not self.is_done and (yield from self._give_until("content", form.opening if form else "")):
            assert form is not None
            yield from self._calls(form)

    def _channels(self) -> Reading[None]:
        """A message's header has its channel, and its recipient if it is a call. That ends the answer."""
        given: set[Kind] = set()
        while (header := (yield from self._up_to(formats.MESSAGE))) is not None:
            if (recipient := _RECIPIENT.search(header)) and recipient[1] and self._form is not None:
                self._begin_call(recipient[2])
                yield from self._json_arguments()
                self.is_done = True
                return
            kind: Kind = "reasoning" if recipient or f"{formats.CHANNEL}analysis" in header else "content"
            self._space = "\n" if kind in given else ""
            given.add(kind)
            yield from self._give_until(kind, formats.END)
        if formats.CHANNEL not in self._text and formats.START not in self._text:  # or a header was cut short
            self._give("content", self._text)

    def _calls(self, form: CallFormat) -> Reading[None]:
        """After the opening. What turns out to be no call is content."""
        if form.layout == "list" and (yield from self._takes("[")):
            passed = form.opening + "["
            while not self.is_done and (yield from self._is_next("{")) and (yield from self._object(passed)):
                passed = "," if (yield from self._takes(",")) else ""
            yield from self._takes("]")
        elif form.layout == "name":
            if (head := (yield from self._up_to(ARGUMENTS))) is None:
                return self._give_back(form.opening)
            self._begin_call(head.partition(CALL_ID)[0].strip())
            yield from self._json_arguments()
        elif form.layout in _NAMED:
            if not (yield from self._named(form)):
                return self._give_back(form.opening)
        elif not (yield from self._is_next("{")):
            return self._give_back(form.opening)
        elif not (yield from self._object(form.opening)):
            return None
        elif form.closing:
            yield from self._takes(form.closing)
        return (yield from self._skip())

    def _named(self, form: CallFormat) -> Reading[bool]:
        """Whether it is a call. Its arguments are JSON if a grammar made them, and else come once they are whole."""
        while not (is_json := _NAMED_JSON.match(self._text)) and form.closing not in self._text and not self._has_ended:
            yield
        if is_json:
            self._begin_call(is_json[1] or is_json[2])
            self._text = self._text[is_json.end() :]
            yield from self._json_arguments()
            yield from self._takes(formats.END_FUNCTION)
            yield from self._takes(form.closing)
            return True
        text, is_whole, rest = self._text.partition(form.closing)
        if not is_whole or not (call := _NAMED[form.layout].fullmatch(text.strip())):
            return False
        try:
            schema = self._schemas.get(call[1], {})
            arguments = from_tags(call[2], schema) if form.layout == "tags" else from_gemma(call[2])
        except ValueError:
            return False
        self._begin_call(call[1])
        self._give("arguments", json.dumps(arguments, ensure_ascii=False))
        self._text, self.is_done = rest, not self._many_calls
        return True

    def _json_arguments(self) -> Reading[None]:
        yield from self._skip()
        self.is_cut = not self._text or (yield from self._nested(0, 0, lambda text: self._give("arguments", text))) > 0
        self.is_done = not self._many_calls

    def _object(self, passed: str) -> Reading[bool]:
        """Whether it is a call. If its name comes first, its arguments are given as they come."""
        pieces: list[str] = []
        while not self._text.startswith("{"):
            passed, self._text = passed + self._text[0], self._text[1:]
        depth = yield from self._nested(0, 0, pieces.append, deepest=2)
        if (head := _HEAD.fullmatch("".join(pieces))) and self._may_call(head[1]):
            self._begin_call(head[1])
            self._give("arguments", "{")
            depth = yield from self._nested(depth, 1, lambda text: self._give("arguments", text))
            self.is_cut = depth > 1
            yield from self._nested(depth, 0, pieces.append)
        else:
            if depth > 0:
                yield from self._nested(depth, 0, pieces.append)
            try:
                call = json.loads("".join(pieces))
            except (ValueError, RecursionError):
                call = {}
            if not isinstance(name := call.get("name"), str) or not self._may_call(name):
                self._give_back(passed + "".join(pieces))
                return False
            self._begin_call(name)
            arguments = call.get("arguments", call.get("parameters", {}))
            self._give("arguments", arguments if isinstance(arguments, str) else json.dumps(arguments))
        self.is_done = not self._many_calls
        return True

    def _nested(self, depth: int, until: int, take: Callable[[str], None], deepest: int = -1) -> Reading[int]:
        """Passes JSON on, until a bracket leaves it `until` or `deepest` deep. Returns how deep it is."""
        is_quoted = is_escaped = False
        while True:
            for i, letter in enumerate(self._text):
                if is_quoted:
                    is_quoted, is_escaped = is_escaped or letter != '"', not is_escaped and letter == "\\"
                elif letter == '"':
                    is_quoted = True
                elif letter in "{[]}" and (depth := depth + (1 if letter in "{[" else -1)) in (until, deepest):
                    take(self._text[: i + 1])
                    self._text = self._text[i + 1 :]
                    return depth
            take(self._text)
            self._text = ""
            if self._has_ended:
                return depth
            yield

    def _may_call(self, name: str) -> bool:
        """Without a marker, only the name tells a call from an answer in JSON."""
        return name in self._schemas or bool(self._form and self._form.opening)

    def _begin_call(self, name: str) -> None:
        self.calls, self._space = self.calls + 1, ""
        self._parts.append(Part("call", name))

    def _give(self, kind: Kind, text: str) -> None:
        if text:
            self._parts.append(Part(kind, text))

    def _give_back(self, text: str) -> None:
        """What looked like the start of a call."""
        self._give("content", self._space + text)
        self._space = ""

    def _give_until(self, kind: Kind, marker: str) -> Reading[bool]:
        """Whether the marker came. It is dropped, and the space before it is held."""
        while True:
            found = self._text.find(marker) if marker else -1
            if found < 0 and (self._has_ended or not marker):
                text, self._space, self._text = self._space + self._text, "", ""
            else:
                end = found if found >= 0 else len(self._text) - held_back(self._text, [marker])
                whole = self._space + self._text[:end]
                text = whole.rstrip()
                self._space, self._text = whole[len(text) :], self._text[end:]
            self._give(kind, text)
            if found >= 0:
                self._text = self._text.removeprefix(marker)
            if found >= 0 or self._has_ended:
                return found >= 0
            yield

    def _up_to(self, marker: str) -> Reading[str | None]:
        """Takes the text before it, and it. If it never comes, takes nothing."""
        while marker not in self._text:
            if self._has_ended:
                return None
            yield
        text, _, self._text = self._text.partition(marker)
        return text

    def _is_next(self, marker: str) -> Reading[bool]:
        """But for spaces."""
        while len(rest := self._text.lstrip()) < len(marker) and marker.startswith(rest) and not self._has_ended:
            yield
        return rest.startswith(marker)

    def _takes(self, marker: str) -> Reading[bool]:
        if is_next := (yield from self._is_next(marker)):
            self._text = self._text.lstrip().removeprefix(marker)
        return is_next

    def _skip(self, separators: str = "") -> Reading[None]:
        while not (rest := self._text.lstrip(" \t\r\n" + separators)) and not self._has_ended:
            self._text = ""
            yield
        self._text = rest
