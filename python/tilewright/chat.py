"""tilewright-chat: talks to a language model in the terminal."""

import argparse
import contextlib
import os
import select
import sys
from collections.abc import Iterator
from typing import Any

from . import Error, Generator
from ._commands import add_model_flags, harmless, model_options, tell
from ._hub import find_model
from ._native import sampling_options
from .text import Message, Reply, TooLong

# Lines that come closer together than this were pasted, not typed.
_PASTE_SECONDS = 0.05


class Chat:
    def __init__(self, arguments: argparse.Namespace) -> None:
        files = find_model(arguments.model, arguments.revision)
        files.fetch_tokenizer()
        self._generator = Generator(files, **model_options(arguments))
        self._has_template = self._generator.tokenizer.template() is not None
        self._limit: int = arguments.max_new_tokens
        self._options: Any = {
            name: getattr(arguments, name) for name in ["seed", *sampling_options]
        }
        self._system = [{"role": "system", "content": arguments.system}] * bool(arguments.system)
        self._history: list[Message] = []  # Each question, and then its reply.

    def _leaves_room(self, messages: list[Message]) -> bool:
        """Raises TooLong if the messages do not fit at all."""
        prompter = self._generator.prompter
        wanted = min(self._limit, prompter.context // 4)
        return prompter.chat(messages, wanted, {}).max_new_tokens == wanted

    def _with_history(self, question: Message) -> list[Message]:
        """It drops the oldest turns until a reply has room."""
        for dropped in range(0, len(self._history) + 1, 2):
            messages = [*self._system, *self._history[dropped:], question]
            try:
                if self._leaves_room(messages):
                    break
            except TooLong:
                if dropped == len(self._history):  # The question alone is too long: keep history.
                    raise
        if dropped:
            del self._history[:dropped]
            turns = "turn was" if dropped == 2 else f"{dropped // 2} turns were"
            tell(f"(the context is full, so the oldest {turns} dropped)")
        return messages

    def _pieces(self, question: Message) -> Iterator[Reply]:
        if not self._has_template:
            return self._generator.stream_completion(
                question["content"], self._limit, **self._options
            )
        return self._generator.stream_chat(
            self._with_history(question), self._limit, **self._options
        )

    def answer(self, text: str) -> None:
        """Prints the reply as it comes. One that is interrupted is kept as far as it got."""
        question = {
            "role": "user",
            "content": text.encode(errors="surrogateescape").decode(errors="replace"),
        }
        pieces: list[Reply] = []
        is_thinking = False
        try:
            for piece in self._pieces(question):
                pieces.append(piece)
                print(harmless(piece.reasoning), end="", file=sys.stderr, flush=True)
                is_thinking |= bool(piece.reasoning)
                if is_thinking and piece.text:
                    is_thinking = False
                    tell("\n")
                print(harmless(piece.text), end="", flush=True)
        finally:
            reply = Reply.joined(pieces)
            if pieces:
                self._history += [question, reply.message]
                print(flush=True)
        self._describe(reply)

    def _describe(self, reply: Reply) -> None:
        count = len(reply.tokens)
        if reply.finish == "length":
            why = (
                "raise --max-new-tokens for more" if count == self._limit else "the context is full"
            )
            tell(f"(the reply was cut at {count} tokens; {why})")
        if sys.stderr.isatty() and reply.usage and reply.usage.decoding_seconds > 0:
            tell(f"({count} tokens, {(count - 1) / reply.usage.decoding_seconds:.0f} a second)")

    def converse(self) -> None:
        if not sys.stdin.isatty():
            for line in filter(None, map(str.strip, sys.stdin)):
                self.answer(line)
            return
        import readline  # Importing it gives input() a history.

        readline.parse_and_bind("set enable-bracketed-paste on")
        tell("Ctrl-C ends a reply, and Ctrl-D the chat.")
        while True:
            try:
                if text := _read_turn():
                    self.answer(text)
            except KeyboardInterrupt:
                print()
            except Error as error:
                tell(f"error: {error}")
            except EOFError:
                print()
                return


def _read_turn() -> str:
    """A line, or all the lines of a paste, also from a terminal that does not mark pastes."""
    lines = [input("> ")]
    with contextlib.suppress(EOFError):
        while select.select([sys.stdin], [], [], _PASTE_SECONDS)[0]:
            lines.append(input())
    return "\n".join(lines).strip()


def _with_piped_text(prompt: str) -> str:
    piped = b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.read()
    text = piped.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").rstrip()
    return f"{text}\n\n{prompt}" if text else prompt


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilewright-chat",
        description="Talks to a language model, on this machine's cores. It samples as the model's "
        "generation_config.json says, or else greedily.",
        epilog='Example: tilewright-chat HuggingFaceTB/SmolLM2-135M-Instruct "What is a GPU?"',
    )
    add = parser.add_argument
    add(
        "model", metavar="MODEL", help="a Hub name, a folder, a GGUF file, or a decoder's ONNX file"
    )
    add(
        "prompt",
        metavar="PROMPT",
        nargs="?",
        help="piped text goes before it; without it, each line of input is a turn",
    )
    add("--system", help="the system message (default: the template's own)")
    add("--max-new-tokens", type=int, default=512, help="for each reply (default: 512)")
    for name, (is_integer, text) in sampling_options.items():
        flag = "--" + name.replace("_", "-")
        add(flag, type=int if is_integer else float, help=text[0].lower() + text[1:])
    add("--seed", type=int, help="for sampling (default: random)")
    add_model_flags(parser)
    return parser


def main() -> int:
    arguments = _parser().parse_intermixed_args()
    try:
        chat = Chat(arguments)
        if arguments.prompt is None:
            chat.converse()
        else:
            chat.answer(_with_piped_text(arguments.prompt))
    except Error as error:
        tell(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # Python would try to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
