"""Measures the engine under load, on a model of Llama-3-8B's shape: throughput, and how long tokens take to come."""

import argparse
import asyncio
import gc
import json
import shlex
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

import braze
import http_load
from figures import Figure, Figures
from llama_artifacts import Recipe, Store
from llama_checkpoint import LLAMA_3_8B, POSITIONS, TINY_3
from read_floor import ReadFloor
from serving_plot import Load, plot
from timing import race_gpu_us

PARTS = ["threads", "stall", "prefix", "queue", "latency", "throughput", "http"]
GEMM_ROWS = 4096  # at which cuBLAS's rate is taken
READ_BYTES = 2**30
# Output tokens a second with FP8 weights and an FP8 cache, as TensorRT-LLM's performance overview gives them.
PUBLISHED = {
    "H200": {"128:128": 27_911, "1000:1000": 17_744, "2048:128": 3_538},
    "H100": {"128:128": 28_312, "1000:1000": 15_220, "2048:128": 3_450},
}


class Benchmark:
    """A method to a part. Prompts are random, so only the part `prefix` hits the prefix cache."""

    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments = arguments
        self.on_gpu = arguments.target != "cpu"
        shape = TINY_3 if arguments.tiny else LLAMA_3_8B
        self.shape = replace(shape, layers=arguments.layers or shape.layers)
        flags = ["--target", arguments.target, "--tune", arguments.tune, *shlex.split(arguments.compile_flags)]
        self.store = Store(folder, "cuda" if self.on_gpu else "cpu", flags)
        self.random = np.random.default_rng(0)
        self.loads: dict[str, list[Load]] = {}

    def artifact(self, weights: str) -> Path:
        return self.store.artifact(Recipe(self.shape, weights, POSITIONS, self.arguments.sequences))

    def threads(self, model: braze.Model, _weights: str) -> Figures:
        def rate(threads: int) -> float:
            prompts, start = self._prompts(threads, 128), time.perf_counter()
            with ThreadPoolExecutor(threads) as pool:
                tokens = sum(map(len, pool.map(partial(model.generate, max_new_tokens=256, stop_ids=[]), prompts)))
            return tokens / (time.perf_counter() - start)

        one, many = (statistics.median(rate(threads) for _ in range(3)) for threads in (1, 16))
        yield Figure("one thread's `generate`, 128 tokens in and 256 out", one, "tokens/s")
        yield Figure("  16 threads'", many, "tokens/s")
        yield Figure("  their ratio", many / one, "x", least=10)

    def stall(self, model: braze.Model, _weights: str) -> Figures:
        length, is_done = self._scaled(16_000), threading.Event()
        started = threading.Barrier(32 + 1)

        def arrivals(prompt: list[int]) -> list[float]:
            stream = model.stream(prompt, POSITIONS, stop_ids=[])
            next(stream)
            started.wait()
            times = [time.perf_counter()]
            while not is_done.is_set():
                next(stream)
                times.append(time.perf_counter())
            return times

        (long,) = self._prompts(1, length)
        with ThreadPoolExecutor(32) as pool:
            streams = pool.map(arrivals, self._prompts(32, 128))
            started.wait()
            time.sleep(0.2)
            start = time.perf_counter()
            try:
                model.generate(long, 1)
            finally:
                end = time.perf_counter()
                is_done.set()
            longest = max(b - a for times in streams for a, b in pairwise(times) if b > start)
        yield Figure(f"the first token of a prompt of {length:,}, beside 32 streams", 1e3 * (end - start), "ms")
        yield Figure("  their longest wait for a token meanwhile", 1e3 * longest, "ms", most=60)

    def prefix(self, model: braze.Model, _weights: str) -> Figures:
        def first_token_ms(prompt: list[int]) -> float:
            start = time.perf_counter()
            model.generate(prompt, 1)
            return 1e3 * (time.perf_counter() - start)

        length = self._scaled(4000)
        pairs = [[first_token_ms(start + end) for end in self._prompts(2, 32)] for start in self._prompts(5, length)]
        cold, warm = np.median(pairs, axis=0)
        yield Figure(f"the first token after {length:,} tokens and 32 more", cold, "ms")
        yield Figure("  with the first part cached", warm, "ms")
        yield Figure("  their ratio", cold / warm, "x", least=8)

    def latency(self, model: braze.Model, weights: str) -> Figures:
        def arrivals(prompts: list[list[int]]) -> list[list[float]]:
            return [
                [time.perf_counter(), *(time.perf_counter() for _ in model.stream(prompt, 128, stop_ids=[]))]
                for prompt in prompts
            ]

        for callers in self.arguments.callers:
            prompts, start = [self._prompts(3, 128) for _ in range(callers)], time.perf_counter()
            with ThreadPoolExecutor(callers) as pool:
                waits = 1e3 * np.diff(np.concatenate(list(pool.map(arrivals, prompts))))
            first, between = (np.percentile(each, [50, 99]).tolist() for each in (waits[:, 0], waits[:, 1:]))
            load = Load(callers, waits.size / (time.perf_counter() - start), *first, *between)
            self.loads.setdefault(weights, []).append(load)
            yield Figure(f"{callers} streaming threads, 128 tokens in and 128 out", load.tokens_per_second, "tokens/s")
            for name, (median, p99) in (("to the first token", first), ("between tokens", between)):
                yield Figure(f"  {name}, the median", median, "ms")
                yield Figure(f"  {name}, the 99th percentile", p99, "ms")

    def throughput(self, model: braze.Model, weights: str) -> Figures:
        for lengths in self.arguments.lengths:
            length, new, requests, *_ = *map(int, lengths.split(":")), self.arguments.requests
            prompts, before = self._prompts(requests, length), model.generation_counters
            start = time.perf_counter()
            tokens = sum(map(len, model.generate(prompts, new, stop_ids=[])))
            rate = tokens / (time.perf_counter() - start)
            name = f"{requests:,} requests at once, {length:,} tokens in and {new:,} out"
            yield Figure(name, rate, "tokens/s", least=self._published(f"{length}:{new}") if weights == "fp8" else None)
            for name in ("steps", "preemptions"):
                yield Figure(f"  {name}", model.generation_counters[name] - before[name], "")
            if self.on_gpu and weights != "fp8":
                bound = new / self._least_seconds(length, new)
                yield Figure("  the bound: FLOPs at cuBLAS's rate, and KV bytes at the read floor", bound, "tokens/s")
                yield Figure("  Braze's share of it", 100 * rate / bound, "%", least=75)

    def http(self, model: braze.Model, weights: str) -> Figures:
        clients, rounds, tokens = self.arguments.callers[-1], 4, 128

        def in_turn(prompts: list[list[int]]) -> None:
            for prompt in prompts:
                model.generate(prompt, tokens, stop_ids=[])

        def bare_seconds(work: list[list[list[int]]]) -> float:
            start = time.perf_counter()
            with ThreadPoolExecutor(clients) as pool:
                list(pool.map(in_turn, work))
            return time.perf_counter() - start

        artifact, start = self.artifact(weights), time.perf_counter()
        with http_load.serving(artifact) as port:
            asyncio.run(http_load.complete(port, [1] * 16, 1))
            yield Figure("from starting `braze serve` to the first token", time.perf_counter() - start, "s", most=5)
            # The first run of each records its graphs.
            bare, served = (
                clients
                * rounds
                * tokens
                / min(run([self._prompts(rounds, 128) for _ in range(clients)]) for _ in range(2))
                for run in (bare_seconds, partial(http_load.seconds_for, port, tokens=tokens))
            )
        yield Figure(f"{clients} threads' `generate`, 128 tokens in and 128 out", bare, "tokens/s")
        yield Figure("  as many clients' streams over HTTP", served, "tokens/s")
        yield Figure("  their share", 100 * served / bare, "%", least=90)

    def queue(self) -> Figures:
        """On a toy model, whose steps are mostly the host's work."""
        model = braze.load(self.store.artifact(Recipe(TINY_3, "f16", POSITIONS, 4)))

        def step_us(waiting: int) -> float:
            streams = [model.stream([i % TINY_3.vocabulary], 256, stop_ids=[]) for i in range(waiting)]
            first, start = model.generation_counters["steps"], time.perf_counter()
            while (steps := model.generation_counters["steps"] - first) < 1024:
                time.sleep(0.002)
            seconds = time.perf_counter() - start
            for stream in streams:
                stream.close()
            model.generate([1], 1)  # behind the cancellations
            return 1e6 * seconds / steps

        few, many = (statistics.median(step_us(waiting) for _ in range(3)) for waiting in (100, 10_000))
        yield Figure("a toy model's step, with 100 requests queued", few, "us")
        yield Figure("  with 10,000", many, "us")
        yield Figure("  their ratio", many / few, "x", most=1.2)

    def _published(self, lengths: str) -> int | None:
        card = torch.cuda.get_device_name() if self.on_gpu else ""
        return next((rates.get(lengths) for name, rates in PUBLISHED.items() if name in card), None)

    def _least_seconds(self, length: int, new: int) -> float:
        """For one request. Its last token is never run, and the head runs only for those that it chooses."""
        shape, (flops_per_second, bytes_per_second) = self.shape, self._rates
        layers = shape.layers * sum(n * k for n, k in shape.matrices)
        flops = 2 * ((length + new - 1) * layers + new * shape.vocabulary * shape.width)
        tokens_read = length + sum(range(length + 1, length + new))
        return flops / flops_per_second + tokens_read * shape.layers * 2 * shape.kv_width * 2 / bytes_per_second

    @cached_property
    def _rates(self) -> tuple[float, float]:
        random = partial(torch.randn, dtype=torch.bfloat16, device="cuda")
        operands = [(random(GEMM_ROWS, k), random(n, k)) for n, k in self.shape.matrices]
        (us,) = race_gpu_us([lambda: [torch.nn.functional.linear(*pair) for pair in operands]])
        flops = 2 * GEMM_ROWS * sum(n * k for n, k in self.shape.matrices)
        read_us = ReadFloor(self.arguments.target).microseconds(READ_BYTES, 1, 2, overlap=True)
        torch.cuda.empty_cache()
        return flops / us * 1e6, READ_BYTES / read_us * 1e6

    def _prompts(self, count: int, length: int) -> list[list[int]]:
        prompts: list[list[int]] = self.random.integers(self.shape.vocabulary, size=(count, length)).tolist()
        return prompts

    def _scaled(self, length: int) -> int:
        return length // 8 if self.arguments.tiny else length


