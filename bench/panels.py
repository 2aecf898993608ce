"""Continuous time, Hamilton's model and durations, against msm and statsmodels.

It needs `Rscript` with msm on the path. Neither side computes standard errors.
"""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import published
from bench.measure import (
    Figure,
    Result,
    Row,
    duration,
    in_new_process,
    once,
    per_call,
    resident_megabytes,
)
from fastcrf import HMM
from fastcrf import emissions as e


def _fits(hmm: HMM, X: object) -> list:
    return [lambda n=n: hmm.set_params(n_jobs=n).fit(X) for n in (1, None)]


def against_msm(name: str, rounds: int = 3) -> Row:
    """The peer starts from its manual's values, and fastcrf from the structure alone."""
    script, path = Path(__file__).with_name("cav.R"), Path(os.environ["FASTCRF_DATA"], "panels")
    command = ["Rscript", script, path / "cav.csv", name, str(rounds)]
    printed = subprocess.run(command, capture_output=True, check=True)
    seconds, theirs = map(float, printed.stdout.split()[-2:])
    hmm, table = getattr(published, name.replace("-", "_"))()
    times = per_call(*_fits(hmm, table), rounds=rounds)
    score = hmm.score(table)
    assert score > theirs - 0.01, f"{name}: {score} is below {theirs}"
    note = f"log-likelihood {score:.3f} against {theirs:.3f}"
    return Row(f"whole fit on `{name}`", "msm", seconds, *times, 20, note)


def hamilton(same_start: bool, rounds: int = 3) -> Row:
    from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

    (hmm, table), results = published.hamilton(), []
    peer = MarkovAutoregression(table["rgnp"].to_numpy(), 2, 4, switching_ar=False)
    if same_start:
        first = peer.start_params
        hmm.init = {"transmat": np.column_stack([first[:2], 1 - first[:2]]), "variance": first[4]}
        hmm.init["coef"] = np.column_stack([first[2:4], [first[5:]] * 2])
    times = per_call(
        lambda: results.append(peer.fit(cov_type="none")), *_fits(hmm, table), rounds=rounds
    )
    score = hmm.score(table)
    assert score > results[-1].llf - 0.01
    note = f"log-likelihood {score:.3f} against {results[-1].llf:.3f}"
    origin = "the same start" if same_start else "default starts"
    return Row(f"whole fit on `hamilton`, from {origin}", "statsmodels", *times, 30, note)


def _million_rows() -> tuple[float, float]:
    rates = np.ones((4, 4)) / 10
    options = {"emissions": {"x": e.Gaussian()}, "time_column": "t"}
    values = {"x.mean": [0, 3, 6, 9], "x.variance": [1] * 4, "transition_rates": rates}
    truth = HMM.from_params(startprob=[0.25] * 4, **values, **options)
    times = np.random.default_rng(0).exponential(size=1_000_000).cumsum()
    table = truth.sample(len(times), 0, future={"t": times})[0]
    seconds, hmm = once(lambda: HMM(4, **options).fit(table))
    assert hmm.score(table) > truth.score(table)
    return seconds, resident_megabytes()


def run() -> Iterator[Result]:
    yield from map(against_msm, ["cav", "cav-hidden"])
    yield from map(hamilton, [False, True])
    for name in "psid", "muskox":
        hmm, table = getattr(published, name)()
        yield Figure(f"default fit of `{name}`", duration(once(_fits(hmm, table)[1])[0]))
    seconds, megabytes = in_new_process(_million_rows)
    work = "default fit of a million rows with distinct gaps, 4 states"
    yield Figure(work, f"{megabytes:.0f} MB in the whole process, {duration(seconds)}", "2,000 MB")
