/* Steps of LANES chains at once. A vector holds one state of every chain, so a row is k vectors,
 * and no lane ever meets another. lanes/forward_backward.pxi and viterbi.pxi have the equations. */
#pragma once
#include "prefetch.h"
#include "vector.h"

/* The MOST_IN limits count states. */
enum { MOST_IN_LANES = 32 };   /* which is also how far apart the rows of a table lie */
enum { MOST_IN_PRODUCTS = 8 }; /* for which k messages can advance together */
enum { RESCALE_PERIOD = 8 };   /* steps */
enum { LABEL_BITS = 4, MOST_IN_SEARCH = MANTISSA_BITS / LABEL_BITS };

/* Call a loop with k as a constant where it is small, so that its rows stay in registers. */
enum { MOST_CONSTANT = 9 };
#define WITH_CONSTANT(k, CALL) \
    switch (k) { \
        case 1: CALL(1); break; \
        case 2: CALL(2); break; \
        case 3: CALL(3); break; \
        case 4: CALL(4); break; \
        case 5: CALL(5); break; \
        case 6: CALL(6); break; \
        case 7: CALL(7); break; \
        case 8: CALL(8); break; \
        case 9: CALL(9); break; \
        default: CALL((k > MOST_CONSTANT ? k : MOST_CONSTANT + 1)); /* which spares it tests */ \
    }
#ifdef __GNUC__
#define UNROLLED _Pragma("GCC unroll 9")
#else
#define UNROLLED
#endif
#define EACH(i, n) UNROLLED for (int i = 0; i < (n); i++)

/* x86 interleaves two neighbouring numbers of each chain at a time. These move the pairs at index i
 * of every other chain. */
#if VECTOR_BITS >= 256
INLINE __m256d load_two_pairs(const real *const *p, ptrdiff_t i) {
    __m256d low = _mm256_castpd128_pd256(_mm_loadu_pd(p[0] + i));
    return _mm256_insertf128_pd(low, _mm_loadu_pd(p[2] + i), 1);
}
INLINE void store_two_pairs(real *const *p, ptrdiff_t i, __m256d x) {
    _mm_storeu_pd(p[0] + i, _mm256_castpd256_pd128(x));
    _mm_storeu_pd(p[2] + i, _mm256_extractf128_pd(x, 1));
}
#endif
#if VECTOR_BITS == 512
INLINE vec load_pairs(const real *const *p, ptrdiff_t i) {
    vec low = _mm512_castpd256_pd512(load_two_pairs(p, i));
    return _mm512_insertf64x4(low, load_two_pairs(p + 4, i), 1);
}
INLINE void store_pairs(real *const *p, ptrdiff_t i, vec x) {
    store_two_pairs(p, i, _mm512_castpd512_pd256(x));
    store_two_pairs(p + 4, i, _mm512_extractf64x4_pd(x, 1));
}
#elif VECTOR_BITS == 256
#define load_pairs load_two_pairs
#define store_pairs store_two_pairs
#elif defined(OP)
INLINE vec load_pairs(const real *const *p, ptrdiff_t i) { return load(p[0] + i); }
INLINE void store_pairs(real *const *p, ptrdiff_t i, vec x) { store(p[0] + i, x); }
#endif

/* Lane l of out[i] = chains[l][i], for i < n. */
INLINE void to_lanes(vec *out, const real *const *chains, ptrdiff_t n) {
    const real *p[LANES];
    ptrdiff_t done = 0;
    EACH(l, LANES) p[l] = chains[l];
#ifdef OP
    for (; n > 1 && done < n; done += 2) {
        ptrdiff_t i = done < n - 1 ? done : n - 2; /* an odd count repeats a number */
        vec even = load_pairs(p, i), odd = load_pairs(p + 1, i);
        out[i] = OP(unpacklo)(even, odd), out[i + 1] = OP(unpackhi)(even, odd);
    }
#endif
    for (; done < n; done++) EACH(l, LANES) ((real *)(out + done))[l] = p[l][done];
}

/* chains[l][i] = lane l of x[i], for i < n. */
INLINE void from_lanes(real *const *chains, const vec *x, ptrdiff_t n) {
    real *p[LANES];
    ptrdiff_t done = 0;
    EACH(l, LANES) p[l] = chains[l];
#ifdef OP
    for (; n > 1 && done < n; done += 2) {
        ptrdiff_t i = done < n - 1 ? done : n - 2;
        vec first = x[i], second = x[i + 1];
        store_pairs(p, i, OP(unpacklo)(first, second));
        store_pairs(p + 1, i, OP(unpackhi)(first, second));
    }
#endif
    for (; done < n; done++)
        EACH(l, LANES) memcpy(p[l] + done, (const real *)(x + done) + l, sizeof(real));
}

