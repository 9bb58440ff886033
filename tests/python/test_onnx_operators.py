"""Each operator against ONNX Runtime, a family to a model. Sizes are symbolic wherever the operator allows."""

import itertools

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import braze
from onnx_sketch import INT64_MAX, INT64_MIN, Sketch, assert_same
from oracle import run_onnxruntime


def reference(sketch):
    """ONNX's own implementation, for what ONNX Runtime lacks."""
    evaluator = ReferenceEvaluator(sketch.model)
    return lambda feed: dict(zip(evaluator.output_names, map(np.asarray, evaluator.run(None, feed)), strict=True))


def test_float_functions(target):
    m = Sketch()
    x, y = m.input("x", ["n", 5]), m.input("y", [5])
    for op in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Round", "Sign", "Sin", "Sqrt"):
        m.show(op, x)
    for op in ("Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Softplus", "Tanh"):
        m.show(op, x)
    for op in ("Add", "Div", "Mul", "Pow", "Sub", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
        m.show(op, x, y)
    for op in ("Max", "Mean", "Min", "Sum"):
        m.show(op, x, x, m.step("Cos", x))
    m.show("Gelu", x, approximate="tanh")
    m.show("Elu", x, alpha=0.3)
    m.show("LeakyRelu", x, alpha=1.5)
    m.show("HardSigmoid", x, alpha=0.4, beta=0.1)
    m.show("Clip", x, -1.0, 0.5)
    m.show("Mod", x, y, fmod=1)
    m.show("Pow", x, 3)
    m.show("Softplus", m.step("Mul", x, 100.0))
    m.show("Dropout", x, 0.5, False, results=2)
    m.assert_right(target, m.feed(n=7))


def test_integers_bools_and_casts(target):
    m = Sketch()
    x, i, j = m.input("x", [24]), m.input("i", [24], np.int32), m.input("j", [24], np.int32)
    p, q = m.input("p", [24], bool), m.input("q", [24], bool)
    for op in ("Div", "Mod", "Max", "Equal"):
        m.show(op, i, j)
    for op in ("And", "Or", "Xor"):
        m.show(op, p, q)
    for to in (TensorProto.BOOL, TensorProto.INT8, TensorProto.INT64, TensorProto.FLOAT16, TensorProto.DOUBLE):
        m.show("Cast", x, to=to)
    m.show("Mod", i, j, fmod=1)
    m.show("Pow", i, 3)
    m.show("Pow", m.step("Abs", i), 0.5)
    m.show("Sign", i)
    m.show("Where", m.step("Not", p), i, j)
    m.show("CastLike", p, x)
    m.show("IsNaN", x)
    for signs in ({}, {"detect_negative": 0}, {"detect_positive": 0}):
        m.show("IsInf", m.step("Div", x, m.step("CastLike", p, x)), **signs)
    m.assert_right(target)


def test_constants_and_ranges(target):
    m = Sketch()
    x = m.input("x", ["n", 3, "k"])
    n = m.step("Gather", m.show("Shape", x), 0)
    m.show("Shape", x, start=-2, end=100)
    m.show("Size", x)
    for value in ({"value_int": INT64_MAX}, {"value_ints": [1, -2]}, {"value_float": 0.5}, {"value_floats": [1.5]}):
        m.show("Constant", **value)
    m.show("ConstantOfShape", m.step("Shape", x))
    m.show("ConstantOfShape", [2, 0], value=numpy_helper.from_array(np.array([7], np.int32)))
    m.show("Range", 2, n, 3)
    m.show("Range", n, -1, -2)
    m.show("Range", 0.0, m.step("Cast", n, to=TensorProto.FLOAT), 2.0)
    m.show("Range", 1.0, -0.6, -0.25)
    m.assert_right(target, m.feed(n=9, k=2), m.feed(n=1, k=4), m.feed(n=0, k=1))


def test_layouts(target):
    m = Sketch()
    x = m.input("x", ["n", 4, "k"])
    m.show("Reshape", x, [2, -1])
    m.show("Flatten", x, axis=-1)
    m.show("Flatten", x, axis=3)
    m.show("Squeeze", m.show("Unsqueeze", x, [-1, 1]), [1])
    m.show("Transpose", x)
    m.show("Transpose", x, perm=[1, 2, 0])
    m.show("Expand", x, [2, 1, 1, 1])
    m.show("Tile", x, [2, 1, 3])
    m.show("Concat", x, m.step("Neg", x), axis=-1)
    m.show("Split", x, [1, 3], axis=1, results=2)
    m.show("Split", x, axis=2, num_outputs=2, results=2)
    m.show("Trilu", x)
    m.show("Trilu", x, -1, upper=0)
    m.show("Pad", x, [1, -1, 0, 0, 2, 1], 7.0)
    for mode in ("edge", "reflect", "wrap"):
        m.show("Pad", x, [2, 1, 1, 2], None, [1, -1], mode=mode)
    m.assert_right(target, m.feed(n=2, k=3), m.feed(n=1, k=6))


def test_slices_clamp_to_a_symbolic_extent(target):
    m = Sketch()
    x, other = m.input("x", ["n"], np.int32), m.input("other", ["k"])
    bounds = [(0, INT64_MAX), (INT64_MIN, -2), (-3, 100), (2, 5), (4, 1)]
    for (start, end), step in itertools.product(bounds, (1, 2)):
        m.show("Slice", x, [start], [end], [0], [step])
    for start, end, step in [
        (INT64_MAX, INT64_MIN, -1),
        (-2, 0, -2),
        (3, -9, -1),
        (1, 9, INT64_MAX),
        (-1, -9, -(2**62)),
    ]:
        m.show("Slice", x, [start], [end], [0], [step])
    k = m.step("Shape", other)
    m.show("Slice", x, m.step("Sub", k, [4]), [INT64_MAX])  # of either sign
    m.show("Slice", x, m.step("Neg", k), [INT64_MAX])
    m.show("Slice", x, [0], m.step("Sub", k, [1]))
    m.assert_right(target, *(m.feed(n=n, k=k) for n in (0, 1, 3, 8) for k in (1, 4, 6)))


def test_a_slice_near_the_end_takes_every_size_that_is_allowed():
    m = Sketch()
    x = m.input("x", ["n"])
    n = m.step("Shape", x)
    for start in m.step("Sub", n, [2]), m.step("Sub", [1], n), m.step("Sub", m.step("Div", n, [2]), [1]):
        m.show("Slice", x, start, [INT64_MAX])
    model = m.compile(dims={"n": (1, 64)})
    for feed in (m.feed(n=n) for n in (1, 2, 5)):
        assert_same(model.run(feed), run_onnxruntime(m.model, feed))


def test_a_squeeze_of_every_axis_checks_that_the_rank_holds():
    m = Sketch()
    m.show("Squeeze", m.input("x", ["n", 1, 3]))
    model = m.compile()
    assert [y.shape for y in model.run(m.feed(n=2)).values()] == [(2, 3)]
    with pytest.raises(braze.Error, match="Squeeze.*rank would change"):
        model.run(m.feed(n=1))


def test_indexing(target):
    m = Sketch()
    x, updates = m.input("x", [10, "n", 11]), m.input("updates", [2, "n", 11])
    pairs = m.input("pairs", [10, "n", 2], np.int64)
    m.show("Gather", x, pairs, axis=-1)
    m.show("Gather", x, -1, axis=1)
    m.show("GatherElements", x, pairs, axis=2)
    m.show("GatherND", m.step("Transpose", x, perm=[0, 2, 1]), pairs)
    m.show("GatherND", x, m.step("Unsqueeze", pairs, [-1]), batch_dims=2)
    m.show("ScatterND", x, [[7], [-9]], updates)
    m.show("ScatterND", x, [[3, -1, 4], [-1, 0, -2]], [50.0, 60.0])
    m.assert_right(target, m.feed(n=3), m.feed(n=1))


def test_reductions(target):
    m = Sketch()
    x, i = m.input("x", ["n", 3, "k"]), m.input("i", ["n", 40], np.int32)
    for op in ("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceSumSquare"):
        m.show(op, x, [2, 0])
    m.show("ReduceProd", x, [1], keepdims=0)
    m.show("ReduceMax", x, keepdims=0)
    m.show("ReduceSum", x, noop_with_empty_axes=1)
    m.show("ReduceMean", i, [-1])
    m.show("ReduceMin", m.step("Less", x, 2.0), [1])
    for op, last in itertools.product(("ArgMax", "ArgMin"), (0, 1)):
        m.show(op, i, axis=1, keepdims=last, select_last_index=last)
    m.show("ArgMax", x)
    for exclusive, reverse in itertools.product((0, 1), (0, 1)):
        m.show("CumSum", i, -1, exclusive=exclusive, reverse=reverse)
    m.show("CumSum", x, 0)
    m.assert_right(target, m.feed(n=4, k=5), m.feed(n=1, k=1))


def test_norms_and_softmax(target):
    m = Sketch()
    x, gain, bias = m.input("x", ["n", 3, 8]), m.input("gain", [8]), m.input("bias", [8])
    m.show("LayerNormalization", x, gain, bias, epsilon=0.1, results=3)
    m.show("LayerNormalization", x, m.input("plane", [3, 8]), axis=1)
    m.show("RMSNormalization", x, gain)
    statistics = [m.input(name, [3]) for name in ("scale", "shift", "mean")] + [np.float32([0.5, 2, 0])]
    m.show("BatchNormalization", x, *statistics, epsilon=0.1, momentum=0.5)
    m.show("BatchNormalization", m.step("ReduceSum", x, [2], keepdims=0), *statistics)
    for op, axis in itertools.product(("Softmax", "LogSoftmax"), (0, -1)):
        m.show(op, m.step("Add", x, 200.0), axis=axis)
    m.assert_right(target, m.feed(n=5))


def test_products(target):
    m = Sketch()
    x, a, b = m.input("x", [2, "n", 4]), m.input("a", ["n", 4]), m.input("b", [4, 4])
    v = m.input("v", [4])
    m.show("MatMul", x, b)
    m.show("MatMul", x, v)
    m.show("MatMul", a, m.step("Transpose", x, perm=[0, 2, 1]))
    m.show("Gemm", a, b, v, transB=1, alpha=0.5, beta=-2.0)
    m.show("Gemm", a, a, transA=1)
    for equation, *operands in [
        ("bnd, md -> bmn", x, a),
        ("...d,de", x, b),
        ("ii->i", b),
        ("ii", b),
        ("cna", x),
        ("i,j->ji", v, v),
        ("nd,de,e->n", a, b, v),
        ("bnd,e->b", x, v),
        ("...d,...d->...", x, m.step("Slice", x, [0], [1])),
    ]:
        m.show("Einsum", *operands, equation=equation)
    m.assert_right(target, m.feed(n=3))


def test_attention(target):
    m = Sketch()
    q, k, v = m.input("q", [2, 4, "s", 8]), m.input("k", [2, 2, "s", 8]), m.input("v", [2, 2, "s", 8])
    past = m.input("past", [2, 2, "p", 8])
    bias, mask = m.input("bias", ["s", "t"]), m.input("mask", [2, 1, "s", "s"], bool)
    flat = m.input("flat", [2, "s", 16])
    m.show("Attention", q, k, v, mask, scale=0.2)
    m.show("Attention", q, k, v, bias, past, past, is_causal=1, results=3)
    m.show("Attention", flat, flat, flat, q_num_heads=2, kv_num_heads=2, softcap=1.5)
    m.assert_right(target, m.feed(s=9, p=3, t=12))


def test_attention_windows_key_counts_and_hidden_rows(target):
    m = Sketch(opset=25)
    q, k = m.input("q", [2, 2, "s", 8]), m.input("k", [2, 2, 6, 8])
    counts, mask = m.input("counts", [2], np.int64), m.input("mask", ["s", 5], bool)
    m.show("Attention", q, k, k, left_window_size=1, right_window_size=2)
    m.show("Attention", q, k, k, mask, None, None, counts, is_causal=1)
    m.show("Attention", q, k, k, mask, qk_matmul_output_mode=3, results=["y", "", "", "weights"])
    feed = m.feed(s=4) | {"counts": np.array([2, 5])}
    feed["mask"][3] = False
    m.assert_right(target, feed, oracle=reference(m))


def test_rotary_embedding(target):
    m = Sketch()
    x, flat = m.input("x", [2, 3, "s", 8]), m.input("flat", [2, "s", 24])
    ids = m.step("Abs", m.input("ids", [2, "s"], np.int64))
    m.show("RotaryEmbedding", x, m.input("cos", [2, "s", 4]), m.input("sin", [2, "s", 4]))
    tables = m.input("cos_table", [10, 3]), m.input("sin_table", [10, 3])
    m.show("RotaryEmbedding", flat, *tables, ids, num_heads=3, rotary_embedding_dim=6, interleaved=1)
    m.assert_right(target, m.feed(s=5))


def test_dequantize_linear(target):
    m = Sketch()
    signed, unsigned = m.input("signed", [3, 10], np.int8), m.input("unsigned", [3, 10], np.uint8)
    m.show("DequantizeLinear", signed, 0.25)
    m.show("DequantizeLinear", unsigned, [0.5, 2.0, 3.0], np.array([0, 128, 255], np.uint8), axis=0)
    m.show("DequantizeLinear", signed, m.input("scales", [3, 3]), m.input("zeros", [3, 3], np.int8), block_size=4)
    m.assert_right(target)


def test_half_precision_intermediates_do_not_overflow(target):
    m = Sketch()
    x = m.input("x", [2, 64], np.float16)
    m.show("ReduceL2", x, [1])
    m.show("ReduceMean", m.step("Abs", x), [1])
    m.show("LayerNormalization", x, np.ones(64, np.float16))
    m.show("LeakyRelu", x, alpha=0.1)
    m.assert_right(target, {"x": m.feed()["x"] * np.float16(1000)})


@pytest.mark.parametrize("opset", [9, 11])
def test_attributes_that_later_became_inputs(target, opset):
    m = Sketch(opset)
    x = m.input("x", ["n", 6])
    m.show("Squeeze", m.show("Unsqueeze", x, axes=[0, 2]), axes=[0])
    m.show("Split", x, split=[2, 4], axis=1, results=2)
    m.show("Split", x, axis=1, results=3)
    m.show("ReduceSum", x, axes=[1])
    m.show("ReduceMean", x, axes=[0], keepdims=0)
    if opset == 9:
        m.show("Slice", x, starts=[1], ends=[-1], axes=[1])
        m.show("Clip", x, max=0.5)
    m.assert_right(target, m.feed(n=3))


def test_functions_and_decided_branches(target):
    def node(op_type, inputs, output, refers=None, **attributes):
        made = helper.make_node(op_type, inputs, [output], **attributes)
        if refers:
            made.attribute.add(name="alpha", ref_attr_name=refers, type=AttributeProto.FLOAT)
        return made

    def branch(op_type):
        result = helper.make_tensor_value_info("chosen", TensorProto.FLOAT, None)
        return helper.make_graph([node(op_type, ["x"], "chosen")], op_type, [], [result])

    m = Sketch()
    m.model.opset_import.append(helper.make_opsetid("local", 1))
    bodies = {
        "Inner": [node("LeakyRelu", ["a"], "t", refers="slope"), node("Clip", ["t", "", "limit"], "b")],
        "Outer": [
            node("Inner", ["a"], "t", domain="local"),
            node("Inner", ["t", "limit"], "b", domain="local", slope=3.0),
        ],
    }
    for name, nodes in bodies.items():
        defaults = [helper.make_attribute("slope", 0.5)]
        m.model.functions.append(
            helper.make_function("local", name, ["a", "limit"], ["b"], nodes, m.model.opset_import, [], defaults)
        )
    x = m.input("x", ["n", 4])
    m.show("Outer", x, 1.0, domain="local")
    for width in (4, 5):
        is_wide = m.step("Equal", m.step("Shape", x, start=1), [width])
        m.show("If", is_wide, then_branch=branch("Neg"), else_branch=branch("Abs"))
    m.assert_right(target, m.feed(n=3))


def branch_of(op_type, *operands):
    result = helper.make_tensor_value_info("chosen", TensorProto.FLOAT, None)
    return helper.make_graph([helper.make_node(op_type, operands, ["chosen"])], op_type, [], [result])


def test_a_branch_that_only_an_empty_tensor_takes_the_other_way():
    """As TorchScript exports x[:, :1].squeeze(1)."""
    m = Sketch()
    first = m.step("Slice", m.input("x", ["b", "s", 4]), [0], [1], [1])
    is_one = m.step("Equal", m.step("Shape", first, start=1, end=2), [1])
    branches = {"then_branch": branch_of("Squeeze", first, m.constant([1])), "else_branch": branch_of("Neg", first)}
    m.show("If", is_one, **branches)
    m.assert_right("cpu", m.feed(b=3, s=5), m.feed(b=0, s=1))
    with pytest.raises(braze.Error, match="'s' must be at least 1.*another branch"):
        m.compile().run(m.feed(b=3, s=0))


def test_nodes_in_any_order_and_axes_with_placeholder_names():
    m = Sketch()
    x = m.input("x", ["None", "None", "-1", "-1"])
    only_in_branch = m.step("Exp", m.step("Abs", x))
    m.show("Neg", m.step("If", True, then_branch=branch_of("Sqrt", only_in_branch), else_branch=branch_of("Neg", x)))
    feed = {x: np.random.default_rng(0).standard_normal((2, 3, 4, 5), np.float32)}
    want = run_onnxruntime(m.model, feed)
    m.graph.node.reverse()
    assert_same(m.compile().run(feed), want)
