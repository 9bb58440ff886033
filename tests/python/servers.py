"""Starts `braze serve` as a user would, on a free port of the loopback address."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

openai = pytest.importorskip("openai")
parse_metrics = pytest.importorskip("prometheus_client.parser").text_string_to_metric_families

PROGRAM = Path(sys.executable).with_name("braze")
NAME = "the-model"


class Server:
    def __init__(self, process, url, key):
        self.process, self.url = process, url
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)
        self.client = self.openai(key or "unused")

    def openai(self, key):
        http = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, http_client=http)

    def chat(self, messages, **options):
        """What OpenAI's client has no keyword for goes in `extra_body`."""
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self.client.chat.completions.create(model=NAME, messages=messages, **options)

    def streamed_chat(self, messages, **options):
        """The same, as the client puts a stream together."""
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in self.chat(messages, stream=True, **options):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    def complete(self, prompt, **options):
        return self.client.completions.create(model=NAME, prompt=prompt, **options)

    def metrics(self):
        """Each summed over its labels."""
        sums = {}
        for family in parse_metrics(self.http.get("/metrics").text):
            for sample in family.samples:
                sums[sample.name] = sums.get(sample.name, 0) + sample.value
        return sums

    def wait_until(self, **wanted):
        """For metrics, named without "vllm:"."""
        for _ in range(3000):
            now = self.metrics()
            if all(now[f"vllm:{name}"] == value for name, value in wanted.items()):
                return
            time.sleep(0.01)
        pytest.fail(f"the metrics stay at {now}")

    def stop(self):
        """Its exit status, and what it has written since it began to serve."""
        self.process.send_signal(signal.SIGTERM)
        output = self.process.communicate(timeout=120)[0]
        return self.process.returncode, output


@contextlib.contextmanager
def serving(model, *flags, key=None, program=(PROGRAM, "serve"), **variables):
    environment = {name: value for name, value in os.environ.items() if name != "BRAZE_API_KEY"} | variables
    command = [*program, model, "--port", "0", "--served-model-name", NAME, *flags]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [*map(str, command)], env=environment | ({"BRAZE_API_KEY": key} if key else {}), **options
    ) as process:
        try:
            notes = ""
            while not (found := re.search(r"at (http://\S+)/v1", notes)):
                line = process.stdout.readline()
                assert line, notes
                notes += line
            server = Server(process, found[1], key)
            yield server
            if process.returncode is None:
                status, output = server.stop()
                assert (status, output) == (0, ""), output
        finally:
            process.kill()
