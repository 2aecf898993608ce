"""Run the peers and fastcrf side by side, and print a table."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from bench import charts
from bench.measure import Curve, Result, Row, table
from fastcrf import show_config

SUITES = ("chains", "crf", "hmm", "maxent", "tokens", "adapters", "cluster", "memory")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="also draw the charts there")
    arguments = parser.parse_args()
    suites = arguments.suites or SUITES
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")
    if (
        set(suites) != {"chains"}
        and not Path(os.environ.get("FASTCRF_DATA", ""), "conll2000").is_dir()
    ):
        parser.error("set FASTCRF_DATA to the folder of corpora; see docs/performance.md")

    show_config()
    results: list[Result] = []
    for suite in suites:
        for result in importlib.import_module(f"bench.{suite}").run():
            print(result, file=sys.stderr, flush=True)
            results.append(result)
    print(f"\n{table(results)}")
    if arguments.charts and (rows := [r for r in results if isinstance(r, Row)]):
        charts.speedups(rows, arguments.charts / "speedups.png")
    for corpus, name in {"chunk": "convergence", "ewt": "scaling"}.items():
        curves = [r for r in results if isinstance(r, Curve) and r.corpus == corpus]
        if arguments.charts and curves:
            charts.convergence(curves, arguments.charts / f"{name}.png")


if __name__ == "__main__":
    main()
