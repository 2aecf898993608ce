"""`HMM`: what every hidden Markov estimator does, whatever it emits."""

from __future__ import annotations

import functools
import math
import numbers
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._archive import Arrays
from fastcrf._arrays import as_floats, as_weights, generator, offsets_of
from fastcrf._chain import Chain, Decoding
from fastcrf._estimator import ConvergenceWarning, Estimator
from fastcrf._hmm import fitted
from fastcrf._hmm.baum_welch import BaumWelch
from fastcrf._hmm.custom import Custom, CustomLearner, parameter_names
from fastcrf._hmm.family import Dirichlet, Family, Learner, Observed, Params
from fastcrf._hmm.fitted import Fit, Parameter
from fastcrf._hmm.model import CHAIN_NAMES, HiddenChain, check_parameter, count_free
from fastcrf._hmm.numbers import read_numbers
from fastcrf._hmm.passes import Passes
from fastcrf._hmm.sequences import Sequences, is_missing, is_pandas, shaped_like
from fastcrf._hmm.states import Labelling
from fastcrf._hmm.stream import Stream
from fastcrf._limits import MAX_LABELS, MAX_SAMPLE_WEIGHT, flag, require_memory, whole_number
from fastcrf._solvers.progress import Progress
from fastcrf._types import Floats

_TOL_PER_POSITION = 1e-7


