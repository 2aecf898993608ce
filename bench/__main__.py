"""Run the peers and fastcrf side by side, and print a table."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from bench import charts
from bench.measure import Curve, Result, Row, table
from fastcrf import show_config

SUITES = (
    *("chains", "crf", "settings", "hmm", "maxent"),
    *("tokens", "spans", "adapters", "layer", "cluster", "memory"),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="also draw the charts there")
    parser.add_argument("--only", nargs="+", metavar="PART", help="these parts of settings")
    arguments = parser.parse_args()
    suites = arguments.suites or (["settings"] if arguments.only else SUITES)
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")
    if (
        set(suites) - {"chains", "layer"}
        and not Path(os.environ.get("FASTCRF_DATA", ""), "conll2000").is_dir()
    ):
        parser.error("set FASTCRF_DATA to the folder of corpora; see docs/performance.md")
    if arguments.only:
        if suites != ["settings"]:
            parser.error("--only goes with the suite settings, and no other")
        from bench.settings import PARTS

        if unknown := set(arguments.only) - PARTS.keys():
            parser.error(f"there is no part {unknown.pop()!r}; there are {', '.join(PARTS)}")
        runs = [PARTS[name] for name in arguments.only]
    else:
        runs = (importlib.import_module(f"bench.{suite}").run for suite in suites)

    show_config()
    results: list[Result] = []
    for run in runs:
        for result in run():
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
