"""Generating with a small random checkpoint: against transformers, and each way of running it against the others."""

import ctypes
import functools
import itertools
import json
import operator
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import braze
import checkpoints
from braze import _core

CONTEXT = 300  # past the 256 rows that the head takes at once
SEQUENCES = 3
STOP = 7
CLOSE = {"rtol": 0, "atol": 1e-4}  # in f32, for logits of order 1
SAMPLED = {"temperature": 1.5, "top_k": 50, "top_p": 0.95, "seed": 11}
PENALIZED = {**SAMPLED, "min_p": 0.05, "repetition_penalty": 1.8}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    saved = checkpoints.save_float(
        tmp_path_factory.mktemp("llama"), num_hidden_layers=4, max_position_embeddings=8192, eos_token_id=STOP
    )
    (saved.folder / "tokenizer_config.json").write_text('{"chat_template": "é"}', encoding="utf-8")
    return saved


@pytest.fixture(scope="module")
def artifact(saved, target, tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "llama.braze"
    braze.compile(saved.folder, target, tune="off", max_context=CONTEXT, max_sequences=SEQUENCES).save(path)
    return path


@pytest.fixture(scope="module")
def model(artifact):
    return braze.load(artifact)


def session_of(model, ids):
    session = model.session()
    session.append(ids)
    return session


def commas(ids):
    return ",".join(map(str, ids))


@pytest.mark.kernels
def test_logits_and_greedy_tokens_are_transformers(model, saved):
    prompt = saved.prompt(CONTEXT)
    logits = model.logits(prompt)
    assert logits.dtype == np.float32
    np.testing.assert_allclose(logits, saved.logits(prompt), **CLOSE)
    for length in (1, 9):
        new = model.generate(prompt[:length], max_new_tokens=12, stop_ids=[])
        assert (new, new.finish_reason) == (saved.greedy(prompt[:length], 12), "max_new_tokens")


@pytest.mark.kernels
def test_steps_and_chunks_equal_one_prefill(model, saved):
    prompt = saved.prompt(70)
    whole = model.logits(prompt)
    for lengths in ([1] * 70, [17, 1, 2, 33, 1, 16]):
        session = model.session()
        for length in lengths:
            session.append(prompt[len(session) : len(session) + length])
            np.testing.assert_allclose(session.logits(), whole[len(session) - 1], **CLOSE)
        assert session.ids == prompt


def test_a_prompt_longer_than_a_chunk(saved, target):
    model = braze.compile(saved.folder, target, tune="off")
    assert (model.max_context, model.max_sequences) == (8192, 512)
    chunk = model.inspect()["entries"]["forward"]["symbols"][0]["max"]
    prompt = saved.prompt(chunk + 3)
    wanted = saved.logits(prompt)
    # Angles in f32 round by 1e-4 at such positions, in transformers too.
    np.testing.assert_allclose(model.logits(prompt), wanted, rtol=0, atol=1e-3)
    for length in (chunk, chunk + 1, chunk + 3):
        np.testing.assert_allclose(session_of(model, prompt[:length]).logits(), wanted[length - 1], rtol=0, atol=1e-3)


@pytest.mark.parametrize("sampling", [{}, SAMPLED, PENALIZED], ids=["greedy", "sampled", "penalized"])
@pytest.mark.parametrize("steps_ahead", [0, 2, 3])
def test_a_batch_gives_what_its_prompts_give_alone(model, saved, sampling, steps_ahead):
    """More prompts than sequences, which end at different times and for each of the reasons."""
    prompts = [saved.prompt(length, seed=length) for length in (5, CONTEXT - 4, 1, 40, CONTEXT, 12, 3, 26)]
    stop_ids = list(range(0, 211, 14))
    alone = [model.generate(prompt, 12, stop_ids=stop_ids, **sampling) for prompt in prompts]
    assert {new.finish_reason for new in alone} == {"stop_id", "max_new_tokens", "context_full"}
    assert model.generate(prompts[::-1], 12, stop_ids=stop_ids, **sampling) == alone[::-1]
    # A CPU, too, can be made to run past a stop as a GPU does.
    settings = {"max_new_tokens": 12, "stop_ids": stop_ids, "steps_ahead": steps_ahead, **sampling}
    together = _core.generate(model._on(0), prompts, settings)
    assert [completion[:2] for completion in together] == [(new, new.finish_reason) for new in alone]


def test_truncating_and_appending_equals_starting_afresh(model, saved):
    first, second = saved.prompt(30), saved.prompt(9, seed=1)
    session = session_of(model, first)
    session.generate(10, stop_ids=[])
    session.truncate(12)
    np.testing.assert_allclose(session.logits(), model.logits(first)[11], **CLOSE)
    session.truncate(11)
    assert session.step() == saved.greedy(first[:11], 1)[0]
    session.truncate(8)
    session.append(second)
    assert session.ids == first[:8] + second
    np.testing.assert_allclose(session.logits(), saved.logits(first[:8] + second)[-1], **CLOSE)
    session.truncate(0)
    session.append(second)
    assert session.generate(6, stop_ids=[]) == saved.greedy(second, 6)


@pytest.mark.parametrize("sampling", [{}, SAMPLED, PENALIZED], ids=["greedy", "sampled", "penalized"])
def test_steps_streams_and_sessions_give_the_same_tokens(model, saved, sampling):
    prompt = saved.prompt(6)
    wanted = model.generate(prompt, 15, stop_ids=[], **sampling)
    stream = model.stream(prompt, 15, stop_ids=[], **sampling)
    assert (stream.finish_reason, list(stream), stream.finish_reason) == (None, wanted, "max_new_tokens")
    session = session_of(model, prompt)
    new = [session.step(**sampling) for _ in range(5)]
    new += session.generate(5, stop_ids=[], **sampling)
    new += session.stream(5, stop_ids=[], **sampling)
    assert (new, session.ids) == (wanted, prompt + wanted)


def test_steps_past_an_abandoned_stream_leave_no_trace(model, saved):
    prompt, reply = saved.prompt(6), saved.prompt(2, seed=1)
    session = session_of(model, prompt)
    stream = braze.Stream(session._session, {"stop_ids": [], "steps_ahead": 3})
    taken = list(itertools.islice(stream, 4))
    assert session.ids == prompt + taken
    session.append(reply)
    assert (list(stream), stream.finish_reason) == ([], "cancelled")
    np.testing.assert_allclose(session.logits(), saved.logits(prompt + taken + reply)[-1], **CLOSE)


def test_the_repetition_penalty_is_transformers(model, saved):
    prompt = saved.prompt(40)
    options = {"max_new_tokens": 40, "repetition_penalty": 1.5}
    wanted = saved.reference.generate(torch.tensor([prompt]), do_sample=False, eos_token_id=None, **options)
    plain = model.generate(prompt, 40, stop_ids=[])
    assert model.generate(prompt, stop_ids=[], **options) == wanted[0, 40:].tolist() != plain
    assert model.generate(prompt, 40, stop_ids=[], repetition_penalty=1) == plain


def test_seeds(model):
    def sample(**options):
        return model.generate([[1, 2, 3]] * 2, 16, stop_ids=[], **options)

    assert sample(seed=5) == sample(seed=5, temperature=1.0) != sample(seed=2**64 - 1)
    assert sample(seed=5, temperature=0) == sample(top_k=1) == sample() != sample(seed=5)
    first, second = sample(temperature=2.0)
    assert first != second


def test_stop_ids(model, saved):
    prompt = saved.prompt(4)
    free = model.generate(prompt, 10, stop_ids=[])
    stopped = model.generate(prompt, 10, stop_ids=[free[4]])
    assert (stopped, stopped.finish_reason) == (free[: free.index(free[4]) + 1], "stop_id")
    assert model.generate(prompt, 0) == []

    endless = model.generate(prompt, 290, stop_ids=[], temperature=50.0, seed=1)
    assert STOP in endless[:-1]
    assert model.generate(prompt, 290, temperature=50.0, seed=1) == endless[: endless.index(STOP) + 1]


def test_the_context_ends_generation(model, saved):
    prompt = saved.prompt(CONTEXT - 3)
    session = session_of(model, prompt)
    new = session.generate(2**62, stop_ids=[])
    assert (new, new.finish_reason) == (saved.greedy(prompt, 3), "context_full")
    np.testing.assert_allclose(session.logits(), saved.logits(prompt + new)[-1], **CLOSE)
    with pytest.raises(braze.Error, match="filled the model's context of 300.*--max-context"):
        session.step()
    with pytest.raises(braze.Error, match="follows 300.*--max-context"):
        session.append([1])
    assert len(session) == CONTEXT


def test_one_graph_and_one_cache_serve_every_step(artifact, target):
    model = braze.load(artifact)
    model.generate([1, 2, 3], 10, stop_ids=[])
    first = model.generation_counters
    model.generate([4, 5, 6], 20, stop_ids=[], **PENALIZED)
    counters = model.generation_counters
    assert (counters["caches_allocated"], counters["shapes_prepared"]) == (1, first["shapes_prepared"])
    assert (counters["graphs_recorded"], counters["graph_replays"]) == ((0, 0) if target == "cpu" else (1, 9 + 19))


def test_threads_and_sessions_have_their_own_caches(model, saved):
    prompts = [saved.prompt(3 + i, seed=i) for i in range(8)]
    wanted = [model.generate(prompt, 8, stop_ids=[]) for prompt in prompts]
    sessions = [session_of(model, prompt) for prompt in prompts[:4]]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: model.generate(prompt, 8, stop_ids=[]), prompts)) == wanted
    assert [session.generate(8, stop_ids=[]) for session in sessions] == wanted[:4]


