"""Which attributes decided each label of a prediction."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.arrays import copy_if_iterator, is_ordered
from fastcrf._core.types import Ints
from fastcrf._features.corpus import Corpus
from fastcrf._linear.fitted import Fit
from fastcrf._linear.model import LinearModel


class Explanation(NamedTuple):
    """Why a position got its label and not the runner-up.

    The numbers in `features` and `context` add up to the fall in the labelling's log probability
    if this one label were changed to `rival`.

    Attributes
    ----------
    label, probability
        The predicted label, and its marginal probability.
    rival
        The most probable other label; None if the model has no other. Given the true labels, it
        is the true one wherever `label` is wrong.
    features : list of (attribute, float)
        Value times weight for the label, less that for the rival; the largest in size first.
    context : float
        The same for the transitions from and to the neighbours, and the start and end. It is
        infinite where constraints forbid the rival between these neighbours. For `MaxEnt`, it is
        the label's intercept less the rival's.
    """

    label: Any
    probability: float
    rival: Any
    features: list[tuple[Any, float]]
    context: float


def explain(fit: Fit, corpus: Corpus, y: Any) -> list[Explanation]:
    """Explain each position of a corpus of one sequence."""
    model, names, weights = fit.model, fit.attributes, fit.state_weights
    path, marginals, n = model.decode(corpus), model.marginals(corpus), corpus.n_positions
    probabilities = marginals[np.arange(n), path].tolist()
    marginals[np.arange(n), path] = -1
    rivals = marginals.argmax(axis=1)
    if y is not None:
        gold = _gold(y, model.classes, n)
        rivals = np.where((gold < 0) | (gold == path), rivals, gold)
    dense = model.schema.dense_attributes()
    margins = _margins(model, corpus, path, rivals) if model.layout.n_tables and n else None
    end = model.layout.end(model.weights)  # MaxEnt's intercept
    explanations = []
    for j, (label, rival) in enumerate(zip(path.tolist(), rivals.tolist(), strict=True)):
        entries = slice(*corpus.starts[j : j + 2])
        attributes = corpus.attributes[entries]
        values = np.ones(len(attributes)) if corpus.values is None else corpus.values[entries]
        if corpus.dense is not None:
            attributes, values = np.r_[attributes, dense], np.r_[values, corpus.dense[j]]
        attributes, values = fit.rows_of(attributes[attributes >= 0]), values[attributes >= 0]
        rows = weights[attributes].toarray()
        shares: dict[Any, float] = defaultdict(float)
        for attribute, share in zip(
            attributes, values * (rows[:, label] - rows[:, rival]), strict=True
        ):
            shares[names[attribute]] += float(share)
        features = sorted((pair for pair in shares.items() if pair[1]), key=lambda p: -abs(p[1]))
        if margins is None:
            context = float(end[label] - end[rival])
        else:
            context = float(margins[j]) - math.fsum(shares.values())
        other = None if rival == label else model.classes[rival]
        explanations.append(
            Explanation(model.classes[label], probabilities[j], other, features, context)
        )
    return explanations


def _gold(y: Any, classes: list[Any], n: int) -> Ints:
    """Look up the number of each true label. None becomes -1."""
    labels = list(copy_if_iterator(y)) if is_ordered(y) else None
    if labels is None or len(labels) != n:
        raise ValueError(f"y must be a list of {n} labels, one for each position, not {y!r:.60}")
    for j, label in enumerate(labels):
        if label is not None and not (isinstance(label, Hashable) and label in classes):
            raise ValueError(
                f"y has {label!r:.40} at position {j}, which is not among the labels, "
                f"{classes!r:.200}; put None there"
            )
    return np.array([-1 if label is None else classes.index(label) for label in labels], np.int64)


def _margins(model: LinearModel, corpus: Corpus, path: Any, rivals: Any) -> Any:
    """Compute how far the path's score falls when each label alone is changed to its rival."""
    chain, _ = model.potentials(corpus)
    at = np.arange(len(path))
    tables = np.broadcast_to(chain.tables, (len(path) - 1, *chain.tables.shape[-2:]))

    def touching(labels: Any) -> Any:
        into = np.r_[chain.start[labels[0]], tables[at[:-1], path[:-1], labels[1:]]]
        onward = np.r_[tables[at[:-1], labels[:-1], path[1:]], chain.end[labels[-1]]]
        return into + chain.scores[at, labels] + onward

    return touching(path) - touching(rivals)
