"""`HMM`: the options of every hidden Markov estimator, and what it answers once it is fitted."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._base.archive import Arrays
from fastcrf._base.estimator import Estimator, with_fit
from fastcrf._base.routing import joinable
from fastcrf._chain.chain import Chain, chain_of
from fastcrf._core.arrays import as_indices, generator, offsets_of
from fastcrf._core.limits import MAX_INDEX, whole_number
from fastcrf._core.read_only import ReadOnlyList
from fastcrf._core.types import Floats
from fastcrf._hmm import inference, saving, simulation
from fastcrf._hmm.attributes import AllParameters, Parameter, in_order_of
from fastcrf._hmm.chains.durations import PREFIX
from fastcrf._hmm.chains.transitions import COEF, RATES, START_COEF
from fastcrf._hmm.data.columns import Key, as_keys
from fastcrf._hmm.data.roles import Roles
from fastcrf._hmm.data.sequences import Sequences, shaped_like
from fastcrf._hmm.diagnostics.errors import Covariance, Uncertainty
from fastcrf._hmm.diagnostics.forecasts import Forecast, forecast_observations
from fastcrf._hmm.diagnostics.residuals import residuals
from fastcrf._hmm.diagnostics.summary import Summary, named_covariance, summarise
from fastcrf._hmm.families.base import Family
from fastcrf._hmm.families.subclass import SubclassFamily, parameter_names
from fastcrf._hmm.model import Fit, Model
from fastcrf._hmm.parameters import Params
from fastcrf._hmm.parts import MAX_COLUMNS, Part, parts_of
from fastcrf._hmm.passes.e_step import EStep
from fastcrf._hmm.resolution import comparable_likelihood
from fastcrf._hmm.stream import Stream
from fastcrf._hmm.training.each import by_key, fit_each, named_series
from fastcrf._hmm.training.fitting import fit_hmm
from fastcrf._hmm.training.settling import fit_from_values, training_data


@dataclass(eq=False, repr=False)
class HMM(Estimator, kind="HMM"):
    """A hidden Markov model from parts: a start, transitions, and a family for each column.

    One table holds the responses, the covariates and the ids. A column is given by its name or
    number. For a family of your own, subclass `fastcrf.emissions.Family`.

    A subclass may instead define ``log_density(self, X, a, b, ...)``, ``estimate(self, X,
    posteriors)`` and optionally ``draw(self, states, rng, a, b, ...)``, and then has the parameters
    ``a_``, ``b_``. For options of its own, make it a ``@dataclass(kw_only=True, eq=False)``.

    Parameters
    ----------
    n_components : int, optional
        The number of states. It may be left out if `y` or `init` tells it.
    emissions : Family or dict
        From `fastcrf.emissions`: a family for each column or tuple of columns, or one for all that
        are not ids or covariates. Given the state, the parts are independent.
    transition_covariates : list of columns
        Each row of the table of transitions becomes a multinomial logit in these, with staying as
        the reference. A step uses the covariates of the row that it enters.
    start_covariates : list of columns
        The start becomes a multinomial logit in a sequence's first row, with the first state as
        the reference. Any covariate may be a factor, of strings or categories.
    time_column : column, optional
        The times of the rows, for a chain in continuous time: a step's table is exp(Q gap), where
        Q is "transition_rates". With `transition_covariates` the rates are log-linear in the row
        that a step leaves.
    exact_states : list of states
        With `time_column`, absorbing states that are entered at the very time of a row, as death
        is. A row without any response or label says that none has been entered yet.
    durations : Poisson or NegativeBinomial, optional
        The family of each stay less 1. "transmat" then has a diagonal of 0. There is no `chain` or
        `predict_nbest`, and with lags observations are forecast for one step only.
    stationary : bool
        Start from the stationary distribution of the transitions. It excludes covariates on the
        chain, and `exact_states`.
    sequence_column : column, optional
        Ids that cut the table into sequences. The rows of each must lie together.
    startprob_prior, transmat_prior : float or array_like, optional
        Dirichlet concentrations: each count gains its concentration less 1, so 1 is plain maximum
        likelihood. By default the start has 1 + 1/k for k states, so that new data may begin in
        any of them. The moves have 1, or with `y` 1.001, so that any label may follow another.
    init : dict, optional
        Starting values by their names in `params_`. The rest are drawn at each restart.
        So is an entry that is NaN. Probabilities and rates that are given as 0 stay 0. With
        covariates, "startprob", "transmat" or "transition_rates" may give the intercepts and zeros.
    fixed : tuple of str, or dict
        Names in `init` that `fit` leaves as they are; or for each, a mask of the entries that stay.
    n_init : int
        Restarts, of which the best is kept.
    max_iter : int
        The most EM updates in one restart, with a warning if they run out. Like `n_iter_` and
        `history_`, it leaves out rejected extrapolations and the trial of starts.
    tol : float, optional
        Stop when an update gains less than this in log-likelihood, priors included. By default,
        1e-7 for each position.
    warm_start : bool
        Start from the current parameters, not from `init`. A probability that the last fit drove
        to 0 may rise again. New columns are refused.
    random_state : int, numpy.random.Generator or None
        Draws the starts. One seed and thread count give identical parameters.
    verbose : bool
        Show a progress bar on standard error.
    n_jobs : int, optional
        Threads; by default, the CPUs that the process may use, capped by ``OMP_NUM_THREADS``.
    algorithm : {"auto", "baum-welch"}
        "auto" tries several starts briefly, extrapolates between the steps of EM, and gives up
        restarts that cannot win. "baum-welch" takes plain textbook steps, as ``tol=0`` does too.
        There is no trial if labels or given emissions say what the states are, or if there are too
        many parameters for an excerpt to judge. A family of your own takes plain steps.
    unseen : {"rare", "missing", "impossible", "error"}
        What a symbol that no state emits is, when predicting or scoring. The first three give it
        the probability 1e-10, 1 or 0 in every state. With "missing", a fit too takes whatever is
        not among the given `symbols` for missing.

    Notes
    -----
    A "transmat" that is sparse, banded or stay-or-jump makes inference cheaper. Zeros stay, so they
    speed up a fit too; a stay-or-jump table does so only if it is fixed. With times or transition
    covariates, the tables take up to 48 k² bytes for each position of the longest sequence. A long
    sequence is several times slower if some state is reached with a probability below 1e-140.

    Examples
    --------
    >>> waits = {"wait": [0.9, 1.2, 1.0, 0.8, 9.0, 12.0, 10.0, 11.0]}
    >>> hmm = HMM(2, emissions={"wait": emissions.Gamma()}).fit(waits).sort_states("wait.mean")
    >>> hmm.params_["wait.mean"].round(1).tolist()
    [1.0, 10.5]
    """

    n_components: int | None = None
    _: KW_ONLY
    startprob_prior: ArrayLike | None = None
    transmat_prior: ArrayLike | None = None
    init: Mapping[str, ArrayLike] | None = None
    fixed: Collection[str] | Mapping[str, ArrayLike] = ()
    n_init: int = 1
    max_iter: int = 1000
    tol: float | None = None
    warm_start: bool = False
    random_state: Any = 0
    verbose: bool = False
    n_jobs: int | None = None
    emissions: Any = None
    transition_covariates: Sequence[Key] = ()
    stationary: bool = False
    sequence_column: Key | None = None
    algorithm: str = "auto"
    unseen: str = "rare"
    start_covariates: Sequence[Key] = ()
    time_column: Key | None = None
    exact_states: Sequence[Any] = ()
    durations: Family | None = None

    # A subclass with a family of its own has its own names for that family's parameters.
    _names: ClassVar[Mapping[str, str] | None] = None
    _is_preset: ClassVar[bool] = False
    _needs_y = False

    startprob_ = Parameter("The probability of each state at the first position.")
    transmat_ = Parameter("The probabilities of moving, indexed [previous, next].")
    params_ = AllParameters()

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if cls._is_preset:
            if hooks := vars(cls).keys() & {"log_density", "estimate", "draw"}:
                raise TypeError(f"only a direct subclass of HMM may define {min(hooks)}")
        elif hasattr(cls, "log_density"):
            kind, cls._names = f"HMM:{cls.__name__}", {name: name for name in parameter_names(cls)}
            for name in cls._names:
                setattr(cls, f"{name}_", Parameter("A parameter of the emissions.", name))
        super().__init_subclass__(kind)

    # Making a model.

    @classmethod
    def from_params(
        cls, *, startprob: ArrayLike | None = None, transmat: ArrayLike | None = None, **more: Any
    ) -> Self:
        """Make a model that is usable at once. Its parameters also become its `init`.

        Parameters
        ----------
        startprob, transmat : array_like
            Of shapes (states,) and (states, states). Leave out one that follows from other
            parameters, as `startprob` does with `stationary`.
        **more
            Each other parameter, by its name in `params_`, and any of the constructor's options.

        Returns
        -------
        HMM
        """
        options = inspect.signature(cls).parameters
        known = None if cls._names is None else {*cls._names.values(), COEF, RATES, START_COEF}
        names = [
            name
            for name in more
            if (name in known or name.startswith(PREFIX) if known else name not in options)
        ]
        init = {"startprob": startprob, "transmat": transmat} | {n: more.pop(n) for n in names}
        hmm = cls(init={name: value for name, value in init.items() if value is not None}, **more)
        hmm._fitted = fit_from_values(hmm)
        hmm.n_components = hmm._model.k
        hmm.init = {name: hmm._model.params[name].copy() for name in hmm._model.names}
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
        fit_hmm(self, training_data(self, X, y, lengths, sample_weight), validation, checkpoint)
        return self

    def fit_each(self, X: Any, y: Any = None) -> Any:
        """Fit a model of its own to each series, as a loop of `fit` would, on all threads.

        This estimator gives the options, and is left as it is.

        Parameters
        ----------
        X : list or dict of series, or the groups of a data frame
            Each is anything that `fit` takes. If one cannot be fitted, the error names it.
        y : list or dict, optional
            For each series, what `fit` takes.

        Returns
        -------
        list or dict of HMM
            A fitted estimator for each series.

        Examples
        --------
        >>> sales = {"north": [1, 0, 2, 1, 9, 12, 10, 11], "south": [5, 4, 6, 30, 28, 32, 5, 5]}
        >>> models = PoissonHMM(2).fit_each(sales)
        >>> models["south"].sort_states("lambdas").lambdas_.round().tolist()
        [[5.0], [30.0]]
        """
        series = named_series(X := by_key(X), by_key(y))
        models = [with_fit(self, fit) for fit in fit_each(self, series)]
        return dict(zip(series, models, strict=True)) if isinstance(X, Mapping) else models

    def sort_states(self, by: str) -> Self:
        """Renumber the states, in place, so that a parameter rises from each to the next.

        Parameters
        ----------
        by : str
            A name in `params_`. Where a state has several numbers, the first decides, then the
            second, and so on. States that have labels keep them, and `classes_` is reordered.
            Options such as `exact_states` keep the old numbers.

        Returns
        -------
        self
        """
        self._fitted = in_order_of(self._fit, by)
        return self

    # Scores.

    def score(
        self,
        X: Any,
        y: Any = None,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Compute log P(X), or with `y` log P(X, y), summed over the sequences.

        Parameters
        ----------
        X, y, lengths, sample_weight
            As for `fit`. A label that is not among the states counts as None, but some must be.

        Returns
        -------
        float
            ``-inf`` if the model cannot produce them.
        """
        with self._weighted(X, y, lengths, sample_weight) as passes:
            return passes.log_likelihood()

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
        with self._observe(X, lengths)[1] as passes:
            return passes.log_likelihoods()

    def score_positions(self, X: Any, lengths: ArrayLike | None = None) -> Any:
        """Compute each position's log-likelihood given the earlier ones: an anomaly score.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        array, list or Series
            In the form of X. A sequence's add up to its score; from an impossible one on they are
            ``-inf``.
        """
        sequences, passes = self._observe(X, lengths)
        with passes:
            return sequences.per_position(passes.position_scores())

    def aic(
        self, X: Any, lengths: ArrayLike | None = None, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute Akaike's criterion, 2 `n_parameters_` − 2 log P(X). Lower is better.

        A state that is narrower than the precision to which X was recorded earns nothing by it.

        Parameters
        ----------
        X, lengths, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        with self._weighted(X, None, lengths, sample_weight) as passes:
            return 2 * self.n_parameters_ - 2 * comparable_likelihood(passes)

    def bic(
        self, X: Any, lengths: ArrayLike | None = None, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute `n_parameters_` log n − 2 log P(X), for n positions that are not missing.

        Lower is better, and narrow states count as they do in `aic`.

        Parameters
        ----------
        X, lengths, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        with self._weighted(X, None, lengths, sample_weight) as passes:
            penalty = self.n_parameters_ * math.log(passes.data.sample_size())
            return penalty - 2 * comparable_likelihood(passes)

    # States.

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
            Ties go to the lowest state.
        allowed : optional
            Like `fit`'s y: at each position a label, a set of them, or None.

        Returns
        -------
        array, list or Series
            A label from `classes_` for each position, in the form of X.
        """
        if algorithm not in ("viterbi", "posterior"):
            raise ValueError(f'algorithm must be "viterbi" or "posterior", not {algorithm!r}')
        sequences, passes = self._observe(X, lengths, allowed, "allowed")
        with passes:
            path = passes.best_paths() if algorithm == "viterbi" else passes.posteriors().argmax(1)
        return joinable(sequences.per_position(self._model.labelled(path)))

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
        sequences, passes = self._observe(X, lengths, allowed, "allowed")
        with passes:
            rows = passes.posteriors()
        return joinable(sequences.per_position(rows, self._model.classes), self._model.classes)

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
        sequences, passes = self._observe(X, lengths, allowed, "allowed")
        forms, model = sequences.each(), self._model
        with passes:
            potentials = replace(passes.potentials(), n_jobs=self.n_jobs)
        found = potentials.likeliest(
            n, lambda s, path: shaped_like(forms[s], model.labelled(model.own_path(path)))
        )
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
        sequences, passes = self._observe(X, lengths)
        with passes:
            return sequences.per_position(passes.filtered(), self._model.classes)

    def stream(self) -> Stream:
        """Begin filtering live data, under the parameters as they are now.

        Returns
        -------
        Stream
            With ``update(x)``, ``forecast(steps)`` and ``log_likelihood``.
        """
        return Stream(with_fit(self, self._fit))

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
        sequences, passes = self._observe(X, lengths)
        if self._model.n_hidden > self._model.k:
            raise ValueError(
                "with mean_adjusted a score depends on a run of states, so there is no chain"
            )
        with passes:
            potentials = replace(passes.potentials(), n_jobs=self.n_jobs)
        return chain_of(potentials, single=sequences.single)

    # What comes next.

    def forecast(
        self, X: Any, steps: int, lengths: ArrayLike | None = None, *, future: Any = None
    ) -> Floats:
        """Compute the probability of each state at the positions that follow X.

        Parameters
        ----------
        X, lengths
            As for `fit`.
        steps : int
            How many positions.
        future : table, optional
            With times or transition covariates, as for `forecast_observations`.

        Returns
        -------
        ndarray of shape (steps, states), or for several sequences (sequences, steps, states)
        """
        sequences, passes = self._observe(X, lengths)
        model, steps = self._model, whole_number(steps, "steps", 0)
        with passes:
            found = simulation.forecasts(passes, steps, future, of_chain=True)
        shape = len(found), steps, model.n_hidden
        rows = model.own_states(np.reshape([states for states, _, _ in found], shape))
        return rows[0] if sequences.single else rows

    def forecast_observations(
        self, X: Any, steps: int, future: Any = None, lengths: ArrayLike | None = None
    ) -> Forecast:
        """Compute the distribution of the observations that follow X.

        Parameters
        ----------
        X, lengths
            As for `fit`.
        steps : int
            How many positions.
        future : table, optional
            The times and covariates, if the model has any: a row for each step, or for each step
            of each sequence in turn.

        Returns
        -------
        Forecast
            With `mean` and ``quantile(q)``. They are exact but for what lags feed back beyond the
            first step, which is simulated; the mean of a Gaussian or StudentT is exact even then,
            except in a vector autoregression.
        """
        sequences, passes = self._observe(X, lengths)
        with passes:
            return forecast_observations(
                passes, whole_number(steps, "steps", 1), future, sequences.single
            )

    def sample(
        self,
        n: int | None = None,
        random_state: Any = None,
        *,
        lengths: ArrayLike | None = None,
        future: Any = None,
    ) -> tuple[Any, NDArray[Any]]:
        """Draw a sequence from the model, or several that are stacked.

        Parameters
        ----------
        n : int
            Its length.
        random_state : int or numpy.random.Generator, optional
            The seed or source of the draws; by default, each call differs.
        lengths : array_like of int, optional
            In place of n, the length of each sequence. Their ids count from 0.
        future : table, optional
            The times and covariates of all the rows, if the model has any. A row that enters an
            exact state gets the time of that entry.

        Returns
        -------
        X, states : ndarray
            Symbols have shape (n,), and numbers (n, columns). With parts, ids or covariates, X is a
            table that the model can read: a pandas data frame, if the columns have names.
            Lags before its first row are at their long-run mean, or for a random walk at 0.
            Explosive lags are refused.
        """
        if lengths is None:
            offsets = offsets_of([whole_number(n, "n", 0)])
        else:
            offsets = offsets_of(as_indices(lengths, "lengths", MAX_INDEX))
            if n is not None and n != offsets[-1]:
                raise ValueError(f"lengths sum to {offsets[-1]}, but n is {n}; leave out n")
        return simulation.sample(self._model, offsets, generator(random_state), future)

    def transition_matrix(self, gap: float | None = None, covariates: Any = None) -> Floats:
        """Compute the probabilities of moving, indexed [previous, next].

        Parameters
        ----------
        gap : float, optional
            The time between two rows, or without `time_column` their steps; by default 1.
        covariates : dict or row, optional
            The values of `transition_covariates`; by default, their means in training, or 0 after
            `from_params`.

        Returns
        -------
        ndarray of shape (states, states)
        """
        return simulation.transition_matrix(self._model, gap, covariates)

    def stationary_distribution(self) -> Floats:
        """Compute the share of time spent in each state in the long run.

        Returns
        -------
        ndarray of shape (states,)
            Where several distributions are stationary, the one that `startprob_` leads to.
        """
        model = self._model
        return model.transitions.long_run_shares(model.theta, model.params["startprob"])

    # Checking a fit.

    def standard_errors(
        self,
        X: Any,
        y: Any = None,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Params:
        """Compute the standard errors of the parameters, from the observed information.

        With p free parameters, at most 1,000, this takes about p² passes over the data. Of the
        priors only the start's counts, and so does a regression's `penalty`.

        Parameters
        ----------
        X, y, lengths, sample_weight
            As they were for `fit`.

        Returns
        -------
        dict
            Like `params_`. What is fixed has 0, and what lies on a boundary NaN, with a warning.
        """
        with self._weighted(X, y, lengths, sample_weight) as passes:
            return self._uncertainty(passes).errors()

    def parameter_covariance(
        self,
        X: Any,
        y: Any = None,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Covariance:
        """Compute the covariance of the free parameters, from the observed information.

        Parameters
        ----------
        X, y, lengths, sample_weight
            As they were for `fit`.

        Returns
        -------
        Covariance
            With `names` and `matrix`. Of probabilities that sum to 1, the largest is left out.
        """
        with self._weighted(X, y, lengths, sample_weight) as passes:
            return named_covariance(self._model, self._uncertainty(passes))

    def summary(
        self,
        X: Any,
        y: Any = None,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Summary:
        """Tabulate the estimates, with their errors and 95% intervals, and the quality of the fit.

        Parameters
        ----------
        X, y, lengths, sample_weight
            As they were for `fit`.

        Returns
        -------
        Summary
            It prints as a table, and has `rows`, `mean_stays`, `log_likelihood`, `aic` and `bic`.
        """
        with self._weighted(X, y, lengths, sample_weight) as passes:
            n, likelihood = passes.data.sample_size(), comparable_likelihood(passes)
            return summarise(self._fit, self._uncertainty(passes), likelihood, n)

    def residuals(self, X: Any, lengths: ArrayLike | None = None, *, random_state: Any = 0) -> Any:
        """Compute the normal pseudo-residuals of the one-step forecasts.

        If the model is right, each column's are independent and standard normal. Angles are
        counted from −π. A model with `exact_states` has none.

        Parameters
        ----------
        X, lengths
            As for `fit`.
        random_state : int or numpy.random.Generator, optional
            Spreads a count, or any other value that has a mass, over its share of probability.

        Returns
        -------
        ndarray or DataFrame of shape (positions, responses), or a list of them
            NaN where a value adds no likelihood. Unordered responses, such as symbols, have none
            and are left out.
        """
        sequences, passes = self._observe(X, lengths)
        with passes:
            names, rows = residuals(passes, generator(random_state))
        return sequences.per_position(rows, names)

    @property
    def classes_(self) -> list[Any]:
        """The states' labels, or else their numbers: the order of every array's states."""
        return ReadOnlyList(self._model.classes)

    @property
    def n_parameters_(self) -> int:
        """How many parameters are free: not fixed, and not given as a probability of 0."""
        return self._fit.n_parameters

    @property
    def _fit(self) -> Fit:
        return self._require_fit()

    @property
    def _model(self) -> Model:
        return self._fit.model

    def _observe(
        self, X: Any, lengths: ArrayLike | None = None, states: Any = None, name: str = "y"
    ) -> tuple[Sequences, EStep]:
        """Return the form of X, and the model on it."""
        sequences, data = inference.observe(self._model, X, states, lengths, name, self.unseen)
        return sequences, inference.passes_over(self._model, data, self.n_jobs)

    def _weighted(self, X: Any, y: Any, lengths: Any, sample_weight: Any) -> EStep:
        data = inference.observe(self._model, X, y, lengths, "y", self.unseen)[1]
        return inference.passes_over(self._model, data.weighted(sample_weight), self.n_jobs)

    def _uncertainty(self, passes: EStep) -> Uncertainty:
        fit, model = self._fit, self._model
        extra = model.transitions.pseudo_counts(self, fit.fixed, smoothing=0)
        return Uncertainty(fit, passes, extra["startprob"])

    # The emissions. A preset overrides `_family` and `_saved`.

    def _parts(self) -> list[Part]:
        if self._names is not None:
            if self.emissions is not None:
                raise ValueError(
                    f"{type(self).__name__} defines log_density, so leave out emissions"
                )
            return [Part("", self._family(), (), (), None, self._names)]
        if self.emissions is None:
            raise TypeError(
                f"{type(self).__name__} needs emissions=, such as fastcrf.emissions.Gaussian(); or "
                "else a subclass must define log_density and estimate"
            )
        return parts_of(self.emissions)

    def _dump(self) -> tuple[saving.Document, Arrays]:
        parts = self._model.parts
        is_named = parts[0].names is not None
        return saving.dump(
            self._fit, self._saved(parts[0]) if is_named else saving.saved_parts(parts)
        )

    def _restore(self, document: saving.Document, arrays: Arrays) -> None:
        self._fitted = saving.restore(document, arrays, self._restored_parts)

    def _restored_parts(self, document: saving.Document, roles: Roles) -> list[Part]:
        saved = document["emissions"]
        if self._names is None:
            return saving.restored_parts(saved)
        d = whole_number(saved.get("d", 1), "the number of columns", int(self._is_preset))
        if d > MAX_COLUMNS:
            raise ValueError(f"it has {d:,} columns")
        columns = as_keys(saved.get("columns") or roles.others(d), "columns")
        shapes = {name: tuple(document["shapes"][name]) for name in self._names.values()}
        family = self._family(saved)
        return [Part("", family, columns, (), None if self._is_preset else shapes, self._names)]

    def _family(self, saved: saving.Document | None = None) -> Family:
        """Return the family of a subclass: from its options, or as it was `saved`."""
        if not hasattr(self, "estimate"):
            raise TypeError(f"{type(self).__name__} must define estimate, beside log_density")
        return SubclassFamily(with_fit(self, None))

    def _saved(self, part: Part) -> saving.Document:
        """Describe that family and its columns, for a saved model."""
        has_names = part.columns and isinstance(part.columns[0], str)
        return {"d": len(part.columns), "columns": list(part.columns) if has_names else None}


def runs_on_cluster(model: object) -> bool:
    """Return whether this is an HMM whose emissions are families, and not its own methods."""
    return isinstance(model, HMM) and (model._is_preset or model.emissions is not None)
