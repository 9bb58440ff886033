"""Reports call nodes and weights by their module paths, and --keep-f32 takes each name that they print."""

import json
import re
import shlex
import warnings

import numpy as np
import onnx
import pytest
import torch

import braze
from onnx_sketch import Sketch

WIDTH = 128
MADE_UP = re.compile(r"node_[A-Za-z]|val_\d|onnx::")


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, WIDTH))

    def forward(self, x):
        return x + self.mlp(x)


@pytest.fixture(scope="module", params=["dynamo", "torchscript"])
def exported(request, tmp_path_factory):
    torch.manual_seed(0)
    model = torch.nn.Sequential()
    model.add_module("first", Block())
    model.add_module("second", Block())
    path = tmp_path_factory.mktemp("names") / f"{request.param}.onnx"
    with warnings.catch_warnings(action="ignore"):
        example = (torch.ones(2, 3, WIDTH),)
        torch.onnx.export(model.eval(), example, path, input_names=["x"], dynamo=request.param == "dynamo")
    return path


def quantize(source, keep_f32=None):
    return braze.compile(source, target="cpu", quantize="int8", keep_f32=keep_f32)


def kept(source, keep_f32):
    return [layer["weight"] for layer in quantize(source, keep_f32).compile_report["left_alone"]]


def test_reports_use_module_paths_that_keep_f32_takes(exported, caplog):
    model = quantize(exported)
    layers = model.compile_report["quantized"]
    modules = [f"{block}.mlp.{i}" for block in ("first", "second") for i in (0, 2)]
    assert [layer["weight"] for layer in layers] == [f"{module}.weight" for module in modules]
    node = {"dynamo": "second.mlp.0/MatMul", "torchscript": "/second/mlp/mlp.0/MatMul"}[exported.stem]
    assert layers[2]["node"] == node
    inspected = json.dumps(model.inspect())
    assert node in inspected and not MADE_UP.search(inspected + caplog.text)

    in_file = [node.name for node in onnx.load(exported).graph.node if node.op_type == "MatMul"][2]
    for name in (node, "second.mlp.0.weight", r"^second\.mlp\.0$", f"^{in_file}$"):
        assert kept(exported, name) == ["second.mlp.0.weight"], name


def test_errors_and_remedies_use_them_too(exported, braze_cli, tmp_path):
    model = onnx.load(exported)
    name = [node.input[1] for node in model.graph.node if node.op_type == "MatMul"][1]
    [weight] = [tensor for tensor in model.graph.initializer if tensor.name == name]
    weight.CopyFrom(onnx.numpy_helper.from_array(np.eye(WIDTH, dtype="f") * 1e5, name))
    with pytest.raises(braze.Error, match="the weight 'first.mlp.2.weight' .* give that name to --keep-f32"):
        braze.compile(model, target="cpu", precision="f16")

    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.ones((2, 3, WIDTH), "f"))
    flags = ["--target", "cpu", "--precision", "f16", "--keep-f32", "first.mlp.2.weight"]
    braze_cli("compile", "model.onnx", "-o", "model.braze", *flags, cwd=tmp_path, check=True)
    result = braze_cli("compare", "model.onnx", "model.braze", "--input", "x=x.npy", cwd=tmp_path)
    assert result.returncode == 1 and not MADE_UP.search(result.stdout + result.stderr)
    flag, pattern = shlex.split(result.stdout.splitlines()[-1])
    assert flag == "--keep-f32" and kept(model, pattern)


def chain(*nodes):
    """A matmul for each (name, module path or None)."""
    m = Sketch()
    x = m.input("x", [2, WIDTH])
    for i, (name, path) in enumerate(nodes):
        x = m.step("MatMul", x, m.constant(np.eye(WIDTH, dtype="f") * (i + 1), f"val_{i}"), name=name)
        if path is not None:
            m.graph.node[-1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", path, "matmul"]))
    m.output(x)
    return m.model


def test_each_node_of_a_module_has_its_own_name():
    model = chain(("node_a", None), ("node_b", "mlp"), ("node_c", "experts[0]("), ("node_d", ""), ("mine", None))
    layers = {layer["node"]: layer["weight"] for layer in quantize(model).compile_report["quantized"]}
    assert layers == {
        "mlp/MatMul": "mlp.weight",
        "mlp/MatMul_1": "mlp/MatMul_1:1",
        "experts[0](/MatMul": "experts[0](.weight",
        "/MatMul": "/MatMul:1",
        "mine": "val_4",
    }
    for node, weight in layers.items():
        assert kept(model, node) == kept(model, weight) == [weight]
    for text, message in [("absent", "matches no node"), ("mlp(", "is not a regular expression")]:
        with pytest.raises(braze.Error, match=message):
            quantize(model, text)


def test_an_artifact_with_the_exporters_names_is_still_compared(braze_cli, tmp_path):
    braze.compile(chain(("node_a", None)), target="cpu").save(tmp_path / "model.braze")
    onnx.save(chain(("node_a", "mlp")), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.ones((2, WIDTH), "f"))
    result = braze_cli("compare", "model.onnx", "model.braze", "--input", "x=x.npy", cwd=tmp_path, check=True)
    assert "mlp/MatMul" in result.stdout
