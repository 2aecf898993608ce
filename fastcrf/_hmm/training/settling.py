"""From an estimator's options to a model: what the data, given values or the last fit decide."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._core.arrays import as_floats
from fastcrf._core.limits import MAX_LABELS, flag, require_memory, whole_number
from fastcrf._hmm.data.columns import Key, as_key, as_keys
from fastcrf._hmm.data.record import Block, Data
from fastcrf._hmm.data.roles import Roles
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
from fastcrf._hmm.transitions import Logit, Stationary, Transitions
from fastcrf._labels.values import in_order

_REVIVED = 1e-10  # enough for EM to raise, and too little to change a likelihood


def expected_columns(hmm: Any) -> tuple[list[Part], Roles]:
    """Return the parts and roles by which a fit reads X. A warm start keeps its columns."""
    ids, covariates = (
        hmm.sequence_column,
        as_keys(hmm.transition_covariates, "transition_covariates"),
    )
    parts, ids = hmm._parts(), None if ids is None else as_key(ids, "sequence_column")
    if not (hmm.warm_start and hmm._fitted) or parts[0].prefix:
        return parts, Roles(ids, covariates)
    last = hmm._fitted.model
    return [parts[0]._replace(columns=last.parts[0].columns)], Roles(
        ids, covariates, last.roles.names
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
        parts, given = _with_alphabets(parts, data.symbols(), given, last, fixed)
    workers = [part.factors() for part in parts]
    data.set_alphabets([family for family, groups in workers for _ in groups])

    blocks, scales, settled = iter(data.sample.blocks), [], []
    for part, (family, groups) in zip(parts, workers, strict=True):
        for keys in groups:
            block, lags = next(blocks), family._terms()[0]
            _require_values(block, keys, lags, data.sample)
            scales.append(family._scale(block, lags + len(part.covariates)))
        settled.append(settled_by_data(part, block, scales[-1], len(classes)))
    transitions = _transitions(hmm, data.checked_logit(settled))
    fit = _with_values(
        Model.assemble(classes, transitions, data.roles, settled), given, fixed, last
    )
    is_labelled = data.sample.allowed is not None or (last is not None and last.labelled)
    return replace(fit, labelled=True) if is_labelled else fit, scales


def fit_from_values(hmm: Any) -> Fit:
    """Return the model whose parameters are all in the estimator's `init`."""
    (parts, roles), given = expected_columns(hmm), _given(hmm)
    classes, terms = _classes(hmm, [], given, None), Standard.plain(len(roles.covariates))
    parts = [settled_by_values(part, given, len(classes), roles) for part in parts]
    require_one_role(parts, roles)
    transitions = _transitions(hmm, Logit(terms, terms) if roles.covariates else None)
    model = Model.assemble(classes, transitions, roles, parts)
    expected = [*model.names, *(parts[0].names or {}).values()]
    if lacking := [name for name in dict.fromkeys(expected) if name not in given]:
        _require_known(model, given, (), "init")
        raise ValueError(f"{type(hmm).__name__}.from_params needs {' and '.join(lacking)} too")
    fit = _with_values(model, given, _fixed(hmm), None)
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


def _fixed(hmm: Any) -> list[str]:
    names = [hmm.fixed] if isinstance(hmm.fixed, str) else hmm.fixed
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"fixed must be a tuple of parameter names, not {names!r:.60}")
    return sorted(set(names))


def _classes(hmm: Any, labels: list[Any], given: Params, last: Model | None) -> list[Any]:
    """Return the labels of the states."""
    if hmm.n_components is not None:
        sizes = [whole_number(hmm.n_components, "n_components", 1)]
    else:  # a covariance may be tied, and then has no axis of states
        telling = [
            n for n in given if given[n].ndim and not str(n).endswith(("covars", "variance"))
        ]
        sizes = [len(given[n]) for n in sorted(telling, key=lambda n: n not in Transitions.names)]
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


def _transitions(hmm: Any, logit: Logit | None) -> Transitions:
    if not flag(hmm.stationary, "stationary"):
        return logit or Transitions()
    if logit is not None:
        raise ValueError(
            "with transition_covariates there is no one stationary distribution, so leave out "
            "stationary"
        )
    return Stationary()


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
) -> tuple[list[Part], Params]:
    """Settle each alphabet from the symbols in each block. A warm start widens the last one."""
    found, blocks = [], iter(symbols)
    before = {part.prefix: part.family for part in last.model.parts} if last else {}
    for part in parts:
        seen = list({symbol: None for _ in part.factors()[1] for symbol in next(blocks)})
        family, old = part.family, before.get(part.prefix)
        if isinstance(family, Categorical) and isinstance(old, Categorical):
            name, alphabet = part.name_of("probabilities"), old._alphabet
            if name not in fixed:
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
    unread = {"startprob"}.intersection(derived) if source == "init" else derived
    given = {name: value for name, value in given.items() if name not in unread}
    for option, names in (source, given), ("fixed", fixed):
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"{option} names {unknown[0]!r}; the parameters are {known}")
    return given


def _with_values(model: Model, given: Params, fixed: list[str], last: Fit | None) -> Fit:
    source = "init" if last is None else "the last fit, which warm_start goes on from,"
    given = _require_known(model, given, fixed, source)
    if lacking := [name for name in fixed if name not in given]:
        raise ValueError(f"fixed names {lacking[0]!r}, so init must give its value")
    theta = model.theta_with(given)
    if last is None:
        return Fit(model.with_theta(theta), model.given_zeros(theta, given), fixed)
    # EM cannot raise a probability from 0, though new data may need it. Given zeros stay.
    zeros = np.zeros(len(theta), bool)
    for name in given:
        slot, old = model.slots[name], last.model.slots[name]
        if slot.is_distribution and name not in fixed:
            if slot.shape == old.shape:
                slot.write(zeros, old.read(last.zeros) & (given[name] == 0))
            if given[name].min() < _REVIVED:
                raised = np.maximum(given[name], _REVIVED) * ~slot.read(zeros)
                slot.write(theta, raised / raised.sum(axis=-1, keepdims=True))
    return Fit(model.with_theta(theta), zeros, fixed)
