"""What the CRF, the MEMM and MaxEnt share: options, fitting and fitted attributes."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._archive import Arrays
from fastcrf._arrays import as_weights, generator
from fastcrf._checkpoint import Checkpoint
from fastcrf._estimator import ConvergenceWarning, Estimator
from fastcrf._features.encoding import numbered
from fastcrf._features.layout import Form
from fastcrf._features.schema import Schema
from fastcrf._features.training import Structure, TrainingSet
from fastcrf._limits import MAX_SAMPLE_WEIGHT, flag, non_negative, whole_number
from fastcrf._linear import format
from fastcrf._linear.explanation import Explanation, explain
from fastcrf._linear.held_out import Validation
from fastcrf._linear.model import LinearModel
from fastcrf._solvers.problem import Problem
from fastcrf._solvers.progress import Progress
from fastcrf._solvers.route import ROUGH, SCALING, solve
from fastcrf._threads import Team
from fastcrf._types import Floats

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ROUGH_PASSES = 10
_MAX_ITER = 2000
_REPORT = ("objective", "gap", "converged", "history")


@dataclass(frozen=True)
class Fit:
    """All that a fit leaves. It is set in one step, so an interrupted fit changes nothing."""

    model: LinearModel
    objective: float | None = None  # these defaults are for a model that another tool trained
    gap: float | None = None
    converged: bool = True
    history: list[dict[str, Any]] = field(default_factory=list)

    @functools.cached_property
    def attributes(self) -> list[Any]:
        return self.model.schema.names()

    @functools.cached_property
    def edge_attributes(self) -> list[Any]:
        names = self.model.schema.names()
        return [names[a] for a in self.model.layout.edges]

    @functools.cached_property
    def state_weights(self) -> csr_array[np.float64]:
        from scipy.sparse import csr_array

        attributes, labels, values = self.model.layout.state_weights(self.model.weights)
        shape = self.model.schema.size, len(self.model.classes)
        return csr_array((np.asarray(values, np.float64), (attributes, labels)), shape)


def sample_weights(value: ArrayLike | None) -> Floats | None:
    return None if value is None else as_weights(value, "sample_weight", MAX_SAMPLE_WEIGHT)


def held_out_pair(validation: Any) -> Any:
    if validation is not None and not (
        isinstance(validation, tuple | list) and len(validation) == 2
    ):
        raise ValueError("validation must be a pair (X, y)")
    return validation


@dataclass(eq=False, repr=False, kw_only=True)
class LogLinear(Estimator):
    algorithm: str = "lbfgs"
    c1: float = 0.0
    c2: float = 1.0
    all_states: bool = False
    min_count: int = 1
    max_iter: int | None = None
    tol: float = 1e-4
    warm_start: bool = False
    random_state: Any = 0
    verbose: bool = False
    n_jobs: int | None = None

    _form: ClassVar[Form]
    _algorithms: ClassVar[tuple[str, ...]] = ("lbfgs", *SCALING)

    def _train(
        self,
        read: Callable[[Structure, Team], tuple[Schema, list[Any], TrainingSet]],
        validation: Any,
        checkpoint: Any,
    ) -> None:
        c1, c2 = non_negative(self.c1, "c1"), non_negative(self.c2, "c2")
        tol, max_iter = non_negative(self.tol, "tol"), self._budget()
        structure = replace(self._structure(), non_negative=self.algorithm in SCALING)
        warm, rng = flag(self.warm_start, "warm_start"), generator(self.random_state)
        if self.algorithm == "sdca" and not c2:
            raise ValueError('algorithm="sdca" needs c2 > 0; use "auto" or "lbfgs"')
        if self.algorithm in SCALING and c1:
            raise ValueError(f'algorithm={self.algorithm!r} cannot take c1 > 0; use "lbfgs"')

        saver = None if checkpoint is None else Checkpoint(checkpoint, self)
        with Team(self.n_jobs) as team:
            schema, classes, data = read(structure, team)
            space = schema, classes, data.layout
            resumed = saver and saver.resume(schema.names(), classes, data.digest())
            last = resumed or (self._fitted if warm else None)
            start = last and last.model.transfer(*space)

            def keep(weights: Callable[[], Floats]) -> None:
                if saver:
                    saver.offer(lambda: Fit(LinearModel(*space, weights()), converged=False))

            try:
                validate = (
                    None if validation is None else self._validation(validation, *space, team)
                )
            except ValueError as error:
                raise ValueError(f"in validation, {error}") from None
            with Progress(max_iter, tol, bool(self.verbose), validate, keep) as progress:
                if resumed:
                    progress.must_beat(start)
                weights, point = solve(
                    Problem(data, c1, c2, team), self.algorithm, start, progress, rng
                )
        if not math.isfinite(point.value):
            raise ValueError(f'algorithm={self.algorithm!r} diverged; raise c2, or use "lbfgs"')
        model = LinearModel(*space, weights).compacted()
        self._fitted = Fit(model, point.value, point.gap, progress.converged, progress.history)
        if saver:
            saver.save(self._fitted)
        if not progress.converged and (self.max_iter or self.algorithm not in ROUGH):
            message = f"the fit had not converged after max_iter={max_iter} iterations"
            warnings.warn(f"{message}; raise max_iter, tol or c2", ConvergenceWarning, stacklevel=3)

    def top_features(self, label: Any, n: int = 10) -> list[tuple[Any, float]]:
        """List the attributes that speak most strongly for a label.

        Parameters
        ----------
        label
            One of `classes_`.
        n : int
            The most to list.

        Returns
        -------
        list of (attribute, weight)
            Those of positive weight, the largest first.
        """
        classes, n = self._model.classes, whole_number(n, "n", 0)
        if label not in classes:
            raise ValueError(f"{label!r:.40} is not among the labels, {classes!r:.200}")
        column = self.state_weights_[:, [classes.index(label)]].tocoo()
        best = np.argsort(-column.data, kind="stable")[: min(n, int((column.data > 0).sum()))]
        return [(self.attributes_[column.row[i]], float(column.data[i])) for i in best]

    def _explain(self, x: Any) -> list[Explanation]:
        (corpus,) = self._model.over_pieces(lambda corpus: corpus, numbered([x]), 1)
        return explain(self._model, corpus, self.attributes_, self.state_weights_)

    @property
    def attributes_(self) -> list[Any]:
        """The attributes' names, or a matrix's column numbers: the rows of `state_weights_`."""
        return self._fit.attributes

    @property
    def state_weights_(self) -> csr_array[np.float64]:
        """The weights that are not 0, as a sparse (attributes, labels) array."""
        return self._fit.state_weights

    @property
    def objective_(self) -> float | None:
        """The exact objective of the fitted weights; None for another tool's, or mid-fit."""
        return self._fit.objective

    @property
    def gap_(self) -> float | None:
        """A proven, often loose, bound on `objective_` minus its minimum, where there is one."""
        return self._fit.gap

    @property
    def _fit(self) -> Fit:
        fit: Fit = self._require_fit()
        return fit

    @property
    def _model(self) -> LinearModel:
        model: LinearModel = self._require_fit().model
        return model

    def _validation(self, pair: Any, schema: Schema, *rest: Any) -> Validation:
        return Validation(pair, schema, *rest)

    def _structure(self) -> Structure:
        all_states, min_count = (
            flag(self.all_states, "all_states"),
            whole_number(self.min_count, "min_count", 0),
        )
        return Structure(all_states, True, False, min_count, [], self._form)

    def _budget(self) -> int:
        if self.algorithm not in self._algorithms:
            raise ValueError(f"algorithm must be one of {self._algorithms}, not {self.algorithm!r}")
        if self.max_iter is None:
            return _ROUGH_PASSES if self.algorithm in ROUGH else _MAX_ITER
        return whole_number(self.max_iter, "max_iter", 1)

    def _dump(self) -> tuple[dict[str, Any], Arrays]:
        fit = self._fit
        document, arrays = format.dump(fit.model)
        report = {name: getattr(fit, name) for name in _REPORT}
        return {**document, "fit": report}, arrays

    def _restore(self, document: dict[str, Any], arrays: Arrays) -> None:
        self._fitted = Fit(
            format.restore(document, arrays, self._form), *map(document["fit"].__getitem__, _REPORT)
        )
