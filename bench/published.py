"""The published models of clinical and survey panels, animal tracks and business cycles.

Each function returns an estimator and its table. The starting values give only the structure.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from fastcrf import HMM
from fastcrf import emissions as e

FREE = np.nan


def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(os.environ["FASTCRF_DATA"], name))


def _panel(rates: list[list[float]], errors: object) -> HMM:
    init = {"transition_rates": rates, "state.probabilities": errors, "startprob": [1, 0, 0, 0]}
    roles = {"sequence_column": "PTNUM", "time_column": "years", "exact_states": [3]}
    return HMM(emissions={"state": e.Categorical()}, init=init, **roles)


def cav() -> tuple[HMM, pd.DataFrame]:
    rates = [[0, FREE, 0, FREE], [FREE, 0, FREE, FREE], [0, FREE, 0, FREE], [0, 0, 0, 0]]
    return _panel(rates, np.eye(4)), _read("panels/cav.csv")


def cav_hidden() -> tuple[HMM, pd.DataFrame]:
    rates = [[0, FREE, 0, FREE], [0, 0, FREE, FREE], [0, 0, 0, FREE], [0, 0, 0, 0]]
    errors = [[FREE, FREE, 0, 0], [FREE, FREE, FREE, 0], [0, FREE, FREE, 0], [0, 0, 0, 1]]
    table = _read("panels/cav.csv")
    return _panel(rates, errors), table.assign(state=table["state"].mask(table["firstobs"] == 1))


def psid() -> tuple[HMM, pd.DataFrame]:
    table = _read("panels/psid.csv.gz")
    parts, names = {("Y1Fertility", "Y2Employment"): e.Bernoulli()}, list(table.filter(regex="^X"))
    roles = {"start_covariates": names, "transition_covariates": names, "sequence_column": "id"}
    return HMM(2, emissions=parts, **roles), table


def muskox() -> tuple[HMM, pd.DataFrame]:
    hmm = HMM(3, emissions={"step": e.Gamma()}, durations=e.NegativeBinomial(), stationary=True)
    return hmm, _read("series/muskox.csv")


def hamilton() -> tuple[HMM, pd.DataFrame]:
    family = e.Gaussian(lags=4, shared=["variance", "lags"], mean_adjusted=True)
    return HMM(2, emissions=family, stationary=True), _read("series/gnp.csv")
