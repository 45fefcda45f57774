"""A real tilewright-serve on loopback."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import openai
from prometheus_client.parser import text_string_to_metric_families

import tilewright

COMMAND = [sys.executable, "-m", "tilewright.serve"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(tilewright.__file__).parents[1])}


class Server:
    def __init__(self, process, key):
        self.process = process
        lines = []
        while not (line := process.stderr.readline()).startswith("Listening on "):
            assert line, "".join(lines)
            lines.append(line)
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2].removesuffix("/v1"))
        self.client = openai.OpenAI(
            base_url=self.url,
            api_key=key,
            max_retries=0,
            timeout=60,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def send(self, path, body=None, method=None, **headers):
        """Gives the connection, with the reply unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {"Content-Type": "application/json"} | {
            k.replace("_", "-"): v for k, v in headers.items()
        }
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection

    def call(self, *arguments, **keywords):
        """Gives the reply, with its `text`."""
        with contextlib.closing(self.send(*arguments, **keywords)) as connection:
            reply = connection.getresponse()
            reply.text = reply.read().decode()
            return reply

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call("/metrics").text)
        samples = [each for family in families for each in family.samples]
        return sum(
            each.value
            for each in samples
            if each.name == f"tilewright_{name}" and labels.items() <= each.labels.items()
        )

    def wait_for(self, name, value, **labels):
        deadline = time.monotonic() + 60
        while self.metric(name, **labels) != value:
            assert time.monotonic() < deadline, f"{name} never became {value}"
            time.sleep(0.01)


@contextlib.contextmanager
def serving(folder, *arguments, key="unused", command=COMMAND, env=ENVIRONMENT):
    """It must end on SIGTERM with status 0, having logged nothing."""
    command = [*command, *arguments, "--port=0", "--threads=2"]
    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield Server(process, key)
            process.terminate()
            logged = "".join(process.communicate(timeout=60))
            assert not logged and process.returncode == 0, f"{process.returncode}: {logged}"
        finally:
            process.kill()
