"""Find calm and wild regimes in daily returns, and forecast the next week.

    python examples/regimes.py [CSV file with a header, and the returns in its last column]

Without a path it simulates eight years. It needs the extra `plot`, and writes regimes.png.
"""

import sys

import numpy as np

import fastcrf


def simulated():
    truth = fastcrf.GaussianHMM.from_params(
        startprob=[1, 0], transmat=[[0.99, 0.01], [0.03, 0.97]], means=[0.05, -0.1], covars=[0.4, 4]
    )
    return truth.sample(2000, random_state=0)[0].ravel()


def main(path=None):
    returns = np.loadtxt(path, delimiter=",", skiprows=1, usecols=-1) if path else simulated()

    # One series shows only one start, so that is tied to the regimes' long-run shares.
    options = {"emissions": fastcrf.emissions.Gaussian(), "stationary": True, "n_init": 3}
    fits = [fastcrf.HMM(k, **options).fit(returns) for k in (1, 2, 3)]
    hmm = min(fits, key=lambda fit: fit.bic(returns))
    hmm.sort_states("variance")
    print(hmm.summary(returns))

    # `filter` uses only the past, as a backtest must. `predict` sees the whole series.
    print(f"Today is in the wildest regime with probability {hmm.filter(returns)[-1, -1]:.2f}")
    forecast = hmm.forecast_observations(returns, steps=5)
    print("One day in twenty is below:", np.ravel(forecast.quantile(0.05)).round(2))

    fastcrf.plot.states(hmm, returns).figure.savefig("regimes.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
