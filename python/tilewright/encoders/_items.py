"""From texts to what an encoder takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenizers import Encoding

from .._native import Error
from ..text import Tokenizer, TooLong


@dataclass(frozen=True)
class Item:
    """One text, or one pair of texts."""

    tokens: list[int]
    types: list[int]
    prompt_tokens: int = 0
    was_cut: bool = False


def _kept_places(encoding: Encoding, limit: int, keeps_end: bool) -> list[int]:
    """The longer text of a pair is cut first, and special tokens stay.

    `tokenizers` could do this, but it also pairs up all the parts that it cuts off.
    """
    owners = encoding.sequence_ids
    texts = [[i for i, owner in enumerate(owners) if owner == text] for text in (0, 1)]
    special = [i for i, owner in enumerate(owners) if owner is None]
    shorter, longer = sorted((places[::-1] if keeps_end else places for places in texts), key=len)
    room = max(limit - len(special), 0)
    shorter = shorter[: room // 2]
    return sorted(special + shorter + longer[: room - len(shorter)])


def to_items(
    tokenizer: Tokenizer,
    texts: Sequence[str] | Sequence[tuple[str, str]],
    limit: int,
    *,
    truncate: bool,
    prompt_tokens: int,
    first_index: int,
) -> list[Item]:
    keeps_end = tokenizer.settings.get("truncation_side") == "left"
    items = []
    for index, encoding in enumerate(tokenizer.backend.encode_batch_fast(texts), first_index):
        tokens, types = encoding.ids, encoding.type_ids
        if not tokens:
            raise Error(f"text {index} is empty, and the model's tokenizer adds no token to it")
        if is_long := len(tokens) > limit:
            if not truncate:
                raise TooLong(f"text {index} has {len(tokens)} tokens, but the model takes {limit}")
            places = _kept_places(encoding, limit, keeps_end)
            tokens, types = [tokens[i] for i in places], [types[i] for i in places]
        items.append(Item(tokens, types, prompt_tokens, is_long))
    return items
