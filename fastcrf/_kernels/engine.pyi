# What every build of engine.pxi offers; a build is a module named <instruction set>_<bits>.
# Only the float64 builds have what float64_only.pxi includes.
import enum
from typing import Any

from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._kernels.linear.design import Design

class Engine:
    class Chains:
        def __init__(
            self,
            scores: Floats,
            tables: Floats,
            start: Floats,
            end: Floats,
            offsets: Ints,
            edges: Ints,
        ) -> None: ...
        def select(self, first: int, stop: int) -> None: ...
        def viterbi(self, totals: Floats, paths: Ints) -> None: ...
        def nbest(self, found: Ints, n: int, totals: Floats, paths: Ints) -> None: ...
        def score(self, totals: Floats, path: Ints) -> None: ...
        def messages(self, log_z: Floats, rows: Floats, forward: bool, shifted: bool) -> None: ...
        def spans(self, path: Ints, table: Any, span_type: Any) -> list[list[Any]]: ...
        def entropy(self, entropies: Floats) -> None: ...
        def sample(self, log_z: Floats, uniforms: Floats, paths: Ints) -> None: ...
        def log_partition(self, log_z: Floats) -> None: ...
        def filter(self, log_z: Floats, out: Floats) -> None: ...
        def marginals(self, log_z: Floats, out: Floats) -> None: ...
        def pairwise_marginals(self, log_z: Floats, out: Floats) -> None: ...
        def expected_counts(
            self, log_z: Floats, weights: Floats, rows: Floats | None, pairs: Floats
        ) -> None: ...

    class PaddedChains:
        def __init__(
            self, emissions: Floats, table: Floats, kept: Bools, limit: float, first: int, stop: int
        ) -> None: ...
        def viterbi(self, paths: Ints, failed: int) -> None: ...
        def log_likelihoods(
            self,
            values: Floats,
            tags: Ints | None,
            weights: Floats | None = None,
            rows: Floats | None = None,
            counts: Floats | None = None,
        ) -> None: ...

    class Tagger:
        impossible: int | None
        def __init__(self, design: Design, weights: Floats) -> None: ...
        def decode(self, paths: Ints) -> None: ...
        def labels(self, classes: list[Any]) -> list[list[Any]]: ...
        def marginals(self, rows: Floats) -> None: ...
        def spans(self, table: Any, threshold: float, span_type: Any) -> list[list[Any]]: ...
        def potentials(
            self, rows: Floats, tables: Floats | None, normalisers: Floats | None
        ) -> None: ...

    class Likelihood:
        def __init__(
            self,
            design: Design,
            weights: Floats,
            gold: Ints,
            sample_weights: Floats,
            sets: Bools | None = None,
        ) -> None: ...
        def loss(self, first: int, stop: int) -> float: ...

    class Gradient(Engine.Likelihood):
        def __init__(
            self,
            design: Design,
            weights: Floats,
            gold: Ints,
            sample_weights: Floats,
            gradient: Floats,
        ) -> None: ...
        def write_residuals_to(self, out: Floats | None) -> None: ...
        def add(self, first: int, stop: int, curvature: Floats | None = None) -> float: ...

    class PartialGradient(Engine.Gradient):
        def __init__(
            self,
            design: Design,
            weights: Floats,
            gold: Ints,
            sample_weights: Floats,
            gradient: Floats,
            sets: Bools,
        ) -> None: ...

    class CountsByTotal(Engine.Likelihood):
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

    class UpdateRule(enum.IntEnum):
        PERCEPTRON = 0
        PASSIVE_AGGRESSIVE = 1
        AROW = 2

    class MistakeDriven(Engine.Likelihood):
        steps: float
        def __init__(
            self,
            design: Design,
            weights: Floats,
            gold: Ints,
            sample_weights: Floats,
            rule: Engine.UpdateRule,
            settings: tuple[float, float, bool],
            weighted: Floats,
            is_weight: Ints,
        ) -> None: ...
        def visit(self, order: Ints) -> float: ...

    class OnlineSteps(Engine.Likelihood):
        def __init__(
            self,
            design: Design,
            weights: Floats,
            gold: Ints,
            sample_weights: Floats,
            batches: Any,
            rates: Any,
        ) -> None: ...
        def step(self, order: Ints, share: float, damping: float) -> None: ...
        def adopt(self, order: Ints, share: float) -> None: ...
        def replay(self, order: Ints) -> None: ...

    class Sweep:
        def __init__(self, n_rows: int, width: int, low: int, high: int) -> None: ...

    class Emissions:
        n_counts: int
        def restrict(self, allowed: Ints, sets: Bools) -> None: ...

    class EStep:
        def __init__(self, k: int, room: int, weights: Floats | None) -> None: ...
        def begin(
            self, emissions: Engine.Emissions, segments: Ints, counting: bool, counts_pairs: bool
        ) -> None: ...
        def load(self, log_table: Floats, before: Floats, after: Floats) -> None: ...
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

    class Update: ...

    class EMStep:
        def __init__(
            self,
            e_step: Engine.EStep,
            update: Engine.Update,
            size: int,
            n_segments: int,
            n_sequences: int,
            block_rows: int,
            learns: list[bool],
            extra: Floats | None,
            least: float,
        ) -> None: ...
        def tie_start(self) -> None: ...
        def take_step(self, params: Floats, updated: Floats) -> tuple[float, float]: ...

    class RunPowers:
        def __init__(self, firsts: Ints, k: int) -> None: ...
        def load(self, log_start: Floats, table: Floats, logs: Floats) -> bool: ...

    class RunCounts:
        def __init__(
            self,
            powers: Engine.RunPowers,
            steps: Ints,
            offsets: Ints,
            weights: Floats | None,
            longest: int,
        ) -> None: ...
        def begin(self) -> None: ...
        def run(self, low: int, high: int, totals: Floats) -> bool: ...
        def counts(self) -> Floats: ...

    class Filter:
        gained: float
        def __init__(
            self, emissions: Engine.Emissions, log_table: Floats, following: Floats
        ) -> None: ...
        def update(self, position: int) -> Floats | None: ...
        def update_by(self, scores: Floats) -> Floats | None: ...

    class MessagePassing:
        def __init__(
            self,
            emissions: Engine.Emissions,
            log_table: Floats,
            segments: Ints,
            longest: int,
            forward: bool,
        ) -> None: ...
        def run(self, low: int, high: int, messages: Floats, gained: Floats) -> None: ...

    class Decoder:
        def __init__(self, emissions: Engine.Emissions) -> None: ...
        def decode(
            self,
            log_start: Floats,
            log_table: Floats,
            offsets: Ints,
            totals: Floats,
            path: Ints,
            ends_high: bool = False,
        ) -> None: ...
        def scores(self, first: int, out: Floats) -> None: ...

    def GivenEmissions(self, logs: Floats) -> Engine.Emissions: ...
    def RegressionEmissions(
        self, rows: Floats, centre: Floats, spread: Floats, coef: Floats, variance: Floats
    ) -> Engine.Emissions: ...
    def RegressionUpdate(
        self, k: int, centre: Floats, spread: Floats, floor: float, ridge: float, shares: bool
    ) -> Engine.Update: ...
    def PatternEmissions(self, codes: Ints, logs: Floats) -> Engine.Emissions: ...
    def emission_counts(self, emissions: Engine.Emissions, posteriors: Floats) -> Floats: ...
    def CategoricalEmissions(
        self, codes: Ints, row_of: Ints, table: Floats, logs: Floats | None
    ) -> Engine.Emissions: ...
    def PoissonEmissions(
        self, values: Floats, constants: Floats, rates: Floats
    ) -> Engine.Emissions: ...
    def GaussianEmissions(
        self,
        values: Floats,
        gaps: bool,
        full: bool,
        means: Floats,
        factors: Floats,
        constants: Floats,
    ) -> Engine.Emissions: ...
    def CategoricalUpdate(self, k: int, n_symbols: int) -> Engine.Update: ...
    def PoissonUpdate(self, k: int, d: int, low: float, high: float) -> Engine.Update: ...
    def DiagonalUpdate(
        self, k: int, floors: Floats, learns_means: bool, learns_variances: bool
    ) -> Engine.Update: ...
    def cut_segments(
        self, offsets: Ints, longest_whole: int, step: int, segments: Ints | None
    ) -> tuple[int, int]: ...
    def poisson_constants(self, values: Floats, out: Floats) -> bool: ...
    def padded(self, k: int) -> int: ...
    def all_below(self, numbers: Floats, limit: float) -> bool: ...
    def merge(
        self,
        sweep: Engine.Sweep,
        replicas: Floats,
        base: Floats,
        average: Floats,
        gains: Floats,
        blend: float,
        threshold: float,
        decay: float,
    ) -> None: ...
    def recentre(
        self,
        sweep: Engine.Sweep,
        replicas: Floats,
        base: Floats,
        average: Floats,
        result: Floats,
        centre: Floats,
        shape: Floats,
        c1: float,
        ridge: float,
        strength: float,
        next_strength: float,
        momentum: float,
    ) -> tuple[float, float]: ...
    def bound_gradients(
        self, design: Design, low: int, high: int, residuals: Floats, bounds: Floats
    ) -> None: ...
    def add_gradients(
        self, design: Design, low: int, high: int, residuals: Floats, row_of: Ints, out: Floats
    ) -> None: ...
