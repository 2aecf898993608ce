"""Kernels that are dear to set up, kept for each thread's next call."""

import threading
from collections.abc import Callable
from typing import TypeVar

Kernel = TypeVar("Kernel")


def per_thread(make: Callable[[], Kernel]) -> Callable[[], Kernel]:
    """What gives each thread the one kernel that `make` made for it."""
    kernels: dict[int, Kernel] = {}

    def own() -> Kernel:
        thread = threading.get_ident()
        if thread not in kernels:
            kernels[thread] = make()
        return kernels[thread]

    return own
