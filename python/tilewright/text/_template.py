"""Chat templates, in the dialect of Jinja that transformers defines. They run in a sandbox."""

import functools
import json
from datetime import datetime
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import meta, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from .._native import Error


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's text for training. Here it only gives its body."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


_ENVIRONMENT = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, "jinja2.ext.loopcontrols"]
)
_ENVIRONMENT.filters["tojson"] = _to_json
_ENVIRONMENT.globals.update(
    raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form)
)


class Template:
    """It is compiled when it is first used, so a broken one stops nothing but chat."""

    def __init__(self, source: str) -> None:
        self.source = source

    @functools.cached_property
    def _compiled(self) -> tuple[jinja2.Template, set[str]]:
        try:
            names = meta.find_undeclared_variables(_ENVIRONMENT.parse(self.source))
            return _ENVIRONMENT.from_string(self.source), names
        except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
            raise Error(f"the chat template failed: {error}") from error

    def reads(self, variable: str) -> bool:
        return variable in self._compiled[1]

    def render(self, variables: dict[str, Any]) -> str:
        template, _ = self._compiled
        try:
            return template.render(variables)
        except Exception as error:  # A template may raise anything.
            raise Error(f"the chat template failed: {error}") from error
