"""Builds stand_in_driver.cpp, and makes the environments in which a program finds it."""

import os
import re
import subprocess
from pathlib import Path

IMPORTS = Path(__file__).resolve().parents[2] / "src/braze/runtime/cuda/driver.h"
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))

# cuda.h's macros give many functions a versioned name.
_PRELUDE = """#include <cuda.h>
#define QUOTE(name) #name
#define SUCCEEDS(name) int of_##name() asm(QUOTE(name)); [[gnu::weak]] int of_##name() { return 0; }
"""


class StandInDriver:
    def __init__(self, folder):
        self._folder = folder
        names = re.findall(r"BRAZE_IMPORT\((cu\w+)\)", IMPORTS.read_text())
        (folder / "rest.cpp").write_text(_PRELUDE + "".join(f"SUCCEEDS({name})\n" for name in names))
        sources = [Path(__file__).with_suffix(".cpp"), folder / "rest.cpp"]
        command = [os.environ.get("CXX", "g++"), "-shared", "-fPIC", "-I", TOOLKIT / "include", *sources]
        subprocess.run([*command, "-o", folder / "libcuda.so.1"], check=True)

    def machine(self, *capabilities, **settings):
        """The environment of a machine with these GPUs. The settings are version, start, shared and jit."""
        environment = {name: value for name, value in os.environ.items() if name != "BRAZE_GPU_TARGET"}
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, [str(self._folder), os.environ.get("LD_LIBRARY_PATH")]))
        environment["STAND_IN_GPUS"] = " ".join(map(str, capabilities))
        return environment | {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
