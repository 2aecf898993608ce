"""`Trainer`: collects labelled sequences, and writes a CRFsuite model."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastcrf import _archive
from fastcrf._features.corpus import Corpus
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import Schema, to_bytes
from fastcrf._limits import MAX_LABELS
from fastcrf._linear.crfsuite_file import Contents
from fastcrf.compat.pycrfsuite._items import as_labels, encode
from fastcrf.compat.pycrfsuite._logparser import TrainLogParser
from fastcrf.compat.pycrfsuite._parameters import ALIASES, PARAMETERS, convert
from fastcrf.compat.pycrfsuite._training import Labelled, Run


class CRFSuiteError(Exception):
    """For programs that catch it. fastcrf raises Python's own errors instead."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code


class BaseTrainer:
    """Trains a CRF, and passes its log to `message`.

    Parameters
    ----------
    algorithm : {"lbfgs", "l2sgd", "ap", "pa", "arow"}, optional
        By default, the quickest way to the minimum that "lbfgs" seeks, with its parameters.
    params : dict, optional
        For `set_params`.
    verbose : bool
        Print the log.
    """

    verbose = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        trainer = super().__new__(cls)  # a subclass may skip `__init__`
        trainer._choose("lbfgs", False)
        BaseTrainer.clear(trainer)
        return trainer

    def __init__(
        self,
        algorithm: str | None = None,
        params: Mapping[str, Any] | None = None,
        verbose: bool = True,
    ) -> None:
        if algorithm is not None:
            self.select(algorithm)
        self.set_params(params or {})
        self.verbose = verbose

    def _choose(self, algorithm: str, is_named: bool) -> None:
        self._algorithm, self._is_named = algorithm, is_named
        self._params = {name: default for name, (default, _) in PARAMETERS[algorithm].items()}

    def select(self, algorithm: str, type: str = "crf1d") -> None:
        """Choose the algorithm, and reset every parameter.

        Parameters
        ----------
        algorithm : str
        type : {"crf1d"}
        """
        name = ALIASES.get(algorithm.lower(), algorithm.lower())
        if name not in PARAMETERS or type != "crf1d":
            raise ValueError(
                f"there is no {type} algorithm {algorithm!r}; use one of {[*PARAMETERS]}"
            )
        self._choose(name, True)

    def clear(self) -> None:
        """Forget the sequences."""
        self._vocabulary = Vocabulary()
        self._labels: dict[str, int] = {}
        self._sequences: list[tuple[Corpus, list[int], int]] = []

    def append(self, xseq: Any, yseq: Any, group: int = 0) -> None:
        """Add a sequence, which is read at once.

        Parameters
        ----------
        xseq : list of items, or ItemSequence
        yseq : list of str
        group : int
            A number by which `train` can hold it out.
        """
        labels, corpus, known = as_labels(yseq), encode(xseq, self._vocabulary, True), self._labels
        if len(labels) != corpus.n_positions:
            raise ValueError(f"there are {corpus.n_positions} items but {len(labels)} labels")
        if labels:
            self._sequences.append(
                (corpus, [known.setdefault(y, len(known)) for y in labels], group)
            )

    def _join(self, holdout: int, held: bool) -> Labelled | None:
        chosen = [own for own in self._sequences if (0 <= holdout == own[2]) == held]
        if not chosen:
            return None
        gold = np.array([code for _, codes, _ in chosen for code in codes], np.int32)
        return copy.copy(Corpus.join([corpus for corpus, _, _ in chosen])), gold

    def train(self, model: str | bytes | os.PathLike[str], holdout: int = -1) -> None:
        """Train, and write the model.

        Parameters
        ----------
        model : path
            Where to; "" writes nothing.
        holdout : int
            A group to leave out, and to score at each iteration.
        """
        if path := os.fsdecode(model):
            _archive.require_writable(path)
        if len(self._labels) > MAX_LABELS:
            raise ValueError(f"there are more than {MAX_LABELS:,} distinct labels")
        self._begin()
        classes, held_out = list(self._labels), self._join(holdout, True)
        choice = self._algorithm, self._is_named, self._params.copy()
        run = Run(*choice, Schema(self._vocabulary), classes, held_out, self.message)
        if holdout >= 0:
            run.say(f"Holdout group: {holdout + 1}", "")
        fitted = run.train(self._join(holdout, False))
        if path:
            run.say("Storing the model")
            started = time.perf_counter()
            contents = Contents.of(fitted) if fitted else Contents(list(map(to_bytes, classes)))
            with _archive.replacing(path) as file:
                file.write(contents.to_bytes())
            run.say(f"Number of active features: {len(contents.features)}")
            run.say(f"Seconds required: {time.perf_counter() - started:.3f}", "")

    def _begin(self) -> None:
        pass

    def message(self, message: str) -> None:
        """Take a fragment of the log. An exception raised here ends the training.

        Parameters
        ----------
        message : str
        """
        if self.verbose:
            print(message, end="")

    def _entry(self, name: str) -> tuple[Any, str]:
        if name not in self._params:
            raise ValueError(f"{self._algorithm} has no parameter {name!r}; it has {self.params()}")
        return PARAMETERS[self._algorithm][name]

    def params(self) -> list[str]:
        """List the names of the algorithm's parameters."""
        return list(self._params)

    def get_params(self) -> dict[str, Any]:
        """Get the value of every parameter, by name."""
        return self._params.copy()

    def set_params(self, params: Mapping[str, Any]) -> None:
        """Set the parameters in a dict."""
        for name, value in params.items():
            self.set(name, value)

    def get(self, name: str) -> Any:
        """Get the value of one parameter."""
        self._entry(name)
        return self._params[name]

    def set(self, name: str, value: Any) -> None:
        """Set one parameter."""
        self._params[name] = convert(name, value, self._entry(name)[0])

    def help(self, name: str) -> str:
        """Say what a parameter does."""
        return self._entry(name)[1]


class Trainer(BaseTrainer):
    """A `BaseTrainer` that parses its log and, if verbose, calls a hook at each event.

    Each hook, such as `on_iteration`, takes the text of its event, and prints it.

    Attributes
    ----------
    logparser : TrainLogParser or None
        The results of the last `train`.
    """

    logparser: Any = None

    def _begin(self) -> None:
        self.logparser = TrainLogParser()

    def message(self, message: str) -> None:
        parser = self.logparser
        if (event := parser.feed(message)) and self.verbose:
            more = {
                "featgen_progress": [parser.featgen_percent],
                "iteration": [parser.last_iteration],
            }
            getattr(self, f"on_{event}")(parser.last_log, *more.get(event, ()))

    def _show(self, log: str) -> None:
        print(log, end="")

    on_start = on_featgen_end = on_prepared = on_prepare_error = _show
    on_optimization_end = on_end = _show

    def on_featgen_progress(self, log: str, percent: int) -> None:
        """Take the text of a step in choosing features, and how far that has come."""
        self._show(log)

    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        """Take the text of an iteration, and its figures."""
        self._show(log)
