"""What a fit leaves: seen as attributes, and saved as docs/format.md says."""

import functools
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._base.archive import Arrays, from_json, to_json
from fastcrf._core.arrays import as_indices, read_only
from fastcrf._core.limits import MAX_LABELS
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.model import HiddenChain, check_parameter
from fastcrf._labels.values import distinct_labels

_REVIVED = 1e-10  # enough for EM to raise, and too little to change a likelihood
_FORCED = 1 - 1e-4  # a probability that leaves the other states no real chance


@dataclass(frozen=True)
class Fit:
    model: HiddenChain
    zeros: dict[str, Ints]  # of the distributions: the flat places that were given as 0
    fixed: list[str]
    converged: bool
    history: list[dict[str, Any]]

    @property
    def n_parameters(self) -> int:
        model = self.model
        return sum(
            value.size - value.size // value.shape[-1] - len(self.zeros.get(name, ()))
            if name in model.distributions
            else model.family.n_free(name, value)
            for name, value in model.params.items()
            if name not in self.fixed
        )

    @functools.cached_property
    def forced_start(self) -> int | None:
        """The state in which every sequence must begin, if that was learned rather than given."""
        start = self.model.params["startprob"]
        is_learned = self.history and "startprob" not in self.fixed
        has_choice = len(start) - len(self.zeros.get("startprob", ())) > 1
        return int(start.argmax()) if is_learned and has_choice and start.max() > _FORCED else None

    def learned_zeros(self, name: str) -> Bools:
        """Where a distribution is 0 without having been given so."""
        learned: Bools = self.model.params[name] == 0
        learned.flat[self.zeros.get(name, [])] = False
        return learned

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
        if hmm._fitted is None:
            raise AttributeError(
                f"{self._name}_ can be set only once there is a model; make one with "
                f"{type(hmm).__name__}.from_params(...), or pass starting values as init="
            )
        model: HiddenChain = hmm._model
        changed = {self._name: check_parameter(model.family, self._name, value, model.k)}
        zeros = hmm._fit.zeros
        if not np.array_equal(changed[self._name], model.params[self._name]):
            zeros = zeros | zeros_of(model, changed)
        model = replace(model, params=model.params | changed)
        hmm._fitted = replace(hmm._fit, model=model, zeros=zeros)


def dump(fit: Fit) -> tuple[dict[str, Any], Arrays]:
    model = fit.model
    saved = zip(model.family.saved_keys, fields(model.family), strict=False)
    document = {
        "classes": to_json(model.classes),
        "emissions": {key: to_json(getattr(model.family, field.name)) for key, field in saved},
        "shapes": {name: value.shape for name, value in model.params.items()},
        "fit": {"fixed": fit.fixed, "converged": fit.converged, "history": fit.history},
        "zeros": {name: places.tolist() for name, places in fit.zeros.items()},
    }
    return document, {f"{name}.f64": value for name, value in model.params.items()}


def restore(
    document: dict[str, Any], arrays: Arrays, kind: Any, names: tuple[str, ...], *unsaved: Any
) -> Fit:
    """`kind` is the class of the family, and `unsaved` the last of its fields."""
    classes = distinct_labels(from_json(document["classes"]), "classes", MAX_LABELS)
    saved = [from_json(document["emissions"][key]) for key in kind.saved_keys]
    family = kind(*saved, *unsaved)
    params = {}
    for name in names:
        value = arrays[f"{name}.f64"].reshape(document["shapes"][name])
        params[name] = check_parameter(family, name, value, len(classes))
    places = document["zeros"]
    zeros = {name: as_indices(at, "zeros", params[name].size) for name, at in places.items()}
    report = (document["fit"][key] for key in ("fixed", "converged", "history"))
    return Fit(HiddenChain(family, classes, params), zeros, *report)
