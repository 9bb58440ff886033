"""Runs clang-tidy on the build's C++ files, but for those that have passed and haven't changed since."""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from includes import includes

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PASSED = BUILD / "tidy-passed"
INCLUDE_ROOTS = [ROOT / "src", ROOT / "tests/cpp"]
COMMAND = [
    "clang-tidy",
    "--quiet",
    f"-p={PASSED}",
    "--extra-arg=-w",  # warnings are the compiler's job, and its flags are g++'s
    "--extra-arg=-fdelayed-template-parsing",  # a fifth quicker, since most of the libraries' templates go unused
]


@cache
def direct_includes(source: Path) -> list[Path]:
    return [header for _, header in includes(source, INCLUDE_ROOTS)]


def fingerprint(source: Path, settings: str) -> str:
    """Changes with the settings, the source, or any header of the project's that it reaches."""
    files = [source]
    for file in files:
        files += [header for header in direct_includes(file) if header not in files]
    return hashlib.sha256(b"\0".join([settings.encode(), *map(Path.read_bytes, files)])).hexdigest()


def check(source: Path, stamp: Path) -> bool:
    result = subprocess.run([*COMMAND, source], capture_output=True, text=True, check=False)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders; default: all")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    version = subprocess.run([COMMAND[0], "--version"], capture_output=True, text=True, check=True).stdout
    settings = version + " ".join(COMMAND) + (ROOT / ".clang-tidy").read_text(encoding="utf-8")
    stamps = {}
    entries = json.loads((BUILD / "compile_commands.json").read_bytes())
    for entry in entries:
        source = Path(entry["file"]).resolve()
        ours = any(source.is_relative_to(ROOT / folder) for folder in ("src", "tests", "bench"))
        # g++'s precompiled header means nothing to clang, and would hide a missing include.
        entry["command"] = re.sub(r" -include \S+/cmake_pch.hxx", "", entry["command"])
        if ours and any(source.is_relative_to(path.resolve()) for path in arguments.paths):
            stamps[source] = PASSED / fingerprint(source, settings + entry["command"])
    if not stamps:
        sys.exit("clang-tidy: the build has no C++ file under those paths")

    PASSED.mkdir(exist_ok=True)
    (PASSED / "compile_commands.json").write_text(json.dumps(entries), encoding="utf-8")
    due = {source: stamp for source, stamp in stamps.items() if not stamp.exists()}
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failed = list(pool.map(check, due, due.values())).count(False)
    print(f"clang-tidy: {len(due)} files checked, {failed} with findings; {len(stamps) - len(due)} unchanged")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
