"""Cut an animal's track into bouts of rest and travel, which last about as long each time.

    python examples/bouts.py [CSV file with a column step, of positive lengths]

In a plain HMM the likeliest stay is one step. Durations let a bout have a typical length, and AIC
says whether that pays. Without a path it simulates a track. It needs pandas.
"""

import sys

import pandas as pd

from fastcrf import HMM, emissions

PARTS = {"step": emissions.Gamma()}


def simulated():
    values = {"step.mean": [1, 4], "step.sd": [0.8, 2], "duration.mean": [12, 5]}
    truth = HMM.from_params(
        transmat=[[0, 1], [1, 0]],
        emissions=PARTS,
        durations=emissions.NegativeBinomial(),
        stationary=True,
        **values | {"duration.size": [8, 4]},
    )
    return truth.sample(1500, 0)[0]


def main(path=None):
    track = pd.read_csv(path) if path else simulated()
    plain = HMM(2, emissions=PARTS, stationary=True).fit(track)
    bouts = HMM(2, emissions=PARTS, durations=emissions.NegativeBinomial(), stationary=True)
    print(bouts.fit(track).sort_states("step.mean").summary(track))
    print(f"Durations lower the AIC by {plain.aic(track) - bouts.aic(track):.0f}")
    print("Bouts:", 1 + (bouts.predict(track).diff().abs() > 0).sum())


if __name__ == "__main__":
    main(*sys.argv[1:])
