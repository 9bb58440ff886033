"""Llama in compiled PyTorch: fused Q, K and V, fused gate and up, each layer compiled, and the whole in a CUDA graph.

torch.compile is slow, so each peer has a process of its own. They compile at once, and then wait to be timed.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from blocks import rotate
from contenders import fastest_backend, with_backend
from llama_checkpoint import DEVIATION, GROUP, Shape
from timing import Call, gpu_turn, race_gpu_us

CACHED, PROMPT = 512, 2048
DEVICE = "cuda"
ANSWER = "peer: "  # sets the answers apart from whatever PyTorch prints

Weight = tuple[torch.Tensor, ...]


class Peer:
    def __init__(self, job: str, shape: Shape, lock: Path) -> None:
        self._job = job
        self._is_ready = False
        self._microseconds: float | None = None
        self._process = subprocess.Popen(
            [sys.executable, __file__, job, json.dumps(asdict(shape)), lock],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={"TORCHINDUCTOR_COMPILE_THREADS": "1", **os.environ},  # a pool takes longer to start than it saves
        )

    def wait_until_idle(self) -> None:
        """From then on it leaves the GPU alone until it is timed."""
        self._is_ready = self._is_ready or self._answer() is not None

    def microseconds(self) -> float:
        """Times it, the first time. Its memory is free once this returns."""
        self.wait_until_idle()
        if self._microseconds is None and self._process.poll() is None and self._is_ready:
            print(file=self._process.stdin, flush=True)
            self._microseconds = self._answer()
            self.close()
        if self._microseconds is None:
            raise RuntimeError(f"PyTorch's {self._job} failed; its message is above")
        return self._microseconds

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _answer(self) -> float | None:
        lines: Iterable[str] = self._process.stdout or []
        return next((float(line.removeprefix(ANSWER)) for line in lines if line.startswith(ANSWER)), None)


def decode(shape: Shape, int4: bool) -> Call:
    """One step at batch 1, over a cache of exactly CACHED tokens."""
    dtype = torch.bfloat16 if int4 else torch.float16  # PyTorch's int4 kernel takes only bf16
    new = partial(torch.randn, dtype=dtype, device=DEVICE)
    width, heads, head_size = shape.width, shape.heads, shape.head_size

    def weight(n: int, k: int) -> Weight:
        if not int4:
            return (new(n, k) * DEVIATION,)
        codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=DEVICE)
        return torch._convert_weight_to_int4pack(codes, 8), new(k // GROUP, n, 2) * 0.004

    def linear(x: torch.Tensor, w: Weight) -> torch.Tensor:
        return torch._weight_int4pack_mm(x, w[0], GROUP, w[1]) if int4 else F.linear(x, w[0])

    def layer(x: torch.Tensor, weights: list[Weight], gain: torch.Tensor, *cache: torch.Tensor) -> torch.Tensor:
        (qkv, out, gate_up, down), (keys, values) = weights, cache
        q, k, v = linear(F.rms_norm(x, (width,), gain, 1e-5), qkv).view(3, 1, heads, 1, head_size)
        keys[:, :, position] = rotate(k, cos, sin)
        values[:, :, position] = v
        x = x + linear(F.scaled_dot_product_attention(rotate(q, cos, sin), keys, values).view(1, width), out)
        gate, up = linear(F.rms_norm(x, (width,), gain, 1e-5), gate_up).chunk(2, -1)
        return x + linear(F.silu(gate) * up, down)

    angle, position = new(head_size), torch.tensor([CACHED - 1], device=DEVICE)
    cos, sin, cached = angle.cos(), angle.sin(), partial(new, 1, heads, CACHED, head_size)
    layers = [([weight(*each) for each in shape.matrices], new(width), cached(), cached()) for _ in range(shape.layers)]
    compiled = torch.compile(layer, dynamic=False, fullgraph=True, options={"coordinate_descent_tuning": True})
    backend = fastest_backend(partial(F.scaled_dot_product_attention, new(1, heads, 1, head_size), cached(), cached()))
    head = new(shape.vocabulary, width) * DEVIATION
    return with_backend(backend, partial(_next_token, new(1, width), compiled, layers, head))


def prefill(shape: Shape) -> Call:
    """PROMPT tokens in f16. It keeps no keys or values."""
    new = partial(torch.randn, dtype=torch.float16, device=DEVICE)
    width, heads, head_size = shape.width, shape.heads, shape.head_size

    def layer(x: torch.Tensor, weights: list[torch.Tensor], gain: torch.Tensor) -> torch.Tensor:
        qkv, out, gate_up, down = weights
        projected = F.linear(F.rms_norm(x, (width,), gain, 1e-5), qkv)
        q, k, v = projected.view(1, PROMPT, 3, heads, head_size).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(rotate(q, cos, sin), rotate(k, cos, sin), v, is_causal=True)
        x = x + F.linear(mixed.transpose(1, 2).reshape(PROMPT, width), out)
        gate, up = F.linear(F.rms_norm(x, (width,), gain, 1e-5), gate_up).chunk(2, -1)
        return x + F.linear(F.silu(gate) * up, down)

    angle = new(PROMPT, head_size)
    cos, sin = angle.cos(), angle.sin()
    layers = [([new(*each) * DEVIATION for each in shape.matrices], new(width)) for _ in range(shape.layers)]
    compiled = torch.compile(layer, dynamic=False, fullgraph=True)
    backend = fastest_backend(
        partial(F.scaled_dot_product_attention, *new(3, 1, heads, PROMPT, head_size), is_causal=True)
    )
    head = new(shape.vocabulary, width) * DEVIATION
    return with_backend(backend, partial(_next_token, new(PROMPT, width), compiled, layers, head))


JOBS: dict[str, Callable[[Shape], Call]] = {
    "int4 decode": partial(decode, int4=True),
    "f16 decode": partial(decode, int4=False),
    "f16 prefill": prefill,
}


def _next_token(x: torch.Tensor, layer: Callable[..., Any], layers: list[Any], head: torch.Tensor) -> torch.Tensor:
    for tensors in layers:
        x = layer(x, *tensors)
    return F.linear(F.rms_norm(x[-1:], x.shape[1:]), head).argmax(-1)


def _autotune_in_turns(lock: Path) -> None:
    """Inductor picks its kernels' settings by timing them. It would pick badly on a GPU that it shared."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    CachingAutotuner.bench = gpu_turn(lock)(CachingAutotuner.bench)


def _serve(job: str, shape: Shape, lock: Path) -> None:
    torch.manual_seed(0)
    _autotune_in_turns(lock)
    with torch.no_grad():
        with gpu_turn(lock):
            call = JOBS[job](shape)
            torch.cuda.synchronize()
        call()
        torch.cuda.synchronize()
        print(f"{ANSWER}0", flush=True)
        if sys.stdin.readline():
            print(f"{ANSWER}{race_gpu_us([call], budget_ms=60)[0]}", flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], Shape(**json.loads(sys.argv[2])), Path(sys.argv[3]))
