"""From an estimator's options to a model: what the data, given values or the last fit decide."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._core.arrays import as_floats, is_ordered
from fastcrf._core.limits import MAX_LABELS, flag, require_memory, whole_number
from fastcrf._core.partitions import Partitions
from fastcrf._core.types import Bools
from fastcrf._hmm.alphabets import with_alphabet, with_alphabets
from fastcrf._hmm.chains.kinds import chain_for
from fastcrf._hmm.chains.transitions import Covariates, Transitions
from fastcrf._hmm.data import lists
from fastcrf._hmm.data.columns import Key, as_key, as_keys
from fastcrf._hmm.data.record import Block, Data
from fastcrf._hmm.data.roles import NO_ROLES, Roles
from fastcrf._hmm.families.base import Scale
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.model import Fit, Model
from fastcrf._hmm.parameters import Params
from fastcrf._hmm.parts import (
    Part,
    alphabet_of,
    require_one_role,
    settled_by_data,
    settled_by_values,
)
from fastcrf._hmm.regression import Standard
from fastcrf._hmm.training.partitions import Partition, TrainingData

_REVIVED = 1e-10  # enough for EM to raise, and too little to change a likelihood


def expected_columns(hmm: Any) -> tuple[list[Part], Roles]:
    """Return the parts and roles by which a fit reads X. A warm start keeps its columns."""
    parts, roles, ids, time = hmm._parts(), NO_ROLES, hmm.sequence_column, hmm.time_column
    of_moves = as_keys(hmm.transition_covariates, "transition_covariates")
    of_start = as_keys(hmm.start_covariates, "start_covariates")
    if of_moves or of_start or ids is not None or time is not None:
        ids = None if ids is None else as_key(ids, "sequence_column")
        time = None if time is None else as_key(time, "time_column")
        roles = Roles(ids, of_moves, None, time, of_start)
    if not (hmm.warm_start and hmm._fitted):
        return parts, roles
    last = hmm._fitted.model
    roles = replace(roles, levels=last.roles.levels or {})
    if parts[0].prefix:
        return parts, roles
    part = parts[0]._replace(columns=last.parts[0].columns)
    return [part], replace(roles, names=last.roles.names)


def training_data(
    hmm: Any, X: Any, y: Any, lengths: Any = None, weights: Any = None
) -> TrainingData:
    """Read X as one partition in memory; a fit on Dask has many."""
    parts, roles = expected_columns(hmm)
    if lists.may_be_ambiguous(X):
        known = hmm._model.parts if hmm.warm_start and hmm._fitted else parts
        X = lists.for_fit(X, y, lengths, weights, alphabet_of(known))
    return TrainingData(Partitions([Partition.read(X, y, lengths, weights, parts, roles)]))


def initial_model(hmm: Any, data: TrainingData, last: Fit | None) -> tuple[Fit, list[Scale]]:
    """Return the model that a fit begins with, and the scale of each of its factors.

    Its θ is NaN for what each restart draws.
    """
    given, fixed = _given(hmm), _fixed(hmm)
    if last is not None:
        _refuse_new_columns(data.parts[0], data.roles)
    classes = _classes(hmm, data.labels, given, last.model if last else None)
    data.set_states(classes)
    parts, given = data.parts, given if last is None else last.model.params
    if any(isinstance(part.family, Categorical) for part in parts):
        parts, given = with_alphabets(parts, data.symbols(), given, last, fixed, hmm.unseen)
    data.set_alphabets(parts)
    blocks, scales, settled = iter(data.sample.blocks), [], []
    for part in parts:
        family = part.worker
        for keys in part.groups:
            block, lags = next(blocks), family._terms()[0]
            _require_values(block, keys, lags, data.sample)
            scales.append(family._scale(block, lags * len(keys) + len(part.covariates)))
        settled.append(settled_by_data(part, block, scales[-1], len(classes)))
    transitions = _transitions(hmm, classes, data.roles, *data.checked_covariates(settled))
    exact = () if last is None else last.model.transitions.exact
    if exact and exact != transitions.exact:  # as after `sort_states`
        names = [classes[state] for state in exact]
        raise ValueError(f"warm_start goes on from exact_states={names}, so pass those")
    fit = _with_values(
        Model.assemble(classes, transitions, data.roles, settled), given, fixed, last
    )
    is_labelled = data.sample.allowed is not None or (last is not None and last.labelled)
    return replace(fit, labelled=True) if is_labelled else fit, scales


def fit_from_values(hmm: Any) -> Fit:
    """Return the model whose parameters are all in the estimator's `init`."""
    (parts, roles), given = expected_columns(hmm), _given(hmm)
    roles = replace(roles, levels={})
    classes = _classes(hmm, [], given, None)
    parts = [with_alphabet(part, [], given) for part in parts]
    parts = [settled_by_values(part, given, len(classes), roles) for part in parts]
    require_one_role(parts, roles)
    units = [Standard.plain(len(keys)) for keys in (roles.start_covariates, roles.covariates)]
    at_zero = [Covariates(own.centre, own) if len(own.centre) else None for own in units]
    model = Model.assemble(classes, _transitions(hmm, classes, roles, *at_zero), roles, parts)
    expected = [*model.names, *(parts[0].names or {}).values()]
    if lacking := [name for name in dict.fromkeys(expected) if name not in given]:
        _require_known(model, given, (), "init")
        raise ValueError(f"{type(hmm).__name__}.from_params needs {' and '.join(lacking)} too")
    fit = _with_values(model, given, _fixed(hmm), None, may_lack=False)
    return replace(fit, model=model.finished(fit.model.theta))


