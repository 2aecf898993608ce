/* Products of vectors and tables that keep a tile of the result in registers.
 * Table rows are `width` long, a multiple of LANES. */
#pragma once
#include "prefetch.h"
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

/* The right factor: `depth` rows. If `packed`, each tile's columns lie together, row after row,
 * so that a table too large for the first cache is at least read in order. */
typedef struct {
    const real *first;
    ptrdiff_t depth, width;
    int packed;
} matrix;

/* Where the tile at `column` starts, and how far apart its rows lie. */
INLINE const real *tile_start(matrix m, ptrdiff_t column) {
    return m.first + column * (m.packed ? m.depth : 1);
}
INLINE ptrdiff_t tile_stride(matrix m, int vectors) { return m.packed ? vectors * LANES : m.width; }

/* Pack table[d, b] = source[d * row + b * step] for d, b < k, filling out rows with `filler`. */
static void pack(real *out, const real *source, ptrdiff_t row, ptrdiff_t step, ptrdiff_t k,
                 ptrdiff_t width, real filler) {
    for (ptrdiff_t column = 0; column < width; column += 3 * LANES) {
        ptrdiff_t span = width - column < 3 * LANES ? width - column : 3 * LANES;
        ptrdiff_t filled = k - column < span ? k - column : span;
        for (ptrdiff_t d = 0; d < k; d++, out += span) {
            const real *from = source + d * row + column * step;
            store(out + span - LANES, splat(filler));
            if (step == 1) memcpy(out, from, filled * sizeof(real));
            else for (ptrdiff_t b = 0; b < filled; b++) out[b] = from[b * step];
        }
    }
}

INLINE void multiply_tile(real *out, strided x, matrix m, int accumulate, ptrdiff_t i,
                          ptrdiff_t column, int rows, int vectors) {
    const real *left[8], *right = tile_start(m, column);
    const ptrdiff_t stride = tile_stride(m, vectors);
    vec sum[8][3];
    out += i * m.width + column;
    EACH_ROW left[r] = x.first + (x.picks ? x.picks[i + r] : i + r) * x.row;
    EACH_ROW EACH_VECTOR sum[r][v] = accumulate ? load(out + r * m.width + v * LANES) : splat(0);
    for (ptrdiff_t d = 0; d < m.depth; d++, right += stride) {
        vec terms[3];
        EACH_VECTOR terms[v] = load(right + v * LANES);
        EACH_ROW {
            vec factor = splat(left[r][d * x.step]);
            EACH_VECTOR sum[r][v] = mul_add(factor, terms[v], sum[r][v]);
        }
    }
    EACH_ROW EACH_VECTOR store(out + r * m.width + v * LANES, sum[r][v]);
}

INLINE void multiply_panel(real *out, strided x, matrix m, ptrdiff_t n, int accumulate,
                           ptrdiff_t column, int vectors) {
#define ROWS(count) multiply_tile(out, x, m, accumulate, i, column, count, vectors)
    ptrdiff_t i = 0;
    for (; VECTOR_BITS == 512 && i + 8 <= n; i += 8) ROWS(8); /* it has registers to spare */
    for (; i + 4 <= n; i += 4) ROWS(4);
    if (n - i == 1) ROWS(1);
    if (n - i == 2) ROWS(2);
    if (n - i == 3) ROWS(3);
#undef ROWS
}

/* out[i, b] (+)= sum_d x[i, d] m[d, b] for i < n. Terms add in the order of d whatever n is, so
 * that a row's result does not depend on its company. */
static void multiply(real *out, strided x, matrix m, ptrdiff_t n, int accumulate) {
#define TILE(column, vectors) multiply_panel(out, x, m, n, accumulate, column, vectors)
    EACH_TILE(m.width, TILE);
#undef TILE
}

/* The same for a row in a register and a table one vector wide. */
INLINE vec multiply_narrow(vec x, const real *table, ptrdiff_t depth) {
    vec sum = mul(lane(x, 0), load(table));
    for (int d = 1; d < LANES; d++)
        if (d < depth) sum = mul_add(lane(x, d), load(table + d * LANES), sum);
    return sum;
}

INLINE void max_plus_tile(real *out, uint16_t *back, const real *x, matrix m, const real *scores,
                          ptrdiff_t column, int vectors) {
    const real *table = tile_start(m, column);
    const ptrdiff_t stride = tile_stride(m, vectors);
    vec best[3], from[3], label = splat(0);
    EACH_VECTOR best[v] = add(splat(x[0]), load(table + v * LANES)), from[v] = label;
    for (ptrdiff_t a = 1; a < m.depth; a++) {
        label = add(label, splat(1));
        EACH_VECTOR {
            vec candidate = add(splat(x[a]), load(table + a * stride + v * LANES));
            from[v] = if_above(candidate, best[v], label, from[v]);
            best[v] = larger(candidate, best[v]);
        }
    }
    EACH_VECTOR {
        ptrdiff_t b = column + v * LANES, n = m.depth - b;
        store(out + b, add(best[v], load_first(scores + b, n < LANES ? n : LANES, splat(0))));
        store_labels(back + b, from[v]);
    }
}

/* out[b] = max_a (x[a] + m[a, b]) + scores[b], and back[b] = the lowest such a.
 * Reads `depth` scores; writes `width` entries of out and back. */
INLINE void max_plus(real *out, uint16_t *back, const real *x, matrix m, const real *scores) {
#define TILE(column, vectors) max_plus_tile(out, back, x, m, scores, column, vectors)
    EACH_TILE(m.width, TILE);
#undef TILE
}

