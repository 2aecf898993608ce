/* Products of vectors and tables that keep a tile of the result in registers.
 * Table rows are `width` long, a multiple of LANES. */
#pragma once
#include "vector.h"

/* Cover the columns with tiles of up to three vectors: TILE(column, vectors). The count is a
 * constant at each call, so that the loops over it unroll. */
#define EACH_TILE(width, TILE) \
    do { \
        ptrdiff_t column = 0; \
        for (; column + 3 * LANES <= (width); column += 3 * LANES) TILE(column, 3); \
        if (column + 2 * LANES == (width)) TILE(column, 2); \
        else if (column < (width)) TILE(column, 1); \
    } while (0)
#define EACH_VECTOR for (int v = 0; v < vectors; v++)
#define EACH_ROW for (int r = 0; r < rows; r++)

/* The left factor of a product: x[i, d] = first[(picks ? picks[i] : i) * row + d * step]. */
typedef struct {
    const real *first;
    ptrdiff_t row, step;
    const ptrdiff_t *picks;
} strided;

INLINE void multiply_tile(real *out, strided x, ptrdiff_t i, const real *table, ptrdiff_t depth,
                          ptrdiff_t width, int accumulate, int rows, int vectors) {
    const real *left[4];
    vec sum[4][3];
    out += i * width;
    EACH_ROW left[r] = x.first + (x.picks ? x.picks[i + r] : i + r) * x.row;
    EACH_ROW EACH_VECTOR sum[r][v] = accumulate ? load(out + r * width + v * LANES) : splat(0);
    for (ptrdiff_t d = 0; d < depth; d++, table += width) {
        vec right[3];
        EACH_VECTOR right[v] = load(table + v * LANES);
        EACH_ROW {
            vec factor = splat(left[r][d * x.step]);
            EACH_VECTOR sum[r][v] = mul_add(factor, right[v], sum[r][v]);
        }
    }
    EACH_ROW EACH_VECTOR store(out + r * width + v * LANES, sum[r][v]);
}

INLINE void multiply_panel(real *out, strided x, const real *table, ptrdiff_t n, ptrdiff_t depth,
                           ptrdiff_t width, int accumulate, int vectors) {
    ptrdiff_t i = 0;
    for (; i + 4 <= n; i += 4) multiply_tile(out, x, i, table, depth, width, accumulate, 4, vectors);
    if (n - i == 1) multiply_tile(out, x, i, table, depth, width, accumulate, 1, vectors);
    if (n - i == 2) multiply_tile(out, x, i, table, depth, width, accumulate, 2, vectors);
    if (n - i == 3) multiply_tile(out, x, i, table, depth, width, accumulate, 3, vectors);
}

/* out[i, b] (+)= sum_d x[i, d] table[d, b] for i < n. Terms add in the order of d whatever n is,
 * so that a row's result does not depend on its company. */
static void multiply(real *out, strided x, const real *table, ptrdiff_t n, ptrdiff_t depth,
                     ptrdiff_t width, int accumulate) {
#define TILE(c, vectors) multiply_panel(out + c, x, table + c, n, depth, width, accumulate, vectors)
    EACH_TILE(width, TILE);
#undef TILE
}

INLINE void max_plus_tile(real *out, uint16_t *back, const real *x, const real *table,
                          const real *scores, ptrdiff_t k, ptrdiff_t width, ptrdiff_t remaining,
                          int vectors) {
    vec best[3], from[3], label = splat(0);
    EACH_VECTOR best[v] = add(splat(x[0]), load(table + v * LANES)), from[v] = label;
    for (ptrdiff_t a = 1; a < k; a++) {
        label = add(label, splat(1));
        EACH_VECTOR {
            vec candidate = add(splat(x[a]), load(table + a * width + v * LANES));
            from[v] = if_above(candidate, best[v], label, from[v]);
            best[v] = larger(candidate, best[v]);
        }
    }
    EACH_VECTOR {
        ptrdiff_t n = remaining - v * LANES;
        vec own = load_first(scores + v * LANES, n < LANES ? n : LANES, splat(0));
        store(out + v * LANES, add(best[v], own));
        store_labels(back + v * LANES, from[v]);
    }
}

