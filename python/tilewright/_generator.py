"""Language models: from prompts to tokens."""

import operator
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from . import _native
from ._arguments import choose, count
from ._native import Error, WeightPrecision

_PRECISIONS: dict[str | None, WeightPrecision | None] = {None: None}
_PRECISIONS.update(WeightPrecision.__members__.items())
_MODEL_FILES = ["*.json", "*.jinja", "model.safetensors", "model-*.safetensors"]
_LARGEST_TOKEN = 2**63 - 1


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


def _tokens(given: Iterable[int], title: str) -> list[int]:
    try:
        tokens = [operator.index(token) for token in given]
    except TypeError as error:
        raise TypeError(f"{title} must be a sequence of token numbers: {error}") from None
    if tokens and max(max(tokens), -min(tokens)) > _LARGEST_TOKEN:
        raise Error(f"{title} has a token that is outside the vocabulary")
    return tokens


class Generator:
    """A language model that is loaded once and continues many prompts.

    Any thread may call it, and calls take turns. Whatever it refuses is a tilewright.Error, after
    which it is still usable. A prompt that starts as the last text did reuses that part's cache.

    Attributes:
        path: Where the model is, which for a Hub name is the folder that it was downloaded to.
        vocabulary: How many tokens there are.
        context: The most tokens in a sequence, if the model says.
        stop_tokens: Those that end a text.
        last: The timings of the last `generate`, and how many tokens it found in the cache.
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
        """
        options = (
            choose("target", target, _native.Target.__members__),
            count("threads", threads),
            choose("precision", precision, _PRECISIONS),
            count("cache_tokens", cache_tokens),
            bool(profile),
        )
        self.path = locate(model)
        self._generator = _native.Generator(self.path, *options)
        self.vocabulary = self._generator.vocabulary()
        self.context = self._generator.context()
        self.stop_tokens = tuple(self._generator.stop_tokens())
        self.last: _native.Generation | None = None

    def generate(
        self,
        prompts: Iterable[Iterable[int]],
        max_new_tokens: int = 128,
        *,
        ignore_eos: bool = False,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
    ) -> list[list[int]]:
        """The new tokens of each prompt, with the stop token that ended them.

        Each is the likeliest, unless `temperature`, `top_k` or `top_p` asks for sampling.
        """
        self.last = result = self._generator.generate(
            [_tokens(prompt, f"prompt {i}") for i, prompt in enumerate(prompts)],
            count("max_new_tokens", max_new_tokens),
            bool(ignore_eos),
            None if temperature is None else float(temperature),
            None if top_k is None else count("top_k", top_k),
            None if top_p is None else float(top_p),
            operator.index(seed) % 2**64,
        )
        return result.tokens

    def stream(
        self,
        prompt: Iterable[int],
        max_new_tokens: int = 128,
        *,
        ignore_eos: bool = False,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
    ) -> Iterator[int]:
        """What `generate` gives for one prompt, each token as it is made.

        Nothing runs or is locked between tokens, so a loop over it may end at any point.
        """
        text = _tokens(prompt, "the prompt")
        wanted = count("max_new_tokens", max_new_tokens)
        if wanted < 0:
            raise Error(f"max_new_tokens is {wanted}, but cannot be negative")
        for _ in range(wanted):
            ((token,),) = self.generate(
                [text], 1, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed
            )
            yield token
            if token in self.stop_tokens and not ignore_eos:
                return
            text.append(token)

    def logits(self, tokens: Iterable[int]) -> NDArray[Any]:
        """For the token after each of these: [tokens, vocabulary], in float32."""
        return self._generator.logits(_tokens(tokens, "the text"))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Writes the HTML report of the last step."""
        self._generator.write_report(path)

    def trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the last step's trace, for Perfetto."""
        self._generator.write_trace(path)
