"""Many callers on one model: shared steps, the prefix cache, preemption, capacity, and options for each sequence."""

import itertools
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import braze
import checkpoints
from require_gpu import skip_on_any_machine

PAGE = 32
TIE = 1e-4  # between two f32 logits of order 1


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return checkpoints.save_float(tmp_path_factory.mktemp("llama"), num_hidden_layers=4, max_position_embeddings=8192)


@pytest.fixture(scope="module")
def artifact(saved, target, tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "llama.braze"
    braze.compile(saved.folder, target, tune="off").save(path)
    return path


def assert_greedy(saved, prompt, new, tie=TIE):
    """Each is transformers' choice after those before it, but for near ties."""
    logits = saved.logits(prompt + new)[len(prompt) - 1 : -1]
    assert (logits.max(1) - logits[range(len(new)), new]).max(initial=0) <= tie


def settled_counters(model):
    """Commands are obeyed in order, so once this call has ended, so have the cancellations before it."""
    model.generate([1], 0)
    return model.generation_counters


def serve_at_random(model, saved, callers):
    """The prompt, the options and the new ids of each call. Some take only the start of a stream, and some chat."""
    starts = [[], saved.prompt(70, seed=100), saved.prompt(40, seed=101)]

    def call(seed):
        rng, session, calls = random.Random(seed), model.session(), []
        for turn in range(4):
            prompt = rng.choice(starts) + saved.prompt(rng.randint(1, 40), seed=4 * seed + turn)
            options = rng.choice([{}, {}, {"temperature": 1.2, "seed": seed, "frequency_penalty": 0.4, "top_p": 0.9}])
            if rng.random() < 0.5:
                stream = model.stream(prompt, 60, stop_ids=[], **options)
            else:
                session.truncate(min(len(session), rng.randint(0, 90)))
                session.append(prompt[-30:])
                prompt, stream = session.ids, session.stream(60, stop_ids=[], **options)
            calls.append((prompt, options, list(itertools.islice(stream, rng.choice([3, 60, 60])))))
            stream.close()
        return calls

    with ThreadPoolExecutor(callers) as pool:
        return [each for calls in pool.map(call, range(callers)) for each in calls]


@pytest.mark.kernels
def test_callers_on_a_small_pool_get_what_they_get_alone(artifact, saved):
    model = braze.load(artifact, kv_cache_tokens=12 * PAGE)
    calls = serve_at_random(model, saved, callers=10)
    counters = settled_counters(model)
    assert min(counters["preemptions"], counters["prompt_tokens_cached"]) > 0
    assert (counters["requests_running"], counters["requests_waiting"], counters["kv_cache_tokens_held"]) == (0, 0, 0)
    alone = braze.load(artifact)
    for prompt, options, new in calls:
        if options:
            assert new == alone.generate(prompt, len(new), stop_ids=[], **options)
        else:
            assert_greedy(saved, prompt, new)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_callers_share_the_kernels_for_16_bits(gpu, dtype, tmp_path):
    shape = {"hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    saved = checkpoints.save_float(tmp_path / "llama", dtype=dtype, max_position_embeddings=8192, **shape)
    braze.compile(saved.folder, gpu, tune="off").save(tmp_path / "llama.braze")
    model = braze.load(tmp_path / "llama.braze", kv_cache_tokens=40 * PAGE)
    spread = saved.logits(saved.prompt(8)).std()
    for prompt, options, new in serve_at_random(model, saved, callers=24):
        if not options:
            assert_greedy(saved, prompt, new, tie=spread * {"f16": 0.03, "bf16": 0.2}[dtype])


@pytest.mark.kernels
def test_a_batch_takes_the_steps_of_one_prompt_and_few_graphs(artifact, saved, target):
    model = braze.load(artifact)
    prompts = [saved.prompt(2 + i % 5, seed=i) for i in range(37)]  # padded to 40
    for prompt, new in zip(prompts, model.generate(prompts, 9, stop_ids=[]), strict=True):
        assert_greedy(saved, prompt, new)
    model.generate(prompts[:34], 9, stop_ids=[])
    counters = model.generation_counters
    assert (counters["steps"], counters["shapes_prepared"]) == (2 * 9, 2 + 1)
    assert (counters["graphs_recorded"], counters["graph_replays"]) == ((0, 0) if target == "cpu" else (1, 2 * 8))


def test_a_prefix_is_computed_once_for_each_salt(artifact, saved):
    model, start = braze.load(artifact), saved.prompt(3 * PAGE + 5)

    def ask(ending, **options):
        before = model.generation_counters
        new = model.generate([*start, ending], 4, stop_ids=[], **options)
        assert_greedy(saved, [*start, ending], new)
        cached, computed = (
            model.generation_counters[name] - before[name]
            for name in ("prompt_tokens_cached", "prompt_tokens_computed")
        )
        assert (cached, computed) == (new.cached_tokens, len(start) + 1 - cached)
        return cached

    fresh = model.logits(start)
    assert [ask(1), ask(2), ask(2, cache_salt="b"), ask(3, cache_salt="b")] == [0, 3 * PAGE, 0, 3 * PAGE]
    assert ask(1, prompt_logprobs=0) == 0
    np.testing.assert_array_equal(model.logits(start), fresh)


def test_closing_a_stream_frees_its_pages(artifact):
    model = braze.load(artifact)
    stream = model.stream([1, 2, 3], 8000, stop_ids=[])
    next(stream)
    assert model.generation_counters["kv_cache_tokens_held"] > 0
    stream.close()
    counters = settled_counters(model)
    assert (counters["kv_cache_tokens_held"], counters["requests_running"]) == (0, 0)
    assert counters["steps"] < 8000


@pytest.mark.kernels
def test_logprobs_are_transformers(artifact, saved):
    model, prompt = braze.load(artifact), saved.prompt(300)  # more than one step scores
    options = {"logprobs": 3, "prompt_logprobs": 1, "temperature": 2.0, "seed": 1, "logit_bias": {5: 3.0}}
    new = model.generate(prompt, 6, stop_ids=[], **options)
    wanted = torch.tensor(saved.logits(prompt + new)).double().log_softmax(1).numpy()
    assert [len(each.top) for each in new.prompt_logprobs + new.logprobs] == [1] * 299 + [3] * 6
    for row, token, (logprob, top) in zip(wanted, prompt[1:] + new, new.prompt_logprobs + new.logprobs, strict=False):
        assert logprob == pytest.approx(row[token], abs=TIE)
        assert list(top.values()) == pytest.approx(row[list(top)], abs=TIE)
        assert list(top.values()) == pytest.approx(np.sort(row)[::-1][: len(top)], abs=TIE)

    stream = model.stream(prompt, 6, stop_ids=[], **options)
    assert (list(stream), stream.tokens.logprobs) == (new, new.logprobs)
    assert stream.tokens.prompt_logprobs == new.prompt_logprobs
    scored = model.generate(prompt, 0, prompt_logprobs=0)
    assert [each.logprob for each in scored.prompt_logprobs] == pytest.approx(wanted[range(299), prompt[1:]], abs=TIE)
    assert model.generate([1], 0, prompt_logprobs=0).prompt_logprobs == []


@pytest.mark.kernels
def test_penalties_biases_and_masks_follow_their_definitions(artifact, saved):
    model, prompt = braze.load(artifact), saved.prompt(PAGE + 9)
    model.generate(prompt, 1)  # so that the penalties must see tokens that a cached page holds
    allowed, bias = [*prompt[:6], 200, 201], {prompt[0]: 1.5, 201: -np.inf}
    options = {"repetition_penalty": 1.3, "frequency_penalty": 0.1, "presence_penalty": 0.4}
    new = model.generate(prompt, 40, stop_ids=[], allowed_ids=allowed, logit_bias=bias, **options)
    assert new.cached_tokens == PAGE
    for step, logits in enumerate(saved.logits(prompt + new)[len(prompt) - 1 : -1]):
        logits[list(bias)] += list(bias.values())
        seen, counts = prompt + new[:step], np.bincount(new[:step], minlength=len(logits))
        logits[seen] = np.where(logits[seen] < 0, logits[seen] * 1.3, logits[seen] / 1.3)
        logits[:] -= 0.1 * counts + 0.4 * (counts > 0)
        assert new[step] in allowed
        assert logits[new[step]] >= logits[allowed].max() - TIE
    with pytest.raises(braze.Error, match="the options forbid every token"):
        model.generate(prompt, allowed_ids=[201], logit_bias=bias)


def test_capacity_is_chosen_at_load_time(saved, target, tmp_path):
    path = tmp_path / "short.braze"
    braze.compile(saved.folder, target, tune="off", max_context=16, max_sequences=2).save(path)
    assert (braze.load(path).max_context, braze.load(path).max_sequences) == (16, 2)
    model, prompts = braze.load(path, max_context=100, max_sequences=3), [saved.prompt(96, seed=i) for i in range(4)]
    assert (model.max_context, model.max_sequences) == (100, 3)
    for prompt, new in zip(prompts, model.generate(prompts, stop_ids=[]), strict=True):
        assert (len(new), new.finish_reason) == (4, "context_full")
        assert_greedy(saved, prompt, new)
    assert model.generation_counters["steps"] == 2 * 4

    small = braze.load(path, max_context=100, kv_cache_tokens=40)
    assert len(small.generate([1], 99, stop_ids=[])) == small.max_context - 1 == 39
    for options, message in [
        ({"max_context": 8193}, "max_context is 8193, but can be at most 8192"),
        ({"max_sequences": 2049}, "max_sequences is 2049, but can be at most 2048"),
        ({"kv_cache_tokens": 0}, "kv_cache_tokens is 0"),
        ({"kv_cache_tokens": 2**30}, "kv_cache_tokens is 1073741824, but can be at most"),
    ]:
        with pytest.raises(braze.Error, match=message):
            braze.load(path, **options)


@pytest.mark.alone
@pytest.mark.kernels
def test_the_pool_takes_only_what_is_needed_and_explains_what_does_not_fit(gpu, tmp_path):
    shape = {"num_hidden_layers": 8, "head_dim": 128, "num_attention_heads": 32, "num_key_value_heads": 32}
    saved = checkpoints.save_float(tmp_path / "llama", max_position_embeddings=2**21, **shape)  # 256 KB a token
    braze.compile(saved.folder, gpu, tune="off").save(tmp_path / "llama.braze")
    model, free = braze.load(tmp_path / "llama.braze"), torch.cuda.mem_get_info()[0]
    assert_greedy(saved, [1, 2], model.generate([1, 2], 3, stop_ids=[]))
    assert free - torch.cuda.mem_get_info()[0] < 2**30
    prompts = [saved.prompt(250, seed=i) for i in range(24)]  # the pool grows while steps are under way
    for prompt, new in zip(prompts, model.generate(prompts, 12, stop_ids=[]), strict=True):
        assert_greedy(saved, prompt, new)
    with pytest.raises(braze.Error, match=r"out of memory: .* GB is needed for the KV cache of 2000000 tokens"):
        model.generate([1] * 2_000_000)
    assert_greedy(saved, [3], model.generate([3], 3, stop_ids=[]))
    with pytest.raises(braze.Error, match="kv_cache_tokens is 2000000, which takes"):
        braze.load(tmp_path / "llama.braze", kv_cache_tokens=2_000_000).generate([1])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_takes_over_a_session(artifact, target):
    if target != "cpu":
        skip_on_any_machine("CUDA doesn't survive a fork")
    model = braze.load(artifact)
    wanted, session = model.generate([1, 2, 3], 5, stop_ids=[]), model.session()
    session.append([1, 2, 3])
    busy = model.stream([4], 8000, stop_ids=[])
    if (child := os.fork()) == 0:
        status = 1
        try:
            with pytest.raises(braze.Error, match="forked"):
                next(busy)
            status = session.generate(5, stop_ids=[]) != wanted or model.generate([1, 2, 3], 5, stop_ids=[]) != wanted
        finally:
            os._exit(status)
    busy.close()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def test_a_program_may_exit_while_its_model_is_at_work(artifact):
    program = """
import ctypes, sys, braze
model = braze.load(sys.argv[1])
streams = [model.stream([i] * 4000, 4000, stop_ids=[]) for i in range(16)]
next(streams[0])
ctypes.CDLL(None).exit(7)  # so that nothing is destroyed first
"""
    assert subprocess.run([sys.executable, "-c", program, artifact], timeout=120, check=False).returncode == 7
