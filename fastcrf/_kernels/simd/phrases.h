/* The inner loops of phrases/, in its notation. A row is padded, and a table is k rows. */
#pragma once
#include "lanes.h"
#include "picked_rows.h"

enum { MOST_IN_PHRASES = 128, MOST_VECTORS = MOST_IN_PHRASES / LANES };
#define VECTORS_OF(k) (((k) + LANES - 1) / LANES)
#define EACH_PART for (int v = 0; v < VECTORS_OF(k); v++)

/* Some vectors of x M, from `first` on. Each step waits for the one before, so the sum is taken in
 * two halves, and a short x is read from its registers and not from `last`, where it is stored. */
INLINE void phrase_tile(vec *restrict row, const vec *x, const vec *last, const vec *table,
                        int first, int vectors, int k) {
    const int step = VECTORS_OF(k);
    vec even[3], odd[3];
#define TERM(a) (k <= MOST_CONSTANT ? lane(x[(a) / LANES], (a) % LANES) \
                            : splat(((const real *)last)[a])), table[(a) * step + first + v]
    EACH_VECTOR even[v] = mul(TERM(0)), odd[v] = k > 1 ? mul(TERM(1)) : splat(0);
    for (int a = 2; a + 1 < k; a += 2)
        EACH_VECTOR even[v] = mul_add(TERM(a), even[v]), odd[v] = mul_add(TERM(a + 1), odd[v]);
    if (k > 1 && k % 2) EACH_VECTOR even[v] = mul_add(TERM(k - 1), even[v]);
#undef TERM
    EACH_VECTOR row[first + v] = add(even[v], odd[v]);
}

/* row = last M. If the row is short, x is a copy of it in registers. */
INLINE void times_phrase(vec *x, vec *restrict row, const vec *last, const vec *table, int k) {
#define TILE(column, vectors) phrase_tile(row, x, last, table, column / LANES, vectors, k)
    EACH_TILE(VECTORS_OF(k) * LANES, TILE);
#undef TILE
    if (k <= MOST_CONSTANT) EACH_PART x[v] = row[v];
}

/* Multiply a row, and any copy x, by the power of two that brings its sum near 1. It returns the
 * sum's exponent. */
INLINE vec rescale_row(vec *x, vec *row, int k) {
    const vec no_exponent = splat(WHOLE + 1023), *current = k <= MOST_CONSTANT ? x : row;
    vec total = splat(1e-150); /* so that the factor of a lost chain is finite */
    EACH_PART total = add(total, current[v]);
    vec exponent = sub(from_exponent(splat(sum_lanes(total))), no_exponent);
    EACH_PART row[v] = x[v] = mul(current[v], to_exponent(sub(no_exponent, exponent)));
    return exponent;
}

/* A block of n phrases. Both m and r have n + 1 rows, and each begins from its own end. */
typedef struct {
    const int16_t *phrases;
    ptrdiff_t n;
    const real *tables, *transposed;
    const double *removed; /* from each table, in logs */
    real *m, *r;           /* r is NULL for the forward recursion alone */
    real *least;           /* a row, of each state's least m_j */
} block;

/* The two recursions run together, so that each hides the other's latency. Both are rescaled at
 * multiples of RESCALE_PERIOD, and m · r is the same at all the rows between two of those. It
 * returns the log of all that was taken out of m. */
INLINE double read_phrases_of(block b, int k) {
    const int step = VECTORS_OF(k), size = k * step;
    vec *m = (vec *)b.m, *r = (vec *)b.r, exponent = splat(0);
    vec ahead[MOST_VECTORS], behind[MOST_VECTORS], least[MOST_VECTORS];
    double removed = 0;
    const vec *tables = (const vec *)b.tables, *transposed = (const vec *)b.transposed;
    EACH_PART ahead[v] = m[v], behind[v] = r ? r[b.n * step + v] : m[v];
    EACH_PART least[v] = load(b.least + v * LANES);
    for (ptrdiff_t j = 0, back = b.n; back; j++, back--) {
        if (j % RESCALE_PERIOD == 0) exponent = add(exponent, rescale_row(ahead, m + j * step, k));
        times_phrase(ahead, m + (j + 1) * step, m + j * step, tables + b.phrases[j] * size, k);
        EACH_PART least[v] = smaller(least[v], m[(j + 1) * step + v]);
        removed += b.removed[b.phrases[j]];
        if (!r) continue;
        if (back % RESCALE_PERIOD == 0 || j == 0) rescale_row(behind, r + back * step, k);
        times_phrase(behind, r + (back - 1) * step, r + back * step,
                     transposed + b.phrases[back - 1] * size, k);
    }
    EACH_PART store(b.least + v * LANES, least[v]);
    return removed + 0.6931471805599453 * max_lanes(exponent);
}

