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
PAGE, SLOT = 32, 2

# As plan/step_abi.h has them.
SETTINGS = np.dtype(
    [(name, "f8") for name in ("temperature", "top_p", "min_p")]
    + [("seed", "u8")]
    + [(name, "f4") for name in ("penalty", "frequency", "presence")]
    + [(name, "i4") for name in ("top_k", "position", "prompt_length", "given_id", "logprobs", "pages", "mask")]
    + [(name, "i4") for name in ("biases", "bias_count", "slot", "unused")]
)
RESULT = np.dtype([("id", "i4"), ("logprob", "f4"), ("top_ids", "i4", 20), ("top_logprobs", "f4", 20)])
DEFAULTS = {"top_p": 1, "penalty": 1, "given_id": -1, "logprobs": -1, "slot": SLOT}


class Sampler:
    def __init__(self, folder, target, vocabulary, rows):
        checkpoints.save_float(folder, vocab_size=vocabulary, num_key_value_heads=1, tie_word_embeddings=True, **TINY)
        self.model = braze.compile(folder, target, tune="off")
        self.vocabulary, self.rows = vocabulary, rows

    def __call__(self, logits, **options):
        """The id for each row, or -1."""
        return self.results(logits, **options)["id"]

    def results(self, logits, seen=(), generated=(), bias=None, allowed=None, seeds=None, positions=None, **fields):
        """Each of `fields` is a number for all rows, or one for each. `seen` is the prompt."""
        ids, bias = [*seen, *generated], dict(sorted((bias or {}).items()))
        history = np.zeros((len(ids) // PAGE + 1, PAGE), np.int32)
        history.flat[: len(ids)] = ids
        pages = np.arange(len(history), dtype=np.int32)[::-1]
        bits = np.isin(np.arange(0 if allowed is None else -(-self.vocabulary // 32) * 32), allowed or [])
        mask = np.packbits(bits, bitorder="little").view(np.int32)
        lists = [pages, np.int32(list(bias)), np.float32(list(bias.values())).view(np.int32), mask]
        fields |= {
            "seed": np.arange(len(logits)) if seeds is None else seeds,
            "position": len(ids) if positions is None else positions,
            "prompt_length": len(seen),
            "biases": len(pages),
            "bias_count": len(bias),
            "mask": -1 if allowed is None else len(pages) + 2 * len(bias),
        }
        settings = np.zeros((len(logits), 1), SETTINGS)
        for name, value in (DEFAULTS | fields).items():
            settings[name][:, 0] = value
        inputs = {
            "logits": np.float32(logits),
            "settings": settings.view(np.int32),
            "lists": np.concatenate(lists),
            "history": history[::-1],
        }
        outputs = self.model._run_on_host(inputs, "sample")
        results = outputs["results"].view(RESULT)[:, SLOT, 0]
        np.testing.assert_array_equal(outputs["sampled"][:, SLOT], np.maximum(results["id"], 0))
        return results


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


@pytest.mark.kernels
def test_a_row_gives_the_same_bits_among_few_rows_and_many(large):
    """On Hopper the few have a cluster each, and the many a block."""
    logits = np.random.default_rng(1).normal(0, 2, (40, large.vocabulary)).astype(np.float32)
    options = {"temperature": 0.9, "top_k": 300, "top_p": 0.8, "logprobs": 20, "penalty": 1.3, "seen": range(999)}
    many = large.results(logits, **options)
    assert len(set(many["id"])) > 30
    assert large.results(logits[:3], **options).tobytes() == many[:3].tobytes()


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


@pytest.mark.kernels
def test_the_mask_the_biases_and_the_penalties_act_in_that_order(large):
    rng = np.random.default_rng(6)
    few = rng.permutation(large.vocabulary)[:60]
    logits = rng.normal(-9, 1, (large.rows, large.vocabulary)).astype(np.float32)
    logits[:, few] = rng.normal(0, 1, (large.rows, len(few)))
    seen, generated = rng.choice(few, 40).tolist(), rng.choice(few, 70).tolist()
    bias = dict(zip(few[::2].tolist(), rng.normal(0, 1, 30), strict=True)) | {int(logits[0].argmax()): -np.inf}
    allowed = sorted(set(range(large.vocabulary)) - set(few[::5]))
    penalty, frequency, presence = rng.uniform([[0.5], [-0.5], [-1]], [[2], [0.5], [1]], (3, large.rows))

    scores = np.float64(logits)
    scores[:, list(bias)] += list(bias.values())
    counts, history = np.bincount(generated, minlength=large.vocabulary), torch.tensor([seen + generated])
    for row in range(large.rows):
        scores[row] = RepetitionPenaltyLogitsProcessor(penalty[row])(history, torch.tensor(scores[row][None])).numpy()
        scores[row] -= frequency[row] * counts + presence[row] * (counts > 0)
    scores[:, few[::5]] = -np.inf
    options = {"penalty": penalty, "frequency": frequency, "presence": presence}
    ids = large(logits, seen=seen, generated=generated, bias=bias, allowed=allowed, **options)
    assert ids.tolist() == scores.argmax(1).tolist() != logits.argmax(1).tolist()


@pytest.mark.kernels
def test_logprobs_are_of_the_raw_logits_and_ties_come_in_the_order_of_ids(large):
    logits = np.random.default_rng(7).normal(0, 3, (4, large.vocabulary)).astype(np.float32)
    logits[:, [5, 6, 4101, large.vocabulary - 1]] = logits.max()
    wanted = torch.tensor(logits).double().log_softmax(1).numpy()
    counts = [20, 0, 3, 20]
    results = large.results(logits, logprobs=counts, given_id=[-1, -1, 77, 0], temperature=2.0, allowed=[8, 9])
    assert {*results["id"][:2]} <= {8, 9}
    assert results["id"][2:].tolist() == [77, 0]
    for result, row, count in zip(results, wanted, counts, strict=True):
        best = np.argsort(-row, kind="stable")[:count]
        assert result["top_ids"][:count].tolist() == best.tolist()
        np.testing.assert_allclose(result["top_logprobs"][:count], row[best], rtol=0, atol=1e-5)
        assert result["logprob"] == pytest.approx(row[result["id"]], abs=1e-5)


def test_a_mask_hides_no_nan(small):
    logits = np.zeros((2, small.vocabulary), np.float32)
    logits[0, 9] = np.nan
    assert small(logits, allowed=[3]).tolist() == [-1, 3]
