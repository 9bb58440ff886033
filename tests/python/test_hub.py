"""Fetching a checkpoint, with the hub's own client, from a hub that runs here."""

import hashlib
import http.server
import json
import shutil
import threading
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest

import braze
from braze import chat, hub

REPOSITORY, COMMIT = "owner/model", "ab" * 20
SMALL = dict.fromkeys(["config.json", "tokenizer.json", "chat_template.jinja"], b"{}")


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.files, self.downloads, self.requests, self.is_up = {}, [], 0, True


class Request(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        files, path = self.server.files, unquote(urlsplit(self.path).path)
        name = path.partition(f"/resolve/{COMMIT}/")[2]
        if name:
            body = files[name]
            self.server.downloads += [name] * (self.command == "GET")
        elif "/tree/" in path:
            tree = [{"type": "file", "path": each, "size": len(files[each]), "oid": "0"} for each in files]
            body = json.dumps(tree).encode()
        else:
            body = json.dumps({"id": REPOSITORY, "sha": COMMIT}).encode()
        self.send_response(200 if self.server.is_up else 403)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(name.encode() + body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE
        for name, value in {
            "HUGGINGFACE_CO_URL_TEMPLATE": template.replace(huggingface_hub.constants.ENDPOINT, address),
            "ENDPOINT": address,
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        huggingface_hub.close_session()  # the next reads that
        yield server
        server.shutdown()
    huggingface_hub.close_session()


def index_of(*shards):
    return {hub.INDEX: json.dumps({"weight_map": dict(enumerate(shards))}).encode()}


def forget_the_listing(folder):
    """As in a cache that was filled a file at a time, which is how transformers fills it."""
    shutil.rmtree(folder.parents[1] / "trees")


@pytest.mark.parametrize(
    "weights",
    [{"a.safetensors": b"a"} | index_of("a.safetensors"), {hub.WEIGHTS: b"w"} | index_of("outdated.safetensors")],
)
def test_only_the_needed_files_are_downloaded_and_only_once(server, weights, capsys):
    unneeded = ["pytorch_model.bin", "modeling.py", "consolidated.safetensors", "onnx/config.json"]
    server.files = SMALL | weights | dict.fromkeys(unneeded, b"x")
    folder = hub.fetch(REPOSITORY)
    assert sorted(server.downloads) == sorted(SMALL | weights)
    requests, _ = server.requests, capsys.readouterr()
    assert (hub.fetch(REPOSITORY), server.requests, capsys.readouterr().err) == (folder, requests, "")


@pytest.mark.parametrize("missing", ["chat_template.jinja", "config.json", "b.safetensors"])
def test_a_partly_cached_model_is_completed_or_refused(server, missing):
    server.files = SMALL | {"a.safetensors": b"a", "b.safetensors": b"b"} | index_of("a.safetensors", "b.safetensors")
    folder = hub.fetch(REPOSITORY)
    (folder / missing).resolve().unlink()
    (folder / missing).unlink()
    server.is_up = False
    with pytest.raises(braze.Error, match="Check the name and the network"):
        hub.fetch(REPOSITORY)
    forget_the_listing(folder)
    server.is_up = True
    assert (hub.fetch(REPOSITORY) / missing).read_bytes() == server.files[missing]


@pytest.mark.parametrize("name", ["quantize_config.json", "quant_config.json", "quantization_config.json"])
def test_each_file_of_quantization_settings_is_fetched_and_so_checked(server, name):
    config = {"model_type": "llama", "quantization_config": {"quant_method": "gptq", "bits": 4}}
    settings = {"bits": 4, "quant_method": "gptq", "rotation": "hadamard"}
    server.files = {"config.json": json.dumps(config).encode(), name: json.dumps(settings).encode(), hub.WEIGHTS: b"w"}
    (refusal,) = braze.check(hub.fetch(REPOSITORY))
    assert f"rotation in {name}" in refusal


def test_an_id_that_the_hub_forbids_is_an_error(server):
    with pytest.raises(braze.Error, match="nor a hub id"):
        hub.fetch("owner/model.git")


def test_a_whole_model_needs_no_hub(server, monkeypatch):
    server.files = SMALL | {hub.WEIGHTS: b"w"}
    folder = hub.fetch(REPOSITORY)
    forget_the_listing(folder)
    server.is_up = False
    assert hub.fetch(REPOSITORY) == folder
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert hub.fetch(REPOSITORY) == folder


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (SMALL | {"pytorch_model.bin": b"x"}, "Pickles can run code"),
        (SMALL | index_of("pytorch_model.bin") | {"pytorch_model.bin": b"x"}, "isn't a .safetensors file"),
        (SMALL | index_of("../a.safetensors"), "isn't a .safetensors file beside it"),
        (SMALL | index_of("*.safetensors") | {"a.safetensors": b"x"}, "lacks '*.safetensors'"),
        (SMALL | {"adapter_config.json": b"{}", "adapter_model.bin": b"x", hub.WEIGHTS: b"x"}, "applies no adapter"),
        ({"config.json": b"{}", hub.WEIGHTS: b"x"}, "no tokenizer.json"),
        ({hub.WEIGHTS: b"x"}, "with a config.json"),
    ],
)
def test_a_repository_that_is_unsafe_or_not_whole_is_refused_before_its_weights(server, files, message, capsys):
    server.files = files
    assert chat.main([REPOSITORY]) == 1
    assert message in capsys.readouterr().err
    assert set(server.downloads) <= set(hub.SMALL_FILES)
