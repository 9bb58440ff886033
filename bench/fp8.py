"""Times FP8 matmuls at Llama's shapes beside torch._scaled_mm, with a scale for each row and for each channel."""

import argparse
import math
import tempfile
from functools import partial
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper

import braze
from contenders import relative_error
from figures import Figure, Figures, print_table
from random_models import DEVICE, TARGET, machine
from timing import COLD_BYTES, race_gpu_us

# N and K, with Q, K and V as one weight, and gate and up.
SHAPES = {
    "8b": [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)],
    "70b": [(10240, 8192), (8192, 8192), (57344, 8192), (8192, 28672)],
}
ROWS = [1, 16, 128, 512, 2048, 8192]
MANY_ROWS = 512
E4M3 = torch.float8_e4m3fn


def rounded(x: torch.Tensor, scale_type: torch.dtype = torch.float32) -> tuple[torch.Tensor, torch.Tensor]:
    """The codes, and each row's scale."""
    scales = (x.float().abs().amax(1, keepdim=True) / 448).to(scale_type).float()
    return (x.float() / scales).clamp(-448, 448).to(E4M3), scales


def save_layers(weights: list[torch.Tensor], path: Path) -> None:
    """Each has an input of its own, or the compiler would merge them."""
    (channels, depth), layers, bf16 = weights[0].shape, range(len(weights)), TensorProto.BFLOAT16
    stored = [weight.view(torch.uint8).cpu().numpy().tobytes() for weight in weights]
    graph = helper.make_graph(
        [helper.make_node("Gemm", [f"x{i}", f"w{i}"], [f"y{i}"], transB=1) for i in layers],
        "layers",
        [helper.make_tensor_value_info(f"x{i}", bf16, ["rows", depth]) for i in layers],
        [helper.make_tensor_value_info(f"y{i}", bf16, ["rows", channels]) for i in layers],
        [helper.make_tensor(f"w{i}", bf16, [channels, depth], stored[i], raw=True) for i in layers],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)


def race(model: braze.Model, weights: list[tuple[torch.Tensor, torch.Tensor]], rows: int) -> Figures:
    """The peer is given rounded rows, so the share that a profile gives to Braze's rounding is taken off."""
    channels, depth = weights[0][0].shape
    x = torch.randn(rows, depth, dtype=torch.bfloat16, device=DEVICE)
    inputs = {f"x{i}": x for i in range(len(weights))}
    outputs = {f"y{i}": x.new_empty(rows, channels) for i in range(len(weights))}
    context, (codes, scales) = model.context(), rounded(x)

    def ours() -> None:
        context.enqueue(inputs, outputs, torch.cuda.current_stream().cuda_stream)

    def theirs(is_fast: bool) -> list[torch.Tensor]:
        return [
            torch._scaled_mm(codes, w.T, scales, s.T, out_dtype=x.dtype, use_fast_accum=is_fast) for w, s in weights
        ]

    us, *peer_us = race_gpu_us([ours, partial(theirs, True), partial(theirs, False)], budget_ms=20)
    launches = model.profile(inputs)["launches"]
    times = [sum(each["time_us"] for each in launches if ("matmul" in each["name"]) == kind) for kind in (True, False)]
    us *= times[0] / sum(times)
    yield Figure(f"{channels} x {depth}, {rows:,} rows", us / len(weights), "us")
    yield Figure("  Braze's speed-up", min(peer_us) / us, "x", least=0.97 if rows >= MANY_ROWS else 1)
    error = relative_error(outputs["y0"], theirs(False)[0])
    yield Figure("  its result from that with f32's sums", error, "", most=0.03, is_check=True)


def measure(channels: int, depth: int, path: Path, arguments: argparse.Namespace) -> Figures:
    count = math.ceil(COLD_BYTES / (channels * depth))
    weights = [torch.randn(channels, depth, dtype=torch.bfloat16, device=DEVICE) / 64 for _ in range(count)]
    save_layers(weights, path)
    model = braze.compile(
        path,
        TARGET,
        quantize="fp8",
        tune=arguments.tune,
        backends=arguments.backends,
        overlap=False,
        dims={"rows": (1, max(arguments.rows))},
        opt_shape=[{"rows": rows} for rows in arguments.rows],
    )
    for rows in arguments.rows:
        yield from race(model, [rounded(weight, weight.dtype) for weight in weights], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rows", nargs="+", type=int, default=ROWS)
    parser.add_argument("--tune", default="fast", help="as for braze compile")
    parser.add_argument("--backends", help="as for braze compile")
    arguments = parser.parse_args()
    if DEVICE == "cpu":
        print("No GPU was found, so FP8 isn't timed.")
        return
    with tempfile.TemporaryDirectory() as folder:
        shapes = (shape for name in arguments.shapes for shape in SHAPES[name])
        figures = (each for shape in shapes for each in measure(*shape, Path(folder, "layers.onnx"), arguments))
        print_table(f"E4M3 x E4M3 to bf16, on {machine()}", figures)


if __name__ == "__main__":
    main()
