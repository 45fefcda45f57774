"""OpenAI's protocol, as an ASGI application.

app = tilewright.serve.create_app({"chat": tilewright.Generator(model)}, api_key=key)
"""

from ._app import create_app
from ._models import load_model

__all__ = ["create_app", "load_model"]
