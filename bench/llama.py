"""Measures a model of Llama-2-7B's shape: its speed beside compiled PyTorch and the read floor, compile and memory."""

import argparse
import gc
import json
import shlex
import statistics
import sys
import tempfile
import time
import timeit
import traceback
from collections.abc import Generator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import braze
from figures import HEADER, Figure, Figures
from llama_artifacts import Recipe, Store, anonymous_bytes, bench, run_braze
from llama_checkpoint import INT4_BITS, LLAMA_2_7B, LLAMA_3_2_1B, LLAMA_3_8B, TINY_2, TINY_3
from llama_peers import CACHED, PROMPT, Peer
from llama_reference import load_reference
from read_floor import ReadFloor

LONG, VERY_LONG = 4096, 32768  # tokens cached
ROOM = 128  # in the cache, past those
BATCHES = (8, 32)
STEPS = 256  # that `generate` is timed over
DRAFTED = 4
GB = 1e9


class Benchmark:
    """A method to a part. Each yields its figures as it gets them, so that a failure loses none."""

    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.target: str = arguments.target
        self.device = "cpu" if self.target == "cpu" else "cuda"
        shapes = (TINY_2, TINY_3) if arguments.tiny else (LLAMA_2_7B, LLAMA_3_8B)
        self.shape, self.grouped = (replace(shape, layers=arguments.layers or shape.layers) for shape in shapes)
        self.small = TINY_3 if arguments.tiny else LLAMA_3_2_1B
        self.int4 = Recipe(self.shape, weights="int4", context=LONG + ROOM)
        flags = ["--target", self.target, "--tune", arguments.tune, *shlex.split(arguments.compile_flags)]
        self.store = Store(folder, self.device, flags + (["--backends", arguments.backends] * bool(arguments.backends)))
        has_peers = self.device == "cuda" and not arguments.no_peers
        jobs = [job for part, job in PEERS.items() if has_peers and part in arguments.parts]
        self.peers = {job: Peer(job, self.shape, self.store.lock) for job in jobs}

    def launches(self) -> Figures:
        one, two = (self.store.untuned_decode_launches(self.int4, layers, CACHED) for layers in (1, 2))
        yield Figure("a decode layer, with --tune off", two - one, "launches", most=6)

    def decode(self) -> Figures:
        us = yield from self._step(f"int4 decode, {CACHED} cached", self.int4)
        yield from self._beside_peer("int4 decode", us, least=1.8)
        yield from self._beside_floor(us, self.shape.reads(CACHED, INT4_BITS), most=1.25)

    def prefill(self) -> Figures:
        artifact = self._artifact(self.int4)
        us = bench(artifact, "prefill", tokens=PROMPT, rows=1)["median_us"]
        yield Figure(f"int4 prefill of {PROMPT:,} tokens, and the head on the last", us, "us")
        yield from self._beside_peer("f16 prefill", us, least=0.9)

    def generate(self) -> Figures:
        artifact = self._artifact(self.int4)
        bare_us = bench(artifact, "decode", CACHED)["median_us"]
        seconds = partial(self._seconds, braze.load(artifact))

        def step_us(**sampling: Any) -> float:
            prompt = CACHED - STEPS // 2  # so that the mean step has CACHED
            return (seconds(prompt, 1 + STEPS, **sampling) - seconds(prompt, 1, **sampling)) / STEPS * 1e6

        greedy_us = step_us()
        yield Figure("generate, greedy, by the clock", 1e6 / greedy_us, "tokens/s")
        yield Figure("  of the bare graph's rate", 100 * bare_us / greedy_us, "%", least=95)
        yield Figure("  the same, with temperature and top-p", 100 * bare_us / step_us(temperature=0.8, top_p=0.9), "%")
        yield Figure(f"  the first token after a prompt of {PROMPT:,}", 1e6 * seconds(PROMPT, 1), "us")

    def long(self) -> Figures:
        yield from self._step(f"int4 decode, {LONG:,} cached", self.int4, LONG)

    def check(self) -> Figures:
        """The very artifact that is timed, against transformers in f32 on the dequantized weights."""
        model, prompt = braze.load(self._artifact(self.int4)), self._ids(CACHED)
        logits, new = model.logits(prompt), model.generate(prompt, max_new_tokens=32, stop_ids=[])
        reference = load_reference(self.store.checkpoint(self.shape), "int4", torch.float16, self.device)
        want = reference(torch.tensor([prompt + new[:-1]], device=self.device)).logits[0].cpu().numpy()
        errors = np.linalg.norm(logits - want[:CACHED], axis=1) / np.linalg.norm(want[:CACHED], axis=1)
        yield Figure("prefill's logits from transformers', at worst", float(errors.max()), "", most=0.03, is_check=True)
        # Random weights leave near ties, so a token need only be all but the best.
        steps = want[CACHED - 1 :]
        behind = float((steps.max(1) - steps[range(len(new)), new]).max() / steps.std())
        yield Figure("decode's tokens behind transformers' best, at worst", behind, "sigma", most=0.1, is_check=True)

    def memory(self) -> Figures:
        artifact = self._artifact(self.int4)
        report = json.loads(run_braze("inspect", artifact, "--json"))
        predicted = report["memory"]["total_bytes"]
        cache = self.shape.layers * 2 * self.int4.context * self.shape.kv_width * 2
        yield Figure("device memory: the weights", report["weight_bytes"] / GB, "GB")
        yield Figure(f"  the KV cache of {self.int4.context:,} tokens", cache / GB, "GB")
        yield Figure("  inspect's prediction of the whole", predicted / GB, "GB")
        if self.device == "cuda":
            free = [torch.cuda.mem_get_info()[0]]
            flags = ["--ids", ",".join(map(str, self._ids(LONG - STEPS))), "--max-new-tokens", STEPS]
            run_braze("generate", artifact, *flags, watch=lambda _: free.append(torch.cuda.mem_get_info()[0]))
            used = free[0] - min(free)
            yield Figure("  `braze generate` at its peak, CUDA's own context included", used / GB, "GB")
            yield Figure(
                "  beyond the weights and the cache", (used - report["weight_bytes"] - cache) / GB, "GB", most=1
            )

    def compile(self) -> Figures:
        self._artifact(self.int4)  # warms the caches
        sizes = [0]
        seconds = self.store.compile(self.int4, watch=lambda pid: sizes.append(anonymous_bytes(pid)))
        yield Figure("quantizing and compiling, with warm caches", seconds, "s", most=60)
        if max(sizes) == 0:
            raise RuntimeError("host memory can't be measured, since /proc gives no RssAnon here")
        yield Figure("  its peak host memory, beyond mapped files", max(sizes) / GB, "GB", most=8)

    def f16(self) -> Figures:
        us = yield from self._step(f"f16 decode, {CACHED} cached", replace(self.int4, weights="f16"))
        yield from self._beside_peer("f16 decode", us, least=1.2)
        yield from self._beside_floor(us, self.shape.reads(CACHED, 16), most=1.04)

    def llama1b(self) -> Figures:
        recipe = Recipe(self.small, weights="f16", context=CACHED + ROOM)
        us = yield from self._step(f"{self.small.name}, f16 decode, {CACHED} cached", recipe)
        yield from self._beside_floor(us, [sum(self.small.reads(CACHED, 16))], most=1.15)

    def drafts(self) -> Figures:
        """Another random model is a draft that is always wrong."""
        artifact, rows = self._artifact(self.int4), 1 + DRAFTED
        plain_us = bench(artifact, "decode", CACHED)["median_us"]
        us = bench(artifact, "prefill", CACHED, tokens=rows, rows=rows)["median_us"]
        yield Figure(f"verifying {DRAFTED} drafted tokens, of a plain step's time", us / plain_us, "x", most=1.1)
        shape = replace(self.small, name="draft", layers=2, vocabulary=self.shape.vocabulary)
        draft = self._artifact(replace(self.int4, shape=shape))
        plain, drafted = (self._seconds(braze.load(artifact, draft=each), CACHED, STEPS) for each in (None, draft))
        yield Figure("generating with a wrong draft, of the time with none", drafted / plain, "x", most=1.03)

    def batch(self) -> Figures:
        recipe = Recipe(self.shape, weights="int4", context=CACHED + ROOM, sequences=max(BATCHES))
        for batch in BATCHES:
            yield from self._step(f"int4 decode, batch {batch}, {CACHED} cached", recipe, batch=batch)

    def llama3(self) -> Figures:
        recipe = Recipe(self.grouped, weights="int4", context=VERY_LONG + ROOM)
        for cached in (CACHED, VERY_LONG):
            yield from self._step(f"{self.grouped.name}, int4 decode, {cached:,} cached", recipe, cached)

    def _artifact(self, recipe: Recipe) -> Path:
        """Once this returns, nothing else is at work on the GPU."""
        if not self.store.has(recipe):
            self.store.checkpoint(recipe.shape)  # while the peers compile
        for peer in self.peers.values():
            peer.wait_until_idle()
        return self.store.artifact(recipe)

    def _step(self, name: str, recipe: Recipe, cached: int = CACHED, batch: int = 1) -> Generator[Figure, None, float]:
        us: float = bench(self._artifact(recipe), "decode", cached, batch=batch)["median_us"]
        yield Figure(name, us, "us")
        yield Figure("  its rate", batch * 1e6 / us, "tokens/s")
        return us

    def _beside_peer(self, job: str, us: float, least: float) -> Figures:
        if job in self.peers:
            peer_us = self.peers[job].microseconds()
            yield Figure(f"  compiled PyTorch's {job}", peer_us, "us")
            yield Figure("  Braze's speed-up", peer_us / us, "x", least=least)

    def _beside_floor(self, us: float, reads: list[int], most: float) -> Figures:
        if self.device == "cuda":
            floor = ReadFloor(self.target).chain_microseconds(reads)
            yield Figure("  the overlapped read floor" if len(reads) > 1 else "  one read of its bytes", floor, "us")
            yield Figure("  Braze's time, of that", us / floor, "x", most=most)

    def _seconds(self, model: braze.Model, prompt: int, new: int, **sampling: Any) -> float:
        ids = self._ids(prompt)

        def call() -> Any:  # with a new salt, so that the prompt is computed each time
            return model.generate(ids, new, stop_ids=[], cache_salt=str(time.time_ns()), **sampling)

        if len(call()) != new:
            raise RuntimeError(f"generate didn't give the {new} tokens that were asked for")
        return statistics.median(timeit.repeat(call, number=1, repeat=3))

    def _ids(self, count: int) -> list[int]:
        return [int(each) for each in np.random.default_rng(0).integers(self.shape.vocabulary, size=count)]