/* out[b] = max_a (x[a] + table[a, b]) + scores[b], and back[b] = the lowest such a.
 * Reads k scores; writes `width` entries of out and back. */
INLINE void max_plus(real *out, uint16_t *back, const real *x, const real *table,
                     const real *scores, ptrdiff_t k, ptrdiff_t width) {
#define TILE(c, vectors) \
    max_plus_tile(out + c, back + c, x, table + c, scores + c, k, width, k - c, vectors)
    EACH_TILE(width, TILE);
#undef TILE
}

/* Some rows of a table, each with a value; no `values` means that all are 1. */
typedef struct {
    const int32_t *rows;
    const double *values;
    ptrdiff_t n;
} selection;

INLINE void gather_tile(real *out, const real *table, selection s, real threshold, ptrdiff_t width,
                        int vectors) {
    vec sum[3];
    EACH_VECTOR sum[v] = splat(0);
    for (ptrdiff_t e = 0; e < s.n; e++) {
        const real *row = table + s.rows[e] * width;
        vec value = splat(s.values ? (real)s.values[e] : 1);
        EACH_VECTOR {
            vec weight = load(row + v * LANES);
            sum[v] = mul_add(value, threshold ? shrink(weight, splat(threshold)) : weight, sum[v]);
        }
    }
    EACH_VECTOR store(out + v * LANES, sum[v]);
}

/* out = sum_e values[e] shrink(table[rows[e]], threshold) */
INLINE void gather(real *out, const real *table, selection s, real threshold, ptrdiff_t width) {
#define TILE(c, vectors) gather_tile(out + c, table + c, s, threshold, width, vectors)
    EACH_TILE(width, TILE);
#undef TILE
}

/* Which entries of a table are weights: a bit for each, in `words` 16-bit words a row. */
typedef struct {
    const uint16_t *bits;
    ptrdiff_t words;
} pattern;

INLINE unsigned pattern_at(pattern p, ptrdiff_t row, size_t column) {
    return p.bits[row * p.words + column / 16] >> (LANES == 16 ? 0 : column % 16);
}

/* A step that is `frequent_size` for indices below `frequent`, and `size` for the rest. */
typedef struct {
    real size, frequent_size;
    ptrdiff_t frequent;
} stepping;

INLINE real step_at(const stepping *step, ptrdiff_t index) {
    const real sizes[2] = {step->size, step->frequent_size}; /* a branch here is unpredictable */
    return sizes[index < step->frequent];
}

INLINE void scatter_tile(real *table, pattern p, selection s, const real *x, stepping step,
                         int square, ptrdiff_t width, ptrdiff_t column, int vectors) {
    vec term[3];
    EACH_VECTOR term[v] = load(x + column + v * LANES);
    for (ptrdiff_t e = 0; e < s.n; e++) {
        ptrdiff_t index = s.rows[e];
        real *row = table + index * width + column, size = step_at(&step, index);
        if (s.values) size *= (real)(square ? s.values[e] * s.values[e] : s.values[e]);
        EACH_VECTOR {
            vec kept = keep(term[v], pattern_at(p, index, column + v * LANES));
            store(row + v * LANES, mul_add(splat(size), kept, load(row + v * LANES)));
        }
    }
}

/* table[rows[e]] += step values[e] x within the pattern; with `square`, values[e]^2. */
INLINE void scatter(real *table, pattern p, selection s, const real *x, stepping step, int square,
                    ptrdiff_t width) {
#define TILE(c, vectors) scatter_tile(table, p, s, x, step, square, width, c, vectors)
    EACH_TILE(width, TILE);
#undef TILE
}
