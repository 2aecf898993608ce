"""How the checkpoints, pickles and list of names in each release's folder are made.

Run ``python -m tests.released.recipes FOLDER`` on the release itself, once. The data uses no random
numbers, because a checkpoint must meet the very same data under every later NumPy.
"""

import importlib
import inspect
import io
import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np

import fastcrf
from fastcrf import CRF, GMMHMM, HMM, MEMM, CategoricalHMM, GaussianHMM, MaxEnt, PoissonHMM

STATES = [[(s * s + j // 2) % 3 for j in range(3 + s % 5)] for s in range(24)]
TAGS = [[("O", "B-X", "B-Y")[state] for state in states] for states in STATES]
WORDS = [[f"w{(state + (j % 4 == 3)) % 3}{j % 2}" for j, state in enumerate(s)] for s in STATES]
COUNTS = [[4 * state + j * j % 7 for j, state in enumerate(states)] for states in STATES]
ITEMS = [
    [{"word": word, "size": count / 4} for word, count in zip(*pair, strict=True)]
    for pair in zip(WORDS, COUNTS, strict=True)
]
VAGUE = [[{"O", "B-Y"}, None, *tags[2:]] for tags in TAGS[:-1]] + [[{"O"}, *TAGS[-1][1:]]]
WEIGHTS = [s % 3 for s in range(24)]


class Exponential(HMM):
    def log_density(self, X, rates):
        return np.log(rates) - X * rates

    def estimate(self, X, posteriors):
        return {"rates": posteriors.sum(axis=0) / (posteriors * X).sum(axis=0)}


def jobs():
    """By name: an unfitted model, X, y and the sample weights."""
    return {
        "crf": (CRF(c1=0.1, edge_features=["size"], min_count=2), ITEMS, TAGS, WEIGHTS),
        "crf-partial": (CRF(template="words", constraints="BIO"), WORDS, VAGUE, None),
        "memm": (MEMM(), ITEMS, TAGS, WEIGHTS),
        "maxent": (MaxEnt(), [x[-1] for x in ITEMS], [y[-1] for y in TAGS], WEIGHTS),
        "categorical": (CategoricalHMM(), WORDS, VAGUE, WEIGHTS),
        "poisson": (PoissonHMM(3), COUNTS, [None, *map(np.array, STATES[1:])], None),
        "gaussian": (GaussianHMM(2, n_init=2), COUNTS, None, None),
        "gmm": (GMMHMM(2, n_mix=2), COUNTS, None, None),
        "custom": (Exponential(2), COUNTS, None, None),
    }


CLUSTER_JOBS = ("crf-partial", "memm", "categorical", "gaussian")


def fit(name, checkpoint=None, on_cluster=False, max_iter=3):
    model, X, y, weights = jobs()[name]
    model.set_params(max_iter=max_iter, tol=0)
    with warnings.catch_warnings(action="ignore", category=fastcrf.ConvergenceWarning):
        if not on_cluster:
            return model.fit(X, y, sample_weight=weights, checkpoint=checkpoint)
        import dask.bag

        elements = X if y is None else list(zip(X, y, strict=True))
        bag = dask.bag.from_sequence(elements, npartitions=3)
        return fastcrf.dask.fit(model, bag, checkpoint=checkpoint)


def raised(call):
    try:
        call()
    except ValueError as error:
        return error


def objects():
    """By name: something that a program may have pickled, and a question to ask of it."""
    from fastcrf.compat import pycrfsuite, sklearn_crfsuite

    def stream():
        stream = fit("gaussian").stream()
        stream.update(3)
        return stream

    def chain():
        chain = fit("crf").chain(ITEMS[:2])
        chain.span_probability(1, [0])  # which leaves a cache in it
        return chain

    def trainer():
        trainer = pycrfsuite.Trainer(verbose=False)
        trainer.append(ITEMS[0], TAGS[0])
        return trainer

    def trained_loss(trainer):
        trainer.train("")
        return round(trainer.logparser.last_iteration["loss"], 3)

    def ask_chain(chain):
        return [chain.filter().tolist(), chain.forward().tolist(), chain.span_probability(1, [1])]

    def ask_error(error):
        return [type(error).__name__, str(error)]

    def ask_model(X):
        return lambda model: np.vstack(model.predict_proba(X[:2])).tolist()

    bad_file = fastcrf.io.read_columns(io.StringIO("a b\nc d\ne\n"))
    return {
        **{name: (lambda n=name: fit(n), ask_model(job[1])) for name, job in jobs().items()},
        "unfitted": (lambda: CRF(template=fastcrf.Template("U:%x[0,0]"), c2=2), repr),
        "stream": (stream, lambda s: [s.update(9).tolist(), s.log_likelihood]),
        "chain": (chain, ask_chain),
        "single-chain": (lambda: fastcrf.Chain(np.eye(2, dtype="f4"), np.eye(2)), repr),
        "memm-chain": (lambda: fit("memm").chain(ITEMS[:2]), ask_chain),
        "spans": (lambda: fit("crf").predict_spans(ITEMS[:1]), repr),
        "decodings": (lambda: fit("crf").predict_nbest(ITEMS[:1], 2), repr),
        "explanations": (lambda: fit("crf").explain(ITEMS[0]), repr),
        "report": (lambda: fastcrf.metrics.span_report(TAGS, TAGS), str),
        "scorer": (
            lambda: (fastcrf.metrics.scorer(fastcrf.metrics.span_f1), fit("crf")),
            lambda pair: pair[0](pair[1], ITEMS, TAGS),
        ),
        "not-fitted-error": (lambda: raised(lambda: CRF().predict([])), ask_error),
        "item-error": (lambda: raised(lambda: CRF().fit([[1]], [["a"]])), ask_error),
        "line-error": (lambda: raised(lambda: list(bad_file)), ask_error),
        "compat-crf": (
            lambda: sklearn_crfsuite.CRF(max_iterations=3).fit(ITEMS, TAGS),
            lambda crf: list(crf.predict_marginals_single(ITEMS[0])[0].values()),
        ),
        "compat-items": (lambda: pycrfsuite.ItemSequence(ITEMS[0]), lambda x: repr(x.items())),
        "compat-trainer": (trainer, trained_loss),
    }


MODULES = (
    *("", ".io", ".metrics", ".plot", ".dask", ".compat"),
    *(".compat.pycrfsuite", ".compat.sklearn_crfsuite", ".compat.sklearn_crfsuite.metrics"),
)


def parameters(thing):
    """Each parameter of a function or class, without its annotation."""
    try:
        own = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return ""
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in own]))


