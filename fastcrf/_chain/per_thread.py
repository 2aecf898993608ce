"""Keep a kernel that is costly to set up for each thread's next call."""

import threading
from collections.abc import Callable
from typing import TypeVar

Kernel = TypeVar("Kernel")


def per_thread(make: Callable[[], Kernel]) -> Callable[[], Kernel]:
    """Return a function that gives each thread its own kernel, which `make` builds once."""
    kernels: dict[int, Kernel] = {}

    def own() -> Kernel:
        thread = threading.get_ident()
        if thread not in kernels:
            kernels[thread] = make()
        return kernels[thread]

    return own
