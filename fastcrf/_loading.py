"""Open a saved model, whichever tool wrote it."""

from __future__ import annotations

import os
from typing import Any, BinaryIO

from fastcrf import _archive
from fastcrf._estimator import Estimator
from fastcrf._files import crfpp
from fastcrf._linear import crfsuite_file
from fastcrf._linear.crf import CRF
from fastcrf._linear.estimator import Fit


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
    with open(path, "rb") as file, _archive.refusing_damage(path):
        head = file.peek(16)
        if head.startswith(crfsuite_file.MAGIC):
            return CRF(boundaries=False)._twin(
                Fit(crfsuite_file.Contents.from_bytes(file.read()).model())
            )
        return crfpp.read(file, encoding) if head.startswith(crfpp.MAGIC) else _read(file)


def _read(file: BinaryIO) -> Estimator:
    document, arrays = _archive.read(file)
    options = {name: _archive.from_json(value) for name, value in document["options"].items()}
    if (kind := document["kind"]) not in Estimator._kinds:
        raise ValueError(f"its kind is {kind!r}; define that class first, or upgrade")
    estimator = Estimator._kinds[kind](**options)
    estimator._restore(document, arrays)
    estimator._reading = document.get("reading")
    return estimator
