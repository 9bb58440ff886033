"""Small ONNX models, written a node a line, and their comparison with an oracle."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import braze
from oracle import Oracle

INT64_MAX = np.iinfo(np.int64).max
INT64_MIN = np.iinfo(np.int64).min
RUNTIME_OPSET = helper.make_opsetid("com.microsoft", 1)


class Sketch:
    """A model under construction. An operand is a value's name, None if omitted, or else a constant."""

    def __init__(self, opset=23):
        self.model = helper.make_model(
            helper.make_graph([], "sketch", [], []), opset_imports=[helper.make_opsetid("", opset)], ir_version=11
        )
        self.graph = self.model.graph
        self._inputs = {}

    def input(self, name, shape, dtype=np.float32):
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
        self._inputs[name] = shape, np.dtype(dtype)
        return name

    def constant(self, value, name=None):
        """Python's floats become float32, and its integers int64."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        name = name or f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def step(self, op_type, *operands, results=1, **attributes):
        """Adds a node, and returns its result's name. `results` is a count, or the names."""
        names = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in operands]
        if isinstance(results, int):
            results = [f"{op_type}{len(self.graph.node)}_{i}" for i in range(results)]
        self.graph.node.append(helper.make_node(op_type, names, results, **attributes))
        if attributes.get("domain") == RUNTIME_OPSET.domain and RUNTIME_OPSET not in self.model.opset_import:
            self.model.opset_import.append(RUNTIME_OPSET)
        return results[0] if len(results) == 1 else results

    def show(self, op_type, *operands, **attributes):
        """A step whose results are outputs of the model."""
        results = self.step(op_type, *operands, **attributes)
        self.output(*filter(None, self.graph.node[-1].output))
        return results

    def output(self, *names):
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)

    def feed(self, **sizes):
        """Random inputs, with these sizes for the named dimensions. Integers are from -9 to 9 and never 0."""
        random = np.random.default_rng(0)
        feed = {}
        for name, (shape, dtype) in self._inputs.items():
            extents = [sizes.get(dim, dim) for dim in shape]
            if dtype.kind == "f":
                values = 2 * random.standard_normal(extents)
            elif dtype.kind == "b":
                values = random.random(extents) < 0.7
            else:
                values = random.integers(1, 10, extents) * (random.choice([-1, 1], extents) if dtype.kind == "i" else 1)
            feed[name] = np.asarray(values).astype(dtype)
        return feed

    def compile(self, target="cpu", **options):
        return braze.compile(self.model, target=target, tune="off", **options)

    def assert_right(self, target, *feeds, oracle=None):
        """Compiles once, and compares each feed's outputs with the oracle's: ONNX Runtime's by default."""
        compiled, oracle = self.compile(target), oracle or Oracle(self.model)
        for feed in feeds or [self.feed()]:
            assert_same(compiled.run(feed), oracle(feed))


def assert_same(got, want):
    assert list(got) == list(want)
    for name, expected in want.items():
        assert (got[name].dtype, got[name].shape) == (expected.dtype, expected.shape), name
        if expected.dtype.kind == "f":
            slack = {2: 2e-3, 4: 1e-5, 8: 1e-12}[expected.dtype.itemsize]
            np.testing.assert_allclose(got[name], expected, rtol=slack, atol=slack, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], expected, err_msg=name)