/* These move n rows that lie anywhere: that of step t in lane l is at rows[t LANES + l]. */
static void rows_to_lanes(vec *out, const real *const *rows, ptrdiff_t n, int k) {
#define CALL(k) for (ptrdiff_t t = 0; t < n; t++) to_lanes(out + t * k, rows + t * LANES, k)
    WITH_CONSTANT(k, CALL)
#undef CALL
}

static void rows_from_lanes(real *const *rows, const vec *x, ptrdiff_t n, int k) {
#define CALL(k) for (ptrdiff_t t = 0; t < n; t++) from_lanes(rows + t * LANES, x + t * k, k)
    WITH_CONSTANT(k, CALL)
#undef CALL
}

/* Replace a row of logs by their exponentials over the largest, and return the log of that. */
INLINE vec to_likelihoods(vec *row, int k) {
    vec top = row[0];
    EACH(b, k - 1) top = larger(top, row[b + 1]);
    if (k == 2) { /* one of the two is 1 */
        vec lesser = exponential(sub(smaller(row[0], row[1]), top)), first = row[0];
        row[0] = if_above(row[1], first, lesser, splat(1));
        row[1] = if_above(row[1], first, splat(1), lesser);
        return top;
    }
    EACH(b, k) row[b] = exponential(sub(row[b], top));
    return top;
}

/* Columns `first` to `first` + n of x F. Where k is small the next step waits for this one, so the
 * sum is taken in two halves. */
INLINE void columns_of_product(vec *out, const vec *x, const real *table, int first, int n, int k) {
    const int halves = k == 3 || k == 4 ? 2 : 1;
    vec sum[2][MOST_CONSTANT];
    EACH(a, halves) EACH(b, n) sum[a][b] = mul(x[a], splat(table[a * MOST_IN_LANES + first + b]));
    for (int a = halves; a < k; a++) {
        vec *half = sum[a % halves];
        EACH(b, n) half[b] = mul_add(x[a], splat(table[a * MOST_IN_LANES + first + b]), half[b]);
    }
    EACH(b, n) out[first + b] = halves == 2 ? add(sum[0][b], sum[1][b]) : sum[0][b];
}

/* out = x F. It may write up to three vectors beyond the k that count. */
INLINE void row_times_table(vec *out, const vec *x, const real *table, int k) {
    int first = 0;
    if (k <= MOST_CONSTANT) {
        columns_of_product(out, x, table, 0, k, k);
        return;
    }
    for (; first + 4 < k; first += 8) columns_of_product(out, x, table, first, 8, k);
    if (first < k) columns_of_product(out, x, table, first, 4, k);
}

/* Rows of each lane that will soon be needed, `size` bytes each. Asking for one at each step
 * hides the wait for memory behind the arithmetic. */
typedef struct {
    const char *rows[LANES];
    ptrdiff_t size;
} upcoming;

INLINE void fetch(const upcoming *next, ptrdiff_t row) {
    for (ptrdiff_t i = 0; i < next->size; i += 64)
        EACH(l, LANES) prefetch(next->rows[l] + row * next->size + i);
}

/* Where a recursion stands. It has room for k messages, as a product of tables needs. */
typedef struct {
    vec message[MOST_IN_PRODUCTS * MOST_IN_PRODUCTS];
    vec exponent; /* the power of two that the messages have been divided by */
    vec removed;  /* the log of what has been taken out of the rows of e */
    vec least;    /* entry of any message but the first */
    upcoming next;
} front;

/* Steps `first` to `stop`. The rows of e and of α are `e_step` and `alpha_step` vectors apart.
 * If they come `in_logs`, the rows of e are first replaced by likelihoods. */
typedef struct {
    const real *table;
    vec *e, *alpha, *factors;
    ptrdiff_t e_step, alpha_step, first, stop;
    int in_logs;
} steps;

