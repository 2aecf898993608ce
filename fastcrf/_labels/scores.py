"""Precision, recall and F1, from counts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcrf._labels.values import in_order, one_line


class Scores(NamedTuple):
    """The precision, recall and F1 of one label, or one kind of span.

    Attributes
    ----------
    precision, recall, f1 : float
    support : int
        The number of true instances.
    """

    precision: float
    recall: float
    f1: float
    support: int


class Report(dict[Any, Scores]):
    """A dict from each label, or kind of span, to its `Scores`. It prints as a table.

    Attributes
    ----------
    overall : Scores
        The scores of all the counts together: the micro average.
    """

    overall: Scores

    def average(self, average: str) -> Scores:
        """Average the scores, as scikit-learn does.

        Parameters
        ----------
        average : {"micro", "macro", "weighted"}
            `overall`; the mean of the rows; or their mean weighted by support.

        Returns
        -------
        Scores
        """
        if average not in ("micro", "macro", "weighted"):
            raise ValueError(f'average must be "micro", "macro" or "weighted", not {average!r}')
        if average == "micro":
            return self.overall
        rows = np.array(list(self.values()), float).reshape(-1, 4)
        weights = rows[:, 3] if average == "weighted" else np.ones(len(rows))
        precision, recall, f1 = (weights @ rows[:, :3] / max(weights.sum(), 1)).tolist()
        return Scores(precision, recall, f1, self.overall.support)

    def __str__(self) -> str:
        rows = [(one_line(label), scores) for label, scores in self.items()]
        rows.append(("overall", self.overall))
        width = max(len(name) for name, _ in rows)
        lines = [f"{name:{width}}{p:11.2%}{r:9.2%}{f:9.2%}{n:10,}" for name, (p, r, f, n) in rows]
        return "\n".join([f"{'':{width}}  precision   recall       F1   support", *lines])


Scores.__module__ = Report.__module__ = "fastcrf.metrics"  # where users and pickles find them


def _scores(right: int, predicted: int, true: int) -> Scores:
    return Scores(
        right / max(predicted, 1), right / max(true, 1), 2 * right / max(predicted + true, 1), true
    )


def report_of(counts: Mapping[Any, Sequence[int]]) -> Report:
    """Build a report from each kind's numbers of right, predicted and true instances."""
    found = {name: _scores(*row) for name, row in counts.items() if any(row)}
    report = Report({name: found[name] for name in in_order(found)})
    report.overall = _scores(*(sum(row[i] for row in counts.values()) for i in range(3)))
    return report
