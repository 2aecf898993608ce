"""An HMM's parameters as one flat vector θ, in which each has a named slot."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._core.arrays import as_floats
from fastcrf._core.limits import MAX_SCORE, MAX_VALUE, MAX_WEIGHT
from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.families import covariances
from fastcrf._kernels.checks import are_within, worst_total
from fastcrf._kernels.hmm.extrapolation import Kind

Params = dict[str, Floats]  # parameters by name

# What the axes of a parameter may stand for.
STATE, NEXT_STATE, MIX, COLUMN, SYMBOL, TERM, OTHER = (
    *("state", "next state", "mix", "column", "symbol", "term", "other"),
)


class Domain(NamedTuple):
    """Where a parameter may lie, and by its `Kind` the scale on which a fit extrapolates it."""

    kind: Kind
    low: float = 0
    high: float = MAX_VALUE
    may_forbid: bool = False


PROBABILITIES = Domain(Kind.ROWS)  # the last axis sums to 1
OUTCOMES = Domain(Kind.COLUMNS)  # the same, but stored with the states last, as kernels read it
SHARE = Domain(Kind.NON_NEGATIVE, 0, 1)  # the probability of one of two outcomes
GENERATOR = Domain(Kind.NON_NEGATIVE, 0, 1e60)  # rates of moves, whose diagonal is derived
LOGITS = Domain(Kind.REAL, -MAX_WEIGHT, MAX_WEIGHT, may_forbid=True)  # an intercept of -inf forbids


class Param(NamedTuple):
    """The declaration of a parameter. One with no domain may be anything."""

    shape: tuple[int, ...]
    axes: tuple[str, ...]
    domain: Domain | None
    shared: bool = False  # by all states
    tied: bool = False  # shared, and shown without an axis of states
    shared_terms: tuple[int, ...] = ()  # places on the last axis that are equal in all states
    reference: str = ""  # of a multinomial logit: the outcome that has zeros, in words


class Slot:
    """A parameter's stretch of θ, and the form in which users see it.

    A shared parameter is stored once, and repeated for each state when it is read. Where several
    columns are each modelled alone, the slot has a copy of the parameter for each, and users see
    them on a second axis. A single column has no axis, unless the slot `keeps_columns`.
    """

    def __init__(
        self, name: str, param: Param, first: int, copies: int = 1, keeps_columns: bool = True
    ) -> None:
        self.name, self.param, self.first, self.copies = name, param, first, copies
        self.domain, self.shared = param.domain, param.shared or param.tied
        self._stored_shape = (1, *param.shape[1:]) if self.shared else param.shape
        self.size = math.prod(self._stored_shape)  # of one copy
        self.span = slice(first, first + copies * self.size)
        self.is_transposed = self.domain == OUTCOMES
        self.is_distribution = self.is_transposed or self.domain == PROBABILITIES
        self.keeps_zeros = self.is_distribution or self.domain in (GENERATOR, SHARE)
        self.row_length = self._stored_shape[0 if self.is_transposed else -1] if param.shape else 1
        self.is_symmetric = param.axes.count(COLUMN) == 2 and param.shape[-1] > 1
        shown = list(zip(param.axes, param.shape, strict=True))
        if copies > 1:
            shown.insert(1, (COLUMN, copies))
        elif not keeps_columns:
            shown = [axis for axis in shown if axis != (COLUMN, 1)]
        self._hides_states = param.tied and len(shown) > 1
        shown = shown[1:] if self._hides_states else shown
        self.axes = tuple(meaning for meaning, _ in shown)
        self.shape = tuple(length for _, length in shown)

    def stored(self, theta: NDArray[Any], copy: int = 0) -> NDArray[Any]:
        """Return a writable view of the numbers that θ holds, or of any vector in its layout.

        Where θ has a row for each of several models, so has the result.
        """
        first = self.first + copy * self.size
        flat = theta[..., first : first + self.size]
        if self.is_transposed:
            return flat.reshape(theta.shape[:-1] + self._stored_shape[::-1]).mT
        return flat.reshape(theta.shape[:-1] + self._stored_shape)

    def view(self, theta: NDArray[Any], copy: int = 0) -> NDArray[Any]:
        """Return the parameter in its declared shape. The states of several models are stacked."""
        stored = self.stored(theta, copy)
        if self.shared:
            stored = stored.repeat(self.param.shape[0], axis=theta.ndim - 1)
        return stored if theta.ndim == 1 else stored.reshape(-1, *self.param.shape[1:])

    def place(self, copy: int = 0) -> tuple[int, int, int, int]:
        """Return where the numbers lie in θ, as the `Place` of updates.pxd."""
        axes, shape = self.param.axes, self.param.shape
        by_state = 0 if self.shared else math.prod(shape[1:])
        by_mix = math.prod(shape[2:]) if MIX in axes else 0
        return self.first + copy * self.size, by_state, by_mix, int(axes[-1] in (COLUMN, TERM))

    def read(self, theta: NDArray[Any]) -> NDArray[Any]:
        """Return the parameter as users see it."""
        if self.copies > 1:
            return np.stack([self.view(theta, copy) for copy in range(self.copies)], axis=1)
        return (self.stored(theta) if self._hides_states else self.view(theta)).reshape(self.shape)

    def write(self, theta: NDArray[Any], value: NDArray[Any]) -> None:
        """Set the parameter from a valid value in the form that users see."""
        for copy in range(self.copies):
            own, stored = value[:, copy] if self.copies > 1 else value, self.stored(theta, copy)
            is_repeated = self.shared and STATE in self.axes
            stored[...] = (own[:1] if is_repeated else own).reshape(stored.shape)

    def forbids(self, values: Floats) -> Bools:
        """Return which of its values rule an outcome out. A share of 1 rules out the other."""
        return (values == 0) | ((values == 1) & (self.domain == SHARE))

    def in_shape(self, array: NDArray[Any], name: str) -> NDArray[Any]:
        """Return an array in the slot's shape, if it only lacks axes that say nothing."""
        shape = self.shape
        if array.shape + (1,) * (len(shape) - array.ndim) == shape:
            return array.reshape(shape)
        if self.shared and STATE in self.axes and array.shape == shape[1:]:
            return np.broadcast_to(array, shape)
        if array.squeeze().shape == tuple(size for size in shape if size != 1):
            return array.reshape(shape)
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")

    def checked(self, value: ArrayLike, may_lack: bool = False) -> Floats:
        """Return a user's value in its proper shape, or raise an error that names its fault.

        If it `may_lack` entries, those are NaN.
        """
        given, name = as_floats(value, self.name), self.name
        array = given if given.shape == self.shape else self.in_shape(given, name)
        if self.domain == GENERATOR:
            array = np.where(np.eye(len(array)), 0, array)
        if may_lack and not are_within(array.ravel(), -np.inf, np.inf):
            self.require_alike(is_lacking := np.isnan(array), f"NaN in {name}")
            return np.where(is_lacking, np.nan, self.checked(self._filled(array, is_lacking)))
        if self.is_distribution:
            array = distribution(array, name, self.shape)
        else:
            limits = (-MAX_SCORE[64], MAX_SCORE[64]) if self.domain is None else self.domain[1:3]
            finite = array.reshape(given.shape) if self.shape == (*given.shape, 1) else array
            if self.domain == LOGITS:
                finite = np.where((array == -np.inf) & (np.arange(self.shape[-1]) == 0), 0, array)
            shaped(finite, name, self.shape, *limits)
        if self.shared or self.param.shared_terms:
            self.require_alike(array, name)
        return covariances.checked(array, name) if self.is_symmetric else array

    def _filled(self, array: Floats, is_lacking: NDArray[Any]) -> Floats:
        """Return a value with any valid numbers for those that it lacks."""
        if self.is_distribution:
            rest = 1 - np.nansum(array, axis=-1, keepdims=True)
            shares = np.maximum(rest, 0) / np.maximum(is_lacking.sum(axis=-1, keepdims=True), 1)
            return np.where(is_lacking, shares, array)
        if (
            self.is_symmetric
            and (is_lacking.any(axis=(-1, -2)) > is_lacking.all(axis=(-1, -2))).any()
        ):
            raise ValueError(f"each matrix of {self.name} must be given whole, or be all NaN")
        return np.where(is_lacking, np.eye(self.shape[-1]) if self.is_symmetric else 1, array)

    def require_alike(self, array: NDArray[Any], name: str) -> None:
        """Refuse a value or a mask that differs between states where they share the parameter."""
        if self.shared and STATE in self.axes and (array != array[0]).any():
            raise ValueError(f"{name} is shared, and so must be the same for every state")
        if (terms := self.param.shared_terms) and (array != array[0])[..., terms].any():
            raise ValueError(f"{name} has shared slopes, which must be the same for every state")

    def stored_prior(self, value: Floats, name: str) -> Floats:
        """Return an option of a prior in the shape that θ holds, so once if the slot is shared."""
        whole = np.broadcast_to(value, self.param.shape)
        if self.shared and (whole != whole[0]).any():
            raise ValueError(f"{self.name} is shared, so {name} must be the same for every state")
        return whole[: 1 if self.shared else None].copy()

    def n_free(self, free: NDArray[Any]) -> int:
        """Count the numbers that can be chosen independently, given a mask of free entries."""
        count = int(np.count_nonzero(free[self.span]))
        for copy in range(self.copies if self.param.shared_terms else 0):
            count -= int(self.stored(free, copy)[1:, ..., self.param.shared_terms].sum())
        if self.is_distribution:
            rows = (self.stored(free, copy).any(axis=-1) for copy in range(self.copies))
            return count - sum(map(int, map(np.count_nonzero, rows)))
        d = self.param.shape[-1] if self.is_symmetric else 1
        return count * (d + 1) // (2 * d)


