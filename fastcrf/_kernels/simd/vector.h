/* One vector register of `real` numbers, and the few things the kernels do with it.
 * REAL_BITS sets the precision and the compiler's flags set the instruction set. */
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef _MSC_VER
#pragma fp_contract(off) /* as setup.py asks of other compilers; before 2022 it is on */
#define INLINE static __forceinline
#else
#define INLINE static inline __attribute__((always_inline))
#endif

#if REAL_BITS == 64
typedef double real;
#define BY_PRECISION(for_double, for_float) for_double
#else
typedef float real;
#define BY_PRECISION(for_double, for_float) for_float
#endif
#define MANTISSA_BITS BY_PRECISION(52, 23)

#if defined(ONE_LANE) /* tests the plain C below, on a CPU that has vectors */
#elif defined(__x86_64__) || defined(_M_X64)
#define X86_VECTORS
#elif defined(__aarch64__) || defined(_M_ARM64)
#define ARM_VECTORS
#endif

#if defined(X86_VECTORS)
#include <immintrin.h>
#if defined(__AVX512F__)
#define VECTOR_BITS 512
#define X86(name) _mm512_##name
typedef BY_PRECISION(__m512d, __m512) vec;
#elif defined(__AVX2__)
#define VECTOR_BITS 256
#define X86(name) _mm256_##name
typedef BY_PRECISION(__m256d, __m256) vec;
#else
#define VECTOR_BITS 128
#define X86(name) _mm_##name
typedef BY_PRECISION(__m128d, __m128) vec;
#endif
#define OP(name) BY_PRECISION(X86(name##_pd), X86(name##_ps))

INLINE vec splat(real x) { return OP(set1)(x); }
INLINE vec load(const real *p) { return OP(loadu)(p); }
INLINE void store(real *p, vec x) { OP(storeu)(p, x); }
INLINE vec add(vec x, vec y) { return OP(add)(x, y); }
INLINE vec sub(vec x, vec y) { return OP(sub)(x, y); }
INLINE vec mul(vec x, vec y) { return OP(mul)(x, y); }
INLINE vec divide(vec x, vec y) { return OP(div)(x, y); }
INLINE vec larger(vec x, vec y) { return OP(max)(x, y); }
INLINE vec smaller(vec x, vec y) { return OP(min)(x, y); }

/* Subnormal results cost a hundred cycles each; the caller restores the mode. */
INLINE unsigned flush_subnormals(void) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON);
    return mode;
}
INLINE void restore_subnormals(unsigned mode) { _mm_setcsr(mode); }

#elif defined(ARM_VECTORS)
#include <arm_neon.h>
#define VECTOR_BITS 128
#define NEON(name) BY_PRECISION(v##name##_f64, v##name##_f32)
typedef BY_PRECISION(float64x2_t, float32x4_t) vec;
INLINE vec splat(real x) { return NEON(dupq_n)(x); }
INLINE vec load(const real *p) { return NEON(ld1q)(p); }
INLINE void store(real *p, vec x) { NEON(st1q)(p, x); }
INLINE vec add(vec x, vec y) { return NEON(addq)(x, y); }
INLINE vec sub(vec x, vec y) { return NEON(subq)(x, y); }
INLINE vec mul(vec x, vec y) { return NEON(mulq)(x, y); }
INLINE vec divide(vec x, vec y) { return NEON(divq)(x, y); }
INLINE vec larger(vec x, vec y) { return NEON(maxnmq)(x, y); }
INLINE vec smaller(vec x, vec y) { return NEON(minnmq)(x, y); }
INLINE unsigned flush_subnormals(void) { return 0; } /* they cost little here */
INLINE void restore_subnormals(unsigned mode) { (void)mode; }

#else /* Any other CPU: one lane, which the compiler may widen. */
#define VECTOR_BITS REAL_BITS
typedef real vec;
INLINE vec splat(real x) { return x; }
INLINE vec load(const real *p) { return *p; }
INLINE void store(real *p, vec x) { *p = x; }
INLINE vec add(vec x, vec y) { return x + y; }
INLINE vec sub(vec x, vec y) { return x - y; }
INLINE vec mul(vec x, vec y) { return x * y; }
INLINE vec divide(vec x, vec y) { return x / y; }
INLINE vec larger(vec x, vec y) { return x > y ? x : y; }
INLINE vec smaller(vec x, vec y) { return x < y ? x : y; }
INLINE unsigned flush_subnormals(void) { return 0; }
INLINE void restore_subnormals(unsigned mode) { (void)mode; }
#endif

