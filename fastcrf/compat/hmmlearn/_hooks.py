"""The private methods that subclasses override, which see one sequence at a time."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf.compat.hmmlearn import _hmmc
from fastcrf.compat.hmmlearn._densities import quiet_log
from fastcrf.compat.hmmlearn.utils import log_normalize, normalize

Stats = dict[str, Any]
Lattices = tuple[Floats, float, Floats, Floats, Floats]  # likelihoods, log Z, posteriors, α, β

# Where one of these is overridden, each sequence must pass through it.
POSTERIOR_HOOKS = ("_compute_posteriors_log", "_compute_posteriors_scaling")
LATTICE_HOOKS = (
    *("_fit_log", "_fit_scaling", "_accumulate_sufficient_statistics", *POSTERIOR_HOOKS),
    *("_accumulate_sufficient_statistics_log", "_accumulate_sufficient_statistics_scaling"),
)

Model = TypeVar("Model", bound=type)

_OWN_METHODS: set[Callable[..., Any]] = set()


def built_in(model: Model) -> Model:
    """Record the methods of one of the stand-in's classes, so that `overrides` can spot others."""
    for base in model.__mro__:
        _OWN_METHODS.update(filter(inspect.isfunction, vars(base).values()))
    return model


def overrides(model: object, names: Iterable[str]) -> bool:
    """Tell whether a subclass or a patch has replaced any of these methods."""
    for name in names:
        method = getattr(model, name)
        if getattr(method, "__self__", None) is not model:
            return True
        if getattr(method, "__func__", None) not in _OWN_METHODS:
            return True
    return False


def not_implemented(model: object, name: str) -> NotImplementedError:
    return NotImplementedError(f"{type(model).__name__} must define {name}")


def require_either(model: object, owner: type, names: tuple[str, str]) -> None:
    """Require an override of one of two methods, which in `owner` fall back on each other."""
    if all(getattr(getattr(model, n), "__func__", None) is getattr(owner, n) for n in names):
        raise not_implemented(model, " or ".join(names))


class Hooks:
    """The default hooks, which do what hmmlearn's do, through `_hmmc`."""

    n_components: int
    params: str
    implementation: str
    startprob_: Any
    transmat_: Any

    # The names of the hooks that give log densities and densities, to scoring and to the E-step.
    _scoring_likelihoods = _fitting_likelihoods = ("_compute_log_likelihood", "_compute_likelihood")

    def _is_scaling(self) -> bool:
        if self.implementation not in ("log", "scaling"):
            raise KeyError(
                f"implementation must be 'log' or 'scaling', not {self.implementation!r}"
            )
        return self.implementation == "scaling"

    def _fitting_chain(self) -> tuple[Any, Any]:
        """Return the start and transition tables that the E-step uses."""
        return self.startprob_, self.transmat_

    def _compute_log_likelihood(self, X: Any) -> Floats:
        """Compute the (samples, states) log densities. Define this or `_compute_likelihood`."""
        require_either(self, Hooks, self._scoring_likelihoods)
        return quiet_log(self._compute_likelihood(X))

    def _compute_likelihood(self, X: Any) -> Floats:
        require_either(self, Hooks, self._scoring_likelihoods)
        with np.errstate(under="ignore"):
            return np.exp(self._compute_log_likelihood(X))

    def _generate_sample_from_state(self, state: int, random_state: Any) -> Any:
        return ()

    def _compute_posteriors_log(self, fwdlattice: Floats, bwdlattice: Floats) -> Floats:
        joint = fwdlattice + bwdlattice
        log_normalize(joint, axis=1)
        with np.errstate(under="ignore"):
            return np.exp(joint, out=joint)

    def _compute_posteriors_scaling(self, fwdlattice: Floats, bwdlattice: Floats) -> Floats:
        joint = fwdlattice * bwdlattice
        normalize(joint, axis=1)
        return joint

    def _lattices_of(self, chain: tuple[Any, Any], frames: Floats, scaling: bool) -> Lattices:
        if scaling:
            log_z, alpha, factors = _hmmc.forward_scaling(*chain, frames)
            beta = _hmmc.backward_scaling(*chain, frames, factors)
            return frames, log_z, self._compute_posteriors_scaling(alpha, beta), alpha, beta
        log_z, alpha = _hmmc.forward_log(*chain, frames)
        beta = _hmmc.backward_log(*chain, frames)
        return frames, log_z, self._compute_posteriors_log(alpha, beta), alpha, beta

    def _fit_log(self, X: Any) -> Lattices:
        frames = getattr(self, self._fitting_likelihoods[0])(X)
        return self._lattices_of(self._fitting_chain(), frames, scaling=False)

    def _fit_scaling(self, X: Any) -> Lattices:
        frames = getattr(self, self._fitting_likelihoods[1])(X)
        return self._lattices_of(self._fitting_chain(), frames, scaling=True)

    def _decode_viterbi(self, X: Any) -> tuple[float, Ints]:
        return _hmmc.viterbi(self.startprob_, self.transmat_, self._compute_log_likelihood(X))

    def _estep_begin(self) -> None:
        """Prepare for a pass over the data."""

    def _initialize_sufficient_statistics(self) -> Stats:
        """Return zero counts of sequences, of first states and of transitions."""
        k = self.n_components
        return {"nobs": 0, "start": np.zeros(k), "trans": np.zeros((k, k))}

    def _accumulate_sufficient_statistics(
        self, stats: Stats, X: Any, lattice: Any, posteriors: Any, fwdlattice: Any, bwdlattice: Any
    ) -> None:
        """Add one sequence to `stats`. The lattices are logs unless `implementation` is scaling."""
        add = self._accumulate_sufficient_statistics_log
        if self._is_scaling():
            add = self._accumulate_sufficient_statistics_scaling
        add(stats, X, lattice, posteriors, fwdlattice, bwdlattice)

    def _accumulate_sufficient_statistics_log(
        self, stats: Stats, X: Any, lattice: Any, posteriors: Any, fwdlattice: Any, bwdlattice: Any
    ) -> None:
        self._count_starts(stats, 1, posteriors[0])
        if "t" in self.params:
            table = self._fitting_chain()[1]
            logs = _hmmc.compute_log_xi_sum(fwdlattice, table, bwdlattice, lattice)
            with np.errstate(under="ignore"):
                stats["trans"] += np.exp(logs)

    def _accumulate_sufficient_statistics_scaling(
        self, stats: Stats, X: Any, lattice: Any, posteriors: Any, fwdlattice: Any, bwdlattice: Any
    ) -> None:
        self._count_starts(stats, 1, posteriors[0])
        if "t" in self.params:
            table = self._fitting_chain()[1]
            stats["trans"] += _hmmc.compute_scaling_xi_sum(fwdlattice, table, bwdlattice, lattice)

    def _count_starts(self, stats: Stats, n_sequences: int, posteriors: Floats) -> None:
        stats["nobs"] += n_sequences
        if "s" in self.params:
            stats["start"] += posteriors