def laid_out(params: Mapping[str, Param]) -> dict[str, Slot]:
    """Return a slot for each parameter, end to end from the start of θ."""
    slots, first = {}, 0
    for name, param in params.items():
        slots[name] = Slot(name, param, first, keeps_columns=False)
        first = slots[name].span.stop
    return slots


def shaped(value: ArrayLike, name: str, shape: tuple[int, ...], low: float, high: float) -> Floats:
    """Return an array of this shape and range. Trailing axes of length 1 may have been left out."""
    array = as_floats(value, name)
    if array.shape + (1,) * (len(shape) - array.ndim) != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not are_within(array.ravel(), low, high):
        place = np.argwhere(~((array >= low) & (array <= high)))[0].tolist()
        found = array[tuple(place)]
        raise ValueError(f"{name}{place or ''} is {found}, outside {low:g} to {high:g}")
    return array.reshape(shape)


def distribution(value: ArrayLike, name: str, shape: tuple[int, ...]) -> Floats:
    """Return rows of probabilities. Any that are a little off, as from printing, are normalised."""
    array = shaped(value, name, shape, 0, 1 + 1e-9)
    if array.size and worst_total(array.reshape(-1, shape[-1])) <= 1e-10:
        return array
    totals = array.sum(axis=-1, keepdims=True)
    errors = abs(totals - 1)
    if errors.max() > 1e-3:
        row = f"[{errors.argmax()}]" if array.ndim > 1 else ""
        raise ValueError(f"{name}{row} sums to {totals.flat[errors.argmax()]:g}, not 1")
    return array / totals