enum { LANES = VECTOR_BITS / REAL_BITS };

/* mul_add(x, y, z)           x y + z
 * if_above(x, y, yes, no)    x > y ? yes : no
 * any_below(x, y)            whether x < y in some lane
 * keep(x, bits)              x in the lanes whose bit is set, else 0
 * load_first, store_first    touch only the first 0 < n <= LANES numbers
 * store_labels(p, x)         whole numbers, as 16-bit integers
 * sum_lanes, max_lanes       reductions
 * lane(x, i)                 lane i of x, in every lane
 * to_exponent(x)             the low bits of x, moved into the exponent field
 * from_exponent(x)           WHOLE plus the exponent field of a positive x */
#define WHOLE BY_PRECISION(0x1p52, 0x1p23f) /* from here on, the last bit is worth 1 */
#if VECTOR_BITS == 512
INLINE vec mul_add(vec x, vec y, vec z) { return OP(fmadd)(x, y, z); }
#define ABOVE(x, y) BY_PRECISION(_mm512_cmp_pd_mask, _mm512_cmp_ps_mask)(x, y, _CMP_GT_OQ)
INLINE vec if_above(vec x, vec y, vec yes, vec no) { return OP(mask_blend)(ABOVE(x, y), no, yes); }
INLINE int any_below(vec x, vec y) { return ABOVE(y, x) != 0; }
INLINE vec keep(vec x, unsigned bits) { return OP(maskz_mov)(bits, x); }
INLINE vec load_first(const real *p, ptrdiff_t n, vec rest) {
    return OP(mask_loadu)(rest, (1u << n) - 1, p);
}
INLINE void store_first(real *p, ptrdiff_t n, vec x) { OP(mask_storeu)(p, (1u << n) - 1, x); }
INLINE real sum_lanes(vec x) { return OP(reduce_add)(x); }
INLINE real max_lanes(vec x) { return OP(reduce_max)(x); }
INLINE vec lane(vec x, int i) {
    return OP(permutexvar)(BY_PRECISION(_mm512_set1_epi64, _mm512_set1_epi32)(i), x);
}
#if REAL_BITS == 64
INLINE void store_labels(uint16_t *p, vec x) {
    __m512i whole = _mm512_castsi256_si512(_mm512_cvttpd_epi32(x));
    _mm_storeu_si128((__m128i *)p, _mm256_castsi256_si128(_mm512_cvtepi32_epi16(whole)));
}
INLINE vec to_exponent(vec x) {
    return _mm512_castsi512_pd(_mm512_slli_epi64(_mm512_castpd_si512(x), MANTISSA_BITS));
}
#else
INLINE void store_labels(uint16_t *p, vec x) {
    _mm256_storeu_si256((__m256i *)p, _mm512_cvtepi32_epi16(_mm512_cvttps_epi32(x)));
}
INLINE vec to_exponent(vec x) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(x), MANTISSA_BITS));
}
#endif
INLINE vec from_exponent(vec x) {
    __m512i bits = BY_PRECISION(_mm512_castpd_si512, _mm512_castps_si512)(x);
    __m512i whole = BY_PRECISION(_mm512_castpd_si512, _mm512_castps_si512)(splat(WHOLE));
    bits = BY_PRECISION(_mm512_srli_epi64, _mm512_srli_epi32)(bits, MANTISSA_BITS);
    return BY_PRECISION(_mm512_castsi512_pd, _mm512_castsi512_ps)(_mm512_or_si512(bits, whole));
}

#elif VECTOR_BITS == 256
#define AS_VEC BY_PRECISION(_mm256_castsi256_pd, _mm256_castsi256_ps)
#define AS_BITS BY_PRECISION(_mm256_castpd_si256, _mm256_castps_si256)
#define LANE_BITS /* lane i holds 2^i in each of its 32-bit parts */ \
    BY_PRECISION(_mm256_setr_epi32(1, 1, 2, 2, 4, 4, 8, 8), \
                 _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128))
