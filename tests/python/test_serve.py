"""examples/serve.py on a local Ray cluster. `make test-serve` installs Ray and runs this."""

import importlib
import json
import runpy
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import braze
from bert_exports import Exporter, export, tiny_bert
from oracle import relative_error

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/serve.py"
HOST = "127.0.0.1"
REPLICAS = 2


@pytest.fixture(scope="module")
def bert():
    return tiny_bert(1, "eager").eval().requires_grad_(False)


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


@pytest.fixture(scope="module")
def post(serve, bert, tmp_path_factory):
    """Sends a body to the running service, and returns the status and the reply."""
    folder = tmp_path_factory.mktemp("serve")
    braze.compile(export(bert, Exporter(False, 17, "eager"), folder / "bert.onnx"), "cpu").save(folder / "bert.braze")
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send(body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with opener.open(f"http://{HOST}:{port}/", data, timeout=120) as response:
                return response.status, json.load(response)
        except urllib.error.HTTPError as response:
            return response.code, json.load(response)

    serve.start(http_options={"host": HOST, "port": port})
    build = runpy.run_path(str(EXAMPLE))["build"]
    serve.run(build({"artifact": str(folder / "bert.braze"), "replicas": str(REPLICAS)}))
    yield send
    serve.shutdown()


def sentences(count):
    random = np.random.default_rng(0)
    return [{"input_ids": random.integers(0, 1000, random.integers(1, 200)).tolist()} for _ in range(count)]


def assert_embeds(bert, request, status, reply):
    assert status == 200, reply
    want = bert(torch.tensor([request["input_ids"]])).last_hidden_state[0].mean(0).numpy()
    assert relative_error(np.float32(reply["embedding"]), want) < 1e-4


def test_replicas_share_the_requests_and_batch_them(bert, post):
    requests = sentences(200)
    with ThreadPoolExecutor(32) as pool:
        results = list(pool.map(post, requests))
    for request, result in zip(requests, results, strict=True):
        assert_embeds(bert, request, *result)
    assert len({reply["replica"] for _, reply in results}) == REPLICAS
    assert max(reply["batch_size"] for _, reply in results) > 1


def test_a_bad_request_fails_alone(bert, post):
    bad = [
        ({"input_ids": [1, 1000]}, "index 1000 is out of range"),
        ({"input_ids": [1] * 513}, "at most 512"),
        ({"input_ids": []}, "one or more token ids"),
        ({"input_ids": [1.5]}, "one or more token ids"),
        (b"not JSON", "send JSON"),
    ] * 4
    good = sentences(len(bad))
    with ThreadPoolExecutor(2 * len(bad)) as pool:
        pairs = [(pool.submit(post, fine), pool.submit(post, body)) for fine, (body, _) in zip(good, bad, strict=True)]
    for request, (_, message), (served, refused) in zip(good, bad, pairs, strict=True):
        assert_embeds(bert, request, *served.result())
        status, reply = refused.result()
        assert status == 400
        assert message in reply["error"]
