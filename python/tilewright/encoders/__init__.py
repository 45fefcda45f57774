"""Embedding and reranking, with the results of sentence-transformers."""

from ._embedder import Embedder
from ._items import Item
from ._model import PACK_TOKENS, EncoderModel
from ._reranker import Reranker, is_reranker

__all__ = ["PACK_TOKENS", "Embedder", "EncoderModel", "Item", "Reranker", "is_reranker"]
