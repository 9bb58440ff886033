"""Independent small regions share a launch, and those that depend on each other never do."""

import numpy as np
import pytest

import braze
from onnx_sketch import Sketch, assert_same
from oracle import Oracle
from plans import launch_names, launches


def split(shape, sizes, dtype=np.int64):
    sketch = Sketch()
    sketch.show("Split", sketch.input("x", shape, dtype), sizes, axis=1, results=len(sizes))
    return sketch


def distinct_integers(*shape):
    return {"x": np.arange(np.prod(shape)).reshape(shape)}


def nodes_by_launch(model):
    return [sorted(launch["nodes"]) for launch in launches(model)]


def refusals(dump):
    return max(dump.glob("*packs_of_bucket*")).read_text().partition("Not fused:")[2]


def every_kind():
    """A pointwise op, a gather, a scan, and reductions of narrow rows, of wide rows and of columns."""
    sketch = Sketch()
    x, y = sketch.input("x", ["n", 24]), sketch.input("y", [5, "m"])
    sketch.show("Tanh", y)
    sketch.show("Gather", sketch.input("table", [10, 7]), sketch.input("ids", ["n"], np.int64))
    sketch.show("CumSum", y, 1)
    sketch.show("ReduceSum", x, [1])
    sketch.show("Softmax", sketch.input("wide", [3, 2048]))
    sketch.show("ReduceMax", sketch.input("odd", [2, 3001]), [1])
    sketch.show("ReduceMin", sketch.input("tall", [20, 100]), [0])
    sketch.show("ReduceSum", y, [1])
    return sketch


def test_a_split_into_182_columns_is_one_launch(target):
    sketch = split([75, 182], [1] * 182)
    assert launch_names(sketch.compile(target)) == ["182 x copy"]
    sketch.assert_right(target, distinct_integers(75, 182))


def test_vertical_fusion_alone_leaves_a_launch_for_each_column(target):
    assert launch_names(split([75, 3], [1] * 3).compile(target, fusion="vertical")) == ["copy"] * 3


def test_a_reduction_a_gather_and_a_pointwise_op_share_a_launch(target):
    sketch = Sketch()
    sketch.show("ReduceSum", sketch.input("x", [37, 300]), [1], name="sum")
    sketch.show("Gather", sketch.input("table", [10, 6]), sketch.input("ids", [4, 5], np.int64), name="gather")
    sketch.show("Tanh", sketch.input("y", [20001]), name="tanh")
    model = sketch.compile(target)
    assert launch_names(model) == ["gather | tanh | reduce_sum"]
    assert nodes_by_launch(model) == [["gather", "sum", "tanh"]]
    sketch.assert_right(target)


@pytest.mark.kernels
def test_members_of_every_kind_take_any_shape(target):
    sketch = every_kind()
    assert len(sketch.compile(target).inspect()["buckets"][0]["launches"]) == 1
    sizes = [(1, 1), (7, 33), (0, 5), (3, 0), (1500, 2), (2, 70)]
    sketch.assert_right(target, *(sketch.feed(n=n, m=m) for n, m in sizes))


@pytest.mark.parametrize("gpu_target", ["sm_80", "sm_90"])
@pytest.mark.usefixtures("cuda_build")
def test_horizontal_fusions_build_for_gpus(gpu_target):
    assert len(every_kind().compile(gpu_target).inspect()["buckets"][0]["launches"]) == 1
    assert launch_names(split([2, 4000], [1] * 4000).compile(gpu_target)) == ["4000 x copy"]


def test_alike_members_of_different_sizes_share_code(target, tmp_path):
    sketch = Sketch()
    shapes = [[4 * size] for size in (2, 9000, 3, 700, 5000)] + [["n", 4], ["m", 8], ["n", 12]]
    for i, shape in enumerate(shapes):
        sketch.show("Neg", sketch.input(f"x{i}", shape))
    assert sketch.compile(target, dump=tmp_path).inspect()["buckets"][0]["launches"][0]["name"] == "8 x neg"
    assert all("kind1" not in source.read_text() for source in tmp_path.glob("kernels/pack*"))
    sketch.assert_right(target, *(sketch.feed(n=n, m=m) for n, m in [(1, 1), (0, 5000), (9000, 0)]))


def test_uneven_parts_keep_their_own_alignment(target):
    sizes = [8, 1, 8, 2, 8, 5, 8, 16, 8]
    sketch = split(["n", sum(sizes)], sizes, np.float16)
    sketch.assert_right(target, sketch.feed(n=1), sketch.feed(n=700))


@pytest.mark.parametrize(("outputs", "expected_launches"), [(1000, 1), (10_000, 4)])
def test_many_outputs_fit_the_parameter_space_and_share_their_code(target, tmp_path, outputs, expected_launches):
    model = split([3, outputs], [1] * outputs).compile(target, dump=tmp_path)
    assert len(launches(model)) == expected_launches
    assert all(source.stat().st_size < 2000 for source in tmp_path.glob("kernels/*"))
    feed = distinct_integers(3, outputs)
    np.testing.assert_array_equal(np.hstack(list(model.run(feed).values())), feed["x"])


