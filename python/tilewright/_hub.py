"""Finds a model's files: in a folder, or on the Hugging Face Hub, one at a time as needed."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ._native import Error, choose_export, is_gguf

ModelName = str | os.PathLike[str]

TEMPLATE_FILES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.json",
    "special_tokens_map.json",
    "added_tokens.json",
    *TEMPLATE_FILES.values(),
)

_HUB_NAME = re.compile(r"(?P<name>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>.+))?")
_HUB_GGUF = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)/(?P<file>[^@]+\.gguf)(@(?P<revision>.+))?")
_SHARD = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")
_FILE_SUFFIXES = (".onnx", ".safetensors", ".json", ".gguf")
_LISTING_SECONDS = 10


def read_json(path: Path, kind: type = dict) -> Any:
    """An empty dict or list, if there is no such file."""
    try:
        value = json.loads(path.read_bytes()) if path.exists() else kind()
    except (OSError, RecursionError, ValueError) as error:
        raise Error(f"cannot read '{path}': {error}") from error
    if not isinstance(value, kind):
        raise Error(f"cannot read '{path}': it is no JSON {'object' if kind is dict else 'list'}")
    return value


class ModelFiles:
    """A model on this machine.

    Attributes:
        name: What the user called it.
        path: Its folder, its ONNX file, or "builtin:NAME".
        folder: Where its configuration and tokenizer are.
    """

    def __init__(self, path: str) -> None:
        self.name = self.path = path
        self.folder = Path(path).absolute()
        if self.folder.is_file():  # An exporter leaves the other files beside it, or one level up.
            beside = self.folder.parent
            is_above = not (beside / "tokenizer.json").exists() and (
                beside.name == "onnx" or (beside.parent / "tokenizer.json").exists()
            )
            self.folder = beside.parent if is_above else beside

    @property
    def text_source(self) -> Path:
        """What its Tokenizer is made from."""
        return self.folder

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def fetch(self, *names: str) -> None:
        """Makes sure that the folder has each of these files that the model has."""

    def read(self, name: str, kind: type = dict) -> Any:
        self.fetch(name)
        return read_json(self.folder / name, kind)

    def require(self, name: str, advice: str = "") -> None:
        if not self.has(name):
            raise Error(f"'{self.name}' has no {name}" + (advice and f"\n  help: {advice}"))
        self.fetch(name)

    def fetch_tokenizer(self) -> None:
        """Refuses a model that takes no text, so call it before any weights are fetched."""
        if not os.path.exists(self.path):
            raise Error(f"there is no file or folder '{self.name}'")
        is_older = self.has("vocab.txt") and not self.has("tokenizer.json")
        self.require(
            "vocab.txt" if is_older else "tokenizer.json",
            "`tilewright generate` takes bare tokens, and `tilewright run` any ONNX model",
        )
        self.fetch(*TOKENIZER_FILES)

    def names(self) -> set[str]:
        """Those of its files, as far down as an exporter puts them."""
        found = [*self.folder.glob("*"), *self.folder.glob("onnx/*")]
        return {str(path.relative_to(self.folder)) for path in found}

    def export_files(self) -> list[str]:
        """Those of the ONNX decoder that it has in place of safetensors, if it has one."""
        names = sorted(self.names())
        # A name that is not UTF-8 is none of an exporter's.
        export = choose_export([name for name in names if name.isprintable()])
        if export is None:
            return []
        # Its external data is named after it.
        return [name for name in names if name.startswith(export) or name == "genai_config.json"]

    def weights_name(self) -> str:
        """That of the safetensors file, or of the index of its shards."""
        whole, index = "model.safetensors", "model.safetensors.index.json"
        named = self.read("config.json").get("transformers_weights")
        return str(named or (index if self.has(index) and not self.has(whole) else whole))

    def fetch_weights(self, advice: str) -> None:
        """On this machine there is nothing to fetch, and their reader says what is missing."""


class GgufFiles(ModelFiles):
    """A GGUF file, which holds all of its model. Other files beside it mean nothing."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._file = Path(path).absolute()

    @property
    def text_source(self) -> Path:
        return self._file

    def fetch_tokenizer(self) -> None:
        """Its reader says what is missing."""


