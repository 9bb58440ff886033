"""Ordinary ONNX files that have broken other compilers."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import braze
from onnx_sketch import INT64_MAX, INT64_MIN, Sketch, assert_same
from oracle import relative_error, run_onnxruntime


def weighted():
    """A model whose second weight is misaligned wherever it is stored after the first."""
    m = Sketch()
    random = np.random.default_rng(1)
    m.show("Add", m.input("bytes", [301], np.int8), random.integers(-9, 9, 301, np.int8))
    m.show("MatMul", m.input("x", [2, 20]), random.standard_normal((20, 30), np.float32))
    return m


def test_external_data_in_a_hub_cache_read_from_another_folder(target, tmp_path, monkeypatch):
    m = weighted()
    want = run_onnxruntime(m.model, m.feed())
    blobs, snapshot, elsewhere = (tmp_path / name for name in ("blobs", "snapshot", "elsewhere"))
    for folder in (blobs, snapshot, elsewhere):
        folder.mkdir()
    onnx.save(m.model, snapshot / "model.onnx", save_as_external_data=True, location="model.data", size_threshold=0)
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../blobs/{number}")
    monkeypatch.chdir(elsewhere)
    assert_same(braze.compile("../snapshot/model.onnx", target=target, tune="off").run(m.feed()), want)


def test_external_data_beyond_four_gigabytes(target, tmp_path):
    m = weighted()
    want = run_onnxruntime(m.model, m.feed())
    with (tmp_path / "sparse.data").open("wb") as file:
        file.seek(2**32)
        for tensor in m.graph.initializer:
            onnx.external_data_helper.set_external_data(tensor, "sparse.data", offset=file.tell())
            file.write(tensor.raw_data)
            tensor.ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(m.model.SerializeToString())
    assert_same(braze.compile(tmp_path / "model.onnx", target=target, tune="off").run(m.feed()), want)


def with_a_table_of_over_two_gigabytes(folder):
    """A sketch whose initializer "table" is zeros in a sparse file, but for its last two rows; and those rows."""
    m, rows, width = Sketch(), 2**19 + 2, 1024
    table = m.graph.initializer.add(name="table", data_type=TensorProto.FLOAT, dims=[rows, width])
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.data")
    last = np.arange(2 * width, dtype=np.float32).reshape(2, width)
    with (folder / "table.data").open("wb") as file:
        file.seek(2**31)
        file.write(last.tobytes())
    return m, last


def test_the_end_of_a_weight_of_over_two_gigabytes(tmp_path):
    m, last = with_a_table_of_over_two_gigabytes(tmp_path)
    y = m.show("Mul", m.step("Gather", "table", [-2, -1]), m.input("x", last.shape))
    onnx.save(m.model, tmp_path / "model.onnx")
    feed = m.feed()
    assert_same(braze.compile(tmp_path / "model.onnx", target="cpu").run(feed), {y: last * feed["x"]})


@pytest.mark.slow
def test_an_artifact_of_over_two_gigabytes(target, tmp_path):
    m, last = with_a_table_of_over_two_gigabytes(tmp_path)
    y = m.show("Gather", "table", m.input("ids", [3], np.int64))
    onnx.save(m.model, tmp_path / "model.onnx")
    model = braze.compile(tmp_path / "model.onnx", target=target, tune="off")
    assert model.inspect()["weight_bytes"] > 2**31
    assert_same(model.run({"ids": [2**19, -1, 7]}), {y: np.vstack([last, 0 * last[0]])})


def test_weights_in_typed_fields(target):
    m = Sketch()
    want = {}
    for dtype in ("bool", "int8", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"):
        want[dtype] = np.arange(-150, 150).astype(dtype)
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        m.graph.initializer.append(helper.make_tensor(dtype, element_type, [300], want[dtype].tolist()))
        m.output(dtype)
    assert not any(tensor.raw_data for tensor in m.graph.initializer)
    assert_same(m.compile(target).run({}), want)


def test_omitted_inputs_and_outputs_keep_later_positions(target):
    m = Sketch()
    x = m.input("x", [3, 4])
    m.show("Clip", x, None, 0.5)
    m.show("Slice", x, [0, 0], [3, 4], None, [2, 3])
    m.show("LayerNormalization", x, np.ones(4, np.float32), None, results=["y", "", "inverse_deviation"])
    m.assert_right(target)


def test_softmax_before_opset_13_spans_the_later_axes(target):
    m = Sketch(opset=11)
    y = m.show("Softmax", m.input("x", [2, 3, 4]))
    got = m.compile(target).run(m.feed())
    np.testing.assert_allclose(got[y].reshape(2, 12).sum(axis=1), 1, rtol=1e-6)
    assert_same(got, run_onnxruntime(m.model, m.feed()))


def test_slice_reshape_split_and_concat_at_their_edges(target):
    m = Sketch()
    x, matrix, empty = m.input("x", [10]), m.input("matrix", [2, 3]), m.input("empty", [2, 0])
    past, new = m.input("past", [1, 2, "past_length", 8]), m.input("new", [1, 2, 3, 8])
    no_past = m.input("no_past", [1, 2, 0, 8])
    feed = m.feed(past_length=0)
    want = {
        m.show("Slice", x, [2], [INT64_MAX]): feed[x][2:],
        m.show("Slice", x, [INT64_MIN], [3]): feed[x][:3],
        m.show("Slice", x, [INT64_MAX], [INT64_MIN], [0], [-3]): feed[x][::-3],
        m.show("Concat", past, new, axis=2): feed[new],
        m.show("Concat", no_past, new, axis=2): feed[new],
        m.show("Concat", feed[no_past], new, axis=2): feed[new],
        m.show("Reshape", matrix, [0, 3]): feed[matrix],
        m.show("Reshape", empty, [0, 2], allowzero=1): np.zeros((0, 2), np.float32),
    }
    want |= zip(m.show("Split", x, num_outputs=3, results=3), np.split(feed[x], [4, 8]), strict=True)
    assert_same(m.compile(target).run(feed), want)


def masked_attention(dtype, lowest):
    m = Sketch()
    q, k, v = (m.input(name, [2, 2, 6, 32], dtype) for name in "qkv")
    scores = m.step("Mul", m.step("MatMul", q, m.step("Transpose", k, perm=[0, 1, 3, 2])), dtype(0.02))
    mask = m.step("Where", m.input("keep", [2, 1, 1, 6], bool), dtype(0), dtype(lowest))
    weights = m.step("Softmax", m.step("Add", scores, mask))
    if lowest == -np.inf:
        weights = m.step("Where", m.step("IsNaN", weights), dtype(0), weights)
    m.show("MatMul", weights, v, results=["y"])
    return m


@pytest.mark.parametrize(
    ("dtype", "lowest"),
    [(np.float32, -3.4e38), *itertools.product([np.float32, np.float16], [-65504, -np.inf])],
)
def test_masks_in_half_precision_and_fully_masked_rows(target, dtype, lowest):
    m = masked_attention(dtype, lowest)
    feed = m.feed() | {"keep": np.array([[1, 1, 1, 1, 0, 0], [0] * 6], bool).reshape(2, 1, 1, 6)}
    in_f32 = feed | {name: np.float32(feed[name]) for name in "qkv"}
    want = run_onnxruntime(masked_attention(np.float32, lowest).model, in_f32)
    assert relative_error(m.compile(target, precision="f16").run(feed)["y"], want["y"]) < 5e-3


def test_dimension_names_are_hints_and_value_info_is_ignored(target):
    m = Sketch()
    past, new = m.input("past", ["past_sequence_length"]), m.input("new", [None])
    mask = m.input("mask", ["past_sequence_length + 1"])
    whole = m.step("Concat", past, new, axis=0)
    y = m.show("Mul", whole, mask)
    m.graph.value_info.append(helper.make_tensor_value_info(whole, TensorProto.INT8, [7, 7]))
    m.graph.output[0].CopyFrom(helper.make_tensor_value_info(y, TensorProto.FLOAT, ["past_sequence_length"]))
    model = m.compile(target, dims={"new_dim0": (1, 4)})
    feed = {past: np.float32([1, 2]), new: np.float32([3, 4, 5]), mask: np.float32([2, 2, 2, 2, 0])}
    assert model.run(feed)[y].tolist() == [2, 4, 6, 8, 0]
    with pytest.raises(braze.Error, match="mask"):
        model.run(feed | {mask: np.float32([1, 1, 1])})


def test_unusual_inputs_outputs_and_names(target):
    odd = ["/a:0 \"b\" 'c'\n*/ #error", "../größe/名前\\", "{0} %s"]
    m = Sketch()
    x = m.input(odd[0], [odd[2], 3])
    weight = m.constant(np.float32([1, 2, 3]), name=odd[2])
    m.graph.input.append(helper.make_tensor_value_info(weight, TensorProto.FLOAT, [3]))
    y = m.show("Add", x, weight, results=[odd[1]], name=odd[0])
    m.output(x, weight, y)
    feed = m.feed(**{odd[2]: 2})
    want = {y: feed[x] + np.float32([1, 2, 3]), x: feed[x], weight: np.float32([1, 2, 3])}
    assert_same(m.compile(target).run(feed), want)


def test_no_name_reaches_generated_code_or_a_path(target, tmp_path, empty_cache):
    def name(role):
        return f"../typed/{role}:0 \"a\" 'b'\né"

    m = Sketch()
    ids, table = m.input(name("input"), [name("dimension")], np.int64), np.ones((10, 8), np.float32)
    rows = m.step("Gather", m.constant(table, name("table")), ids, results=[name("value")], name=name("gather"))
    m.show("MatMul", rows, m.constant(table.T, name("weight")), results=[name("output")], name=name("product"))
    model = m.compile(target, dump=tmp_path / "dump")
    assert model.run({ids: [3]})[name("output")].tolist() == [[8] * 10]
    sources = list(tmp_path.glob("dump/kernels/*"))
    assert sources
    assert [source for source in sources if b"typed" in source.read_bytes()] == []
    assert [path for path in tmp_path.rglob("*") if "typed" in path.name] == []


def test_the_module_path_of_a_dynamo_export_names_its_node(target):
    m = Sketch()
    y = m.show("MatMul", m.input("x", [2, 20]), np.full((20, 30), 1 + 2**-12, np.float32))
    scopes = "['', 'encoder', 'encoder.layer.0.dense', 'linear']"
    m.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    feed = {"x": np.ones((2, 20), np.float32)}
    assert m.compile(target, precision="f16", keep_f32=r"^encoder\.layer\.0\.dense$").run(feed)[y][0, 0] > 20
    assert m.compile(target, precision="f16").run(feed)[y][0, 0] == 20
