"""What each request may say. A null is no value, and unknown fields are ignored."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar

import pydantic
from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import from_json

from .._native import sampling_options
from ._replies import Refusal

MOST_CHOICES = 128  # `n` times the number of prompts.
MOST_TEXTS = 2048
MOST_MESSAGES = 4096
MOST_TOOLS = 128
MOST_STOP_STRINGS = 16
LONGEST_STOP_STRING = 256
MOST_BIASES = 4096
MOST_TOP_LOGPROBS = 20

_Parsed = TypeVar("_Parsed", bound="Body")


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _as_batch(given: Any) -> Any:
    """One text, or one list of tokens, is a batch of one."""
    is_tokens = isinstance(given, list) and given and isinstance(given[0], int)
    return [given] if is_tokens else _as_list(given)


def _text_of_document(given: Any) -> Any:
    return given.get("text") if isinstance(given, dict) else given


# Checking stops at a list's first fault, or a large body could make millions of errors.
_FIRST_FAULT = Field(fail_fast=True)
Count = Annotated[int, Field(ge=0, lt=2**30)]
TopCount = Annotated[int, Field(ge=0, le=MOST_TOP_LOGPROBS)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Batch = Annotated[
    list[str | Annotated[list[Count], _FIRST_FAULT]],
    Field(min_length=1, max_length=MOST_TEXTS),
    _FIRST_FAULT,
    BeforeValidator(_as_batch),
]


class Body(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True, allow_inf_nan=False)

    # The protocol's fields that cannot be honoured, each with a value that asks for nothing.
    unsupported: ClassVar[dict[str, Any]] = {}

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("it must be a JSON object")
        for name, harmless in cls.unsupported.items():
            if given.get(name) not in (None, harmless):
                raise ValueError(f"'{name}' is not supported")
        return {name: value for name, value in given.items() if value is not None}

    @classmethod
    def parse(cls: type[_Parsed], text: bytes) -> _Parsed:
        try:
            return cls.model_validate(
                from_json(text.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
            )
        except pydantic.ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(map(str, first["loc"]))[:200]
            message = first["msg"].removeprefix("Value error, ")
            param = str(first["loc"][0]) if place else None
            raise Refusal(f"{place or 'the body'}: {message}", param=param) from None
        except ValueError as error:
            raise Refusal(f"the body is not JSON: {error}") from None


class ModelBody(Body):
    model: str


class StreamOptions(Body):
    include_usage: bool = False


class GenerationBody(ModelBody):
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: Count | None = None
    stop: Annotated[
        list[Annotated[str, Field(max_length=LONGEST_STOP_STRING)]],
        Field(max_length=MOST_STOP_STRINGS),
        BeforeValidator(_as_list),
    ] = []
    logit_bias: Annotated[
        dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], float],
        Field(max_length=MOST_BIASES, fail_fast=True),
    ] = {}
    seed: int | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**30)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    ignore_eos: bool = False

    def sampling(self) -> dict[str, Any]:
        """As RequestOptions."""
        names = ["stop", "seed", "ignore_eos", *sampling_options]
        options = {name: getattr(self, name, None) for name in names}
        options["logit_bias"] = {int(token): bias for token, bias in self.logit_bias.items()}
        if self.top_k == -1:  # vLLM's word for no limit.
            options["top_k"] = 0
        if self.top_p == 0:  # The fewest tokens that can be sampled from.
            options |= {"top_p": None, "top_k": 1}
        return options


class TextPart(Body):
    type: Literal["text"]
    text: str


def _as_parts(given: Any) -> Any:
    return [{"type": "text", "text": given}] if isinstance(given, str) else given


class Function(Body):
    name: str
    arguments: str | dict[str, Any] = "{}"


class Call(Body):
    id: str | None = None
    type: Literal["function"] = "function"
    function: Function


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[TextPart], _FIRST_FAULT, BeforeValidator(_as_parts)] = []
    name: str | None = None
    tool_calls: Annotated[list[Call], _FIRST_FAULT] = []
    tool_call_id: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class NamedSchema(Body):
    schema_: dict[str, Any] = Field({"type": "object"}, alias="schema")


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def wanted_schema(self) -> dict[str, Any] | None:
        if self.type != "json_schema":
            return {"type": "object"} if self.type == "json_object" else None
        if self.json_schema is None:
            raise Refusal("response_format: 'json_schema' is missing", param="response_format")
        return self.json_schema.schema_


class ChatBody(GenerationBody):
    unsupported: ClassVar[dict[str, Any]] = {
        "audio": None,
        "function_call": "none",
        "functions": [],
        "modalities": ["text"],
        "store": False,
        "web_search_options": None,
    }

    messages: Annotated[
        list[ChatMessage], Field(min_length=1, max_length=MOST_MESSAGES), _FIRST_FAULT
    ]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0
    # Plain dicts, since a template shows their keys in the order in which they came.
    tools: Annotated[list[dict[str, Any]], Field(max_length=MOST_TOOLS)] = []
    tool_choice: str | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    response_format: ResponseFormat = ResponseFormat(type="text")
    documents: Annotated[list[dict[str, Any]], Field(max_length=MOST_TEXTS)] | None = None
    chat_template_kwargs: dict[str, Any] = {}
    reasoning_effort: str | None = None


class CompletionBody(GenerationBody):
    unsupported: ClassVar[dict[str, Any]] = {
        "best_of": 1,
        "suffix": "",
        "response_format": {"type": "text"},
    }

    prompt: Batch
    max_tokens: Count = 16
    logprobs: TopCount | None = None
    echo: bool = False


class EmbeddingBody(ModelBody):
    input: Batch
    dimensions: int | None = None
    encoding_format: Literal["float", "base64"] = "float"
    prompt_name: str | None = None
    truncate: bool = False


class RerankBody(ModelBody):
    query: str
    documents: Annotated[
        list[Annotated[str, BeforeValidator(_text_of_document)]],
        Field(min_length=1, max_length=MOST_TEXTS),
    ]
    top_n: Annotated[int, Field(ge=1)] | None = None
    return_documents: bool = False
    truncate: bool = False
