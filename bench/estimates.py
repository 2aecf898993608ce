"""The peers' full runs take hours, so their counts and objectives are kept in peer_results.json.

A peer's time is that of a short run, made now, plus its time per evaluation of the objective for
each further evaluation of the full run. Where only iterations were recorded, each counts as one
evaluation, which favours the peer. Run this module to fill in, or make again, the kept results.
"""

import argparse
import functools
import json
from pathlib import Path
from typing import Any

from bench.measure import once
from bench.peer import CRFsuite, Wapiti
from bench.workloads import (
    GROBID,
    MAP_CORPORA,
    WORKLOADS,
    Workload,
    cells,
    grobid_template,
    training_data,
)

CACHE = Path(__file__).with_name("peer_results.json")
FIELDS = "name", "c1", "c2", "iterations", "evaluations", "objective"
SHORT_RUN = 10  # iterations
WAPITI_LIMIT = 1000  # iterations; on `affiliation` it has not stopped by then

Record = dict[str, Any]


def train_peer(work: Workload, max_iterations: int | None = None) -> CRFsuite | Wapiti:
    X, y = training_data(work.corpus)
    if work.corpus in GROBID:
        template = grobid_template(work.corpus)
        return Wapiti(X, y, template, work.c1, work.c2, max_iterations or WAPITI_LIMIT)
    limit = {"max_iterations": max_iterations} if max_iterations else {}
    return CRFsuite(X, y, work.c1, work.c2, **limit)


@functools.cache
def speed(corpus: str, has_l1: bool) -> tuple[float, float]:
    """The peer's seconds of set-up, and for each evaluation. L1 changes its algorithm."""
    training_data(corpus)  # not on the peer's time
    work = WORKLOADS[corpus] if corpus in GROBID else Workload(corpus, 0.1 * has_l1, 0.1)
    seconds, peer = once(lambda: train_peer(work, SHORT_RUN))
    later = peer.iterations[1:]  # the first one's time includes evaluating the start
    each = sum(iteration["time"] for iteration in later) / evaluations(later)
    return seconds - each * evaluations(peer.iterations), each


def evaluations(iterations: list[Record]) -> int:
    return sum(iteration.get("linesearch_trials", 1) for iteration in iterations)


def estimated_time(work: Workload, record: Record) -> float:
    set_up, each = speed(work.corpus, work.c1 > 0)
    return set_up + each * record["evaluations"]


def cached(section: str, name: str, work: Workload) -> Record | None:
    """The peer's result in "workloads", by the workload's name, or in "maps", by the corpus's."""
    records = json.loads(CACHE.read_text())[section]
    return next((record for record in records if _key(record) == (name, work.c1, work.c2)), None)


def _key(record: Record) -> tuple[str, float, float]:
    return record["name"], record["c1"], record["c2"]


def keep(section: str, record: Record) -> None:
    cache = json.loads(CACHE.read_text())
    others = [other for other in cache[section] if _key(other) != _key(record)]
    cache[section] = sorted([*others, {field: record[field] for field in FIELDS}], key=_key)
    lines = {name: ",\n".join(f"  {json.dumps(r)}" for r in rs) for name, rs in cache.items()}
    sections = ",\n".join(f' "{name}": [\n{text}\n ]' for name, text in lines.items())
    CACHE.write_text(f"{{\n{sections}\n}}\n")


def regenerate(section: str, name: str, work: Workload) -> None:
    peer = train_peer(work)
    counts = len(peer.iterations), evaluations(peer.iterations)
    keep(section, dict(zip(FIELDS, (name, work.c1, work.c2, *counts, peer.objective), strict=True)))


def main() -> None:
    jobs = {name: [("workloads", name, work)] for name, work in WORKLOADS.items()}
    jobs |= {f"map-{name}": [("maps", name, work) for work in cells(name)] for name in MAP_CORPORA}
    parser = argparse.ArgumentParser(prog="python -m bench.estimates", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(jobs)}; all by default")
    parser.add_argument("--again", action="store_true", help="also replace results that are kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - jobs.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    for part in arguments.parts or jobs:
        for job in jobs[part]:
            if arguments.again or cached(*job) is None:
                regenerate(*job)
                print(cached(*job), flush=True)


if __name__ == "__main__":
    main()