def test_members_may_differ_by_more_than_an_int64_holds(target):
    sketch = Sketch()
    n = sketch.step("Squeeze", sketch.step("Shape", sketch.input("x", ["n"])))
    for start in (-(2**62) - 9, 2**62 + 9):
        sketch.show("Add", sketch.step("Range", 0, n, 1), start)
    assert launch_names(sketch.compile(target)) == ["2 x copy"]
    sketch.assert_right(target, sketch.feed(n=5))


def test_many_kinds_are_spread_over_kernels(target):
    sketch = Sketch()
    x = sketch.input("x", [5])
    for i in range(40):
        sketch.show("Add", x, i + 0.5, name=f"add{i:02}")
    names = [f"add{i:02}" for i in range(40)]
    assert nodes_by_launch(sketch.compile(target)) == [names[:20], names[20:]]
    sketch.assert_right(target)


def test_a_bad_index_is_blamed_on_its_own_member(target):
    sketch = Sketch()
    for i in range(3):
        sketch.show("Gather", sketch.input(f"table{i}", [10 + i]), sketch.input(f"ids{i}", [4], np.int64), name=f"g{i}")
    model = sketch.compile(target)
    assert launch_names(model) == ["3 x gather"]
    for i in range(3):
        with pytest.raises(braze.Error, match=f"'g{i}'"):
            model.run(sketch.feed() | {f"ids{i}": np.full(4, 10 + i)})
    assert_same(model.run(sketch.feed()), Oracle(sketch.model)(sketch.feed()))


def test_a_consumer_that_reads_its_producer_transposed_comes_after_it(target, tmp_path):
    sketch = Sketch()
    produced = sketch.show("Tanh", sketch.input("x", [300, 300]), name="producer")
    sketch.show("Add", sketch.step("Transpose", produced, name="transpose"), produced, name="consumer")
    assert nodes_by_launch(sketch.compile(target, dump=tmp_path)) == [["producer"], ["consumer", "transpose"]]
    assert "'consumer' (Add): it depends on the launch of tanh of node 'producer'" in refusals(tmp_path)
    sketch.assert_right(target)


def test_a_consumer_of_a_reduction_comes_after_it(target):
    sketch = Sketch()
    totals = sketch.step("ReduceMax", sketch.input("x", [200, 500]), [1], keepdims=0, name="reduction")
    sketch.show("Mul", sketch.input("y", [3, 200]), totals, name="consumer")
    sketch.show("Neg", sketch.input("z", [9]), name="bystander")
    first, second = nodes_by_launch(sketch.compile(target))
    assert (first, second[0]) == (["bystander", "reduction"], "consumer")
    sketch.assert_right(target)


@pytest.mark.parametrize("order", ["a1 a2 b1 b2", "a1 b1 b2 a2", "b1 a1 a2 b2"])
def test_two_merges_that_would_close_a_cycle_are_not_both_made(target, order):
    """a2 needs a1 and b2 needs b1. So a1 may join b2, and b1 may join a2, but not both."""
    sketch = Sketch()
    last = {"a": sketch.input("a", [40, 40]), "b": sketch.input("b", [30, 30])}
    for name in order.split():
        last[name[0]] = sketch.step("CumSum", last[name[0]], int(name[1]) - 1, name=name)
    sketch.output(*last.values())
    first, second = nodes_by_launch(sketch.compile(target))
    assert first == ["a1", "b1"]
    assert {"a2", "b2"} <= set(second)
    feed = {name: np.round(values) for name, values in sketch.feed().items()}  # so that sums are exact
    sketch.assert_right(target, feed)


def test_a_dependence_through_a_matmul_keeps_small_regions_apart(target):
    sketch = Sketch()
    before = sketch.step("Tanh", sketch.input("x", [4, 8]))
    sketch.show("Softmax", sketch.step("MatMul", before, sketch.input("w", [8, 8])))
    assert launch_names(sketch.compile(target)) == ["tanh", "matmul", "softmax"]


def test_an_early_region_waits_for_a_later_launch_to_join(target):
    sketch = Sketch()
    sketch.show("Tanh", sketch.input("y", [7]))
    sketch.show("Softmax", sketch.step("MatMul", sketch.input("x", [4, 8]), sketch.input("w", [8, 8])))
    assert launch_names(sketch.compile(target)) == ["matmul", "tanh | softmax"]
    sketch.assert_right(target)


def test_large_work_keeps_its_own_launch(target, tmp_path):
    sketch = Sketch()
    sketch.show("Neg", sketch.input("small", [8]))
    sketch.show("Tanh", sketch.input("large", [1 << 20]), name="large")
    sketch.show("Softmax", sketch.input("wide", [1, 32000]), name="wide")
    assert sorted(launch_names(sketch.compile(target, dump=tmp_path))) == ["neg", "softmax", "tanh"]
    assert "'large' (Tanh): it moves 8.4 MB" in refusals(tmp_path)
    assert "'wide' (Softmax): its rows of 32000 are too wide" in refusals(tmp_path)


@pytest.mark.usefixtures("cuda_build")
def test_each_bucket_fuses_what_is_small_at_its_shape():
    sketch = Sketch()
    x = sketch.input("x", ["n", 256])
    sketch.show("ReduceMax", x, [1])
    sketch.show("Gather", x, sketch.input("ids", [200], np.int64), axis=1)
    counts = [len(bucket["launches"]) for bucket in sketch.compile("sm_90").inspect()["buckets"]]
    assert (counts[0], counts[-1]) == (1, 2)
