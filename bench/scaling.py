"""Measures how the compiler's time and memory grow from 2,000 nodes to 20,000, for several forms of graph."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from program import PROGRAM, Cost, cost_of

LIMIT = 15  # times, for ten times the nodes
WIDTH = 12


class _Graph:
    """Has the one input "x", f32 [n, WIDTH]. An operand is a value's name, or else a constant."""

    def __init__(self) -> None:
        self.proto = helper.make_graph(
            [], "g", [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", WIDTH])], []
        )
        self._random = np.random.default_rng(0)

    def __len__(self) -> int:
        return len(self.proto.node)

    def step(self, op_type: str, *operands: object, **attributes: int | list[int]) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"v{len(self)}"
        self.proto.node.append(helper.make_node(op_type, names, [result], result, None, None, None, **attributes))
        return result

    def weight(self, *shape: int) -> object:
        return self._random.standard_normal(shape, np.float32) / np.float32(WIDTH)

    def _constant(self, value: object) -> str:
        name = f"c{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


# Each of these grows a graph to about `nodes`, and returns its outputs.


def chain(graph: _Graph, nodes: int) -> list[str]:
    """Elementwise work, each step on the one before."""
    value = "x"
    while len(graph) < nodes:
        value = graph.step("Neg", graph.step("Max", value, "x"))
    return [value]


def views(graph: _Graph, nodes: int) -> list[str]:
    """Transposes that compose to one view, which stands for them all."""
    value = "x"
    while len(graph) < nodes:
        value = graph.step("Transpose", value)
    return [value]


def shuffles(graph: _Graph, nodes: int) -> list[str]:
    """Views that don't simplify when composed."""
    value = "x"
    while len(graph) < nodes:
        swapped = graph.step("Transpose", graph.step("Reshape", value, [0, 3, 4]), perm=[0, 2, 1])
        value = graph.step("Reshape", swapped, [0, WIDTH])
    return [value]


def fan(graph: _Graph, nodes: int) -> list[str]:
    """One computed value, with an output for each of its readers."""
    shared = graph.step("Tanh", "x")
    return [graph.step("Add", shared, graph.weight(WIDTH)) for _ in range(nodes)]


def twins(graph: _Graph, nodes: int) -> list[str]:
    """One value computed over and over, and each copy read once."""
    return [graph.step("Add", graph.step("Tanh", "x"), graph.weight(WIDTH)) for _ in range(nodes // 2)]


def concat(graph: _Graph, nodes: int) -> list[str]:
    """One wide concat, read whole and part by part."""
    parts = [graph.step("Add", "x", graph.weight(WIDTH)) for _ in range(nodes // 2)]
    whole = graph.step("Concat", *parts, axis=1)
    return [whole, *(graph.step("Slice", whole, [i * WIDTH], [i * WIDTH + 2], [1]) for i in range(len(parts)))]


def siblings(graph: _Graph, nodes: int) -> list[str]:
    """Matmuls that share an operand, and so become one."""
    products = [graph.step("MatMul", "x", graph.weight(WIDTH, 4)) for _ in range(nodes // 2)]
    return [graph.step("Add", product, graph.weight(4)) for product in products]


def layers(graph: _Graph, nodes: int) -> list[str]:
    """A deep transformer, whose layers share a bias on their scores."""
    value, bias = "x", graph.step("MatMul", "x", graph.step("Transpose", "x"))
    while len(graph) < nodes:
        q, k, v = (graph.step("MatMul", value, graph.weight(WIDTH, WIDTH)) for _ in range(3))
        scores = graph.step("Add", graph.step("MatMul", q, graph.step("Transpose", k)), bias)
        mixed = graph.step("Add", graph.step("MatMul", graph.step("Softmax", scores), v), value)
        value = graph.step("LayerNormalization", mixed, 1 + np.asarray(graph.weight(WIDTH)))
    return [value]


FORMS: dict[str, Callable[[_Graph, int], list[str]]] = {
    form.__name__: form for form in (chain, views, shuffles, fan, twins, concat, siblings, layers)
}


def make_model(form: str, nodes: int) -> onnx.ModelProto:
    graph = _Graph()
    graph.proto.output.extend(onnx.ValueInfoProto(name=name) for name in FORMS[form](graph, nodes))
    return helper.make_model(graph.proto, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def compile_cost(program: Path, model: onnx.ModelProto, target: str) -> Cost:
    """The quickest of three whole compiles, once the cache has their kernels."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, source := f"{folder}/model.onnx")
        command = [str(program), "compile", source, "-o", f"{folder}/model.braze", "--tune", "off", "--target", target]
        environment = {**os.environ, "BRAZE_CACHE_DIR": f"{folder}/cache"}
        cost_of(command, environment)
        return min(cost_of(command, environment) for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    arguments = parser.parse_args()

    def measure(form: str, nodes: int) -> Cost:
        return compile_cost(arguments.program.absolute(), make_model(form, nodes), arguments.target)

    fixed = measure("chain", 2)
    fixed_ms, fixed_mb = fixed.processor_seconds * 1e3, fixed.peak_bytes / 1e6
    print(f"Whole compiles. One of two nodes takes {fixed_ms:.0f} ms and {fixed_mb:.0f} MB.\n")
    print("| form     | 2,000 (ms) | 20,000 (ms) | ratio | 2,000 (MB) | 20,000 (MB) | ratio |")
    print("|----------|-----------:|------------:|------:|-----------:|------------:|------:|")
    worst = 0.0
    for form in arguments.forms:
        costs = [measure(form, nodes) for nodes in (2_000, 20_000)]
        ms = [cost.processor_seconds * 1e3 for cost in costs]
        mb = [cost.peak_bytes / 1e6 for cost in costs]
        cells = [f"{small:10.0f} | {large:11.0f} | {large / small:5.1f}" for small, large in (ms, mb)]
        print(f"| {form:8} | {' | '.join(cells)} |", flush=True)
        worst = max(worst, ms[1] / ms[0], mb[1] / mb[0])
    if worst > LIMIT:
        sys.exit(f"Ten times the nodes took more than {LIMIT} times the time or memory.")


if __name__ == "__main__":
    main()
