"""`HMM`: the options of every hidden Markov estimator, whatever it emits."""

from __future__ import annotations

import inspect
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._base.archive import Arrays, from_json
from fastcrf._base.estimator import with_fit
from fastcrf._core.arrays import as_floats
from fastcrf._core.limits import MAX_LABELS, flag, require_memory, whole_number
from fastcrf._core.partitions import Partitions
from fastcrf._hmm import fitted
from fastcrf._hmm.data import lists
from fastcrf._hmm.data.columns import Key, Roles, as_key, as_keys
from fastcrf._hmm.data.covariates import Standard
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.diagnostics.methods import Diagnostics
from fastcrf._hmm.emissions.custom import Custom, CustomMStep, parameter_names
from fastcrf._hmm.emissions.family import Family, MStep, label_smoothing
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.fitted import Fit, Parameter, zeros_of
from fastcrf._hmm.fitting import fit_hmm, read_partition
from fastcrf._hmm.model import HiddenChain
from fastcrf._hmm.parts import settling
from fastcrf._hmm.parts.joint import Parts
from fastcrf._hmm.parts.m_step import PartsMStep
from fastcrf._hmm.parts.part import Part, parts_of
from fastcrf._hmm.training_data import TrainingData
from fastcrf._hmm.transitions.logit import COEF, Logit
from fastcrf._hmm.transitions.plain import PLAIN, Transitions
from fastcrf._hmm.transitions.stationary import Stationary


