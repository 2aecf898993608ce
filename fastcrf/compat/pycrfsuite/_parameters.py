"""CRFsuite's training parameters: the default of each, and what it does here."""

from typing import Any

from fastcrf._core.limits import MAX_VALUE

Table = dict[str, tuple[Any, str]]

_UNUSED = "Accepted and not used: fastcrf sets this itself."
_FEATURES: Table = {
    "feature.minfreq": (0.0, "The least sum of values for which a feature is kept."),
    "feature.possible_states": (False, "Weigh every pair of an attribute and a label."),
    "feature.possible_transitions": (False, "Weigh every pair of labels."),
}
_C2: Table = {"c2": (1.0, "The L2 penalty.")}
_PERIOD: Table = {"period": (10, "The iterations over which delta is measured; 0 turns it off.")}
_DELTA = "Stop when the loss falls by less than this share in a period."
_MOST = "The most iterations."
_PASSES: Table = {
    "max_iterations": (100, _MOST),
    "epsilon": (0.0, "Stop when the mean loss of a sequence is below this."),
}

PARAMETERS: dict[str, Table] = {
    "lbfgs": {
        **_FEATURES,
        "c1": (0.0, "The L1 penalty."),
        **_C2,
        "max_iterations": (2**31 - 1, _MOST),
        "num_memories": (6, _UNUSED),
        "epsilon": (1e-5, "Stop when the gradient's norm is this share of the weights'."),
        **_PERIOD,
        "delta": (1e-5, _DELTA),
        "linesearch": ("MoreThuente", _UNUSED),
        "max_linesearch": (20, _UNUSED),
    },
    "l2sgd": {
        **_FEATURES,
        **_C2,
        "max_iterations": (1000, _MOST),
        **_PERIOD,
        "delta": (1e-6, _DELTA),
        "calibration.eta": (0.1, _UNUSED),
        "calibration.rate": (2.0, _UNUSED),
        "calibration.samples": (1000.0, _UNUSED),
        "calibration.candidates": (10, _UNUSED),
        "calibration.max_trials": (20, _UNUSED),
    },
    "ap": {**_FEATURES, **_PASSES},
    "pa": {
        **_FEATURES,
        "type": (1, "0 takes the whole step, 1 caps it at c, and 2 softens it by 1 / 2c."),
        "c": (1.0, "How aggressive a step of type 1 or 2 is."),
        "error_sensitive": (True, "Ask for a wider margin where more labels are wrong."),
        "averaging": (True, "Keep the mean of the weights over all steps."),
        **_PASSES,
    },
    "arow": {
        **_FEATURES,
        "variance": (1.0, "The variance of each weight at the start."),
        "gamma": (1.0, "How much a step is held back."),
        **_PASSES,
    },
}
ALIASES = {"averaged-perceptron": "ap", "passive-aggressive": "pa"}


def convert(name: str, value: Any, default: Any) -> Any:
    """Convert a parameter's value to the type of its default. Numbers may come as text."""
    if isinstance(default, str):
        return value.decode() if isinstance(value, bytes) else str(value)
    least = -float("inf") if name == "feature.minfreq" else 0
    try:
        if least <= (number := float(value)) <= MAX_VALUE:
            return type(default)(number)
    except (OverflowError, TypeError, ValueError):
        pass
    raise ValueError(f"{name} must be a number from {least:g} to {MAX_VALUE:g}, not {value!r}")
