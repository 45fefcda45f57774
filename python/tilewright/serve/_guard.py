"""What stands before every route: who may call, how much, and the end of work on a disconnect."""

import asyncio
import contextlib
import hmac
import ipaddress
from collections.abc import Collection

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ._metrics import Metrics
from ._replies import Refusal

MOST_BODY_BYTES = 8 << 20
BODY_SECONDS = 60
_DISCONNECTED = 499  # nginx's status for it.


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _without_port(host: str) -> str:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower().removesuffix(".")


async def _read_body(request: Request) -> bytes:
    too_large = Refusal(f"the body is past the limit of {MOST_BODY_BYTES:,} bytes", 413)
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BODY_BYTES:
            raise too_large
    return bytes(body)


class Guard:
    """A route finds its body in `request.state.body`, and `request.state.cleanup` ends its work."""

    def __init__(
        self,
        app: ASGIApp,
        *,
        api_key: str | None,
        allowed_hosts: Collection[str],
        max_requests: int,
        metrics: Metrics,
    ) -> None:
        self._app = app
        self._api_key = api_key
        self._hosts = {"localhost", *map(_without_port, allowed_hosts)}
        self._max_requests = max_requests
        self._metrics = metrics
        self._open = 0
        metrics.open_requests.set_function(lambda: self._open)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        status = first_status = _DISCONNECTED  # The status counts once the whole reply is out.

        async def send_and_note(message: Message) -> None:
            nonlocal status, first_status
            first_status = message.get("status", first_status)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                status = first_status
            await send(message)

        request = Request(scope, receive)
        try:
            self._check_caller(request)
            if request.method == "POST":
                await self._post(request, send_and_note)
            else:
                await self._app(scope, receive, send_and_note)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send_and_note)
        except ClientDisconnect:
            pass
        finally:
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.requests.labels(route, status).inc()

    def _check_caller(self, request: Request) -> None:
        # A page can point a name of its own at this machine, but it cannot do that with an address.
        host = _without_port(request.headers.get("host", ""))
        own = _address((request.scope.get("server") or [""])[0])
        named = _address(host)
        if not (
            "*" in self._hosts
            or host in self._hosts
            or (named and (named.is_loopback or named.is_unspecified or named == own))
        ):
            raise Refusal("the Host header is not this server's; --allow-host adds a name", 403)
        if self._api_key is None:
            if own is not None and not own.is_loopback:
                raise Refusal("this server has no key, so it answers only on loopback", 403)
            return
        if request.scope["path"].removeprefix(request.scope.get("root_path", "")) == "/health":
            return
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            key.encode("latin-1"), self._api_key.encode()
        ):
            raise Refusal("the API key is missing or wrong", 401, code="invalid_api_key")

    async def _post(self, request: Request, send: Send) -> None:
        # A page may send the other types anywhere, without asking.
        if (
            request.headers.get("content-type", "").partition(";")[0].strip().lower()
            != "application/json"
        ):
            raise Refusal("the Content-Type must be application/json", 415)
        if self._open >= self._max_requests:
            raise Refusal(
                f"the server is full, with {self._open} requests", 429, code="rate_limit_exceeded"
            )
        self._open += 1
        try:
            request.state.body = await asyncio.wait_for(_read_body(request), BODY_SECONDS)
            await self._run_until_disconnect(request, send)
        except asyncio.TimeoutError:
            raise Refusal(f"the body did not come within {BODY_SECONDS} seconds", 408) from None
        finally:
            self._open -= 1

    async def _run_until_disconnect(self, request: Request, send: Send) -> None:
        """With the body read, a disconnect is all that can still be received."""
        disconnect = asyncio.ensure_future(request.receive())
        with contextlib.ExitStack() as request.state.cleanup:
            route = asyncio.ensure_future(
                self._app(request.scope, lambda: asyncio.shield(disconnect), send)
            )
            try:
                await asyncio.wait([route, disconnect], return_when=asyncio.FIRST_COMPLETED)
            finally:
                disconnect.cancel()
                route.cancel()
        if route.done() and not route.cancelled():
            route.result()