def _reason(error: BaseException) -> str:
    """All that the Hub said. Its client may have put that behind a general error of its own."""
    cause = error.__cause__ if hasattr(error.__cause__, "response") else error
    return "\n  ".join(filter(None, map(str.strip, str(cause).splitlines())))


def _failure(model: str, file: str, reason: str) -> Error:
    if file == "config.json" and "gguf" in model.lower():
        reason += f"\n  help: name one of its files, as in '{model}/FILE.gguf'"
    return Error(f"'{model}' is no path here, and its {file} could not be downloaded: {reason}")


def _download(model: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download  # It takes a while to import.

    try:
        return Path(hf_hub_download(model, file, revision=revision))
    except Exception as error:  # The Hub's errors and its HTTP client's share no other base.
        raise _failure(model, file, _reason(error)) from error


class _Repository(ModelFiles):
    """One commit of a model on the Hub. If the Hub is out of reach, it has what the cache has."""

    def __init__(self, name: str, revision: str | None) -> None:
        from huggingface_hub import HfApi

        super().__init__(str(_download(name, "config.json", revision).parent))
        self.name = name
        self._why_unlisted: str | None = None
        try:
            info = HfApi().model_info(name, revision=self.folder.name, timeout=_LISTING_SECONDS)
            self._listed = {each.rfilename for each in info.siblings or []}
        except Exception as error:
            self._listed = set()
            self._why_unlisted = _reason(error)

    def has(self, name: str) -> bool:
        return name in self._listed or super().has(name)

    def names(self) -> set[str]:
        return self._listed | super().names()

    def fetch(self, *names: str) -> None:
        for name in names:
            if name in self._listed and not (self.folder / name).exists():
                _download(self.name, name, self.folder.name)

    def require(self, name: str, advice: str = "") -> None:
        if self._why_unlisted is not None and not self.has(name):
            raise _failure(self.name, name, self._why_unlisted)
        super().require(name, advice)

    def fetch_weights(self, advice: str) -> None:
        name = self.weights_name()
        self.require(name, advice)
        places = self.read(name).get("weight_map") if name.endswith(".index.json") else None
        # The reader of the weights says what is wrong with any other index.
        for shard in sorted(set(map(str, places.values())) if isinstance(places, dict) else ()):
            self.require(shard)


def _download_gguf(name: str, file: str, revision: str | None) -> GgufFiles:
    """With its other shards, from the same commit."""
    path = _download(name, file, revision)
    commit = path.parents[file.count("/")].name
    if shard := _SHARD.fullmatch(file):
        for number in range(1, int(shard["count"]) + 1):
            _download(name, f"{shard['stem']}-{number:05}-of-{shard['count']}.gguf", commit)
    files = GgufFiles(str(path))
    files.name = f"{name}/{file}"
    return files


def _match_hub_name(text: str) -> re.Match[str] | None:
    if os.path.exists(text):
        return None
    if found := _HUB_GGUF.fullmatch(text):  # Unless it is a mistyped path in a folder here.
        return None if os.path.isdir(text.partition("/")[0]) else found
    return None if text.endswith(_FILE_SUFFIXES) else _HUB_NAME.fullmatch(text)


def find_model(model: ModelName | ModelFiles, revision: str | None = None) -> ModelFiles:
    """A string that is no path here is a Hub name. So far, a folder has only its config.json."""
    if isinstance(model, ModelFiles):
        return model
    text = os.fsdecode(model)
    if isinstance(model, str) and (found := _match_hub_name(text)):
        if revision is not None and found["revision"]:
            raise Error(f"'{text}' names a revision, so no other can be given")
        revision = found["revision"] or revision
        if found.re is _HUB_GGUF:
            return _download_gguf(found["name"], found["file"], revision)
        return _Repository(found["name"], revision)
    if revision is not None:
        raise Error(f"'{text}' is no Hub name, so it has no revision")
    return GgufFiles(text) if is_gguf(Path(text)) else ModelFiles(text)
