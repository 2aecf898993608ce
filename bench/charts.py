"""The charts in the docs."""

from pathlib import Path

from matplotlib.figure import Figure as Canvas

from bench.measure import Curve


def convergence(curves: list[Curve], path: Path) -> None:
    canvas = Canvas(figsize=(7, 4), layout="constrained")
    axes = canvas.subplots()
    for curve in curves:
        axes.loglog(curve.seconds, curve.excess, marker=".", label=curve.name)
    axes.axhline(1e-4, color="grey", linestyle=":", label="default tol")
    axes.set(
        xlabel="seconds, encoding included",
        ylabel="objective / minimum − 1",
        title=curves[0].corpus,
    )
    axes.spines[["top", "right"]].set_visible(False)
    canvas.legend(loc="outside right center", frameon=False)
    canvas.savefig(path, dpi=110)
