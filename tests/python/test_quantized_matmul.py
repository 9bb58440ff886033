"""Matmuls with quantized weights: every candidate kernel against float64, element by element."""

import re
import struct
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
import torch
from onnx import TensorProto

import braze
from activations import gelu_tanh, silu
from bounded import Bounded
from candidates import Candidates
from onnx_sketch import Sketch
from oracle import run_onnxruntime
from plans import candidates_in, launches, plan_in, winners_in
from quantized import Format, QuantizedWeight

F16, BF16, F32 = np.float16, ml_dtypes.bfloat16, np.float32
EPSILON = 1e-5
RUNS = 3
GUARD_ROWS = 8  # after the output, to catch a tile that overhangs it

# Each step after the product y: in the model, and in float64. `more` has the other operands.
STEPS = {
    "bias": (lambda s, y, more: s.step("Add", y, more["bias"]), lambda y, more: y + more["bias"]),
    "add": (lambda s, y, more: s.step("Add", more["r"], y), lambda y, more: y + more["r"]),
    "multiply": (lambda s, y, more: s.step("Mul", y, more["r"]), lambda y, more: y * more["r"]),
    "relu": (lambda s, y, more: s.step("Relu", y), lambda y, more: y.activated(lambda x: np.maximum(x, 0))),
    "gelu": (lambda s, y, more: s.step("Gelu", y, approximate="tanh"), lambda y, more: y.activated(gelu_tanh)),
    "gate": (
        lambda s, y, more: s.step("Mul", s.step("Mul", y, s.step("Sigmoid", y)), more["sibling"]),
        lambda y, more: y.activated(silu) * more["sibling"],
    ),
    "cast": (lambda s, y, more: s.step("Cast", y, to=TensorProto.FLOAT), lambda y, more: y.cast(F32)),
}


@dataclass(frozen=True)
class Case:
    form: Format | str | None  # None is a dense weight, and "fp8" one that --quantize rounds, with the rows
    dtype: type
    rows: tuple[int, ...]  # close together, since each bucket costs the builds of all its candidates
    channels: int
    depth: int
    steps: str = ""  # "norm" comes before the product, and the rest after it
    on_hopper: tuple[str, ...] = ()  # kernels that must be among the candidates there

    def __str__(self):
        sizes = f"m{self.rows[-1]}-n{self.channels}-k{self.depth}"
        return "-".join([str(self.form or "dense"), np.dtype(self.dtype).name, sizes, *self.steps.split()])


FEW, FEW_BY_TMA = ("streaming_matmul",), ("streaming_matmul.*TMA",)
MANY = ("wgmma_packed_matmul", "mma_packed_matmul")
WIDE, WIDE_AND_SPLIT = (r"wgmma_packed_matmul 256x\d+$",), (r"wgmma_packed_matmul 128x\d+, K over",)