def _refuse_new_columns(part: Part, roles: Roles) -> None:
    """Refuse columns that a bare family would model, if a warm start did not keep the last ones."""
    if not part.prefix and (new := roles.others(0, part.columns + part.covariates)):
        raise ValueError(
            f"X has the columns {new!r:.200}, which the last fit had not; drop them, or fit "
            "without warm_start"
        )


def _given(hmm: Any) -> Params:
    init = {} if hmm.init is None else hmm.init
    if not isinstance(init, Mapping):
        raise ValueError(f"init must be a dict of starting values, not {init!r:.60}")
    return {name: as_floats(value, name) for name, value in init.items()}


def _fixed(hmm: Any) -> dict[str, Any]:
    """Return the names that stay, each with a mask of its entries, or with None if all stay."""
    names = [hmm.fixed] if isinstance(hmm.fixed, str) else hmm.fixed
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise ValueError(
            f"fixed must be a tuple of parameter names, or a dict of masks, not {names!r:.60}"
        )
    masks = names if isinstance(names, Mapping) else {}
    return {name: masks.get(name) for name in sorted(names)}


def _classes(hmm: Any, labels: list[Any], given: Params, last: Model | None) -> list[Any]:
    """Return the labels of the states."""
    if hmm.n_components is not None:
        sizes = [whole_number(hmm.n_components, "n_components", 1)]
    else:  # a covariance may be tied, and then has no axis of states
        telling = [n for n in given if not str(n).endswith(("covars", "variance"))]
        telling.sort(key=lambda n: n not in ("startprob", "transmat"))
        sizes = [len(given[n]) for n in telling if given[n].ndim]
    if last is not None:
        if sizes and sizes[0] != last.k:
            raise ValueError(f"warm_start cannot go from {last.k} states to {sizes[0]}")
        return last.classes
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


def _transitions(hmm: Any, classes: list[Any], roles: Roles, *found: Any) -> Transitions:
    exact: tuple[int, ...] = ()
    if type(labels := hmm.exact_states) is not tuple or labels:
        labels = () if labels is None else labels if is_ordered(labels) else [labels]
        if unknown := [label for label in labels if label not in classes]:
            raise ValueError(
                f"exact_states names {unknown[0]!r:.40}; the states are {classes!r:.200}"
            )
        exact = tuple(sorted(set(map(classes.index, labels))))
    is_stationary = flag(hmm.stationary, "stationary")
    return chain_for(len(classes), roles, is_stationary, hmm.durations, exact, *found)