INLINE void advance_of(front *at, steps s, int k, int rows) {
    const vec no_exponent = splat(WHOLE + 1023);
    vec m[MOST_IN_PRODUCTS * MOST_IN_PRODUCTS], least = at->least, removed = at->removed;
    for (int i = 0; i < rows * k; i++) m[i] = at->message[i];
    for (ptrdiff_t t = s.first; t < s.stop; t++) {
        vec *e = s.e + t * s.e_step;
        fetch(&at->next, t - s.first);
        if (s.in_logs) removed = add(removed, to_likelihoods(e, k));
        if (t && rows == 1) EACH(b, k) least = smaller(least, m[b]);
        if (t % RESCALE_PERIOD == 0) {
            vec total = splat(1e-150); /* so that the factor of a lost chain is finite */
            for (int i = 0; i < rows * k; i++) total = add(total, m[i]);
            vec exponent = sub(from_exponent(total), no_exponent);
            vec factor = to_exponent(sub(no_exponent, exponent));
            for (int i = 0; i < rows * k; i++) m[i] = mul(m[i], factor);
            at->exponent = add(at->exponent, exponent), s.factors[t / RESCALE_PERIOD] = factor;
        }
        for (int row = 0; row < rows; row++) {
            vec alpha[MOST_IN_LANES], ahead[MOST_IN_LANES];
            vec *kept = s.alpha + t * s.alpha_step + row * k;
            EACH(b, k) kept[b] = alpha[b] = mul(m[row * k + b], e[b]);
            row_times_table(ahead, alpha, s.table, k);
            EACH(b, k) m[row * k + b] = ahead[b];
        }
    }
    for (int i = 0; i < rows * k; i++) at->message[i] = m[i];
    at->least = least, at->removed = removed;
}

/* The table is Fᵀ, and the message is β. It leaves γ in place of α, and r_1 in place of e_1. */
INLINE void retreat_of(front *at, steps s, vec *pairs, int k) {
    vec beta[MOST_IN_LANES], r[MOST_IN_LANES];
    EACH(b, k) beta[b] = at->message[b];
    for (ptrdiff_t t = s.stop - 1; t >= s.first; t--) {
        vec *alpha = s.alpha + t * k, *e = s.e + t * k;
        fetch(&at->next, t - s.first);
        EACH(b, k) r[b] = mul(e[b], beta[b]), alpha[b] = mul(alpha[b], beta[b]);
        if (t == 0) {
            EACH(b, k) e[b] = r[b];
            break;
        }
        if (t % RESCALE_PERIOD == 0) EACH(b, k) r[b] = mul(r[b], s.factors[t / RESCALE_PERIOD]);
        row_times_table(beta, r, s.table, k);
        if (pairs) for (int a = 0; a < k; a++) {
            vec before = alpha[a - k];
            EACH(b, k) pairs[a * k + b] = mul_add(before, r[b], pairs[a * k + b]);
        }
    }
    EACH(b, k) at->message[b] = beta[b];
}

/* Viterbi's steps over n rows of scores. Each gives a word of back-pointers, LABEL_BITS for each
 * label, which is built as a whole number in the mantissa. Every few steps, and after the last, δ
 * has its maximum subtracted; the result is the sum of those. */
INLINE vec search_of(front *at, vec *words, const vec *scores, const real *table, ptrdiff_t n,
                     int k) {
    vec delta[MOST_IN_SEARCH], next[MOST_IN_SEARCH], removed = splat(0);
    EACH(b, k) delta[b] = at->message[b];
    for (ptrdiff_t t = 0; t < n; t++, scores += k) {
        vec word = splat(WHOLE);
        fetch(&at->next, t);
        EACH(b, k) {
            const real unit = (real)(1LL << b * LABEL_BITS);
            vec best = add(delta[0], splat(table[b])), from = splat(0);
            EACH(a, k - 1) {
                vec candidate = add(delta[a + 1], splat(table[(a + 1) * MOST_IN_LANES + b]));
                from = if_above(candidate, best, splat(a + 1), from);
                best = larger(candidate, best);
            }
            word = mul_add(from, splat(unit), word), next[b] = add(best, scores[b]);
        }
        words[t] = word;
        EACH(b, k) delta[b] = next[b];
        if (t % RESCALE_PERIOD == RESCALE_PERIOD - 1 || t == n - 1) {
            vec top = splat(-1e308); /* finite, so that a row of -inf stays as it is */
            EACH(b, k) top = larger(top, delta[b]);
            EACH(b, k) delta[b] = sub(delta[b], top);
            removed = add(removed, top);
        }
    }
    EACH(b, k) at->message[b] = delta[b];
    return removed;
}

static void advance(front *at, steps s, int k) {
#define CALL(k) advance_of(at, s, k, 1)
    WITH_CONSTANT(k, CALL)
#undef CALL
}

static void advance_rows(front *at, steps s, int k) {
#define CALL(k) advance_of(at, s, k <= MOST_IN_PRODUCTS ? k : 1, k <= MOST_IN_PRODUCTS ? k : 1)
    WITH_CONSTANT(k, CALL)
#undef CALL
}

static void retreat(front *at, steps s, vec *pairs, int k) {
#define CALL(k) retreat_of(at, s, pairs, k)
    WITH_CONSTANT(k, CALL)
#undef CALL
}

static vec search(front *at, vec *words, const vec *scores, const real *table, ptrdiff_t n, int k) {
#define CALL(k) return search_of(at, words, scores, table, n, k)
    WITH_CONSTANT(k, CALL)
#undef CALL
}
