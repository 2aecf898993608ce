"""`Tagger`: inference with a CRFsuite model."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._features.corpus import Corpus
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import to_text
from fastcrf._formats.crfsuite_model import HEADER, STATE, TRANSITION, Contents
from fastcrf._labels.values import find_labels
from fastcrf._linear.layout import Form
from fastcrf._linear.model import LinearModel
from fastcrf.compat.pycrfsuite._items import as_labels, encode

_FIELDS = (
    *("magic", "size", "type", "version", "num_features", "num_labels", "num_attrs"),
    *("off_features", "off_labels", "off_attrs", "off_labelrefs", "off_attrrefs"),
)


def _header_text(name: str, value: bytes | int) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return f"0x{value:X}" if name.startswith("off_") else str(value)


def _read_file(name: str) -> memoryview:
    """Read a file into NumPy's memory, whose huge pages fill several times as fast as bytes."""
    with open(name, "rb") as file:
        return np.fromfile(file, np.uint8).data if file.seekable() else memoryview(file.read())


@dataclass
class ParsedDump:
    """The result of `Tagger.info`. Weights are rounded to six decimals, and numbers are strings."""

    header: dict[str, str]
    labels: dict[str, str]
    attributes: dict[str, str]
    transitions: dict[tuple[str, str], float]
    state_features: dict[tuple[str, str], float]


