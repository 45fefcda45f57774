"""Texts as vectors."""

from collections.abc import Iterable, Sequence

import numpy as np

from .._hub import ModelFiles
from .._native import Encoding, Error
from ._items import Item, to_items
from ._model import EncoderModel
from ._modules import Floats, normalized, read_modules


class Embedder(EncoderModel):
    """An embedding model that is loaded once. It pools and normalises as its files say."""

    def _read_head(self, files: ModelFiles) -> Encoding:
        self._pooling, self._steps = read_modules(files)
        return Encoding.first_token if self._pooling.reads_only_first_token else Encoding.tokens

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        truncate: bool = True,
        progress: bool | None = None,
    ) -> Floats:
        """Gives float32 [texts, width], or [width] for one string.

        Args:
            texts: Any number of them.
            prompt_name: Which of the model's `prompts` goes before each text.
            prompt: Goes there instead.
            dimensions: Keeps only so many of the first numbers, and scales them to length 1.
            truncate: Whether to cut a text that is past `max_tokens`, with a warning, or refuse it.
            progress: Whether to show a bar. By default a long job shows one on a terminal.
        """
        self.require_dimensions(dimensions)
        lead = self.prompt_named(prompt_name) if prompt is None else prompt
        vectors = self._run_all(
            [texts] if isinstance(texts, str) else texts,
            lambda some, first: self.items(some, lead, truncate, first),
            progress,
        )
        vectors = self.shortened(vectors, dimensions)
        return vectors[0] if isinstance(texts, str) else vectors

    def require_dimensions(self, dimensions: int | None) -> None:
        if dimensions is not None and not 1 <= dimensions <= self.width:
            raise Error(f"dimensions is {dimensions}, but must be from 1 to {self.width}")

    @staticmethod
    def shortened(vectors: Floats, dimensions: int | None) -> Floats:
        return vectors if dimensions is None else normalized(vectors[:, :dimensions])

    def items(
        self, texts: Sequence[str], prompt: str, truncate: bool, first_index: int = 0
    ) -> list[Item]:
        lead = self.tokenizer.encode(prompt) if prompt else []
        ends_specially = bool(lead) and lead[-1] in self.tokenizer.special_tokens
        return to_items(
            self.tokenizer,
            [prompt + text for text in texts],
            self.max_tokens,
            truncate=truncate,
            prompt_tokens=len(lead) - ends_specially,
            first_index=first_index,
        )

    def run(self, items: Sequence[Item]) -> Floats:
        results = self._network.run(items)
        if self._network.is_whole:
            return np.stack(results)
        if results[0].ndim != 2:
            raise Error(
                "the model gives no vector for each token\n  help: if it scores texts, use Reranker"
            )
        vectors = np.stack(
            [
                self._pooling(rows, item.prompt_tokens)
                for rows, item in zip(results, items, strict=True)
            ]
        )
        for step in self._steps:
            vectors = step(vectors)
        return vectors
