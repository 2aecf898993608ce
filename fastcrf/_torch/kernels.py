"""The Triton kernels. They work in logs, so no score is too extreme for them.

A row of k labels is held as WIDTH numbers, a power of two, padded with -inf. The transitions are
read TILE columns at a time; where TILE is WIDTH, they stay in registers. No program reads what it
or another program of the same launch wrote, so there are no barriers or atomic operations, and
results repeat. All tensors but the emissions are contiguous. `fused.py` gives their shapes.
"""

import triton
import triton.language as tl

FORBIDDEN = tl.constexpr(float("-inf"))


@triton.jit
def _or_zero(top):
    """Replace a maximum of -inf by 0, so that subtracting it gives no NaN."""
    return tl.where(top == FORBIDDEN, 0.0, top)


@triton.jit
def _log_sum(logs, MAXIMISE: tl.constexpr):
    """Reduce axis 0 by log Σ exp, or max. Unless all is -inf, the shifted sum is at least 1."""
    top = tl.max(logs, 0)
    if not MAXIMISE:
        top += tl.log(tl.maximum(tl.sum(tl.exp(logs - _or_zero(top)), 0), 1.0))
    return top


@triton.jit
def _tile(table, k, sources, targets, is_backward):
    """Load a tile of T(source, target) or, going backward, of T(target, source)."""
    source_stride = tl.where(is_backward, 1, k)
    target_stride = tl.where(is_backward, k, 1)
    places = sources[:, None] * source_stride + targets[None, :] * target_stride
    return tl.load(table + places, (sources[:, None] < k) & (targets[None, :] < k), FORBIDDEN)


