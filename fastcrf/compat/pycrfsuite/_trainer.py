"""`Trainer`: collects labelled sequences, and writes a CRFsuite model."""

import copy
import itertools
import operator
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastcrf._core.files import require_writable
from fastcrf._core.limits import MAX_LABELS
from fastcrf._features.corpus import Corpus
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import Schema, to_bytes
from fastcrf._formats.crfsuite_model import Contents
from fastcrf.compat.pycrfsuite._items import as_labels, encode
from fastcrf.compat.pycrfsuite._logparser import TrainLogParser
from fastcrf.compat.pycrfsuite._parameters import ALIASES, PARAMETERS, convert
from fastcrf.compat.pycrfsuite._training import Labelled, Run


class CRFSuiteError(Exception):
    """python-crfsuite's error, for programs that catch it. fastcrf raises Python's own instead."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code


class BaseTrainer:
    """A trainer of CRFs, which passes its log to `message`.

    Parameters
    ----------
    algorithm : {"lbfgs", "l2sgd", "ap", "pa", "arow"}, optional
        "lbfgs", the default, takes the quickest way to the minimum that CRFsuite's L-BFGS seeks.
    params : dict, optional
        For `set_params`.
    verbose : bool
        Print the log.
    """

    verbose = False  # what is private has two underscores, as subclasses may use any other name

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        trainer = super().__new__(cls)  # a subclass may skip `__init__`
        trainer.__choose("lbfgs")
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

    def __choose(self, algorithm: str) -> None:
        self.__algorithm = algorithm
        self.__params = {name: default for name, (default, _) in PARAMETERS[algorithm].items()}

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
        self.__choose(name)

    def clear(self) -> None:
        """Forget the sequences."""
        self.__vocabulary = Vocabulary()
        self.__sequences: list[tuple[Corpus, list[str], int]] = []

    def append(self, xseq: Any, yseq: Any, group: int = 0) -> None:
        """Add a sequence, which is read at once.

        Parameters
        ----------
        xseq : list of items, or ItemSequence
        yseq : list of str
        group : int
            A number by which `train` can hold it out.
        """
        labels = as_labels(yseq)
        corpus = encode(xseq, self.__vocabulary, True)
        if len(labels) != corpus.n_positions:
            raise ValueError(f"there are {corpus.n_positions} items but {len(labels)} labels")
        if labels:
            self.__sequences.append((corpus, labels, operator.index(group)))

    def __join(self, codes: dict[str, int], holdout: int, held: bool) -> Labelled | None:
        chosen = [own for own in self.__sequences if (0 <= holdout == own[2]) == held]
        if not chosen:
            return None
        labels = itertools.chain.from_iterable(labels for _, labels, _ in chosen)
        gold = np.fromiter(map(codes.__getitem__, labels), np.int32)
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
        if os.path.exists(path := os.fsdecode(model)):
            open(path, "ab").close()
        elif path:
            require_writable(path)
        labels = itertools.chain.from_iterable(labels for _, labels, _ in self.__sequences)
        if len(classes := list(dict.fromkeys(labels))) > MAX_LABELS:
            raise ValueError(f"there are more than {MAX_LABELS:,} distinct labels")
        self._begin_log()
        codes = {label: code for code, label in enumerate(classes)}
        held_out = self.__join(codes, holdout, True)
        choice = self.__algorithm, self.__params.copy()
        run = Run(*choice, Schema(self.__vocabulary), classes, held_out, self.message)
        if holdout >= 0:
            run.say(f"Holdout group: {holdout + 1}", "")
        fitted = run.train(self.__join(codes, holdout, False))
        if path:
            run.say("Storing the model")
            started = time.perf_counter()
            if fitted:
                contents = Contents.of(fitted.to_weights().sorted())
            else:
                contents = Contents(list(map(to_bytes, classes)))
            Path(path).write_bytes(contents.to_bytes())  # in place, as the caller may hold it open
            run.say(f"Number of active features: {len(contents.features)}")
            run.say(f"Seconds required: {time.perf_counter() - started:.3f}", "")

    def _begin_log(self) -> None:
        pass

    def message(self, message: str) -> None:
        """Take a fragment of the log. An exception raised here ends the training.

        Parameters
        ----------
        message : str
        """
        if self.verbose:
            print(message, end="")

    def __entry(self, name: str) -> tuple[Any, str]:
        if name not in self.__params:
            raise ValueError(
                f"{self.__algorithm} has no parameter {name!r}; it has {self.params()}"
            )
        return PARAMETERS[self.__algorithm][name]

    def params(self) -> list[str]:
        """List the names of the algorithm's parameters."""
        return list(self.__params)

    def get_params(self) -> dict[str, Any]:
        """Get the value of every parameter, by name."""
        return self.__params.copy()

    def set_params(self, params: Mapping[str, Any]) -> None:
        """Set the parameters in a dict."""
        for name, value in params.items():
            self.set(name, value)

    def get(self, name: str) -> Any:
        """Get the value of one parameter."""
        self.__entry(name)
        return self.__params[name]

    def set(self, name: str, value: Any) -> None:
        """Set one parameter."""
        self.__params[name] = convert(name, value, self.__entry(name)[0])

    def help(self, name: str) -> str:
        """Say what a parameter does."""
        return self.__entry(name)[1]


class Trainer(BaseTrainer):
    """A `BaseTrainer` that parses its log and, if verbose, calls a hook at each event.

    Each hook, such as `on_iteration`, takes the text of its event, and prints it.

    Attributes
    ----------
    logparser : TrainLogParser or None
        The results of the last `train`.
    """

    logparser: Any = None

    def _begin_log(self) -> None:
        self.logparser = TrainLogParser()

    def message(self, message: str) -> None:
        parser = self.logparser
        if (event := parser.feed(message)) and self.verbose:
            more = {
                "featgen_progress": [parser.featgen_percent],
                "iteration": [parser.last_iteration],
            }
            getattr(self, f"on_{event}")(parser.last_log, *more.get(event, ()))

    def __show(self, log: str) -> None:
        print(log, end="")

    on_start = on_featgen_end = on_prepared = on_prepare_error = __show
    on_optimization_end = on_end = __show

    def on_featgen_progress(self, log: str, percent: int) -> None:
        """Take the text of a step in choosing features, and how far that has come."""
        self.__show(log)

    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        """Take the text of an iteration, and its figures."""
        self.__show(log)
