"""A fitted HMM's parameters as attributes: how they are read, replaced and reordered."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.arrays import read_only
from fastcrf._core.read_only import ReadOnlyDict
from fastcrf._core.types import Floats
from fastcrf._hmm import logits
from fastcrf._hmm.model import Fit, Model
from fastcrf._hmm.parameters import NEXT_STATE, STATE, Params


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
        model: Model = hmm._model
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
    model: Model = hmm._model
    if unknown := [name for name in values if name not in model.slots]:
        raise ValueError(f"there is no parameter {unknown[0]!r}; there are {model.public_names}")
    theta, zeros = model.theta_with(values), hmm._fit.zeros.copy()
    for slot in map(model.slots.__getitem__, values):
        if np.array_equal(theta[slot.span], model.theta[slot.span]):
            continue
        if slot.name in model.transitions.derived:
            source = model.transitions.derived[slot.name]
            raise AttributeError(f"{slot.name}_ follows from {source}, and so cannot be set")
        zeros[slot.span] = model.given_zeros(theta, [slot.name])[slot.span]
    hmm._fitted = replace(hmm._fit, model=model.finished(theta), zeros=zeros)


def in_order_of(fit: Fit, by: str) -> Fit:
    """Return the fit with its states renumbered, so that a parameter rises along them."""
    model = fit.model
    if not isinstance(by, str) or by not in model.public_names:
        raise ValueError(f"by must be one of {model.public_names}, not {by!r:.60}")
    if STATE not in model.slots[by].axes or model.slots[by].shared:
        raise ValueError(f"{by} is the same for every state, and so cannot sort them")
    order = np.lexsort(model.params[by].reshape(model.k, -1).T[::-1])
    theta, zeros, held = model.theta.copy(), fit.zeros.copy(), fit.held.copy()
    for slot in model.slots.values():
        reordered = np.ix_(*(order for axis in slot.axes if axis in (STATE, NEXT_STATE)))
        for vector in theta, zeros, held:
            slot.write(vector, slot.read(vector)[reordered])
    for slot in model.transitions.slots.values():
        if slot.param.reference:  # which may now be another state
            logits.rebase(slot, theta)
    is_numbered = not fit.labelled and model.classes == list(range(model.k))
    classes = model.classes if is_numbered else [model.classes[state] for state in order]
    model = replace(model, classes=classes, transitions=model.transitions.reordered(order))
    return replace(fit, model=model.with_theta(theta), zeros=zeros, held=held)
