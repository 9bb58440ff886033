"""The cutlass backend: what it builds, what it needs, and each of its kernels against float64."""

import re
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

import braze
from activations import gelu, silu
from onnx_sketch import Sketch
from oracle import relative_error
from plans import launches
from quantized import Format, QuantizedWeight
from require_gpu import require_sm_90

BF16 = ml_dtypes.bfloat16
HOPPER_KERNELS = [
    "cooperative 128x256x64",
    "cooperative 128x192x64",
    "ping-pong 192x128x64",
    "ping-pong 128x128x64",
    "ping-pong 64x128x64",
]
AMPERE_KERNELS = ["multistage 128x256x32", "multistage 128x128x32", "multistage 64x128x32", "multistage 64x64x64"]
# A skeleton's other tiles are the same source with other constants, and cost several builds each.
ONE_OF_EACH = ["cooperative 128x256x64", "ping-pong 64x128x64", "multistage 128x128x32"]

# Stands for nvcc where only the choice of kernels is tested. It keeps each source that it is given.
MOCK_NVCC = """#!{python}
import pathlib, sys, uuid
if sys.argv[1] == "--version":
    sys.exit(print("Cuda compilation tools, release {release}"))
source = pathlib.Path(next(word for word in sys.argv if word.endswith(".cu"))).read_text()
pathlib.Path(__file__).with_name(f"{{uuid.uuid4()}}.cu").write_text(source)
pathlib.Path(sys.argv[sys.argv.index("-o") + 1]).write_text(source)
"""


class MockTools:
    def __init__(self, folder):
        self.nvcc, self.headers = folder / "cuda/bin/nvcc", folder / "cutlass/include"
        for path in (self.nvcc.parent, self.headers / "cutlass", self.headers / "cute"):
            path.mkdir(parents=True)
        self.install_nvcc("13.0, V13.0.88")
        self.install_cutlass(4, 2)

    def install_nvcc(self, release):
        self.nvcc.write_text(MOCK_NVCC.format(python=sys.executable, release=release))
        self.nvcc.chmod(0o755)

    def install_cutlass(self, major, minor):
        text = f"#define CUTLASS_MAJOR {major}\n#define CUTLASS_MINOR {minor}\n"
        (self.headers / "cutlass/version.h").write_text(text)

    def built(self):
        return [path.read_text() for path in self.nvcc.parent.glob("*.cu")]


@pytest.fixture
def tools(cuda_build, empty_cache, tmp_path, monkeypatch):
    mock = MockTools(tmp_path)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.setenv("BRAZE_CUTLASS_DIR", str(tmp_path / "cutlass"))
    return mock


def add_linear(sketch, name, depth, columns, dtype=np.float16, rows="rows"):
    """Adds the input `name` times a weight, plus a bias. Returns that value, and the same in float64 given a feed."""
    random = np.random.default_rng(len(sketch.graph.node))
    weight = (random.standard_normal((depth, columns)) / np.sqrt(depth)).astype(dtype)
    bias = random.standard_normal(columns).astype(dtype)
    value = sketch.step("Add", sketch.step("MatMul", sketch.input(name, [rows, depth], dtype), weight), bias)
    return value, lambda feed: feed[name] @ weight.astype(np.float64) + bias.astype(np.float64)


def add_residual(sketch, name, depth, columns):
    value, want = add_linear(sketch, name, depth, columns)
    skip = sketch.input(f"{name}_skip", ["rows", columns], np.float16)
    return {sketch.show("Add", value, skip): lambda feed: want(feed) + feed[skip]}


def add_gelu_with_tail(sketch):
    """The right matrix is an input, so that it stays row-major: weights are stored transposed."""
    shapes = {"x": ["rows", 136], "w": [136, 200], "bias": [200]}
    x, w, bias = (sketch.input(name, shape, np.float16) for name, shape in shapes.items())
    product = sketch.step("Mul", sketch.step("MatMul", x, w), np.float16(0.125))
    y = sketch.show("Gelu", sketch.step("Add", product, bias))

    def want(feed):
        return gelu(feed[x] @ feed[w] / 8 + feed[bias])

    return {y: want, sketch.show("Abs", y): lambda feed: abs(want(feed))}


