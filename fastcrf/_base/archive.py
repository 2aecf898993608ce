"""The container of a saved model: a ZIP of one JSON document and raw arrays. See docs/limits.md."""

import contextlib
import io
import json
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.files import PathOrFile, name_of, saving
from fastcrf._core.limits import MAX_NESTING
from fastcrf._features.templates.compiled import CompiledTemplate
from fastcrf._features.templates.template import Template, compile_template, template_of

FORMAT_VERSION = 1
_DOCUMENT = "model.json"
_DTYPES = {"u8": "u1", "i32": "<i4", "f32": "<f4", "f64": "<f8"}  # by a member's suffix
# The flags that change what a pattern matches. Of the others, `re.DEBUG` would print on loading.
_PATTERN_FLAGS = int(re.ASCII | re.DOTALL | re.IGNORECASE | re.MULTILINE | re.UNICODE | re.VERBOSE)


def _pattern(parts: Any) -> re.Pattern[str]:
    text, flags = parts
    if type(text) is not str or type(flags) is not int or flags & ~_PATTERN_FLAGS:
        raise ValueError("a pattern is not text, or has a flag that is never saved")
    return re.compile(text, flags)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "bytes": bytes.fromhex,
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "pattern": _pattern,
}
_ENCODERS: dict[type, tuple[str, Callable[[Any], Any]]] = {}  # of the types of higher layers

# What zipfile, json and the checks raise when the bytes are not what they expect.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    re.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)

Arrays = dict[str, NDArray[Any]]


def write_archive(path: PathOrFile, document: dict[str, Any], arrays: Arrays) -> None:
    text = json.dumps({"format": "fastcrf", "version": FORMAT_VERSION, **document}, allow_nan=False)
    with saving(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for name, array in arrays.items():
            flat = np.ascontiguousarray(array, _DTYPES[name.rpartition(".")[2]]).reshape(-1)
            archive.writestr(zipfile.ZipInfo(name), flat.view(np.uint8).data)


@contextlib.contextmanager
def refusing_damage(path: PathOrFile) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{name_of(path)} is not a usable model: {cause}") from error


def read_archive(file: Any) -> tuple[dict[str, Any], Arrays]:
    """Read the document and the flat arrays of an open file. They are no larger than the file."""
    if not zipfile.is_zipfile(file):
        raise ValueError("it is cut short, or is not from fastcrf, CRFsuite, CRF++ or Wapiti")
    size = file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
        apart = len({member.header_offset for member in members}) == len(members)
        if not (stored and apart) or sum(member.compress_size for member in members) > size:
            raise ValueError("its members are compressed or overlap")
        document = json.loads(archive.read(_DOCUMENT))
        if document["format"] != "fastcrf":
            raise ValueError("it is of another format")
        if document["version"] != FORMAT_VERSION:
            raise ValueError(f"it has format version {document['version']}; upgrade fastcrf")
        return document, {
            name: np.frombuffer(archive.read(name), _DTYPES[name.rpartition(".")[2]])
            for name in archive.namelist()
            if name != _DOCUMENT
        }


def spell_out(
    name: str, kind: type, write: Callable[[Any], Any], read: Callable[[Any], Any]
) -> None:
    """Let an option be of this type, which is saved as what `write` makes of it."""
    _ENCODERS[kind], _DECODERS[name] = (name, write), read


def to_json(value: Any, arrays: Arrays | None = None) -> Any:
    """Convert a label or an option to JSON, spelling out the types that JSON lacks.

    A template's lexicons and vectors are added to `arrays`.
    """
    if hasattr(value, "__array__"):
        return to_json(np.asarray(value).tolist())
    if isinstance(value, Template):
        compiled = compile_template(value)
        return {"template": compiled and compiled.to_saved(arrays)}
    if isinstance(value, re.Pattern):
        return {"pattern": [value.pattern, value.flags & _PATTERN_FLAGS]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, tuple):
        return {"tuple": [to_json(part) for part in value]}
    if isinstance(value, Mapping):
        return {"dict": [to_json(list(pair)) for pair in value.items()]}
    if isinstance(value, Collection) and not isinstance(value, str):
        return [to_json(part) for part in value]
    if not isinstance(value, str | int | float):
        for kind, (name, write) in _ENCODERS.items():
            if isinstance(value, kind):
                return {name: to_json(write(value))}
    return value


def from_json(value: Any, arrays: Arrays | None = None, depth: int = 0) -> Any:
    if depth > 2 * MAX_NESTING + 2:
        raise ValueError("a value nests too deep")
    if isinstance(value, list):
        return [from_json(part, arrays, depth + 1) for part in value]
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        if kind == "template":
            return template_of(CompiledTemplate.from_saved(content, arrays or {}))
        return _DECODERS[kind](from_json(content, arrays, depth + 1))
    return value
