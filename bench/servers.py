"""Servers on loopback, as the benchmarks start and call them."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from common import THREADS

TILEWRIGHT_SERVE = [sys.executable, "-m", "tilewright.serve"]


class Server:
    def __init__(self, process: "subprocess.Popen[bytes]", port: int) -> None:
        self.process, self.port = process, port

    @contextlib.contextmanager
    def request(self, path: str, body: object = None) -> Iterator[http.client.HTTPConnection]:
        """Leaving it closes the connection, whether or not the reply was read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        with contextlib.closing(connection):
            data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(
                "GET" if data is None else "POST", path, data, {"Content-Type": "application/json"}
            )
            yield connection

    def call(self, path: str, body: object = None) -> Any:
        with self.request(path, body) as connection:
            reply = connection.getresponse()
            if reply.status != 200:
                raise ConnectionError(reply.read().decode())
            return json.load(reply)


@contextlib.contextmanager
def serve(command: list[str]) -> Iterator[Server]:
    """Both tilewright-serve and llama-server take the flags that this adds."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [*command, *f"--host 127.0.0.1 --port {port} --threads {THREADS}".split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        server = Server(process, port)
        try:
            while True:
                if process.poll() is not None:
                    raise RuntimeError(f"this failed: {' '.join(command)}")
                with contextlib.suppress(ConnectionError):
                    server.call("/health")
                    break
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()
