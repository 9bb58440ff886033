"""The examples of replicas, on a local Ray cluster. `make test-serve` installs Ray and runs this."""

import contextlib
import importlib
import runpy
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import braze
from checkpoints import save_float
from servers import NAME, Server, openai
from small_tokenizers import byte_level, tokenizer_files, write

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
HOST = "127.0.0.1"
REPLICAS = 2


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Ray Serve, on a new cluster that keeps to this machine."""
    # With no such file Ray asks the clouds' metadata services where it is, even if its usage statistics are off.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system: use the loopback address
        ray = pytest.importorskip("ray")
        ray.init("local", num_cpus=REPLICAS, num_gpus=0, include_dashboard=False, object_store_memory=10**8)
        try:
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == [HOST]
            yield importlib.import_module("ray.serve")
        finally:
            ray.shutdown()


@contextlib.contextmanager
def deployed(serve, example, **arguments):
    """Gives its URL."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    serve.start(http_options={"host": HOST, "port": port})
    try:
        serve.run(runpy.run_path(str(EXAMPLES / example))["build"](arguments | {"replicas": str(REPLICAS)}))
        yield f"http://{HOST}:{port}"
    finally:
        serve.shutdown()


@pytest.fixture
def replicas(serve, tmp_path, monkeypatch):
    save_float(tmp_path, vocab_size=270, num_hidden_layers=1, max_position_embeddings=2**15)
    braze.compile(write(tmp_path, tokenizer_files(byte_level)), "cpu").save(tmp_path / "model.braze")
    monkeypatch.setenv("BRAZE_API_KEY", "secret")
    with deployed(serve, "replicas.py", artifact=str(tmp_path / "model.braze"), name=NAME) as url:
        yield Server(None, url, "secret")


def ask(replicas, topic, ending="", **options):
    """The replica that answers, and the answer."""
    create = replicas.client.completions.with_raw_response.create
    options = {"max_tokens": 4, "extra_body": {"ignore_eos": True}} | options
    response = create(model=NAME, prompt=f"On topic {topic}. " * 30 + ending, **options)
    return response.headers["x-replica"], response.parse()


def test_a_prefix_stays_on_one_replica(replicas):
    homes = [ask(replicas, topic)[0] for topic in range(24)]
    assert len(set(homes)) == REPLICAS
    for topic, home in enumerate(homes):
        replica, answer = ask(replicas, topic, "More")
        assert replica == home and answer.usage.prompt_tokens_details.cached_tokens >= 256
    chunks = list(ask(replicas, 0, stream=True)[1])
    assert "".join(chunk.choices[0].text for chunk in chunks) == ask(replicas, 0)[1].choices[0].text
    with pytest.raises(openai.AuthenticationError):
        replicas.openai("wrong").models.list()
    assert replicas.http.post("/v1/completions", json=[1]).status_code == 400
    assert replicas.http.post("/v1/completions", json={"prompt": "x" * 2**23}).status_code == 413


def test_a_killed_replica_fails_only_its_own_requests_and_comes_back(replicas):
    ray = importlib.import_module("ray")
    streams = [ask(replicas, topic, max_tokens=30_000, stream=True) for topic in range(16)]
    victim, has_killed = streams[0][0], threading.Event()

    def survives(stream):
        """Until another request, sent after the kill, has its answer."""
        with contextlib.suppress(Exception), stream:
            for _ in stream:
                if has_killed.is_set():
                    break
            return sum(1 for _ in zip(range(300), stream, strict=False)) == 300
        return False

    with ThreadPoolExecutor(len(streams)) as readers:
        outcomes = [readers.submit(survives, stream) for _, stream in streams]
        (actor,) = [each for each in ray.util.list_named_actors(all_namespaces=True) if victim in each["name"]]
        ray.kill(ray.get_actor(**actor))
        meanwhile = {ask(replicas, topic)[0] for topic in range(16)}
        has_killed.set()
    assert [outcome.result() for outcome in outcomes] == [replica != victim for replica, _ in streams]
    assert victim not in meanwhile and any(outcome.result() for outcome in outcomes)

    for topic in range(1200):
        meanwhile.add(ask(replicas, topic)[0])
        if len(meanwhile) == REPLICAS:
            break
        time.sleep(0.1)
    assert len(meanwhile - {victim}) == REPLICAS
    for _ in range(20):  # the streams that were closed have left both
        replicas.wait_until(num_requests_running=0)
