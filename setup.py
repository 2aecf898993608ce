"""Compile the kernels: the engine once per instruction set and precision, the rest once."""

import os
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("fastcrf/_kernels")
GENERATED = Path("build/cython")
MSVC = sys.platform == "win32"  # a build for Windows on another system uses MinGW
CHECKED = os.environ.get("FASTCRF_CHECKED") == "1"


def instruction_sets(platform, mac_flags, msvc):
    """Give the compiler's flags for each. On a Mac, ARCHFLAGS overrides the platform's CPUs."""
    is_mac = platform.startswith("macosx")
    cpus = mac_flags if is_mac and "-arch" in mac_flags else platform
    if not any(cpu in cpus for cpu in ("x86_64", "amd64", "universal2")):
        return {"baseline": []}
    if msvc:
        return {"baseline": [], "avx2": ["/arch:AVX2"], "avx512": ["/arch:AVX512"]}
    sets = {"baseline": [], "avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mavx2", "-mfma"]}
    if "universal2" in cpus or "arm64" in cpus:  # one file for both CPUs; arm64 never picks these
        return {
            name: [word for flag in flags for word in ("-Xarch_x86_64", flag)]
            for name, flags in sets.items()
        }
    return sets


INSTRUCTION_SETS = instruction_sets(sysconfig.get_platform(), os.environ.get("ARCHFLAGS", ""), MSVC)
if ONLY := os.environ.get("FASTCRF_BUILD_ISA"):  # a third of the wait, for use on one machine
    INSTRUCTION_SETS = {ONLY: INSTRUCTION_SETS[ONLY]}

# Only the fused multiply-adds that the source names may happen, or a sequence
# would round differently alone and in a batch.
FLAGS = ["/O2", "/std:c11"] if MSVC else ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno"]
if not MSVC:  # GCC takes a test of `is not None` for a read beyond None
    FLAGS.append("-Wno-array-bounds")
if not MSVC and sysconfig.get_platform() == "win-amd64":
    # On Windows, GCC spills wide vectors to a stack that it cannot align for them.
    FLAGS.append("-Wa,-muse-unaligned-vector-move")
if CHECKED:
    FLAGS += ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def extension(name, source, flags=()):
    return Extension(
        name,
        [str(source)],
        include_dirs=[str(KERNELS)],
        depends=[str(header) for header in KERNELS.rglob("*.h")],
        extra_compile_args=[*FLAGS, *flags],
        extra_link_args=["-fsanitize=address,undefined"] if CHECKED else [],
    )


def engine(instruction_set, bits):
    stub = GENERATED / f"{instruction_set}_{bits}.pyx"
    text = 'include "engine.pxi"\n' + ('include "float64_only.pxi"\n' if bits == 64 else "")
    if not stub.exists() or stub.read_text() != text:  # an untouched stub spares a rebuild
        stub.write_text(text)
    flags = [*INSTRUCTION_SETS[instruction_set], f"-DREAL_BITS={bits}"]
    return extension(f"fastcrf._kernels.{stub.stem}", stub, flags)


if __name__ == "__main__":  # Cython's worker processes may import this file
    GENERATED.mkdir(parents=True, exist_ok=True)
    extensions = [
        *(engine(name, bits) for name in INSTRUCTION_SETS for bits in (64, 32)),
        *(extension(".".join(p.with_suffix("").parts), p) for p in Path("fastcrf").rglob("*.pyx")),
        extension("fastcrf._kernels.views", GENERATED / "views.c"),
    ]
    setup(
        ext_modules=cythonize(
            extensions,
            nthreads=os.cpu_count(),
            build_dir=str(GENERATED),
            include_path=[".", str(KERNELS)],
            shared_utility_qualified_name="fastcrf._kernels.views",
            compiler_directives={
                "language_level": 3,
                "boundscheck": CHECKED,
                "show_performance_hints": not CHECKED,
                "wraparound": False,
                "initializedcheck": False,
                "cdivision": True,
                "auto_pickle": False,
                "binding": False,
                "freethreading_compatible": True,
                "annotation_typing": False,  # annotations are for the type stubs alone
            },
        ),
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
