"""What Embedder and Reranker share: loading, prompts, the longest input and packs."""

import abc
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from tokenizers import normalizers
from tqdm.auto import tqdm

from .._hub import ModelFiles, ModelName, find_model
from .._native import Encoding, Error
from ..text import Tokenizer
from ..text._files import normalize_first
from ..text._tokenizer import require_text
from ._items import Item
from ._modules import Floats
from ._networks import Precision, load_network

# Fewer would read the weights too often, and more would push the activations out of the caches.
PACK_TOKENS = 512
# So many are tokenised at a time, which bounds the memory for their tokens.
_TEXTS_AT_ONCE = 2048
_SECONDS_BEFORE_PROGRESS = 2


def _packs(items: Sequence[Item]) -> Iterator[list[int]]:
    """Indices. The longest come first, so that texts of one length are together."""
    pack: list[int] = []
    tokens = 0
    for index in sorted(range(len(items)), key=lambda i: -len(items[i].tokens)):
        if pack and tokens + len(items[index].tokens) > PACK_TOKENS:
            yield pack
            pack, tokens = [], 0
        pack.append(index)
        tokens += len(items[index].tokens)
    yield pack


class EncoderModel(abc.ABC):
    """Any thread may call it, and a text's result does not depend on the others in its call.

    Attributes:
        path: Where the model is, which for a Hub name is the folder that it was downloaded to.
        width: How many numbers it gives for a text.
        max_tokens: The longest input, with its special tokens.
        prompts: What the model's makers put before each kind of text, such as a "query".
    """

    def __init__(
        self,
        model: ModelName | ModelFiles,
        *,
        threads: int = 0,
        precision: Precision = None,
        revision: str | None = None,
        profile: bool = False,
    ) -> None:
        """Loads a model.

        Args:
            model: A Hub name, a folder, or an ONNX file with its tokenizer beside it.
            threads: Zero is one for each physical core. Results do not depend on it.
            precision: Of the products. The default is "f32".
            revision: A branch, tag or commit of a model on the Hub. "NAME@REVISION" says the same.
            profile: Whether to time every task, which trace() needs.
        """
        files = find_model(model, revision)
        self.path = files.path
        files.fetch_tokenizer()
        shared = files.read("config_sentence_transformers.json")
        self.prompts: dict[str, str] = {
            k: str(v or "") for k, v in (shared.get("prompts") or {}).items()
        }
        self._default_prompt = self.prompts.get(str(shared.get("default_prompt_name")), "")
        encoding = self._read_head(files)
        own = files.read("sentence_bert_config.json")
        self._network = load_network(files, encoding, threads, precision, profile)

        self.tokenizer = Tokenizer(files.folder)
        if own.get("do_lower_case"):
            normalize_first(self.tokenizer.backend, normalizers.Lowercase())
        limits = [
            own.get("max_seq_length") or self.tokenizer.settings.get("model_max_length"),
            self._network.context or files.read("config.json").get("max_position_embeddings"),
        ]
        self.max_tokens = int(
            min([2**30, *(each for each in limits if isinstance(each, int | float) and each > 0)])
        )
        self.width = len(self.run([Item([0], [0])])[0])

    @abc.abstractmethod
    def _read_head(self, files: ModelFiles) -> Encoding:
        """Reads what follows the network, and gives what that needs of it."""

    @abc.abstractmethod
    def run(self, items: Sequence[Item]) -> Floats:
        """One pack, for those who make the packs themselves: [items, width]."""

    def trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the last pack's trace, for Perfetto and `tilewright swimlane`."""
        self._network.trace(path)

    def prompt_named(self, name: str | None) -> str:
        """With no name, the model's default prompt."""
        if name is None:
            return self._default_prompt
        # sentence-transformers knows these two for every model.
        if name not in self.prompts and name not in ("query", "document"):
            raise Error(
                f"the model has no prompt '{name}'; it has {', '.join(self.prompts) or 'none'}"
            )
        return self.prompts.get(name, "")

    def _run_all(
        self,
        texts: Iterable[str],
        items_of: Callable[[list[str], int], list[Item]],
        progress: bool | None,
    ) -> Floats:
        """`items_of` gets some of the texts, and the index of the first."""
        texts = list(texts)
        for index, text in enumerate(texts):
            require_text(text, f"text {index}")
        results = np.empty((len(texts), self.width), np.float32)
        cut = 0
        with tqdm(
            total=len(texts),
            unit="text",
            leave=False,
            disable=None if progress is None else not progress,
            delay=0 if progress else _SECONDS_BEFORE_PROGRESS,
        ) as bar:
            for first in range(0, len(texts), _TEXTS_AT_ONCE):
                items = items_of(texts[first : first + _TEXTS_AT_ONCE], first)
                cut += sum(item.was_cut for item in items)
                for pack in _packs(items):
                    results[np.add(pack, first)] = self.run([items[i] for i in pack])
                    bar.update(len(pack))
        if cut:
            warnings.warn(
                f"texts were cut to {self.max_tokens} tokens; truncate=False refuses them instead",
                stacklevel=3,
            )
        return results
