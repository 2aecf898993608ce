"""Tell resting from travelling in animal tracks, and how water changes the switching.

    python examples/movement.py [CSV file with the columns id, step, angle and dist_water]

Steps are lengths, and angles are turns in radians. Without a path it simulates four animals.
It needs pandas.
"""

import sys

import numpy as np
import pandas as pd

import fastcrf
from fastcrf import emissions


def simulated(rng, animal, n=400):
    dist_water = abs(np.cumsum(rng.normal(0, 0.2, n))) % 2
    travels = np.zeros(n, bool)
    for j in range(1, n):  # far from water, an animal sets off more readily
        switch = 0.2 if travels[j - 1] else 1 / (1 + np.exp(3 - dist_water[j]))
        travels[j] = travels[j - 1] != (rng.random() < switch)
    step = rng.gamma(2, np.where(travels, 1.5, 0.15))
    angle = rng.vonmises(np.where(travels, 0, np.pi), np.where(travels, 2, 0.5))
    return pd.DataFrame({"id": animal, "step": step, "angle": angle, "dist_water": dist_water})


def main(path=None):
    rng = np.random.default_rng(0)
    tracks = pd.read_csv(path) if path else pd.concat([simulated(rng, i) for i in range(4)])

    step = emissions.Gamma(zero_mass=bool((tracks["step"] == 0).any()))
    hmm = fastcrf.HMM(
        2,
        emissions={"step": step, "angle": emissions.VonMises()},
        transition_covariates=["dist_water"],
        sequence_column="id",
        n_init=10,
    ).fit(tracks)
    hmm.sort_states("step.mean")
    print(hmm.summary(tracks))

    tracks["travelling"] = np.asarray(hmm.predict(tracks)) == 1
    print("Share of the time spent travelling:", tracks.groupby("id")["travelling"].mean().round(2))


if __name__ == "__main__":
    main(*sys.argv[1:])
