"""BERT as each ONNX exporter writes it, inputs for it, and a measure of its outputs."""

import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from onnxruntime.transformers import float16, optimizer

from hub import MINILM, hub_file
from oracle import relative_error

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
OUTPUTS = ("last_hidden_state", "pooler_output")


@dataclass(frozen=True)
class Exporter:
    dynamo: bool
    opset: int | None  # None: the exporter's default
    attention: str
    filled_mask: bool = False  # the mask as transformers 4 builds it, and so as Optimum's current exports have it

    def __str__(self):
        name = f"{'dynamo' if self.dynamo else 'torchscript'}{self.opset or ''}_{self.attention}"
        return f"{name}_filled_mask" if self.filled_mask else name


EXPORTERS = [
    Exporter(dynamo, opset, attention)
    for dynamo, opset in [(False, 14), (False, 17), (True, None), (True, 23)]
    for attention in ("sdpa", "eager")
] + [Exporter(False, 18, "sdpa", filled_mask=True)]


class _Positional(torch.nn.Module):
    """The exporters want tensors by position, and a tuple back."""

    def __init__(self, bert, filled_mask):
        super().__init__()
        self.bert = bert
        self.filled_mask = filled_mask

    def forward(self, input_ids, attention_mask, token_type_ids):
        if self.filled_mask:
            batch, tokens = attention_mask.shape
            padding = 1.0 - attention_mask[:, None, None, :].expand(batch, 1, tokens, tokens).float()
            attention_mask = padding.masked_fill(padding.bool(), torch.finfo(torch.float32).min)
        result = self.bert(input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)
        return result.last_hidden_state, result.pooler_output


def tiny_bert(layers, attention):
    config = transformers.BertConfig(
        vocab_size=1000,
        hidden_size=128,
        num_hidden_layers=layers,
        num_attention_heads=2,
        intermediate_size=512,
        attn_implementation=attention,
    )
    torch.manual_seed(0)
    bert = transformers.BertModel(config)
    # BERT starts with zero biases, unit gains and flat attention, which would hide a dropped bias, gain or scale.
    with torch.no_grad():
        for name, parameter in bert.named_parameters():
            parameter.normal_(mean=1.0 if name.endswith("LayerNorm.weight") else 0.0, std=0.1)
    return bert


def export(bert, exporter, path):
    """Writes `bert` to `path` with the dimensions `batch` and `sequence` left open."""
    example = tuple(torch.from_numpy(array) for array in make_feed(3, 9, lengths=[9, 5, 2]).values())
    if exporter.dynamo:
        limit = bert.config.max_position_embeddings
        axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("sequence", max=limit)}
        dynamic = {"dynamic_shapes": dict.fromkeys(INPUTS, axes)}
    else:
        axes = {0: "batch", 1: "sequence"}
        dynamic = {"dynamic_axes": {**dict.fromkeys((*INPUTS, OUTPUTS[0]), axes), OUTPUTS[1]: {0: "batch"}}}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Positional(bert, exporter.filled_mask).eval(),
            example,
            path,
            input_names=INPUTS,
            output_names=OUTPUTS,
            opset_version=exporter.opset,
            dynamo=exporter.dynamo,
            verbose=False,
            **dynamic,
        )
    return path


def first_layers_of_minilm(layers, path):
    """Optimum's export of all-MiniLM-L6-v2, cut off after `layers` layers."""
    model = onnx.load(hub_file(*MINILM))
    graph = model.graph
    last = [node.name for node in graph.node].index(f"/encoder/layer.{layers - 1}/output/LayerNorm/Add_1")
    del graph.node[last + 1 :]
    graph.node[last].output[0] = graph.output[0].name
    onnx.save(model, path)
    return path


def optimize_for_onnxruntime(path):
    """Rewrites MiniLM's layers as ONNX Runtime's fused operators, with its own tool."""
    model = optimizer.optimize_model(str(path), "bert", num_heads=12, hidden_size=384, opt_level=0)
    assert {"Attention", "EmbedLayerNormalization"} <= {node.op_type for node in model.nodes()}
    model.save_model_to_file(str(path))
    return path


def saved_by_a_session(source, path):
    """The extended level includes the basic one."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def optimized(source, path):
    optimizer.optimize_model(str(source), "bert", num_heads=2, hidden_size=128).save_model_to_file(str(path))


def converted_to_f16(source, path):
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def make_feed(batch, tokens, lengths=None, vocabulary=1000):
    """Seeded random inputs. Row i is padded after lengths[i] tokens; a length of 0 masks the whole row."""
    rng = np.random.default_rng([batch, tokens])
    mask = np.arange(tokens) < np.array(lengths or [tokens] * batch)[:, None]
    return {
        "input_ids": rng.integers(1, vocabulary, (batch, tokens)) * mask,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": rng.integers(0, 2, (batch, tokens)),
    }


def worst_row_error(got, want):
    """The largest relative error of any sequence in any output, so that good rows can't hide a bad one."""
    assert list(got) == list(want)
    assert [(array.dtype, array.shape) for array in got.values()] == [
        (array.dtype, array.shape) for array in want.values()
    ]
    return np.max([relative_error(*rows) for name in want for rows in zip(got[name], want[name], strict=True)])