# The GPU's kernels differ by rows, so each kind of format and of step comes with few rows and with more.
SMALL = [
    Case(Format(4, 32, "fractional"), BF16, (5, 7), 72, 200, "norm gate", FEW),
    Case(Format(8, 64, "whole"), F16, (1,), 50, 328, "multiply cast", FEW),
    Case(Format(4, 16, "whole", act_order=True), F16, (2, 4), 33, 144, "gelu"),
    Case(Format(4, None), BF16, (9, 16), 264, 192, "bias relu"),
    Case(Format(4, 64, "fractional"), F16, (33, 64), 136, 392, "norm gate", MANY),
    Case(Format(8, 32, "fractional"), BF16, (65, 100), 75, 264, "bias gelu cast", MANY),
    Case(Format(8, None, "whole"), F16, (129, 256), 130, 136, "multiply"),
    Case(Format(4, 128, "whole", act_order=True), BF16, (257, 333), 272, 384, "bias add", MANY),
    Case(Format(4, 32, "whole"), F16, (0, 1), 37, 101, "bias", ("streaming_matmul.* on staged",)),
    Case(Format(4, 64, "fractional"), F32, (9, 16), 21, 150, "bias add", ("wgmma_f32_matmul.* on staged",)),
]
IN_F32 = [
    Case(None, F32, (1, 5), 200, 1096, "norm gate", ("wgmma_f32_matmul 8x64, 2 teams", "wgmma_f32_matmul.*K over")),
    Case(None, F32, (65, 100, 223), 333, 2054, "bias add", ("wgmma_f32_matmul.*K over.* on staged",)),
    Case(None, F32, (3950, 4032), 776, 328, "bias gelu", ("wgmma_f32_matmul 112x128",)),
    Case(Format(4, 32, "whole"), F32, (65, 128), 264, 1096, "gate", ("wgmma_f32_matmul",)),
    Case(Format(8, None), F32, (17, 32), 75, 264, "add", ("wgmma_f32_matmul",)),
]
# Sizes that leave lines misaligned, and each width of the epilogue's vectors.
ODD = [
    Case(None, F16, (65, 130), 333, 301, "bias add", ("wgmma_matmul.* on staged", "few_rows_matmul.* on staged")),
    Case(None, BF16, (300, 400), 324, 328, "bias add", ("wgmma_matmul",)),
    Case(None, F16, (1100,), 1000, 1000, "bias add", ("wgmma_matmul 128x96",)),
    Case(Format(4, 128), F16, (33, 48), 2050, 1029, "bias add", ("wgmma_packed_matmul 48x.* on staged",)),
]
IN_FP8 = [
    Case("fp8", BF16, (1, 7), 208, 1104, "gate", FEW),
    Case(
        "fp8", F16, (33, 64), 528, 2064, "bias add", (r"wgmma_matmul 64x\d+, K over", "few_rows_matmul", "gemm to f16")
    ),
    Case("fp8", BF16, (1027, 1100), 2064, 400, "add", ("wgmma_matmul 128x", "gemm to bf16")),
    Case("fp8", F32, (17, 32), 75, 272, "bias"),
]
SANITIZED = [
    Case(Format(4, 128), F16, (0, 1, 7), 200, 328, "norm bias add", FEW),
    Case(Format(4, 128, "whole"), F16, (17, 32), 200, 1096, "bias add", MANY),
    Case(Format(4, 32), BF16, (129, 200), 328, 200, "gate", MANY),
]
# Narrow and deep, so that K is split; and wide, so that a block takes several tiles.
LARGE = [
    Case(Format(4, 128, "whole"), F16, (5, 8), 136, 8264, "bias", FEW),
    Case(Format(4, 128), F16, (3, 4), 17000, 1096, "add", FEW),
    Case(Format(4, 128), F16, (1030, 1500), 4104, 712, "bias add", MANY),
    Case(None, F16, (2, 7), 1000, 1096, "norm add", FEW),
]
# Deep enough that a block's ring wraps, with a last stage that isn't full, and with groups that straddle stages.
STREAMED = [
    Case(Format(4, 128, "whole"), F16, (1,), 5000, 9344, "norm add", FEW_BY_TMA),
    Case(Format(4, 384, "fractional"), BF16, (2, 4), 2200, 4992, "gate", FEW_BY_TMA),
    Case(Format(8, None), F16, (1,), 2200, 2504, "bias", FEW_BY_TMA),
    Case(None, BF16, (5, 8), 4250, 2880, "norm bias", FEW_BY_TMA),
    Case("fp8", BF16, (1,), 2224, 2432, "add", FEW_BY_TMA),
]
# Rows that lead a kernel of wide tiles to each of its narrower ones, or leave a tile all but empty.
BETWEEN_TILES = [
    Case(None, F16, (17, 33, 64), 520, 1096, "bias", (r"wgmma_matmul 64x\d+, K over",)),
    Case(None, BF16, (65, 70, 129, 200, 256), 2056, 328, "bias add", (r"wgmma_matmul 128x\d+, paired",)),
    Case(Format(4, 64, "whole"), BF16, (65, 90, 100, 128), 4104, 2184, "add", WIDE_AND_SPLIT),
    Case(Format(4, 128), F16, (129, 170, 200, 256), 16776, 328, "bias", WIDE),
    Case(Format(8, 128), F16, (513, 600, 700, 810, 900, 1024), 4104, 328, "gate", WIDE),
    # Deep enough for stream-K: with too few tiles, and with one wave and a part.
    Case(Format(4, 128, "whole"), BF16, (257, 300, 400, 512), 1800, 4168, "bias add", MANY),
    Case(Format(4, 128), F16, (800, 1000, 1024), 4616, 2184, "gate", WIDE),
]


