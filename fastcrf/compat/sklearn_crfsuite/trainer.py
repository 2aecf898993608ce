"""The trainer that `CRF` uses by default."""

from typing import Any

from fastcrf.compat.pycrfsuite import Trainer

_SHOWN = {
    "time": ".2f",
    "loss": ".2f",
    "active_features": "d",
    "avg_f1": ".3f",
    "item_accuracy_float": ".3f",
    "feature_norm": ".2f",
}


class LinePerIterationTrainer(Trainer):
    """A `Trainer` that prints one line for each iteration, and held-out scores at the end."""

    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        cells = (f"{name}={info[name]:{style}}" for name, style in _SHOWN.items() if name in info)
        print(f"Iter {info['num']:<3}", *cells)

    def on_optimization_end(self, log: str) -> None:
        for label, score in (self.logparser.last_iteration or {"scores": {}})["scores"].items():
            if score.ref:
                print(f"{label}: precision={score.precision} recall={score.recall} f1={score.f1}")
        print(log, end="")
