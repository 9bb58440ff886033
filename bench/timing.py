"""The one timing method for every figure: the contenders take turns, and each one's median counts."""

import fcntl
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

Call = Callable[[], object]

COLD_BYTES = 200e6  # data that rotates through this much never comes from L2: four times an H100's


@contextmanager
def gpu_turn(lock: Path) -> Iterator[None]:
    """Keeps off the GPU every other thread and process that asks for a turn."""
    with lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def race_gpu_us(calls: list[Call], budget_ms: float = 200) -> list[float]:
    """Each call's microseconds, as a replay of a CUDA graph between two device events."""
    graphs = [capture(call) for call in calls]
    return _race_us([_replay_timer(graph) for graph in graphs], budget_ms)


def race_cpu_us(calls: list[Call], budget_ms: float = 1000) -> list[float]:
    """Each call's microseconds by the clock."""
    return _race_us([_clock_timer(call) for call in calls], budget_ms)


def _race_us(timers: list[Callable[[], float]], budget_ms: float) -> list[float]:
    """Large GEMMs make a card throttle within a second. Taking turns makes that hit all alike."""
    rounds = max(5, min(50, int(budget_ms / max(timer() for timer in timers))))
    times = [[timer() for timer in timers] for _ in range(rounds)]
    return [statistics.median(ms) * 1e3 for ms in zip(*times, strict=True)]


def capture(call: Call) -> torch.cuda.CUDAGraph:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # first calls allocate, which a capture forbids
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return graph


def _replay_timer(graph: torch.cuda.CUDAGraph) -> Callable[[], float]:
    def milliseconds() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()  # keeps the GPU busy, so the timed launch's host cost is hidden
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    return milliseconds


def _clock_timer(call: Call) -> Callable[[], float]:
    def milliseconds() -> float:
        call()  # meanwhile the previous contender's threads stop spinning
        start = time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1e3

    return milliseconds
