"""How well texts answer a query."""

from collections.abc import Iterable, Sequence

import numpy as np

from .._hub import ModelFiles
from .._native import Encoding, Error
from ..text._tokenizer import require_text
from ._items import Item, to_items
from ._model import EncoderModel
from ._modules import Floats, activation_named, module_list


def is_reranker(files: ModelFiles) -> bool:
    return "ForSequenceClassification" in str(files.read("config.json").get("architectures"))


class Reranker(EncoderModel):
    """A cross-encoder that is loaded once. It reads the query and each text together."""

    def _read_head(self, files: ModelFiles) -> Encoding:
        config = files.read("config.json")
        if module_list(files) or (config.get("architectures") and not is_reranker(files)):
            raise Error(
                f"'{files.name}' is no cross-encoder with a classifier\n"
                "  help: if it embeds texts, use Embedder"
            )
        name = (
            files.read("config_sentence_transformers.json").get("activation_fn")
            or (config.get("sentence_transformers") or {}).get("activation_fn")
            or config.get("sbert_ce_default_activation_function")
        )
        self._activation = activation_named(name) if name else None
        return Encoding.labels

    def score(
        self,
        query: str,
        texts: Iterable[str],
        *,
        truncate: bool = True,
        progress: bool | None = None,
    ) -> Floats:
        """Gives float32 [texts], where higher is better, or [texts, labels] if there are several.

        `truncate` and `progress` are as in `Embedder.embed`. The longer of a pair is cut first.
        """
        require_text(query, "the query")
        if isinstance(texts, str):
            raise TypeError("texts must be a list of strings, not one string")
        scores = self._run_all(
            texts, lambda some, first: self.items(query, some, truncate, first), progress
        )
        return scores[:, 0] if self.width == 1 else scores

    def items(
        self, query: str, texts: Sequence[str], truncate: bool, first_index: int = 0
    ) -> list[Item]:
        query = self.prompt_named(None) + query
        return to_items(
            self.tokenizer,
            [(query, text) for text in texts],
            self.max_tokens,
            truncate=truncate,
            prompt_tokens=0,
            first_index=first_index,
        )

    def run(self, items: Sequence[Item]) -> Floats:
        logits = np.stack(self._network.run(items))
        if logits.ndim != 2:
            raise Error(
                "the model gives no score for a text\n  help: if it embeds texts, use Embedder"
            )
        usual = activation_named("Sigmoid" if logits.shape[1] == 1 else "Identity")
        return (self._activation or usual)(logits)
