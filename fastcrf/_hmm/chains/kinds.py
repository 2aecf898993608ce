"""Which kind of chain some options ask for, and the combinations that have no meaning."""

import functools
from typing import Any

from fastcrf._hmm.chains.durations import Durations
from fastcrf._hmm.chains.logit import Logit
from fastcrf._hmm.chains.rates import Rates
from fastcrf._hmm.chains.transitions import Covariates, Transitions
from fastcrf._hmm.data.roles import Roles

_plain = functools.lru_cache(Transitions)  # a small fit would feel the making of its slots


def chain_for(
    k: int,
    roles: Roles,
    stationary: bool,
    durations: Any,
    exact: tuple[int, ...],
    of_start: Covariates | None = None,
    of_moves: Covariates | None = None,
    usual_gap: float = 1.0,
) -> Transitions:
    is_timed = roles.time_column is not None
    if stationary and (of_start or of_moves or exact):
        option = "exact_states" if exact else f"{'start' if of_start else 'transition'}_covariates"
        raise ValueError(
            f"with {option} there is no one stationary distribution, so leave out stationary"
        )
    if exact and not is_timed:
        raise ValueError("exact_states need continuous time; pass time_column too")
    if durations is not None:
        if is_timed or of_moves:
            option = "time_column" if is_timed else "transition_covariates"
            raise ValueError(f"durations cannot be combined with {option}")
        return Durations(k, stationary, of_start, family=durations)
    if is_timed:
        return Rates(k, stationary, of_start, of_moves, exact, usual_gap)
    if of_moves or of_start:
        return (Logit if of_moves else Transitions)(k, False, of_start, of_moves)
    return _plain(k, stationary)
