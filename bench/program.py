"""The `braze` program that the benchmarks start, and what a run of it costs."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

PROGRAM = Path(os.environ.get("BRAZE_BIN") or Path(sys.executable).with_name("braze"))

# A child's peak starts at its parent's size, so the program is started from a small process and not from this one.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
sys.exit(status)
"""


@dataclass(frozen=True, order=True)
class Cost:
    processor_seconds: float
    peak_bytes: int  # the most that was resident, in the program or in any one that it ran. Mapped files count


def cost_of(command: list[str], environment: dict[str, str] | None = None) -> Cost:
    launcher = [sys.executable, "-Sc", _LAUNCHER, *command]
    result = subprocess.run(launcher, env=environment, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{result.stderr}")
    seconds, peak = result.stdout.split()
    return Cost(float(seconds), int(peak))
