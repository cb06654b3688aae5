"""Starts `rlxc serve` on a free port of loopback, and calls it."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import time

import openai
from harness import MPI_SETTINGS, ROOT, THREAD_SANITIZER

HELLO = [{"role": "user", "content": "Hello"}]


class Server:
    def __init__(self, rlxc, *options, model="model.rlxp", program="rlxc-run", launcher=(), is_sanitized=False):
        self.launcher = launcher
        start = (
            [*THREAD_SANITIZER, ROOT / "build/threads/bin" / program]
            if is_sanitized
            else [ROOT / "build/bin" / program]
        )
        command = [*launcher, *start, "serve", model, "--port=0", f"--threads={1 + is_sanitized}", "--json"]
        self.process = subprocess.Popen(
            [*command, *options],
            cwd=rlxc.folder,
            env=os.environ | rlxc.environment | MPI_SETTINGS,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.url = json.loads(line)["url"]
        host, port = self.url.removeprefix("http://").split(":")
        assert host == "127.0.0.1"
        self.address = (host, int(port))
        self.client = self.client_with("none")

    def client_with(self, key):
        direct = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=self.url + "/v1", api_key=key, max_retries=0, timeout=60, http_client=direct)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.process.terminate()
        try:
            output = self.process.communicate(timeout=20)
        finally:
            self.process.kill()
        print(output[1])  # For the report of a test that fails.
        if not kind and not self.launcher:
            assert (self.process.returncode, *output) == (0, "", ""), output  # So no prompt was logged.

    def chat(self, messages=HELLO, **fields):
        return self.client.chat.completions.create(model="any", messages=messages, **{"max_tokens": 24} | fields)

    def open(self, path, body=None, headers=None):
        connection = http.client.HTTPConnection(*self.address, timeout=60)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        return connection

    def call(self, *arguments, **more):
        with contextlib.closing(self.open(*arguments, **more)) as connection:
            response = connection.getresponse()
            assert not any(name.lower().startswith("access-control") for name in response.headers)
            return response.status, response.read().decode()

    def status_of(self, data):
        with socket.create_connection(self.address, timeout=60) as connection:
            connection.sendall(data)
            return int(connection.makefile("rb").readline().split()[1])

    def metric(self, name):
        return int(dict(line.rsplit(" ", 1) for line in self.call("/metrics")[1].splitlines())[f"rlxc_{name}"])

    def await_load(self, running, waiting=0):
        end = time.monotonic() + 20
        while (self.metric("requests_running"), self.metric("requests_waiting")) != (running, waiting):
            assert time.monotonic() < end
            time.sleep(0.005)
