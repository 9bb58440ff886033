"""Writes the fuzzers' first inputs, a folder for each: seeds.py FOLDER"""

import io
import json
import struct
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import braze

MAX_BYTES = 12_000


def npy() -> Iterator[bytes]:
    for dtype in ("?", "i1", "u2", ">i4", "i8", "f2", ">f4", "f8"):
        for shape, order, version in (((), "C", 1), ((0, 2), "C", 2), ((2, 3, 2), "F", 1), ((5,), "C", 3)):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.ones(shape, dtype).copy("F" if order == "F" else "C"), (version, 0))
            yield file.getvalue()


def safetensors() -> Iterator[bytes]:
    for dtype, width in (("F32", 4), ("BF16", 2), ("U8", 1), ("I64", 8), ("F8_E4M3", 1)):
        header = {
            "__metadata__": {"format": "pt"},
            "weight": {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, 6 * width]},
            "empty": {"dtype": dtype, "shape": [0, 3], "data_offsets": [0, 0]},
            "scalar": {"dtype": dtype, "shape": [], "data_offsets": [6 * width, 7 * width]},
        }
        text = json.dumps(header).encode() + b"\n"
        yield struct.pack("<Q", len(text)) + text + bytes(7 * width)


def timings() -> Iterator[bytes]:
    timed = {"microseconds": 2.5, "algorithms": [{"words": [1, -2], "library_version": 130000}]}
    for measurement in (timed, {"microseconds": 7}, {"dropped": "it failed"}):
        candidates = {"b" * 64: {"name": "tile", "tools": "nvrtc 13", **measurement}}
        entry = {"gpu": "A GPU", "target": "sm_90", "work": "a" * 64, "candidates": candidates}
        for entries in ([entry], [entry, entry]):
            yield json.dumps({"format": "braze-timings", "version": 1, "races": entries}).encode()


def model_of(nodes: list[onnx.NodeProto], inputs: dict[str, list[int | str]], **constants: object) -> onnx.ModelProto:
    """Its output is y. The input named ids holds integers, and the others floats."""
    declared = [
        helper.make_tensor_value_info(name, TensorProto.INT64 if name == "ids" else TensorProto.FLOAT, shape)
        for name, shape in inputs.items()
    ]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "seed", declared, [onnx.ValueInfoProto(name="y")], weights)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    )


def dynamic_models() -> Iterator[onnx.ModelProto]:
    node = helper.make_node
    table = np.ones((4, 8), np.float32)
    embed = [node("Gather", ["table", "ids"], ["x"]), node("MatMul", ["x", "w"], ["y"])]
    yield model_of(embed, {"ids": ["a", "b"]}, table=table, w=table.T)
    halve = [node("Slice", ["x", "start", "end", "axis", "step"], ["half"]), node("Softmax", ["half"], ["y"])]
    yield model_of(halve, {"x": ["a", "b"]}, start=[1], end=[9], axis=[1], step=[2])
    flatten = [
        node("Shape", ["x"], ["shape"], end=2),
        node("ReduceProd", ["shape"], ["rows"]),
        node("Concat", ["rows", "rest"], ["to"], axis=0),
        node("Reshape", ["x", "to"], ["y"]),
    ]
    yield model_of(flatten, {"x": ["a", "b", 4]}, rest=[-1])


def other_models() -> Iterator[onnx.ModelProto]:
    """What ONNX's own cases lack: functions, branches, and ONNX Runtime's operators."""
    node = helper.make_node
    model = model_of([node("Twice", ["x"], ["y"], domain="local")], {"x": ["a"]})
    body = [node("Add", ["p", "p"], ["q"])]
    model.functions.append(helper.make_function("local", "Twice", ["p"], ["q"], body, model.opset_import))
    yield model
    branch = helper.make_graph([node("Neg", ["x"], ["z"])], "branch", [], [onnx.ValueInfoProto(name="z")])
    yield model_of([node("If", ["yes"], ["y"], then_branch=branch, else_branch=branch)], {"x": [2]}, yes=True)

    def fused(op_type: str, inputs: str, **attributes: int) -> list[onnx.NodeProto]:
        names = [name.strip("_") for name in inputs.split()]
        return [node(op_type, names, ["y"], None, None, "com.microsoft", None, **attributes)]

    x: dict[str, list[int | str]] = {"x": ["a", "b", 16]}
    gain, turns = np.ones(16, np.float32), np.ones((4, 4), np.float32)
    codes, scales = np.ones((2, 1, 8), np.uint8), np.ones(2, np.float32)
    yield model_of(fused("MatMulNBits", "x q s", K=16, N=2, bits=4, block_size=16), x, q=codes, s=scales)
    yield model_of(fused("SkipLayerNormalization", "x x g g"), x, g=gain)
    yield model_of(fused("BiasGelu", "x g"), x, g=gain)
    yield model_of(fused("MultiHeadAttention", "x x x", num_heads=2), x)
    weights = np.ones((16, 12), np.float32)
    yield model_of(fused("Attention", "x w _ _ p", num_heads=2), x | {"p": [2, "a", 2, "c", 2]}, w=weights)
    embed = fused("EmbedLayerNormalization", "ids ids t t t g g ids")
    yield model_of(embed, {"ids": ["a", "b"]}, t=turns, g=gain[:4])
    yield model_of(fused("RotaryEmbedding", "x ids t t", num_heads=2), x | {"ids": ["a", "b"]}, t=turns)
    grouped = fused("GroupQueryAttention", "x x x p p n t", num_heads=2, kv_num_heads=2)
    yield model_of(grouped, x | {"p": ["a", 2, "c", 8]}, n=np.array([3], np.int32), t=np.int32(4))
    gather = fused("GatherBlockQuantized", "q ids s", bits=4, block_size=16)
    yield model_of(gather, {"ids": ["a"]}, q=codes[:, 0], s=scales[:, None])


