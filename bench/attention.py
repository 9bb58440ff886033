"""Times attention on a GPU: dense beside cuDNN and FlashAttention, pages beside dense, and decoding beside a read."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from onnx import TensorProto, helper
from torch.nn.functional import scaled_dot_product_attention

import braze
from contenders import enqueuer, fastest_backend, name_of, relative_error, with_backend
from read_floor import ReadFloor
from timing import race_gpu_us

KERNELS = Path(__file__).resolve().parents[1] / "build/bench/attention_kernels"
WIDTH = 2048  # of all the heads
LEAST_TOKENS = 8192  # of a batch
TOLERANCES = {False: 2e-3, True: 5e-6}  # by is_f32

Row = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """As attention_kernels.cpp reads it."""

    form: str
    heads: int
    key_heads: int
    size: int
    rows: tuple[int, ...]
    keys: tuple[int, ...]
    is_causal: bool = True
    is_f32: bool = False
    is_fp8: bool = False  # the cache

    @property
    def shape(self) -> list[int]:
        return [len(self.rows), self.heads, self.rows[0], self.size]

    def __str__(self) -> str:
        return " x ".join(map(str, self.shape)) + ", causal" * self.is_causal + ", f32" * self.is_f32


def square(form: str, size: int, tokens: int, is_causal: bool, is_f32: bool = False) -> Case:
    lengths = (tokens,) * max(1, LEAST_TOKENS // tokens)
    return Case(form, WIDTH // size, WIDTH // size, size, lengths, lengths, is_causal, is_f32)


def compile_dense(case: Case, target: str, tune: str) -> braze.Model:
    dtype = TensorProto.FLOAT if case.is_f32 else TensorProto.FLOAT16
    *inputs, output = (helper.make_tensor_value_info(name, dtype, case.shape) for name in "qkvy")
    node = helper.make_node("Attention", [*"qkv"], ["y"], is_causal=int(case.is_causal))
    graph = helper.make_graph([node], "attention", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])
    return braze.compile(model, target, tune=tune, overlap=False)


def race_dense(case: Case, model: braze.Model) -> Row:
    dtype = torch.float32 if case.is_f32 else torch.float16
    q, k, v = (torch.randn(case.shape, device="cuda", dtype=dtype) for _ in range(3))
    ours = enqueuer(model, {"q": q, "k": k, "v": v}, "y", q)
    theirs = partial(scaled_dot_product_attention, q, k, v, is_causal=case.is_causal)
    if not (error := relative_error(ours(), theirs())) <= TOLERANCES[case.is_f32]:
        sys.exit(f"At {case}, the output is {error:.1e} from PyTorch's.")
    backend = fastest_backend(theirs)
    braze_us, peer_us = race_gpu_us([ours, with_backend(backend, theirs)], budget_ms=20)
    (launch,) = model.inspect()["buckets"][0]["launches"]
    kernel = launch["rivals"][0]["name"]
    print(f"| {case} | {braze_us:.1f} | {peer_us:.1f} | {peer_us / braze_us:.2f}x | {name_of(backend)} | {kernel} |")
    return {"case": str(case), "braze": braze_us, "peer": peer_us, "candidates": launch["rivals"]}


def dense(cases: list[Case], target: str, tune: str) -> list[Row]:
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(4) as compilers:
        os.environ["BRAZE_TUNING_LOCK"] = lock.name
        models = list(compilers.map(partial(compile_dense, target=target, tune=tune), cases))
        del os.environ["BRAZE_TUNING_LOCK"]
    print("\n| batch x heads x tokens x size | Braze | PyTorch | speed-up | its backend | our kernel |")
    print("|---|---:|---:|---:|---|---|")
    rows = list(map(race_dense, cases, models))
    speed_ups = [row["peer"] / row["braze"] for row in rows]
    print(f"\nGeometric mean {statistics.geometric_mean(speed_ups):.2f}x, least {min(speed_ups):.2f}x")
    return rows


def candidates_of(cases: list[Case]) -> list[list[Row]]:
    """Each case's, fastest first."""
    text = json.dumps([asdict(case) for case in cases])
    lines = subprocess.run([KERNELS], input=text, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return [sorted(json.loads(line), key=lambda candidate: candidate["microseconds"]) for line in lines]


def pages(sizes: list[int], lengths: list[int]) -> list[Row]:
    cases = [square(form, size, n, True) for size in sizes for n in lengths if n >= 2048 for form in ("dense", "paged")]
    results = candidates_of(cases)
    print("\n| batch x heads x tokens x size | dense | paged | cost |\n|---|---:|---:|---:|")
    for case, in_one, in_pages in zip(cases[::2], results[::2], results[1::2], strict=True):
        dense_us, paged_us = in_one[0]["microseconds"], in_pages[0]["microseconds"]
        print(f"| {case} | {dense_us:.1f} | {paged_us:.1f} | {paged_us / dense_us - 1:+.1%} |")
    return [{"case": f"{case.form} {case}", "candidates": each} for case, each in zip(cases, results, strict=True)]


def decode(target: str) -> list[Row]:
    dice = random.Random(0)
    cases = [
        Case("paged", heads, key_heads, size, (1,) * batch, tuple(dice.randint(100, 8000) for _ in range(batch)))
        for heads, key_heads, size in [(32, 8, 128), (32, 8, 64), (16, 8, 256)]
        for batch in (32, 64, 128, 256)
    ]
    cases += [replace(case, is_fp8=True) for case in cases[:4]]
    floor, rows = ReadFloor(target), []
    print("\n| batch | heads | Braze | read floor | share | our kernel |\n|---:|---|---:|---:|---:|---|")
    for case, candidates in zip(cases, candidates_of(cases), strict=True):
        key_bytes = case.key_heads * case.size * (2 if case.is_fp8 else 4)
        floor_us = floor.microseconds(sum(case.keys) * key_bytes, 1, 2, overlap=True)
        braze_us, kernel = candidates[0]["microseconds"], candidates[0]["name"].partition(", and")[0]
        name = f"{len(case.rows)} | {case.heads} on {case.key_heads}, of {case.size}" + ", FP8" * case.is_fp8
        print(f"| {name} | {braze_us:.1f} | {floor_us:.1f} | {floor_us / braze_us:.0%} | {kernel} |")
        rows.append({"case": name, "floor": floor_us, "candidates": candidates})
    return rows


def main() -> None:
    parts = ["dense", "f32", "pages", "decode"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sizes", nargs="+", type=int, default=[64, 128, 256], help="of a head")
    parser.add_argument("--tokens", nargs="+", type=int, default=[128, 512, 2048, 8192, 16384])
    parser.add_argument("--tune", default="fast", help="as `braze compile` takes it, for the dense and f32 parts")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results, with every candidate's, here")
    arguments = parser.parse_args()
    target = braze.gpu_target() or sys.exit("This benchmark needs a GPU.")
    grid = [(size, n, causal) for size in arguments.sizes for n in arguments.tokens for causal in (False, True)]
    race = partial(dense, target=target, tune=arguments.tune)
    runs = {
        "dense": lambda: race([square("dense", *each) for each in grid]),
        "f32": lambda: race([square("dense", *each, is_f32=True) for each in grid if each[1] in (128, 2048)]),
        "pages": lambda: pages(arguments.sizes, arguments.tokens),
        "decode": lambda: decode(target),
    }
    print(f"Microseconds, on {torch.cuda.get_device_name()}")
    results = {}
    for part in arguments.parts:
        results[part] = runs[part]()
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
