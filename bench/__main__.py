"""Run the peers and fastcrf side by side, and print a table."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from bench import charts
from bench.measure import Curve, Result, table
from bench.page import publish
from fastcrf import show_config

SUITES = (
    *("settings", "penalty_map", "convergence", "crf", "tokens", "tagging", "spans", "accuracy"),
    *("maxent", "fits", "few_states", "parts", "panels", "hmm", "chains", "structured"),
    *("adapters", "hmm_adapter", "layer", "cluster", "rounds", "memory"),
)
CHARTS = {"chunk": "convergence.png", "ewt": "scaling.png"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--docs", type=Path, metavar="FOLDER", help="update the figures there")
    parser.add_argument("--only", nargs="+", metavar="PART", help="these parts of settings")
    arguments = parser.parse_args()
    suites = arguments.suites or (["settings"] if arguments.only else SUITES)
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")
    if (
        set(suites) - {"chains", "structured", "layer"}
        and not Path(os.environ.get("FASTCRF_DATA", ""), "conll2000").is_dir()
    ):
        parser.error("set FASTCRF_DATA to the folder of corpora; see docs/performance.md")
    if arguments.only:
        if suites != ["settings"]:
            parser.error("--only goes with the suite settings, and with no other")
        from bench.settings import PARTS

        if unknown := set(arguments.only) - PARTS.keys():
            parser.error(f"there is no part {unknown.pop()!r}; there are {', '.join(PARTS)}")
        runs = [PARTS[name] for name in arguments.only]
    else:
        runs = [lambda n=name: importlib.import_module(f"bench.{n}").run() for name in suites]

    show_config()
    for run in runs:
        results: list[Result] = []
        for result in run():
            print(result, file=sys.stderr, flush=True)
            results.append(result)
        print(f"\n{table(results)}", flush=True)
        if arguments.docs:
            publish(results, arguments.docs)
            if curves := [result for result in results if isinstance(result, Curve)]:
                charts.convergence(curves, arguments.docs / CHARTS[curves[0].corpus])


if __name__ == "__main__":
    main()
