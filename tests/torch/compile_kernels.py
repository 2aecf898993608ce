"""Compile the Triton kernels for GPUs that need not be here. Run it without TRITON_INTERPRET.

Its argument is their file. Standard input has a JSON list of launches: the kernel's name, the type
or constant value of each argument, and the compiler's options. It prints the size of each binary.
"""

import json
import runpy
import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

if __name__ == "__main__":
    kernels = runpy.run_path(sys.argv[1])
    for name, types, constants, options in json.load(sys.stdin):
        source = ASTSource(kernels[name], types, constants)
        for capability in 80, 90:
            target = GPUTarget("cuda", capability, 32)
            binary = triton.compile(source, target, options).asm["cubin"]
            print(name, len(binary))
