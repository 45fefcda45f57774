"""tilewright-chat: talks to a language model in the terminal."""

import argparse
import json
import os
import secrets
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from . import Error, Generator
from ._native import sampling_options

Message = dict[str, str]

# A model's text must not steer the terminal.
_CONTROLS = dict.fromkeys({*range(32), *range(127, 160)} - {ord("\n"), ord("\t")})


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, TypeError, ValueError) as error:
        raise Error(f"cannot read '{path}': {error}") from error


class ChatFormat:
    """A model's tokenizer and chat template. Without a template, a message is only continued."""

    def __init__(self, model: Path) -> None:
        folders = [model] if model.is_dir() else [model.parent, model.absolute().parent.parent]
        folder = next((each for each in folders if (each / "tokenizer.json").exists()), None)
        if folder is None:
            raise Error(f"'{model}' has no tokenizer.json; `tilewright generate` takes bare tokens")
        try:
            self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # It raises nothing narrower.
            raise Error(f"cannot read '{folder / 'tokenizer.json'}': {error}") from error
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        settings = _read_settings(folder / "tokenizer_config.json")
        self._special_tokens = {
            name: value["content"] if isinstance(value, dict) else value
            for name, value in settings.items()
            if name.endswith("_token") and isinstance(value, str | dict)
        }
        self._template = settings.get("chat_template")
        if isinstance(self._template, list):
            self._template = {each["name"]: each["template"] for each in self._template}["default"]
        if (folder / "chat_template.jinja").exists():
            self._template = (folder / "chat_template.jinja").read_text("utf-8-sig")

    def end_token(self) -> int | None:
        token: int | None = self.tokenizer.token_to_id(self._special_tokens.get("eos_token", ""))
        return token

    def encode(self, messages: list[Message]) -> list[int]:
        if self._template is None:
            return list(self.tokenizer.encode(messages[-1]["content"]).ids)
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        try:
            text = environment.from_string(self._template).render(
                messages=messages,
                add_generation_prompt=True,
                raise_exception=_refuse,
                strftime_now=datetime.now().strftime,
                **self._special_tokens,
            )
        except Exception as error:  # A template may raise anything.
            raise Error(f"the chat template failed: {error}") from error
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


class Chat:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.generator = Generator(
            arguments.model,
            target=arguments.target,
            threads=arguments.threads,
            precision=arguments.precision,
            draft=arguments.draft,
            speculation=not arguments.no_speculation,
        )
        self.format = ChatFormat(Path(self.generator.path))
        self.messages = [{"role": "system", "content": arguments.system}] * bool(arguments.system)
        self.token_times: list[float] = []

    def _pieces(self, prompt: list[int]) -> Iterator[str]:
        arguments, context = self.arguments, self.generator.context
        room = arguments.max_new_tokens if context is None else max(context - len(prompt), 1)
        decoder = DecodeStream(skip_special_tokens=True)
        ends = {*self.generator.stop_tokens, self.format.end_token()}
        options: Any = {name: getattr(arguments, name) for name in ["seed", *sampling_options]}
        for token in self.generator.stream(prompt, min(arguments.max_new_tokens, room), **options):
            self.token_times.append(time.perf_counter())
            if token in ends:
                return
            yield decoder.step(self.format.tokenizer, token) or ""

    def answer(self, text: str) -> None:
        """Prints the reply as it comes. One that is interrupted is kept as far as it got."""
        text = text.encode(errors="surrogateescape").decode(errors="replace")
        question = {"role": "user", "content": text}
        reply = ""
        self.token_times = []
        try:
            for piece in self._pieces(self.format.encode([*self.messages, question])):
                reply += piece
                print(piece.translate(_CONTROLS), end="", flush=True)
        finally:
            if self.token_times:
                self.messages += [question, {"role": "assistant", "content": reply}]
                print(flush=True)
        if sys.stderr.isatty() and (steps := len(self.token_times) - 1) > 0:
            rate = steps / (self.token_times[-1] - self.token_times[0])
            print(f"({steps + 1} tokens, {rate:.0f} a second)", file=sys.stderr)

    def converse(self) -> None:
        if not sys.stdin.isatty():
            for line in filter(None, map(str.strip, sys.stdin)):
                self.answer(line)
            return
        import readline  # noqa: F401  Importing it gives input() a history.

        print("Ctrl-C ends a reply, and Ctrl-D the chat.", file=sys.stderr)
        while True:
            try:
                if text := input("> ").strip():
                    self.answer(text)
            except KeyboardInterrupt:
                print()
            except Error as error:
                print(f"error: {error}", file=sys.stderr)
            except EOFError:
                print()
                return


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilewright-chat",
        description="Talks to a language model, on this machine's cores.",
        epilog='Example: tilewright-chat HuggingFaceTB/SmolLM2-135M-Instruct "What is a GPU?"',
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hub name, a folder, or a decoder's ONNX file")
    add("prompt", metavar="PROMPT", nargs="?", help="without it, each line of input is a turn")
    add("--system", help="the system message (default: the template's own)")
    add("--max-new-tokens", type=int, default=512, help="for each reply (default: 512)")
    for name, (is_integer, text) in sampling_options.items():
        flag = "--" + name.replace("_", "-")
        add(flag, type=int if is_integer else float, help=text[0].lower() + text[1:])
    add("--seed", type=int, default=secrets.randbits(63), help="for sampling (default: random)")
    add(
        "--precision",
        choices=["f32", "f16", "bf16", "int8", "int4"],
        help="default: the file's own on cpu, f16 on cuda",
    )
    add("--draft", metavar="MODEL", help="a small model that guesses tokens, for MODEL to check")
    add("--no-speculation", action="store_true", help="check no guesses, not even from the text")
    add("--target", choices=["cpu", "cuda"], default="cpu", help="this machine's cores, or its GPU")
    add("--threads", type=int, default=0, help="default: every core")
    return parser


def main() -> int:
    arguments = _parser().parse_intermixed_args()
    try:
        chat = Chat(arguments)
        if arguments.prompt is None:
            chat.converse()
        else:
            chat.answer(arguments.prompt)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # Python would try to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
