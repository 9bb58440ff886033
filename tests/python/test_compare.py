"""`braze compare`"""

import json
import re
import shlex

import numpy as np
import onnx
import pytest

from onnx_sketch import Sketch
from oracle import Oracle, relative_error

WIDTH, HEADS = 128, 2
AWKWARD = "up (it's $1.5) [é]\n|\\"


def weight(m, name, columns=WIDTH, scale=1.0, seed=0):
    values = np.random.default_rng([seed, *name.encode()]).standard_normal((WIDTH, columns), np.float32)
    return m.constant(values * np.float32(scale / WIDTH**0.5), name)


def overflowing(seed=0, last="down"):
    """Its weights fit f16. The results of AWKWARD don't, nor do those of `again`, which the first's NaNs hide."""
    m = Sketch()
    x = m.step("MatMul", m.input("x", ["rows", WIDTH]), weight(m, "w0", scale=300), name="first")
    x = m.step("MatMul", x, weight(m, "w1", scale=400, seed=seed), name=AWKWARD)
    x = m.step("MatMul", m.step("Relu", x, name="relu"), weight(m, "w2", scale=1e-2), name="middle")
    x = m.step("MatMul", x, weight(m, "w3", scale=1), name="quiet")
    x = m.step("MatMul", x, weight(m, "w4", scale=100), name="again")
    m.show("MatMul", x, weight(m, "w5", scale=1e-3), name=last)
    return m