class Layer(Sketch):
    """A case's model, and what it must compute."""

    def __init__(self, case):
        super().__init__()
        self.case, self.steps, self._examples = case, case.steps.split(), {}
        self._random = np.random.default_rng(5)
        self.bias, self.gain = (
            self._normal(case.channels),
            self._random.uniform(0.5, 1.5, case.depth).astype(case.dtype),
        )
        x = self.input("x", ["rows", case.depth], case.dtype)
        r = self.input("r", ["rows", case.channels], case.dtype)
        if "norm" in self.steps:
            x = self.step("RMSNormalization", x, self.gain, epsilon=EPSILON)
        products, self.weights = zip(*(self._linear(x) for _ in range(1 + ("gate" in self.steps))), strict=True)
        y, more = products[0], {"bias": self.bias, "r": r, "sibling": products[-1]}
        for in_model, _ in self._epilogue():
            y = in_model(self, y, more)
        self.show("Identity", y, results=["y"])

    def example(self, rows):
        """Inputs, and the Bounded result."""
        if rows not in self._examples:
            x = self._exact_in_fp8(rows, 0) if self.case.form == "fp8" else self._normal(rows, self.case.depth)
            inputs = {"x": x, "r": self._normal(rows, self.case.channels)}
            self._examples[rows] = inputs, self._result(*(value.astype(np.float64) for value in inputs.values()))
        return self._examples[rows]

    def flaw_in(self, model, rows):
        """What is wrong with the compiled model's result, in words, or None."""
        inputs, want = self.example(rows)
        device = "cpu" if model.target == "cpu" else "cuda"
        inputs = {name: as_tensor(value).to(device) for name, value in inputs.items()}
        context, results = model.context(), []
        for _ in range(RUNS):
            y = as_tensor(np.full((rows + GUARD_ROWS, self.case.channels), np.nan, want.dtype)).to(device)
            context.enqueue(inputs, {"y": y[:rows]})
            context.synchronize()
            results.append(y.cpu())
            context.poison_arena()
        if not results[0][rows:].isnan().all():
            return "it writes past its output"
        if flaw := want.flaw_in(results[0][:rows].double().numpy()):
            return flaw
        repeats = all(torch.equal(result.view(torch.uint8), results[0].view(torch.uint8)) for result in results)
        return None if repeats else "its runs differ"

    def _normal(self, *shape):
        return self._random.standard_normal(shape, F32).astype(self.case.dtype)

    def _exact_in_fp8(self, rows, peak):
        """Rounding loses nothing, and the sums of the codes need only the few bits that FP8's tensor cores keep."""
        codes = self._random.integers(-4, 5, (rows, self.case.depth))
        codes[:, peak], codes[:, 1 - peak] = 448, 0
        return np.ldexp(codes, self._random.integers(-6, -2, (rows, 1))).astype(self.case.dtype)

    def _linear(self, x):
        case = self.case
        if case.form == "fp8":
            weight = self._exact_in_fp8(case.channels, 1)
            return self.step("MatMul", x, weight.T), weight.astype(np.float64)
        if case.form is None:
            weight = self._normal(case.depth, case.channels) / case.dtype(32)
            return self.step("MatMul", x, weight), weight.T.astype(np.float64)
        weight = QuantizedWeight(case.form, case.channels, case.depth, case.dtype, self._random)
        return weight.multiply(self, x), weight.dequantized()

    def _epilogue(self):
        return [STEPS[name] for name in self.steps if name != "norm"]

    def _result(self, x, r):
        roundings = 0 if self.case.form == "fp8" else 2  # of a code less its zero, and of that times its scale
        if "norm" in self.steps:
            x = x / np.sqrt((x**2).mean(1, keepdims=True) + EPSILON) * self.gain.astype(np.float64)
            roundings += 2  # before the gain, and after it
        products = [Bounded.product(x, weight, self.case.dtype, roundings) for weight in self.weights]
        y, more = products[0], {"bias": self.bias.astype(np.float64), "r": r, "sibling": products[-1]}
        for _, in_float64 in self._epilogue():
            y = in_float64(y, more)
        return y