INLINE __m256i lanes_of(unsigned bits) {
    return _mm256_cmpeq_epi32(_mm256_and_si256(_mm256_set1_epi32(bits), LANE_BITS), LANE_BITS);
}
INLINE vec mul_add(vec x, vec y, vec z) { return OP(fmadd)(x, y, z); }
INLINE vec if_above(vec x, vec y, vec yes, vec no) {
    return OP(blendv)(no, yes, OP(cmp)(x, y, _CMP_GT_OQ));
}
INLINE int any_below(vec x, vec y) { return OP(movemask)(OP(cmp)(x, y, _CMP_LT_OQ)); }
INLINE vec keep(vec x, unsigned bits) { return OP(and)(x, AS_VEC(lanes_of(bits))); }
INLINE vec load_first(const real *p, ptrdiff_t n, vec rest) {
    if (n == LANES) return load(p);
    __m256i first = lanes_of((1u << n) - 1);
    return OP(blendv)(rest, OP(maskload)(p, first), AS_VEC(first));
}
INLINE void store_first(real *p, ptrdiff_t n, vec x) {
    if (n == LANES) store(p, x);
    else OP(maskstore)(p, lanes_of((1u << n) - 1), x);
}
#define REDUCE(name, combine) \
    INLINE real name(vec x) { \
        x = combine(x, OP(permute2f128)(x, x, 1)); \
        x = combine(x, OP(permute)(x, BY_PRECISION(0x5, 0x4E))); \
        return BY_PRECISION(_mm256_cvtsd_f64(x), \
                            _mm256_cvtss_f32(combine(x, _mm256_permute_ps(x, 0xB1)))); \
    }
REDUCE(sum_lanes, add)
REDUCE(max_lanes, larger)
INLINE vec lane(vec x, int i) {
    __m256i parts = BY_PRECISION(_mm256_set1_epi64x((2 * i + 1LL) << 32 | 2 * i),
                                 _mm256_set1_epi32(i));
    return AS_VEC(_mm256_permutevar8x32_epi32(AS_BITS(x), parts));
}
INLINE void store_labels(uint16_t *p, vec x) {
#if REAL_BITS == 64
    __m128i whole = _mm256_cvttpd_epi32(x);
    _mm_storel_epi64((__m128i *)p, _mm_packs_epi32(whole, whole));
#else
    __m256i whole = _mm256_cvttps_epi32(x);
    __m128i low = _mm256_castsi256_si128(whole), high = _mm256_extracti128_si256(whole, 1);
    _mm_storeu_si128((__m128i *)p, _mm_packs_epi32(low, high));
#endif
}
INLINE vec to_exponent(vec x) {
    return AS_VEC(BY_PRECISION(_mm256_slli_epi64, _mm256_slli_epi32)(AS_BITS(x), MANTISSA_BITS));
}
INLINE vec from_exponent(vec x) {
    __m256i bits = BY_PRECISION(_mm256_srli_epi64, _mm256_srli_epi32)(AS_BITS(x), MANTISSA_BITS);
    return OP(or)(AS_VEC(bits), splat(WHOLE));
}

#else /* The baseline goes lane by lane, and leaves the choice of instructions to the compiler. */
typedef union { vec all; real at[LANES]; BY_PRECISION(uint64_t, uint32_t) bits[LANES]; } lanes;
#define EACH_LANE for (int i = 0; i < LANES; i++)
#ifdef NEON
INLINE vec mul_add(vec x, vec y, vec z) { return NEON(fmaq)(z, x, y); }
#else
INLINE vec mul_add(vec x, vec y, vec z) { return add(mul(x, y), z); }
#endif
#ifdef NEON
INLINE vec if_above(vec x, vec y, vec yes, vec no) { return NEON(bslq)(NEON(cgtq)(x, y), yes, no); }
INLINE int any_below(vec x, vec y) {
    return vmaxvq_u32(BY_PRECISION(vreinterpretq_u32_u64, )(NEON(cltq)(x, y))) != 0;
}
#elif VECTOR_BITS == 128
INLINE vec if_above(vec x, vec y, vec yes, vec no) {
    vec above = OP(cmpgt)(x, y);
    return OP(or)(OP(and)(above, yes), OP(andnot)(above, no));
}
INLINE int any_below(vec x, vec y) { return OP(movemask)(OP(cmplt)(x, y)); }
#else
INLINE vec if_above(vec x, vec y, vec yes, vec no) { return x > y ? yes : no; }
INLINE int any_below(vec x, vec y) { return x < y; }
#endif
INLINE vec keep(vec x, unsigned bits) {
    lanes a = {x};
    EACH_LANE a.bits[i] &= 0 - (uint64_t)(bits >> i & 1);
    return a.all;
}
INLINE vec load_first(const real *p, ptrdiff_t n, vec rest) {
    if (n == LANES) return load(p);
    lanes a = {rest};
    EACH_LANE if (i < n) a.at[i] = p[i];
    return a.all;
}
INLINE void store_first(real *p, ptrdiff_t n, vec x) {
    lanes a = {x};
    EACH_LANE if (i < n) p[i] = a.at[i];
}
INLINE real sum_lanes(vec x) {
    lanes a = {x};
    real sum = 0;
    EACH_LANE sum += a.at[i];
    return sum;
}
INLINE real max_lanes(vec x) {
    lanes a = {x};
    real top = a.at[0];
    EACH_LANE top = a.at[i] > top ? a.at[i] : top;
    return top;
}
INLINE vec lane(vec x, int i) {
    lanes a = {x};
    return splat(a.at[i]);
}
INLINE void store_labels(uint16_t *p, vec x) {
    lanes a = {x};
    EACH_LANE p[i] = (uint16_t)a.at[i];
}
INLINE vec to_exponent(vec x) {
    lanes a = {x};
    EACH_LANE a.bits[i] <<= MANTISSA_BITS;
    return a.all;
}
INLINE vec from_exponent(vec x) {
    lanes a = {x}, whole = {splat(WHOLE)};
    EACH_LANE a.bits[i] = a.bits[i] >> MANTISSA_BITS | whole.bits[i];
    return a.all;
}
#endif

