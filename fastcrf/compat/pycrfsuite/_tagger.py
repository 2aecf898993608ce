"""`Tagger`: inference with a CRFsuite model."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastcrf._features.corpus import Corpus
from fastcrf._features.labels import find_labels
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import to_text
from fastcrf._linear.crfsuite_file import HEADER, STATE, TRANSITION, Contents
from fastcrf._linear.model import LinearModel
from fastcrf._types import Floats
from fastcrf.compat.pycrfsuite._items import as_labels, encode

_FIELDS = (
    *("magic", "size", "type", "version", "num_features", "num_labels", "num_attrs"),
    *("off_features", "off_labels", "off_attrs", "off_labelrefs", "off_attrrefs"),
)


@dataclass
class ParsedDump:
    """What `Tagger.info` returns. Weights are rounded to six decimals, and numbers are strings."""

    header: dict[str, str]
    labels: dict[str, str]
    attributes: dict[str, str]
    transitions: dict[tuple[str, str], float]
    state_features: dict[tuple[str, str], float]


class Tagger:
    """Labels sequences with a model file. It has a current sequence, so threads cannot share it."""

    _header = b""
    _contents: Contents | None = None
    _model: LinearModel | None = None  # None too for a model of no data
    _corpus: Corpus | None = None
    _marginals: Floats | None = None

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
        return self._open(Path(os.fsdecode(name)).read_bytes(), os.fsdecode(name))

    def open_inmemory(self, value: bytes) -> contextlib.closing[Tagger]:
        """Open a model from the bytes of its file, which need not be kept.

        Parameters
        ----------
        value : bytes

        Returns
        -------
        context manager
        """
        return self._open(bytes(memoryview(value)), "the data")

    def _open(self, data: bytes, name: str) -> contextlib.closing[Tagger]:
        try:
            contents = Contents.from_bytes(data)
            model = contents.model() if contents.labels else None
        except ValueError as error:
            raise ValueError(f"{name} is not a usable model: {error}") from None
        self.close()
        self._header, self._contents, self._model = data[: HEADER.size], contents, model
        return contextlib.closing(self)

    def close(self) -> None:
        """Let go of the model."""
        self._contents = self._model = self._corpus = self._marginals = None

    def _opened(self, error: type[Exception] = ValueError) -> Contents:
        if self._contents is None:
            raise error("the tagger is not open; call open first")
        return self._contents

    def labels(self) -> list[str]:
        """List the labels.

        Returns
        -------
        list of str
            In the order of the file.
        """
        return list(map(to_text, self._opened().labels))

    def set(self, xseq: Any) -> None:
        """Make a sequence the current one.

        Parameters
        ----------
        xseq : list of items, or ItemSequence
        """
        self._opened()
        vocabulary = None if self._model is None else self._model.schema.vocabulary
        corpus = encode(xseq, Vocabulary() if vocabulary is None else vocabulary, False)
        if self._model is None and corpus.n_positions:
            raise ValueError("the model has no labels, as it was trained on no data")
        self._corpus, self._marginals = corpus if corpus.n_positions else None, None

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
        if xseq is not None:
            self.set(xseq)
        if self._model is None or self._corpus is None:
            self._opened()
            return []
        return self._model.labels(self._corpus)[0]

    def _numbers(self, model: LinearModel, labels: Any) -> Any:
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
        self._opened()
        if self._model is None or self._corpus is None:
            return 0.0
        if len(path := self._numbers(self._model, yseq)) != self._corpus.n_positions:
            raise ValueError(f"there are {self._corpus.n_positions} items but {len(path)} labels")
        return math.exp(self._model.chain(self._corpus, 1).log_probability(path)[0])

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
        self._opened()
        if self._model is None or self._corpus is None:
            return 0.0
        if not 0 <= pos < self._corpus.n_positions:
            raise ValueError(f"position {pos} is outside the {self._corpus.n_positions} items")
        if self._marginals is None:
            self._marginals = self._model.marginals(self._corpus)
        classes = self._model.classes
        column = classes.index(y) if y in classes else self._numbers(self._model, [y])[0]
        return float(self._marginals[pos, column])

    def info(self) -> ParsedDump:
        """Describe the model.

        Returns
        -------
        ParsedDump
            With `header`, `labels`, `attributes`, `transitions` and `state_features`.
        """
        contents = self._opened(RuntimeError)
        labels, attributes = self.labels(), list(map(to_text, contents.attributes))
        header = {
            name: f"0x{v:X}"
            if name.startswith("off_")
            else v.decode()
            if type(v) is bytes
            else str(v)
            for name, v in zip(_FIELDS, HEADER.unpack(self._header), strict=True)
        }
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