@dataclass(eq=False, repr=False)
class HMM(Estimator):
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
        Start from the current parameters.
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
    _nests: ClassVar[Any] = list | tuple  # what is a sequence of its own, inside a list
    _needs_y = False

    startprob_ = Parameter("The probability of each state at the first position.")
    transmat_ = Parameter("The probabilities of moving, indexed [previous, next].")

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
        hmm.n_components = k = len(hmm._classes(None, given, None))
        family = hmm._family(None, given)
        params = {name: check_parameter(family, name, given[name], k) for name in given}
        hmm.init = {name: value.copy() for name, value in params.items()}
        model = HiddenChain(family, list(range(k)), params)
        hmm._fitted = Fit(model, hmm._count_free(model, params), False, [])
        return hmm

    def fit(
        self,
        X: Any,
        y: Any = None,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        validation: tuple[Any, Any] | None = None,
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

        Returns
        -------
        self
        """
        max_iter = whole_number(self.max_iter, "max_iter", 1)
        n_init = whole_number(self.n_init, "n_init", 1)
        warm = self._fitted.model if flag(self.warm_start, "warm_start") and self._fitted else None
        given, sequences = self._given(), Sequences.read(X, lengths, self._nests)
        labelling = None if y is None else Labelling(y, sequences, "y")
        classes = self._classes(labelling, given, warm)
        allowed = None if labelling is None else labelling.allowed(classes)
        observed = Observed(self._read(sequences), sequences.offsets, allowed)
        if sample_weight is not None:
            observed = _weighted(observed, sample_weight)
        if not observed.data.has_values():
            raise ValueError("there is no data to fit: X is empty, missing or of weight 0")

        k, fixed = len(classes), self._fixed()
        family = self._family(observed.data, given)
        if warm is not None:
            family, last = self._resume(warm, family, observed.data)
            given = last | {name: given[name] for name in fixed if name in given}
        if lacking := fixed - given.keys():
            raise ValueError(f"fixed names {min(lacking)!r}, so init must give its value")
        given = {name: check_parameter(family, name, value, k) for name, value in given.items()}
        observed = replace(observed, data=family.adapt(observed.data, sequences))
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
        with model.team(observed, self.n_jobs) as team:
            em = BaumWelch(Passes(family, observed, k, team), classes, learner, priors, free)
            run = em.best_of(n_init, given, drawn, self.random_state, progress)
        model, complaints = HiddenChain(family, classes, run.params), em.complaints(run)
        self._fitted = Fit(model, self._count_free(model, given), run.converged, run.history)
        if not run.converged:
            cause = f"the fit had not converged after max_iter={max_iter} iterations"
            complaints.append(f"{cause}; raise max_iter or tol")
        for complaint in complaints:
            warnings.warn(complaint, ConvergenceWarning, stacklevel=2)
        return self

    def score(self, X: Any, y: Any = None, lengths: ArrayLike | None = None) -> float:
        """Compute log P(X), or with `y` log P(X, y), summed over the sequences.

        Parameters
        ----------
        X, y, lengths
            As for `fit`.

        Returns
        -------
        float
            ``-inf`` if the model cannot produce them.
        """
        observed = self._observe(X, lengths, y, "y")[1]
        return float(self._model.log_likelihoods(observed, self.n_jobs).sum())

    def score_sequences(self, X: Any, lengths: ArrayLike | None = None) -> Floats:
        """Compute the log-likelihood of each sequence.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        ndarray of shape (sequences,)
        """
        return self._model.log_likelihoods(self._observe(X, lengths)[1], self.n_jobs)

    def aic(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """Compute Akaike's criterion, 2 `n_parameters_` − 2 log P(X). Lower is better.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        float
        """
        return 2 * self.n_parameters_ - 2 * self.score(X, lengths=lengths)

    def bic(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """Compute `n_parameters_` log n − 2 log P(X), for n positions that are not missing.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        float
        """
        observed = self._observe(X, lengths)[1]
        if not (n := np.count_nonzero(observed.data.present())):
            raise ValueError("there is no data to score: X is empty or missing")
        likelihood = float(self._model.log_likelihoods(observed, self.n_jobs).sum())
        return self.n_parameters_ * math.log(n) - 2 * likelihood

    def predict(
        self,
        X: Any,
        lengths: ArrayLike | None = None,
        *,
        algorithm: str = "viterbi",
        allowed: Any = None,
    ) -> Any:
        """Decode the states.

        Parameters
        ----------
        X, lengths
            As for `fit`.
        algorithm : {"viterbi", "posterior"}
            The most probable path, or the most probable state at each position. The second has
            the fewest errors on average, but may string together a path that is impossible.
        allowed : optional
            Like `fit`'s y: at each position a label, a set of them, or None.

        Returns
        -------
        array, list or Series
            A label from `classes_` for each position, in the form of X.
        """
        if algorithm not in ("viterbi", "posterior"):
            raise ValueError(f'algorithm must be "viterbi" or "posterior", not {algorithm!r}')
        model, (sequences, observed) = self._model, self._observe(X, lengths, allowed)
        if algorithm == "viterbi":
            path = model.decode(observed, self.n_jobs)
        else:
            path = model.posteriors(observed, self.n_jobs).argmax(axis=1)
        return sequences.per_position(model.named(path))

    def predict_proba(
        self, X: Any, lengths: ArrayLike | None = None, *, allowed: Any = None
    ) -> Any:
        """Compute the probability of each state at each position, given the whole sequence.

        Parameters
        ----------
        X, lengths, allowed
            As for `predict`.

        Returns
        -------
        ndarray or DataFrame of shape (positions, states), or a list of them
        """
        model, (sequences, observed) = self._model, self._observe(X, lengths, allowed)
        return sequences.per_position(model.posteriors(observed, self.n_jobs), model.classes)

    def predict_nbest(
        self, X: Any, n: int, lengths: ArrayLike | None = None, *, allowed: Any = None
    ) -> list[Any]:
        """Find the `n` most probable paths.

        Parameters
        ----------
        X, lengths, allowed
            As for `predict`.
        n : int
            How many to find; a short sequence may have fewer.

        Returns
        -------
        list of Decoding, or for several sequences a list of such lists
            Best first. `score` is log P(path | X).
        """
        model, (sequences, observed) = self._model, self._observe(X, lengths, allowed)
        chain = model.chain(observed, False, self.n_jobs)
        found = [
            [
                Decoding(shaped_like(part, model.named(path)), min(score - log_z, 0.0))
                for path, score in best
            ]
            for part, best, log_z in zip(
                sequences.each(), chain.nbest(n), chain.log_partition().tolist(), strict=True
            )
        ]
        return found[0] if sequences.single else found

    def filter(self, X: Any, lengths: ArrayLike | None = None) -> Any:
        """Compute the probability of each state at each position, without looking ahead.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        ndarray or DataFrame of shape (positions, states), or a list of them
        """
        model, (sequences, observed) = self._model, self._observe(X, lengths)
        rows = model.chain(observed, False, self.n_jobs).filter()
        return sequences.per_position(rows, model.classes)

    def forecast(self, X: Any, steps: int, lengths: ArrayLike | None = None) -> Floats:
        """Compute the probability of each state at the positions that follow X.

        Parameters
        ----------
        X, lengths
            As for `fit`.
        steps : int
            How many positions.

        Returns
        -------
        ndarray of shape (steps, states), or for several sequences (sequences, steps, states)
        """
        model, (sequences, observed) = self._model, self._observe(X, lengths)
        rows = model.forecast(
            model.following(observed, self.n_jobs), whole_number(steps, "steps", 0)
        )
        return rows[0] if sequences.single else rows

    def stream(self) -> Stream:
        """Begin filtering live data, under the parameters as they are now.

        Returns
        -------
        Stream
            With ``update(x)``, ``forecast(steps)`` and ``log_likelihood``.
        """
        return Stream(self._twin(self._fit))

    def chain(self, X: Any, lengths: ArrayLike | None = None) -> Chain:
        """Score the sequences, for any kind of inference.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        Chain
            Of all the sequences, stacked. Its labels index `classes_`, and its log Z is log P(X).
        """
        sequences, observed = self._observe(X, lengths)
        return self._model.chain(observed, sequences.single, self.n_jobs)

    def sample(self, n: int, random_state: Any = None) -> tuple[NDArray[Any], NDArray[Any]]:
        """Draw a sequence from the model.

        Parameters
        ----------
        n : int
            Its length.
        random_state : int or numpy.random.Generator, optional
            The seed or source of the draws; by default, each call differs.

        Returns
        -------
        X, states : ndarray
            Symbols have shape (n,), and numbers (n, columns).
        """
        return self._model.sample(whole_number(n, "n", 0), generator(random_state))

    def stationary_distribution(self) -> Floats:
        """Compute the share of time spent in each state in the long run.

        Returns
        -------
        ndarray of shape (states,)
            Where several distributions are stationary, the one that `startprob_` leads to.
        """
        return self._model.stationary_distribution()

    @property
    def classes_(self) -> list[Any]:
        """The states' labels, or else their numbers: the order of every array's states."""
        return list(self._model.classes)

    @property
    def n_parameters_(self) -> int:
        """How many parameters are free: not fixed, and not given as a probability of 0."""
        return self._fit.n_parameters

    @property
    def converged_(self) -> bool:
        """Whether `tol` or the validation data, rather than `max_iter`, ended the fit."""
        return self._fit.converged

    @property
    def n_iter_(self) -> int:
        """How many updates the best restart made."""
        return len(self._fit.history)

    @property
    def history_(self) -> list[dict[str, Any]]:
        """A dict for each update of the best restart; docs/hmm.md lists the keys."""
        return self._fit.history

    # What the built-in families override.

    def _read(self, X: Sequences) -> Any:
        return read_numbers(X)

    def _family(self, data: Any, given: Params) -> Family:
        """The emissions that suit this data or, without any, these parameters."""
        if not (hasattr(self, "log_density") and hasattr(self, "estimate")):
            raise TypeError(f"{type(self).__name__} must define log_density and estimate")
        shape = (0, None) if data is None else (data.values.shape[1], data.columns)
        return Custom(*shape, self._twin(None))

    def _learner(self, family: Any, observed: Observed, k: int) -> Learner:
        return CustomLearner(family, observed.data)

    def _resume(self, last: HiddenChain, family: Any, data: Any) -> tuple[Family, Params]:
        """The family and parameters with which a warm start goes on."""
        columns = getattr(last.family, "columns", None)
        return replace(family, columns=columns or family.columns), last.params

    def _observe_one(self, x: Any) -> Observed:
        if is_missing(x):
            x = np.full(getattr(self._model.family, "d", 1) or 1, np.nan)
        if is_pandas(x) and x.ndim == 1:
            x = x.to_frame().T
        elif not is_pandas(x):
            x = (x if isinstance(x, np.ndarray) else np.array(x, object)).reshape(1, -1)
        if len(x) != 1:
            raise ValueError(f"update takes one observation, not {len(x)}")
        return self._observe(x, None)[1]

    # Options and input.

    @property
    def _fit(self) -> Fit:
        fit: Fit = self._require_fit()
        return fit

    @property
    def _model(self) -> HiddenChain:
        return self._fit.model

    def _twin(self, fit: Fit | None) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _fitted=fit)
        return twin

    def _observe(
        self, X: Any, lengths: ArrayLike | None, states: Any = None, name: str = "allowed"
    ) -> tuple[Sequences, Observed]:
        model, sequences = self._model, Sequences.read(X, lengths, self._nests)
        data = model.family.adapt(self._read(sequences), sequences)
        allowed = (
            None if states is None else Labelling(states, sequences, name).allowed(model.classes)
        )
        return sequences, Observed(data, sequences.offsets, allowed)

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

    def _classes(
        self, labelling: Labelling | None, given: Params, warm: HiddenChain | None
    ) -> list[Any]:
        labels = [] if labelling is None else labelling.labels()
        sizes = [len(given[n]) for n in given if n != "covars" and given[n].ndim]
        if self.n_components is not None:
            sizes = [whole_number(self.n_components, "n_components", 1)]
        if warm is not None:
            if sizes and sizes[0] != warm.k:
                raise ValueError(f"warm_start cannot go from {warm.k} states to {sizes[0]}")
            return warm.classes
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

    def _count_free(self, model: HiddenChain, given: Params) -> int:
        fixed = self._fixed()
        return sum(
            count_free(model.family, name, given[name] if name in given else np.ones_like(value))
            for name, value in model.params.items()
            if name not in fixed
        )

    def _validator(self, pair: Any, model: HiddenChain) -> Callable[[Params], tuple[float, None]]:
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise ValueError("validation must be a tuple (X, y), whose y may be None")
        try:
            observed = self._twin(Fit(model, 0, False, []))._observe(pair[0], None, pair[1], "y")[1]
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


def _weighted(observed: Observed, sample_weight: ArrayLike) -> Observed:
    """A sequence of weight 0 keeps its number but loses its positions, and so leaves no trace."""
    weights = as_weights(sample_weight, "sample_weight", MAX_SAMPLE_WEIGHT)
    lengths = np.diff(observed.offsets)
    if len(weights) != len(lengths):
        raise ValueError(f"sample_weight has {len(weights)} entries for {len(lengths)} sequences")
    if weights.all():
        return replace(observed, weights=weights)
    kept = np.repeat(weights > 0, lengths)
    allowed = None if observed.allowed is None else observed.allowed.take(kept)
    return Observed(observed.data.take(kept), offsets_of(lengths * (weights > 0)), allowed, weights)