def run_parts(benchmark: Benchmark, arguments: argparse.Namespace) -> Iterator[tuple[str, Figure]]:
    if "queue" in arguments.parts:
        yield from (("toy", figure) for figure in benchmark.queue())
    for weights in arguments.weights:
        model = braze.load(benchmark.artifact(weights))
        model.generate([1] * 300, 2)  # reads the weights
        gc.freeze()  # as the server does, or a full collection would pause the streams to walk through PyTorch
        for part in (part for part in PARTS if part in arguments.parts and part != "queue"):
            yield from ((weights, figure) for figure in getattr(benchmark, part)(model, weights))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--weights", nargs="+", choices=["int4", "bf16", "fp8"], default=["int4", "bf16", "fp8"])
    add("--sequences", type=int, default=512, metavar="N", help="that run at once")
    add("--requests", type=int, default=2000, metavar="N", help="for throughput")
    add(
        "--lengths",
        nargs="+",
        default=["128:128", "1000:1000", "2048:128"],
        metavar="IN:OUT[:REQUESTS]",
        help="for throughput",
    )
    add(
        "--callers",
        type=int,
        nargs="+",
        default=[1, 4, 16, 64, 256],
        metavar="N",
        help="for latency; the last for http",
    )
    add("--layers", type=int, metavar="N", help="fewer layers, for a quick run")
    add("--tiny", action="store_true", help="a toy shape, to try the benchmark itself; runs on a CPU too")
    add("--tune", default="fast", help="as for braze compile")
    add("--compile-flags", default="", metavar="FLAGS", help="as in --compile-flags='--overlap off'")
    add("--folder", type=Path, help="keeps the checkpoints and artifacts for the next run")
    add("--json", type=Path, metavar="FILE", help="write the results here too")
    add("--plot", type=Path, default=Path("build/serving.svg"), metavar="FILE.svg", help="of latency")
    parser.set_defaults(target=braze.gpu_target() or "cpu")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    if arguments.target == "cpu" and not arguments.tiny:
        print("No GPU was found, so the engine isn't timed. --tiny tries the benchmark on the CPU.")
        return
    with tempfile.TemporaryDirectory(prefix="braze-serving-") as scratch:
        benchmark = Benchmark(arguments, arguments.folder or Path(scratch))
        machine = torch.cuda.get_device_name() if benchmark.on_gpu else "the CPU"
        method = f"{benchmark.shape.name}'s shape, {benchmark.shape.layers} layers, random weights, on {machine}"
        print(f"{method}\n\n| model | {'figure':66} | {'measured':17} | {'target':22} |\n|---|---|---:|---|")
        figures = []
        for weights, figure in run_parts(benchmark, arguments):
            print(f"| {weights:5} {figure}", flush=True)
            figures.append({"weights": weights, **asdict(figure)})
            if arguments.json:  # each time, so that a run that is cut short leaves what it has
                arguments.json.write_text(json.dumps({"method": method, "figures": figures}, indent=2) + "\n", "utf-8")
    if benchmark.loads:
        arguments.plot.write_text(plot(benchmark.loads, f"{method}. A point for each number of callers"), "utf-8")
        print(f"\nThe plot is in {arguments.plot}.")


if __name__ == "__main__":
    main()
