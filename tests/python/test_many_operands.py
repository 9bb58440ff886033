"""Operators with hundreds of operands: their results, and the form of code that keeps their builds linear."""

import numpy as np
import pytest

import braze
from onnx_sketch import Sketch, assert_same
from oracle import Oracle


def concat_of(widths, axis=1):
    sketch = Sketch()
    parts = [sketch.input(f"x{i}", ["n", width] if axis == 1 else [width, "n"]) for i, width in enumerate(widths)]
    return sketch, sketch.step("Concat", *parts, axis=axis)


def checked_sources(sketch, target, folder):
    model, oracle = sketch.compile(target, dump=folder), Oracle(sketch.model)
    for n in (1, 37):
        assert_same(model.run(sketch.feed(n=n)), oracle(sketch.feed(n=n)))
    return [path.read_text() for path in folder.glob("kernels/*")]


@pytest.mark.parametrize(
    ("widths", "axis", "has_vectors"),
    [([1, 2, 3] * 100, 1, False), ([4, 8] * 35, 1, True), ([1, 2] * 20, 0, False)],
    ids=["ragged", "whole vectors", "rows"],
)
def test_an_element_of_a_concat_finds_its_part_by_halves(target, tmp_path, widths, axis, has_vectors):
    sketch, joined = concat_of(widths, axis)
    sketch.output(joined)
    (source,) = checked_sources(sketch, target, tmp_path)
    assert source.count("} else {\n") == len(widths) - 1
    assert ("BRAZE_LANES" in source) == has_vectors


@pytest.mark.parametrize("widths", [[1, 2, 3] * 6, [8] * 16], ids=["ragged", "whole vectors"])
def test_a_concat_of_many_parts_fuses_into_rows_and_epilogues(target, tmp_path, widths):
    sketch, _ = concat_of(widths)
    parts = [f"x{i}" for i in range(len(widths))]

    def joined(op_type):
        return sketch.step("Concat", *(sketch.step(op_type, part) for part in parts), axis=1)

    sketch.show("Softmax", joined("Tanh"))
    sketch.show("CumSum", joined("Sigmoid"), 1)
    product = sketch.step("MatMul", sketch.input("y", ["n", 2]), np.ones((2, sum(widths)), "f"))
    sketch.show("Add", product, joined("Neg"))
    checked_sources(sketch, target, tmp_path)


def test_each_of_many_joined_lookups_checks_its_indices(target):
    sketch = Sketch()
    tables = np.random.default_rng(0).random((20, 10, 4), np.float32)
    ids = [sketch.input(f"ids{i}", ["n"], np.int64) for i in range(20)]
    sketch.show("Concat", *(sketch.step("Gather", tables[i], ids[i], name=f"look{i}") for i in range(20)), axis=1)
    model, inputs = sketch.compile(target), sketch.feed(n=5)
    assert_same(model.run(inputs), Oracle(sketch.model)(inputs))
    inputs["ids13"][4] = 10
    with pytest.raises(braze.Error, match="index 10 is out of range for node 'look13'"):
        model.run(inputs)


@pytest.mark.parametrize("op_type", ["Sum", "Max"])
def test_a_long_program_has_no_loop_for_each_step(target, tmp_path, op_type):
    sketch = Sketch()
    sketch.show(op_type, *(sketch.step("Floor", sketch.input(f"x{i}", ["n", 8])) for i in range(300)))
    assert max(source.count("BRAZE_LANES") for source in checked_sources(sketch, target, tmp_path)) <= 192


def test_the_parts_of_a_split_share_their_code(target, tmp_path):
    sketch = Sketch()
    sketch.show("Split", sketch.input("x", ["n", 600]), [1, 2, 3] * 100, axis=1, results=300)
    assert all(source.count("namespace kind") <= 3 for source in checked_sources(sketch, target, tmp_path))
