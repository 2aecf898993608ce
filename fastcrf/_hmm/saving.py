"""A fit as a saved model, in the form that docs/limits.md describes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastcrf._base.archive import Arrays, from_json, spell_out, to_json
from fastcrf._core.arrays import as_indices
from fastcrf._core.limits import MAX_LABELS, MAX_WEIGHT
from fastcrf._hmm.chains.kinds import chain_for
from fastcrf._hmm.chains.transitions import Covariates, Transitions
from fastcrf._hmm.data.columns import as_keys
from fastcrf._hmm.data.roles import Roles
from fastcrf._hmm.families.base import Family
from fastcrf._hmm.model import Fit, Model
from fastcrf._hmm.parameters import shaped
from fastcrf._hmm.parts import Part
from fastcrf._hmm.regression import Standard
from fastcrf._labels.values import distinct_labels

Document = dict[str, Any]


def dump(fit: Fit, emissions: Document) -> tuple[Document, Arrays]:
    model, roles = fit.model, fit.model.roles
    chain = model.transitions
    distributions = [slot for slot in model.slots.values() if slot.keeps_zeros]
    document = {
        "classes": to_json(model.classes),
        "emissions": emissions,
        "chain": {
            "stationary": chain.stationary,
            "sequence_column": roles.sequence_column,
            "covariates": list(roles.covariates),
            "terms": _saved_covariates(chain.of_moves),
            "start_covariates": list(roles.start_covariates),
            "start_terms": _saved_covariates(chain.of_start),
            "levels": to_json(roles.levels or {}),
            "time_column": roles.time_column,
            "exact_states": list(chain.exact),
            "durations": to_json(getattr(chain, "family", None)),
            "names": roles.names,
        },
        "shapes": {name: value.shape for name, value in model.params.items()},
        "zeros": {
            slot.name: np.flatnonzero(slot.read(fit.zeros)).tolist() for slot in distributions
        },
        "held": np.flatnonzero(fit.held).tolist(),
        "labelled": fit.labelled,
        "fit": {"fixed": fit.fixed, "converged": fit.converged, "history": fit.history},
    }
    return document, {f"{name}.f64": value for name, value in model.params.items()}


def restore(
    document: Document, arrays: Arrays, read_parts: Callable[[Document, Roles], list[Part]]
) -> Fit:
    """Check and rebuild a fit. `read_parts` takes the document and the roles."""
    classes = distinct_labels(from_json(document["classes"]), "classes", MAX_LABELS)
    # Release 0.1.0 left out a plain chain, and did not say whether a fit had labels.
    plain: Document = {"stationary": False, "sequence_column": None, "covariates": []}
    chain = document.get("chain", plain | {"names": document["emissions"].get("columns")})
    transitions, roles = _chain(chain, len(classes))
    values = {
        name: arrays[f"{name}.f64"].reshape(shape) for name, shape in document["shapes"].items()
    }
    model = Model.assemble(
        classes, transitions, roles, read_parts(document, roles), sum(map(np.size, values.values()))
    )
    model = model.finished(model.theta_with({name: values[name] for name in model.slots}))
    zeros = np.zeros(len(model.theta), bool)
    for name, places in document["zeros"].items():
        is_zero = np.zeros(values[name].size, bool)
        is_zero[as_indices(places, "zeros", len(is_zero))] = True
        model.slots[name].write(zeros, is_zero.reshape(model.slots[name].shape))
    record = document["fit"]
    fixed = [model.slots[name].name for name in record["fixed"]]
    labelled = bool(document.get("labelled"))
    held = np.zeros(len(zeros), bool)
    held[as_indices(document.get("held", []), "held", len(held))] = True
    outcome = labelled, record["converged"], record["history"]
    return Fit(model, zeros & model.given_zeros(model.theta, model.slots), held, fixed, *outcome)


def _saved_covariates(found: Covariates | None) -> list[list[float]] | None:
    return found and [found.centre.tolist(), found.units.spread.tolist()]


def _restored_covariates(saved: Any, count: int) -> Covariates | None:
    if not count:
        return None
    units = Standard(*shaped(saved, "terms", (2, count), -MAX_WEIGHT, MAX_WEIGHT))
    return Covariates(units.centre, units)


def _chain(saved: Document, k: int) -> tuple[Transitions, Roles]:
    (ids,) = as_keys(saved["sequence_column"], "sequence_column") or (None,)
    (time,) = as_keys(saved.get("time_column"), "time_column") or (None,)
    names = None if saved["names"] is None else list(map(str, saved["names"]))
    of_start = as_keys(saved.get("start_covariates"), "start_covariates")
    factors = from_json(saved.get("levels", to_json({}))).items()
    levels = {key: tuple(distinct_labels(list(own), "levels", MAX_LABELS)) for key, own in factors}
    roles = Roles(ids, as_keys(saved["covariates"], "covariates"), names, time, of_start, levels)
    transitions = chain_for(
        k,
        roles,
        bool(saved["stationary"]),
        from_json(saved.get("durations")),
        tuple(as_indices(saved.get("exact_states", []), "exact_states", k).tolist()),
        _restored_covariates(saved.get("start_terms"), len(of_start)),
        _restored_covariates(saved.get("terms"), len(roles.covariates)),
    )
    return transitions, roles


def saved_parts(parts: list[Part]) -> Document:
    return {"parts": to_json([part[:5] for part in map(list, parts)])}


def restored_parts(saved: Document) -> list[Part]:
    parts = []
    for prefix, family, columns, covariates, shapes in from_json(saved["parts"]):
        keys = as_keys(columns, "columns"), as_keys(covariates, "covariates")
        if not keys[0] or len(keys[1]) != len(family._terms()[1]):
            raise ValueError("a part has the wrong columns")
        parts.append(Part(prefix, family, *keys, None if family._is_built_in else shapes))
    if not parts:
        raise ValueError("its emissions have no parts")
    return parts


def _spelled(family: Family) -> list[Any]:
    options = family._options()
    arrays = [name for name, value in options.items() if isinstance(value, np.ndarray)]
    return [family._kind, options, arrays]


def _from_spelling(spelled: list[Any]) -> Family:
    kind, options, arrays = spelled
    if (cls := Family._kinds.get(kind)) is None:
        raise ValueError(f"it has the emissions {kind!r}; define that class first, or upgrade")
    options = options | {name: np.array(options[name]) for name in arrays}
    if cls._is_built_in:
        return cls(**options)
    family = object.__new__(cls)
    vars(family).update(options)
    return family


spell_out("family", Family, _spelled, _from_spelling)
