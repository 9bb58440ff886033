"""Reads which of the project's own files a C++ or CUDA source includes."""

import re
from collections.abc import Iterator
from pathlib import Path

SOURCE_SUFFIXES = {".cpp", ".h", ".cu", ".cuh"}
_INCLUDE = re.compile(r'\s*#\s*include\s*(?:"([^"]+)"|<([^>]+)>)')


def includes(source: Path, roots: list[Path]) -> Iterator[tuple[int, Path]]:
    """The line number and file of each include that is found beside `source` or under one of `roots`."""
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), 1):
        if match := _INCLUDE.match(line):
            quoted, angled = match.groups()
            candidates = [root / (quoted or angled) for root in ([source.parent, *roots] if quoted else roots)]
            if found := next(filter(Path.is_file, candidates), None):
                yield number, found.resolve()
