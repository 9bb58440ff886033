"""`braze serve` on a tiny model: its refusals, its guards, and how it starts, bears load and ends."""

import contextlib
import json
import random
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

import braze
from checkpoints import save_float
from servers import NAME, PROGRAM, openai, serving
from small_tokenizers import TEMPLATE, tokenizer_files, user, write

CONTEXT = 100_000
ENDLESS = {"prompt": "a", "max_tokens": CONTEXT - 9, "ignore_eos": True}
SPIN = "{% if messages[0].content == 'spin' %}" + "{% for _ in range(99999) %}" * 2 + "{% endfor %}" * 2


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    saved = save_float(folder, vocab_size=259, num_hidden_layers=1, max_position_embeddings=CONTEXT)
    write(folder, tokenizer_files(chat_template=SPIN + "{% endif %}" + TEMPLATE))
    (folder / "generation_config.json").write_text(json.dumps({"max_new_tokens": 12, "repetition_penalty": 1.5}))
    return saved


@pytest.fixture(scope="module")
def artifact(saved, tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "model.braze"
    braze.compile(saved.folder, target="cpu").save(path)
    return path


@pytest.fixture(scope="module")
def server(artifact):
    with serving(artifact, "--max-body-bytes", 500_000) as running:
        yield running


def connect(server, body, length=None):
    """A socket that has sent a request for a completion."""
    url, data = httpx.URL(server.url), json.dumps(body).encode()
    head = f"POST /v1/completions HTTP/1.1\r\nHost: {url.host}\r\nContent-Type: application/json\r\n"
    connection = socket.create_connection((url.host, url.port), timeout=60)
    connection.sendall(f"{head}Content-Length: {length or len(data)}\r\n\r\n".encode() + data)
    return connection


def test_it_listens_on_loopback_and_lists_its_model(server):
    assert server.url.startswith("http://127.0.0.1:")
    assert [(model.id, model.max_model_len) for model in server.client.models.list()] == [(NAME, CONTEXT)]
    assert server.client.models.retrieve(NAME).id == NAME
    with pytest.raises(openai.NotFoundError, match="not 'gpt-4'"):
        server.client.completions.create(model="gpt-4", prompt="a")


def test_defaults_come_from_the_generation_config(server, artifact):
    prompt = server.http.post("/tokenize", json={"messages": [user("Hi")]}).json()["tokens"]
    wanted = braze.load(artifact).generate(prompt, 12, repetition_penalty=1.5, stop_ids=[], logprobs=0)
    assert wanted != braze.load(artifact).generate(prompt, 12, stop_ids=[])
    tokens = server.chat("Hi", logprobs=True).choices[0].logprobs.content
    assert [token.logprob for token in tokens] == pytest.approx([each.logprob for each in wanted.logprobs], abs=1e-4)


def test_neutral_filters_and_a_seed_leave_a_greedy_model_greedy(server):
    def text(**options):
        return server.complete("a", max_tokens=30, extra_body=options).choices[0].text

    assert text() == text(top_p=1, top_k=-1, min_p=0, seed=1) != text(top_p=0.99, seed=1)


def test_min_tokens_holds_off_the_stop_id_and_ignore_eos_passes_it(server):
    def count(**options):
        reply = server.complete("a", max_tokens=9, logit_bias={"2": 100}, extra_body=options)
        return reply.usage.completion_tokens, reply.choices[0].finish_reason

    assert [count(), count(min_tokens=4), count(ignore_eos=True)] == [(1, "stop"), (5, "stop"), (9, "length")]


def test_a_salt_keeps_prefixes_apart(server):
    def cached(salt):
        return server.complete("s" * 70, max_tokens=1, extra_body={"cache_salt": salt}).usage.prompt_tokens_details

    assert [cached(salt).cached_tokens for salt in ("ours", "theirs", "ours")] == [0, 0, 64]


def schema(**keywords):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": keywords}}}


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("completions", {"prompt": "a", "use_beam_search": True}, "use_beam_search: Braze doesn't support this field"),
        ("completions", {"prompt": "a", "suffix": "b"}, "suffix"),
        ("completions", {"prompt": "a", "best_of": 3}, "best_of isn't supported"),
        ("completions", {"prompt": "a", "n": 129}, "n: .* 128"),
        ("completions", {"prompt": "a", "logit_bias": dict.fromkeys(map(str, range(1025)), 1)}, "logit_bias: .* 1024"),
        ("completions", {"prompt": "a", "stop": ",", "response_format": {"type": "json_object"}}, "stop can't go"),
        ("completions", {"prompt": "a", "n": 128, "logprobs": 20, "max_tokens": 400}, "logprobs. Stream it"),
        ("completions", {"prompt": "a", "temperature": True}, "temperature: .* number"),
        ("completions", {"prompt": "a", "stop": [""]}, "stop.0: .* at least 1 character"),
        ("completions", {"prompt": "a", "logit_bias": {"259": 1}}, "logit_bias has the id 259"),
        ("completions", {"prompt": [[1], []]}, "prompt 1 is empty"),
        ("completions", {"prompt": [1, 259], "stream": True}, "the id 259"),
        ("completions", {"prompt": "a", "max_tokens": CONTEXT}, f"maximum context length is {CONTEXT} tokens"),
        ("completions", {"prompt": "a" * 30_000, "n": 128}, "The most is 2,097,152"),
        ("completions", {"prompt": "a", "min_tokens": 17}, "min_tokens is 17"),
        ("completions", {"prompt": "a", **schema(type="array", uniqueItems=True)}, "can't be enforced.*uniqueItems"),
        ("completions", {"prompt": "a", **schema(**{"$ref": "other.json"})}, "can't be enforced"),
        ("completions", {"prompt": "a", **schema(enum=["a" * 300_000])}, "over 262,144 bytes"),
        (
            "completions",
            {"prompt": "a", **schema(type="null"), "ignore_eos": True},
            "ignore_eos can't go with a schema",
        ),
        ("completions", '{"prompt": "a", "temperature": NaN}', "isn't valid JSON"),
        ("completions", '{"prompt": "\\ud800"}', "isn't valid JSON"),
        ("completions", '{"prompt": ' + "[" * 9999, "isn't valid JSON"),
        ("chat/completions", {"messages": []}, "messages: .* at least 1"),
        ("chat/completions", {"messages": [user([{"type": "image_url", "image_url": {}}])]}, "messages.0.content.0"),
        ("chat/completions", {"messages": [user("a")], "top_logprobs": 1}, "needs logprobs"),
        ("chat/completions", {"messages": [user("a")], "tool_choice": "required"}, "there are no tools"),
        ("chat/completions", {"messages": [user("a")], "modalities": ["audio"]}, "modalities.0"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_a_400_that_names_the_cause(server, path, body, message):
    content = body if isinstance(body, str) else json.dumps(body)
    response = server.http.post(f"/v1/{path}", content=content, headers={"Content-Type": "application/json"})
    error = response.json()["error"]
    assert (response.status_code, error["type"], error.keys()) == (
        400,
        "invalid_request_error",
        {"message", "type", "param", "code"},
    )
    assert re.search(message, error["message"])


def test_a_large_body_is_refused_unread(server):
    with connect(server, {}, length=500_001) as connection:
        assert connection.recv(99).startswith(b"HTTP/1.1 413")
    pieces = (b" " * 100_000 for _ in range(6))
    response = server.http.post("/v1/completions", content=pieces, headers={"Content-Type": "application/json"})
    assert response.status_code == 413 and "500,000 bytes" in response.json()["error"]["message"]


def test_a_web_page_cannot_use_it(server):
    assert (
        server.http.post(
            "/v1/completions", content='{"prompt": "a"}', headers={"Content-Type": "text/plain"}
        ).status_code
        == 415
    )
    hosts = ["localhost:1", "[::1]:1", "127.0.0.1", "page.example", "localhost.page.example"]
    assert [server.http.get("/v1/models", headers={"Host": host}).status_code for host in hosts] == [200] * 3 + [
        403
    ] * 2


def test_templates_share_a_process_and_a_runaway_one_fails_alone(server):
    def children():
        return {
            pid
            for path in Path(f"/proc/{server.process.pid}/task").glob("*/children")
            for pid in path.read_text().split()
        }

    server.chat("a")
    before = children()
    assert server.chat("b").choices and children() == before != set()
    with ThreadPoolExecutor() as pool:
        runaway = pool.submit(server.chat, "spin")
        assert server.chat("c").choices and not runaway.done()
        with pytest.raises(openai.BadRequestError, match="template was stopped"):
            runaway.result()
    assert server.chat("d").choices


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_pages(server, stream):
    with connect(server, ENDLESS | {"n": 2, "stream": stream}):
        server.wait_until(num_requests_running=2)
        assert server.metrics()["vllm:kv_cache_usage_perc"] > 0
    server.wait_until(num_requests_running=0, kv_cache_usage_perc=0)


def test_metrics_count_tokens_and_waits(server):
    before = server.metrics()
    for _ in range(2):
        server.complete("m" * 39, max_tokens=5, extra_body={"ignore_eos": True})
    after = server.metrics()
    wanted = {"prompt_tokens_total": 80, "prefix_cache_hits_total": 32, "generation_tokens_total": 10}
    wanted |= {"time_to_first_token_seconds_count": 2, "inter_token_latency_seconds_count": 8}
    assert {name: after[f"vllm:{name}"] - before[f"vllm:{name}"] for name in wanted} == wanted


def test_a_full_queue_gets_a_429(artifact):
    with serving(artifact, "--max-sequences", 1, "--max-queue", 1) as server:
        with connect(server, ENDLESS), connect(server, ENDLESS):
            server.wait_until(num_requests_running=1, num_requests_waiting=1)
            with pytest.raises(openai.RateLimitError) as refusal:
                server.complete("a")
            assert refusal.value.response.headers["Retry-After"] == "1"
        server.wait_until(num_requests_running=0, num_requests_waiting=0)
        assert server.complete("a").choices


def test_a_key_guards_all_but_health_and_nothing_is_logged(artifact):
    with serving(artifact, key="sk-secret") as server:
        for key in ("sk-secre", "sk-secrets", "unused"):
            with pytest.raises(openai.AuthenticationError):
                server.openai(key).models.list()
        with httpx.Client(base_url=server.url, trust_env=False) as stranger:
            paths = ["/health", "/metrics", "/openapi.json", "/v1/models?key=sk-secret", "/v1/models/health"]
            assert [stranger.get(path).status_code for path in paths] == [200, 401, 401, 401, 401]
        assert server.chat("a private prompt", extra_headers={"Host": "behind.a.proxy"}).choices
        assert server.stop() == (0, "")


def test_it_refuses_to_start_unsafely_or_in_vain(server, artifact, monkeypatch):
    def refusal(*flags):
        result = subprocess.run(
            [PROGRAM, "serve", artifact, *flags], capture_output=True, text=True, timeout=60, check=False
        )
        return result.returncode, result.stderr

    monkeypatch.delenv("BRAZE_API_KEY", raising=False)
    for flags, status, message in [
        (["--host", "0.0.0.0"], 1, "others could reach 0.0.0.0"),
        (["--host", "0.0.0.0", "--api-key", ""], 2, "not empty"),
        (["--port", str(httpx.URL(server.url).port)], 1, "Address already in use"),
        (["--quantize", "int4"], 2, "compiled already"),
    ]:
        got, notes = refusal(*flags)
        assert got == status and message in notes


def test_a_stalled_body_does_not_hold_up_the_end(artifact):
    code = "import sys; from braze.server import cli, guard; guard.STALL_SECONDS = 0.2; sys.exit(cli.run(sys.argv[1:]))"
    with serving(artifact, program=(sys.executable, "-c", code)) as server, connect(server, {}, length=99) as stalled:
        assert b" 408 " in stalled.recv(99)
        assert server.stop() == (0, "")


def test_sigterm_finishes_what_is_running(artifact):
    with serving(artifact) as server:
        chunks = server.complete(
            "a", max_tokens=3000, stream=True, stream_options={"include_usage": True}, extra_body={"ignore_eos": True}
        )
        next(chunks)
        server.process.send_signal(signal.SIGTERM)
        assert list(chunks)[-1].usage.completion_tokens == 3000
        assert server.process.wait(60) == 0


# Only the engine's report is made up: C++ tests that it gives one.
LOSES_ITS_DEVICE = """
import sys
from braze import server
from braze.server import engine
engine.Event._make = lambda event: engine.Event(event[0], None, False, None, 0, "failed", "it fell off the bus", True)
sys.exit(server.main())
"""


def test_a_dead_device_ends_the_process(artifact):
    with serving(artifact, program=[sys.executable, "-c", LOSES_ITS_DEVICE]) as server:
        with pytest.raises(openai.InternalServerError, match="503.*fell off the bus"):
            server.complete("a")
        assert server.process.wait(60) == 1
        assert server.process.stdout.read() == "braze-serve: the device has failed: it fell off the bus\n"


def test_it_needs_no_pytorch():
    script = "import sys, braze.server.cli; sys.exit(any(name in sys.modules for name in ('torch', 'transformers')))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_schemathesis_finds_no_500(artifact, tmp_path):
    pytest.importorskip("schemathesis")
    with serving(artifact, "--max-context", 64) as server:
        flags = ["--checks", "not_a_server_error", "--max-examples", "40", "--seed", "0", "--phases", "fuzzing"]
        command = [PROGRAM.with_name("schemathesis"), "run", f"{server.url}/openapi.json", *flags]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout
        assert server.metrics()["vllm:generation_tokens_total"] > 0


def mixed_load(server, requests):
    """From 64 clients. A tenth of the requests are dropped midway or malformed."""

    def client(seed):
        dice = random.Random(seed)
        with httpx.Client(base_url=server.url, timeout=120, trust_env=False, verify=False) as http:
            for _ in range(requests // 64):
                luck, text, count = dice.random(), "p" * dice.randrange(90) + str(dice.random()), dice.randint(1, 12)
                if luck < 0.05:
                    with connect(server, ENDLESS | {"stream": True}, length=dice.choice([None, 999])) as connection:
                        connection.settimeout(0.02)
                        with contextlib.suppress(TimeoutError):
                            connection.recv(1)
                    continue
                path, body = dice.choice(
                    [("completions", {"prompt": text}), ("chat/completions", {"messages": [user(text)]})]
                )
                body |= {"max_tokens": count, "n": dice.choice([1, 1, 3]), "stream": dice.random() < 0.5}
                body |= dice.choice([{"ignore_eos": True}] * 4 + [schema(const="c" * 20)])
                body |= {"stream_options": {"include_usage": True}, "top_p": 2 if luck < 0.1 else 0.9}
                response = http.post(f"/v1/{path}", json=body)
                assert response.status_code == (400 if luck < 0.1 else 200), response.text
                if luck >= 0.1:
                    last = response.text.split("data: ")[-2] if body["stream"] else response.text
                    assert json.loads(last)["usage"]["completion_tokens"] == count * body["n"]

    with ThreadPoolExecutor(64) as pool:
        list(pool.map(client, range(requests, requests + 64)))
    server.wait_until(num_requests_running=0, num_requests_waiting=0, kv_cache_usage_perc=0)
    return server.metrics()["process_resident_memory_bytes"]


@pytest.mark.parametrize("requests", [640, pytest.param(10_048, marks=pytest.mark.slow)])
def test_a_mixed_load_leaves_nothing_behind(artifact, requests):
    with serving(artifact, "--kv-cache-tokens", CONTEXT) as server:
        warm = mixed_load(server, requests // 3 + 64)
        assert mixed_load(server, requests) < 1.1 * warm