@triton.jit(do_not_specialize=["length", "k"])
def recur(
    emissions,
    table,
    kept,
    tags,
    messages,
    previous,
    values,
    sequence_stride,
    position_stride,
    label_stride,
    length,
    k,
    LIMIT: tl.constexpr,
    MAXIMISE: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
):
    """Compute α and β side by side, with one program for each sequence and direction:

        α_j(b) = log Σ_a exp[α_{j−1}(a) + T(a, b)] + scores_j(b)
        β_j(a) = log Σ_b exp[T(a, b) + scores_{j+1}(b) + β_{j+1}(b)]

    Each row is stored up to a constant. MAXIMISE puts max for log Σ exp. The forward program also
    writes score(tags) − log Z, and for each position the kept one before it.
    """
    s = tl.program_id(0).to(tl.int64)
    is_backward = tl.program_id(1) == 1
    is_forward = tl.program_id(1) == 0
    real = table.dtype.element_ty
    labels = tl.arange(0, WIDTH)
    columns = tl.arange(0, TILE)
    is_label = labels < k
    scores = emissions + s * sequence_stride + labels.to(tl.int64) * label_stride
    messages += (tl.program_id(1) * tl.num_programs(0) + s) * length * k
    previous += s * (length + 1)

    start = tl.load(table + k * k + labels, is_label, FORBIDDEN)
    end = tl.load(table + (k + 1) * k + labels, is_label, FORBIDDEN)
    limit = tl.full([], LIMIT, real)
    faults = tl.where((start < limit) & (end < limit), 0, 1)
    for first in range(0, k, TILE):
        tile = _tile(table, k, labels, first + columns, is_backward)
        faults |= tl.max(tl.where(tile < limit, 0, 1), 1)
    if TILE == WIDTH:
        transitions = _tile(table, k, labels, labels, is_backward)

    ahead = tl.where(is_backward, end, start)
    alpha = tl.zeros([WIDTH], real)
    log_z = tl.zeros([], tl.float64)
    gold = tl.zeros([WIDTH], tl.float64)  # each label's share of score(tags)
    last_tag = k.to(tl.int64)  # row k of the table is the start
    last = tl.full([], -1, tl.int64)

    # Each position is loaded a step early, so that the recursion does not wait for memory.
    stride = tl.where(is_backward, -1, 1)
    j = tl.where(is_backward, length - 1, 0).to(tl.int64)
    next_row = tl.load(scores + j * position_stride, is_label, FORBIDDEN)
    next_is_kept = tl.load(kept + s * length + j)
    for remaining in range(length - 1, -1, -1):
        row = next_row.to(real)
        is_kept = next_is_kept
        following = tl.where(remaining > 0, j + stride, j)
        next_row = tl.load(scores + following * position_stride, is_label, FORBIDDEN)
        next_is_kept = tl.load(kept + s * length + following)
        if is_kept:
            if tags is not None:
                tag = tl.load(tags + s * length + j)
                steps = tl.load(table + last_tag * k + labels, is_label, FORBIDDEN)
            faults |= tl.where(row < limit, 0, 1)
            row_top = tl.max(row, 0)
            alpha = ahead + (row - _or_zero(row_top))
            top = tl.max(alpha, 0)
            alpha -= _or_zero(top)
            log_z += row_top.to(tl.float64) + top.to(tl.float64)
            tl.store(messages + j * k + labels, tl.where(is_backward, ahead, alpha), is_label)
            tl.store(previous + j, last, is_forward)
            last = j

            if TILE == WIDTH:
                ahead = _log_sum(alpha[:, None] + transitions, MAXIMISE)
            else:
                parts = tl.full([WIDTH // TILE, TILE], FORBIDDEN, real)
                firsts = tl.arange(0, WIDTH // TILE)[:, None] * TILE
                for first in range(0, k, TILE):
                    ways = alpha[:, None] + _tile(table, k, labels, first + columns, is_backward)
                    parts = tl.where(firsts == first, _log_sum(ways, MAXIMISE)[None, :], parts)
                ahead = tl.reshape(parts, [WIDTH])

            if tags is not None:
                is_tag = (tag >= 0) & (tag < k)
                faults |= tl.where(is_tag, 0, 1)
                last_tag = tl.where(is_tag, tag, 0)
                gold += tl.where(labels == last_tag, row.to(tl.float64) + steps.to(tl.float64), 0.0)
        j = following

    if is_forward:
        log_z += _log_sum(alpha + end, MAXIMISE).to(tl.float64)
        if tags is not None:
            gold += tl.where(labels == last_tag, end.to(tl.float64), 0.0)
        score = tl.sum(gold, 0)
        is_sound = (tl.max(faults, 0) == 0) & (score > FORBIDDEN) & (log_z > FORBIDDEN)
        value = tl.where(is_sound, score - _or_zero(log_z), float("nan")).to(real)
        tl.store(values + s, tl.where(last < 0, 0.0, value))
        tl.store(previous + length, last)


@triton.jit(do_not_specialize=["length", "k", "stretch"])
def count(
    table,
    kept,
    tags,
    weights,
    messages,
    previous,
    values,
    rows,
    tables,
    length,
    k,
    stretch,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
):
    """Count after `recur`, with one program for each sequence, stretch and tile of labels b:

        p_j(b) ∝ exp[α_j(b) + β_j(b)]
        q_j(a, b) = p_j(b) exp[α_{j−1}(a) + T(a, b)] / Σ_a exp[α_{j−1}(a) + T(a, b)]

    Without `tables`, `rows` gets p. With them, both get the weighted counts of the tags less those
    of p and q; each sequence and stretch has a table of its own.
    """
    s = tl.program_id(0).to(tl.int64)
    real = table.dtype.element_ty
    labels = tl.arange(0, WIDTH)
    columns = tl.program_id(2) * TILE + tl.arange(0, TILE)
    is_label = labels < k
    is_column = columns < k
    alphas = messages + s * length * k
    betas = messages + (tl.num_programs(0) + s) * length * k
    previous += s * (length + 1)

    value = tl.load(values + s)
    weight = tl.where(value == value, 1.0, value)  # NaN if the sequence failed
    if weights is not None:
        weight *= tl.load(weights + s)
    if tables is not None:
        transitions = _tile(table, k, labels, columns, False)
        last = tl.load(previous + length)
        pairs = tl.zeros([WIDTH, TILE], real)
        starts = tl.zeros([TILE], real)
        ends = tl.zeros([TILE], real)

    first = tl.program_id(1).to(tl.int64) * stretch
    for j in range(first, tl.minimum(first + stretch, length)):
        row = tl.zeros([TILE], real)
        if tl.load(kept + s * length + j):
            logs = tl.load(alphas + j * k + labels, is_label, FORBIDDEN)
            logs += tl.load(betas + j * k + labels, is_label, FORBIDDEN)
            top = _or_zero(tl.max(logs, 0))
            total = tl.maximum(tl.sum(tl.exp(logs - top), 0), 1.0)
            own = tl.load(alphas + j * k + columns, is_column, FORBIDDEN)
            own += tl.load(betas + j * k + columns, is_column, FORBIDDEN)
            marginals = tl.exp(own - top) / total
            if tables is None:
                row = weight * marginals
            else:
                observed = tl.zeros([TILE], real)
                if tags is not None:
                    observed = (columns == tl.load(tags + s * length + j)).to(real)
                row = weight * (observed - marginals)
                ends += tl.where(j == last, row, 0.0)
                before = tl.load(previous + j)
                if before < 0:
                    starts += row
                else:
                    alpha = tl.load(alphas + before * k + labels, is_label, FORBIDDEN)
                    ways = alpha[:, None] + transitions
                    shares = tl.exp(ways - _or_zero(tl.max(ways, 0)))
                    pairs -= shares * (marginals / tl.maximum(tl.sum(shares, 0), 1.0))
                    if tags is not None:
                        is_source = labels == tl.load(tags + s * length + before)
                        pairs += tl.where(is_source[:, None], observed[None, :], 0.0)
        tl.store(rows + (s * length + j) * k + columns, row, is_column)

    if tables is not None:
        out = tables + (s * tl.num_programs(1) + tl.program_id(1)) * (k + 2) * k + columns
        is_pair = is_label[:, None] & is_column[None, :]
        tl.store(out[None, :] + labels[:, None] * k, weight * pairs, is_pair)
        tl.store(out + k * k, starts, is_column)
        tl.store(out + (k + 1) * k, ends, is_column)


@triton.jit(do_not_specialize=["length", "k"])
def trace_back(
    table,
    kept,
    messages,
    values,
    paths,
    length,
    k,
    MASKED: tl.constexpr,
    FAILED: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """Trace s_j = argmax_a [α_j(a) + T(a, s_{j+1})] after `recur` with MAXIMISE.

    The lowest label wins a tie.
    """
    s = tl.program_id(0).to(tl.int64)
    labels = tl.arange(0, WIDTH)
    is_label = labels < k
    value = tl.load(values + s)
    is_sound = value == value
    onward = tl.load(table + (k + 1) * k + labels, is_label, FORBIDDEN)
    for j in range(length - 1, -1, -1):
        place = s * length + j
        label = tl.full([], MASKED, tl.int32)
        if tl.load(kept + place):
            alpha = tl.load(messages + place * k + labels, is_label, FORBIDDEN)
            best = tl.minimum(tl.argmax(alpha + onward, 0, tie_break_left=True), k - 1)
            onward = tl.load(table + labels * k + best, is_label, FORBIDDEN)
            label = tl.where(is_sound, best, FAILED)
        tl.store(paths + place, label)
