"""JSON replies, and refusals in the protocol's form."""

import json
import logging
from typing import Any

from starlette.responses import Response

from .._native import Error
from ..text import TooLong


class Refusal(Error):
    def __init__(
        self, message: str, status: int = 400, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    @staticmethod
    def of(error: Exception) -> "Refusal":
        if isinstance(error, Refusal):
            return error
        if isinstance(error, Error):
            return Refusal(
                str(error), code="context_length_exceeded" if isinstance(error, TooLong) else None
            )
        if isinstance(error, MemoryError):
            return Refusal("the server is out of memory", 503)
        logging.getLogger("tilewright.serve").error("a request failed", exc_info=error)
        return Refusal("the server failed; its log says why", 500)

    def body(self) -> dict[str, Any]:
        kinds = {401: "authentication_error", 429: "rate_limit_error"}
        kind = (
            "server_error"
            if self.status >= 500
            else kinds.get(self.status, "invalid_request_error")
        )
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }

    def response(self) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
        return json_response(self.body(), self.status, headers.get(self.status))


def to_json(body: object) -> str:
    """In ASCII, since a model may write half of a surrogate pair, which UTF-8 cannot hold."""
    return json.dumps(body, separators=(",", ":"), allow_nan=False)


def json_response(
    body: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(to_json(body), status, headers, "application/json")
