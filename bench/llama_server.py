"""llama.cpp's server on loopback, as a peer."""

import contextlib
import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import THREADS
from gguf_files import FORMATS, write_bfloat16


def gguf_of(folder: Path, precision: str, programs: Path, stem: Path) -> Path:
    """Writes the file unless it is there. llama.cpp quantises it itself, at its defaults."""
    path = Path(f"{stem}-{FORMATS[precision]}.gguf")
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    if precision == "bf16":
        write_bfloat16(folder, partial)
    else:
        source = gguf_of(folder, "bf16", programs, stem)
        command = [programs / "llama-quantize", source, partial, FORMATS[precision]]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return partial.rename(path)


class LlamaServer:
    def __init__(self, port: int) -> None:
        self.port = port

    def call(self, path: str, body: object = None) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            reply = connection.getresponse()
            if reply.status != 200:
                raise ConnectionError(reply.read().decode())
            return json.load(reply)

    def tokens_per_second(self, prompt: list[int], count: int) -> float:
        """Of a greedy reply, by the server's own clock, without the prompt's time."""
        body = {"prompt": prompt, "n_predict": count, "temperature": 0, "top_k": 1}
        return float(self.call("/completion", body)["timings"]["predicted_per_second"])


@contextlib.contextmanager
def serve(programs: Path, model: Path, flags: list[str]) -> Iterator[LlamaServer]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        server = LlamaServer(unused.getsockname()[1])
    command = [str(programs / "llama-server"), "--model", str(model), "--offline", *flags]
    command += f"--host 127.0.0.1 --port {server.port} --threads {THREADS}".split()
    command += ["--ctx-size", "1024", "--parallel", "1", "--cache-ram", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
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
