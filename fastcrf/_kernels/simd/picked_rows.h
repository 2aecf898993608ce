/* Picking some rows, and sums and maxima over them that keep a tile of the result in registers. */
#pragma once
#include "products.h"

/* A bit for each lane in which x > y. */
INLINE uint64_t lanes_above(vec x, vec y) {
#if VECTOR_BITS == 512
    return ABOVE(x, y);
#elif defined(OP)
    return (unsigned)any_below(y, x); /* which on x86 gives those bits */
#else
    lanes a = {x}, b = {y};
    uint64_t bits = 0;
    EACH_LANE bits |= (uint64_t)(a.at[i] > b.at[i]) << i;
    return bits;
#endif
}

/* The place of the lowest bit that is set; there must be one. */
#ifdef _MSC_VER
#include <intrin.h>
INLINE int lowest_bit(uint64_t bits) {
    unsigned long place;
    _BitScanForward64(&place, bits);
    return (int)place;
}
#else
INLINE int lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }
#endif

/* A padded row, and a number that goes with it. */
typedef struct {
    const real *row;
    real value;
} term;

INLINE void sum_terms_tile(real *out, const term *terms, ptrdiff_t n, ptrdiff_t ahead,
                           ptrdiff_t column, int vectors) {
    vec sum[6];
    EACH_VECTOR sum[v] = splat(0);
    for (ptrdiff_t e = 0; e < n; e++) {
        const real *row = terms[e].row + column, *later = terms[e + ahead].row + column;
        for (int i = 0; i < vectors * LANES; i += 64 / sizeof(real)) prefetch(later + i);
        EACH_VECTOR sum[v] = mul_add(splat(terms[e].value), load(row + v * LANES), sum[v]);
    }
    EACH_VECTOR store(out + column + v * LANES, sum[v]);
}

/* out = sum_e value_e row_e, in the order of e. The row `ahead` terms further on is fetched. */
static void sum_terms(real *out, const term *terms, ptrdiff_t n, ptrdiff_t ahead, ptrdiff_t width) {
#define TILE(vectors) sum_terms_tile(out, terms, n, ahead, column, vectors)
    ptrdiff_t column = 0;
    for (; column + 6 * LANES <= width; column += 6 * LANES) TILE(6);
    switch ((width - column) / LANES) {
        case 5: TILE(5); break;
        case 4: TILE(4); break;
        case 3: TILE(3); break;
        case 2: TILE(2); break;
        case 1: TILE(1); break;
    }
#undef TILE
}

INLINE void max_plus_terms_tile(real *out, uint16_t *back, const term *terms, const real *labels,
                                ptrdiff_t n, const real *scores, ptrdiff_t k, ptrdiff_t column,
                                int vectors) {
    vec best[3], from[3];
    EACH_VECTOR best[v] = add(splat(terms[0].value), load(terms[0].row + column + v * LANES));
    EACH_VECTOR from[v] = splat(labels[0]);
    for (ptrdiff_t e = 1; e < n; e++)
        EACH_VECTOR {
            vec candidate = add(splat(terms[e].value), load(terms[e].row + column + v * LANES));
            from[v] = if_above(candidate, best[v], splat(labels[e]), from[v]);
            best[v] = larger(candidate, best[v]);
        }
    EACH_VECTOR {
        ptrdiff_t b = column + v * LANES, left = k - b;
        if (scores) best[v] = add(best[v], v < vectors - 1 || left >= LANES
                                               ? load(scores + b)
                                               : load_first(scores + b, left, splat(0)));
        store(out + b, best[v]);
        store_labels(back + b, from[v]);
    }
}

/* out[b] = max_e (value_e + row_e[b]) + scores[b] over n > 0 terms, and back[b] = the label of the
 * first such e. It reads k scores, if there are any, and writes `width` entries of out and back. */
INLINE void max_plus_terms(real *out, uint16_t *back, const term *terms, const real *labels,
                           ptrdiff_t n, const real *scores, ptrdiff_t k, ptrdiff_t width) {
#define TILE(c, vectors) max_plus_terms_tile(out, back, terms, labels, n, scores, k, c, vectors)
    EACH_TILE(width, TILE);
#undef TILE
}
