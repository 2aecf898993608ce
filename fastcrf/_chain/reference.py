"""Viterbi and forward-backward in plain Python: the definition that the kernels must match.

A sequence has m ≥ 1 positions and k labels. `scores[j][b]` scores label b at position j, and
`tables[j - 1][a][b]` the step from label a at j − 1 to label b at j. All are logs.
"""

import math
from collections.abc import Sequence

Row = Sequence[float]
Table = Sequence[Row]


def log_sum_exp(terms: Row) -> float:
    top = max(terms)
    if top == -math.inf:
        return top
    return top + math.log(sum([math.exp(term - top) for term in terms]))


def viterbi(
    scores: Table, tables: Sequence[Table], start: Row, end: Row
) -> tuple[list[int], float]:
    """Find the best path and its score. Ties go to the lowest label, from the end backwards."""
    labels = range(len(start))
    best = [start[b] + scores[0][b] for b in labels]
    pointers = []
    for row, table in zip(scores[1:], tables, strict=True):
        ways = [[best[a] + table[a][b] for a in labels] for b in labels]
        pointers.append([ways[b].index(max(ways[b])) for b in labels])
        best = [ways[b][pointers[-1][b]] + row[b] for b in labels]
    totals = [best[b] + end[b] for b in labels]
    path = [totals.index(max(totals))]
    for back in reversed(pointers):
        path.append(back[path[-1]])
    return path[::-1], max(totals)


def forward(scores: Table, tables: Sequence[Table], start: Row) -> Table:
    """Compute log α_j(b), the total of all paths that reach label b at position j."""
    labels = range(len(start))
    alpha = [[start[b] + scores[0][b] for b in labels]]
    for row, table in zip(scores[1:], tables, strict=True):
        last = alpha[-1]
        alpha.append(
            [row[b] + log_sum_exp([last[a] + table[a][b] for a in labels]) for b in labels]
        )
    return alpha


def backward(scores: Table, tables: Sequence[Table], end: Row) -> Table:
    """Compute log β_j(a), the total of all ways to finish from label a at position j."""
    labels = range(len(end))
    beta = [list(end)]
    for row, table in zip(scores[:0:-1], tables[::-1], strict=True):
        onward = [row[b] + beta[-1][b] for b in labels]
        beta.append([log_sum_exp([table[a][b] + onward[b] for b in labels]) for a in labels])
    return beta[::-1]


def log_partition(alpha: Table, end: Row) -> float:
    return log_sum_exp([a + e for a, e in zip(alpha[-1], end, strict=True)])


def marginals(scores: Table, tables: Sequence[Table], start: Row, end: Row) -> Table:
    """Compute p(s_j = b) = α_j(b) β_j(b) / Z."""
    alpha, beta = forward(scores, tables, start), backward(scores, tables, end)
    log_z = log_partition(alpha, end)
    labels = range(len(start))
    return [
        [math.exp(alpha[j][b] + beta[j][b] - log_z) for b in labels] for j in range(len(scores))
    ]


def pairwise_marginals(scores: Table, tables: Sequence[Table], start: Row, end: Row) -> list[Table]:
    """Compute q_j(a, b) = α_{j-1}(a) exp[T_j(a, b) + scores_j(b)] β_j(b) / Z."""
    alpha, beta = forward(scores, tables, start), backward(scores, tables, end)
    log_z = log_partition(alpha, end)
    labels = range(len(start))
    pairs: list[Table] = []
    for j, table in enumerate(tables, start=1):
        before, after = alpha[j - 1], [scores[j][b] + beta[j][b] - log_z for b in labels]
        pairs.append(
            [[math.exp(before[a] + table[a][b] + after[b]) for b in labels] for a in labels]
        )
    return pairs