# In the order in which they run. The first needs no quiet GPU, so it overlaps the peers' compiles.
PARTS = ["launches", "decode", "prefill", "generate", "long", "memory", "compile", "f16", "check", "batch", "llama3"]
PARTS += ["llama1b", "drafts"]
PEERS = {"decode": "int4 decode", "prefill": "f16 prefill", "f16": "f16 decode"}


def run_parts(benchmark: Benchmark, arguments: argparse.Namespace) -> None:
    machine = "the CPU" if benchmark.device == "cpu" else torch.cuda.get_device_name()
    shape = benchmark.shape
    print(f"{shape.name}'s shape, {shape.layers} layers, random weights, on {machine} (torch {torch.__version__})\n")
    print(HEADER, flush=True)
    parts: dict[str, object] = {}
    report = {
        "machine": machine,
        "versions": {"braze": braze.__version__, "torch": str(torch.__version__)},
        "shape": asdict(shape),
        **{name: getattr(arguments, name) for name in ("tune", "backends", "compile_flags")},
        "compiles": benchmark.store.compiles,
        "parts": parts,
    }
    judged, failures = [], []
    for part in (part for part in PARTS if part in arguments.parts):
        figures, error, start = [], None, time.perf_counter()
        try:
            for figure in getattr(benchmark, part)():
                print(figure, flush=True)
                figures.append(figure)
        except (Exception, SystemExit) as failure:
            traceback.print_exc()
            error = str(failure)
        if benchmark.device == "cuda":
            gc.collect()
            torch.cuda.empty_cache()
        judged += [figure.is_met for figure in figures if figure.is_judged]
        if error is not None or any(figure.is_check and not figure.is_met for figure in figures):
            failures.append(part)
        parts[part] = {"figures": [*map(asdict, figures)], "error": error, "seconds": time.perf_counter() - start}
        if arguments.json:  # after each part, so that a run that is cut short leaves what it has
            arguments.json.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
    print(f"\n{sum(judged)} of {len(judged)} targets are met.")
    if failures:
        sys.exit(f"These parts failed: {', '.join(failures)}.")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--layers", type=int, metavar="N", help="fewer layers, for a quick run")
    parser.add_argument(
        "--tiny", action="store_true", help="toy shapes, to try the benchmark itself; runs on a CPU too"
    )
    parser.add_argument("--no-peers", action="store_true", help="leave PyTorch out")
    parser.add_argument("--tune", default="fast", help="as for braze compile")
    parser.add_argument("--backends", help="as for braze compile")
    parser.add_argument("--compile-flags", default="", metavar="FLAGS", help="as in --compile-flags='--overlap off'")
    parser.add_argument("--folder", type=Path, help="keeps the checkpoints and artifacts for the next run")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    parser.set_defaults(target=braze.gpu_target() or "cpu")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    if arguments.target == "cpu" and not arguments.tiny:
        print("No GPU was found, so the language models aren't timed.")
        return
    with tempfile.TemporaryDirectory(prefix="braze-llama-") as scratch:
        benchmark = Benchmark(arguments, arguments.folder or Path(scratch))
        try:
            run_parts(benchmark, arguments)
        finally:
            for peer in benchmark.peers.values():
                peer.close()


if __name__ == "__main__":
    main()
