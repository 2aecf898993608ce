"""What a hidden Markov estimator answers once it has parameters."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._base.estimator import Estimator, with_fit
from fastcrf._base.routing import joinable
from fastcrf._chain.chain import Chain, chain_of
from fastcrf._core.arrays import generator
from fastcrf._core.limits import one_of, whole_number
from fastcrf._core.read_only import ReadOnlyList
from fastcrf._core.types import Floats
from fastcrf._hmm.data import lists
from fastcrf._hmm.data.columns import Roles
from fastcrf._hmm.data.containers import is_pandas, without_index
from fastcrf._hmm.data.numbers import read_numbers
from fastcrf._hmm.data.observed import Observed
from fastcrf._hmm.data.sequences import Sequences, is_missing, shaped_like
from fastcrf._hmm.data.states import Labelling
from fastcrf._hmm.emissions.family import UNSEEN_RULES
from fastcrf._hmm.fitted import AllParameters, Fit, Parameter
from fastcrf._hmm.model import HiddenChain
from fastcrf._hmm.parts.joint import Parts
from fastcrf._hmm.parts.part import Part, found_in
from fastcrf._hmm.parts.table import read_table
from fastcrf._hmm.resolution import Resolution
from fastcrf._hmm.stream import Stream


class Inference(Estimator):
    n_jobs: int | None
    unseen: str
    _nests: ClassVar[Any] = list | tuple  # what is a sequence of its own, inside a list

    startprob_ = Parameter("The probability of each state at the first position.")
    transmat_ = Parameter("The probabilities of moving, indexed [previous, next].")
    params_ = AllParameters()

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
            As for `fit`.

        Returns
        -------
        float
            ``-inf`` if the model cannot produce them.
        """
        observed = self._weighted(X, y, lengths, sample_weight)
        return observed.total(self._model.log_likelihoods(observed, self.n_jobs))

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
        observed = self._weighted(X, None, lengths, sample_weight)
        return 2 * self.n_parameters_ - 2 * self._evidence(observed)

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
        observed = self._weighted(X, None, lengths, sample_weight)
        return self.n_parameters_ * math.log(observed.sample_size()) - 2 * self._evidence(observed)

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
        return joinable(sequences.per_position(model.named(path)))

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
        parts, potentials = sequences.each(), model.potentials(observed, self.n_jobs)
        found = potentials.likeliest(n, lambda s, path: shaped_like(parts[s], model.named(path)))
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
        rows = chain_of(model.potentials(observed, self.n_jobs), single=False).filter()
        return sequences.per_position(rows, model.classes)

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
            With transition covariates, as for `forecast_observations`.

        Returns
        -------
        ndarray of shape (steps, states), or for several sequences (sequences, steps, states)
        """
        model, (sequences, observed) = self._model, self._observe(X, lengths)
        rows = model.forecast(observed, whole_number(steps, "steps", 0), future, self.n_jobs)
        return rows[0] if sequences.single else rows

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
        sequences, observed = self._observe(X, lengths)
        return chain_of(self._model.potentials(observed, self.n_jobs), single=sequences.single)

    def sample(
        self, n: int, random_state: Any = None, *, future: Any = None
    ) -> tuple[Any, NDArray[Any]]:
        """Draw a sequence from the model.

        Parameters
        ----------
        n : int
            Its length.
        random_state : int or numpy.random.Generator, optional
            The seed or source of the draws; by default, each call differs.
        future : table, optional
            The covariates of the n rows, if the model has any.

        Returns
        -------
        X, states : ndarray
            Symbols have shape (n,), and numbers (n, columns). With parts, ids or covariates, X is a
            table that the model can read: a data frame if the columns have names, or without
            pandas a record array. Lags before its first row are at their long-run mean.
        """
        return self._model.sample(whole_number(n, "n", 0), generator(random_state), future)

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
        return ReadOnlyList(self._model.classes)

    @property
    def n_parameters_(self) -> int:
        """How many parameters are free: not fixed, and not given as a probability of 0."""
        return self._fit.n_parameters

    @property
    def _fit(self) -> Fit:
        return self._require_fit()

    @property
    def _model(self) -> HiddenChain:
        return self._fit.model

    def _observe(
        self, X: Any, lengths: ArrayLike | None, states: Any = None, name: str = "allowed"
    ) -> tuple[Sequences, Observed]:
        model, rule = self._model, one_of(self.unseen, "unseen", UNSEEN_RULES)
        X = lists.for_model(X, states, lengths, model.family.alphabet, model.width)
        family = model.family
        parts = family.parts if isinstance(family, Parts) else None
        _, sequences, data, covariates = self._read_table(X, lengths, model.roles, parts)
        data = family.with_unseen(family.adapt(data, sequences), model.params, sequences, rule)
        labelling = None if states is None else Labelling(states, sequences, name)
        allowed = None if labelling is None else labelling.allowed(model.classes)
        return sequences, Observed(data, sequences.offsets, allowed, None, covariates)

    def _weighted(self, X: Any, y: Any, lengths: ArrayLike | None, weights: Any) -> Observed:
        observed = self._observe(X, lengths, y, "y")[1]
        return observed if weights is None else observed.weighted(weights)

    def _read_table(
        self, X: Any, lengths: ArrayLike | None, roles: Roles, parts: list[Part] | None
    ) -> tuple[Roles, Sequences, Any, Floats | None]:
        """The roles as X names them, its sequences, its responses and the chain's covariates."""
        named = [*roles.keys, *(key for p in parts or () for key in p.columns + p.covariates)]
        X = without_index(X, named)
        if parts is None and not roles.keys:
            sequences = Sequences.read(X, lengths, self._nests)
            return roles, sequences, self._read(sequences), None
        roles, columns, covariates = roles.read(X, lengths)
        if parts is None:
            return roles, columns.X, self._read(columns.without(roles.keys)), covariates
        return roles, columns.X, read_table(found_in(parts, columns, roles), columns), covariates

    def _evidence(self, observed: Observed) -> float:
        """The log-likelihood by which fits are compared; see `Resolution`."""
        model = self._model
        total = observed.total(model.log_likelihoods(observed, self.n_jobs))
        excess = Resolution(model.family, observed.data).excess(model.params)
        if total == -math.inf or not np.any(excess):
            return total
        occupancy = observed.position_weights() @ model.posteriors(observed, self.n_jobs)
        return total - float(occupancy @ excess)

    def _read(self, X: Sequences) -> Any:
        return read_numbers(X)

    def _observe_next(self, x: Any) -> Observed:
        """One observation of a stream."""
        family, roles = self._model.family, self._model.roles
        if not roles.keys and not family.reads_columns:
            return self._observe_one(x)
        row = roles.one_row(x, family.keys(roles) + family.covariates)
        observed = self._observe(row, None)[1]
        if observed.offsets[-1] != 1:
            raise ValueError(f"update takes one observation, not {observed.offsets[-1]}")
        return observed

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


def observe(hmm: Inference, X: Any, y: Any = None) -> Observed:
    """Read X as a fitted model does."""
    return hmm._observe(X, None, y, "y")[1]
