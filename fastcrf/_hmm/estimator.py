"""`HMM`: the options and the fitting of every hidden Markov estimator, whatever it emits."""

from __future__ import annotations

import functools
import math
import numbers
import os
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._archive import Arrays
from fastcrf._arrays import as_floats
from fastcrf._checkpoint import Checkpoint
from fastcrf._estimator import ConvergenceWarning
from fastcrf._hmm import fitted
from fastcrf._hmm.baum_welch import BaumWelch
from fastcrf._hmm.custom import Custom, CustomLearner, parameter_names
from fastcrf._hmm.family import Dirichlet, Family, Learner, Observed, Params
from fastcrf._hmm.fitted import Fit, Parameter, zeros_of
from fastcrf._hmm.inference import Inference
from fastcrf._hmm.model import CHAIN_NAMES, HiddenChain, check_parameter
from fastcrf._hmm.restarts import Restarts
from fastcrf._hmm.sequences import Sequences
from fastcrf._hmm.source import Local, Source
from fastcrf._hmm.states import Labelling
from fastcrf._limits import MAX_LABELS, flag, require_memory, whole_number
from fastcrf._solvers.progress import Progress

_TOL_PER_POSITION = 1e-7


@dataclass(eq=False, repr=False)
class HMM(Inference):
    """The base of the hidden Markov models. Subclass it to add an emission family.

    A subclass defines two methods, and a third if it is to `sample`. In them X is a float array
    of shape (positions, columns), from which rows with a missing value have been left out.

    ``log_density(self, X, a, b, ...)``
        The (positions, states) log densities. Its further arguments name the family's
        parameters, which become keys of `init` and attributes ``a_``, ``b_``.
    ``estimate(self, X, posteriors)``
        A dict of the parameters that maximise Σ posteriors · log_density.
    ``draw(self, states, rng, a, b, ...)``
        An observation for each entry of `states`.

    Parameters
    ----------
    n_components : int, optional
        The number of states. It may be left out if `y` or `init` tells it.
    startprob_prior, transmat_prior : float or array_like
        Dirichlet concentrations: each count gains its concentration less 1.
    init : dict, optional
        Starting values by name, such as ``{"transmat": A}``. The rest are drawn at each restart.
        Zeros in "startprob" and "transmat" stay zero.
    fixed : tuple of str
        Names in `init` that `fit` leaves as they are.
    n_init : int
        Restarts, of which the best is kept.
    max_iter : int
        The most EM updates in one restart, with a warning if they run out.
    tol : float, optional
        Stop when an update gains less than this in log-likelihood, priors included. By default,
        1e-7 for each position.
    warm_start : bool
        Start from the current parameters, not from `init`. A probability that the last fit drove
        to 0 may rise again.
    random_state : int, numpy.random.Generator or None
        Draws the starts. One seed and thread count give identical parameters.
    verbose : bool
        Show a progress bar on standard error.
    n_jobs : int, optional
        Threads; by default, the CPUs that the process may use, capped by ``OMP_NUM_THREADS``.
    """

    n_components: int | None = None
    _: KW_ONLY
    startprob_prior: ArrayLike = 1.0
    transmat_prior: ArrayLike = 1.0
    init: Mapping[str, ArrayLike] | None = None
    fixed: Collection[str] = ()
    n_init: int = 1
    max_iter: int = 1000
    tol: float | None = None
    warm_start: bool = False
    random_state: Any = 0
    verbose: bool = False
    n_jobs: int | None = None

    _emission_names: ClassVar[tuple[str, ...]] = ()
    _family_type: ClassVar[type[Family]] = Custom
    _needs_y = False

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if cls._family_type is not Custom:
            if hooks := vars(cls).keys() & {"log_density", "estimate", "draw"}:
                raise TypeError(f"only a direct subclass of HMM may define {min(hooks)}")
        elif hasattr(cls, "log_density"):
            kind, cls._emission_names = f"HMM:{cls.__name__}", parameter_names(cls.log_density)
            for name in cls._emission_names:
                setattr(cls, f"{name}_", Parameter("A parameter of the emissions.", name))
        super().__init_subclass__(kind)

    @classmethod
    def from_params(cls, *, startprob: ArrayLike, transmat: ArrayLike, **more: Any) -> Self:
        """Make a model that is usable at once. Its parameters also become its `init`.

        Parameters
        ----------
        startprob, transmat : array_like
            Of shapes (states,) and (states, states).
        **more
            Each emission parameter, named as its attribute is but for the last underscore, and
            any of the constructor's options.

        Returns
        -------
        HMM
        """
        names = cls._emission_names
        if lacking := [name for name in names if name not in more]:
            raise ValueError(f"{cls.__name__}.from_params needs {' and '.join(lacking)} too")
        init = {"startprob": startprob, "transmat": transmat} | {n: more.pop(n) for n in names}
        hmm = cls(init=init, **more)
        given = hmm._given()
        hmm.n_components = k = len(hmm._classes([], given, None))
        family = hmm._family(None, given)
        params = {name: check_parameter(family, name, given[name], k) for name in given}
        hmm.init = {name: value.copy() for name, value in params.items()}
        model = HiddenChain(family, list(range(k)), params)
        hmm._fitted = Fit(model, zeros_of(model, params), sorted(hmm._fixed()), False, [])
        return hmm

    def fit(
        self,
        X: Any,
        y: Any = None,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        validation: tuple[Any, Any] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Learn the parameters by Baum-Welch, which is counting where the states are given.

        Parameters
        ----------
        X : sequence, or list of sequences
            An array, Series, data frame, str or flat list is one sequence; a list of lists or
            arrays is several. NaN, None and ``pd.NA`` are missing, and are marginalised out.
        y : optional
            In the form of X, the state at each position: a label, a set of them, or None.
        lengths : array_like of int, optional
            Cuts one sequence into several.
        sample_weight : array_like, optional
            How many times each sequence counts. One of weight 0 is left out altogether.
        validation : (X, y), optional
            Held-out data, whose y may be None. Training stops when its likelihood no longer
            rises, and keeps the best parameters.
        checkpoint : path, optional
            Progress is saved there, as a model file. If it exists, the fit goes on from it.

        Returns
        -------
        self
        """
        sequences = Sequences.read(X, lengths, self._nests)
        labelling = None if y is None else Labelling(y, sequences, "y")
        self._train(Local(sequences, self._read, labelling, sample_weight), validation, checkpoint)
        return self

    def _train(self, source: Source, validation: Any, checkpoint: Any) -> None:
        max_iter = whole_number(self.max_iter, "max_iter", 1)
        n_init = whole_number(self.n_init, "n_init", 1)
        warm = self._fitted.model if flag(self.warm_start, "warm_start") and self._fitted else None
        given, saver = self._given(), None if checkpoint is None else Checkpoint(checkpoint, self)
        classes = self._classes(source.labels, given, warm)
        observed = source.observed(classes)
        k, fixed = len(classes), self._fixed()
        family = self._family(observed.data, given)
        if warm is not None:
            family, last = self._resume(warm, family, observed.data)
            given = self._fit.revived(last, fixed)
        if lacking := fixed - given.keys():
            raise ValueError(f"fixed names {min(lacking)!r}, so init must give its value")
        given = {name: check_parameter(family, name, value, k) for name, value in given.items()}
        observed = source.adapt(family, observed)
        learner = self._learner(family, observed, k)
        priors = {
            "startprob": Dirichlet(self.startprob_prior, "startprob_prior", (k,)),
            "transmat": Dirichlet(self.transmat_prior, "transmat_prior", (k, k)),
        }
        names = CHAIN_NAMES + self._emission_names
        free, drawn = ([n for n in names if n not in out] for out in (fixed, given))
        model = HiddenChain(family, classes, given)
        validate = None if validation is None else self._validator(validation, model)
        progress = functools.partial(
            Progress, max_iter, self._tolerance(observed), bool(self.verbose), validate
        )
        zeros = zeros_of(model, given) if warm is None else self._fit.zeros

        def fit_of(params: Params, converged: bool = False, history: Any = ()) -> Fit:
            return Fit(
                HiddenChain(family, classes, params), zeros, sorted(fixed), converged, list(history)
            )

        with source.passes(model, observed, self.n_jobs) as passes:
            restarts = Restarts(saver, lambda: (classes, passes.digest()), fit_of)
            em = BaumWelch(passes, classes, learner, priors, free)
            run = em.best_of(n_init, given, drawn, self.random_state, progress, restarts)
        self._fitted, complaints = (
            fit_of(run.params, run.converged, run.history),
            em.complaints(run),
        )
        restarts.conclude(self._fitted)
        if not run.converged:
            cause = f"the fit had not converged after max_iter={max_iter} iterations"
            complaints.append(f"{cause}; raise max_iter or tol")
        for complaint in complaints:
            warnings.warn(complaint, ConvergenceWarning, stacklevel=3)

    # What the built-in families override.

    def _family(self, data: Any, given: Params) -> Family:
        """The emissions that suit this data or, without any, these parameters."""
        if not (hasattr(self, "log_density") and hasattr(self, "estimate")):
            raise TypeError(f"{type(self).__name__} must define log_density and estimate")
        d, columns = (0, None) if data is None else (data.values.shape[1], data.columns)
        return Custom(d, columns, self._twin(None))

    def _learner(self, family: Any, observed: Observed, k: int) -> Learner:
        return CustomLearner(family, observed.data)

    def _resume(self, last: HiddenChain, family: Any, data: Any) -> tuple[Family, Params]:
        """The family and parameters with which a warm start goes on."""
        columns = getattr(last.family, "columns", None)
        return replace(family, columns=columns or family.columns), last.params

    # The options.

    def _require_names(self, names: Collection[Any], option: str) -> None:
        known = CHAIN_NAMES + self._emission_names
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"{option} names {unknown[0]!r}; the parameters are {known}")

    def _given(self) -> Params:
        init = {} if self.init is None else self.init
        if not isinstance(init, Mapping):
            raise ValueError(f"init must be a dict of starting values, not {init!r:.60}")
        self._require_names(init, "init")
        return {name: as_floats(value, name) for name, value in init.items()}

    def _fixed(self) -> set[str]:
        names = [self.fixed] if isinstance(self.fixed, str) else self.fixed
        if not isinstance(names, Collection):
            raise ValueError(f"fixed must be a tuple of parameter names, not {names!r:.60}")
        self._require_names(names, "fixed")
        return set(names)

    def _tolerance(self, observed: Observed) -> float:
        if self.tol is None:
            weights = 1 if observed.weights is None else observed.weights
            return _TOL_PER_POSITION * float((np.diff(observed.offsets) * weights).sum())
        if not isinstance(self.tol, numbers.Real) or math.isnan(self.tol):
            raise ValueError(f"tol must be a number or None, not {self.tol!r}")
        return float(self.tol)

    def _classes(self, labels: list[Any], given: Params, warm: HiddenChain | None) -> list[Any]:
        sizes = [len(given[n]) for n in given if n != "covars" and given[n].ndim]
        if self.n_components is not None:
            sizes = [whole_number(self.n_components, "n_components", 1)]
        if warm is not None:
            if sizes and sizes[0] != warm.k:
                raise ValueError(f"warm_start cannot go from {warm.k} states to {sizes[0]}")
            return warm.classes
        if not sizes and not labels:
            raise ValueError("pass n_components, the number of states; no y or init tells it")
        if not 1 <= (k := sizes[0] if sizes else len(labels)) <= MAX_LABELS:
            raise ValueError(f"n_components, the number of states, must be 1 to {MAX_LABELS:,}")
        require_memory(200 * k * k, f"a model of {k:,} states", "use fewer")
        if len(labels) == k:
            return labels
        if not all(isinstance(label, int | float) and label in range(k) for label in labels):
            raise ValueError(
                f"y has {len(labels)} distinct labels for {k} states; leave out n_components, or "
                f"number the states from 0 to {k - 1}"
            )
        return list(range(k))

    def _validator(self, pair: Any, model: HiddenChain) -> Callable[[Params], tuple[float, None]]:
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise ValueError("validation must be a tuple (X, y), whose y may be None")
        try:
            observed = self._twin(Fit(model, {}, [], False, []))._observe(
                pair[0], None, pair[1], "y"
            )[1]
        except ValueError as error:
            raise ValueError(f"in validation, {error}") from None
        if not (n := np.count_nonzero(observed.data.present())):
            raise ValueError("validation has no data")

        def loss(params: Params) -> tuple[float, None]:
            totals = replace(model, params=params).log_likelihoods(observed, self.n_jobs)
            return -float(totals.sum()) / n, None

        return loss

    def _dump(self) -> tuple[dict[str, Any], Arrays]:
        return fitted.dump(self._fit)

    def _restore(self, document: dict[str, Any], arrays: Arrays) -> None:
        hooks = {"hooks": self._twin(None)} if self._family_type is Custom else {}
        family = functools.partial(self._family_type, **hooks)
        self._fitted = fitted.restore(document, arrays, family, CHAIN_NAMES + self._emission_names)
