"""Makes a tokenizer of the `tokenizers` library from a GGUF file's metadata.

It gives the tokens that llama.cpp gives. The file only names the patterns that split a text, so
those here are as the models' makers publish them.
"""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors

from .._native import Error, gguf_metadata
from ._files import sentence_piece_decoder

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
# Some files do not mark these as control tokens, but a user must not be able to forge them.
_TURN_MARK = re.compile(r"<\|.+>|<.+\|>|<(start|end)_of_turn>")
_SPACE = "\u2581"
_LONGEST_PIECE = 512  # SentencePiece's own limit. Trying every cut of a longer one would be slow.

_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _by_words(digits: str, letters: str = r"\p{L}") -> str:
    words = rf"[^\r\n\p{{L}}\p{{N}}]?[{letters}]+"
    return "|".join([_ENDINGS, words, digits, rf" ?[^\s{letters}\p{{N}}]+[\r\n]*", _SPACES])


def _by_case(digits: str, ending: str = "") -> str:
    first = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
    lower = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = [f"{first}*{lower}+{ending}", f"{first}+{lower}*{ending}"]
    return "|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", _SPACES])


class _Splitting(NamedTuple):
    patterns: list[str]
    prefers_whole_words: bool = False
    adds_bos: bool = False


_SPLITTINGS = {
    name: splitting
    for names, splitting in {
        "gpt-2 phi-2 olmo": _Splitting([_GPT2]),
        "smollm starcoder refact": _Splitting([r"\p{N}", _GPT2]),
        "llama-bpe llama3 llama-v3 falcon3 lfm2": _Splitting(
            [_by_words(r"\p{N}{1,3}")], True, True
        ),
        "dbrx smaug-bpe": _Splitting([_by_words(r"\p{N}{1,3}")]),
        "qwen2 deepseek-r1-qwen": _Splitting([_by_words(r"\p{N}")]),
        "qwen35": _Splitting([_by_words(r"\p{N}", r"\p{L}\p{M}")]),
        "deepseek-coder": _Splitting(
            [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff]+", r"\p{N}"]
        ),
        "tekken pixtral": _Splitting([_by_case(r"\p{N}")], True, True),
        "gpt-4o": _Splitting([_by_case(r"\p{N}{1,3}", _ENDINGS + "?")]),
    }.items()
    for name in names.split()
}


