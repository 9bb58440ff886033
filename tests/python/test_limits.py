"""The limits of docs/limits.md, sizes that would overflow, and a compile that can't finish writing."""

import os
import resource
import signal

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import braze
from onnx_sketch import Sketch


def refusal(sketch):
    (line,) = braze.check(sketch.model)
    return line


def sparse_file(path, size):
    path.touch()
    os.truncate(path, size)
    return path


def test_a_file_that_is_too_large(tmp_path, braze_cli):
    huge = sparse_file(tmp_path / "huge", 2 * 10**12)
    for read in (braze.load, braze.check):
        with pytest.raises(braze.Error, match="huge' has 2.0 TB, and the limit is 1.0 TB"):
            read(huge)
    timings = sparse_file(tmp_path / "timings.json", 3 * 10**9)
    assert "has 3.0 GB, and the limit is 1.0 GB" in braze_cli("cache", "import", timings).stderr


@pytest.mark.parametrize("key", ["format", "version"])
def test_timings_that_nest_too_deep(tmp_path, braze_cli, key):
    start = '{"format": "braze-timings", ' if key == "version" else "{"
    (path := tmp_path / "deep.json").write_text(f'{start}"{key}": {"[" * 10**6}{"]" * 10**6}}}')
    result = braze_cli("cache", "import", path)
    assert result.returncode > 0 and "nests more than 64 deep" in result.stderr


def test_too_many_nodes(tmp_path):
    nodes = onnx.GraphProto(node=[onnx.NodeProto()] * 1001).SerializeToString() * 1000
    assert len(nodes) < 2**21
    length = bytes([len(nodes) & 127 | 128, len(nodes) >> 7 & 127 | 128, len(nodes) >> 14])
    (path := tmp_path / "model.onnx").write_bytes(Sketch().model.SerializeToString() + b"\x3a" + length + nodes)
    (line,) = braze.check(path)
    assert "over 1000000 nodes" in line


def calling(levels, callee, calls):
    """Function f0 is called once. The body of function i is `calls` calls of callee(i), and the last has none."""
    m = Sketch()
    for level in range(levels + 1):
        body = [helper.make_node(callee(level), [], [], domain="local")] * calls if level < levels else []
        m.model.functions.append(helper.make_function("local", f"f{level}", [], [], body, m.model.opset_import))
    m.step("f0", results=0, domain="local")
    m.show("Neg", m.input("x", [2]))
    return m


def test_functions_that_multiply_nodes():
    assert "over 1000000 nodes" in refusal(calling(10, lambda level: f"f{level + 1}", 100))


def test_nesting():
    assert braze.check(calling(63, lambda level: f"f{level + 1}", 1).model) == []
    assert "nest over 64 deep" in refusal(calling(64, lambda level: f"f{level + 1}", 1))
    assert "calls itself" in refusal(calling(1, lambda level: "f0", 2))


def test_the_highest_rank_runs():
    m = Sketch()
    m.show("Neg", m.step("Reshape", m.input("x", [3]), [1] * 63 + [3]))
    (y,) = m.compile().run({"x": np.float32([1, 2, 3])}).values()
    assert y.ndim == 64 and y.ravel().tolist() == [-1, -2, -3]


def empty_weight(m, dims):
    m.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims))
    return "w"


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ([1] * 65, "65 axes, and the limit is 64"),
        ([2**24, 2**24 + 1], "over the limit of 2^48 elements"),
        ([0, 2**62, 2**62], "over the limit of 2^48 elements"),
    ],
)
@pytest.mark.parametrize(
    "make",
    [
        lambda m, shape: m.input("x", shape),
        empty_weight,
        lambda m, shape: m.step("Expand", m.input("x", []), shape),
        lambda m, shape: m.step("ConstantOfShape", shape),
    ],
)
def test_a_tensor_that_is_too_large(make, shape, message):
    m = Sketch()
    m.show("Neg", make(m, shape))
    assert message in refusal(m)


@pytest.mark.parametrize("op_type", ["Expand", "Reshape", "Tile", "Unsqueeze", "Pad"])
def test_a_list_of_sizes_longer_than_any_rank(op_type):
    m = Sketch()
    m.show(op_type, m.input("x", [1]), m.step("Expand", [1], [2**19]))
    assert "has 524288 numbers, and a tensor has at most 64 axes" in refusal(m)


def test_a_huge_broadcast_is_not_computed_to_read_one_element():
    m = Sketch()
    spread = m.step("Add", m.step("Expand", [2], [2**40]), 1)
    m.show("Range", 0, 7, m.step("Gather", spread, 5))
    (y,) = m.compile().run({}).values()
    assert y.tolist() == [0, 3, 6]


def test_a_size_that_doubles_in_length_with_each_node():
    m = Sketch()
    size = m.step("Shape", m.input("x", ["n"]))
    for i in range(16):
        size = m.step("Add", m.step("Mod", size, [1009 + i], fmod=1), m.step("Div", size, [3]))
    m.show("ConstantOfShape", size)
    assert "ConstantOfShape node" in refusal(m)


@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "kill"])
def test_a_compile_that_stops_while_writing_leaves_the_old_output(tmp_path, braze_cli, killed):
    m = Sketch()
    m.show("Add", m.input("x", [2**20]), np.arange(2**20, dtype=np.float32))
    onnx.save(m.model, source := tmp_path / "model.onnx")
    (folder := tmp_path / "out").mkdir()
    (output := folder / "model.braze").write_bytes(old := b"\x89BRAZE\r\n, the old output")

    def allow_half():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Unless it is ignored, this signal ends the process in the middle of the write, with no clean-up.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)

    result = braze_cli("compile", source, "-o", output, "--target", "cpu", preexec_fn=allow_half)
    if killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert result.returncode > 0 and "model.braze': File too large. Raise `ulimit -f`" in result.stderr
        assert list(folder.iterdir()) == [output]
    assert output.read_bytes() == old
