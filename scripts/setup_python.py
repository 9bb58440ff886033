"""Makes .venv, and installs a group of requirements/ into it at the versions of requirements/pins.txt.

With no network it borrows the packages of the Python that runs this script, and says so.
"""

import argparse
import hashlib
import os
import shutil
import site
import subprocess
import sys
import venv
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REQUIREMENTS = ROOT / "requirements"
PINS = REQUIREMENTS / "pins.txt"
VENV = ROOT / ".venv"
PYTHON = VENV / "bin/python"
CUTLASS = VENV / "cutlass"
BORROWED = "borrowed.pth"
# -P keeps the working folder, which may be a stranger's checkpoint, off Python's path.
LAUNCHER = """#!/bin/sh
exec "$(dirname "$(readlink -f "$0")")/python" -P -m braze.{package} "$@"
"""


def say(message: str) -> None:
    print(f"setup: {message}", file=sys.stderr, flush=True)


def capture(*command: str | Path, timeout: float | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=timeout)


def site_packages() -> Path:
    return next(VENV.glob("lib/python*/site-packages"))


def create_venv() -> None:
    if PYTHON.exists():
        return
    if sys.version_info < (3, 11):  # noqa: UP036 (this script meets whatever Python the machine has)
        sys.exit(f"setup: Braze needs Python 3.11 or later, and {sys.executable} is older. Run `make PYTHON=...`.")
    venv.create(VENV, clear=True, symlinks=True)


def link_build_outputs() -> None:
    """Makes the programs and `import braze` follow the build folder, so that a rebuild needs no reinstall."""
    (site_packages() / "braze.pth").write_text(f"{ROOT / 'build/python'}\n", encoding="utf-8")
    program = VENV / "bin/braze"
    if not program.is_symlink():
        program.unlink(missing_ok=True)
        program.symlink_to("../../build/bin/braze")
    for name, package in (("braze-chat", "chat"), ("braze-helper", "helper"), ("braze-serve", "server")):
        (VENV / "bin" / name).write_text(LAUNCHER.format(package=package), encoding="utf-8")
        (VENV / "bin" / name).chmod(0o755)


def register_entry_points() -> None:
    """Lets other libraries find Braze's plug-ins, as they would in an installed wheel."""
    import tomllib  # here, since a Python that is too old must get as far as create_venv's message

    groups = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["entry-points"]
    lines = []
    for group, entries in groups.items():
        lines += [f"[{group}]\n", *(f"{name} = {value}\n" for name, value in entries.items())]
    folder = site_packages() / "braze_checkout-0.dist-info"
    folder.mkdir(exist_ok=True)
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: braze-checkout\nVersion: 0\n", encoding="utf-8")
    (folder / "entry_points.txt").write_text("".join(lines), encoding="utf-8")


def package_names(group: Path) -> list[str]:
    names = []
    for line in group.read_text(encoding="utf-8").splitlines():
        match line.partition("#")[0].split():
            case ["-r", other]:
                names += package_names(group.with_name(other))
            case [name]:
                names.append(name)
    return list(dict.fromkeys(names))


def lacking(python: str | Path, names: list[str]) -> list[str]:
    """Those of `names` that `python` has at no version."""
    script = (
        "import sys, importlib.metadata as m; print(*(n for n in sys.argv[1:] if not any(m.distributions(name=n))))"
    )
    return capture(python, "-c", script, *names).stdout.split()


def find_pip() -> list[str | Path] | None:
    """The command of a pip that installs into .venv."""
    if (site_packages() / "pip").exists():
        return [PYTHON, "-m", "pip"]
    if not lacking(sys.executable, ["pip"]):
        return [sys.executable, "-m", "pip", "--python", PYTHON]
    if capture(PYTHON, "-m", "ensurepip").returncode == 0:
        return [PYTHON, "-m", "pip"]
    return None


def why_unreachable(pip: list[str | Path], seconds: float) -> str | None:
    """Why the package index that pip is set up for doesn't answer, or None if it does."""
    try:
        answer = capture(*pip, "index", "versions", "--retries=1", "uv", timeout=seconds)
    except subprocess.TimeoutExpired:
        return f"the package index gave no answer in {seconds:.0f} s"
    return None if answer.returncode == 0 else "pip can't reach the package index"


