"""The language-model benchmark's files, made on demand, and the `braze` program that makes and times them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from llama_checkpoint import Shape, link_checkpoint, write_checkpoint
from program import PROGRAM
from timing import gpu_turn

PREFIX = "llama-bench-"  # of every file that is ours to delete
SPARE_BYTES = 2 * 10**9

WEIGHT_FLAGS = {
    "f16": "",
    "bf16": "--precision bf16",
    "int4": "--quantize int4 --calibrate none",
    "fp8": "--quantize fp8 --kv-cache fp8",
}

Watch = Callable[[int], None]  # looks at a running process, given its id


@dataclass(frozen=True)
class Recipe:
    shape: Shape
    weights: str  # a key of WEIGHT_FLAGS
    context: int
    sequences: int = 1

    @property
    def name(self) -> str:
        return f"{self.shape.name}x{self.shape.layers}-{self.weights}-{self.sequences}x{self.context}"

    @property
    def flags(self) -> list[str]:
        room = ["--max-context", str(self.context), "--max-sequences", str(self.sequences)]
        return room + WEIGHT_FLAGS[self.weights].split()


def run_braze(*arguments: object, watch: Watch | None = None) -> str:
    """Its standard output. `watch` is called every few milliseconds while it runs."""
    command = [str(PROGRAM), *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as notes:
        with subprocess.Popen(command, stdout=output, stderr=notes) as process:
            while watch and process.poll() is None:
                watch(process.pid)
                time.sleep(0.005)
        output.seek(0)
        notes.seek(0)
        if process.returncode != 0:
            ending = "".join(notes.readlines()[-12:]).rstrip()
            raise RuntimeError(f"`braze {arguments[0]}` ended with status {process.returncode}:\n{ending}")
        return output.read()


def bench(artifact: Path, entry: str, cached: int | None = None, **dims: int) -> dict[str, Any]:
    """The timing of an entry point's bare graph."""
    flags = [f"--dim={name}={size}" for name, size in dims.items()]
    flags += [] if cached is None else [f"--cached={cached}"]
    report: dict[str, Any] = json.loads(run_braze("bench", artifact, "--entry", entry, *flags, "--json"))
    return report


def anonymous_bytes(pid: int) -> int:
    """What a process and its descendants have resident, but for mapped files."""
    parents, sizes = {}, {}
    for path in Path("/proc").glob("[0-9]*/status"):
        try:
            fields = dict(line.split(":", 1) for line in path.read_text(errors="replace").splitlines() if ":" in line)
        except OSError:  # it has ended
            continue
        parents[int(path.parent.name)] = int(fields.get("PPid", 0))
        sizes[int(path.parent.name)] = 1024 * int(fields.get("RssAnon", "0 kB").split()[0])
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return sum(sizes.get(member, 0) for member in family)


class Store:
    """Keeps files in a folder for later runs. When the disk is full, the oldest make way for the next."""

    def __init__(self, folder: Path, device: str, compile_flags: list[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.lock = folder / "gpu.lock"
        self.compiles: dict[str, dict[str, Any]] = {}  # what each compile of this run reported
        self._folder, self._device, self._flags = folder, device, compile_flags

    def checkpoint(self, shape: Shape) -> Path:
        path = self._folder / f"{PREFIX}{shape.name}x{shape.layers}"
        if not (path / "config.json").exists():  # which is written last
            shutil.rmtree(path, ignore_errors=True)
            self._make_room(shape.stored_bytes(), but=path)
            start = time.perf_counter()
            write_checkpoint(path, shape, self._device, partial(gpu_turn, self.lock))
            _say(f"wrote {shape.name}'s checkpoint in {time.perf_counter() - start:.0f} s")
        return path

    def has(self, recipe: Recipe) -> bool:
        """Whether the artifact is there, made by the same program with the same flags."""
        path, stamp = self._paths(recipe)
        return path.exists() and stamp.exists() and stamp.read_text(encoding="utf-8") == self._stamp()

    def artifact(self, recipe: Recipe) -> Path:
        if not self.has(recipe):
            self.compile(recipe)
        return self._paths(recipe)[0]

    def compile(self, recipe: Recipe, watch: Watch | None = None) -> float:
        """The seconds that it took, by the clock."""
        (path, stamp), source = self._paths(recipe), self.checkpoint(recipe.shape)
        path.unlink(missing_ok=True)
        self._make_room(recipe.shape.stored_bytes({"int4": 4.25, "fp8": 8}.get(recipe.weights, 16)), but=source)
        start = time.perf_counter()
        report = json.loads(
            run_braze("compile", source, "-o", path, *recipe.flags, *self._flags, "--json", watch=watch)
        )
        seconds = time.perf_counter() - start
        stamp.write_text(self._stamp(), encoding="utf-8")
        self.compiles[recipe.name] = {key: value for key, value in report.items() if not isinstance(value, list)}
        work = "{kernels_compiled} kernels built, {candidates_measured} candidates measured".format(**report)
        _say(f"compiled {recipe.name} in {seconds:.0f} s: {work}")
        return seconds

    def untuned_decode_launches(self, recipe: Recipe, layers: int, cached: int) -> int:
        """Of a step through only the first layers, with --tune off."""
        whole = self.checkpoint(recipe.shape if recipe.shape.layers >= layers else replace(recipe.shape, layers=layers))
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            source, path = Path(folder, "checkpoint"), Path(folder, "model.braze")
            link_checkpoint(source, replace(recipe.shape, layers=layers), whole)
            target = "cpu" if self._device == "cpu" else "auto"
            run_braze("compile", source, "-o", path, *recipe.flags, "--target", target, "--tune", "off")
            with gpu_turn(self.lock):
                return int(bench(path, "decode", cached)["launches"])

    def _paths(self, recipe: Recipe) -> tuple[Path, Path]:
        return self._folder / f"{PREFIX}{recipe.name}.braze", self._folder / f"{PREFIX}{recipe.name}.stamp"

    def _stamp(self) -> str:
        return json.dumps([PROGRAM.stat().st_mtime_ns, self._flags])

    def _make_room(self, size: int, but: Path) -> None:
        for path in sorted(self._folder.glob(f"{PREFIX}*"), key=lambda each: each.stat().st_mtime):
            if path != but and shutil.disk_usage(self._folder).free < size + SPARE_BYTES:
                _say(f"the disk is short of room, so {path.name} goes")
                (shutil.rmtree if path.is_dir() else os.remove)(path)


def _say(message: str) -> None:
    print(f"({message})", file=sys.stderr, flush=True)
