"""/v1/embeddings and /v1/rerank, through OpenAI's client."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import braze
from braze.server.batcher import Batcher
from braze.text.rows import Row
from checkpoints import edit_config
from encoders import TEXTS, Encoder
from servers import NAME, openai, serving

SHORT, LONG = TEXTS[:-1], TEXTS[-1]


def served(folder, **options):
    encoder = Encoder(folder, **options)
    with serving(folder, "--target", "cpu", "--tune", "off") as server:
        yield encoder, server


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    yield from served(tmp_path_factory.mktemp("embedder"))


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    yield from served(tmp_path_factory.mktemp("reranker"), labels=1)


def vectors(server, texts, **options):
    reply = server.client.embeddings.create(model=NAME, input=texts, **options)
    assert [each.index for each in reply.data] == [*range(len(reply.data))]
    return np.float32([each.embedding for each in reply.data]), reply.usage


def rerank(server, query, documents, **more):
    return server.client.post("/rerank", cast_to=object, body={"query": query, "documents": documents, **more})


def test_texts_and_ids_as_floats_and_in_base64(embedder):
    encoder, server = embedder
    ids = encoder.tokenizer(SHORT)["input_ids"]
    for given, options in (SHORT, {}), (SHORT, {"encoding_format": "float"}), (ids, {"dimensions": 48}):
        got, usage = vectors(server, given, **options)
        np.testing.assert_allclose(got, encoder.means(SHORT), rtol=0, atol=1e-4)
        assert usage.prompt_tokens == usage.total_tokens == sum(map(len, ids))
    for one in SHORT[0], ids[0]:
        np.testing.assert_allclose(vectors(server, one)[0], got[:1], rtol=0, atol=1e-5)


def test_a_long_text_is_cut_only_if_the_request_allows_it(embedder, reranker):
    encoder, server = embedder
    with pytest.raises(openai.BadRequestError, match=r"input 1 has \d+ tokens.* is 100 tokens.*truncate_prompt_tokens"):
        vectors(server, ["a", LONG])
    got, usage = vectors(server, LONG, extra_body={"truncate_prompt_tokens": -1})
    np.testing.assert_allclose(got, encoder.means([LONG]), rtol=0, atol=1e-4)
    assert usage.total_tokens == 100
    assert vectors(server, LONG, extra_body={"truncate_prompt_tokens": 9})[1].total_tokens == 9
    with pytest.raises(openai.BadRequestError, match="document 1 has"):
        rerank(reranker[1], "cat", ["a", LONG])
    assert rerank(reranker[1], "cat", [LONG], truncate_prompt_tokens=-1)["usage"]["total_tokens"] == 100


def test_documents_come_back_best_first(reranker):
    encoder, server = reranker
    logits = encoder.scores("Which cat?", SHORT)
    for options, want in ({"use_activation": False}, logits), ({"top_n": 2}, 1 / (1 + np.exp(-logits))):
        results = rerank(server, "Which cat?", SHORT, **options)["results"]
        assert [each["index"] for each in results] == np.argsort(-logits)[: options.get("top_n")].tolist()
        for each in results:
            assert each["document"] == {"text": SHORT[each["index"]]}
            assert each["relevance_score"] == pytest.approx(want[each["index"]], abs=1e-4)


def test_a_score_has_the_activation_that_the_config_names(tmp_path):
    encoder = Encoder(tmp_path, labels=1)
    edit_config(tmp_path, sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
    with serving(tmp_path, "--target", "cpu", "--tune", "off") as server:
        (result,) = rerank(server, "cat", ["a"])["results"]
    assert result["relevance_score"] == pytest.approx(encoder.scores("cat", ["a"])[0], abs=1e-4)


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("embeddings", {"input": []}, "input"),
        ("embeddings", {"input": [[1], []]}, "text 1 has no tokens"),
        ("embeddings", {"input": [1, 9999]}, "the id 9999"),
        ("embeddings", {"input": "a", "dimensions": 8}, "48 dimensions"),
        ("embeddings", {"input": "a", "truncate_prompt_tokens": 2}, "no room"),
        ("embeddings", {"input": "a", "truncate_prompt_tokens": 101}, "is 100 tokens"),
        ("embeddings", {"input": "a", "prompt_name": "other"}, "no prompt named"),
        ("rerank", {"query": "a", "documents": ["b"]}, "is an embedder"),
        ("completions", {"prompt": "a"}, "is an encoder"),
    ],
)
def test_a_bad_request_is_a_400(embedder, path, body, message):
    reply = embedder[1].http.post(f"/v1/{path}", json=body)
    assert reply.status_code == 400 and message in reply.json()["error"]["message"]


def test_concurrent_requests_each_get_their_own(embedder):
    encoder, server = embedder
    dice, means = random.Random(0), dict(zip(SHORT, encoder.means(SHORT), strict=True))
    requests = [dice.choices(SHORT, k=dice.choice([1, 3, 90])) for _ in range(40)]
    with ThreadPoolExecutor(16) as pool:
        for texts, (got, _) in zip(requests, pool.map(lambda texts: vectors(server, texts), requests), strict=True):
            np.testing.assert_allclose(got, [means[text] for text in texts], rtol=0, atol=1e-4)
    server.wait_until(num_requests_waiting=0, num_requests_running=0)


class Recorder:
    """An encoder whose result for a row is its first id."""

    def __init__(self):
        self.batches, self.may_run, self.is_broken = [], threading.Event(), False
        self.may_run.set()

    def encode(self, rows):
        self.may_run.wait()
        if self.is_broken:
            raise braze.Error("the device is gone")
        self.batches.append([row.ids[0] for row in rows])
        return np.float32(self.batches[-1])[:, None]


def rows(*firsts):
    return [Row([first, 0], [0, 0]) for first in firsts]


def test_requests_share_batches_by_tokens_in_turns_and_a_cancelled_one_leaves():
    async def ask():
        batcher = Batcher(recorder.encode, 8, pytest.fail)
        requests = [rows(1, 2, 3, 4, 5), rows(6), rows(7, 8)]
        tasks = [asyncio.create_task(batcher.encode(each)) for each in requests]
        recorder.may_run.clear()
        while not batcher.running:
            await asyncio.sleep(0)
        tasks.pop().cancel()
        recorder.may_run.set()
        return [result[:, 0].tolist() for result in await asyncio.gather(*tasks)]

    recorder = Recorder()
    assert asyncio.run(ask()) == [[1, 2, 3, 4, 5], [6]]
    assert recorder.batches[1:] == [[1, 6, 7, 2], [3, 4, 5]]


def test_a_lasting_failure_is_told_to_the_request_and_to_the_server():
    async def ask():
        batcher = Batcher(recorder.encode, 8, failures.put_nowait)
        recorder.is_broken = True
        with pytest.raises(braze.Error, match="gone"):
            await batcher.encode(rows(1))
        return await failures.get()

    recorder, failures = Recorder(), asyncio.Queue()
    assert asyncio.run(ask()) == "the device is gone"


@pytest.mark.slow
def test_published_models_give_what_sentence_transformers_does():
    library = pytest.importorskip("sentence_transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    with serving(name, "--target", "cpu", "--tune", "off") as server:
        want = library.SentenceTransformer(name, device="cpu").encode(SHORT)
        np.testing.assert_allclose(vectors(server, SHORT)[0], want, rtol=0, atol=1e-4)
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    with serving(name, "--target", "cpu", "--tune", "off") as server:
        want = library.CrossEncoder(name, device="cpu").predict([("Who sleeps?", text) for text in SHORT])
        got = {each["index"]: each["relevance_score"] for each in rerank(server, "Who sleeps?", SHORT)["results"]}
        np.testing.assert_allclose([got[i] for i in range(len(SHORT))], want, rtol=0, atol=1e-4)
