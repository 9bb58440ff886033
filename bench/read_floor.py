"""Measures how long a GPU takes just to read some bytes, with the kernel in read_floor.cu."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch

from timing import race_gpu_us

BLOCKS_EACH = (2, 4)  # for a multiprocessor; the faster counts


@cache
def _build(target: str) -> Callable[..., bytes | None]:
    nvcc = shutil.which("nvcc") or shutil.which(f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/nvcc")
    if nvcc is None:
        sys.exit("The read floor needs nvcc. Put it on the PATH, or set CUDA_HOME.")
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".cu"), f"{folder}/read_floor.so"
        subprocess.run([nvcc, f"-arch={target}", "-shared", "-Xcompiler=-fPIC", source, "-o", library], check=True)
        launch = ctypes.CDLL(library).launch_read
    launch.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_bool, ctypes.c_void_p]
    launch.restype = ctypes.c_char_p
    return launch


class ReadFloor:
    def __init__(self, target: str) -> None:
        self._launch = _build(target)
        self._can_overlap = target == "sm_90"

    def microseconds(self, size: int, copies: int, laps: int, overlap: bool) -> float:
        """To read `size` bytes, when that is done to each of several copies in turn."""
        buffers = [torch.randint(256, (size,), dtype=torch.uint8, device="cuda") for _ in range(copies)] * laps
        return self._fastest(buffers, overlap) / len(buffers)

    def chain_microseconds(self, sizes: list[int]) -> float:
        """To read buffers of these sizes one after another, with overlapped launches."""
        return self._fastest([torch.randint(256, (size,), dtype=torch.uint8, device="cuda") for size in sizes], True)

    def _fastest(self, buffers: list[torch.Tensor], overlap: bool) -> float:
        multiprocessors = torch.cuda.get_device_properties(0).multi_processor_count
        calls = [partial(self._read, buffers, each * multiprocessors, overlap) for each in BLOCKS_EACH]
        return min(race_gpu_us([*calls], budget_ms=20))

    def _read(self, buffers: list[torch.Tensor], blocks: int, overlap: bool) -> None:
        stream = torch.cuda.current_stream().cuda_stream
        for buffer in buffers:
            if error := self._launch(buffer.data_ptr(), buffer.numel(), blocks, overlap and self._can_overlap, stream):
                sys.exit(f"The read floor's kernel failed to launch: {error.decode()}")
