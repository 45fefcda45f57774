"""Language models: from tokens to tokens, and from messages to replies."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Generator as Closable
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from . import _native
from ._arguments import choose, count
from ._hub import TOKENIZER_FILES, ModelFiles, ModelName, find_model
from ._native import Update, WeightPrecision
from ._requests import RequestOptions, native_options, token_list

if TYPE_CHECKING:
    from typing_extensions import Unpack  # Python 3.10's typing lacks it.

    from .text import ChatOptions, CompletionOptions, Message, Prompt, Prompter, Reply, Tokenizer

_PRECISIONS: dict[str | None, WeightPrecision | None] = {None: None}
_PRECISIONS.update(WeightPrecision.__members__.items())


def fetch_decoder(model: ModelName | ModelFiles, revision: str | None = None) -> ModelFiles:
    """A model on the Hub is downloaded, but only if its configuration is one that can run."""
    files = find_model(model, revision)
    if os.path.isdir(files.path):
        export = files.export_files()
        if not export:
            _native.check_decoder_config(Path(files.path))
        files.fetch("generation_config.json", *TOKENIZER_FILES, *export)
        if not export:
            files.fetch_weights("save it with transformers, or export it to ONNX")
    return files


def _joined(pieces: Iterable[Reply]) -> Reply:
    from .text import Reply

    return Reply.joined(pieces)


class Generator:
    """A language model that is loaded once and continues many prompts.

    Any thread may call it, and the requests of all calls share its steps. Whatever it refuses is a
    tilewright.Error, after which it is still usable. A prompt that starts as an earlier text did
    reuses that part's cache.

    Attributes:
        path: Where the model is, which for a Hub name is the folder that it was downloaded to.
        vocabulary: How many tokens there are.
        context: The most tokens in a sequence, if the model says.
        stop_tokens: Those that end a text.
        last: The timings, usage and log-probabilities of the last `generate` or `stream`.
    """

    def __init__(
        self,
        model: ModelName | ModelFiles,
        *,
        target: Literal["cpu", "cuda", "ipu21"] = "cpu",
        threads: int = 0,
        precision: Literal["f32", "f16", "fp8", "bf16", "int8", "int4"] | None = None,
        cache_tokens: int = 0,
        profile: bool = False,
        draft: ModelName | None = None,
        speculation: bool = True,
        revision: str | None = None,
        tiles: int | None = None,
        chips: int | None = None,
        cache_bits: int = 0,
    ) -> None:
        """Loads a model.

        Args:
            model: A folder with safetensors or an ONNX export, its Hub name, a GGUF file, its name
                on the Hub as "OWNER/REPOSITORY/FILE.gguf", a decoder's ONNX file, or
                "builtin:NAME".
            target: This machine's cores, its GPU, or the simulated chip.
            threads: Zero is one for each physical core. Results do not depend on it.
            precision: Of the weights. On cpu they stay by default as the file has them. On cuda
                and ipu21 the default is f16.
            cache_tokens: The most that the cache holds. Zero is what memory allows. On ipu21 it
                is for each sequence, and zero is what the requests need.
            profile: Whether to time every task, which report() and trace() need.
            draft: A small model with the same vocabulary, which guesses tokens for this one.
            speculation: Whether a step may check guesses. The tokens are the same either way.
            revision: A branch, tag or commit of a model on the Hub. "NAME@REVISION" says the same.
            tiles: For ipu21, on each chip, from 16 to 1,472, the default.
            chips: For ipu21, from 1, the default, to 8.
            cache_bits: For cpu, of each key and value in the cache: 8, 16 or 32. Zero follows the
                precision.
        """
        options = (
            choose("target", target, _native.Target.__members__),
            count("threads", threads),
            choose("precision", precision, _PRECISIONS),
            count("cache_tokens", cache_tokens),
            bool(profile),
            bool(speculation),
        )
        chip_count = None if chips is None else count("chips", chips)
        tile_count = None if tiles is None else count("tiles", tiles)
        bits = count("cache_bits", cache_bits)
        files = fetch_decoder(model, revision)
        self.path, self._text_source = files.path, files.text_source
        draft_path = "" if draft is None else fetch_decoder(draft).path
        self._generator = _native.Generator(
            self.path, *options, draft_path, tile_count, chip_count, bits
        )
        self.vocabulary = self._generator.vocabulary()
        self.context = self._generator.context()
        self.stop_tokens = tuple(self._generator.stop_tokens())
        self.last: _native.Generation | None = None
        self._longest_text = min(filter(None, [self.context, cache_tokens]), default=None)

    @functools.cached_property
    def prompter(self) -> Prompter:
        """Turns messages into requests for `add`, for those who run the steps themselves."""
        from .text import Prompter  # Tokens alone need none of its libraries.

        return Prompter(self._text_source, self.vocabulary, self._longest_text, self.stop_tokens)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.prompter.tokenizer

    def chat(
        self,
        messages: str | Sequence[Message],
        max_new_tokens: int | None = 512,
        **options: Unpack[ChatOptions],
    ) -> Reply:
        """The assistant's next turn, after messages in OpenAI's form or after one user's text.

        It samples as the model's generation_config.json says, unless the options say otherwise.
        `tilewright.text.ChatOptions` lists them. A reply also ends where the context does.
        """
        return _joined(self.stream_chat(messages, max_new_tokens, **options))

    def stream_chat(
        self,
        messages: str | Sequence[Message],
        max_new_tokens: int | None = 512,
        **options: Unpack[ChatOptions],
    ) -> Iterator[Reply]:
        """What `chat` gives, in pieces as it is made."""
        return self._pieces(self.prompter.chat(messages, max_new_tokens, options))

    def complete(
        self, text: str, max_new_tokens: int | None = 128, **options: Unpack[CompletionOptions]
    ) -> Reply:
        """Like `chat`, but it continues a text, with no chat template."""
        return _joined(self.stream_completion(text, max_new_tokens, **options))

    def stream_completion(
        self, text: str, max_new_tokens: int | None = 128, **options: Unpack[CompletionOptions]
    ) -> Iterator[Reply]:
        """What `complete` gives, in pieces as it is made."""
        return self._pieces(self.prompter.completion(text, max_new_tokens, options))

    def _pieces(self, prompt: Prompt) -> Iterator[Reply]:
        options, reader = prompt.start()
        with contextlib.closing(
            self._updates(prompt.tokens, prompt.max_new_tokens, options)
        ) as updates:
            for piece in map(reader.read, updates):
                yield piece
                if piece.finish:
                    return

    def generate(
        self,
        prompts: Iterable[Iterable[int]],
        max_new_tokens: int = 128,
        **options: Unpack[RequestOptions],
    ) -> list[list[int]]:
        """The new tokens of each prompt, with the stop token that ended them.

        Each is the likeliest, unless `temperature`, `top_k`, `top_p` or `min_p` asks for sampling.
        `tilewright.RequestOptions` lists the options.
        """
        self.last = result = self._generator.generate(
            [token_list(prompt, f"prompt {i}") for i, prompt in enumerate(prompts)],
            native_options(max_new_tokens, options, self.vocabulary),
        )
        return result.tokens

    def stream(
        self, prompt: Iterable[int], max_new_tokens: int = 128, **options: Unpack[RequestOptions]
    ) -> Iterator[int]:
        """What `generate` gives for one prompt, each token as it is made.

        Nothing is locked between tokens, so a loop over it may end at any point. Streams that are
        read in turn, or on several threads, share their steps.
        """
        with contextlib.closing(self._updates(prompt, max_new_tokens, options)) as updates:
            for update in updates:
                yield from update.tokens
                if (error := update.error) is not None:
                    raise error

    def _updates(
        self, prompt: Iterable[int], max_new_tokens: int, options: RequestOptions
    ) -> Closable[Update, None, None]:
        stream = self._generator.stream(
            token_list(prompt, "the prompt"),
            native_options(max_new_tokens, options, self.vocabulary),
        )
        try:
            for index in itertools.count():
                update = stream.next()
                if index == 0 or update.finish:
                    self.last = stream.so_far()
                yield update
                if update.finish:
                    return
        finally:
            del stream  # That cancels it, and a traceback would keep it alive.

    def add(
        self, prompt: Iterable[int], max_new_tokens: int = 128, **options: Unpack[RequestOptions]
    ) -> int:
        """Queues a request for `step`, and returns its number."""
        return self._generator.add(
            token_list(prompt, "the prompt"),
            native_options(max_new_tokens, options, self.vocabulary),
        )

    def step(self) -> list[Update]:
        """Runs the model once, and gives the updates of the added requests that have news.

        A request's last update has a `finish`. If that is "error", the others still go on.
        """
        return self._generator.step()

    def cancel(self, request: int) -> None:
        """The request gets no more updates. It may have finished already."""
        self._generator.cancel(request)

    @property
    def unfinished(self) -> int:
        """How many added requests have yet to give their last update."""
        return self._generator.unfinished()

    def logits(self, tokens: Iterable[int]) -> NDArray[Any]:
        """For the token after each of these: [tokens, vocabulary], in float32."""
        return self._generator.logits(token_list(tokens, "the text"))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Writes the HTML report of the last step."""
        self._generator.write_report(path)

    def trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the last step's trace, for Perfetto."""
        self._generator.write_trace(path)
