"""tilewright-serve: models behind OpenAI's protocol."""

import argparse
import ipaddress
import os
import signal
import socket
import sys

import uvicorn

from .._commands import add_model_flags, model_options, tell
from .._native import Error
from ._app import MAX_REQUESTS, create_app
from ._exchange import kind_of
from ._models import load_model

_KEY_VARIABLE = "TILEWRIGHT_API_KEY"
# Longer than clients and load balancers keep an idle connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilewright-serve",
        description="Serves chat, completions, embeddings and reranking, by OpenAI's protocol.",
        epilog="Example: tilewright-serve HuggingFaceTB/SmolLM2-135M-Instruct "
        "sentence-transformers/all-MiniLM-L6-v2",
    )
    add = parser.add_argument
    add(
        "models",
        metavar="MODEL",
        nargs="+",
        help="a Hub name, a folder, or a GGUF or ONNX file; clients call it by this name",
    )
    add(
        "--host",
        metavar="ADDRESS",
        default="127.0.0.1",
        help="default: 127.0.0.1; any but loopback needs a key",
    )
    add("--port", type=int, default=8000, help="default: 8000; 0 is any free one")
    add(
        "--api-key",
        metavar="KEY",
        default=os.environ.get(_KEY_VARIABLE),
        help=f"what clients must send (default: ${_KEY_VARIABLE})",
    )
    add(
        "--allow-host",
        metavar="NAME",
        action="append",
        default=[],
        help="a name that the Host header may have",
    )
    add(
        "--allow-origin",
        metavar="URL",
        action="append",
        default=[],
        help="a web page that may call the server",
    )
    add(
        "--max-requests",
        type=int,
        default=MAX_REQUESTS,
        help=f"running or waiting (default: {MAX_REQUESTS})",
    )
    add_model_flags(parser)
    return parser


def _bind(host: str, port: int, has_key: bool) -> tuple[socket.socket, bool]:
    """The socket, which does not listen yet, and whether it is on loopback."""
    try:
        if not 0 <= port < 2**16:
            raise ValueError("there is no such port")
        found = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda each: each[0])  # IPv4 first.
        is_loopback = ipaddress.ip_address(address[0]).is_loopback
        if not is_loopback and not has_key:
            raise ValueError(
                f"other machines could call it\n  help: give --api-key, or set {_KEY_VARIABLE}"
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, ValueError) as error:
        raise Error(f"cannot listen on '{host}', port {port}: {error}") from None
    return listener, is_loopback


def _serve(arguments: argparse.Namespace) -> None:
    names = list(dict.fromkeys(arguments.models))
    if arguments.revision is not None and len(names) > 1:
        raise Error("--revision is for one model; write MODEL@REVISION for each of several")
    listener, is_loopback = _bind(arguments.host, arguments.port, bool(arguments.api_key))
    models = {}
    for name in names:
        models[name] = load_model(name, revision=arguments.revision, **model_options(arguments))
        tell(f"Loaded {name}, for {kind_of(models[name])}.")
    # Elsewhere the key keeps pages out, and the names that clients use are not known.
    hosts = arguments.allow_host or ([] if is_loopback else ["*"])
    app = create_app(
        models,
        api_key=arguments.api_key,
        allowed_hosts=[arguments.host, *hosts],
        allowed_origins=arguments.allow_origin,
        max_requests=arguments.max_requests,
    )
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn raises a signal again once the requests have finished, which must not kill us then.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    try:
        listener.listen(config.backlog)
    except OSError as error:  # Another server took the port while the models loaded.
        raise Error(
            f"cannot listen on '{arguments.host}', port {arguments.port}: {error}"
        ) from None
    host, port = listener.getsockname()[:2]
    tell(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}/v1")
    server.run([listener])


def main() -> int:
    try:
        _serve(_parser().parse_intermixed_args())
    except Error as error:
        tell(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
