"""`Chain` against hmmlearn, dynamax, NumPy and plain Python. Building the chain is timed too."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.measure import Figure, Row, added_megabytes, in_new_process, once, race
from fastcrf import Chain
from fastcrf._chain import reference

SHAPES = {"batch": (4000, 25, 22), "wide": (200, 25, 256)}
TARGETS = {
    "marginals": {"batch": 4, "wide": 2},
    "viterbi": {"batch": 10, "wide": 8},
}


class Workload:
    """Normal scores and a Dirichlet transition matrix, in float64."""

    def __init__(self, count: int, m: int, k: int) -> None:
        rng = np.random.default_rng(0)
        self.scores = rng.normal(size=(count, m, k))
        self.start, self.transitions = np.full(k, 1 / k), rng.dirichlet(np.ones(k), k)
        self.log_start, self.table = np.log(self.start), np.log(self.transitions)
        self.lengths = np.full(count, m)

    def chain(self, n_jobs: int | None) -> Chain:
        rows = self.scores.reshape(-1, len(self.start))
        return Chain(rows, self.table, self.log_start, lengths=self.lengths, n_jobs=n_jobs)

    def ours(self, method: str) -> list[Callable[[], Any]]:
        return [lambda n=n: getattr(self.chain(n), method)() for n in (1, None)]


def hmmlearn_calls(w: Workload) -> dict[str, Callable[[], Any]]:
    """Its compiled kernels, called as its models call them but without their checks."""
    from hmmlearn import _hmmc

    def marginals(scores: np.ndarray) -> np.ndarray:
        likelihoods = np.exp(scores)
        _, alpha, scales = _hmmc.forward_scaling(w.start, w.transitions, likelihoods)
        joint = alpha * _hmmc.backward_scaling(w.start, w.transitions, likelihoods, scales)
        joint /= joint.sum(axis=1, keepdims=True)
        return joint

    return {
        "marginals": lambda: [marginals(scores) for scores in w.scores],
        "viterbi": lambda: [_hmmc.viterbi(w.start, w.transitions, s)[1] for s in w.scores],
    }


def dynamax_calls(w: Workload) -> dict[str, Callable[[], Any]]:
    """Compiled beforehand and mapped over the batch, with the input already on its side."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother

    def marginals(*model: Any) -> Any:
        return hmm_smoother(*model).smoothed_probs  # the compiler drops its other results

    inputs = jax.device_put((w.start, w.transitions, w.scores))
    functions = {"marginals": marginals, "viterbi": hmm_posterior_mode}
    compiled = {name: jax.jit(jax.vmap(f, (None, None, 0))) for name, f in functions.items()}
    return {name: lambda f=f: f(*inputs).block_until_ready() for name, f in compiled.items()}


def against_libraries() -> Iterator[Row]:
    for name, shape in SHAPES.items():
        w = Workload(*shape)
        peers = {"hmmlearn": hmmlearn_calls(w), "dynamax": dynamax_calls(w)}
        for method, targets in TARGETS.items():
            ours = w.ours(method)
            expected = ours[0]().path if method == "viterbi" else ours[0]()
            for calls in peers.values():
                np.testing.assert_allclose(np.concatenate(calls[method]()), expected, atol=1e-9)
            *times, one, every = race(*(calls[method] for calls in peers.values()), *ours)
            work, peer = f"`{method}` on `{name}`", "hmmlearn or dynamax"
            yield Row(work, peer, min(times), one, every, targets[name])


def numpy_viterbi(w: Workload) -> np.ndarray:
    best, pointers = w.log_start + w.scores[:, 0], []
    for j in range(1, w.scores.shape[1]):
        ways = best[:, :, None] + w.table
        pointers.append(ways.argmax(axis=1))
        best = ways.max(axis=1) + w.scores[:, j]
    path = [best.argmax(axis=1)]
    for back in reversed(pointers):
        path.append(back[np.arange(len(back)), path[-1]])
    return np.stack(path[::-1], axis=1)


def numpy_messages(w: Workload) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rescaled α and β, and the rescaled likelihoods, for all sequences at once."""
    emit = np.exp(w.scores - w.scores.max(axis=2, keepdims=True))
    alpha, beta, ahead = np.empty_like(emit), np.ones_like(emit), w.start
    for j in range(emit.shape[1]):
        emit[:, j] /= (ahead * emit[:, j]).sum(axis=1, keepdims=True)
        alpha[:, j] = ahead * emit[:, j]
        ahead = alpha[:, j] @ w.transitions
    for j in reversed(range(1, emit.shape[1])):
        beta[:, j - 1] = (emit[:, j] * beta[:, j]) @ w.transitions.T
    return alpha, beta, emit


def numpy_marginals(w: Workload) -> np.ndarray:
    alpha, beta, _ = numpy_messages(w)
    return alpha * beta


def numpy_pairs(w: Workload) -> np.ndarray:
    alpha, beta, emit = numpy_messages(w)
    return alpha[:, :-1, :, None] * w.transitions * (emit * beta)[:, 1:, None, :]


def against_python() -> Iterator[Row]:
    w = Workload(*SHAPES["batch"])
    sequences, start = w.scores.tolist(), w.log_start.tolist()
    model = [w.table.tolist()] * (len(sequences[0]) - 1), start, [0.0] * len(start)
    twins = {
        "viterbi": numpy_viterbi,
        "marginals": numpy_marginals,
        "pairwise_marginals": numpy_pairs,
    }
    for method, twin in twins.items():
        plain, ours = getattr(reference, method), w.ours(method)
        expected = ours[0]().path if method == "viterbi" else ours[0]()
        np.testing.assert_allclose(twin(w).reshape(expected.shape), expected, atol=1e-9)
        python, _ = once(lambda plain=plain: [len(plain(scores, *model)) for scores in sequences])
        numpy, one, every = race(lambda twin=twin: twin(w), *ours)
        yield Row(f"`{method}` on `batch`", "Python", python, one, every, 200)
        yield Row(f"`{method}` on `batch`", "NumPy", numpy, one, every)


def _memory(shape: tuple[int, int, int]) -> float:
    return added_megabytes(Workload(*shape).ours("marginals")[1])[0]


def _seconds(*shapes: tuple[int, int, int]) -> list[float]:
    return race(*(Workload(*shape).ours("marginals")[1] for shape in shapes))


def scaling() -> Iterator[Figure]:
    for what, small, large in [
        ("sequences", (10_000, 25, 22), (100_000, 25, 22)),
        ("length", (1, 250_000, 22), (1, 2_500_000, 22)),
    ]:
        before, after = in_new_process(_seconds, small, large)
        memory = in_new_process(_memory, large) / in_new_process(_memory, small)
        measured = f"{after / before:.1f}× the time, {memory:.1f}× the memory"
        yield Figure(f"`marginals`, ten times the {what}", measured, "12× at most")


def run() -> Iterator[Row | Figure]:
    yield from against_libraries()
    yield from against_python()
    yield from scaling()
