"""ONNX's own node test cases, from the installed package: none is wrong, and none that is promised is refused."""

import copy
import math
import re
import warnings
from collections import defaultdict

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import braze
from onnx_operators import MANUAL

# The manual's operators, less those that it limits in ways that the cases go beyond.
LIMITED = {"BatchNormalization", "DequantizeLinear", "Dropout", "If", "Resize", "ScatterND"}
PROMISED = set(re.findall(r"`(\w+)` \d+\+", MANUAL.read_text())) - LIMITED
TYPES = {getattr(TensorProto, t) for t in ("FLOAT", "FLOAT16", "DOUBLE", "INT8", "UINT8", "INT32", "INT64", "BOOL")}
# The first input of each operator that gives a shape, an axis or an offset. Exporters write those as constants.
FIRST_STATIC = {"ConstantOfShape": 0, "Range": 0} | dict.fromkeys(
    ("CumSum", "Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze"),
    1,
)
# The expected values are rounded at every step, and a fused kernel's are not.
SLACK = {"float64": 1e-7, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def is_promised(model):
    types = {value.type.tensor_type.elem_type for value in [*model.graph.input, *model.graph.output]}
    return types <= TYPES and all(node.op_type in PROMISED and not node.domain for node in model.graph.node)


def static_values(graph):
    names = set()
    for node in reversed(graph.node):
        if node.op_type not in ("Shape", "Size") and names.intersection(node.output):
            names.update(node.input)
        first = 1 if node.op_type.startswith("Reduce") else FIRST_STATIC.get(node.op_type, len(node.input))
        names.update(filter(None, node.input[first:]))
    return names


def prepare(case, is_folded):
    """The model and its feed. If it is to be folded, every input becomes a constant."""
    inputs, _ = case.data_sets[0]
    model, feed = copy.deepcopy(case.model), {}
    static = static_values(model.graph)
    for info, value in zip(model.graph.input, inputs, strict=False):
        if info.type.HasField("tensor_type") and (is_folded or info.name in static):
            model.graph.initializer.append(numpy_helper.from_array(as_array(value), info.name))
        elif info.type.HasField("tensor_type"):
            feed[info.name] = as_array(value)
    return model, feed


def check(case, target, is_folded):
    model, feed = prepare(case, is_folded)
    _, outputs = case.data_sets[0]
    results = braze.compile(model, target=target, tune="off").run(feed)
    for info, want in zip(model.graph.output, map(as_array, outputs), strict=True):
        got = results[info.name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if slack := SLACK.get(want.dtype.name):
            np.testing.assert_allclose(np.float64(got), np.float64(want), rtol=max(case.rtol, slack), atol=slack)
        else:
            np.testing.assert_array_equal(got, want)


def assert_all_right(cases, target, is_folded):
    faults = []
    for case in cases:
        try:
            check(case, target, is_folded)
        except (AssertionError, braze.Error) as error:
            if is_promised(case.model) or not isinstance(error, braze.UnsupportedError):
                faults.append(f"{case.name}: {error}")
    assert not faults, "\n".join(faults)


def test_no_promised_case_is_refused(cases):
    refusals = {case.name: braze.check(prepare(case, is_folded=False)[0]) for case in cases if is_promised(case.model)}
    assert len(refusals) > 500
    assert {name: lines for name, lines in refusals.items() if lines} == {}


def test_each_operator_with_constant_inputs(cases):
    """The compiler evaluates most of these itself. Up to 3 cases of each operator are run, evenly spread."""
    by_operator = defaultdict(list)
    for case in cases:
        if len(case.model.graph.node) == 1:
            by_operator[case.model.graph.node[0].op_type].append(case)
    assert PROMISED - by_operator.keys() <= {"GlobalLpPool"}  # ONNX has no case of it, so test_windows.py does
    spread = [case for own in by_operator.values() for case in own[:: math.ceil(len(own) / 3)]]
    assert_all_right(spread, "cpu", is_folded=True)


def test_resize_refuses_only_the_cases_that_onnx_runtime_reads_otherwise(cases):
    resizes = [case for case in cases if case.name.startswith("test_resize")]
    refused = [case.name for case in resizes if braze.check(prepare(case, is_folded=False)[0])]
    assert sorted(refused) == [f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("cubic", "linear")]
    assert_all_right(resizes, "cpu", is_folded=True)


@pytest.mark.slow
def test_every_case_with_kernels(cases, target):
    assert_all_right(cases, target, is_folded=False)