def test_ctrl_c_interrupts(artifact, press_ctrl_c):
    model = braze.load(artifact)
    rounds = 1000
    one_round = [[1, 2]] * SEQUENCES

    def interrupt_the_runtime():
        while model.generation_counters["steps"] == 0:  # until the call has left Python
            time.sleep(0.001)
        press_ctrl_c()

    threading.Thread(target=interrupt_the_runtime, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        model.generate(one_round * rounds, CONTEXT, stop_ids=[])

    after = model.generate(one_round, CONTEXT, stop_ids=[])
    assert after == braze.load(artifact).generate(one_round, CONTEXT, stop_ids=[])
    # A call that ran to its end would have raised too, on its return.
    counters = model.generation_counters
    assert counters["steps"] < rounds * CONTEXT / 2
    assert (counters["requests_waiting"], counters["kv_cache_tokens_held"]) == (0, 0)


def test_a_signal_handler_reads_the_session_that_it_interrupts_and_cannot_change_it(model):
    session = session_of(model, [1, 2, 3])
    seen = []

    class Handled(Exception):
        pass

    def handler(*_):
        try:
            session.append([])
        except braze.Error as error:
            seen.append((str(error), session.ids, len(session), set(session.counters)))
            raise Handled from None

    # The runtime looks for signals every 100 ms, so a stream that has waited that long looks in its next call.
    stream = session.stream(CONTEXT, stop_ids=[])
    time.sleep(0.11)
    send = functools.partial(getattr(ctypes.CDLL(None), "raise"), int(signal.SIGALRM))
    take = functools.partial(session._session.next, stream._number)
    previous = signal.signal(signal.SIGALRM, handler)
    try:
        with pytest.raises(Handled):
            list(map(operator.call, [send, take]))  # from C to C, so that Python can't run the handler between
    finally:
        signal.signal(signal.SIGALRM, previous)
    ((message, ids, length, counters),) = seen
    assert "signal handler" in message
    assert (ids, length, counters) == ([1, 2, 3], 3, set(session.counters))
    assert session.generate(4, stop_ids=[]) == model.generate([1, 2, 3], 4, stop_ids=[])


def test_arrays_are_prompts_too(model):
    wanted = model.generate([[1, 2, 3], [4, 5, 6]], 4)
    for array in (np.array([[1, 2, 3], [4, 5, 6]], np.uint8), torch.tensor([[1, 2, 3], [4, 5, 6]])):
        assert model.generate(array, 4) == model.generate(list(array), 4) == wanted
        assert model.generate(array[0], 4) == model.generate(list(array[0]), 4) == wanted[0]


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([], {}, "the prompt is empty"),
        ([1, 211], {}, "id 211 at position 1.*0 to 210"),
        ([-1], {}, "id -1 at position 0"),
        ([2**32], {}, "id 4294967296"),
        ([2**70], {}, "an id in the prompt is 1180591620717411303424"),
        ([1.0], {}, "an id in the prompt is 1.0. Give a whole number"),
        ("hello", {}, "the prompt is text"),
        (5, {}, "the prompt is 5"),
        ([1] * 301, {}, "301 tokens.*holds 300.*--max-context"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens is -1"),
        ([1], {"temperature": -0.5}, "temperature is -0.5"),
        ([1], {"temperature": float("nan")}, "temperature is nan"),
        ([1], {"temperature": "hot"}, "temperature is 'hot'"),
        ([1], {"top_k": -2}, "top_k is -2"),
        ([1], {"top_p": 0}, "top_p is 0"),
        ([1], {"top_p": 1.5}, "top_p is 1.5"),
        ([1], {"min_p": 1.5}, "min_p is 1.5"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty is 0"),
        ([1], {"frequency_penalty": float("inf")}, "frequency_penalty is inf"),
        ([1], {"presence_penalty": float("nan")}, "presence_penalty is nan"),
        ([1], {"logit_bias": {211: 1}}, "logit_bias has the id 211"),
        ([1], {"logit_bias": {3: float("inf")}}, "logit_bias has inf for the id 3"),
        ([1], {"logit_bias": [3]}, r"logit_bias is \[3\]"),
        ([1], {"allowed_ids": []}, "allowed_ids is empty"),
        ([1], {"allowed_ids": [211]}, "allowed_ids has the id 211"),
        ([1], {"logprobs": 21}, "logprobs is 21. Give 0 to 20"),
        ([1], {"prompt_logprobs": -1}, "prompt_logprobs is -1"),
        ([1], {"cache_salt": 5}, "cache_salt is a int"),
        ([1], {"seed": -1}, "seed is -1"),
        ([1], {"stop_ids": [500]}, "stop_ids has the id 500"),
    ],
)
def test_bad_input_is_named(model, ids, options, message):
    for call in (model.generate, model.stream) + (() if options else (model.logits,)):
        with pytest.raises(braze.Error, match=message):
            call(ids, **options)


def test_misuse_is_named(model, saved):
    session = model.session()
    for call, message in [
        (lambda: model.generate([[1], []]), "prompt 1 is empty"),
        (session.step, "session is empty"),
        (session.logits, "session is empty"),
        (lambda: session.truncate(1), "truncated to 1 tokens, as it has 0"),
        (lambda: session.truncate(-1), "truncated to -1"),
        (lambda: model.run({"input_ids": np.int32([1])}), "language model.*`generate`, `logits`"),
        (model.context, "language model.*`generate`, `logits`"),
        (lambda: braze.compile(saved.folder, max_context=0), "max_context is 0"),
    ]:
        with pytest.raises(braze.Error, match=message):
            call()


def test_nan_logits_are_an_error(target, tmp_path):
    saved = checkpoints.save_float(tmp_path, num_hidden_layers=4, max_position_embeddings=8192)
    prompt = [1, 2]
    new = saved.greedy(prompt, 3)
    embeddings = saved.reference.model.embed_tokens.weight.data.clone()
    embeddings[new[0]] = float("nan")
    checkpoints.edit_tensors(tmp_path, {"model.embed_tokens.weight": embeddings})
    model = braze.compile(tmp_path, target, tune="off", max_context=CONTEXT, max_sequences=SEQUENCES)
    with pytest.raises(braze.Error, match="logits after 3 tokens hold NaN"):
        model.generate(prompt, 8)
    assert model.generate(prompt, 1) == new[:1]  # on the cache that the NaNs were left in

    healthy = next(ids for ids in ([3, i] for i in range(211)) if new[0] not in ids + saved.greedy(ids, 12))
    beside, failing = model.stream(healthy, 12, stop_ids=[]), model.stream(prompt, 8)
    assert next(failing) == new[0]
    with pytest.raises(braze.Error, match="logits after 3 tokens hold NaN"):
        next(failing)
    assert list(beside) == saved.greedy(healthy, 12)


def test_facts_and_memory(model, artifact, braze_cli):
    assert model.is_language_model
    assert (model.architecture, model.vocabulary, model.stop_ids) == ("LlamaForCausalLM", 211, [STOP])
    assert (model.max_context, model.max_sequences) == (CONTEXT, SEQUENCES)
    assert model.files["tokenizer_config.json"] == '{"chat_template": "é"}'.encode()

    report = model.inspect()
    assert report["entry_points"] == list(report["entries"]) == ["forward", "feed", "sample"]
    assert report["buckets"] == report["entries"]["forward"]["buckets"]
    memory = report["memory"]
    assert memory["kv_cache_bytes_per_token"] == 4 * 2 * 2 * 16 * 4
    assert memory["kv_cache_bytes"] == SEQUENCES * 320 * memory["kv_cache_bytes_per_token"]  # in whole pages
    assert memory["total_bytes"] == report["weight_bytes"] + memory["kv_cache_bytes"] + memory["working_bytes"]
    text = braze_cli("inspect", artifact, check=True).stdout
    assert "for 3 sequences of 300 tokens" in text
    assert "more times" in text


def test_a_decode_layer_takes_at_most_six_launches(cuda_build, tmp_path):
    shape = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 4, "num_key_value_heads": 4}
    checkpoints.save_float(tmp_path, dtype="f16", num_hidden_layers=3, max_position_embeddings=4096, **shape)
    model = braze.compile(tmp_path, "sm_90", quantize="int4", calibrate="none", tune="off")
    names = [launch["name"] for launch in model.inspect()["buckets"][0]["launches"]]
    first, second, third = (i for i, name in enumerate(names) if name == "attention")
    assert third - second <= 6, names
    assert first == 2, names  # RoPE's tables share the embedding's launch


