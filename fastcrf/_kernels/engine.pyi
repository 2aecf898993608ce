# What every build of engine.pxi offers. The builds are named <instruction set>_<bits>.
import enum
from typing import Any

from fastcrf._kernels.batches import Batches
from fastcrf._kernels.design import Design
from fastcrf._types import Bools, Floats, Ints

class Chains:
    def __init__(
        self,
        scores: Floats,
        tables: Floats,
        start: Floats,
        end: Floats,
        offsets: Ints,
        edges: Ints,
        first: int,
        stop: int,
    ) -> None: ...
    def viterbi(self, totals: Floats, paths: Ints) -> None: ...
    def nbest(self, found: Ints, n: int, totals: Floats, paths: Ints) -> None: ...
    def score(self, totals: Floats, path: Ints) -> None: ...
    def messages(self, log_z: Floats, out: Floats, forward: bool, levelled: bool) -> None: ...
    def entropy(self, entropies: Floats) -> None: ...
    def sample(self, log_z: Floats, uniforms: Floats, paths: Ints) -> None: ...
    def log_partition(self, log_z: Floats) -> None: ...
    def filter(self, log_z: Floats, out: Floats) -> None: ...
    def marginals(self, log_z: Floats, out: Floats) -> None: ...
    def pairwise_marginals(self, log_z: Floats, out: Floats) -> None: ...
    def expected_counts(
        self, log_z: Floats, weights: Floats, rows: Floats | None, out: Floats
    ) -> None: ...

class Tagger:
    impossible: int | None
    def __init__(self, design: Design, weights: Floats) -> None: ...
    def decode(self, paths: Ints) -> None: ...
    def labels(self, classes: list[Any]) -> list[list[Any]]: ...
    def marginals(self, rows: Floats) -> None: ...
    def potentials(
        self, rows: Floats, tables: Floats | None, normalisers: Floats | None
    ) -> None: ...

class Learner:
    def __init__(
        self, design: Design, weights: Floats, gold: Ints, sample_weights: Floats
    ) -> None: ...
    def loss(self, first: int, stop: int) -> float: ...

class Gradient(Learner):
    def __init__(
        self, design: Design, weights: Floats, gold: Ints, sample_weights: Floats, gradient: Floats
    ) -> None: ...
    def add(self, first: int, stop: int, curvature: Floats | None = None) -> float: ...

class Partial(Gradient):
    def __init__(
        self,
        design: Design,
        weights: Floats,
        gold: Ints,
        sample_weights: Floats,
        gradient: Floats,
        sets: Bools,
    ) -> None: ...

class Scaling(Learner):
    def __init__(
        self,
        design: Design,
        weights: Floats,
        gold: Ints,
        sample_weights: Floats,
        counts: Floats,
        levels: Ints | None,
    ) -> None: ...
    def totals(self, first: int, stop: int, out: Floats) -> float: ...
    def observe(self, first: int, stop: int) -> float: ...
    def add(self, first: int, stop: int) -> float: ...

class Rule(enum.IntEnum):
    DUAL_ASCENT = 0
    GRADIENT = 1

class Correction(enum.IntEnum):
    PERCEPTRON = 0
    PASSIVE_AGGRESSIVE = 1
    AROW = 2

class Corrector(Learner):
    steps: float
    def __init__(
        self,
        design: Design,
        weights: Floats,
        gold: Ints,
        sample_weights: Floats,
        rule: Correction,
        settings: tuple[float, float, bool],
        weighted: Floats,
        is_weight: Ints,
    ) -> None: ...
    def visit(self, order: Ints) -> float: ...

class Online(Learner):
    def __init__(
        self,
        batches: Batches,
        rule: Rule,
        weights: Floats,
        gold: Ints,
        sample_weights: Floats,
        marginals: Floats | None,
        pair_duals: Floats | None,
    ) -> None: ...
    def visit(
        self, order: Ints, rate: float, threshold: float, damping: float
    ) -> tuple[float, float]: ...

class Emissions:
    n_counts: int
    def restrict(self, set_of: Ints, sets: Floats) -> None: ...

class Expectation:
    def __init__(
        self,
        emissions: Emissions,
        log_table: Floats,
        pieces: Ints,
        room: int,
        weights: Floats | None,
        before: Floats,
        after: Floats,
        counting: bool,
    ) -> None: ...
    count_rows: Floats | None
    def run(
        self,
        low: int,
        high: int,
        block_rows: int,
        totals: Floats,
        posteriors: Floats | None,
        last: Floats | None,
    ) -> None: ...

class Relay:
    def __init__(
        self, emissions: Emissions, log_table: Floats, pieces: Ints, longest: int, forward: bool
    ) -> None: ...
    def run(self, low: int, high: int, messages: Floats, gained: Floats) -> None: ...

class Decoder:
    def __init__(self, emissions: Emissions) -> None: ...
    def decode(
        self, log_start: Floats, log_table: Floats, offsets: Ints, totals: Floats, path: Ints
    ) -> None: ...
    def scores(self, first: int, out: Floats) -> None: ...

_Expectation = Expectation
_Relay = Relay
_Decoder = Decoder
_Chains = Chains
_Tagger = Tagger
_Learner = Learner
_Gradient = Gradient
_Partial = Partial
_Correction = Correction
_Corrector = Corrector
_Scaling = Scaling
_Online = Online
_Rule = Rule

class Engine:
    Chains: type[_Chains]
    Tagger: type[_Tagger]
    Learner: type[_Learner]
    Gradient: type[_Gradient]
    Online: type[_Online]
    Rule: type[_Rule]
    # These, and the emissions below, are in the float64 builds only.
    Partial: type[_Partial]
    Scaling: type[_Scaling]
    Correction: type[_Correction]
    Corrector: type[_Corrector]
    Expectation: type[_Expectation]
    Relay: type[_Relay]
    Decoder: type[_Decoder]
    def Given(self, logs: Floats) -> Emissions: ...
    def Symbols(
        self, codes: Ints, row_of: Ints, table: Floats, logs: Floats | None
    ) -> Emissions: ...
    def Poissons(self, values: Floats, constants: Floats, rates: Floats) -> Emissions: ...
    def Gaussians(
        self,
        values: Floats,
        gaps: bool,
        full: bool,
        means: Floats,
        factors: Floats,
        constants: Floats,
    ) -> Emissions: ...
    def cut(
        self, offsets: Ints, longest_whole: int, step: int, pieces: Ints | None
    ) -> tuple[int, int]: ...
    def poisson_constants(self, values: Floats, out: Floats) -> None: ...
    def padded(self, k: int) -> int: ...
    def all_below(self, numbers: Floats, limit: float) -> bool: ...
    def merge(
        self,
        low: int,
        high: int,
        replicas: Floats,
        base: Floats,
        average: Floats,
        share: float,
        threshold: float,
        decay: float,
        blend: float,
    ) -> None: ...
    def recentre(
        self,
        low: int,
        high: int,
        replicas: Floats,
        base: Floats,
        average: Floats,
        centre: Floats,
        threshold: float,
        stiffening: float,
        next_stiffening: float,
    ) -> float: ...