class Tagger:
    """A tagger that uses a model file. Threads that share one may only call ``tag(xseq)``."""

    __header = b""
    __contents: Contents | None = None
    _linear_model: LinearModel | None = None  # None too for a model of no data
    __corpus: Corpus | None = None
    __marginals: Floats | None = None

    def open(self, name: str | bytes | os.PathLike[str]) -> contextlib.closing[Tagger]:
        """Open a model file.

        Parameters
        ----------
        name : path

        Returns
        -------
        context manager
            It gives this tagger, and closes it at the end.
        """
        return self.__open(_read_file(os.fsdecode(name)), os.fsdecode(name))

    def open_inmemory(self, value: bytes) -> contextlib.closing[Tagger]:
        """Open a model from the bytes of its file, which need not be kept.

        Parameters
        ----------
        value : bytes

        Returns
        -------
        context manager
        """
        return self.__open(memoryview(bytes(memoryview(value))), "the data")

    def __open(self, data: memoryview, name: str) -> contextlib.closing[Tagger]:
        try:
            contents = Contents.from_bytes(data)
            model = None
            if contents.labels:
                model = LinearModel.from_weights(contents.weights(), Form.SEQUENCE)
        except ValueError as error:
            raise ValueError(f"{name} is not a usable model: {error}") from None
        self.close()
        self.__header = bytes(data[: HEADER.size])
        self.__contents, self._linear_model = contents, model
        return contextlib.closing(self)

    def close(self) -> None:
        """Let go of the model."""
        self.__contents = self._linear_model = self.__corpus = self.__marginals = None

    def __opened(self, error: type[Exception] = ValueError) -> Contents:
        if self.__contents is None:
            raise error("the tagger is closed, or was never opened")
        return self.__contents

    def labels(self) -> list[str]:
        """List the labels.

        Returns
        -------
        list of str
            In the order of the file.
        """
        return list(map(to_text, self.__opened().labels))

    def set(self, xseq: Any) -> None:
        """Make a sequence the current one.

        Parameters
        ----------
        xseq : list of items, or ItemSequence
        """
        self._set_sequence(xseq)

    def _set_sequence(self, xseq: Any) -> Corpus | None:
        self.__opened()
        vocabulary = None if self._linear_model is None else self._linear_model.schema.vocabulary
        corpus = encode(xseq, Vocabulary() if vocabulary is None else vocabulary, False)
        if self._linear_model is None and corpus.n_positions:
            raise ValueError("the model has no labels, as it was trained on no data")
        current = corpus if corpus.n_positions else None
        self.__corpus, self.__marginals = current, None
        return current

    def tag(self, xseq: Any = None) -> list[str]:
        """Find the most probable labels.

        Parameters
        ----------
        xseq : list of items, or ItemSequence, optional
            It becomes the current sequence, which is the default.

        Returns
        -------
        list of str
        """
        corpus = self.__corpus if xseq is None else self._set_sequence(xseq)
        if self._linear_model is None or corpus is None:
            self.__opened()
            return []
        return self._linear_model.labels(corpus)[0]

    def __numbers(self, model: LinearModel, labels: Any) -> Any:
        numbers = find_labels(labels := as_labels(labels), model.classes)
        if numbers.min(initial=0) < 0:
            raise RuntimeError(f"the model has no label {labels[numbers.argmin()]!r}")
        return numbers

    def probability(self, yseq: Any) -> float:
        """Compute the probability of a labelling of the current sequence.

        Parameters
        ----------
        yseq : list of str

        Returns
        -------
        float
            0 if the sequence is empty.
        """
        self.__opened()
        if self._linear_model is None or self.__corpus is None:
            return 0.0
        if len(path := self.__numbers(self._linear_model, yseq)) != self.__corpus.n_positions:
            raise ValueError(f"there are {self.__corpus.n_positions} items but {len(path)} labels")
        return math.exp(self._linear_model.chain(self.__corpus, 1).log_probability(path)[0])

    def marginal(self, y: str, pos: int) -> float:
        """Compute the probability of a label at one position of the current sequence.

        Parameters
        ----------
        y : str
        pos : int

        Returns
        -------
        float
            0 if the sequence is empty.
        """
        self.__opened()
        if self._linear_model is None or self.__corpus is None:
            return 0.0
        if not 0 <= pos < self.__corpus.n_positions:
            raise ValueError(f"position {pos} is outside the {self.__corpus.n_positions} items")
        if self.__marginals is None:
            self.__marginals = self._linear_model.marginals(self.__corpus)
        classes = self._linear_model.classes
        column = classes.index(y) if y in classes else self.__numbers(self._linear_model, [y])[0]
        return float(self.__marginals[int(pos), column])

    def info(self) -> ParsedDump:
        """Describe the model.

        Returns
        -------
        ParsedDump
            With `header`, `labels`, `attributes`, `transitions` and `state_features`.
        """
        contents = self.__opened(RuntimeError)
        labels, attributes = self.labels(), contents.attributes.to_strings()
        values = zip(_FIELDS, HEADER.unpack(self.__header), strict=True)
        header = {name: _header_text(name, value) for name, value in values}
        weights: dict[int, dict[tuple[str, str], float]] = {TRANSITION: {}, STATE: {}}
        for kind, source, label, weight in contents.features.tolist():
            name = (attributes if kind == STATE else labels)[source]
            weights[kind][name, labels[label]] = round(weight, 6)
        numbers = ({name: str(i) for i, name in enumerate(names)} for names in (labels, attributes))
        return ParsedDump(header, next(numbers), next(numbers), weights[TRANSITION], weights[STATE])

    def dump(self, filename: str | os.PathLike[str] | None = None) -> None:
        """Write the model as text.

        Parameters
        ----------
        filename : path, optional
            By default, standard output.
        """
        info = self.info()
        sections = {
            "FILEHEADER": [f"{name}: {value}" for name, value in info.header.items()],
            "LABELS": [f"{i:>5}: {name}" for name, i in info.labels.items()],
            "ATTRIBUTES": [f"{i:>5}: {name}" for name, i in info.attributes.items()],
            "TRANSITIONS": [f"(1) {a} --> {b}: {w:f}" for (a, b), w in info.transitions.items()],
            "STATE_FEATURES": [
                f"(0) {a} --> {b}: {w:f}" for (a, b), w in info.state_features.items()
            ],
        }
        text = "".join(
            f"{title} = {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n\n"
            for title, lines in sections.items()
        )
        if filename is None:
            sys.stdout.write(text)
        else:
            Path(os.fsdecode(filename)).write_text(text, "utf-8", "surrogateescape")