class GgufText:
    """What a GGUF file says of text.

    Attributes:
        named_tokens: The spellings of such tokens as "eos_token".
        templates: The chat templates, by name.
        sampling: The model's own settings, as options of a request.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._metadata: dict[str, Any] = json.loads(gguf_metadata(path))
        self._tokens: list[str] = self._get("tokens", [])
        ids = {
            f"{name}_token": self._get(f"{key}_token_id")
            for name, key in [
                ("bos", "bos"),
                ("eos", "eos"),
                ("unk", "unknown"),
                ("pad", "padding"),
            ]
        }
        self.named_tokens = {
            name: self._tokens[i] for name, i in ids.items() if i in range(len(self._tokens))
        }
        keys = {
            "default": "tokenizer.chat_template",
            "tool_use": "tokenizer.chat_template.tool_use",
        }
        self.templates = self._present(keys)
        names = {"temperature": "temp", "repetition_penalty": "penalty_repeat"}
        names |= {name: name for name in ("top_k", "top_p", "min_p")}
        self.sampling = self._present({k: f"general.sampling.{v}" for k, v in names.items()})

    def _get(self, key: str, default: Any = None) -> Any:
        return self._metadata.get(f"tokenizer.ggml.{key}", default)

    def _present(self, keys: Mapping[str, str]) -> dict[str, Any]:
        return {name: self._metadata[key] for name, key in keys.items() if key in self._metadata}

    def _refuse(self, what: str, known: Any) -> Error:
        return Error(
            f"'{self._path}' has {what}, which is not one of {', '.join(known)}\n"
            "  help: `tilewright generate` and Generator.generate take bare tokens"
        )

    def _splitting(self) -> _Splitting:
        # The files of GPT-2 and Phi-2 may be older than the key.
        is_older = self._metadata.get("general.architecture") in ("gpt2", "phi2")
        name = self._get("pre", "gpt-2" if is_older else "default")
        if name not in _SPLITTINGS:
            raise self._refuse(f"the pre-tokenizer '{name}'", _SPLITTINGS)
        return _SPLITTINGS[name]

    @property
    def first_token(self) -> int | None:
        """The one with which every prompt begins, if there is one."""
        usual = self._get("model") != "gpt2" or self._splitting().adds_bos
        adds = self._get("add_bos_token", usual) and "bos_token" in self.named_tokens
        return self._get("bos_token_id") if adds else None

    def _listed_merges(self, ids: dict[str, int]) -> list[tuple[str, str]]:
        pairs = [each.split(" ", 1) for each in self._get("merges", [])]
        return [(a, b) for a, b in pairs if a in ids and b in ids and a + b in ids]

    def _merges_by_score(self, ids: dict[str, int], types: list[int]) -> list[tuple[str, str]]:
        """SentencePiece joins the neighbours that make the token with the best score."""
        scores = self._get("scores") or [0] * len(self._tokens)
        joinable = [token for token, i in ids.items() if types[i] == _NORMAL]
        return [
            (token[:cut], token[cut:])
            for token in sorted(joinable, key=lambda token: -scores[ids[token]])
            for cut in range(min(len(token), _LONGEST_PIECE) - 1, 0, -1)
            if token[:cut] in ids and token[cut:] in ids
        ]

    def _byte_level(self, ids: dict[str, int]) -> tokenizers.Tokenizer:
        splitting = self._splitting()
        model = models.BPE(
            ids, self._listed_merges(ids), ignore_merges=splitting.prefers_whole_words
        )
        tokenizer = tokenizers.Tokenizer(model)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Split(Regex(each), "isolated") for each in splitting.patterns]
            + [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
        )
        tokenizer.decoder = decoders.ByteLevel()
        return tokenizer

    def _sentence_piece(
        self, ids: dict[str, int], merges: list[tuple[str, str]]
    ) -> tokenizers.Tokenizer:
        unknown = self.named_tokens.get("unk_token")
        tokenizer = tokenizers.Tokenizer(
            models.BPE(ids, merges, unk_token=unknown, byte_fallback=True)
        )
        adds_space = bool(self._get("add_space_prefix", self._get("model") == "llama"))
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend(_SPACE)] * adds_space + [normalizers.Replace(" ", _SPACE)]
        )
        tokenizer.decoder = sentence_piece_decoder(adds_space)
        return tokenizer

    def _added_token(self, spelling: str, kind: int) -> AddedToken:
        # Phi-3 drops the spaces after its marks, which no key says.
        is_phi3 = self._metadata.get("general.architecture") == "phi3"
        strips = is_phi3 and self._get("model") == "llama"
        return AddedToken(
            spelling,
            special=kind != _USER_DEFINED or bool(_TURN_MARK.fullmatch(spelling)),
            rstrip=strips and spelling not in ("<unk>", "<s>", "<|endoftext|>"),
            normalized=False,
        )

    def tokenizer(self) -> tokenizers.Tokenizer:
        ids = {token: i for i, token in enumerate(self._tokens)}
        types = self._get("token_type") or [_NORMAL] * len(self._tokens)
        makers: dict[str, Callable[[], tokenizers.Tokenizer]] = {
            "gpt2": lambda: self._byte_level(ids),
            "llama": lambda: self._sentence_piece(ids, self._merges_by_score(ids, types)),
            "gemma4": lambda: self._sentence_piece(ids, self._listed_merges(ids)),
        }
        if (kind := self._get("model", "none")) not in makers:
            raise self._refuse(f"the tokenizer '{kind}'", makers)
        tokenizer = makers[kind]()
        tokenizer.add_tokens(
            [
                self._added_token(token, types[i])
                for token, i in ids.items()
                if types[i] in (_UNKNOWN, _CONTROL, _USER_DEFINED)
            ]
        )
        if (first := self.first_token) is not None:
            tokenizer.post_processor = processors.TemplateProcessing(
                single="BOS $A",
                special_tokens=[{"id": "BOS", "ids": [first], "tokens": [self._tokens[first]]}],
            )
        return tokenizer