def as_tensor(array):
    """PyTorch doesn't take NumPy's bf16."""
    return torch.from_numpy(array.astype(F32)).to(getattr(torch, array.dtype.name))


@pytest.mark.parametrize(
    "case",
    [
        *IN_F32,
        *IN_FP8,
        *ODD,
        *LARGE,
        *STREAMED,
        *BETWEEN_TILES,
        *(pytest.param(case, marks=pytest.mark.sanitize) for case in SANITIZED),
        *SMALL,
    ],
    ids=str,
)
@pytest.mark.kernels
def test_every_candidate_matches_float64(gpu, braze_cli, tmp_path, case):
    layer, (fewest, most) = Layer(case), (case.rows[0], case.rows[-1])
    options = ["--target", gpu, "--backends", "native,cublaslt", "--dim", f"rows={fewest}:{most}"]
    if case.form == "fp8":
        options += ["--quantize", "fp8"]
    candidates = Candidates(braze_cli, tmp_path, layer.model, options)
    limits = [bucket["max_rows"] for bucket in candidates.buckets[:-1]]
    listed = [(i, each) for i, bucket in enumerate(candidates.buckets) for each in candidates_in(bucket)]
    flaws = [f"{each['name']} was dropped: it {each['note']}" for _, each in listed if each["outcome"] == "dropped"]

    untried = {(i, each["name"]) for i, each in listed if each["outcome"] != "dropped"}
    for model in candidates.winning_in_turn():
        winners = [winners_in(bucket) for bucket in model.inspect()["buckets"]]
        for rows in sorted({*case.rows, *limits}):
            i = sum(rows > limit for limit in limits)
            untried -= {(i, name) for name in winners[i]}
            try:
                flaw = layer.flaw_in(model, rows)
            except (braze.Error, RuntimeError) as error:  # a fault spoils the process, so there is no going on
                pytest.fail("\n".join([*flaws, f"{' + '.join(winners[i])} at {rows} rows: {error}"]), pytrace=False)
            if flaw:
                flaws.append(f"{' + '.join(winners[i])} at {rows} rows: {flaw}")

    flaws += [f"{name} wasn't run in bucket {i}: its estimate kept it off the shortlist" for i, name in sorted(untried)]
    for kernel in ("plain_matmul", *(case.on_hopper if gpu == "sm_90" else ())):
        if not any(re.search(rf"\b{kernel}", each["name"]) for _, each in listed):
            flaws.append(f"{kernel} is no candidate")
    if flaws:
        pytest.fail("\n".join(dict.fromkeys(flaws)), pytrace=False)


@pytest.mark.parametrize("case", [case for case in [*SANITIZED, *SMALL, *IN_FP8] if case.channels <= 208], ids=str)
def test_the_cpu_matches_float64(case):
    layer = Layer(case)
    model = layer.compile("cpu", quantize="fp8" if case.form == "fp8" else None)
    for rows in (0, 1, 7, 17, 129):
        assert layer.flaw_in(model, rows) is None, f"at {rows} rows"


