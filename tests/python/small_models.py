"""Small models for the tests of the interfaces, with their results in NumPy."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, WIDTH, POSITIONS, LAYERS = 50, 32, 512, 4
_random = np.random.default_rng(0)
TOKENS = _random.standard_normal((VOCABULARY, WIDTH), np.float32)
PLACES = _random.standard_normal((POSITIONS, WIDTH), np.float32)
WEIGHTS = _random.standard_normal((LAYERS, WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)


def make_model(nodes, inputs, outputs, constants=None):
    """`inputs` and `outputs` are lists of (name, TensorProto type, shape)."""
    ports = ([helper.make_tensor_value_info(*port) for port in ports] for ports in (inputs, outputs))
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", *ports, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def encoder() -> onnx.ModelProto:
    """ids[batch, seq] and scale[batch, seq, 1] give hidden[batch, seq, WIDTH] and pooled[batch, WIDTH]."""
    node = helper.make_node
    nodes = [
        node("Gather", ["tokens", "ids"], ["embedded"], "embed"),
        node("Shape", ["ids"], ["seq"], "length", start=1),
        node("Slice", ["places", "zero", "seq", "zero"], ["placed"], "place"),
        node("Add", ["embedded", "placed"], ["sum"], "add"),
        node("Mul", ["sum", "scale"], ["x0"], "scale"),
    ]
    for i in range(LAYERS):
        nodes.append(node("MatMul", [f"x{i}", f"w{i}"], [f"product{i}"], f"matmul{i}"))
        nodes.append(node("Tanh", [f"product{i}"], [f"x{i + 1}" if i + 1 < LAYERS else "hidden"], f"tanh{i}"))
    nodes.append(node("ReduceSum", ["hidden", "one"], ["pooled"], "pool", keepdims=0))
    return make_model(
        nodes,
        [("ids", TensorProto.INT64, ["batch", "seq"]), ("scale", TensorProto.FLOAT, ["batch", "seq", 1])],
        [("hidden", TensorProto.FLOAT, ["batch", "seq", WIDTH]), ("pooled", TensorProto.FLOAT, ["batch", WIDTH])],
        {"tokens": TOKENS, "places": PLACES, "zero": [0], "one": [1], **{f"w{i}": w for i, w in enumerate(WEIGHTS)}},
    )


def encoder_inputs(batch, seq, seed=0):
    random = np.random.default_rng(seed)
    return {"ids": random.integers(0, VOCABULARY, (batch, seq)), "scale": random.random((batch, seq, 1), np.float32)}


def assert_encodes(inputs, outputs):
    x = (TOKENS[inputs["ids"]] + PLACES[: inputs["ids"].shape[1]]) * inputs["scale"].astype(np.float64)
    for weight in WEIGHTS:
        x = np.tanh(x @ weight)
    assert list(outputs) == ["hidden", "pooled"]
    np.testing.assert_allclose(outputs["hidden"], x.astype(np.float32), atol=1e-4, strict=True)
    np.testing.assert_allclose(outputs["pooled"], x.sum(1).astype(np.float32), rtol=1e-4, atol=1e-3, strict=True)


def pointwise(operator, element_type, shape, outputs=("y",), node_name="node") -> onnx.ModelProto:
    """Each output is `operator` of x."""
    nodes = [helper.make_node(operator, ["x"], [name], f"{node_name}{i or ''}") for i, name in enumerate(outputs)]
    return make_model(nodes, [("x", element_type, shape)], [(name, element_type, shape) for name in outputs])


def unsupported_model() -> onnx.ModelProto:
    nodes = [helper.make_node("Det", ["x"], ["d"], "first"), helper.make_node("NonZero", ["x"], ["y"], "second")]
    outputs = [("d", TensorProto.FLOAT, []), ("y", TensorProto.INT64, [2, "found"])]
    return make_model(nodes, [("x", TensorProto.FLOAT, [2, 2])], outputs)