def test_the_generate_command(model, artifact, braze_cli, saved):
    def generate(*flags, **options):
        return braze_cli("generate", artifact, *flags, **options)

    assert generate("--ids", "1,2,3", "--max-new-tokens", 5).stdout == commas(model.generate([1, 2, 3], 5)) + "\n"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in PENALIZED.items()]
    report = json.loads(generate("--ids=1,2", "--ids=9", "--stop-ids=none", *flags, "--json", check=True).stdout)
    assert report["ids"] == model.generate([[1, 2], [9]], stop_ids=[], **PENALIZED)
    assert (report["finish_reason"], report["new_tokens"]) == (["max_new_tokens"] * 2, 64)
    assert 0 < report["first_token_seconds"] < report["seconds"]
    assert "--max-context" in generate("--ids", commas(saved.prompt(CONTEXT - 1)), "--stop-ids=none", check=True).stderr
    for wrong, status, message in [("1,x", 2, "'x'"), ("1,,2", 2, "whole number"), ("999", 1, "id 999")]:
        result = generate("--ids", wrong)
        assert (result.returncode, result.stdout) == (status, "")
        assert message in result.stderr


def test_one_sequence_is_still_a_batch(saved, braze_cli, tmp_path):
    path = tmp_path / "one.braze"
    flags = [
        "--target=cpu",
        f"--max-context=0{CONTEXT}",
        "--max-sequences=1",
        "--opt-shape=batch=1,tokens=8",
    ]  # and not octal
    braze_cli("compile", saved.folder, "-o", path, *flags, check=True)
    assert braze.load(path).max_context == CONTEXT
    assert json.loads(braze_cli("bench", path, "--dim=batch=1", "--json", check=True).stdout)["dims"] == {"batch": 1}
    assert "--max-sequences 1" in braze_cli("bench", path, "--dim=batch=2").stderr
    assert "1 to 2048 tokens" in braze_cli("compile", saved.folder, "-o", path, "--opt-shape=batch=2049").stderr


