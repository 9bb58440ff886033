"""Times splitting int64 [75, 182] into its 182 columns on a GPU, in Braze and in PyTorch."""

import sys
from functools import partial

import onnx
import torch
from onnx import TensorProto, helper

import braze
from timing import Call, race_cpu_us, race_gpu_us

ROWS, COLUMNS = 75, 182
NAMES = [f"column{i}" for i in range(COLUMNS)]
LAPS = 32  # calls in one CUDA graph, so that starting the graph hardly counts
GOAL_US = 3


def split_model() -> onnx.ModelProto:
    graph = helper.make_graph(
        [helper.make_node("Split", ["x"], NAMES, axis=1, num_outputs=COLUMNS)],
        "split",
        [helper.make_tensor_value_info("x", TensorProto.INT64, [ROWS, COLUMNS])],
        [helper.make_tensor_value_info(name, TensorProto.INT64, [ROWS, 1]) for name in NAMES],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def enqueued(model: braze.Model, x: torch.Tensor) -> Call:
    context = model.context()
    outputs = {name: torch.zeros(ROWS, 1, dtype=x.dtype, device=x.device) for name in NAMES}

    def call() -> list[torch.Tensor]:
        context.enqueue({"x": x}, outputs, stream=torch.cuda.current_stream().cuda_stream)
        return list(outputs.values())

    return call


def copied_one_by_one(x: torch.Tensor) -> list[torch.Tensor]:
    return [column.contiguous() for column in x.split(1, dim=1)]


def in_laps(call: Call) -> Call:
    return lambda: [call() for _ in range(LAPS)]


def to_its_end(call: Call) -> Call:
    return lambda: (call(), torch.cuda.synchronize())


def main() -> None:
    target = braze.gpu_target()
    if not target or not torch.cuda.is_available():
        sys.exit("This needs a GPU that both Braze and PyTorch can use.")
    print(f"int64 [{ROWS}, {COLUMNS}] into columns, on {torch.cuda.get_device_name()} (torch {torch.__version__})")

    x = torch.randint(0, 1 << 40, (ROWS, COLUMNS), device="cuda")
    build = partial(braze.compile, split_model(), target)
    models = {
        "Braze, overlap off": build(overlap=False),
        "Braze": build(),
        "Braze, --fusion vertical, overlap off": build(fusion="vertical", overlap=False),
        "Braze, --fusion vertical": build(fusion="vertical"),
    }
    one_call = partial(torch.split_with_sizes_copy, x, [1] * COLUMNS, 1)
    on_device: dict[str, Call] = {name: enqueued(model, x) for name, model in models.items()}
    on_device |= {"PyTorch, a copy each": partial(copied_one_by_one, x), "PyTorch, split_with_sizes_copy": one_call}
    whole: dict[str, Call] = {
        "Braze, run": lambda: list(models["Braze"].run({"x": x}).values()),
        "PyTorch, a copy each": partial(copied_one_by_one, x),
        "PyTorch, split_with_sizes_copy": one_call,
    }
    for name, call in [*on_device.items(), *whole.items()]:
        if not torch.equal(torch.cat(call(), dim=1), x):
            sys.exit(f"{name} gives the wrong columns.")

    on_device["One trivial kernel"] = partial(torch.neg, x)
    times = [us / LAPS for us in race_gpu_us([*map(in_laps, on_device.values())])]
    print(f"\n| {'In a CUDA graph':38} | launches | device (us) |\n|{'-' * 40}|---------:|------------:|")
    launches = {name: len(model.inspect()["buckets"][0]["launches"]) for name, model in models.items()}
    for name, us in zip(on_device, times, strict=True):
        print(f"| {name:38} | {launches.get(name, ''):8} | {us:11.2f} |")

    print(f"\n| {'A whole call from Python':38} | clock (us) |\n|{'-' * 40}|-----------:|")
    for name, us in zip(whole, race_cpu_us([*map(to_its_end, whole.values())]), strict=True):
        print(f"| {name:38} | {us:10.0f} |")
    if times[0] > GOAL_US:
        sys.exit(f"With overlap off, Braze took more than {GOAL_US} microseconds.")


if __name__ == "__main__":
    main()
