"""Open a saved model, whichever tool wrote it."""

import os
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from fastcrf._base.archive import refusing_damage
from fastcrf._base.estimator import read_model, with_fit
from fastcrf._features.templates.template import Template
from fastcrf._features.weights import Weights
from fastcrf._formats import crfpp_model, crfsuite_model
from fastcrf._linear.crf import CRF
from fastcrf._linear.fitted import Fit
from fastcrf._linear.layout import Form
from fastcrf._linear.model import LinearModel


class Reader(NamedTuple):
    """Opens another tool's models."""

    magic: bytes | tuple[bytes, ...]  # how its files begin, in at most 16 bytes
    read: Callable[[BinaryIO, str], Weights]  # of the open file, and the `encoding`
    options: dict[str, Any]  # with which `CRF` would train such a model


READERS = [
    Reader(crfsuite_model.MAGIC, crfsuite_model.read, {"boundaries": False}),
    Reader(crfpp_model.MAGIC, crfpp_model.read, {"boundaries": False, "all_states": True}),
]


def load(path: str | os.PathLike[str], *, encoding: str = "utf-8") -> Any:
    """Open a model from `save`, from CRFsuite, or in CRF++'s text form. No code in it is run.

    Parameters
    ----------
    path : str or path-like
        The file.
    encoding : str
        That of a CRF++ text model.

    Returns
    -------
    estimator
        A fitted model of the class that was saved; a `CRF` if another tool wrote it.

    Raises
    ------
    ValueError
        If the file is damaged, or is not a model.
    """
    with open(path, "rb") as file, refusing_damage(path):
        head = file.peek(16)
        for reader in READERS:
            if head.startswith(reader.magic):
                weights = reader.read(file, encoding)
                compiled = weights.schema.template
                template = None if compiled is None else Template(compiled.text)
                crf = CRF(template=template, **reader.options)
                return with_fit(crf, Fit(LinearModel.from_weights(weights, Form.SEQUENCE)))
        return read_model(file)