def public_names():
    """The parameters of every public name, and of every public member of those."""
    found = {}
    for module in (importlib.import_module(f"fastcrf{name}") for name in MODULES):
        for name in getattr(module, "__all__", ()):
            thing = getattr(module, name)
            found[f"{module.__name__}.{name}"] = parameters(thing)
            for base in thing.__mro__[::-1] if isinstance(thing, type) else ():
                for member in vars(base) if base.__module__.startswith("fastcrf") else ():
                    if not member.startswith("_") and not member.endswith("_request"):
                        key = f"{module.__name__}.{name}.{member}"
                        found[key] = parameters(getattr(thing, member))
    return found


def write(folder):
    pickles = {}
    for name, (make, ask) in objects().items():
        pickled = pickle.dumps(make())
        pickles[name] = pickled, ask(pickle.loads(pickled))
    (folder / "pickles.pickle").write_bytes(pickle.dumps(pickles))
    # Dask comes last: once it is imported, errors are pickled with their tracebacks.
    for name in jobs():
        fit(name, folder / f"{name}.checkpoint")
    for name in CLUSTER_JOBS:
        fit(name, folder / f"{name}-cluster.checkpoint", on_cluster=True)
    (folder / "names.json").write_text(json.dumps(public_names(), indent=0) + "\n")


if __name__ == "__main__":
    # Under its real name, so that pickles can find `Exponential`.
    importlib.import_module("tests.released.recipes").write(Path(sys.argv[1]))