def prior(
    value: ArrayLike, name: str, shape: tuple[int, ...], low: float = 0, high: float = MAX_VALUE
) -> Floats:
    """Return an option of a prior, which may be anything that broadcasts, as a whole array."""
    if isinstance(value, float | int) and low <= value <= high:
        return np.full(shape, float(value))
    own = as_floats(value, name).shape
    if own + (1,) * (len(shape) - len(own)) == shape:
        own = shape
    if len(own) > len(shape) or any(a not in (1, b) for a, b in zip(own[::-1], shape[::-1])):  # noqa: B905
        raise ValueError(f"{name} must be a number or broadcast to shape {shape}, not {own}")
    return np.broadcast_to(shaped(value, name, own, low, high), shape).copy()


def pseudo_counts(value: ArrayLike, name: str, slot: Slot) -> Floats | None:
    """Return a Dirichlet prior's concentrations less 1, as θ holds the slot; None if all are 0."""
    if isinstance(value, float | int) and 0 <= value <= MAX_VALUE:
        return None if value == 1 else np.full(slot.size, value - 1.0)
    extra = slot.stored_prior(prior(value, name, slot.param.shape), name) - 1
    if not np.count_nonzero(extra):
        return None
    return np.ascontiguousarray(extra.T) if slot.is_transposed else extra