def add_every_operand(sketch):
    """bf16 to f32, with both matrices transposed, and a tile that the batches share."""
    shapes = {"a": [3, 88, 264], "b": [3, 280, 88], "scalar": [3, 1, 1], "row": [3, 1, 280], "column": [3, 264, 1]}
    a, b, scalar, row, column = (sketch.input(name, shape, BF16) for name, shape in shapes.items())
    gate, skip = sketch.input("gate", [264, 280], BF16), sketch.input("skip", [3, 264, 280], BF16)
    product = sketch.step("MatMul", *(sketch.step("Transpose", matrix, perm=[0, 2, 1]) for matrix in (a, b)))
    y = sketch.step("Add", sketch.step("Mul", product, scalar), row)
    y = sketch.step("Mul", sketch.step("Mul", y, sketch.step("Sigmoid", y)), gate)
    y = sketch.step("Sub", sketch.step("Mul", y, column), skip)

    def want(feed):
        y = feed[a].swapaxes(1, 2) @ feed[b].swapaxes(1, 2) * feed[scalar] + feed[row]
        return silu(y) * feed[gate] * feed[column] - feed[skip]

    return {sketch.show("Cast", y, to=onnx.TensorProto.FLOAT): want}


def backends_of(sketch, target="sm_90"):
    return [launch["backend"] for launch in launches(sketch.compile(target, backends=["cutlass"]))]


def test_one_build_serves_every_size_and_bucket(tools, monkeypatch):
    monkeypatch.setenv("BRAZE_CUTLASS_KERNELS", "ping-pong 128x128")
    sketch = Sketch()
    add_residual(sketch, "x", 64, 32)
    add_residual(sketch, "y", 1032, 520)
    buckets = sketch.compile("sm_90", backends=["cutlass"]).inspect()["buckets"]
    assert len(buckets) > 1
    assert all([launch["backend"] for launch in bucket["launches"]] == ["cutlass"] * 2 for bucket in buckets)
    assert len(tools.built()) == 1


def test_every_kind_of_operand_is_fused(tools):
    sketch = Sketch()
    add_every_operand(sketch)
    assert backends_of(sketch) == ["cutlass"]
    (source,) = tools.built()
    assert sorted(re.findall(r"Extent::k(\w+)", source)) == ["Column", "Row", "Scalar", "Tile", "Tile"]
    assert source.count("ColumnMajor") == 2


def test_a_second_result_takes_a_tail(tools):
    sketch = Sketch()
    add_gelu_with_tail(sketch)
    assert backends_of(sketch) == ["cutlass", "native"]
    assert all("erf" in source and "Result = f16" in source for source in tools.built())


def test_what_goes_to_a_tail_is_not_rounded(tools):
    sketch = Sketch()
    value, _ = add_linear(sketch, "x", 64, 64, rows=40)
    sketch.show("Where", sketch.input("keep", [40, 64], bool), value, np.float16(0))
    assert backends_of(sketch) == ["cutlass", "native"]
    (source,) = tools.built()
    assert "Result = f32" in source
    assert "Extent::kRow" in source


@pytest.mark.parametrize(("depth", "columns", "dtype"), [(36, 64, np.float16), (64, 36, BF16), (64, 64, np.float32)])
def test_no_candidate_for_other_types_or_alignments(tools, depth, columns, dtype):
    sketch = Sketch()
    sketch.output(add_linear(sketch, "x", depth, columns, dtype)[0])
    assert set(backends_of(sketch)) == {"native"}
    assert not tools.built()


def test_quantized_weights_are_left_to_the_native_kernels(tools):
    sketch = Sketch()
    weight = QuantizedWeight(Format(4, 64), 72, 200, np.float16, np.random.default_rng(0))
    sketch.output(weight.multiply(sketch, sketch.input("x", ["rows", 200], np.float16)))
    assert backends_of(sketch) == ["native"]
    assert not tools.built()