@dataclass(eq=False, repr=False)
class HMM(Diagnostics, kind="HMM"):
    """A hidden Markov model from parts: a start, transitions, and a family for each column.

    One table holds the responses, the covariates and the ids. A column is given by its name or
    number. For a family of your own, subclass `fastcrf.emissions.Family`.

    A subclass may instead define ``log_density(self, X, a, b, ...)``, ``estimate(self, X,
    posteriors)`` and optionally ``draw(self, states, rng, a, b, ...)``, and then has the parameters
    ``a_``, ``b_``.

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
    stationary : bool
        Start from the stationary distribution of the transitions.
    sequence_column : column, optional
        Ids that cut the table into sequences. The rows of each must lie together.
    startprob_prior, transmat_prior : float or array_like, optional
        Dirichlet concentrations: each count gains its concentration less 1, so 1 is plain maximum
        likelihood. By default the start has 1 + 1/k for k states, so that new data may begin in
        any of them. The moves have 1, or with `y` 1.001, so that any label may follow another.
    init : dict, optional
        Starting values by their names in `params_`. The rest are drawn at each restart.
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
    algorithm : {"auto", "baum-welch"}
        "auto" tries several starts briefly, extrapolates between the steps of EM, and gives up
        restarts that cannot win. "baum-welch" takes plain textbook steps, as ``tol=0`` does too.
    unseen : {"rare", "missing", "impossible", "error"}
        What a symbol that no state emits is, when predicting or scoring. The first three give it
        the probability 1e-10, 1 or 0 in every state.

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
    fixed: Collection[str] = ()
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
            Of shapes (states,) and (states, states). Pass None for `startprob` with `stationary`,
            and for `transmat` with `transition_coef`.
        **more
            Each other parameter, by its name in `params_`, and any of the constructor's options.

        Returns
        -------
        HMM
        """
        known = {*cls._emission_names, COEF}
        is_open = cls._family_type is Custom and not cls._emission_names  # its parts name them
        options = inspect.signature(cls).parameters
        names = [name for name in more if name in known or (is_open and name not in options)]
        init = {"startprob": startprob, "transmat": transmat} | {n: more.pop(n) for n in names}
        hmm = cls(init={name: value for name, value in init.items() if value is not None}, **more)
        given, roles = hmm._given(), hmm._roles()
        hmm.n_components = k = len(hmm._classes([], given, None))
        p = len(roles.covariates)
        terms = Standard(np.zeros(p), np.ones(p))
        transitions = hmm._transitions(Logit(terms, terms) if p else None)
        family = hmm._family(None, given, k)
        names = [*transitions.names, *hmm._names_of(family)]
        given = hmm._chosen(given, names, transitions, is_warm=False)
        if lacking := [name for name in names if name not in given]:
            raise ValueError(f"{cls.__name__}.from_params needs {' and '.join(lacking)} too")
        model = HiddenChain(family, list(range(k)), {}, transitions, roles)
        params = {name: model.check(name, given[name]) for name in names}
        hmm.init = {name: value.copy() for name, value in params.items()}
        model = replace(model, params=transitions.complete(family.finished(params)))
        hmm._fitted = Fit(model, zeros_of(model, params), sorted(hmm._fixed()))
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
        X = lists.for_fit(X, y, lengths, sample_weight, self._alphabet())
        part, sequences = read_partition(self, X, y, lengths, sample_weight)
        fit_hmm(self, TrainingData(Partitions([part]), sequences), validation, checkpoint)
        return self

    # What the presets override.

    def _family(self, data: Any, given: Params, k: int) -> Family:
        """The emissions that suit this data or, without any, these parameters."""
        if (parts := self._parts()) is not None:
            if data is None:
                return settling.from_values(parts, given, k, self._roles())
            is_warm = self.warm_start and self._fitted
            return settling.settled(data, given, k, self._model.family if is_warm else None)
        if not (hasattr(self, "log_density") and hasattr(self, "estimate")):
            raise TypeError(
                f"{type(self).__name__} needs emissions=, such as fastcrf.emissions.Gaussian(); or "
                "else a subclass must define log_density and estimate"
            )
        d, columns = (0, None) if data is None else (data.values.shape[1], data.columns)
        return Custom(d, columns, with_fit(self, None))

    def _m_step(self, family: Any, observed: Observed, k: int) -> MStep:
        if isinstance(family, Parts):
            return PartsMStep(family, observed.data, label_smoothing(observed))
        return CustomMStep(family, observed.data)

    def _alphabet(self) -> Sequence[Any] | None:
        """The symbols that are known before a fit; None unless it emits one column of symbols."""
        if self.warm_start and self._fitted:
            return self._model.family.alphabet
        parts = self._parts() or []
        if len(parts) == 1 and isinstance(family := parts[0].family, Categorical):
            return family.symbols or ()
        return None

    def _resume(self, last: HiddenChain, family: Any, data: Any) -> tuple[Family, Params]:
        """The family and parameters with which a warm start goes on."""
        if isinstance(family, Parts):
            return family, last.params
        columns = getattr(last.family, "columns", None)
        return replace(family, columns=columns or family.columns), last.params

    # The options.

    def _parts(self) -> list[Part] | None:
        if self.emissions is None or self._family_type is not Custom:
            return None
        if self._emission_names:
            raise ValueError(f"{type(self).__name__} defines log_density, so leave out emissions")
        return parts_of(self.emissions)

    def _roles(self) -> Roles:
        ids = self.sequence_column
        covariates = as_keys(self.transition_covariates, "transition_covariates")
        return Roles(None if ids is None else as_key(ids, "sequence_column"), covariates)

    def _transitions(self, logit: Logit | None) -> Transitions:
        """`logit` is that of the covariates, if there are any."""
        if not flag(self.stationary, "stationary"):
            return PLAIN if logit is None else logit
        if logit is not None:
            raise ValueError(
                "with transition_covariates there is no one stationary distribution, so leave out "
                "stationary"
            )
        return Stationary()

    def _names_of(self, family: Family) -> Iterable[str]:
        return family.forms if isinstance(family, Parts) else self._emission_names

    def _chosen(
        self, given: Params, names: Sequence[str], transitions: Transitions, *, is_warm: bool
    ) -> Params:
        """Those not derived, after a check of every name. So `params_` may serve as `init`."""
        known = tuple(names)
        unread = transitions.derived if is_warm else ["startprob"]
        given = {
            name: value for name, value in given.items() if name in known or name not in unread
        }
        source = "the last fit, which warm_start goes on from," if is_warm else "init"
        for option, own in (source, given), ("fixed", sorted(self._fixed())):
            if unknown := [name for name in own if name not in known]:
                raise ValueError(f"{option} names {unknown[0]!r}; the parameters are {known}")
        return given

    def _given(self) -> Params:
        init = {} if self.init is None else self.init
        if not isinstance(init, Mapping):
            raise ValueError(f"init must be a dict of starting values, not {init!r:.60}")
        return {name: as_floats(value, name) for name, value in init.items()}

    def _fixed(self) -> set[str]:
        names = [self.fixed] if isinstance(self.fixed, str) else self.fixed
        if not isinstance(names, Collection) or not all(isinstance(n, str) for n in names):
            raise ValueError(f"fixed must be a tuple of parameter names, not {names!r:.60}")
        return set(names)

    def _classes(self, labels: list[Any], given: Params, warm: HiddenChain | None) -> list[Any]:
        telling = [
            n for n in given if given[n].ndim and not str(n).endswith(("covars", "variance"))
        ]
        sizes = [len(given[n]) for n in sorted(telling, key=lambda n: n not in PLAIN.names)]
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

    def _dump(self) -> tuple[dict[str, Any], Arrays]:
        return fitted.dump(self._fit)

    def _restore(self, document: dict[str, Any], arrays: Arrays) -> None:
        self._fitted = fitted.restore(document, arrays, self._saved_family)

    def _saved_family(self, saved: dict[str, Any], k: int) -> tuple[Family, Iterable[str]]:
        if self._family_type is Custom and not self._emission_names and "parts" in saved:
            family: Family = Parts.restored(saved, k)
        else:
            hooks = [with_fit(self, None)] if self._family_type is Custom else []
            fields = [from_json(saved[key]) for key in self._family_type.saved_keys]
            family = self._family_type(*fields, *hooks)
        return family, self._names_of(family)


@dataclass(eq=False, repr=False)
class Preset(HMM):
    """An HMM whose emissions are settled by its class."""

    emissions: ClassVar[None] = None  # type: ignore[misc]


def runs_on_cluster(model: object) -> bool:
    """Whether its M-step needs no more than what the partitions hand back."""
    return isinstance(model, HMM) and (
        model._family_type is not Custom or model._parts() is not None
    )
