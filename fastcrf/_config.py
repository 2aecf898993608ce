"""What this installation runs on."""

import platform

import numpy as np

from fastcrf import _kernels
from fastcrf._core.threads import thread_count
from fastcrf._version import __version__


def show_config() -> None:
    """Print the versions, the instruction set in use and the default number of threads.

    The environment variable ``FASTCRF_ISA`` forces an instruction set, if set before import.
    """
    print(f"fastcrf {__version__}, NumPy {np.__version__}, Python {platform.python_version()}")
    print(f"instruction set: {_kernels.active} (supported: {', '.join(_kernels.SUPPORTED)})")
    print(f"threads: {thread_count(None)}")