def online_pip(patience: Callable[[], float]) -> tuple[list[str | Path], str | None]:
    """A pip's command, and what keeps it from installing, if anything. `patience` gives the seconds to wait."""
    if os.environ.get("OFFLINE"):
        return [], "OFFLINE is set"
    if (pip := find_pip()) is None:
        return [], f"{sys.executable} has no pip"
    return pip, why_unreachable(pip, patience())


def install(pip: list[str | Path], group: Path) -> None:
    """Installs through uv, which takes seconds for PyTorch where pip takes minutes."""
    (site_packages() / BORROWED).unlink(missing_ok=True)
    subprocess.run([*pip, "install", "--quiet", "--disable-pip-version-check", "-c", PINS, "uv"], check=True)
    # uv reads neither pip's settings nor, unasked, the system's certificates.
    environment = {"UV_SYSTEM_CERTS": "1", "UV_HTTP_TIMEOUT": "180"}
    if index := os.environ.get("PIP_INDEX_URL") or capture(*pip, "config", "get", "global.index-url").stdout.strip():
        environment["UV_DEFAULT_INDEX"] = index
    command: list[str | Path] = [VENV / "bin/uv", "pip", "install", "-q", "--python", PYTHON, "-c", PINS, "-r", group]
    subprocess.run(command, check=True, env={**environment, **os.environ})


def borrow() -> None:
    """Lets .venv see this Python's packages. --system-site-packages wouldn't, if this Python is itself in a venv."""
    same_version = site_packages().parent.name == f"python{sys.version_info.major}.{sys.version_info.minor}"
    if same_version and Path(sys.prefix) != VENV:
        folders = site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders]
        (site_packages() / BORROWED).write_text("".join(lines), encoding="utf-8")


def provide(group: Path) -> None:
    names = package_names(group)
    stamp = VENV / f".{group.stem}-installed"
    digest = hashlib.sha256(PINS.read_bytes() + " ".join(names).encode()).hexdigest()
    if stamp.exists() and stamp.read_text(encoding="utf-8") == digest:
        return

    # A slow index is worth waiting for only when there is nothing to go on with.
    pip, obstacle = online_pip(lambda: 60 if lacking(sys.executable, lacking(PYTHON, names)) else 5)
    if not obstacle:
        say(f"installing {', '.join(names)} into .venv")
        install(pip, group)
        stamp.write_text(digest, encoding="utf-8")
        return

    borrow()
    absent = lacking(PYTHON, names)
    remedy = f"Run:\n    pip install -c {PINS} {' '.join(absent)}"
    dispensable = package_names(REQUIREMENTS / "text.txt") + package_names(REQUIREMENTS / "oracles.txt")
    if set(absent) - set(dispensable):
        sys.exit(f"setup: {obstacle}, and these aren't installed. {remedy}")
    if absent:
        loser = "`braze chat` or `braze serve`" if group.stem == "build" else "some of the tests"
        say(f"{loser} won't work without some more packages. {remedy}")
    say(f"{obstacle}, so going on with the Python packages that are installed, whatever their versions")


def fetch_cutlass(group: Path) -> None:
    """Braze works without these headers, so nothing here stops a build."""
    stamp = CUTLASS / group.name
    if stamp.exists() and stamp.read_bytes() == group.read_bytes():
        return

    pip, obstacle = online_pip(lambda: 10)
    if not obstacle:
        say("fetching CUTLASS's headers into .venv")
        shutil.rmtree(CUTLASS, ignore_errors=True)
        answer = capture(*pip, "install", "--quiet", "--no-deps", "--no-compile", "--target", CUTLASS, "-r", group)
        if answer.returncode == 0:
            shutil.copyfile(group, stamp)
            return
        obstacle = f"{answer.stderr}pip failed"
    say(f"{obstacle}, so CUTLASS's headers weren't fetched. To use the cutlass backend, set BRAZE_CUTLASS_DIR.")


def main() -> None:
    groups = sorted(path.stem for path in REQUIREMENTS.glob("*.txt") if path != PINS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=groups)
    group = parser.parse_args().group
    create_venv()
    link_build_outputs()
    register_entry_points()
    try:
        (fetch_cutlass if group == "cutlass" else provide)(REQUIREMENTS / f"{group}.txt")
    except subprocess.CalledProcessError:
        sys.exit(f"setup: installing requirements/{group}.txt failed; the installer's message is above.")


if __name__ == "__main__":
    main()
