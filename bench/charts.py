"""The charts in the docs."""

from pathlib import Path

from matplotlib.figure import Figure as Canvas

from bench.measure import Curve, Row, ratio


def speedups(rows: list[Row], path: Path) -> None:
    rows = [row for row in reversed(rows) if row.target]
    canvas = Canvas(figsize=(8, 1 + 0.3 * len(rows)), layout="constrained")
    axes = canvas.subplots()
    names = [f"{row.work} / {row.peer.split()[0].strip(',')}".replace("`", "") for row in rows]
    factors = [row.peer_time / row.all_threads for row in rows]
    bars = axes.barh(names, factors, color="#4878a8", label="measured, all threads")
    axes.bar_label(bars, list(map(ratio, factors)), padding=4)
    axes.scatter([row.target for row in rows], names, 150, "black", marker="|", label="target")
    axes.set(xscale="log", xlim=(1, 2.5 * max(factors)), xlabel="times faster than the peer")
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    canvas.legend(loc="outside lower right", ncols=2, frameon=False)
    canvas.savefig(path, dpi=110)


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
