"""Models from transformers, exported as a user would, against ONNX Runtime at several shapes from one artifact."""

import warnings

import numpy as np
import pytest
import torch
import transformers

import braze
from architectures import ARCHITECTURES, VOCABULARY, random_model
from bert_exports import make_feed, worst_row_error
from hub import hub_file
from oracle import Oracle
from plans import attention_count

pytestmark = pytest.mark.slow

TOKENS = {0: "batch", 1: "sequence"}
TEXT = {"input_ids": TOKENS, "attention_mask": TOKENS}
SHAPES = [(1, 1, None), (1, 7, None), (3, 70, [70, 33, 2]), (1, 512, None)]

each_exporter = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


class Positional(torch.nn.Module):
    """The exporters want tensors by position, and a tuple back."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *tensors):
        return self.call(self.model, *tensors)


def load(model_class, repository, **options):
    config = transformers.AutoConfig.from_pretrained(hub_file(repository, "config.json").parent)
    return model_class.from_pretrained(hub_file(repository, "model.safetensors").parent, config=config, **options)


def text(batch, tokens, lengths=None, vocabulary=30000):
    feed = make_feed(batch, tokens, lengths, vocabulary=vocabulary)
    return {name: feed[name] for name in TEXT}


def encode(model, input_ids, attention_mask):
    return model(input_ids=input_ids, attention_mask=attention_mask)[0]


@pytest.fixture
def check(target, dynamo, tmp_path):
    def export(module, example, axes, outputs):
        if dynamo:
            dims = tuple(dict.fromkeys(axes[name], torch.export.Dim.DYNAMIC) for name in example)
            dynamic = {"dynamic_shapes": (dims,)}
        else:
            dynamic = {"dynamic_axes": axes, "opset_version": 17}
        tensors, path = tuple(map(torch.from_numpy, example.values())), tmp_path / "model.onnx"
        names = {"input_names": list(example), "output_names": outputs}
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(module.eval(), tensors, path, dynamo=dynamo, verbose=False, **names, **dynamic)
        return path

    def run(module, example, axes, outputs, feeds, attentions=None):
        path = export(module, example, axes, outputs)
        compiled, oracle = braze.compile(path, target=target, tune="off"), Oracle(path)
        assert attention_count(compiled) == (attentions or module.model.config.num_hidden_layers)
        for feed in feeds:
            assert worst_row_error(compiled.run(feed), oracle(feed)) < 1e-4, feed["attention_mask"].shape

    yield run
    for file in tmp_path.iterdir():
        file.unlink()  # up to 650 MB, and pytest keeps its last few runs' folders


def check_encoder(check, model):
    check(Positional(model, encode), text(3, 9, [9, 5, 2]), TEXT, ["output"], [text(*shape) for shape in SHAPES])


@each_exporter
def test_distilbert_sst2(check):
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    check_encoder(check, load(transformers.DistilBertForSequenceClassification, repository))


@each_exporter
def test_roberta(check):
    check_encoder(check, load(transformers.RobertaModel, "FacebookAI/roberta-base", add_pooling_layer=False))


@each_exporter
def test_t5_encoder(check):
    check_encoder(check, load(transformers.T5EncoderModel, "google-t5/t5-small", attn_implementation="eager"))


@each_exporter
def test_gpt2_with_a_past(check):
    gpt2 = load(transformers.GPT2LMHeadModel, "openai-community/gpt2")
    config = gpt2.config
    states = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]

    def step(model, input_ids, attention_mask, *past):
        cache = transformers.DynamicCache(config=config)
        for layer in range(config.n_layer):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(input_ids=input_ids, attention_mask=attention_mask, past_key_values=cache).logits
        return logits, *(state for layer in cache.layers for state in (layer.keys, layer.values))

    def feed(batch, past, tokens):
        """Rows after the first have their first token masked, where that leaves a query something to see."""
        mask = np.ones((batch, past + tokens), np.int64)
        mask[1:, 0] = past == 0
        random, shape = np.random.default_rng(past), (batch, config.n_head, past, config.n_embd // config.n_head)
        pasts = {f"past.{state}": random.standard_normal(shape, np.float32) for state in states}
        return text(batch, tokens) | {"attention_mask": mask} | pasts

    axes = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "past_sequence_length + sequence"}}
    axes |= {f"past.{state}": {0: "batch", 2: "past_sequence_length"} for state in states}
    feeds = [feed(1, 0, 1), feed(2, 0, 9), feed(1, 9, 1), feed(3, 70, 5), feed(1, 1023, 1)]
    check(Positional(gpt2, step), feed(2, 5, 3), axes, ["logits", *(f"present.{state}" for state in states)], feeds)


@each_exporter
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architecture_with_random_weights(check, architecture):
    model, call, attentions = random_model(architecture)
    example = text(3, 9, [9, 5, 2], VOCABULARY)
    feeds = [text(*shape, VOCABULARY) for shape in SHAPES[:3]]
    check(Positional(model, call), example, TEXT, ["output"], feeds, attentions)