def block():
    """Has a merged Q, K and V, heads stored in another order, a mask of -inf, and interleaved gates."""
    m = Sketch()
    x = m.input("x", [2, "seq", WIDTH])
    mask = m.step("Where", m.input("seen", [2, 1, 1, "seq"], bool), 0.0, -np.inf, name="mask")

    def heads(name, order):
        product = m.step("MatMul", x, weight(m, name, scale=0.5), name=name)
        biased = m.step("Add", product, np.linspace(-1, 1, WIDTH, dtype="f"))
        return m.step("Transpose", m.step("Reshape", biased, [2, -1, HEADS, WIDTH // HEADS]), perm=order)

    q, k, v = heads("q", [0, 2, 1, 3]), heads("k", [0, 2, 3, 1]), heads("v", [0, 2, 1, 3])
    scores = m.step("Add", m.step("Mul", m.step("MatMul", q, k), 0.125), mask)
    mixed = m.step("Transpose", m.step("MatMul", m.step("Softmax", scores), v, name="attend"), perm=[0, 2, 1, 3])
    y = m.step("MatMul", m.step("Reshape", mixed, [2, -1, WIDTH]), weight(m, "o"), name="o")
    y = m.step("RMSNormalization", m.step("Add", x, y), np.ones(WIDTH, "f"), name="norm")
    gate, up = (m.step("MatMul", y, weight(m, name), name=name) for name in ("gate", "up"))
    y = m.step("Mul", m.step("Mul", gate, m.step("Sigmoid", gate)), up, name="gated")
    m.show("MatMul", y, weight(m, "down"), name="down")
    m.output(mask)
    return m


class Case:
    def __init__(self, braze_cli, folder, sketch, feed):
        self.cli, self.folder, self.feed = braze_cli, folder, feed
        self.model, self.artifact = folder / "model.onnx", folder / "model.braze"
        onnx.save(sketch.model, self.model)
        self.inputs = []
        for name, array in feed.items():
            np.save(folder / f"{name}.npy", array)
            self.inputs += ["--input", f"{name}={folder / name}.npy"]

    def compile(self, target, *flags):
        self.cli("compile", self.model, "-o", self.artifact, "--target", target, "--tune", "off", *flags, check=True)
        return self

    def compare(self, *flags, model=None):
        return self.cli("compare", model or self.model, self.artifact, *self.inputs, *flags)

    def report(self, *flags):
        result = self.compare("--json", *flags)
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        assert (result.returncode, report["agrees"]) == ((1, False) if report["fault"] else (0, True))
        return report

    def run(self):
        self.cli("run", self.artifact, *self.inputs, "--output-dir", self.folder / "out", check=True)
        return np.load(next((self.folder / "out").iterdir()))


@pytest.fixture
def case(braze_cli, tmp_path):
    return lambda sketch, feed: Case(braze_cli, tmp_path, sketch, feed)


def test_a_planted_overflow_is_named_and_the_printed_flag_cures_it(case, target):
    m = overflowing()
    c = case(m, m.feed(rows=5)).compile(target, "--precision", "f16")
    assert not np.isfinite(c.run()).all()
    fault = c.report()["fault"]
    assert (fault["kind"], fault["node"], fault["op_type"]) == ("overflow", AWKWARD, "MatMul")
    assert fault["magnitude"] > 65504
    assert "first" not in fault["keep_f32"]
    assert "quiet" not in fault["keep_f32"]

    result = c.compare()
    assert result.returncode == 1
    assert "braze: error: the first NaN or Inf comes from node 'up (it" in result.stderr
    flags = shlex.split(result.stdout.splitlines()[-1])
    assert flags == ["--keep-f32", fault["keep_f32"]]
    report = c.compile(target, "--precision", "f16", *flags).report()
    assert report["fault"] is None
    assert "f16" in {tensor["dtype"] for tensor in report["tensors"]}
    [want] = Oracle(m.model)(c.feed).values()
    assert relative_error(c.run(), want) < 3e-3


@pytest.mark.parametrize(
    ("flags", "basis", "largest"),
    [
        ([], "f32", 1e-5),
        (["--precision", "f16"], "f16", 3e-3),
        (["--fusion", "none"], "f32", 1e-5),
        (["--quantize", "int8"], "int8 weights", 3e-2),
    ],
    ids=["f32", "f16", "unfused", "int8"],
)
def test_every_tensor_of_a_sound_artifact_is_recognized(case, target, flags, basis, largest):
    m = block()
    feed = m.feed(seq=7)
    feed["seen"][..., 0] = True
    c = case(m, feed).compile(target, *flags)
    report = c.report()
    assert (report["fault"], report["tolerance_basis"]) == (None, basis)
    assert [tensor for tensor in report["tensors"] if tensor["error"] is None or tensor["error"] > largest] == []
    assert any(3 * WIDTH in tensor["shape"] for tensor in report["tensors"])
    assert {"attend", "gated", "down"} <= {tensor["node"] for tensor in report["tensors"]}

    if "int8" in flags:
        fault = c.report("--tolerance", "1e-4")["fault"]
        assert fault["kind"] == "departure"
        assert {"q", "k", "v"} <= set(fault["fused"])


def test_a_loss_of_precision_is_named_where_it_shows(case):
    m = Sketch()
    x = m.step("MatMul", m.input("x", [4, WIDTH]), weight(m, "w0"), name="first")
    x = m.step("Add", x, np.full(WIDTH, 900, "f"), name="offset")
    x = m.step("LayerNormalization", x, np.ones(WIDTH, "f"), name="norm")
    m.show("MatMul", x, weight(m, "w1"), name="last")
    c = case(m, m.feed()).compile("cpu", "--precision", "f16")
    fault = c.report()["fault"]
    assert (fault["kind"], fault["node"]) == ("departure", "norm")
    assert c.report("--tolerance", "0.5")["fault"] is None
    assert c.compile("cpu", "--precision", "f16", *shlex.split(fault["flags"])).report()["fault"] is None


def test_the_cure_for_quantizing_names_the_nearest_weights_and_no_precision(case):
    m = Sketch()
    x = m.step("MatMul", m.input("x", [4, WIDTH]), weight(m, "w0"), name="far")
    x = m.step("MatMul", m.step("Relu", x), weight(m, "w1", scale=4), name="near")
    m.show("Softmax", x, name="sharpen")
    c = case(m, m.feed()).compile("cpu", "--quantize", "int4")
    *earlier, last = (tensor["error"] for tensor in c.report()["tensors"])
    fault = c.report("--tolerance", str((max(earlier) + last) / 2))["fault"]
    assert (fault["node"], fault["flags"]) == ("sharpen", "--keep-f32 '^(near)$'")


def test_what_int4_explains_is_still_not_agreement(case):
    m = Sketch()
    x = m.step("MatMul", m.input("x", [4, WIDTH]), weight(m, "w0"), name="first")
    m.show("MatMul", x, weight(m, "w1"), name="second", results=["y"])
    c = case(m, m.feed()).compile("cpu", "--quantize", "int4")
    error = relative_error(c.run(), Oracle(m.model)(c.feed)["y"])
    assert 0.1 < error < 0.4
    report, result = c.report(), c.compare()
    assert (report["fault"]["kind"], report["fault"]["node"], report["output"]) == ("drift", "first", "y")
    assert report["error"] == pytest.approx(error, rel=1e-3)
    sentence = f"The output 'y' is {100 * report['error']:.3g}% off"
    assert sentence in result.stdout and sentence in result.stderr and "agrees" not in result.stdout
    result = c.compare("--tolerance", "0.4")
    assert result.returncode == 0 and sentence in result.stdout and "agrees" not in result.stdout
    result = c.compile("cpu", "--quantize", "int8").compare()
    assert re.search(r"agrees with the f32 model on these inputs. The output 'y' is [01]\.\d+% off", result.stdout)


def test_good_rows_do_not_hide_a_bad_one(case):
    m = Sketch()
    x = m.step("MatMul", m.input("x", [4096, WIDTH]), np.eye(WIDTH, dtype="f"), name="copy")
    x = m.step("LayerNormalization", x, np.ones(WIDTH, "f"), name="norm")
    m.show("MatMul", x, weight(m, "w1"), name="last", results=["y"])
    feed = m.feed()
    feed["x"][7] += 3000  # where f16 has steps of 2
    c = case(m, feed).compile("cpu", "--precision", "f16")
    got, want = c.run(), Oracle(m.model)(feed)["y"]
    assert relative_error(got, want) < 0.01 and relative_error(got[7], want[7]) > 0.2
    report = c.report()
    assert not report["agrees"] and report["row_error"] == pytest.approx(relative_error(got[7], want[7]), rel=0.2)
    assert c.compile("cpu", "--precision", "f16", *shlex.split(report["fault"]["flags"])).report()["agrees"]


def test_a_second_round_looks_behind_what_the_first_kept(case):
    m = Sketch()
    x = m.step("MatMul", m.input("x", [4, WIDTH]), weight(m, "w0"), name="first")
    x = m.step("MatMul", x, weight(m, "w1"), name="second")
    x = m.step("MatMul", x, weight(m, "w2", scale=30), name="third")
    m.show("Sin", m.step("MatMul", x, weight(m, "w3"), name="fourth"), name="wave")
    c, patterns = case(m, m.feed()).compile("cpu", "--precision", "f16"), []
    while fault := c.report("--tolerance", "3e-3")["fault"]:
        assert fault["keep_f32"] not in patterns
        patterns.append(fault["keep_f32"])
        c.compile("cpu", "--precision", "f16", "--keep-f32", "|".join(patterns))
    assert len(patterns) > 1


def test_an_overflow_is_named_before_an_earlier_departure(case):
    m = overflowing()
    c = case(m, m.feed(rows=5)).compile("cpu", "--precision", "f16")
    fault = c.report("--tolerance", "1e-6")["fault"]
    assert (fault["kind"], fault["node"]) == ("overflow", AWKWARD)


def test_a_nan_of_the_models_own_is_told_apart(case):
    m = Sketch()
    m.show("Tanh", m.step("Log", m.step("Neg", m.input("x", [9])), name="log"))
    fault = case(m, m.feed()).compile("cpu").report()["fault"]
    assert (fault["kind"], fault["node"], fault["keep_f32"]) == ("non_finite_in_model", "log", None)


def test_the_reference_has_scans_scatters_and_integers(case):
    m = Sketch()
    x, n = m.input("x", [4, 3]), m.input("n", [3, 3], np.int64)
    m.show("CumSum", m.step("ScatterND", x, m.input("at", [1, 1], np.int64), np.ones((1, 3), "f")), 1)
    m.show("ReduceMin", m.step("MatMul", n, n), [1])
    report = case(m, m.feed() | {"at": np.array([[-2]])}).compile("cpu").report()
    assert report["fault"] is None
    assert sum(tensor["output"] is not None for tensor in report["tensors"]) == 2


def test_what_cannot_be_compared_is_refused(case, tmp_path):
    m = overflowing()
    c = case(m, m.feed(rows=5)).compile("cpu")
    assert c.compare().returncode == 0

    def refusal(model, *flags):
        if isinstance(model, Sketch):
            onnx.save(model.model, tmp_path / "other.onnx")
            model = tmp_path / "other.onnx"
        result = c.compare(*flags, model=model)
        assert (result.returncode, result.stdout) == (1, "")
        return result.stderr

    for other, evidence in [
        (overflowing(last="renamed"), "the model has the node 'renamed' where the artifact has 'down'"),
        (overflowing(seed=1), "the weight 'w1' has other values"),
        (block(), "only the model has the input 'seen'"),
    ]:
        message = refusal(other)
        assert "was not compiled from this model" in message
        assert evidence in message
    assert "is a folder" in refusal(tmp_path)
    assert "absent.onnx" in refusal(tmp_path / "absent.onnx")
    assert "--tolerance can't be" in refusal(c.model, "--tolerance=-1")
