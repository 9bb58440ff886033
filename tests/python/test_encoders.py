"""embed and rerank, against transformers and sentence-transformers."""

import json
import random

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

import braze
from braze.text.rows import Rows
from checkpoints import edit_config
from encoders import ENCODERS, TEXTS, Encoder
from families import save_decoder

POOLING = {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}


def compiled(encoder, target="cpu", **options):
    return braze.compile(encoder.folder, target, tune="off", **options)


def assert_close(got, want):
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-4, strict=False)
    assert got.shape == np.shape(want)


@pytest.mark.parametrize("kind", ENCODERS)
def test_each_family_embeds(kind, target, tmp_path):
    encoder = Encoder(tmp_path, kind)
    encoder.add_modules(Pooling={"pooling_mode_mean_tokens": True})
    assert_close(compiled(encoder, target).embed(TEXTS), encoder.means(TEXTS))


@pytest.mark.parametrize("kind", ENCODERS)
def test_each_family_reranks(kind, target, tmp_path):
    encoder = Encoder(tmp_path, kind, labels=1)
    model = compiled(encoder, target)
    for query in ("Which cat?", "a long query " * 9):
        assert_close(model.rerank(query, TEXTS), encoder.scores(query, TEXTS))


def test_the_modules_pool_project_and_normalize_after_a_prompt(target, tmp_path):
    encoder = Encoder(tmp_path)
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    dense = {"in_features": 6 * 48, "out_features": 7, "activation_function": "torch.nn.modules.activation.Tanh"}
    encoder.add_modules(Pooling={"pooling_mode": modes, "include_prompt": False}, Dense=dense, Normalize=None)
    weight, bias = torch.randn(7, 6 * 48, generator=torch.manual_seed(0)) / 50, torch.randn(7) / 4
    save_file({"linear.weight": weight, "linear.bias": bias}, tmp_path / "2_Dense/model.safetensors")
    prompts = {"prompts": {"query": "cat: ", "passage": ""}, "default_prompt_name": "query"}
    edit_config(tmp_path, file="config_sentence_transformers.json", **prompts)
    edit_config(tmp_path, file="sentence_bert_config.json", max_seq_length=20)
    encoder.tokenizer.model_max_length = 20

    def want(text, skipped):
        rows = encoder.tokens(text)[skipped:]
        weights = np.arange(len(rows))[:, None] + skipped + 1
        sums = [rows.mean(0), rows.sum(0) / len(rows) ** 0.5, (rows * weights).sum(0) / weights.sum()]
        vector = np.tanh(weight.numpy() @ np.concatenate([rows[0], rows.max(0), *sums, rows[-1]]) + bias.numpy())
        return vector / np.linalg.norm(vector)

    compiled(encoder, target).save(tmp_path / "model.braze")
    model = braze.load(tmp_path / "model.braze")
    assert_close(model.embed(TEXTS), [want("cat: " + text, 3) for text in TEXTS])
    assert_close(model.embed(TEXTS, prompt_name="passage"), [want(text, 0) for text in TEXTS])
    assert_close(model.embed("a", prompt="long "), want("long a", 2))
    with pytest.raises(braze.Error, match="no prompt named 'question'"):
        model.embed(TEXTS, prompt_name="question")


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    encoder = Encoder(tmp_path_factory.mktemp("bert"))
    return encoder, compiled(encoder)


def test_many_texts_keep_their_order_and_have_no_padding(bert, monkeypatch):
    encoder, model = bert
    dice, tokens, run = random.Random(0), [], model._run_on_host
    texts = dice.choices([*TEXTS, ""], k=300)
    monkeypatch.setattr(model, "_run_on_host", lambda inputs: tokens.append(len(inputs["ids"])) or run(inputs))
    means = dict(zip([*TEXTS, ""], encoder.means([*TEXTS, ""]), strict=True))
    assert_close(model.embed(iter(texts)), [means[text] for text in texts])
    assert len(tokens) > 1 and sum(tokens) == sum(map(len, encoder.tokenizer(texts, truncation=True)["input_ids"]))
    assert model.embed([]).shape == (0, 48)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_pair_is_cut_as_transformers_cuts_it(bert, side):
    encoder, model = bert
    files = model.files
    files["tokenizer_config.json"] = files["tokenizer_config.json"].replace(
        b"{", b'{"truncation_side": "%s",' % side.encode(), 1
    )
    rows, dice = Rows(files, "BertModel"), random.Random(0)
    tokenizer = type(encoder.tokenizer).from_pretrained(encoder.folder, truncation_side=side)
    for _ in range(200):
        query, text = (" ".join(dice.choices("abcdef", k=dice.randint(1, 12))) for _ in range(2))
        limit = dice.randint(5, 20)
        want = tokenizer(query, text, truncation=True, max_length=limit)
        assert rows.of_pairs(query, [text], "", limit)[0][:2] == (want["input_ids"], want["token_type_ids"])


