"""A small model of every kind, and the data that each is asked about.

Run ``python -m tests.released.recipes FOLDER`` on a release, once, to save the models and their
answers. The data uses no random numbers, so that it is the same under every later NumPy.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from fastcrf import (
    CRF,
    GMMHMM,
    HMM,
    MEMM,
    CategoricalHMM,
    GaussianHMM,
    MaxEnt,
    PoissonHMM,
    SpanTagger,
    Template,
    load,
)
from fastcrf import emissions as e

STATES = [[(s * s + j // 2) % 3 for j in range(3 + s % 5)] for s in range(24)]
TAGS = [[("O", "B-X", "B-Y")[state] for state in states] for states in STATES]
WORDS = [[f"w{(state + (j % 4 == 3)) % 3}{j % 2}" for j, state in enumerate(s)] for s in STATES]
COUNTS = [[4 * state + j * j % 7 for j, state in enumerate(states)] for states in STATES]
ITEMS = [
    [{"word": word, "size": count / 4} for word, count in zip(*pair, strict=True)]
    for pair in zip(WORDS, COUNTS, strict=True)
]
EMBEDDED = [[item | {"v": np.array([item["size"], 1])} for item in items] for items in ITEMS]
MATRICES = [np.column_stack([counts, np.cos(counts)]) for counts in COUNTS]
VAGUE = [[{"O", "B-Y"}, None, *tags[2:]] for tags in TAGS]
TEXTS = ["We flew to Oslo.", "Lima is 10km off.", "Is it far to New York?", "Take 10mg in Quito"]
SPANS = [[(11, 15, "CITY")], [(0, 4, "CITY")], [(13, 21, "CITY")], [(13, 18, "CITY")]]

_steps = np.arange(120)
_regime = _steps // 15 % 2
TABLE = {
    "id": _steps // 60,
    "z": np.sin(_steps),
    "a": 3 * _regime + np.sin(_steps**2),
    "b": np.cos(_steps**3) - _regime,
    "size": (1 + 4 * _regime) * (_steps * _steps % 7),
    "angle": np.sin(_steps**2) + 2 * _regime,
    "count": 5 * _regime + _steps * _steps % 5,
    "more": _steps % 3,
    "flag": 1 * (_steps * _steps % 7 < 1 + 3 * _regime),
    "kind": np.array(list("xyz"))[(_steps * _steps % 5 > 1) + _regime],
}
ROWS = np.column_stack([TABLE["a"], TABLE["b"]])


class WaitingHMM(HMM):
    def log_density(self, X, rates):
        return np.log(rates) - X * rates

    def estimate(self, X, posteriors):
        return {"rates": posteriors.sum(axis=0) / (posteriors * X).sum(axis=0)}


class Waits(e.Family):
    def __init__(self, shift):
        self.shift = shift

    def log_density(self, X, params):
        return np.log(params["rate"]) - (X + self.shift) * params["rate"]

    def estimate(self, X, posteriors, params, fixed):
        return {"rate": posteriors.sum(axis=0) / ((X[:, 0] + self.shift) @ posteriors)}


def taggers():
    """By name: an unfitted model, X and y."""
    resources = Template(
        "U0:%x[0,0]\nU1:%lower.lexicon[0,0,known]\nU2:%vector[0,0]\nB",
        lexicons={"known": ["w00 w01", "w21"]},
        vectors={"w00": [0.9, 0.1], "w11": [-0.2, 0.4]},
    )
    patterns = Template('u:%x[0,0]\n*:%t[0,0,"^w1"]\nb', dialect="wapiti")
    last_tags = [tags[-1] for tags in TAGS]
    return {
        "crf-edges": (CRF(c1=0.1, edge_features=["size"], min_count=2), ITEMS, TAGS),
        "crf-embedded": (CRF(boundaries=False, all_states=True), EMBEDDED, TAGS),
        "crf-dense": (CRF(), MATRICES, STATES),
        "crf-sparse": (CRF(), list(map(csr_array, MATRICES)), STATES),
        "crf-words": (CRF(template="words", constraints="BIO"), WORDS, VAGUE),
        "crf-resources": (CRF(template=resources), WORDS, TAGS),
        "crf-wapiti": (CRF(template=patterns), WORDS, TAGS),
        "memm": (MEMM(), ITEMS, TAGS),
        "maxent-items": (MaxEnt(), [items[-1] for items in ITEMS], last_tags),
        "maxent-matrix": (MaxEnt(), np.array([rows[-1] for rows in MATRICES]), last_tags),
        "spans": (SpanTagger(CRF(c2=0.1)), TEXTS, SPANS),
        "spans-memm": (SpanTagger(MEMM(c2=0.1), tokenizer="whitespace"), TEXTS, SPANS),
    }


def hmms():
    """By name: an unfitted model, X and y."""
    parts = {
        "gaussian": {"a": e.Gaussian(covariates=["z"], lags=1, shared=["variance"])},
        "joint": {("a", "b"): e.Gaussian(covariance_type="full")},
        "mixture": {"a": e.GaussianMixture(2)},
        "student": {"a": e.StudentT(), "b": e.StudentT(lags=1)},
        "track": {"size": e.Gamma(zero_mass=True), "angle": e.VonMises()},
        "counts": {"count": e.Poisson(covariates=["z"]), "size": e.NegativeBinomial()},
        "marks": {"flag": e.Bernoulli(covariates=["z"]), "kind": e.Categorical()},
        "multinomial": {("count", "more"): e.Multinomial()},
        "own": {"size": Waits(np.array([0.5]))},
    }
    logit = {"transition_covariates": ["z"], "sequence_column": "id"}
    return {
        "hmm-symbols": (CategoricalHMM(2), WORDS, None),
        "hmm-labelled": (CategoricalHMM(), WORDS, TAGS),
        "hmm-counts": (PoissonHMM(init={"startprob": [1, 0]}, fixed=["startprob"]), COUNTS, None),
        "hmm-stationary": (GaussianHMM(2, stationary=True), ROWS, None),
        "hmm-logit": (HMM(2, emissions={"a": e.Gaussian()}, **logit), TABLE, None),
        "hmm-subclass": (WaitingHMM(2), COUNTS, None),
        **{
            f"hmm-{kind.__name__.lower()}-{shape}": (
                kind(2, covariance_type=shape, **more),
                ROWS,
                None,
            )
            for kind, more in [(GaussianHMM, {}), (GMMHMM, {"n_mix": 2})]
            for shape in ("spherical", "diag", "full", "tied")
        },
        **{f"parts-{name}": (HMM(2, emissions=own), TABLE, None) for name, own in parts.items()},
    }


def questions():
    """By name, the X that a saved model is asked about."""
    found = {name: X for name, (_, X, _) in (taggers() | hmms()).items()}
    return found | {"command-crf": WORDS, "command-maxent": WORDS, "command-hmm": WORDS}


def answers(model, X):
    """Its labels, and numbers on which every parameter bears."""
    if isinstance(model, SpanTagger):
        spans = [span for found in model.predict(X) for span in found]
        return [repr(span[:3]) for span in spans], [span[3] for span in spans]
    numbers = np.vstack(model.predict_proba(X))[::8].ravel().tolist()
    if isinstance(model, HMM):
        numbers += [model.score(X), model.n_parameters_]
    return np.hstack(list(model.predict(X))).tolist(), numbers


def write(folder):
    for name, (model, X, y) in (taggers() | hmms()).items():
        with warnings.catch_warnings(action="ignore"):
            model.set_params(**{} if isinstance(model, SpanTagger) else {"max_iter": 3})
            model.fit(X, y).save(folder / f"{name}.fastcrf")
    with tempfile.TemporaryDirectory() as scratch:
        rows = (map("{}\t{}\n".format, *pair) for pair in zip(WORDS, TAGS, strict=True))
        (corpus := Path(scratch, "corpus.tsv")).write_text("\n".join(map("".join, rows)))
        for kind in "crf", "maxent", "hmm":
            command = "train", corpus, "--model", kind, "-o", folder / f"command-{kind}.fastcrf"
            subprocess.run([sys.executable, "-m", "fastcrf", *command], check=True)
    lines = [
        f"{json.dumps(name)}: {json.dumps(answers(load(folder / f'{name}.fastcrf'), X))}"
        for name, X in questions().items()
    ]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