def _require_values(block: Block, keys: Sequence[Key], lags: int, sample: Data) -> None:
    """Refuse a block that lacks any value in one of its columns."""
    if not block.has_gaps:
        return
    is_empty = [not block.present().any()]
    if block.takes_gaps:
        is_empty = np.isnan(block.values).all(axis=0).tolist()
    if any(is_empty):
        if not lags and len(sample.blocks) == 1 and all(is_empty):
            raise ValueError("there is no data to fit: every row of X has a missing value")
        key, cause = keys[is_empty.index(True)], " after its lags" * bool(lags)
        raise ValueError(f"column {key!r} of X has no value{cause} to fit; drop it")


def _require_known(model: Model, given: Params, fixed: Collection[str], source: str) -> Params:
    """Refuse unknown names, and leave out the derived ones, so that `params_` may serve as init."""
    known, derived = tuple(model.names), model.transitions.derived
    unread = {"startprob"}.intersection(derived) if source == "init" else derived.keys()
    given = {name: value for name, value in given.items() if name not in unread}
    for option, names in (source, given), ("fixed", fixed):
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"{option} names {unknown[0]!r}; the parameters are {known}")
    return given


def _with_values(
    model: Model, given: Params, masks: dict[str, Any], last: Fit | None, may_lack: bool = True
) -> Fit:
    source = "init" if last is None else "the last fit, which warm_start goes on from,"
    named = given.keys()
    if last is None:
        given = model.transitions.translated(given)
    given = _require_known(model, given, masks, source)
    if lacking := [name for name in masks if name not in given or name not in named]:
        raise ValueError(f"fixed names {lacking[0]!r}, so init must give its value")
    theta = model.theta_with(given, may_lack)
    fixed, held = _held(model, theta, masks)
    if last is None:
        return Fit(model.with_theta(theta), model.given_zeros(theta, given), held, fixed)
    # EM cannot raise a probability from 0, though new data may need it. Given zeros stay.
    zeros, revived = np.zeros(len(theta), bool), theta.copy()
    for name in given:
        slot, old = model.slots[name], last.model.slots[name]
        if slot.keeps_zeros and name not in fixed and slot.shape == old.shape:
            slot.write(zeros, old.read(last.zeros) & slot.forbids(given[name]))
    free = model.with_theta(theta).free(zeros | held, fixed)
    for slot in map(model.slots.__getitem__, given):
        if slot.is_distribution and given[slot.name].min() < _REVIVED:
            values, is_free = given[slot.name], slot.read(free)
            raised = np.maximum(values, _REVIVED) * is_free
            totals = [own.sum(axis=-1, keepdims=True) for own in (values * is_free, raised)]
            scaled = raised * totals[0] / np.where(totals[1], totals[1], 1)
            slot.write(revived, np.where(is_free, scaled, values))
    return Fit(model.with_theta(revived), zeros, held, fixed)


def _held(model: Model, theta: Any, masks: dict[str, Any]) -> tuple[list[str], Bools]:
    """Return the parameters that stay whole, and the single entries of the others that stay."""
    fixed, held = [], np.zeros(len(theta), bool)
    for name, mask in masks.items():
        slot, option = model.slots[name], f"fixed[{name!r}]"
        mask = np.asarray(True if mask is None else mask)
        if mask.dtype.kind not in "biu" or not (mask == mask.astype(bool)).all():
            raise ValueError(f"{option} must be a mask of True and False, not {mask!r:.60}")
        mask = slot.in_shape(mask, option) != 0 if mask.ndim else np.full(slot.shape, bool(mask))
        if np.isnan(slot.read(theta)[mask]).any():
            raise ValueError(f"{option} holds an entry that is NaN in init; give it, or free it")
        if mask.all():
            fixed.append(name)
        elif mask.any():
            slot.require_alike(mask, option)
            if slot.is_symmetric and (mask.any(axis=(-1, -2)) > mask.all(axis=(-1, -2))).any():
                raise ValueError(f"{option} must fix a covariance matrix whole or not at all")
            owners = {s.name: (own, f.family) for f in model.factors for own, s in f.slots.items()}
            if name in owners and (cause := owners[name][1]._check_mask(owners[name][0], mask)):
                raise ValueError(f"{option} cannot fix just these entries: {cause}")
            slot.write(held, mask)
    return fixed, held
