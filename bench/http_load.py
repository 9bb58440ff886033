"""Streams completions from `braze serve`, for the serving benchmark. Its clients are cheap, and in other processes."""

import asyncio
import contextlib
import json
import multiprocessing
import re
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from program import PROGRAM

HOST = "127.0.0.1"
PROCESSES = 4

Prompts = list[list[int]]


@contextlib.contextmanager
def serving(artifact: Path) -> Iterator[int]:
    """Gives its port."""
    command = [str(PROGRAM), "serve", str(artifact), "--host", HOST, "--port", "0", "--api-key", "bench"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            notes = ""
            while not (found := re.search(r":(\d+)/v1", notes)):
                if not (line := process.stderr.readline()):
                    raise RuntimeError(f"`braze serve` didn't start:\n{notes}")
                notes += line
            yield int(found[1])
        finally:
            process.terminate()


async def complete(port: int, prompt: list[int], tokens: int) -> None:
    """Reads a stream to its end."""
    options = {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True, "temperature": 0}
    body = json.dumps({"prompt": prompt, "max_tokens": tokens} | options)
    headers = f"Authorization: Bearer bench\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    reader, writer = await asyncio.open_connection(HOST, port)
    writer.write(
        f"POST /v1/completions HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n{headers}\r\n\r\n{body}".encode()
    )
    reply = await reader.read()
    writer.close()
    if f'"completion_tokens":{tokens},'.encode() not in reply:
        raise RuntimeError(f"a stream ended in {reply[-300:]!r}")


def _span(port: int, clients: list[Prompts], tokens: int) -> tuple[float, float]:
    async def client(prompts: Prompts) -> None:
        for prompt in prompts:
            await complete(port, prompt, tokens)

    async def all_clients() -> None:
        await asyncio.gather(*map(client, clients))

    start = time.monotonic()
    asyncio.run(all_clients())
    return start, time.monotonic()


def seconds_for(port: int, clients: list[Prompts], tokens: int) -> float:
    """Each client sends its next prompt as its last stream ends."""
    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("fork")) as pool:
        spans = [pool.submit(_span, port, clients[i::PROCESSES], tokens) for i in range(PROCESSES)]
        starts, ends = zip(*(span.result() for span in spans), strict=True)
    return float(max(ends) - min(starts))
