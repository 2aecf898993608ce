"""HMMs from parts against each field's own tool: statsmodels, depmixS4 and ChromHMM.

It needs `Rscript` with depmixS4, and `ChromHMM`, on the path.
"""

import os
import re
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.measure import (
    Figure,
    Result,
    Row,
    duration,
    in_new_process,
    iteration,
    once,
    per_call,
    resident_megabytes,
)
from fastcrf import HMM
from fastcrf import emissions as e

ITERATIONS = 12  # of chromatin


def _data(name: str) -> Path:
    return Path(os.environ["FASTCRF_DATA"], name)


def _fits(hmm: HMM, X: Any) -> list[Any]:
    return [lambda n=n: hmm.set_params(n_jobs=n).fit(X) for n in (1, None)]


def regression(name: str, X: np.ndarray, lags: int, start: Any = None, rounds: int = 3) -> Row:
    """The response is the first column. Without a `start` in the peer's form, each has its own."""
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    exog = np.column_stack([X[:-1, 0], X[1:, 1:]]) if lags else None
    peer, results = MarkovRegression(X[lags:, 0], 2, exog=exog), []
    family = e.Gaussian(covariates=range(1, X.shape[1]), lags=lags, shared=["variance"])
    hmm = HMM(2, emissions=family, stationary=True, tol=1e-5)  # tighter than our default
    if start is not None:
        first = peer.start_params if isinstance(start, str) else np.array(start)
        hmm.init = {"transmat": np.column_stack([first[:2], 1 - first[:2]]), "variance": first[-1]}
        hmm.init["coef" if lags else "mean"] = first[2:-1].reshape(-1, 2).T

    def theirs() -> None:
        results.append(peer.fit(None if isinstance(start, str) else start))

    if rounds > 1:
        times = per_call(theirs, *_fits(hmm, X), rounds=rounds)
    else:
        times = [once(theirs)[0], *per_call(*_fits(hmm, X), rounds=3)]
    score = hmm.score(X)
    assert score > results[-1].llf - 1e-3, f"{name}: {score} is below {results[-1].llf}"
    note = f"log-likelihood {score:.3f} against {results[-1].llf:.3f}"
    origin = "default starts" if start is None else "the same start"
    return Row(f"whole fit on {name}, from {origin}", "statsmodels", *times, 50, note)


def fedfunds() -> Iterator[Row]:
    from statsmodels.tsa.regime_switching.tests import test_markov_regression as data

    X = np.column_stack([data.fedfunds, data.ogap, data.inf])
    for start in None, "the peer's":
        yield regression("`fedfunds`, means", X[:, :1], 0, start)
        yield regression("`fedfunds`, a lag", X[:, :1], 1, start)
        yield regression("`fedfunds`, a lag and two covariates", X[3:], 1, start)


def long_series() -> Row:
    truth = HMM.from_params(
        startprob=None,
        transmat=[[0.95, 0.05], [0.1, 0.9]],
        stationary=True,
        emissions=e.Gaussian(lags=1),
        coef=[[0, 0.5], [2, 0.2]],
        variance=[1, 1],
    )
    # From its own start, the peer stops far below the maximum.
    X, start = truth.sample(100_000, 0)[0], [0.8, 0.2, -0.5, 1, 0.3, 0.3, 2]
    return regression("100,000 simulated steps, a lag", X, 1, start, rounds=1)


def elk() -> Iterator[Result]:
    """depmixS4 has no gamma or von Mises, so the race is on the logs of the steps, as Gaussians."""
    import pandas as pd

    tracks = pd.read_csv(_data("series/elk.csv"))
    tracks["length"] = np.log(tracks["step"].where(tracks["step"] > 0))
    tracks["water"] = tracks["dist_water"] / 1000
    # depmixS4 takes a step's covariates from the row that it leaves.
    tracks["following"] = tracks["water"].shift(-1, fill_value=0)
    with tempfile.TemporaryDirectory() as folder:
        tracks.to_csv(path := Path(folder, "elk.csv"), na_rep="NA")
        script = Path(__file__).with_name("elk.R")
        printed = subprocess.run(["Rscript", script, path], capture_output=True, check=True)
    seconds, likelihood = map(float, printed.stdout.split()[-2:])
    options = {"transition_covariates": ["water"], "sequence_column": "id", "startprob_prior": 1}
    init = {"startprob": [0.5, 0.5], "transition_coef": [[[0, 0], [-2, 0]], [[-2, 0], [0, 0]]]}
    init |= {"length.mean": [-2, 0.5], "length.variance": [1, 1]}
    hmm = HMM(2, emissions={"length": e.Gaussian()}, init=init, **options)
    times = per_call(*_fits(hmm, tracks))
    note = f"log-likelihood {hmm.score(tracks):.3f} against {likelihood:.3f}"
    yield Row("whole fit on `elk`, log-normal steps", "depmixS4", seconds, *times, 30, note)
    whole = HMM(2, emissions={"step": e.Gamma(zero_mass=True), "angle": e.VonMises()}, **options)
    (seconds,) = per_call(lambda: whole.fit(tracks), rounds=3)
    yield Figure("default fit of `elk`, gamma and von Mises", duration(seconds))


def _chromatin(n_jobs: int | None) -> tuple[float, float]:
    marks = [
        np.loadtxt(path, np.uint8, skiprows=2) for path in sorted(_data("chromhmm").glob("*.gz"))
    ]
    hmm = HMM(
        10, emissions=e.Bernoulli(), max_iter=ITERATIONS, tol=0, n_jobs=n_jobs, startprob_prior=1
    )
    with warnings.catch_warnings(action="ignore"):
        return iteration(hmm.fit(marks)), resident_megabytes()


def chromatin() -> Row:
    """ChromHMM reports its own times. Its threads take a file each."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(_data("chromhmm"), inputs := Path(folder, "in"), copy_function=shutil.copy)
        inputs.chmod(0o700)
        quiet = "-noautoopen", "-nobed", "-nobrowser", "-noenrich", "-noimage"
        command = ["ChromHMM", "LearnModel", *quiet, "-d", "-1", "-r", str(ITERATIONS), "-p", "0"]
        printed = subprocess.run(
            [*command, inputs, Path(folder, "out"), "10", "hg18"], capture_output=True, check=True
        )
    ends = re.findall(rb"(?m)^ *\d+ +\S+ +\S+ +([\d.]+) *$", printed.stdout)
    theirs = (float(ends[-1]) - float(ends[0])) / (len(ends) - 1)  # it prints tenths of a second
    (one, _), (many, megabytes) = (in_new_process(_chromatin, n) for n in (1, None))
    note = f"both on all threads; {megabytes:.0f} MB in the whole process"
    return Row("an iteration on `chromatin`", "ChromHMM", theirs, one, many, 20, note)


def run() -> Iterator[Result]:
    yield from fedfunds()
    yield long_series()
    yield from elk()
    yield chromatin()