/* max_a (x[a] + table[a, b]) where a row is one vector, with the lowest such a in back[b]. */
INLINE vec max_plus_narrow(uint16_t *back, vec x, const real *table, ptrdiff_t depth) {
    vec best = add(lane(x, 0), load(table)), from = splat(0);
    for (int a = 1; a < LANES; a++)
        if (a < depth) {
            vec candidate = add(lane(x, a), load(table + a * LANES));
            from = if_above(candidate, best, splat((real)a), from);
            best = larger(candidate, best);
        }
    store_labels(back, from);
    return best;
}

INLINE void max_plus_values_tile(real *out, real *best, const real *x, matrix m, const real *scores,
                                 ptrdiff_t column, int vectors) {
    const real *table = tile_start(m, column);
    const ptrdiff_t stride = tile_stride(m, vectors);
    vec even[3], odd[3]; /* two rows a turn, so that neither waits for the other */
    EACH_VECTOR even[v] = odd[v] = add(splat(x[0]), load(table + v * LANES));
    for (ptrdiff_t a = m.depth % 2; a < m.depth; a += 2) {
        const real *row = table + a * stride;
        EACH_VECTOR even[v] = larger(add(splat(x[a]), load(row + v * LANES)), even[v]);
        EACH_VECTOR odd[v] = larger(add(splat(x[a + 1]), load(row + stride + v * LANES)), odd[v]);
    }
    EACH_VECTOR {
        ptrdiff_t b = column + v * LANES, n = m.depth - b;
        vec top = larger(even[v], odd[v]);
        store(best + b, top);
        store(out + b, add(top, load_first(scores + b, n < LANES ? n : LANES, splat(0))));
    }
}

/* max_plus in half the instructions, with each maximum in `best` rather than its place. */
INLINE void max_plus_values(real *out, real *best, const real *x, matrix m, const real *scores) {
#define TILE(column, vectors) max_plus_values_tile(out, best, x, m, scores, column, vectors)
    EACH_TILE(m.width, TILE);
#undef TILE
}

/* Some rows of a table, each with a value; no `values` means that all are 1. Row numbers may
 * be read `ahead` entries further on, to fetch those rows before they are needed. */
typedef struct {
    const int32_t *rows;
    const double *values;
    ptrdiff_t n, ahead;
} selection;

/* A number for each row, or each pair, of the weights. Those beyond `last` share its number, which
 * spares the many rare ones a trip to memory. */
typedef struct {
    const real *of;
    ptrdiff_t last;
} profile;

INLINE real profile_at(profile p, ptrdiff_t index) { return p.of[index < p.last ? index : p.last]; }

INLINE void gather_tile(real *out, const real *table, selection s, const real *thresholds,
                        ptrdiff_t width, int vectors) {
    vec sum[3];
    EACH_VECTOR sum[v] = splat(0);
    for (ptrdiff_t e = 0; e < s.n; e++) {
        const real *row = table + s.rows[e] * width;
        vec value = splat(s.values ? (real)s.values[e] : 1);
        EACH_VECTOR prefetch(table + s.rows[e + s.ahead] * width + v * LANES);
        EACH_VECTOR {
            vec weight = load(row + v * LANES);
            if (thresholds) weight = shrink(weight, splat(thresholds[s.rows[e]]));
            sum[v] = mul_add(value, weight, sum[v]);
        }
    }
    EACH_VECTOR store(out + v * LANES, sum[v]);
}

/* out = sum_e values[e] table[rows[e]], each row shrunk by its threshold if there are any. */
INLINE void gather(real *out, const real *table, selection s, const real *thresholds,
                   ptrdiff_t width) {
#define TILE(c, vectors) gather_tile(out + c, table + c, s, thresholds, width, vectors)
    /* The branches are alike, but in the usual cases the compiler can drop the loop's tests. */
    if (!s.values && !thresholds) EACH_TILE(width, TILE);
    else if (!s.values) EACH_TILE(width, TILE);
    else EACH_TILE(width, TILE);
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

INLINE void scatter_tile(real *table, pattern p, selection s, const real *x, const real *sizes,
                         int square, ptrdiff_t width, ptrdiff_t column, int vectors) {
    vec term[3];
    EACH_VECTOR term[v] = load(x + column + v * LANES);
    for (ptrdiff_t e = 0; e < s.n; e++) {
        ptrdiff_t index = s.rows[e];
        real *row = table + index * width + column, size = sizes ? sizes[index] : 1;
        if (s.values) size *= (real)(square ? s.values[e] * s.values[e] : s.values[e]);
        if (!sizes) /* a step's rows have just been read */
            EACH_VECTOR prefetch(table + s.rows[e + s.ahead] * width + column + v * LANES);
        vec sum[3];
        EACH_VECTOR {
            vec kept = p.bits ? keep(term[v], pattern_at(p, index, column + v * LANES)) : term[v];
            sum[v] = mul_add(splat(size), kept, load(row + v * LANES));
        }
        EACH_VECTOR store(row + v * LANES, sum[v]);
    }
}

/* table[rows[e]] += sizes[rows[e]] values[e] x. The pattern and the sizes may be absent; with
 * `square`, it takes values[e]^2. */
INLINE void scatter(real *table, pattern p, selection s, const real *x, const real *sizes,
                    int square, ptrdiff_t width) {
#define TILE(c, vectors) scatter_tile(table, p, s, x, sizes, square, width, c, vectors)
    if (!s.values && sizes && p.bits) EACH_TILE(width, TILE); /* as in `gather` */
    else EACH_TILE(width, TILE);
#undef TILE
}
