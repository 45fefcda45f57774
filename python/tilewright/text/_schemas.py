"""What a JSON schema says of a value, for formats whose arguments are not JSON."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

Schema = Mapping[str, Any]

_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment"}
_ANNOTATIONS |= {"$defs", "definitions", "$schema"}
# Only llguidance's own rules for JSON enforce these.
_INTRICATE = {"$ref", "anyOf", "oneOf", "allOf", "not", "if", "pattern", "format"}
_INTRICATE |= {"prefixItems", "uniqueItems", "contains", "unevaluatedItems"}
_INTRICATE |= {"patternProperties", "propertyNames", "minProperties", "maxProperties"}
_INTRICATE |= {"dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"}
_MOST_MIN_LENGTH = 32
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_TYPES |= {list: "array", dict: "object", type(None): "null"}


def is_plain(schema: Schema) -> bool:
    return _INTRICATE.isdisjoint(schema)


def is_free_text(schema: Schema) -> bool:
    """Whether it takes any string of a fitting length, so that a grammar needs no JSON for it."""
    least = schema.get("minLength") or 0
    # llguidance gives up on a string that may not end early, if its pattern is long.
    is_short = isinstance(least, int) and least <= _MOST_MIN_LENGTH and "maxLength" not in schema
    is_string = "const" not in schema and schema.get("type", "string") == "string"
    return is_string and is_plain(schema) and (is_short or not least)


def has_type(value: Any, schema: Schema) -> bool:
    if "const" in schema:
        return bool(value == schema["const"])
    kind = _TYPES.get(type(value))
    return schema.get("type", kind) in (kind, "number" if kind == "integer" else kind)


def _target(reference: Any, root: Schema) -> Any:
    """None unless it is a place in the root."""
    start, *steps = unquote(str(reference)).split("/")
    found: Any = root if start == "#" else None
    for step in steps:
        key = step.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


def _branches(schema: Schema, root: Schema) -> list[Any] | None:
    """Those of a schema that is only a choice between others."""
    keys = schema.keys() - _ANNOTATIONS
    if keys == {"$ref"} and (target := _target(schema["$ref"], root)) is not None:
        return [target]
    for key in ("anyOf", "oneOf", "allOf"):
        listed = schema.get(key)
        if keys == {key} and isinstance(listed, list) and (key != "allOf" or len(listed) == 1):
            return listed
    return None


def _by_type_or_value(schema: Schema) -> list[Schema]:
    kinds = schema.get("type")
    typed = [schema]
    if isinstance(kinds, list):
        typed = [{**schema, "type": kind} for kind in kinds]
    if "const" in schema or not isinstance(values := schema.get("enum"), list):
        return typed
    return [{"const": value} for value in values if any(has_type(value, each) for each in typed)]


def alternatives(schema: Any, root: Schema) -> Iterator[Schema]:
    """The schemas that a value may follow, each with one type or one constant if it can be told."""
    waiting, seen = [schema], set()
    while waiting:
        if id(each := waiting.pop()) in seen or each is False:
            continue
        seen.add(id(each))
        if not isinstance(each, Mapping):
            yield {}
        elif (branches := _branches(each, root)) is not None:
            waiting += reversed(branches)
        else:
            yield from _by_type_or_value(each)


def required_of(schema: Schema) -> dict[str, None]:
    """As an ordered set."""
    needed = schema.get("required")
    return dict.fromkeys(map(str, needed if isinstance(needed, list) else []))


def properties_of(schema: Schema) -> dict[str, Any]:
    """The schema of each member that an object's schema names."""
    listed, others = schema.get("properties"), schema.get("additionalProperties", {})
    named = dict(listed) if isinstance(listed, Mapping) else {}
    return named | {name: others for name in required_of(schema) if name not in named}


def parameters_of(root: Schema) -> Schema:
    """The object that a tool's schema describes, which may be behind a reference."""
    return next(alternatives(root, root), {})
