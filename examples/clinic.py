"""Estimate how fast a disease progresses, from irregular visits whose stages may be misread.

    python examples/clinic.py [CSV file with the columns id, years and stage]

A stage is "early", "late" or "dead". A death has its exact time; the other stages are known only at
visits. Without a path it simulates a thousand patients. It needs pandas.
"""

import sys

import numpy as np
import pandas as pd

from fastcrf import HMM, emissions

FREE = np.nan
OPTIONS = {
    "emissions": {"stage": emissions.Categorical(symbols=["early", "late", "dead"])},
    "sequence_column": "id",
    "time_column": "years",
    "exact_states": [2],
}


def simulated(patients=1000, visits=8):
    truth = HMM.from_params(
        startprob=[1, 0, 0],
        transition_rates=[[0, 0.2, 0.02], [0, 0, 0.25], [0, 0, 0]],
        **{"stage.probabilities": [[0.95, 0.05, 0], [0.15, 0.85, 0], [0, 0, 1]]},
        **OPTIONS,
    )
    years = np.random.default_rng(0).uniform(0.5, 1.5, (patients, visits)).cumsum(axis=1)
    panel, _ = truth.sample(lengths=[visits] * patients, future=years.ravel(), random_state=1)
    return panel[panel.groupby("id")["stage"].shift() != "dead"]


def main(path=None):
    panel = pd.read_csv(path) if path else simulated()
    structure = {
        "startprob": [1, 0, 0],
        "transition_rates": [[0, FREE, FREE], [0, 0, FREE], [0, 0, 0]],
        "stage.probabilities": [[FREE, FREE, 0], [FREE, FREE, 0], [0, 0, 1]],
    }
    hmm = HMM(init=structure, n_init=3, **OPTIONS).fit(panel)
    print(hmm.summary(panel))
    print(
        f"Risk of death in five years, from the early stage: {hmm.transition_matrix(5)[0, 2]:.2f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
