"""The sampler's kernel alone, on made-up logits, against transformers' logits processors."""

import numpy as np
import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

import braze
import checkpoints

TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}


class Sampler:
    def __init__(self, folder, target, vocabulary, rows):
        checkpoints.save_float(folder, vocab_size=vocabulary, num_key_value_heads=1, tie_word_embeddings=True, **TINY)
        self.model = braze.compile(folder, target, tune="off", max_context=8, max_sequences=rows)
        self.vocabulary, self.rows = vocabulary, rows

    def __call__(
        self, logits, temperature=0.0, top_k=0, top_p=1.0, min_p=0.0, penalty=1.0, seen=(), seeds=None, positions=None
    ):
        """The id for each row, or -1."""
        rows = np.arange(len(logits))
        places = np.int32([rows, rows * 0 if positions is None else positions]).T
        bits = np.zeros((len(rows), -(-self.vocabulary // 32) * 32), bool)
        bits[:, list(seen)] = True
        inputs = {
            "logits": np.float32(logits),
            "places": places,
            "seeds": np.uint64(rows if seeds is None else seeds),
            "settings": np.float64([temperature, top_k, top_p, min_p, penalty]),
            "seen": words_of(bits),
        }
        outputs = self.model._run_on_host(inputs, "sample")
        np.testing.assert_array_equal(outputs["next_places"], places + np.int32([0, 1]))
        ids = outputs["recent"][rows, (places[:, 1] + 1) % outputs["recent"].shape[1]]
        np.testing.assert_array_equal(outputs["ids"], np.maximum(ids, 0))
        if penalty != 1:
            bits[rows, ids] = True
            np.testing.assert_array_equal(outputs["next_seen"], words_of(bits))
        return ids


def words_of(bits):
    return np.packbits(bits, axis=1, bitorder="little").view(np.uint32)


@pytest.fixture(scope="module")
def small(target, tmp_path_factory):
    return Sampler(tmp_path_factory.mktemp("small"), target, vocabulary=211, rows=16)


@pytest.fixture(scope="module")
def large(target, tmp_path_factory):
    """Odd, so that its rows have every alignment."""
    return Sampler(tmp_path_factory.mktemp("large"), target, vocabulary=2**18 + 3, rows=16)


def probabilities(logits, temperature, top_k=0, top_p=1.0, min_p=0.0, penalty=1.0, seen=()):
    scores = torch.tensor(np.float32(logits)).double()[None]
    scores = RepetitionPenaltyLogitsProcessor(penalty)(torch.tensor([list(seen)], dtype=torch.int64), scores)
    scores = TemperatureLogitsWarper(temperature)(None, scores)
    if top_k:
        scores = TopKLogitsWarper(top_k)(None, scores)
    if top_p < 1:
        scores = TopPLogitsWarper(top_p)(None, scores)
    return MinPLogitsWarper(min_p)(None, scores).softmax(-1)[0].numpy()


def draw(sampler, logits, count, by="seeds", **settings):
    rows = np.tile(np.float32(logits), (sampler.rows, 1))
    calls = np.arange(count).reshape(-1, sampler.rows)
    return np.concatenate([sampler(rows, **settings, **{"seeds": numbers * 0, by: numbers}) for numbers in calls])


def assert_follows(ids, wanted, cells):
    """None is outside the support, and Pearson's statistic is within 5 sigmas, over cells of about equal chance."""
    assert wanted[ids].min() > 0
    order = np.argsort(-wanted)
    cell_of = np.empty(len(wanted), int)
    cell_of[order] = np.minimum((np.cumsum(wanted[order]) - wanted[order]) * cells, cells - 1)
    expected = np.bincount(cell_of, wanted, cells) * len(ids)
    used = expected > 0
    statistic = ((np.bincount(cell_of[ids], minlength=cells) - expected)[used] ** 2 / expected[used]).sum()
    assert statistic < used.sum() + 5 * np.sqrt(2 * used.sum())


@pytest.mark.kernels
def test_greedy_finds_the_highest_anywhere_and_the_lowest_id_of_a_tie(large):
    last = large.vocabulary - 1
    logits = np.random.default_rng(0).normal(-20, 1, (large.rows, large.vocabulary)).astype(np.float32)
    np.testing.assert_array_equal(large(logits), logits.argmax(1))
    for place in (0, 1, 2, 3, 4097, last - 2, last - 1, last):
        tied = logits.copy()
        tied[:, [last, (place + last) // 2]] = 0.0
        tied[:, place] = -0.0
        assert set(large(tied)) == {place}


@pytest.mark.parametrize(("centre", "penalty"), [(0, 1.5), (-20, 1.5), (0, 0.5), (-20, 0.9)])
def test_the_penalty_is_transformers_on_logits_of_either_sign(large, centre, penalty):
    logits = np.random.default_rng(5).normal(centre, 1, (large.rows, large.vocabulary)).astype(np.float32)
    seen = [*logits[::2].argmax(1), *range(0, large.vocabulary, 7), large.vocabulary - 1]
    wanted = RepetitionPenaltyLogitsProcessor(penalty)(torch.tensor([seen] * large.rows), torch.tensor(logits)).argmax(
        1
    )
    assert wanted.tolist() != logits.argmax(1).tolist()
    assert large(logits, penalty=penalty, seen=seen).tolist() == wanted.tolist()


@pytest.mark.parametrize("settings", [{}, {"temperature": 1.0, "top_k": 5, "top_p": 0.5}])
def test_logits_with_no_softmax_give_no_token(small, settings):
    logits = np.zeros((6, small.vocabulary), np.float32)
    logits[0, 0], logits[1, -1], logits[2, 100], logits[3] = np.nan, -np.nan, np.inf, -np.inf
    logits[4, 1:] = logits[5, :-1] = -np.inf
    assert small(logits, **settings).tolist() == [-1, -1, -1, -1, 0, small.vocabulary - 1]


@pytest.mark.parametrize(
    ("by", "settings"),
    [
        ("seeds", {"temperature": 1.0}),
        ("positions", {"temperature": 2.5}),
        ("seeds", {"temperature": 0.7, "top_k": 12}),
        ("positions", {"temperature": 1.3, "top_p": 0.6}),
        ("seeds", {"temperature": 3.0, "top_k": 30, "top_p": 0.5}),
        ("seeds", {"temperature": 1.0, "top_k": 5000, "top_p": 0.99}),
        ("seeds", {"temperature": 2.0, "top_p": 0.8, "min_p": 0.2}),
        ("seeds", {"temperature": 1.5, "top_k": 40, "top_p": 0.9, "penalty": 1.7, "seen": range(0, 211, 3)}),
    ],
)
def test_the_distribution_is_transformers(small, by, settings):
    logits = np.random.default_rng(1).normal(0, 2, small.vocabulary)
    wanted = probabilities(logits, **settings)
    ids = draw(small, logits, 8000, by, **settings)
    assert_follows(ids, wanted, cells=40)
    assert set(np.flatnonzero(wanted > 2e-3)) <= set(ids)


@pytest.mark.parametrize("settings", [{}, {"top_k": 100_000, "top_p": 0.7}])
def test_the_distribution_over_a_large_vocabulary(large, settings):
    logits = np.random.default_rng(2).normal(0, 2, large.vocabulary)
    ids = draw(large, logits, 320, temperature=1.0, **settings)
    assert_follows(ids, probabilities(logits, 1.0, **settings), cells=8)


@pytest.mark.parametrize("centre", [-3.0, 0.0, 1000.0])
@pytest.mark.kernels
def test_top_k_cuts_between_neighbouring_floats_and_keeps_ties(large, centre):
    rng = np.random.default_rng(3)
    ids = rng.permutation(large.vocabulary)[:8]
    logits = np.float32(centre - 1 - rng.random(large.vocabulary))
    value = np.float32(centre)
    for index in ids:
        logits[index] = value = np.nextafter(value, np.float32(np.inf))
    logits[ids[4]] = logits[ids[5]]
    assert set(draw(large, logits, 48, temperature=1.0, top_k=2)) == set(ids[6:])
    assert set(draw(large, logits, 48, temperature=1.0, top_k=3)) == set(ids[4:])


def test_extreme_settings_are_greedy_or_uniform(small):
    logits = np.random.default_rng(4).normal(0, 2, small.vocabulary)
    logits[::2] = -np.inf
    for settings in ({"temperature": 1e-300}, {"temperature": 1.0, "top_p": 1e-300}, {"temperature": 9.0, "top_k": 1}):
        assert set(draw(small, logits, 64, **settings)) == {logits.argmax()}
    assert_follows(draw(small, logits, 1600, temperature=1e300), probabilities(logits, 1e300), cells=15)