INLINE vec magnitude(vec x) { return larger(x, sub(splat(0), x)); }

/* sign(x) max(|x| - threshold, 0) */
INLINE vec shrink(vec x, vec threshold) {
    return sub(x, larger(smaller(x, threshold), sub(splat(0), threshold)));
}

/* exp(x) for x <= 0, as 2^n exp(r) with |r| <= ln(2) / 2. The polynomial is the Taylor series,
 * economised for doubles by Chebyshev's, and is within three units in the last place. Taking n ln 2
 * from x loses no more than the rounding that x already has. The result is exactly 0 for -inf and
 * NaN, and below about the smallest normal number.
 * It takes a constant `count` of vectors in lockstep, since each term waits for the one before. */
enum { EXPONENTIALS_AT_ONCE = 4 };
INLINE void exponentials(vec *out, const vec *x, int count) {
#if REAL_BITS == 64
    static const real terms[] = {
        1, 1.0000000000000013, 0.5000000000000006, 0.1666666666661561, 0.04166666666657308,
        0.008333333367329769, 0.0013888888932511072, 0.0001984119061989548, 2.4801504318888373e-05,
        2.7632653620967225e-06, 2.7626368812298987e-07};
#else
    static const real terms[] = {1, 1, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720};
#endif
    const int degree = sizeof terms / sizeof *terms - 1;
    /* Adding this rounds to a whole number, and leaves n plus the exponent bias in the low bits. */
    const vec rounder = splat(BY_PRECISION(0x1.8p52 + 1023, 0x1.8p23f + 127));
    vec power[EXPONENTIALS_AT_ONCE], r[EXPONENTIALS_AT_ONCE], series[EXPONENTIALS_AT_ONCE];
    for (int v = 0; v < count; v++) {
        vec bounded = larger(x[v], splat(BY_PRECISION(-709, -88))); /* whose 2^n has no bit set */
        vec biased = mul_add(bounded, splat((real)1.4426950408889634), rounder);
        r[v] = mul_add(sub(biased, rounder), splat((real)-0.6931471805599453), bounded);
        power[v] = to_exponent(biased);
        series[v] = splat(terms[degree]);
    }
    for (int i = degree - 1; i >= 0; i--)
        for (int v = 0; v < count; v++) series[v] = mul_add(series[v], r[v], splat(terms[i]));
    for (int v = 0; v < count; v++) out[v] = mul(series[v], power[v]);
}
INLINE vec exponential(vec x) {
    exponentials(&x, &x, 1);
    return x;
}

/* log(x) for a normal x > 0 that is not near overflow. With x = 2^n m and m within a factor of
 * sqrt(2) of 1, log m = 2 (s + s^3 / 3 + s^5 / 5 + ...) for s = (m - 1) / (m + 1). */
INLINE vec logarithm(vec x) {
    const int degree = BY_PRECISION(9, 4);
    const vec one = splat(1), zero_exponent = splat(WHOLE + BY_PRECISION(1023, 127));
    vec n = sub(from_exponent(mul(x, splat((real)1.4142135623730951))), zero_exponent);
    vec m = mul(x, to_exponent(sub(zero_exponent, n)));
    vec s = divide(sub(m, one), add(m, one)), square = mul(s, s);
    vec series = splat((real)2 / (2 * degree + 1));
    for (int i = degree - 1; i >= 0; i--)
        series = mul_add(series, square, splat((real)2 / (2 * i + 1)));
    vec rest = mul_add(n, splat((real)1.4286068203094172321e-6), mul(s, series));
    return mul_add(n, splat((real)(45426. / 65536)), rest);
}
