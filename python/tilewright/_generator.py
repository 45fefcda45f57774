"""Language models: from prompts to tokens."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from . import _native
from ._arguments import choose, count
from ._native import Error, Update, WeightPrecision
from ._requests import RequestOptions, native_options, token_list

if TYPE_CHECKING:
    from typing_extensions import Unpack  # Python 3.10's typing lacks it.

_PRECISIONS: dict[str | None, WeightPrecision | None] = {None: None}
_PRECISIONS.update(WeightPrecision.__members__.items())
_MODEL_FILES = ["*.json", "*.jinja", "model.safetensors", "model-*.safetensors"]


def locate(model: str | os.PathLike[str]) -> str:
    """The model's path. A Hub name is downloaded first, unless it is a path here."""
    text = os.fsdecode(model)
    is_name = isinstance(model, str) and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", text)
    if not is_name or text.endswith(".onnx") or Path(text).exists():
        return text
    from huggingface_hub import snapshot_download  # It takes a while to import.

    try:
        return snapshot_download(text, allow_patterns=_MODEL_FILES, ignore_patterns=["*/*"])
    except Exception as error:  # The Hub's errors and those of its HTTP client share no other base.
        reason = str(error).strip().splitlines()[0]
        raise Error(f"'{text}' is no path here, and could not be downloaded: {reason}") from error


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
        model: str | os.PathLike[str],
        *,
        target: Literal["cpu", "cuda"] = "cpu",
        threads: int = 0,
        precision: Literal["f32", "f16", "bf16", "int8", "int4"] | None = None,
        cache_tokens: int = 0,
        profile: bool = False,
        draft: str | os.PathLike[str] | None = None,
        speculation: bool = True,
    ) -> None:
        """Loads a model.

        Args:
            model: A folder with config.json and safetensors, its Hub name, a decoder's ONNX file,
                or "builtin:NAME".
            target: This machine's cores, or its GPU.
            threads: Zero is one for each core. Results do not depend on it.
            precision: Of the weights. On cpu they stay by default as the file has them. On cuda
                the default is f16.
            cache_tokens: The most that the cache holds. Zero is what memory allows.
            profile: Whether to time every task, which report() and trace() need.
            draft: A small model with the same vocabulary, which guesses tokens for this one.
            speculation: Whether a step may check guesses. The tokens are the same either way.
        """
        options = (
            choose("target", target, _native.Target.__members__),
            count("threads", threads),
            choose("precision", precision, _PRECISIONS),
            count("cache_tokens", cache_tokens),
            bool(profile),
            bool(speculation),
        )
        self.path = locate(model)
        draft_path = "" if draft is None else locate(draft)
        self._generator = _native.Generator(self.path, *options, draft_path)
        self.vocabulary = self._generator.vocabulary()
        self.context = self._generator.context()
        self.stop_tokens = tuple(self._generator.stop_tokens())
        self.last: _native.Generation | None = None

    def generate(
        self,
        prompts: Iterable[Iterable[int]],
        max_new_tokens: int = 128,
        **options: "Unpack[RequestOptions]",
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
        self, prompt: Iterable[int], max_new_tokens: int = 128, **options: "Unpack[RequestOptions]"
    ) -> Iterator[int]:
        """What `generate` gives for one prompt, each token as it is made.

        Nothing is locked between tokens, so a loop over it may end at any point. Streams that are
        read in turn, or on several threads, share their steps.
        """
        stream = self._generator.stream(
            token_list(prompt, "the prompt"),
            native_options(max_new_tokens, options, self.vocabulary),
        )
        try:
            for index in itertools.count():
                update = stream.next()
                if index == 0 or update.finish:
                    self.last = stream.so_far()
                yield from update.tokens
                if (error := update.error) is not None:
                    raise error
                if update.finish:
                    return
        finally:
            del stream  # That cancels it, and a traceback would keep it alive.

    def add(
        self, prompt: Iterable[int], max_new_tokens: int = 128, **options: "Unpack[RequestOptions]"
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
