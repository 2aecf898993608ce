"""What a fit leaves: seen as attributes, and saved as docs/format.md says."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._base.archive import Arrays, from_json, to_json
from fastcrf._core.arrays import as_indices, read_only
from fastcrf._core.limits import MAX_LABELS, MAX_WEIGHT
from fastcrf._core.read_only import ReadOnlyDict
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.columns import Roles, as_keys
from fastcrf._hmm.data.covariates import Standard
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import Family, shaped
from fastcrf._hmm.model import HiddenChain
from fastcrf._hmm.transitions.logit import Logit
from fastcrf._hmm.transitions.plain import PLAIN, Transitions
from fastcrf._hmm.transitions.stationary import Stationary
from fastcrf._labels.values import distinct_labels

_REVIVED = 1e-10  # enough for EM to raise, and too little to change a likelihood


@dataclass(frozen=True)
class Fit:
    model: HiddenChain
    zeros: dict[str, Ints]  # of the distributions: the flat places that were given as 0
    fixed: list[str]
    labelled: bool = False  # whether `y` named the states, even if by the numbers from 0
    converged: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def n_parameters(self) -> int:
        model = self.model
        free = model.params.keys() - {*self.fixed, *model.transitions.derived}
        return max(sum(map(self._n_free, free)) - model.family.n_constraints(model.params), 0)

    def _n_free(self, name: str) -> int:
        model, value = self.model, self.model.params[name]
        count, is_own = value.size, name not in model.chain_names
        if name in model.distributions:
            count -= value.size // value.shape[-1] + len(self.zeros.get(name, ()))
        elif not is_own:  # staying is the reference
            count -= value.size // model.k
        elif model.family.is_symmetric(name):
            count = value.size // value.shape[-1] * (value.shape[-1] + 1) // 2
        return count // model.k if is_own and model.family.is_shared(name) else count

    def revived(self, params: Params, fixed: set[str]) -> Params:
        """A warm start. EM cannot raise a probability from 0, though new data may need it."""
        params = params.copy()
        for name in set(self.model.distributions) - fixed - {"emissionprob"}:
            if params[name].min() < _REVIVED:
                raised = np.maximum(params[name], _REVIVED)
                raised.flat[self.zeros.get(name, [])] = 0
                params[name] = raised / raised.sum(axis=-1, keepdims=True)
        return params


def zeros_of(model: HiddenChain, given: Params) -> dict[str, Ints]:
    names = [name for name in model.distributions if name in given]
    names = [name for name in names if name not in model.transitions.derived]
    return {name: (given[name].ravel() == 0).nonzero()[0] for name in names}


class Parameter:
    """A fitted array. It is read-only, but may be replaced by another valid one."""

    def __init__(self, doc: str, name: str = "") -> None:
        self.__doc__, self._name = doc, name

    def __set_name__(self, owner: type, attribute: str) -> None:
        self._name = attribute.removesuffix("_")

    def __get__(self, hmm: Any, owner: type | None = None) -> Floats:
        if hmm is None:
            return self  # type: ignore[return-value]
        return read_only(hmm._model.params[self._name])

    def __set__(self, hmm: Any, value: ArrayLike) -> None:
        _assign(hmm, f"{self._name}_", {self._name: value})


class AllParameters:
    """The parameters by name, as read-only arrays. Assigning a dict replaces those that it names.

    `init` and `fixed` use the same names.
    """

    def __get__(self, hmm: Any, owner: type | None = None) -> Params:
        if hmm is None:
            return self  # type: ignore[return-value]
        model: HiddenChain = hmm._model
        return ReadOnlyDict({name: read_only(model.params[name]) for name in model.public_names})

    def __set__(self, hmm: Any, values: Mapping[str, ArrayLike]) -> None:
        if not isinstance(values, Mapping):
            raise ValueError(f"params_ must be a dict of values by name, not {values!r:.60}")
        _assign(hmm, "params_", values)


def _assign(hmm: Any, attribute: str, values: Mapping[str, ArrayLike]) -> None:
    """Replace some parameters of a fitted model: all of them or, if one is invalid, none."""
    if hmm._fitted is None:
        raise AttributeError(
            f"{attribute} can be set only once there is a model; make one with "
            f"{type(hmm).__name__}.from_params(...), or pass starting values as init="
        )
    model: HiddenChain = hmm._model
    if unknown := [name for name in values if name not in model.params]:
        raise ValueError(f"there is no parameter {unknown[0]!r}; there are {model.public_names}")
    checked = {name: model.check(name, value) for name, value in values.items()}
    changed = {name: v for name, v in checked.items() if not np.array_equal(v, model.params[name])}
    for name in changed.keys() & model.transitions.derived:
        source = model.transitions.names[-1]
        raise AttributeError(f"{name}_ follows from {source}, and so cannot be set")
    zeros = hmm._fit.zeros | zeros_of(model, changed)
    model = replace(model, params=model.transitions.complete(model.params | changed))
    hmm._fitted = replace(hmm._fit, model=model, zeros=zeros)


def dump(fit: Fit) -> tuple[dict[str, Any], Arrays]:
    model = fit.model
    document = {
        "classes": to_json(model.classes),
        "emissions": model.family.saved(),
        "shapes": {name: value.shape for name, value in model.params.items()},
        "labelled": fit.labelled,
        "fit": {"fixed": fit.fixed, "converged": fit.converged, "history": fit.history},
        "zeros": {name: places.tolist() for name, places in fit.zeros.items()},
    }
    if model.transitions is not PLAIN or model.roles != Roles():
        terms = model.transitions.terms if isinstance(model.transitions, Logit) else None
        document["chain"] = {
            "stationary": isinstance(model.transitions, Stationary),
            "sequence_column": model.roles.sequence_column,
            "covariates": list(model.roles.covariates),
            "terms": terms and [part.tolist() for part in terms],
            "names": model.roles.names,
        }
    return document, {f"{name}.f64": value for name, value in model.params.items()}


def restore(
    document: dict[str, Any],
    arrays: Arrays,
    read_family: Callable[[dict[str, Any], int], tuple[Family, Iterable[str]]],
) -> Fit:
    """From what was saved and the number of states, `read_family` gives it and its names."""
    classes = distinct_labels(from_json(document["classes"]), "classes", MAX_LABELS)
    family, names = read_family(document["emissions"], len(classes))
    model, params = HiddenChain(family, classes, {}, *_chain(document.get("chain"))), {}
    for name in *model.chain_names, *names:
        value = arrays[f"{name}.f64"].reshape(document["shapes"][name])
        params[name] = model.check(name, value)
    places = document["zeros"]
    zeros = {name: as_indices(at, "zeros", params[name].size) for name, at in places.items()}
    record = {key: document["fit"][key] for key in ("fixed", "converged", "history")}
    labelled = bool(document.get("labelled"))  # the files of 0.1.0 do not say
    return Fit(replace(model, params=params), zeros, labelled=labelled, **record)


def _chain(saved: dict[str, Any] | None) -> tuple[Transitions, Roles]:
    if saved is None:
        return PLAIN, Roles()
    (ids,) = as_keys(saved["sequence_column"], "sequence_column") or (None,)
    names = None if saved["names"] is None else list(map(str, saved["names"]))
    roles = Roles(ids, as_keys(saved["covariates"], "covariates"), names)
    if not roles.covariates:
        return Stationary() if saved["stationary"] else PLAIN, roles
    terms = shaped(saved["terms"], "terms", (2, len(roles.covariates)), -MAX_WEIGHT, MAX_WEIGHT)
    return Logit(Standard(*terms), Standard(*terms)), roles
