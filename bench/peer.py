"""python-crfsuite, set up to fit the same model as ``CRF(boundaries=False)``."""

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
