"""Times Braze's RMSNorm on a GPU beside Inductor's, CUTLASS's and a plain copy, with overlapped launches off."""

import argparse
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import onnx
import torch
from onnx import TensorProto, helper

import braze
from timing import COLD_BYTES, race_gpu_us

SHAPES = [(1, 4096), (32, 4096), (4096, 4096), (16384, 8192), (65536, 128)]
TYPES = {
    "f16": (torch.float16, TensorProto.FLOAT16),
    "bf16": (torch.bfloat16, TensorProto.BFLOAT16),
    "f32": (torch.float32, TensorProto.FLOAT),
}
EPSILON = 1e-6

Norm = Callable[[torch.Tensor], torch.Tensor]


def rms_norm_model(dtype: str, rows: int, width: int) -> onnx.ModelProto:
    def port(name: str, shape: list[int]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TYPES[dtype][1], shape)

    node = helper.make_node("RMSNormalization", ["x", "gain"], ["y"], epsilon=EPSILON)
    graph = helper.make_graph(
        [node], "norm", [port("x", [rows, width]), port("gain", [width])], [port("y", [rows, width])]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])


def compile_with(backend: str, case: tuple[str, int, int]) -> braze.Model:
    model = braze.compile(rms_norm_model(*case), braze.gpu_target() or "auto", backends=[backend], overlap=False)
    if (used := model.inspect()["buckets"][0]["launches"][0]["backend"]) != backend:
        sys.exit(f"{case} was to run in {backend}, but runs in {used}.")
    return model


def in_braze(model: braze.Model, gain: torch.Tensor) -> Norm:
    context = model.context()

    def norm(x: torch.Tensor) -> torch.Tensor:
        y = torch.empty_like(x)
        context.enqueue({"x": x, "gain": gain}, {"y": y}, stream=torch.cuda.current_stream().cuda_stream)
        return y

    return norm


def apply_to_each(norm: Norm, inputs: list[torch.Tensor]) -> None:
    for x in inputs:
        norm(x)


def cold_inputs(rows: int, width: int, dtype: torch.dtype) -> list[torch.Tensor]:
    """Enough that a large one has left L2 before its next turn, and that a graph's start counts for little."""
    copies = max(2, min(64, int(COLD_BYTES // (rows * width * dtype.itemsize)) + 1))
    return [torch.randn(rows, width, device="cuda", dtype=dtype) for _ in range(copies)] * (1 + 8 // copies)


def measure(case: tuple[str, int, int], cutlass: braze.Model) -> list[float]:
    name, rows, width = case
    dtype = TYPES[name][0]
    inputs = cold_inputs(rows, width, dtype)
    gain = torch.randn(width, device="cuda", dtype=dtype)
    torch.compiler.reset()
    inductor = torch.compile(torch.nn.functional.rms_norm, dynamic=False, mode="max-autotune-no-cudagraphs")
    norms: list[Norm] = [
        in_braze(compile_with("native", case), gain),
        lambda x: inductor(x, (width,), gain, EPSILON),
        in_braze(cutlass, gain),
    ]
    want = torch.nn.functional.rms_norm(inputs[0].double(), (width,), gain.double(), EPSILON)
    for norm in norms:
        if not (norm(inputs[0]) - want).norm() <= 2 * torch.finfo(dtype).eps * want.norm():
            sys.exit(f"A contender's result for {case} is wrong, so the times don't count.")
    times = race_gpu_us([partial(apply_to_each, norm, inputs) for norm in [*norms, torch.neg]], budget_ms=60)
    return [us / len(inputs) for us in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", metavar="TYPE:ROWSxWIDTH", help="only these, such as f16:32x4096")
    arguments = parser.parse_args()
    cases = [(name, *shape) for name in TYPES for shape in SHAPES]
    cases = [case for case in cases if not arguments.cases or "{}:{}x{}".format(*case) in arguments.cases]
    if braze.gpu_target() is None:
        print("No GPU was found, so the norms aren't timed.")
        return
    with ThreadPoolExecutor() as pool:  # one build for each type serves all its shapes
        list(pool.map(partial(compile_with, "cutlass"), [(name, *SHAPES[0]) for name in {case[0] for case in cases}]))
    print(f"RMSNorm in microseconds, on {torch.cuda.get_device_name()} (torch {torch.__version__})\n")
    print("| type | rows x width | Braze | Inductor | CUTLASS | a copy |\n|---|---:|---:|---:|---:|---:|")
    with torch.no_grad():
        for case in cases:
            times = " | ".join(f"{us:.2f}" for us in measure(case, compile_with("cutlass", case)))
            print(f"| {case[0]} | {case[1]} x {case[2]} | {times} |", flush=True)


if __name__ == "__main__":
    main()
