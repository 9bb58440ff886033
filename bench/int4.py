"""Times f16 x int4 matmuls at Llama's shapes beside cuBLAS in f16, PyTorch's int4 kernel and the read floor."""

import argparse
import json
import math
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import onnx
import torch

import braze
from int4_layers import GROUP, Layers
from int4_plot import draw
from read_floor import ReadFloor
from timing import race_gpu_us

Shape = tuple[int, int]  # N, K
Contender = Callable[[], list[torch.Tensor]]  # runs every layer once, and returns their results

LLAMA_70B = [(1024, 8192), (8192, 8192), (8192, 28672), (28672, 8192)]
LLAMA_7B = [(4096, 4096), (12288, 4096), (22016, 4096), (4096, 11008)]  # with Q, K and V as one, and gate and up
ROWS_7B = [1, 16, 128, 1024]
# The least speed-up over cuBLAS, by rows, for each of Llama-70B's shapes.
TARGETS = {
    1: (1.4, 2.6, 3.0, 3.0),
    16: (1.4, 2.6, 3.0, 3.0),
    32: (1.2, 2.0, 2.4, 2.4),
    64: (1.0, 1.5, 1.7, 1.7),
    128: (0.9, 1.05, 1.2, 1.2),
    1024: (0.85, 0.9, 0.92, 0.92),
    **dict.fromkeys([4096, 8192, 16384], (0.93, 0.97, 0.97, 0.97)),
}
# Sizes that aren't tuned for, and the next that is. They may take CLIFF times as long as that.
BETWEEN = {3: 16, 17: 32, 100: 128, 777: 1024}
CLIFF = 1.1
MOST_BITS = 4.3

BRAZE, OVERLAPPED, CUBLAS, PYTORCH, HUMMING = "Braze", "overlap on", "cuBLAS f16", "PyTorch int4", "Humming"
TOLERANCE = {BRAZE: 2e-3, OVERLAPPED: 2e-3, PYTORCH: 2e-2}  # of any row's relative L2 error; PyTorch's is in bf16
TOLERANCE[HUMMING] = 0.2  # it rounds the weights again, to scales of its own
FEW_ROWS = 128  # past this, PyTorch's kernel is far behind, and a matmul is long beside the start of a graph
LAUNCHES = 32  # at least, in a graph of few rows


@dataclass
class Case:
    rows: int
    microseconds: dict[str, float]
    errors: dict[str, float]
    kernel: str
    target: str = ""
    is_met: bool = True

    @property
    def speed_up(self) -> float:
        return self.microseconds[CUBLAS] / self.microseconds[BRAZE]


@dataclass
class Result:
    channels: int
    depth: int
    compile_seconds: float
    bits: dict[str, float]  # for each weight, with the kernels and all else counted in
    floor_us: dict[str, float]
    buckets: list[dict[str, Any]]
    cases: list[Case] = field(default_factory=list)


def compile_both(layers: Layers, rows: list[int], arguments: argparse.Namespace) -> dict[str, braze.Model]:
    """With overlapped launches and without. The second finds the first's timings, so they have the same kernels."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as source:
        onnx.save(layers.as_onnx(), source.name)
        options = {
            "target": braze.gpu_target(),
            "tune": arguments.tune,
            "backends": arguments.backends,
            "dims": {"rows": (min(rows[0], rows[-1] - 1), rows[-1])},  # never pinned
            "opt_shape": [{"rows": m} for m in rows if m not in BETWEEN and not arguments.untold],
        }
        return {name: braze.compile(source.name, **options, overlap=name == OVERLAPPED) for name in (BRAZE, OVERLAPPED)}


def bits_of(models: dict[str, braze.Model], weights: int) -> dict[str, float]:
    models[OVERLAPPED].context()  # pays for what a process loads only once
    free, _ = torch.cuda.mem_get_info()
    models[BRAZE].context()
    device_bytes = free - torch.cuda.mem_get_info()[0]
    artifact_bytes = (models[BRAZE].compile_report or {})["artifact_bytes"]
    return {"in the artifact": 8 * artifact_bytes / weights, "on the device": 8 * device_bytes / weights}


def buckets_of(model: braze.Model) -> list[dict[str, Any]]:
    """The layers are alike, so the first one's race stands for all."""
    return [
        {key: bucket[key] for key in ("max_rows", "typical", "arena_bytes")}
        | {"rivals": next(launch["rivals"] for launch in bucket["launches"] if launch["rivals"])}
        for bucket in model.inspect()["buckets"]
    ]


def humming_layer(weight: torch.Tensor) -> Any:
    from humming.layer import HummingLayer

    settings = {"dtype": "uint4", "group_size": GROUP}
    layer = HummingLayer(*weight.shape, weight_config=settings, torch_dtype=weight.dtype).cuda()
    layer.load_from_unquantized(weight)
    layer.transform()
    return layer