@pytest.mark.parametrize(
    ("rows", "columns", "tile"),
    [(1024, 1024, (64, 128)), (1024, 3072, (128, 192)), (3072, 1024, (192, 128))],
)
def test_estimates_prefer_the_tile_that_fills_one_wave(tools, rows, columns, tile):
    sketch = Sketch()
    sketch.show("MatMul", sketch.input("a", [rows, 1024], np.float16), sketch.input("b", [1024, columns], np.float16))
    assert backends_of(sketch) == ["cutlass"]
    (source,) = tools.built()
    assert tuple(map(int, re.findall(r"k(?:Rows|Columns) = (\d+)", source))) == tile


@pytest.mark.parametrize(("target", "kernels"), [("sm_90", HOPPER_KERNELS + AMPERE_KERNELS), ("sm_86", AMPERE_KERNELS)])
def test_an_unknown_kernel_is_refused_with_the_list(tools, monkeypatch, target, kernels):
    monkeypatch.setenv("BRAZE_CUTLASS_KERNELS", "stream-k")
    sketch = Sketch()
    add_residual(sketch, "x", 64, 64)
    with pytest.raises(braze.Error, match="BRAZE_CUTLASS_KERNELS is 'stream-k'") as refusal:
        backends_of(sketch, target)
    assert re.findall(r"[a-z-]+ \d+x\d+x\d+", str(refusal.value)) == kernels


def test_a_changed_header_compiler_or_flag_is_built_again(tools, braze_cli, tmp_path, monkeypatch):
    sketch = Sketch()
    sketch.output(add_linear(sketch, "x", 64, 64, rows=40)[0])
    onnx.save(sketch.model, tmp_path / "model.onnx")

    def builds():
        options = ["--target", "sm_90", "--tune", "off", "--backends", "cutlass"]
        braze_cli("compile", tmp_path / "model.onnx", "-o", tmp_path / "model.braze", *options, check=True)
        return len(tools.built())

    header = tools.headers / "cute/tensor.hpp"
    header.write_text("// one")
    assert [builds(), builds()] == [1, 1]
    header.write_text("// two")
    assert builds() == 2
    tools.install_nvcc("13.1, V13.1.10")
    assert builds() == 3
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-lineinfo")
    assert [builds(), builds()] == [4, 4]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tools: (tools.headers / "cutlass/version.h").unlink(), "has no include/cutlass/version.h"),
        (lambda tools: tools.install_cutlass(3, 9), "holds CUTLASS 3.9, and Braze needs 4.2 or later"),
        (lambda tools: tools.install_nvcc("12.8, V12.8.61"), "Braze needs CUDA 13"),
    ],
)
def test_doctor_says_what_is_missing(tools, braze_cli, damage, message):
    assert "CUTLASS 4.2" in braze_cli("doctor").stdout
    damage(tools)
    assert message in braze_cli("doctor").stdout


@pytest.mark.parametrize(
    ("target", "kernel", "name"),
    [
        pytest.param("sm_90", "ping-pong 64x128", b"hopper_gemm", marks=pytest.mark.slow),
        ("sm_120", "multistage 128x256", b"ampere_gemm"),
    ],
)
def test_nvcc_builds_each_skeleton(cutlass_tools, monkeypatch, tmp_path, target, kernel, name):
    monkeypatch.setenv("BRAZE_CUTLASS_KERNELS", kernel)
    sketch = Sketch()
    add_every_operand(sketch)
    model = sketch.compile(target, backends=["cutlass"])
    assert [launch["backend"] for launch in launches(model)] == ["cutlass"]
    model.save(tmp_path / "model.braze")
    image = (tmp_path / "model.braze").read_bytes()
    assert name in image
    assert len(image) < 2 << 20


def compile_fp8_layer(target, **options):
    sketch = Sketch()
    add_residual(sketch, "x", 1040, 1104)
    return sketch, sketch.compile(target, quantize="fp8", **options)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["cooperative 128x256", "ping-pong 64x128"])
