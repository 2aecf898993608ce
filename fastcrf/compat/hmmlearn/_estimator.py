"""The public methods that all of hmmlearn's models share, and the monitor of a fit."""

from __future__ import annotations

import collections
import logging
import math
import sys
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastcrf._core.types import Floats, Ints
from fastcrf.compat.hmmlearn._batches import Batches
from fastcrf.compat.hmmlearn._data import Data, checked_samples
from fastcrf.compat.hmmlearn._engine import Passes
from fastcrf.compat.hmmlearn._hooks import Stats, not_implemented, overrides

_log = logging.getLogger("hmmlearn.base")  # programs silence hmmlearn by its loggers' names
DECODER_ALGORITHMS = frozenset(["viterbi", "map"])
_SLACK = 1e-5 + 1e-8  # in a sum of probabilities, as np.allclose allows
_ROUNDING = math.sqrt(sys.float_info.epsilon)  # a smaller fall in log-likelihood is not reported
_MAP_HOOKS = ("_decode_map", "score_samples", "_score", "_score_log", "_score_scaling")


class ConvergenceMonitor:
    """The record of a fit's log-likelihoods, which decides when the fit stops.

    Parameters
    ----------
    tol : float
        Stop when an iteration gains less than this.
    n_iter : int
        Stop after this many iterations.
    verbose : bool
        Print each iteration's number, log-likelihood and gain on standard error.

    Attributes
    ----------
    history : deque
        The log-likelihood before each update.
    iter : int
        The iterations so far.
    """

    _template = "{iter:10d} {log_prob:16.8f} {delta:+16.8f}"

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol = tol
        self.n_iter = n_iter
        self.verbose = verbose
        self.history: collections.deque[float] = collections.deque()
        self.iter = 0

    def __repr__(self) -> str:
        fields = vars(self) | {"history": list(self.history)}
        lines = [f"    {name}={fields[name]}," for name in sorted(fields)]
        return "\n".join([f"{type(self).__name__}(", *lines, ")"])

    def _reset(self) -> None:
        self.history.clear()
        self.iter = 0

    def report(self, log_prob: float) -> None:
        """Record one iteration's log-likelihood."""
        gain = log_prob - self.history[-1] if self.history else math.nan
        self.history.append(log_prob)
        self.iter += 1
        if self.verbose:
            line = self._template.format(iter=self.iter, log_prob=log_prob, delta=gain)
            print(line, file=sys.stderr)
        if gain < -_ROUNDING:
            _log.warning("Model is not converging: the score fell by %s, to %s.", -gain, log_prob)

    @property
    def converged(self) -> bool:
        """Whether the fit should stop, which it also does when the iterations run out."""
        has_stalled = len(self.history) > 1 and self.history[-1] - self.history[-2] < self.tol
        return self.iter == self.n_iter or has_stalled


