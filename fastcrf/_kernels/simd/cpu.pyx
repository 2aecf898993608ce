"""The CPU probe, compiled for the baseline so that it runs anywhere."""

cdef extern from "simd/cpu.h":
    int instruction_level()


def instruction_sets() -> tuple[str, ...]:
    """Return the instruction sets that this machine can run, narrowest first."""
    return ("baseline", "avx2", "avx512")[:instruction_level() + 1]
