"""Damaged, invalid and unsupported models: each gets one message with the cause and what to do."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import braze
from onnx_operators import MANUAL, current_manual
from onnx_sketch import Sketch

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90387606\n"


def small():
    m = Sketch()
    m.show("Add", m.input("x", [400]), m.constant(np.ones(400, np.float32), "weight"), name="add")
    return m


def invalid(source):
    """The message for a model that is wrong, rather than beyond Braze."""
    with pytest.raises(braze.Error) as caught:
        braze.compile(source, target="cpu", tune="off")
    assert not isinstance(caught.value, braze.UnsupportedError)
    assert "\n" not in str(caught.value)
    assert "internal error" not in str(caught.value)
    return str(caught.value)


def refusals(sketch):
    with pytest.raises(braze.UnsupportedError) as caught:
        sketch.compile()
    return [line.strip() for line in str(caught.value).splitlines()[1:]]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "can't open the model.*Check the path"),
        (b"", "is empty"),
        (LFS_POINTER, "Git LFS pointer.*git lfs pull"),
        (b"<!DOCTYPE html><html>Not found</html>", "not an ONNX model.*web page"),
        (b"PK\x03\x04" + bytes(40), "not an ONNX model.*PyTorch checkpoint"),
        ((2).to_bytes(8, "little") + b"{}", "not an ONNX model.*safetensors"),
        (b'{"model_type": "bert"}', "not an ONNX model"),
    ],
    ids=["missing", "empty", "lfs", "html", "zip", "safetensors", "json"],
)
def test_a_file_that_is_no_model(tmp_path, contents, message):
    path = tmp_path / "model.onnx"
    if contents is not None:
        path.write_bytes(contents)
    assert re.search(message, invalid(path))
    assert str(path) in invalid(path)


def test_a_model_cut_at_any_byte(tmp_path):
    m = Sketch()
    m.show("Add", m.input("x", [2]), [1.0, 2.0])
    whole, path = m.model.SerializeToString(), tmp_path / "model.onnx"
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        assert re.search("truncated or damaged.*Download or export it again", invalid(path)), length


@pytest.mark.parametrize(
    ("entries", "contents", "message"),
    [
        ({"location": "absent.data"}, b"", "absent.data' is missing"),
        ({"location": "{folder}/w.data"}, bytes(1600), "outside the model's folder"),
        ({"location": "../{name}/w.data"}, bytes(1600), "outside the model's folder"),
        ({"location": "w.data"}, bytes(1599), "needs 1600 bytes at offset 0.*only 1599.*truncated"),
        ({"location": "w.data", "offset": str(2**64 - 1)}, bytes(1600), "truncated"),
        ({"location": "w.data", "offset": "-4"}, bytes(1600), "offset '-4', which is not a byte count"),
        ({"location": "w.data", "length": "800"}, bytes(1600), r"800 bytes of data, but f32\[400\] needs 1600"),
        ({"location": "w.data"}, LFS_POINTER, "Git LFS pointer"),
        ({}, b"", "names no file"),
    ],
    ids=["missing", "absolute", "parent", "short", "huge-offset", "negative-offset", "length", "lfs", "no-location"],
)
def test_bad_external_data(tmp_path, entries, contents, message):
    m = small()
    weight = m.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=value.format(folder=tmp_path, name=tmp_path.name))
    (tmp_path / "w.data").write_bytes(contents)
    (tmp_path / "model.onnx").write_bytes(m.model.SerializeToString())
    assert re.search(f"initializer 'weight': .*{message}", invalid(tmp_path / "model.onnx"))


def test_external_data_needs_a_path(tmp_path):
    onnx.save(small().model, tmp_path / "model.onnx", save_as_external_data=True)
    assert "Give the model's path" in invalid(onnx.load(tmp_path / "model.onnx", load_external_data=False))


@pytest.mark.parametrize(
    ("dims", "message"),
    [([401], r"1600 bytes of data, but f32\[401\] needs 1604"), ([-400], "negative"), ([2**40, 2**40], "overflows")],
)
def test_a_weight_of_the_wrong_size(dims, message):
    m = small()
    m.graph.initializer[0].dims[:] = dims
    assert re.search(f"initializer 'weight': .*{message}", invalid(m.model))


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([("ghost", "y")], "node 'Neg_0' .*'ghost' is undefined"),
        ([("x", "t")], "'y' is undefined"),
        ([("y", "t"), ("t", "y")], "'t' depends on itself.*cycle"),
        ([("x", "y"), ("x", "y")], "'y' is defined twice"),
    ],
)
def test_a_badly_wired_graph(edges, message):
    m = Sketch()
    m.input("x", [2])
    for operand, result in edges:
        m.step("Neg", operand, results=[result])
    m.output("y")
    assert re.search(message, invalid(m.model))


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "message"),
    [
        ("Add", [np.ones(4, np.float32)], {}, r"broadcasts \[2, 3\] with \[4\]"),
        ("Add", [], {}, "input 1 is missing"),
        ("Softmax", [], {"axis": 2}, "axis 2 is out of range for rank 2"),
        ("Softmax", [], {"axis": 1.0}, "'axis' must be INT, not FLOAT"),
        ("Concat", [], {}, "'axis' is missing"),
        ("Reshape", [[4, -1]], {}, r"reshapes \[2, 3\] to"),
        ("Reshape", [[-1, -1]], {}, "only one extent may be -1"),
        ("Slice", [[0], [1], [0], [0]], {}, "step is 0"),
        ("Slice", [[0] * 3, [1] * 3], {}, "axis 2 is out of range"),
        ("Split", [[1, 1]], {"axis": 1, "results": 2}, r"splits 3 into \[1, 1\]"),
        ("Squeeze", [[1]], {}, "squeezes axis 1"),
        ("Transpose", [], {"perm": [0, 0]}, "repeated"),
        ("GatherND", [[[0, 0, 0]]], {}, "can't index"),
        ("Einsum", [], {"equation": "ij->k"}, "no input has"),
        ("Einsum", [], {"equation": "ijk"}, "must have rank 3"),
        ("Neg", [], {"results": 2}, "lists 2 outputs"),
    ],
)
def test_an_invalid_node_is_named(op_type, operands, attributes, message):
    m = Sketch()
    m.show(op_type, m.input("x", [2, 3]), *operands, name="culprit", **attributes)
    assert re.search(rf"^node 'culprit' \({op_type}\): .*{message}", invalid(m.model))


def test_all_that_is_unsupported_is_listed_at_once():
    m = Sketch()
    x, ids = m.input("x", ["n", 4]), m.input("ids", [2], np.int64)
    m.show("Identity", m.input("words", [2], object))
    m.show("Identity", m.input("anything", None))
    m.constant(np.array(["unused"], object))
    first = m.step("Hardmax", x, name="first")
    m.show("Hardmax", m.step("Reshape", first, ids))  # the Reshape depends on a refusal, so it is skipped
    m.show("BiasSplitGelu", x, domain="com.microsoft", name="gelu")
    m.show("Reshape", m.step("Neg", x), ids, name="reshape")
    m.show("Relu", x, name="relu", leak=0.5)
    m.show("Neg", x, x, name="neg")
    m.show("Gelu", x, approximate="sigmoid", name="quick")
    m.show("Cast", x, to=TensorProto.FLOAT8E5M2, name="cast")
    m.show("ScatterND", x, [[0]], np.ones((1, 4), np.float32), reduction="add", name="scatter")
    m.show("Dropout", x, 0.5, True, name="dropout")
    m.show("ReduceSum", x, m.step("Shape", x, end=1, results=["rows"]), name="sum")
    expected = [
        "input 'words': the element type STRING is not supported",
        "input 'anything': its rank is unknown",
        "2 Hardmax nodes, such as 'first': this operator is not supported",
        "com.microsoft.BiasSplitGelu node 'gelu': this operator of ONNX Runtime",
        "Reshape node 'reshape': the shape, 'ids', must be known when compiling, and can't depend on tensor data",
        "Relu node 'relu': the attribute 'leak' is not supported",
        "Neg node 'neg': input 1 is not supported",
        "Gelu node 'quick': approximate='sigmoid' is not supported. Export with 'none' or 'tanh'",
        "Cast node 'cast': the element type FLOAT8E5M2 is not supported",
        "ScatterND node 'scatter': reduction='add' is not supported",
        "Dropout node 'dropout': training mode is not supported",
        "ReduceSum node 'sum': the axes, 'rows', must be constant, not [n]. Pin those dimensions with --dim",
    ]
    lines = refusals(m)
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected
    assert braze.check(m.model) == lines
    assert braze.check(small().model) == []


def test_an_opset_from_the_future():
    m = small()
    newest = onnx.defs.onnx_opset_version()
    m.model.opset_import[0].version = newest + 1
    (line,) = refusals(m)
    assert line.startswith(f"opset {newest + 1} is newer than {newest}")


def test_a_function_that_calls_itself():
    m = Sketch()
    again = helper.make_node("Again", ["a"], ["b"], domain="local")
    m.model.functions.append(helper.make_function("local", "Again", ["a"], ["b"], [again], m.model.opset_import))
    m.show("Again", m.input("x", [2]), domain="local")
    (line,) = refusals(m)
    assert "a function calls itself" in line


def test_the_manual_lists_each_operator_with_its_first_opset():
    m = Sketch(opset=1)
    text = m.input("text", [1], object)  # so that each node's operator is looked up, and none is imported
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    for name in names:
        m.show(name, text)
    first_opsets = dict.fromkeys(names, "1")
    for line in refusals(m)[1:]:
        if since := re.search(r"supported from opset (\d+)", line):
            first_opsets[line.split()[0]] = since[1]
        else:
            del first_opsets[line.split()[0]]

    manual = MANUAL.read_text()
    assert manual == current_manual(), "run scripts/onnx_operators.py"
    assert dict(re.findall(r"`(\w+)` (\d+)\+", manual)) == first_opsets


def test_axes_that_differ_are_called_what_the_model_calls_them():
    m = Sketch()
    m.show("Sum", m.input("x", ["batch", 4]), m.input("y", ["batch", 4]), m.input("p", ["rows", 4]))
    model, feed = m.compile(), m.feed(batch=2, rows=1)
    with pytest.raises(braze.Error, match="'rows' equal to 'batch'.*--dim rows=1"):
        model.run(feed)
    with pytest.raises(braze.Error, match="has 'batch' for both"):
        model.run(feed | {"y": feed["p"]})
    (total,) = m.compile(dims={"rows": 1}).run(feed).values()
    np.testing.assert_allclose(total, sum(feed.values()), rtol=1e-6)