def humming_tuning(layer: Any, rows: int) -> Any:
    """Its own choice for these rows. Left to itself, it first builds its choices for all rows, which takes minutes."""
    from humming.tune import get_heuristics_config

    return get_heuristics_config(layer.humming_config, shape_m=rows)


class Race:
    """The contenders for one shape of weight. Braze and cuBLAS read and write the very same activations."""

    def __init__(self, layers: Layers, models: dict[str, braze.Model], has_humming: bool) -> None:
        self._layers, self._models = layers, models
        self._dense, self._packed = layers.dequantized(), layers.for_pytorch()
        self._humming = [*map(humming_layer, self._dense)] if has_humming else []

    def run(self, rows: int) -> tuple[dict[str, float], dict[str, float]]:
        """Each one's microseconds for a layer, and its error against cuBLAS."""
        layers = self._layers
        x = torch.randn(rows, layers.depth, dtype=torch.float16, device="cuda")
        ys = [x.new_empty(rows, layers.channels) for _ in range(layers.count)]
        contenders = self._contenders(x, ys)
        errors = {}
        for name in contenders.keys() & TOLERANCE.keys():
            for y in ys:
                y.fill_(math.nan)
            errors[name] = self._error(x, contenders[name]())
        laps = laps_for(layers.count, rows)
        times = race_gpu_us([in_laps(contender, laps) for contender in contenders.values()], budget_ms=60)
        return {name: us / (laps * layers.count) for name, us in zip(contenders, times, strict=True)}, errors

    def _contenders(self, x: torch.Tensor, ys: list[torch.Tensor]) -> dict[str, Contender]:
        inputs, outputs = {f"x{i}": x for i in range(len(ys))}, {f"y{i}": y for i, y in enumerate(ys)}

        def in_braze(context: braze.Context) -> Contender:
            def call() -> list[torch.Tensor]:
                context.enqueue(inputs, outputs, stream=torch.cuda.current_stream().cuda_stream)
                return ys

            return call

        contenders = {name: in_braze(model.context()) for name, model in self._models.items()}
        contenders[CUBLAS] = lambda: [torch.mm(x, w.T, out=y) for w, y in zip(self._dense, ys, strict=True)]
        if len(x) <= FEW_ROWS:
            bf16 = x.bfloat16()
            contenders[PYTORCH] = lambda: [torch._weight_int4pack_mm(bf16, w, GROUP, s) for w, s in self._packed]
        if self._humming:
            pairs, tuning = [*zip(self._humming, ys, strict=True)], humming_tuning(self._humming[0], len(x))
            contenders[HUMMING] = lambda: [layer(x, y, tuning_config=tuning) for layer, y in pairs]
        return contenders

    def _error(self, x: torch.Tensor, results: list[torch.Tensor]) -> float:
        worst = []
        for got, weight in zip(results, self._dense, strict=True):
            want = (x @ weight.T).float()
            worst.append(((got - want).norm(dim=1) / want.norm(dim=1)).max())
        return float(torch.stack(worst).max())  # which keeps a NaN


def laps_for(layers: int, rows: int) -> int:
    return math.ceil(LAUNCHES / layers) if rows <= FEW_ROWS else 1


def in_laps(contender: Contender, laps: int) -> Callable[[], object]:
    return lambda: [contender() for _ in range(laps)]


def measure(shape: Shape, floor: ReadFloor, arguments: argparse.Namespace) -> Result:
    rows = sorted(set(arguments.rows or ([*TARGETS, *BETWEEN] if shape in LLAMA_70B else ROWS_7B)))
    layers = Layers(*shape)
    start = time.perf_counter()
    models = compile_both(layers, rows, arguments)
    seconds = time.perf_counter() - start
    bits = bits_of(models, layers.count * math.prod(shape))
    laps = laps_for(layers.count, 1)
    floor_us = {name: floor.microseconds(layers.bytes_each, layers.count, laps, name == OVERLAPPED) for name in models}
    result = Result(*shape, seconds, bits, floor_us, buckets_of(models[BRAZE]))
    race = Race(layers, models, arguments.humming)
    for m in rows:
        bucket = next(each for each in result.buckets if m <= (each["max_rows"] or m))
        result.cases.append(Case(m, *race.run(m), kernel="{name} [{backend}]".format(**bucket["rivals"][0])))
    if shape in LLAMA_70B:
        judge(result.cases, LLAMA_70B.index(shape))
    return result


def judge(cases: list[Case], column: int) -> None:
    times = {case.rows: case.microseconds[BRAZE] for case in cases}
    for case in cases:
        if case.rows in TARGETS:
            least = TARGETS[case.rows][column]
            case.target, case.is_met = f"{least:.2f}x", case.speed_up >= least
        elif (larger := BETWEEN.get(case.rows)) in times:
            most = CLIFF * times[larger]
            case.target, case.is_met = f"{most:.1f} us", times[case.rows] <= most