def test_nvcc_builds_the_fp8_kernels(cutlass_tools, monkeypatch, kernel):
    monkeypatch.setenv("BRAZE_CUTLASS_KERNELS", kernel)
    _, model = compile_fp8_layer("sm_90", backends=["cutlass"])
    assert [launch["backend"] for launch in launches(model)] == ["native", "cutlass"]


@pytest.mark.parametrize("kernel", ["cooperative 128x256", "ping-pong 64x128"])
def test_fp8_kernels_match_the_cpu(gpu, cutlass_tools, monkeypatch, kernel):
    require_sm_90(gpu, "needs a Hopper GPU")
    monkeypatch.setenv("BRAZE_CUTLASS_KERNELS", kernel)
    sketch, model = compile_fp8_layer(gpu, backends=["cutlass"])
    _, exact = compile_fp8_layer("cpu")
    for rows in (1, 129, 6001):
        feed = sketch.feed(rows=rows)
        (got,), (want,) = model.run(feed).values(), exact.run(feed).values()
        assert relative_error(got, want) < 1e-2


@pytest.fixture(scope="module")
def problems():
    """One model of three epilogues, and for each output its value in float64."""
    sketch = Sketch()
    wanted = add_gelu_with_tail(sketch) | add_every_operand(sketch)
    return sketch, wanted | add_residual(sketch, "long", 1032, 1096) | add_residual(sketch, "short", 8, 8)


@pytest.fixture(scope="module")
def cases(problems):
    """Feeds and their outputs. The last has several tiles for each SM."""
    sketch, wanted = problems
    found = []
    for rows in (0, 1, 7, 129, 777, 6001):
        random = np.random.default_rng(rows)
        feed = {name: random.standard_normal(x.shape).astype(x.dtype) for name, x in sketch.feed(rows=rows).items()}
        wide = {name: x.astype(np.float64) for name, x in feed.items()}
        found.append((feed, {name: want(wide) for name, want in wanted.items()}))
    return found


@pytest.mark.parametrize(
    "kernel",
    [pytest.param(k, marks=[pytest.mark.kernels] * (k in ONE_OF_EACH)) for k in HOPPER_KERNELS + AMPERE_KERNELS],
)
def test_kernels_match_float64(gpu, cutlass_tools, monkeypatch, problems, cases, kernel):
    if kernel in HOPPER_KERNELS:
        require_sm_90(gpu, "needs a Hopper GPU")
    monkeypatch.setenv("BRAZE_CUTLASS_KERNELS", kernel)
    model = problems[0].compile(gpu, backends=["cutlass"])
    assert [launch["backend"] for launch in launches(model)].count("cutlass") == 4
    for feed, wanted in cases:
        # A shape that comes again is captured in a CUDA graph, and then replayed.
        first, *later = (model.run(feed) for _ in range(3))
        for name, want in wanted.items():
            # f16 results are rounded once. The f32 one is a bf16 value in the model, which may be rounded too.
            slack = 1e-3 if first[name].dtype == np.float16 else 8e-3
            np.testing.assert_allclose(first[name], want, rtol=slack, atol=slack, err_msg=f"{name} {want.shape}")
            assert all(again[name].tobytes() == first[name].tobytes() for again in later), name


@pytest.mark.kernels
def test_rms_norm_matches_float64(gpu, cutlass_tools):
    """CUTLASS has one kernel for f16 rows that are a multiple of 8 wide, and one for the rest."""
    sketch, widths = Sketch(), (1024, 1001)
    for width in widths:
        x, gain = sketch.input(f"x{width}", ["rows", width], np.float16), sketch.input(f"g{width}", [width], np.float16)
        sketch.show("RMSNormalization", x, gain, epsilon=1e-5, results=[f"y{width}"])
    model = sketch.compile(gpu, backends=["cutlass"], fusion="vertical")
    assert [launch["backend"] for launch in launches(model)] == ["cutlass"] * 2
    for rows in (1, 67):
        feed = sketch.feed(rows=rows)
        got = model.run(feed)
        for width in widths:
            x, gain = (feed[f"{name}{width}"].astype(np.float64) for name in "xg")
            want = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain
            assert relative_error(got[f"y{width}"], want) < 5e-4  # the result's rounding
