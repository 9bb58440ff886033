"""Published models with their real weights, whose outliers random weights lack."""

import pytest
import transformers

import braze
from bert_exports import Exporter, export, make_feed, worst_row_error
from hub import MINILM, hub_file
from oracle import Oracle

BERT_BASE = "google-bert/bert-base-uncased"
VOCABULARY = 30522
CLS, SEP = 101, 102


def sentences(batch, tokens, lengths=None):
    """Random words between the marks that these models were trained to expect."""
    feed = make_feed(batch, tokens, lengths, VOCABULARY)
    for row, length in zip(feed["input_ids"], lengths or [tokens] * batch, strict=True):
        row[length - 1], row[0] = SEP, CLS
    return feed


each_shape = pytest.mark.parametrize(
    "feed",
    [sentences(1, 1), sentences(1, 7), sentences(3, 129, lengths=[129, 77, 5]), sentences(2, 512)],
    ids=["1x1", "1x7", "3x129-padded", "2x512"],
)


@pytest.fixture(scope="module")
def minilm_oracle():
    return Oracle(hub_file(*MINILM))


@pytest.fixture(scope="module")
def minilm_f32(target):
    return braze.compile(hub_file(*MINILM), target=target)


@pytest.fixture(scope="module")
def minilm_f16(target):
    # CUTLASS has tests of its own, and its builds would take a minute.
    backends = None if target == "cpu" else "native,cublaslt"
    return braze.compile(hub_file(*MINILM), target=target, precision="f16", backends=backends)


@each_shape
def test_minilm_matches_onnxruntime(minilm_f32, minilm_oracle, feed):
    assert worst_row_error(minilm_f32.run(feed), minilm_oracle(feed)) < 1e-4


@each_shape
def test_minilm_in_f16_is_close_to_f32(minilm_f16, minilm_f32, feed):
    assert worst_row_error(minilm_f16.run(feed), minilm_f32.run(feed)) < 1e-2


def test_minilm_in_f16_has_half_the_weights(minilm_f16, minilm_f32):
    assert minilm_f16.inspect()["weight_bytes"] < 0.51 * minilm_f32.inspect()["weight_bytes"]


@pytest.fixture(scope="module")
def bert_base_file(tmp_path_factory):
    config = transformers.BertConfig.from_json_file(hub_file(BERT_BASE, "config.json"))
    folder = hub_file(BERT_BASE, "model.safetensors").parent
    bert = transformers.BertModel.from_pretrained(folder, config=config, attn_implementation="sdpa")
    path = export(bert, Exporter(False, 17, "sdpa"), tmp_path_factory.mktemp("bert-base") / "model.onnx")
    yield path
    path.unlink()  # 440 MB, and pytest keeps its last few runs' folders


@pytest.fixture(scope="module")
def bert_base_oracle(bert_base_file):
    return Oracle(bert_base_file)


@pytest.fixture(scope="module")
def bert_base(bert_base_file, target):
    return braze.compile(bert_base_file, target=target)


@each_shape
def test_bert_base_matches_onnxruntime(bert_base, bert_base_oracle, feed):
    assert worst_row_error(bert_base.run(feed), bert_base_oracle(feed)) < 1e-4


def test_bert_base_refuses_513_tokens(bert_base):
    with pytest.raises(braze.Error, match=r"\b512\b"):
        bert_base.run(sentences(1, 513))
