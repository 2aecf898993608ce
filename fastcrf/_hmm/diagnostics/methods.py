"""The methods with which a fitted HMM is checked and reported."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.arrays import generator
from fastcrf._core.limits import whole_number
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.diagnostics.errors import standard_errors
from fastcrf._hmm.diagnostics.forecasts import Forecast, Outlook
from fastcrf._hmm.diagnostics.residuals import residuals
from fastcrf._hmm.diagnostics.summary import Summary, summarise
from fastcrf._hmm.inference import Inference
from fastcrf._hmm.transitions.plain import chain_priors


class Diagnostics(Inference):
    def standard_errors(
        self,
        X: Any,
        y: Any = None,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Params:
        """Compute the standard errors of the parameters, from the observed information.

        With p free parameters this takes about p² passes over the data.

        Parameters
        ----------
        X, y, lengths, sample_weight
            As they were for `fit`.

        Returns
        -------
        dict
            Like `params_`. What is fixed has 0, and what lies on a boundary NaN, with a warning.
        """
        return self._errors(self._weighted(X, y, lengths, sample_weight))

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
        observed = self._weighted(X, y, lengths, sample_weight)
        n = observed.sample_size()
        return summarise(self._fit, self._errors(observed), self._evidence(observed), n)

    def _errors(self, observed: Observed) -> Params:
        fit = self._fit
        priors = chain_priors(self, fit.model.transitions, fit.fixed, fit.model.k, smoothing=0)
        return standard_errors(fit, observed, priors["startprob"], self.n_jobs)

    def residuals(self, X: Any, lengths: ArrayLike | None = None, *, random_state: Any = 0) -> Any:
        """Compute the normal pseudo-residuals of the one-step forecasts.

        If the model is right, each column's are independent and standard normal.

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
        model, (sequences, observed) = self._model, self._observe(X, lengths)
        names, rows = residuals(model, observed, generator(random_state), self.n_jobs)
        return sequences.per_position(rows, names)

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
            The covariates, if the model has any: a row for each step, or for each step of each
            sequence in turn.

        Returns
        -------
        Forecast
            With `mean` and ``quantile(q)``. They are exact but for what lags feed back beyond the
            first step, which is simulated; the mean of a Gaussian or StudentT is exact even then.
        """
        model, (sequences, observed) = self._model, self._observe(X, lengths)
        steps, ends = whole_number(steps, "steps", 1), observed.offsets
        if len(ends) < 2:
            raise ValueError("X has no sequence to go on from")
        futures = model.futures(future, steps, len(ends) - 1)
        outlooks = []
        for s, (states, tables) in enumerate(model.outlook(observed, futures, steps, self.n_jobs)):
            past = observed.data.take(np.arange(max(ends[s], ends[s + 1] - 1), ends[s + 1]))
            outlooks.append(
                Outlook(model, states, tables, model.family.future(past, futures[s], steps))
            )
        return Forecast(outlooks, sequences.single)

    def sort_states(self, by: str) -> Self:
        """Renumber the states, in place, so that a parameter rises from each to the next.

        Parameters
        ----------
        by : str
            A name in `params_`. Where a state has several numbers, the first decides, then the
            second, and so on. States that have labels keep them, and `classes_` is reordered.

        Returns
        -------
        self
        """
        fit, model = self._fit, self._model
        if not isinstance(by, str) or by not in model.public_names:
            raise ValueError(f"by must be one of {model.public_names}, not {by!r:.60}")
        if not model.state_axes(by) or model.family.is_shared(by):
            raise ValueError(f"{by} is the same for every state, and so cannot sort them")
        order = np.lexsort(model.params[by].reshape(model.k, -1).T[::-1])

        def moved(name: str, value: Any) -> Any:
            return value[np.ix_(*[order] * model.state_axes(name))]

        zeros: dict[str, Any] = {}
        for name, places in fit.zeros.items():
            is_zero = np.zeros(model.params[name].shape, bool)
            is_zero.flat[places] = True
            zeros[name] = np.flatnonzero(moved(name, is_zero))
        is_numbered = not fit.labelled and model.classes == list(range(model.k))
        classes = model.classes if is_numbered else [model.classes[state] for state in order]
        params = {name: moved(name, value) for name, value in model.params.items()}
        self._fitted = replace(
            fit, model=replace(model, classes=classes, params=params), zeros=zeros
        )
        return self