INLINE void count_tile(vec *sums, const vec *m, const vec *r, vec factor, int vectors, int k) {
    vec share[3];
    EACH_VECTOR share[v] = mul(r[v], factor);
    for (int a = 0; a < k; a++, sums += VECTORS_OF(k)) {
        vec before = splat(((const real *)m)[a]);
        EACH_VECTOR sums[v] = mul_add(before, share[v], sums[v]);
    }
}

/* Add each phrase's term, times the weight, to its G, and return the least m_j · r_j. */
INLINE real count_phrases_of(real *gradients, block b, real weight, int k) {
    const int step = VECTORS_OF(k);
    const vec *m = (const vec *)b.m, *r = (const vec *)b.r + step;
    real least = 1;
    vec factor = splat(0);
    for (ptrdiff_t j = 0; j < b.n; j++, m += step, r += step) {
        vec *sums = (vec *)gradients + b.phrases[j] * k * step;
        if (j % RESCALE_PERIOD == 0) {
            vec products = splat(0);
            EACH_PART products = mul_add(m[step + v], r[v], products);
            real total = sum_lanes(products);
            least = total < least ? total : least, factor = splat(weight / total);
        }
#define TILE(column, vectors) \
    count_tile(sums + column / LANES, m, r + column / LANES, factor, vectors, k)
        EACH_TILE(step * LANES, TILE);
#undef TILE
    }
    return least;
}

/* Viterbi's steps over n runs. Each has RUN_LENGTH words, of which the second is its number. The
 * first gets the bit 8 a + b where the way from a into b is worse than the best. */
enum { RUN_LENGTH = 4, MOST_RUN_STATES = 8 };
INLINE void search_runs_of(real *row, uint64_t *words, const real *tables, ptrdiff_t n, int k) {
    const int step = VECTORS_OF(k);
    vec delta[MOST_RUN_STATES], best[MOST_RUN_STATES];
    EACH_PART delta[v] = load(row + v * LANES);
    for (; n; n--, words += RUN_LENGTH) {
        const vec *table = (const vec *)tables + words[1] * k * step;
        uint64_t are_worse = 0;
        EACH_PART {
            vec ways[MOST_RUN_STATES], halves[2];
            EACH(a, k) {
                ways[a] = add(lane(delta[a / LANES], a % LANES), table[a * step + v]);
                halves[a % 2] = a < 2 ? ways[a] : larger(halves[a % 2], ways[a]);
            }
            best[v] = larger(halves[0], halves[k > 1]);
            EACH(a, k) are_worse |= lanes_above(best[v], ways[a]) << (8 * a + v * LANES);
        }
        EACH_PART delta[v] = best[v];
        words[0] = are_worse;
    }
    EACH_PART store(row + v * LANES, delta[v]);
}

static void search_runs(real *row, uint64_t *words, const real *tables, ptrdiff_t n, int k) {
#define CALL(k) search_runs_of(row, words, tables, n, k <= MOST_RUN_STATES ? k : 1)
    WITH_CONSTANT(k, CALL)
#undef CALL
}

static double read_phrases(block b, int k) {
#define CALL(k) return read_phrases_of(b, k)
    WITH_CONSTANT(k, CALL)
#undef CALL
}

static real count_phrases(real *gradients, block b, real weight, int k) {
#define CALL(k) return count_phrases_of(gradients, b, weight, k)
    WITH_CONSTANT(k, CALL)
#undef CALL
}
