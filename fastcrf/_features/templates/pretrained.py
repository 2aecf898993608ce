"""Read a pretrained model's tokenizer and embedding table, from a folder or the Hugging Face Hub.

Both are data, so no code of the model's is run.
"""

import importlib
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from fastcrf._core.types import Floats

_TABLE = re.compile(  # what the usual architectures call it
    r"(.*\.)?(word_embeddings?|embed_tokens|tok_embeddings|embed_in|wte|shared)\.weight"
    r"|embeddings|embedding\.weight"
)
_SURROGATE = re.compile("[\ud800-\udfff]")


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"pretrained vectors need {name}; install fastcrf's extra [vectors]"
        ) from error


class PieceTokenizer:
    """A tokenizer, built from its JSON, that gives each word's pieces and nothing else."""

    def __init__(self, text: str) -> None:
        tokenizers = _library("tokenizers")
        try:
            settings = json.loads(text) | {"truncation": None, "padding": None}
            own = tokenizers.Tokenizer.from_str(json.dumps(settings))
            self._tokenizer = own.compile() if hasattr(own, "compile") else own  # from 1.0 on
            ids, model = self._tokenizer.get_vocab(), settings["model"]
            self._unknown = ids.get(model.get("unk_token"), model.get("unk_id"))
            self.n_ids = 1 + max(ids.values())
        except Exception as error:  # the library raises no narrower kind
            raise ValueError(f"the tokenizer cannot be read: {error}") from None

    def __call__(self, words: list[str]) -> list[list[int]]:
        """Find the ids of each word's pieces. One with a piece that is unknown gets none."""
        texts = (word if word.isascii() else _SURROGATE.sub("\ufffd", word) for word in words)
        # Some tokenizers know a word by the space before it.
        found = (self._tokenizer.encode(f" {x}", add_special_tokens=False).ids for x in texts)
        return [[] if self._unknown in ids else ids for ids in found]


def _find(name: str, file: str) -> Path | None:
    """Find one of a model's files, downloading it if need be. Return None if there is none."""
    if os.path.isdir(name):
        return Path(name, file) if Path(name, file).is_file() else None
    hub, errors = _library("huggingface_hub"), _library("huggingface_hub.errors")
    try:
        return Path(hub.hf_hub_download(name, file))
    except Exception as error:  # whose kinds differ with the version, and with its HTTP client
        is_offline = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not is_offline:
            return None
        cause = "the Hugging Face Hub cannot be reached, or refuses it"
        if not is_offline:
            cause = "the Hugging Face Hub gives no model of that name"
        raise ValueError(
            f"the vectors {name!r:.100} are no file or folder, and {cause} "
            f"({type(error).__name__}); check the name and the network, or pass a folder"
        ) from error


def _table_in(path: Path) -> Floats | None:
    safetensors = _library("safetensors")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = sorted(filter(_TABLE.fullmatch, file.keys()), key=len)
            if not names:
                return None
            if file.get_slice(names[0]).get_dtype() != "BF16":
                return file.get_tensor(names[0])
        # NumPy has no bfloat16, which is the upper half of a float32.
        tensor = dict(safetensors.deserialize(path.read_bytes()))[names[0]]
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    halves = np.frombuffer(tensor["data"], "<u2").astype(np.uint32)
    return (halves << 16).view(np.float32).reshape(tensor["shape"])


def read(given: Any) -> tuple[str, Floats]:
    """Return a model's tokenizer as JSON, and the row of each of its ids."""
    if not isinstance(given, str | os.PathLike):
        raise ValueError(f"a pretrained model is named by a str or a path, not {given!r:.60}")
    name = os.fspath(given)
    is_hub_name = isinstance(given, str) and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)
    is_file_name = name.endswith((".txt", ".vec", ".gz", ".bin"))
    if not os.path.isdir(name) and (is_file_name or not is_hub_name):
        raise ValueError(f"the vectors {name!r:.100} are no file, no folder, and no name on a hub")
    if (pieces := _find(name, "tokenizer.json")) is None:
        raise ValueError(f"{name} has no tokenizer.json, so its words cannot be cut into pieces")
    weights = _find(name, "model.safetensors")
    if weights is None and (index := _find(name, "model.safetensors.index.json")):
        shards = json.loads(index.read_bytes()).get("weight_map", {})
        if names := sorted(filter(_TABLE.fullmatch, shards), key=len):
            weights = _find(name, Path(shards[names[0]]).name)
    table = None if weights is None else _table_in(weights)
    if table is None or table.ndim != 2 or not table.size:
        raise ValueError(f"{name} has no embedding table of words in model.safetensors")
    text = pieces.read_text("utf-8")
    if (n := PieceTokenizer(text).n_ids) > len(table):
        raise ValueError(f"{name} has {n:,} pieces, but only {len(table):,} embeddings")
    return text, table[:n]
