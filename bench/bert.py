"""Times BERT in Braze beside its peers, in one run: PyTorch on a GPU, and ONNX Runtime where there is none."""

import argparse
import json
import os
import platform
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import onnxruntime
import torch
import torch._inductor.config

import braze
from bert_model import OUTPUT, SIZES, Bert
from contenders import enqueuer, fastest_backend, relative_error, with_backend
from timing import Call, race_cpu_us, race_gpu_us

Inputs = dict[str, torch.Tensor]
Contender = Callable[[Inputs], Call]  # gets ready for these inputs; the call runs the model and returns its output


@dataclass(frozen=True)
class Setting:
    device: str
    dtype: torch.dtype
    size: str
    shapes: list[tuple[int, int]]
    tolerance: float  # of the relative L2 error against eager PyTorch
    race_us: Callable[[list[Call]], list[float]]


GPU = Setting("cuda", torch.float16, "large", [(1, 128), (8, 128), (8, 384), (32, 384)], 1e-2, race_gpu_us)
CPU = Setting("cpu", torch.float32, "small", [(1, 16), (1, 128), (8, 128)], 1e-4, race_cpu_us)


@dataclass(frozen=True)
class Row:
    batch: int
    tokens: int
    error: float
    microseconds: dict[str, float]


def gpu_contenders(bert: Bert, model: braze.Model, with_torch_compile: bool) -> dict[str, Contender]:
    def in_braze(inputs: Inputs) -> Call:
        return enqueuer(model, inputs, OUTPUT, bert.forward(**inputs))

    def eager(inputs: Inputs) -> Call:
        call = partial(bert.forward, **inputs)
        return with_backend(fastest_backend(call), call)

    def compiled(inputs: Inputs) -> Call:
        torch.compiler.reset()
        torch._inductor.config.freezing = True  # weights become constants, so Inductor may merge Q, K and V
        backend = fastest_backend(partial(bert.forward, **inputs))
        return with_backend(backend, partial(torch.compile(bert.forward, dynamic=False, fullgraph=True), **inputs))

    return {"Braze": in_braze, "PyTorch eager": eager} | ({"torch.compile": compiled} if with_torch_compile else {})


def cpu_contenders(source: Path, model: braze.Model) -> dict[str, Contender]:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads spin through Braze's turn
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])

    def in_braze(inputs: Inputs) -> Call:
        feed = {name: tensor.numpy() for name, tensor in inputs.items()}
        return lambda: model.run(feed)[OUTPUT]

    def in_onnxruntime(inputs: Inputs) -> Call:
        feed = {name: tensor.numpy() for name, tensor in inputs.items()}
        return lambda: session.run([OUTPUT], feed)[0]

    return {"Braze": in_braze, "ONNX Runtime": in_onnxruntime}


def measure(bert: Bert, contenders: dict[str, Contender], setting: Setting, batch: int, tokens: int) -> Row:
    inputs = bert.make_inputs(batch, tokens)
    calls = {name: prepare(inputs) for name, prepare in contenders.items()}
    error = relative_error(torch.as_tensor(calls["Braze"]()), bert.forward(**inputs))
    times = setting.race_us(list(calls.values()))
    return Row(batch, tokens, error, dict(zip(calls, times, strict=True)))


def print_header(names: list[str]) -> None:
    columns = ["batch x tokens", *(f"{name} (us)" for name in names), *(f"vs {name}" for name in names[1:]), "error"]
    print("\n| " + " | ".join(columns) + " |\n|" + "".join("-" * (len(column) + 1) + ":|" for column in columns))


def print_row(row: Row) -> None:
    (_, ours), *peers = row.microseconds.items()
    cells = [f"{row.batch} x {row.tokens}".rjust(len("batch x tokens"))]
    cells += [f"{us:.0f}".rjust(len(f"{name} (us)")) for name, us in row.microseconds.items()]
    cells += [f"{us / ours:.2f}x".rjust(len(f"vs {name}")) for name, us in peers]
    print("| " + " | ".join([*cells, f"{row.error:.0e}"]) + " |", flush=True)


def shape(text: str) -> tuple[int, int]:
    batch, tokens = text.split("x")
    return int(batch), int(tokens)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, help="default: large on a GPU, small on the CPU")
    parser.add_argument("--shapes", nargs="+", type=shape, metavar="BATCHxTOKENS")
    parser.add_argument("--f32", action="store_true", help="on a GPU, in place of f16")
    parser.add_argument("--mask", action="store_true", help="the usual export, with a padding mask and padded rows")
    parser.add_argument("--torch-compile", action="store_true", help="race torch.compile too: about 20 s a shape")
    parser.add_argument("--tune", default="fast", help="as for braze compile")
    parser.add_argument("--untold", action="store_true", help="compile without the shapes as --opt-shape")
    parser.add_argument("--backends", type=lambda text: text.split(","), help="as for braze compile")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="keeps the export and the artifact")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    if target := braze.gpu_target():
        if not torch.cuda.is_available():
            sys.exit(f"Braze found a GPU, but PyTorch {torch.__version__} can't use it.")
        setting, machine = GPU, torch.cuda.get_device_name()
        if arguments.f32:
            setting = replace(GPU, dtype=torch.float32, tolerance=CPU.tolerance)
    else:
        if arguments.torch_compile:
            sys.exit("--torch-compile needs a GPU, and none was found.")
        print("No GPU was found, so this times the CPU backend beside ONNX Runtime.")
        setting, machine = CPU, f"{len(os.sched_getaffinity(0))} {platform.machine()} cores"

    size, dtype = arguments.size or setting.size, str(setting.dtype).removeprefix("torch.")
    title = f"BERT-{size}, {dtype}, {'with' if arguments.mask else 'without'} a padding mask"
    versions = {"braze": braze.__version__, "torch": str(torch.__version__), "onnxruntime": onnxruntime.__version__}
    print(f"{title}, on {machine} ({', '.join(map(' '.join, versions.items()))})", flush=True)

    bert = Bert(SIZES[size], setting.device, setting.dtype, arguments.mask)
    source = bert.export(arguments.models)
    start = time.perf_counter()
    shapes = arguments.shapes or setting.shapes
    opt_shapes = [] if arguments.untold else [{"batch": batch, "sequence": tokens} for batch, tokens in shapes]
    model = braze.compile(
        source, target or "cpu", tune=arguments.tune, backends=arguments.backends, opt_shape=opt_shapes
    )
    compile_seconds = time.perf_counter() - start
    artifact = source.with_suffix(".braze")
    model.save(artifact)
    print(f"One artifact for all shapes, compiled in {compile_seconds:.1f} s: {artifact}")

    contenders = gpu_contenders(bert, model, arguments.torch_compile) if target else cpu_contenders(source, model)
    print_header(list(contenders))
    rows = []
    with torch.no_grad():
        for batch, tokens in shapes:
            rows.append(measure(bert, contenders, setting, batch, tokens))
            print_row(rows[-1])

    if arguments.json:
        options = {"tune": arguments.tune, "backends": arguments.backends, "compile_seconds": compile_seconds}
        results = {"model": title, "machine": machine, "versions": versions, **options, "rows": [*map(asdict, rows)]}
        arguments.json.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
    if not all(row.error <= setting.tolerance for row in rows):
        sys.exit(f"Braze's output is more than {setting.tolerance:.0e} from PyTorch's, so its times don't count.")


if __name__ == "__main__":
    main()
