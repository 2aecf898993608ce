/* The widest instruction set that both the CPU and the operating system support:
 * 0 for the baseline, 1 for AVX2 with FMA, 2 for AVX-512F. */
#pragma once
#if defined(__x86_64__) && defined(__GNUC__)
static int instruction_level(void) {
    __builtin_cpu_init(); /* it reads XCR0 too */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    return __builtin_cpu_supports("avx512f") ? 2 : 1;
}
#elif defined(_M_X64)
#include <intrin.h>
static int instruction_level(void) {
    const int fma_xsave_avx = 1 << 12 | 1 << 27 | 1 << 28, avx2 = 1 << 5, avx512f = 1 << 16;
    int basic[4], extended[4];
    __cpuid(basic, 1);
    if ((basic[2] & fma_xsave_avx) != fma_xsave_avx) return 0;
    __cpuidex(extended, 7, 0);
    unsigned long long saved_registers = _xgetbv(0);
    if (!(extended[1] & avx2) || (saved_registers & 0x06) != 0x06) return 0;
    return extended[1] & avx512f && (saved_registers & 0xE6) == 0xE6 ? 2 : 1;
}
#else
static int instruction_level(void) { return 0; }
#endif