def print_result(result: Result) -> None:
    bits = " and ".join(f"{count:.2f} {where}" for where, count in result.bits.items())
    print(f"\nN {result.channels}, K {result.depth}. Compiled in {result.compile_seconds:.0f} s. Bits a weight: {bits}")
    floor = f"Read floor: {result.floor_us[BRAZE]:.1f}, and {result.floor_us[OVERLAPPED]:.1f} with overlap on"
    if (first := result.cases[0]).rows == 1:
        floor += f". At one row Braze reaches {result.floor_us[BRAZE] / first.microseconds[BRAZE]:.0%} of it"
    widths = {"M": 5, BRAZE: 7, OVERLAPPED: 10, CUBLAS: 10, PYTORCH: 12, HUMMING: 7, "speed-up": 8, "target": 15}

    def print_row(*cells: str) -> None:
        print("| " + " | ".join([*map(str.rjust, cells, widths.values()), cells[-1]]) + " |", flush=True)

    print(floor + "\n")
    print_row(*widths, "kernel")
    print("|" + "".join("-" * (width + 1) + ":|" for width in widths.values()) + "---|")
    for case in result.cases:
        us = case.microseconds
        times = [f"{us[name]:.1f}" if name in us else "" for name in (BRAZE, OVERLAPPED, CUBLAS, PYTORCH, HUMMING)]
        verdict = case.target and f"{case.target} {'met' if case.is_met else 'MISSED'}"
        print_row(str(case.rows), *times, f"{case.speed_up:.2f}x", verdict, case.kernel)


def print_rivals(result: Result) -> None:
    for bucket in result.buckets:
        print(f"\n  the tuner's times at {bucket['typical']['rows']} rows")
        for rival in bucket["rivals"]:
            us = "" if rival["microseconds"] is None else f"{rival['microseconds']:.2f}"
            print("  {:>10} {outcome:9} {name} [{backend}] {note}".format(us, **rival).rstrip())


def conclude(results: list[Result]) -> None:
    judged = [case.is_met for result in results for case in result.cases if case.target]
    print(f"\n{sum(judged)} of {len(judged)} targets for speed are met.")
    failures = []
    for result in results:
        where = f"At N {result.channels}, K {result.depth}"
        if max(result.bits.values()) > MOST_BITS:
            failures.append(f"{where}, a weight takes more than {MOST_BITS} bits.")
        for case in result.cases:
            failures += [
                f"{where}, M {case.rows}, '{name}' is {error:.1e} from cuBLAS's result, so its time doesn't count."
                for name, error in case.errors.items()
                if not error <= TOLERANCE[name]
            ]
    if failures:
        sys.exit("\n".join(failures))


def parse_shapes(text: str) -> list[Shape]:
    if named := {"70b": LLAMA_70B, "7b": LLAMA_7B}.get(text):
        return named
    channels, depth = map(int, text.split("x"))
    if min(channels, depth) < GROUP or channels % GROUP or depth % GROUP:
        raise argparse.ArgumentTypeError(f"N and K must be multiples of {GROUP}")
    return [(channels, depth)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", type=parse_shapes, default=[LLAMA_70B, LLAMA_7B], metavar="70b|7b|NxK")
    parser.add_argument("--rows", nargs="+", type=int, metavar="M")
    parser.add_argument("--tune", default="fast", help="as for braze compile")
    parser.add_argument("--untold", action="store_true", help="compile without the rows as --opt-shape")
    parser.add_argument("--backends", help="as for braze compile")
    parser.add_argument("--humming", action="store_true", help="time Humming too: pip install humming-kernels")
    parser.add_argument("--rivals", action="store_true", help="list each bucket's candidates, with the tuner's times")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the speed-ups of the first four shapes")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    if (target := braze.gpu_target()) is None:
        print("No GPU was found, so the int4 matmuls aren't timed.")
        return
    machine, versions = torch.cuda.get_device_name(), {"braze": braze.__version__, "torch": str(torch.__version__)}
    print(f"f16 x int4 in groups of {GROUP}, in microseconds, on {machine} (torch {torch.__version__})", flush=True)
    report = {"machine": machine, "versions": versions, "tune": arguments.tune, "backends": arguments.backends}
    torch.manual_seed(0)
    floor, results = ReadFloor(target), []
    for shape in (shape for shapes in arguments.shapes for shape in shapes):
        results.append(measure(shape, floor, arguments))
        print_result(results[-1])
        if arguments.rivals:
            print_rivals(results[-1])
        report["shapes"] = [*map(asdict, results)]
        if arguments.json:  # after each shape, so that a run that is cut short leaves what it has
            arguments.json.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
    conclude(results)
    if arguments.plot:
        arguments.plot.write_text(draw(report), encoding="utf-8")


if __name__ == "__main__":
    main()