def test_bench_and_profile_take_an_entry_point(model, artifact, braze_cli, tmp_path):
    def report(command, *flags):
        return json.loads(braze_cli(command, artifact, *flags, "--json", check=True).stdout)

    step = report("bench", "--dim=batch=1", "--cached=299")
    assert (step["entry"], step["cached"], step["dims"]) == ("decode", 299, {"batch": 1})
    assert step["launches"] == len(model.inspect()["buckets"][0]["launches"]) + 2
    chunk = ("bench", "--entry=prefill", "--dim=tokens=20", "--cached=280")
    assert report(*chunk)["launches"] < report(*chunk, "--dim=rows=1")["launches"]
    assert report("bench", "--entry=sample", "--dim=batch=2")["launches"] == 1
    profile = report("profile", "--dim=batch=3", "--cached=100")
    read = [launch["bytes"] for launch in profile["launches"] if launch["name"] == "attention"]
    assert read == pytest.approx([3 * 2 * 2 * 100 * 16 * 4] * 4, rel=0.05)
    for arguments, message in [
        (["bench", "--cached=300"], "--max-context"),
        (["bench", "--dim=batch=4"], "at most 3"),
        (["bench", "--entry=main"], "'prefill', 'decode'"),
        (["bench", "--entry=head"], "part of 'decode'"),
        (["bench", "--dim=tokens=4"], "Its dimension is 'batch'"),
        (["run", "--output-dir", tmp_path], "braze generate"),
    ]:
        result = braze_cli(arguments[0], artifact, *arguments[1:])
        assert result.returncode == 1
        assert message in result.stderr
