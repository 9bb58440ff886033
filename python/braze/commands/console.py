"""A program's notes and errors, and its exit status."""

import logging
import os
import re
import sys
from collections.abc import Callable

from braze._core import Error

INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports those signals

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tabs and newlines


def printable(text: str) -> str:
    """A terminal obeys control characters, and what goes down a pipe may end at one too."""
    return _CONTROLS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


class Console(logging.Handler):
    def __init__(self, program: str) -> None:
        super().__init__()
        self._program = program

    def note(self, message: str) -> None:
        print(f"{self._program}:", printable(" ".join(message.splitlines())), file=sys.stderr, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.note(record.getMessage())

    def run(self, work: Callable[[], int]) -> int:
        """Meanwhile it shows the notes of the logger "braze"."""
        logging.getLogger("braze").addHandler(self)
        try:
            return work()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails too
            return PIPE_CLOSED
        except (Error, OSError, UnicodeError) as error:
            self.note(str(error))
            return 1
        except KeyboardInterrupt:
            print(file=sys.stderr)
            return INTERRUPTED
        finally:
            logging.getLogger("braze").removeHandler(self)
