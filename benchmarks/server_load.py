"""Starts a server with OpenAI's API on loopback, and times streamed completions that all begin at once."""

import asyncio
import contextlib
import http.client
import itertools
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
START_SECONDS = 300


@dataclass
class Load:
    tokens_per_s: float  # Of all the replies, from the first request to the last token.
    decode_tokens_per_s: float  # The same, from when the last request has had its first token.
    first_token_ms: float  # The median.
    p99_gap_ms: float
    texts: list[str]


@contextlib.contextmanager
def server(*command: object) -> Iterator[int]:
    """Runs the command with a free `--port`, and gives that once /health answers."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    words = [*map(str, command), "--host", HOST, "--port", str(port)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    with tempfile.TemporaryFile() as log, subprocess.Popen(words, stdout=log, stderr=log, env=environment) as process:
        try:
            end = time.monotonic() + START_SECONDS
            while not is_healthy(port):
                if process.poll() is not None or time.monotonic() > end:
                    log.seek(0)
                    raise RuntimeError(f"{words[0]} did not start: {log.read()[-1000:].decode(errors='replace')}")
                time.sleep(0.1)
            yield port
        finally:
            process.terminate()


def llama_server(program: Path | str, model: Path, requests: int, tokens: int) -> list[object]:
    """With room for so many tokens in each request. It reuses no prompts, which would only cost it time here."""
    return [program, "-m", model, "-np", requests, "-c", requests * tokens, "--cache-ram", 0]


def is_healthy(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(HOST, port)) as connection, contextlib.suppress(OSError):
        connection.request("GET", "/health")
        return connection.getresponse().status == http.client.OK
    return False


async def stream(port: int, prompt: Sequence[int], tokens: int) -> list[tuple[float, bytes]]:
    """Each event and when it came. They are parsed later, since the server needs the cores."""
    fields = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True, "stream": True}
    body = json.dumps(fields | {"stream_options": {"include_usage": True}})
    reader, writer = await asyncio.open_connection(HOST, port)
    head = f"POST /v1/completions HTTP/1.1\r\nHost: {HOST}:{port}\r\nContent-Type: application/json\r\n"
    writer.write(f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode())
    events = [(time.perf_counter(), line) async for line in reader if line.startswith(b"data: {")]
    writer.close()
    return events


def measure(port: int, prompts: Sequence[Sequence[int]], tokens: int) -> Load:
    async def stream_all() -> list[list[tuple[float, bytes]]]:
        return await asyncio.gather(*(stream(port, prompt, tokens) for prompt in prompts))

    start, times, texts = time.perf_counter(), [], []
    for events in asyncio.run(stream_all()):
        chunks = [(when, json.loads(line.removeprefix(b"data: "))) for when, line in events]
        if not chunks or chunks[-1][1].get("usage", {}).get("completion_tokens") != tokens:
            raise RuntimeError(f"a reply does not have {tokens} tokens: {events[-1:]}")
        pieces = [(when, chunk["choices"][0]["text"]) for when, chunk in chunks if chunk["choices"]]
        times.append([when for when, _ in pieces][:tokens])
        texts.append("".join(text for _, text in pieces))
    all_begun, end = max(each[0] for each in times), max(each[-1] for each in times)
    gaps = sorted(later - earlier for each in times for earlier, later in itertools.pairwise(each))
    return Load(
        len(prompts) * tokens / (end - start),
        sum(when > all_begun for each in times for when in each) / (end - all_begun),
        1e3 * statistics.median(each[0] - start for each in times),
        1e3 * gaps[len(gaps) * 99 // 100],
        texts,
    )