@pytest.mark.parametrize(
    "form",
    [
        Format(4, 16, "whole"),
        Format(4, 32, act_order=True),
        Format(4, 64, "fractional"),
        Format(8, 32),
        Format(4, None, "whole"),
    ],
    ids=str,
)
def test_onnxruntime_reads_the_weights_alike(form):
    """Not act-order with whole zeros: there even group indices that are in order change ONNX Runtime 1.30's result."""
    layer = Layer(Case(form, F32, (7,), 21, 150))
    inputs, want = layer.example(7)
    assert want.flaw_in(run_onnxruntime(layer.model, inputs)["y"]) is None


def test_the_bound_shows_one_code_that_is_off_by_one():
    random = np.random.default_rng(6)
    weight, x = QuantizedWeight(Format(), 20, 328, F16, random), random.standard_normal((17, 328))
    want = Bounded.product(x, weight.dequantized(), F16, roundings=2)
    assert want.flaw_in(want.value.astype(F16)) is None
    weight.codes[3, 100] ^= 1
    assert "columns 3:" in want.flaw_in(x @ weight.dequantized().T)


@pytest.mark.parametrize(("rows", "widths"), [((513, 1024), 7), (1024, 1), ((33, 64), 1)], ids=str)
def test_only_wide_tiles_over_open_rows_have_narrower_ones(cuda_build, tmp_path, rows, widths):
    layer = Layer(Case(Format(4, 128), F16, (), 4096, 4096))
    layer.compile("sm_90", backends="native", dims={"rows": rows}).save(tmp_path / "model.braze")
    plan, _ = plan_in((tmp_path / "model.braze").read_bytes())
    (launch,) = plan["entry_points"][0]["buckets"][-1]["launches"]
    assert launch["rivals"][0]["name"].startswith("wgmma_packed_matmul")
    assert len({tuple(each["box"]) for each in launch["call"][1]["tensor_maps"]}) == widths


@pytest.mark.parametrize("case", [IN_F32[0], IN_F32[3], ODD[0]], ids=str)
def test_f32_and_odd_sizes_build_for_hopper_with_their_epilogues(cuda_build, case):
    model = Layer(case).compile("sm_90", backends="native", dims={"rows": case.rows[-1]})
    *norms, winner = winners_in(model.inspect()["buckets"][0])
    assert [name.split()[0] for name in norms] == ["row_reduce"] * ("norm" in case.steps)
    assert not winner.startswith("plain") and len(launches(model)) == 1 + ("norm" in case.steps or case in ODD)


def shared_memory_of_launches(artifact):
    """Yields each generated kernel's launch with its bytes, dynamic and static."""
    plan, first = plan_in(artifact)
    starts = np.cumsum([first, *(length for _, length, _ in plan["kernels"])])
    for bucket in plan["entry_points"][0]["buckets"]:
        for launch in bucket["launches"]:
            _, call = launch["call"]
            if "scratch_bytes" in call:
                yield launch, call["scratch_bytes"] + static_shared_memory(artifact[starts[call["kernel"]] :])


def static_shared_memory(cubin):
    """The size of the ELF sections that are named .nv.shared."""
    table, entry_size, count, names = struct.unpack_from("<40xQ10x3H", cubin)
    sections = [struct.unpack_from("<I20x2Q", cubin, table + i * entry_size) for i in range(count)]
    return sum(size for name, _, size in sections if cubin.startswith(b".nv.shared", sections[names][1] + name))


@pytest.mark.parametrize(
    ("form", "steps", "kernel"),
    [(Format(4, 128), "norm", "streaming_matmul"), (Format(8, 32, "fractional"), "", "mma_packed_matmul")],
    ids=str,
)
def test_launches_fit_the_shared_memory_of_sm_86(cuda_build, tmp_path, form, steps, kernel):
    layer = Layer(Case(form, F16, (), 256, 28672, steps))
    layer.compile("sm_86", backends="native").save(tmp_path / "model.braze")
    needs = list(shared_memory_of_launches((tmp_path / "model.braze").read_bytes()))
    kernels = {launch["rivals"][0]["name"].split()[0] for launch, _ in needs if launch["rivals"]}
    assert kernel in kernels
    assert [(launch["rivals"][:1], size) for launch, size in needs if size > 99 * 1024] == []
