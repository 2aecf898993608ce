"""From an estimator's options to a model: what the data, given values or the last fit decide."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._core.arrays import as_floats, is_ordered
from fastcrf._core.limits import MAX_LABELS, flag, require_memory, whole_number
from fastcrf._core.types import Bools
from fastcrf._hmm.chains.kinds import chain_for
from fastcrf._hmm.chains.transitions import Covariates, Transitions
from fastcrf._hmm.data.columns import Key, as_key, as_keys
from fastcrf._hmm.data.record import Block, Data
from fastcrf._hmm.data.roles import NO_ROLES, Roles
from fastcrf._hmm.families.base import Scale
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.model import Fit, Model
from fastcrf._hmm.parameters import Params
from fastcrf._hmm.parts import (
    Part,
    require_one_role,
    settled_by_data,
    settled_by_values,
    with_alphabet,
)
from fastcrf._hmm.regression import Standard
from fastcrf._hmm.training.partitions import TrainingData
from fastcrf._labels.values import in_order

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
    return [parts[0]._replace(columns=last.parts[0].columns)], replace(
        roles, names=last.roles.names
    )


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
        parts, given = _with_alphabets(parts, data.symbols(), given, last, fixed, hmm.unseen)
    workers = [part.factors() for part in parts]
    data.set_alphabets([family for family, groups in workers for _ in groups])

    blocks, scales, settled = iter(data.sample.blocks), [], []
    for part, (family, groups) in zip(parts, workers, strict=True):
        for keys in groups:
            block, lags = next(blocks), family._terms()[0]
            _require_values(block, keys, lags, data.sample)
            scales.append(family._scale(block, lags * len(keys) + len(part.covariates)))
        settled.append(settled_by_data(part, block, scales[-1], len(classes)))
    transitions = _transitions(hmm, classes, data.roles, *data.checked_covariates(settled))
    exact = () if last is None else getattr(last.model.transitions, "exact", ())
    if exact and exact != getattr(transitions, "exact", ()):  # as after `sort_states`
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
        telling = [
            n for n in given if given[n].ndim and not str(n).endswith(("covars", "variance"))
        ]
        sizes = [
            len(given[n]) for n in sorted(telling, key=lambda n: n not in ("startprob", "transmat"))
        ]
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
    return chain_for(roles, flag(hmm.stationary, "stationary"), hmm.durations, exact, *found)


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


def _with_alphabets(
    parts: list[Part],
    symbols: list[dict[Any, None]],
    given: Params,
    last: Fit | None,
    fixed: Collection[str],
    unseen: str,
) -> tuple[list[Part], Params]:
    """Settle each alphabet from the symbols in each block. A warm start widens the last one."""
    found, blocks = [], iter(symbols)
    before = {part.prefix: part.family for part in last.model.parts} if last else {}
    for part in parts:
        seen = list({symbol: None for _ in part.factors()[1] for symbol in next(blocks)})
        family, old = part.family, before.get(part.prefix)
        if isinstance(family, Categorical) and family.symbols and unseen == "missing":
            if family._is_dna and set("acgt") <= set(seen):
                raise ValueError(
                    f"{part.title}: X seems to be DNA whose repeats are in lower case, and those "
                    "would count as missing. Pass it in upper case, or put N in their place"
                )
            seen = [symbol for symbol in seen if symbol in family._index] or seen
        if isinstance(family, Categorical) and isinstance(old, Categorical):
            alphabet = old._alphabet
            if not any(old._terms()) and (name := part.name_of("probabilities")) not in fixed:
                new = [s for s in seen if family.symbols is None or s in family._index]
                alphabet, table = _widened(old, given[name], new)
                given = given | {name: table}
            part = part._replace(family=family._with_alphabet(alphabet))
        found.append(with_alphabet(part, seen, given) if isinstance(family, Categorical) else part)
    return found, given


def _widened(old: Categorical, table: Any, seen: list[Any]) -> tuple[Sequence[Any], Any]:
    """Return an alphabet that has the symbols seen too, and a table that can emit them all."""
    union = dict.fromkeys([*old._alphabet, *seen])
    alphabet = old._alphabet if len(union) == len(old._alphabet) else in_order(union)
    index = {symbol: i for i, symbol in enumerate(alphabet)}
    wide = np.zeros((*table.shape[:-1], len(alphabet)))
    wide[..., [index[symbol] for symbol in old._alphabet]] = table
    is_needed = np.isin(np.arange(len(alphabet)), [index[symbol] for symbol in seen])
    wide += (is_needed & ~wide.any(axis=0)) / len(alphabet)
    return alphabet, wide / wide.sum(axis=-1, keepdims=True)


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
        given = model.transitions.translated(model.slots, given)
    given = _require_known(model, given, masks, source)
    if lacking := [name for name in masks if name not in given or name not in named]:
        raise ValueError(f"fixed names {lacking[0]!r}, so init must give its value")
    theta = model.theta_with(given, may_lack)
    fixed, held = _held(model, theta, masks) if masks else ([], None)
    if last is None:
        return Fit(model.with_theta(theta), model.given_zeros(theta, given), fixed, held=held)
    # EM cannot raise a probability from 0, though new data may need it. Given zeros stay.
    zeros, revived = np.zeros(len(theta), bool), theta.copy()
    for name in given:
        slot, old = model.slots[name], last.model.slots[name]
        if slot.keeps_zeros and name not in fixed and slot.shape == old.shape:
            slot.write(zeros, old.read(last.zeros) & slot.forbids(given[name]))
    free = model.with_theta(theta).free(zeros if held is None else zeros | held, fixed)
    for slot in map(model.slots.__getitem__, given):
        if slot.is_distribution and given[slot.name].min() < _REVIVED:
            values, is_free = given[slot.name], slot.read(free)
            raised = np.maximum(values, _REVIVED) * is_free
            totals = [own.sum(axis=-1, keepdims=True) for own in (values * is_free, raised)]
            scaled = raised * totals[0] / np.where(totals[1], totals[1], 1)
            slot.write(revived, np.where(is_free, scaled, values))
    return Fit(model.with_theta(revived), zeros, fixed, held=held)


def _held(model: Model, theta: Any, masks: dict[str, Any]) -> tuple[list[str], Bools | None]:
    """Return the parameters that stay whole, and the single entries of the others that stay."""
    fixed, held = [], np.zeros(len(theta), bool)
    owners = {slot.name: (own, f.family) for f in model.factors for own, slot in f.slots.items()}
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
            if name in owners and (cause := owners[name][1]._check_mask(owners[name][0], mask)):
                raise ValueError(f"{option} cannot fix just these entries: {cause}")
            slot.write(held, mask)
    return fixed, held if held.any() else None
