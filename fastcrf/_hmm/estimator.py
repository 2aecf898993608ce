"""`HMM`: the options of every hidden Markov estimator, whatever it emits."""

from __future__ import annotations

import inspect
import os
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from fastcrf._base.archive import Arrays
from fastcrf._base.estimator import with_fit
from fastcrf._core.arrays import as_floats
from fastcrf._core.limits import MAX_LABELS, require_memory, whole_number
from fastcrf._core.partitions import Partitions
from fastcrf._hmm import fitted
from fastcrf._hmm.cautions import warn_of_rows
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.emissions.custom import Custom, CustomMStep, parameter_names
from fastcrf._hmm.emissions.family import Family, MStep
from fastcrf._hmm.fitted import Fit, Parameter, zeros_of
from fastcrf._hmm.fitting import fit_hmm, read_partition
from fastcrf._hmm.inference import CHOICES, Inference
from fastcrf._hmm.model import CHAIN_NAMES, HiddenChain, check_parameter
from fastcrf._hmm.training_data import TrainingData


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
    algorithm : {"auto", "baum-welch"}
        "auto" tries several starts briefly, extrapolates between the steps of EM, and gives up
        restarts that cannot win. "baum-welch" takes plain textbook steps, as ``tol=0`` does too.
    unseen : {"missing", "impossible", "error"}
        What a symbol that no state emits is, when predicting or scoring. As "missing" it has
        probability 1, and scores warn of that.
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
    algorithm: str = "auto"
    unseen: str = "missing"

    _emission_names: ClassVar[tuple[str, ...]] = ()
    _family_type: ClassVar[type[Family]] = Custom
    _needs_y = False

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls._own_options |= CHOICES.keys() & {*vars(cls), *inspect.get_annotations(cls)}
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
        part, sequences = read_partition(self, X, y, lengths, sample_weight)
        if y is None and isinstance(part.data, Numbers):
            warn_of_rows(sequences)
        fit_hmm(self, TrainingData(Partitions([part]), sequences), validation, checkpoint)
        return self

    # What the built-in families override.

    def _family(self, data: Any, given: Params) -> Family:
        """The emissions that suit this data or, without any, these parameters."""
        if not (hasattr(self, "log_density") and hasattr(self, "estimate")):
            raise TypeError(f"{type(self).__name__} must define log_density and estimate")
        d, columns = (0, None) if data is None else (data.values.shape[1], data.columns)
        return Custom(d, columns, with_fit(self, None))

    def _m_step(self, family: Any, observed: Observed, k: int) -> MStep:
        return CustomMStep(family, observed.data)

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

    def _dump(self) -> tuple[dict[str, Any], Arrays]:
        return fitted.dump(self._fit)

    def _restore(self, document: dict[str, Any], arrays: Arrays) -> None:
        hooks = [with_fit(self, None)] if self._family_type is Custom else []
        names = CHAIN_NAMES + self._emission_names
        self._fitted = fitted.restore(document, arrays, self._family_type, names, *hooks)


def is_built_in(model: object) -> bool:
    return isinstance(model, HMM) and model._family_type is not Custom