def test_a_wrong_call_says_what_is_wrong(bert, tmp_path):
    _, model = bert
    with pytest.raises(braze.Error, match="item 1 of texts is a NoneType"):
        model.embed(["a", None])
    with pytest.raises(braze.Error, match="aren't UTF-8"):
        model.embed(["\udcff"])
    with pytest.raises(braze.Error, match="is an embedder"):
        model.rerank("a", ["b"])
    with pytest.raises(braze.Error, match="language model"):
        model.generate([1])
    classifier = compiled(Encoder(tmp_path / "three", labels=3))
    with pytest.raises(braze.Error, match="has 3 labels"):
        classifier.rerank("a", ["b"])
    with pytest.raises(braze.Error, match="is a classifier"):
        classifier.embed(["a"])
    with pytest.raises(braze.Error, match="no embedder or reranker"):
        compiled(save_decoder(tmp_path / "decoder", "olmo2")).embed(["a"])


def test_a_module_that_braze_lacks_is_refused_by_name(tmp_path):
    encoder = Encoder(tmp_path)
    encoder.add_modules(Pooling={}, LayerNorm={"dimension": 48})
    with pytest.raises(braze.Error, match="LayerNorm"):
        compiled(encoder)


@pytest.mark.parametrize(
    ("file", "settings", "named"),
    [
        ("sentence_bert_config.json", {"modality_config": {"message": {"method": "forward"}}}, "message"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "transformer_task"),
        ("sentence_roberta_config.json", {"query_length": 8}, "query_length"),
        ("modules.json", [{"path": "", "type": "own.Transformer"}, POOLING], "first module"),
    ],
)
def test_a_setting_that_changes_the_tokens_is_refused_by_name(file, settings, named, tmp_path):
    encoder = Encoder(tmp_path)
    encoder.add_modules(Pooling={})
    (tmp_path / file).write_text(json.dumps(settings))
    with pytest.raises(braze.Error, match=named):
        compiled(encoder)


def test_an_encoder_may_say_that_it_is_not_causal_and_cut_its_vectors(tmp_path):
    encoder = Encoder(tmp_path, "modernbert")
    encoder.add_modules(Pooling={})
    (tmp_path / "config_sentence_transformers.json").write_text('{"truncate_dim": 20}')
    edit_config(tmp_path, is_causal=False, sliding_window=2)
    encoder.model = transformers.AutoModel.from_pretrained(tmp_path, attn_implementation="eager").requires_grad_(False)
    assert_close(compiled(encoder).embed(TEXTS), encoder.means(TEXTS)[:, :20])
    edit_config(tmp_path, is_causal=True)
    with pytest.raises(braze.Error, match="is_causal"):
        compiled(encoder)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "all-mpnet-base-v2"])
def test_a_published_embedder(name, target):
    theirs = pytest.importorskip("sentence_transformers").SentenceTransformer(
        f"sentence-transformers/{name}", device="cpu"
    )
    texts = [*TEXTS, "", "far too long " * 200]
    assert_close(braze.compile(f"sentence-transformers/{name}", target, tune="off").embed(texts), theirs.encode(texts))


@pytest.mark.slow
def test_a_published_reranker(target):
    name, texts = "cross-encoder/ms-marco-MiniLM-L6-v2", [*TEXTS, "far too long " * 200]
    want = (
        pytest.importorskip("sentence_transformers")
        .CrossEncoder(name, device="cpu")
        .predict([("Who sleeps?", text) for text in texts])
    )
    assert_close(braze.compile(name, target, tune="off").rerank("Who sleeps?", texts), want)