def node_cases() -> Iterator[onnx.ModelProto]:
    """A few of the onnx package's cases for each operator, with their integer inputs made constants."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases("")
    kinds = set()
    for case in cases:
        model = case.model
        if model is None or not case.data_sets or len(model.graph.node) != 1:
            continue
        node = model.graph.node[0]
        kind = node.op_type, len(node.input), len(node.output), *(attribute.name for attribute in node.attribute)
        if kind in kinds:
            continue
        for declared, value in zip(model.graph.input, case.data_sets[0][0], strict=True):
            if isinstance(value, np.ndarray | np.generic) and (value.dtype == np.int64 or value.ndim == 0):
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
        if not braze.check(model):
            kinds.add(kind)
            yield model


def models() -> Iterator[bytes]:
    for source in (dynamic_models, other_models, node_cases):
        yield from (model.SerializeToString() for model in source())


def write_checkpoint(folder: Path) -> None:
    import transformers

    transformers.utils.logging.disable_progress_bar()
    widths = {"vocab_size": 4, "hidden_size": 32, "intermediate_size": 32}
    config = transformers.AutoConfig.for_model("llama", num_hidden_layers=1, num_attention_heads=1, **widths)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    (folder / "tokenizer.json").write_text("{}")


def compiled_files(folder: Path) -> Iterator[bytes]:
    write_checkpoint(checkpoint := folder / "checkpoint")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    product = model_of([node], {"x": ["a", 128]}, w=np.ones((128, 128), np.float32))
    half: dict[str, Any] = {"target": "sm_90", "precision": "f16"}
    jobs: list[tuple[onnx.ModelProto | Path, dict[str, Any]]] = [
        *((model, {"target": "cpu"}) for model in dynamic_models()),
        (checkpoint, {"target": "cpu"}),
        *((model, {"target": "sm_90", "backends": ["cublaslt"]}) for model in dynamic_models()),
        (product, half | {"backends": ["native"], "quantize": "int4"}),  # has tensor maps
        (product, half | {"backends": ["cutlass"]}),
    ]
    for model, options in jobs:
        try:
            braze.compile(model, tune="off", **options).save(path := folder / "seed.braze")
        except braze.Error as error:
            if options["target"] == "cpu":
                raise
            print(f"A seed is left out: {error}")
        else:
            yield path.read_bytes()


def shrunk(plan: dict[str, Any]) -> dict[str, Any]:
    """Nothing parses a kernel's code or a weight's values, and a few launches show every field."""
    plan["kernels"] = [[name, 1, *symbol] for name, _, *symbol in plan["kernels"]]
    for weight in plan["weights"]:
        weight["bytes"] = 1
    del plan["entry_points"][1:]
    for entry in plan["entry_points"]:
        del entry["buckets"][:-1], entry["buckets"][0]["launches"][3:]
    return plan


def artifacts() -> Iterator[bytes]:
    """In the two forms that artifact.cpp takes."""
    with tempfile.TemporaryDirectory() as folder:
        for file in compiled_files(Path(folder)):
            (metadata_bytes,) = struct.unpack_from("<q", file, 24)
            root = json.loads(file[64 : 64 + metadata_bytes])
            plan = shrunk(root["plan"])
            metadata, weights = json.dumps(root, separators=(",", ":")).encode(), bytes(256 * len(plan["weights"]))
            yield metadata + b"\0" + weights
            padded = -(-(64 + len(metadata) + 64) // 4096) * 4096
            header = file[:16] + struct.pack("<4q", padded + len(weights), len(metadata), 64, padded) + bytes(16)
            yield (header + metadata).ljust(padded, b"\0") + weights


SEEDS = {"artifact": artifacts, "npy": npy, "onnx": models, "safetensors": safetensors, "timings": timings}

if __name__ == "__main__":
    for name, make in SEEDS.items():
        folder = Path(sys.argv[1], name)
        if not folder.exists():
            seeds = [seed for seed in make() if len(seed) <= MAX_BYTES]
            folder.mkdir(parents=True)
            for number, seed in enumerate(seeds):
                (folder / f"seed-{number}").write_bytes(seed)
