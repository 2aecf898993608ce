"""Read a CRFsuite training log as it arrives. Pickles name this module and its classes."""

import re
from fractions import Fraction
from typing import Any, NamedTuple

_HEAD = re.compile(r"\*{5} (?:Iteration|Epoch) #(\d+)")
_LABEL = re.compile(r" {4}(.*): \((\d+), (\d+), (\d+)\) \((\S+), (\S+), (\S+)\)")
_FIELDS = {
    "Loss": ("loss", float),
    "Feature norm": ("feature_norm", float),
    "Error norm": ("error_norm", float),
    "Active features": ("active_features", int),
    "Line search trials": ("linesearch_trials", int),
    "Line search step": ("linesearch_step", float),
    "Seconds required for this iteration": ("time", float),
}


class LabelScore(NamedTuple):
    """One label on held-out data: how often it was right, predicted and true, and its scores."""

    match: int
    model: int
    ref: int
    precision: float | None
    recall: float | None
    f1: float | None


class TrainLogParser:
    """The results of a training run.

    Attributes
    ----------
    iterations : list of dicts
        The figures of each; `last_iteration` is the latest.
    log : list of str
        Every fragment fed. Each of `events` is a name and the range of fragments that led to it.
    featgen_num_features, featgen_percent, featgen_seconds, training_seconds, storing_seconds
    """

    def __init__(self) -> None:
        self.state: str | None = None
        self.featgen_percent = -2
        self.featgen_num_features: int | None = None
        self.featgen_seconds: float | None = None
        self.training_seconds: float | None = None
        self.storing_seconds: float | None = None
        self.iterations: list[dict[str, Any]] = []
        self.last_iteration: Any = None
        self.log: list[str] = []
        self.events: list[tuple[str, int, int]] = []

    @property
    def last_log(self) -> str:
        """The text of the latest event."""
        return "".join(self.log[slice(*self.events[-1][1:])])

    def feed(self, line: str) -> str | None:
        """Take the next fragment of the log.

        Parameters
        ----------
        line : str

        Returns
        -------
        str or None
            The event that it completes, which is the name of a hook without "on_".
        """
        self.log.append(line)
        is_first, event = self.state is None, self._advance(line)
        if event := "start" if is_first else event:
            opens_the_next = event in ("prepared", "optimization_end")
            first = self.events[-1][2] if self.events else 0
            self.events.append((event, first, len(self.log) - opens_the_next))
        return event

    def _advance(self, line: str) -> str | None:
        title, _, value = line.partition(": ")
        state = self.state
        if state in (None, "STARTING"):
            self.state = "FEATGEN" if line.startswith("Feature generation") else "STARTING"
        elif state == "FEATGEN":
            if line == "." or line.isdigit():
                self.featgen_percent += 2
                return "featgen_progress"
            if title == "Number of features":
                self.featgen_num_features = int(value)
            elif title == "Seconds required":
                self.featgen_seconds, self.state = float(value), "AFTER_FEATGEN"
                return "featgen_end"
        elif state == "ITERATION":
            if line == "\n":
                self.state = "AFTER_ITERATION"
                return "iteration"
            self._read_figure(line, title, value)
        elif state == "STORING":
            if title == "Seconds required":
                self.storing_seconds = float(value)
            return "end" if line == "\n" else None
        elif head := _HEAD.match(line):
            self.state, self.last_iteration = "ITERATION", {"num": int(head[1]), "scores": {}}
            self.iterations.append(self.last_iteration)
            return "prepared" if state == "AFTER_FEATGEN" else None
        elif title == "Total seconds required for training":
            self.training_seconds = float(value)
        elif line.startswith("Storing the model"):
            self.state = "STORING"
            return "optimization_end"
        elif "terminated with error" in line and state == "AFTER_FEATGEN":
            self.state = "AFTER_ITERATION"
            return "prepare_error"
        return None

    def _read_figure(self, line: str, title: str, value: str) -> None:
        figures = self.last_iteration
        if label := _LABEL.match(line):
            name, *cells = label.groups()
            scores = [None if cell.startswith("*") else float(cell) for cell in cells[3:]]
            if cells[2] != "0" or cells[1] == "0":
                figures["scores"][name] = LabelScore._make([*map(int, cells[:3]), *scores])
        elif title in _FIELDS:
            key, kind = _FIELDS[title]
            figures[key] = kind(value)
        elif title.startswith("Macro-average"):
            averages = map(float, value.strip("()\n").split(", "))
            figures.update(zip(("avg_precision", "avg_recall", "avg_f1"), averages, strict=True))
        elif title in ("Item accuracy", "Instance accuracy"):
            right, _, total, _ = value.split()
            key, share = title.lower().replace(" ", "_"), Fraction(int(right), int(total) or 1)
            figures |= {key: share, f"{key}_float": float(share)}