class _AbstractHMM(Batches, BaseEstimator):
    n_features: Any
    algorithm: str
    random_state: Any
    n_iter: int
    init_params: str

    def __init__(
        self,
        n_components: int,
        algorithm: str,
        random_state: Any,
        n_iter: int,
        tol: float,
        verbose: bool,
        params: str,
        init_params: str,
        implementation: str,
    ) -> None:
        self._store_options(locals())

    def _store_options(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments, which are its `locals()`, and make the monitor."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)

    def fit(self, X: Any, lengths: Any = None) -> Self:
        """Initialise what `init_params` names or is missing, and learn what `params` names.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            All sequences, stacked.
        lengths : array_like of int, optional
            The length of each sequence. By default X is one sequence.

        Returns
        -------
        self
        """
        X = checked_samples(X)
        sizes = np.array([len(X)]) if lengths is None else lengths
        self._init(X, sizes)
        self._check()
        self.monitor_._reset()
        data = None if overrides(self, ["_do_estep"]) else Data(X, lengths)
        with Passes() as passes:
            for _ in range(self.n_iter):
                stats, total = self._e_step(data, passes) if data else self._do_estep(X, sizes)
                bound = self._compute_lower_bound(total)  # of the parameters before the update
                self._do_mstep(stats)
                self.monitor_.report(bound)
                if self.monitor_.converged:
                    break
                if 0 in np.add.reduce(self.transmat_, axis=1).tolist():
                    _log.warning("Some rows of transmat_ sum to 0: those states were never left.")
        return self

    def score(self, X: Any, lengths: Any = None) -> float:
        """Compute the total log-likelihood of X. The arguments are as for `fit`."""
        return self._score(X, lengths, compute_posteriors=False)[0]

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, Floats]:
        """Compute the results of `score` and `predict_proba` together."""
        return self._score(X, lengths, compute_posteriors=True)

    def predict_proba(self, X: Any, lengths: Any = None) -> Floats:
        """Compute the (samples, states) posteriors. The arguments are as for `fit`."""
        return self.score_samples(X, lengths)[1]

    def predict(self, X: Any, lengths: Any = None) -> Ints:
        """Return the states that `decode` finds."""
        return self.decode(X, lengths)[1]

    def decode(
        self, X: Any, lengths: Any = None, algorithm: str | None = None
    ) -> tuple[float, Ints]:
        """Find a state for each sample.

        Parameters
        ----------
        X, lengths
            As for `fit`.
        algorithm : {"viterbi", "map"}, optional
            The likeliest path, or each sample's likeliest state. By default, the model's option.

        Returns
        -------
        score : float
            The path's log probability; for "map", the sum of its states' posteriors.
        states : ndarray of shape (n_samples,)
        """
        self._require_parameters()
        algorithm = algorithm or self.algorithm
        if algorithm not in DECODER_ALGORITHMS:
            raise ValueError(f"algorithm must be 'viterbi' or 'map', not {algorithm!r}")
        data = Data(checked_samples(X), lengths)
        is_batched = algorithm == "viterbi" and not overrides(self, ["_decode_viterbi"])
        if is_batched and (batch := self._scoring_batch(data, scaling=False, exact_logs=True)):
            return batch.viterbi()
        if algorithm == "map" and not overrides(self, _MAP_HOOKS):
            return _map_states(self.score_samples(data.X, lengths)[1])
        decoder = self._decode_map if algorithm == "map" else self._decode_viterbi
        scores, paths = zip(*map(decoder, data.sequences()), strict=True)
        return sum(scores), np.concatenate(paths)

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[NDArray[Any], Ints]:
        """Draw one sequence, the same that hmmlearn draws from the same seed.

        Unlike hmmlearn, a fitted spherical model gives each state its own variance.

        Parameters
        ----------
        n_samples : int
        random_state : int or RandomState, optional
            By default, the model's.
        currstate : int, optional
            The first state. By default it is drawn.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        states : ndarray of shape (n_samples,)
        """
        self._require_parameters()
        rng = check_random_state(self.random_state if random_state is None else random_state)
        cumulative = np.cumsum(self.transmat_, axis=1)
        states = [draw_index(np.cumsum(self.startprob_), rng) if currstate is None else currstate]
        rows = []
        while True:  # states and observations take turns at the generator
            rows.append(self._generate_sample_from_state(states[-1], random_state=rng))
            if len(rows) >= n_samples:
                return np.atleast_2d(rows), np.array(states, int)
            states.append(draw_index(cumulative[states[-1]], rng))

    def _require_parameters(self) -> None:
        if not hasattr(self, "startprob_"):
            check_is_fitted(self, "startprob_")
        self._check()

    def _score(
        self, X: Any, lengths: Any = None, *, compute_posteriors: bool
    ) -> tuple[float, Floats]:
        self._require_parameters()
        score = self._score_scaling if self._is_scaling() else self._score_log
        return score(X=checked_samples(X), lengths=lengths, compute_posteriors=compute_posteriors)

    def _decode_map(self, X: Any) -> tuple[float, Ints]:
        return _map_states(self.score_samples(X)[1])

    def _needs_init(self, code: str, name: str) -> bool:
        """Tell whether `fit` must initialise this attribute, whose letter is `code`."""
        is_asked, is_set = code in self.init_params, hasattr(self, name)
        if is_asked and is_set:
            _log.warning("%r is set, but will be overwritten, as init_params has %r.", name, code)
        return is_asked or not is_set

    def _check_and_set_n_features(self, X: Any) -> None:
        if not hasattr(self, "n_features"):
            self.n_features = X.shape[1]
        if X.shape[1] != self.n_features:
            raise ValueError(f"X has {X.shape[1]} column(s), but the model has {self.n_features}")

    def _check_sum_1(self, name: str) -> None:
        totals = np.add.reduce(np.asarray(getattr(self, name)), axis=-1)
        if [total for total in totals.ravel().tolist() if not abs(total - 1) <= _SLACK]:
            raise ValueError(f"{name}{' rows' * bool(totals.ndim)} must sum to 1, not {totals}")

    def _require_shape(self, name: str, shape: tuple[int, ...], dtype: Any = None) -> None:
        """Turn the attribute into an array, which must have this shape."""
        setattr(self, name, array := np.asarray(getattr(self, name), dtype))
        if array.shape != shape:
            wanted = tuple(map(int, shape))
            raise ValueError(f"{name} must have shape {wanted}, not {array.shape}")

    def _warn_of_little_data(self, X: Any) -> None:
        sizes = self._get_n_fit_scalars_per_param()
        if sizes is None:
            return
        if unknown := [letter for letter in self.params if letter not in sizes]:
            raise KeyError(f"params has {unknown[0]!r}, but the letters are {''.join(sizes)!r}")
        if X.size < (free := sum(sizes[letter] for letter in self.params)):
            _log.warning(
                "Expect a degenerate solution: %d free scalar parameters, and %d data points.",
                *(free, X.size),
            )

    def _get_n_fit_scalars_per_param(self) -> Any:
        """Count the free parameters under each letter of `params`."""
        raise not_implemented(self, "_get_n_fit_scalars_per_param")

    def _init(self, X: Any, lengths: Any = None) -> None:
        """Set the parameters from which a fit starts."""
        raise not_implemented(self, "_init")

    def _check(self) -> None:
        """Raise ValueError if the parameters are not those of a valid model."""
        raise not_implemented(self, "_check")

    def _do_mstep(self, stats: Stats) -> None:
        """Update the parameters from the sufficient statistics."""

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        """Turn the E-step's log-likelihood into the value that the monitor records."""
        return curr_logprob


def draw_index(cumulative: Floats, rng: Any) -> Any:
    """Draw an index from cumulative probabilities, with one number from the generator."""
    return (rng.rand() < cumulative).argmax()


def _map_states(posteriors: Floats) -> tuple[float, Ints]:
    states = posteriors.argmax(axis=1)
    return posteriors[np.arange(len(states)), states].sum(), states
