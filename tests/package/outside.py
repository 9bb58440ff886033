"""What the tests of an installed Braze share. Nothing here imports Braze."""

import subprocess
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]


def run(*command, succeeds=True, **options):
    """What the command prints, on either stream."""
    result = subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
    )
    assert (result.returncode == 0) == succeeds, result.stdout
    return result.stdout


class TinyModel:
    """y = tanh(x @ w), for any number of rows. On a GPU, a matmul gives the tuner something to measure."""

    def __init__(self):
        random = np.random.default_rng(0)
        self.weight = random.standard_normal((64, 32), np.float32) / 8
        self.x = random.standard_normal((5, 64), np.float32)

    def proto(self):
        graph = helper.make_graph(
            [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Tanh", ["h"], ["y"])],
            "tiny",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 64])],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["rows", 32])],
            [numpy_helper.from_array(self.weight, "w")],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])

    def save_input(self, path):
        np.save(path, self.x)

    def assert_is_output(self, path):
        np.testing.assert_allclose(np.load(path), np.tanh(self.x.astype(np.float64) @ self.weight), atol=1e-4)
