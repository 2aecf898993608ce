"""python-crfsuite and Wapiti, set up to fit the same model as ``CRF(boundaries=False)``."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pycrfsuite


class CRFsuite:
    """Trains on construction, with L-BFGS and its default stopping rule."""

    def __init__(
        self, X: Iterable[Any], y: Iterable[Any], c1: float = 0, c2: float = 1, **more: Any
    ) -> None:
        # The default minfreq drops any pair whose values sum to less than 0.
        params = {
            "c1": c1,
            "c2": c2,
            "feature.possible_transitions": True,
            "feature.minfreq": -1e30,
        }
        trainer = pycrfsuite.Trainer(params=params | more, verbose=False)
        for items, labels in zip(X, y, strict=True):
            trainer.append(items, labels)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model")
            trainer.train(str(path))
            self._model = path.read_bytes()  # the tagger does not hold it
        self.iterations = trainer.logparser.iterations
        self.n_weights = trainer.logparser.featgen_num_features
        self.objective = self.iterations[-1]["loss"]
        self.tagger = pycrfsuite.Tagger()
        self.tagger.open_inmemory(self._model)

    def predict(self, X: Iterable[Any]) -> list[list[str]]:
        return [self.tagger.tag(items) for items in X]


class Wapiti:
    """Trains on construction, on one thread, with GROBID's stopping rule. X holds columns."""

    def __init__(
        self, X: Iterable[Any], y: Iterable[Any], template: str, c1: float, c2: float, limit: int
    ) -> None:
        import wapiti  # not at the top, as the tests use this module without it

        model = wapiti.Model(
            template, nthread=1, rho1=c1, rho2=2 * c2, maxiter=limit, stopeps=1e-5, stopwin=20
        )
        for rows, labels in zip(X, y, strict=True):
            lines = (" ".join([*row, label]) for row, label in zip(rows, labels, strict=True))
            model.add_training_sequence("\n".join(lines))
        with tempfile.TemporaryFile("w+") as log:  # it reports only on the C library's stderr
            stderr = os.dup(2)
            os.dup2(log.fileno(), 2)
            try:
                model.train()
            finally:
                os.dup2(stderr, 2)
                os.close(stderr)
            log.seek(0)
            found = re.findall(r"obj=(\S+) .*time=\S+s/(\S+)s", log.read())
        ends = [0, *(float(total) for _, total in found)]
        self.iterations = [{"time": end - start} for start, end in itertools.pairwise(ends)]
        self.objective = float(found[-1][0])
