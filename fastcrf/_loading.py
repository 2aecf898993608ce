"""Open a saved model, whichever tool wrote it."""

import contextlib
import io
import os
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import fastcrf.emissions  # noqa: F401, a saved model may name any of its families
from fastcrf._base.archive import refusing_damage
from fastcrf._base.estimator import read_model, with_fit
from fastcrf._core.files import PathOrFile, require_binary
from fastcrf._features.templates.template import template_of
from fastcrf._features.weights import Weights
from fastcrf._formats import crfpp_model, crfsuite_model, wapiti_model
from fastcrf._formats.streams import GZIP, BadStream, unpacked
from fastcrf._linear.crf import CRF, MEMM
from fastcrf._linear.fitted import Fit
from fastcrf._linear.layout import Form
from fastcrf._linear.model import LinearModel


class Reader(NamedTuple):
    """Opens another tool's models."""

    magic: bytes | tuple[bytes, ...]  # how its files begin, in at most 16 bytes
    read: Callable[[IO[bytes], str], Weights]  # of the open file, and the `encoding`
    options: dict[str, Any]  # with which fastcrf would train such a model
    form: Form = Form.SEQUENCE


_DENSE = {"boundaries": False, "all_states": True}
READERS = [
    Reader(crfsuite_model.MAGIC, crfsuite_model.read, {"boundaries": False}),
    Reader(crfpp_model.MAGIC, crfpp_model.read, _DENSE),
    Reader(wapiti_model.MEMM_MAGIC, wapiti_model.read, _DENSE, Form.STEP),
    Reader(wapiti_model.MAGIC, wapiti_model.read, _DENSE),  # it labels with MaxEnt as with a CRF
]


def load(path: PathOrFile, *, encoding: str = "utf-8") -> Any:
    """Open a model from `save`, CRFsuite or Wapiti, or CRF++'s text form. No code in it is run.

    Parameters
    ----------
    path : str, path-like or binary file
        It may be gzipped. An open file is read from where it stands to its end, and stays open.
    encoding : str
        That of a model of CRF++ or Wapiti.

    Returns
    -------
    estimator
        A fitted model of the class that was saved; if another tool wrote it, a `CRF` or `MEMM`.

    Raises
    ------
    ValueError
        If the file is damaged, or is not a model.
    """
    with contextlib.ExitStack() as stack:
        if isinstance(path, str | bytes | os.PathLike):
            file: Any = stack.enter_context(open(path, "rb"))
        else:
            require_binary(file := path, "read")
        with refusing_damage(path):
            if file is path or not file.seekable():
                file = io.BytesIO(file.read())
            if _head(file).startswith(GZIP):
                file = io.BytesIO(unpacked(file).read())
            return _read(file, encoding)


def is_model(path: str) -> bool:
    """Tell by its first bytes whether a path is some tool's model, whole or damaged."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        try:
            head = unpacked(file).read(64)
        except BadStream:
            return False
    if head.startswith(crfpp_model.MAGIC):  # as many a file of settings does
        return b"cost-factor:" in head
    is_ours = head.startswith(b"PK") and b"model.json" in head  # the first member of the ZIP
    is_theirs = any(head.startswith(reader.magic) for reader in READERS)
    return is_ours or is_theirs or crfpp_model.is_binary(head)


def _head(file: IO[bytes]) -> bytes:
    head = file.read(16)
    file.seek(0)
    return head


def _read(file: IO[bytes], encoding: str) -> Any:
    head = _head(file)
    for reader in READERS:
        if head.startswith(reader.magic):
            weights = reader.read(file, encoding)
            compiled = weights.schema.template
            template = None if compiled is None else template_of(compiled)
            kind = MEMM if reader.form is Form.STEP else CRF
            fit = Fit(LinearModel.from_weights(weights, reader.form))
            return with_fit(kind(template=template, **reader.options), fit)
    if crfpp_model.is_binary(head):
        raise ValueError(
            "it is a binary CRF++ model; train with crf_learn -t, and load the .txt file that "
            "it also writes"
        )
    return read_model(file)
