"""Text to tokens and back, for `Generator`, tilewright-chat and tilewright-serve alike."""

from ._prompts import ChatOptions, CompletionOptions, Prompt, Prompter
from ._reply import Reply, ReplyReader
from ._stream import TextStream
from ._tokenizer import Message, Tokenizer, TooLong
from ._tools import ToolCall

__all__ = [
    "ChatOptions",
    "CompletionOptions",
    "Message",
    "Prompt",
    "Prompter",
    "Reply",
    "ReplyReader",
    "TextStream",
    "Tokenizer",
    "TooLong",
    "ToolCall",
]
